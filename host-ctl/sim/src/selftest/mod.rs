//! The faults that the self-test plants, and what the ordinary checks should then say.

mod planted;
mod rank;

use std::fmt;

use clap::ValueEnum;
pub use planted::Planted;
use rackqual_gpu::units::{Family, Fault, Method, Mutant, TESTS, UnitTest};
use rackqual_model::codes::Code;
use rackqual_shared::wire::GpuInfo;
pub use rank::RankPlant;

const LARGE_PAGE_BYTES: u64 = 2 << 20;
const FLIPPED_BIT: u64 = 1 << 21;
const SPOILED_MESSAGE: u64 = 37;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Plant {
    FlippedBit,
    SwappedPages,
    StaleBuffer,
    WrongSm,
    Nan,
    SlowedCopy,
    LostMessage,
    CorruptMessage,
    StalledKernel,
    WrongTensor,
    WrongFloat,
    WrongInteger,
    WrongSpecial,
    WrongConversion,
    WrongShuffle,
    WrongAtomic,
    FlippedRegister,
    FlippedShared,
    FlippedL1,
    FlippedL2,
    FlippedCopy,
}

impl fmt::Display for Plant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Where faults go on one GPU. The checks are never told.
struct Places {
    page_bytes: u64,
    /// Of a page in the middle of memory.
    page: u64,
    word: u64,
    other_page: u64,
    wrong_sm: u32,
    nan_sm: u32,
}

impl Places {
    /// The lowest bit is the one that a comparison with any tolerance would miss.
    fn mutant(&self) -> Mutant {
        Mutant { site: 0, sm: self.wrong_sm, lane: 21, bit: 0, fault: Fault::Flips { one_in: 16 } }
    }

    fn on(gpu: &GpuInfo) -> Self {
        // The simulator's pages are as small as its memory.
        let page_bytes = LARGE_PAGE_BYTES.min(gpu.memory_bytes / 128).max(16);
        let page = gpu.memory_bytes / 2 / page_bytes * page_bytes;
        Self {
            page_bytes,
            page,
            word: page + 0x1230,
            other_page: page + 7 * page_bytes,
            wrong_sm: gpu.sm_count / 3,
            nan_sm: gpu.sm_count.saturating_sub(1),
        }
    }
}

/// What a finding must be, to count as having caught and located a plant.
pub struct Expected {
    /// By name.
    pub codes: Vec<&'static str>,
    /// After the GPU's label.
    pub part: String,
    pub phrases: Vec<String>,
}

impl Plant {
    /// The unit test whose kernel it alters: the first of its family that the GPU can run.
    pub fn unit_test(self, gpu: &GpuInfo) -> Option<&'static UnitTest> {
        TESTS.iter().find(|test| Some(test.family) == self.family() && (test.applies_to)(gpu))
    }

    pub fn suits(self, gpu: &GpuInfo) -> bool {
        match self {
            // AMD's ids have gaps, and which are there is not known before a kernel runs.
            Self::WrongSm | Self::Nan => !gpu.is_amd(),
            _ => self.family().is_none() || gpu.has_unit_tests() && self.unit_test(gpu).is_some(),
        }
    }

    fn family(self) -> Option<Family> {
        Some(match self {
            Self::WrongTensor => Family::Tensor,
            Self::WrongFloat => Family::FloatingPoint,
            Self::WrongInteger => Family::Integer,
            Self::WrongSpecial => Family::Special,
            Self::WrongConversion => Family::Conversion,
            Self::WrongShuffle => Family::Warp,
            Self::WrongAtomic => Family::Atomic,
            Self::FlippedRegister => Family::Registers,
            Self::FlippedShared => Family::SharedMemory,
            Self::FlippedL1 => Family::L1,
            Self::FlippedL2 => Family::L2,
            Self::FlippedCopy => Family::Copies,
            _ => return None,
        })
    }

    pub fn check(self) -> &'static str {
        match self {
            Self::FlippedBit | Self::SwappedPages => "gpu.memory",
            Self::StaleBuffer => "gpu.hbm",
            Self::WrongSm | Self::Nan => "gpu.stress",
            Self::SlowedCopy => "gpu.host-copy",
            Self::LostMessage | Self::CorruptMessage => "net.message-rate",
            Self::StalledKernel => "gpu.queue",
            _ => "gpu.units",
        }
    }

    pub fn expected(self, gpu: &GpuInfo) -> Expected {
        let Places { page_bytes, page, word, other_page, wrong_sm, nan_sm } = Places::on(gpu);
        let put = |fate| vec![format!("put {SPOILED_MESSAGE} of 8 bytes {fate}")];
        let (codes, sm, phrases): (&[Code], _, _) = match self {
            Self::FlippedBit => (
                &[Code::MemoryMiscompare],
                None,
                vec![
                    format!("1 wrong word at offset {word:#x}:"),
                    format!("bits {FLIPPED_BIT:#x})"),
                ],
            ),
            Self::SwappedPages => (
                &[Code::MemoryMisplaced],
                None,
                vec![
                    format!(" {} wrong words", page_bytes / 4),
                    format!("at offset {page:#x}:"),
                    format!("for offset {other_page:#x})"),
                ],
            ),
            Self::StaleBuffer => (
                &[Code::MemoryMiscompare],
                None,
                vec!["device_local_copy_sm".into(), format!("at offset {page_bytes:#x}:")],
            ),
            Self::WrongSm => (&[Code::WrongAnswer], Some(wrong_sm), Vec::new()),
            Self::Nan => (&[Code::WrongAnswer], Some(nan_sm), vec!["NaN".into()]),
            Self::SlowedCopy => (
                &[Code::LinkSlow, Code::SlowByConfiguration],
                None,
                vec!["device_to_host_memcpy_ce".into()],
            ),
            Self::LostMessage => (&[Code::MemoryMiscompare], None, put("was lost")),
            Self::CorruptMessage => (&[Code::MemoryMiscompare], None, put("is corrupt")),
            Self::StalledKernel => (&[Code::Hang], None, vec!["gpu.queue: search".into()]),
            _ => return self.expected_of_a_unit(gpu),
        };
        let codes = codes.iter().map(|code| code.name()).collect();
        Expected { codes, part: sm.map(|sm| format!("/sm{sm}")).unwrap_or_default(), phrases }
    }

    fn expected_of_a_unit(self, gpu: &GpuInfo) -> Expected {
        let (Mutant { sm, lane, bit, .. }, test) = (Places::on(gpu).mutant(), self.unit_test(gpu));
        let is_a_march = test.is_some_and(|test| matches!(test.method, Method::March(_)));
        Expected {
            codes: vec![if is_a_march { "sram-miscompare" } else { Code::WrongAnswer.name() }],
            part: format!("/sm{sm}"),
            phrases: vec![
                format!(
                    "the test {} went wrong on lane {lane} ",
                    test.map_or("", |test| test.name)
                ),
                format!("(wrong bits {:#x};", 1u32 << bit),
            ],
        }
    }
}
