//! One typed launcher a kernel. Each checks lengths and chooses the geometry.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rackqual_shared::wire::{Failure, GpuInfo};

use super::memory::Region;
use super::questions::Warp;
use crate::driver::{Arguments, Context, Doing, Grid, Kernel, Module, Stream};
use crate::pattern::{CELL_BYTES, Pattern, Shape};
use crate::{Chase, Joint, Mismatch, Op, Puts, Result, Sweep, Writes, hip};

const SM_70: &str = include_str!("../../ptx/sm_70.ptx");
const SM_90: &str = include_str!("../../ptx/sm_90.ptx");

const MULTICAST: &str = include_str!("../../ptx/multicast.ptx");

const SWEEP_THREADS: u32 = 256;
const COPY_THREADS: u32 = 256;
/// HIP allows fewer than 2^32 threads in a grid.
const MOST_COPY_BLOCKS: u64 = (u32::MAX / COPY_THREADS) as u64;
/// Half a mebibyte of reads in flight covers a host link's latency, and more only lengthens queues.
const HOST_READ_BLOCKS: u64 = 128;
/// 192 KiB in flight each way: the middle of the plateau that PCIe 5 shows.
const SPLIT_WARP_BLOCKS: u64 = 96;
/// As nvbandwidth has.
const REPEATING_THREADS: u32 = 1024;
const TMA_TILE_BYTES: u32 = 4096;
/// Room for eight tiles an SM. More in flight only makes reads and writes collide in HBM.
const TMA_SHARED_BYTES: u32 = 27 * 1024;
pub const MAX_SM_IDS: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct RawPattern {
    key: u64,
    invert: u64,
    first_cell: u64,
    shape: u32,
    phase: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RawSweep {
    cells: u64,
    count: u64,
    mismatch: u64,
    expect: RawPattern,
    write: RawPattern,
    writes: u32,
    descending: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RawMismatch {
    words: u64,
    bits: u64,
    lowest: [u64; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RawChase {
    ring: u64,
    sm_had_turn: u64,
    turn: u64,
    hop_cycles: u64,
    node_mask: u32,
    start: u32,
    hops: u32,
    warm: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RawTurn {
    pub claimed: u32,
    pub sm: u32,
    pub sum: u64,
    pub cycles: u64,
    pub ticks: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RawPuts {
    slots: u64,
    key: u64,
    first_byte: u64,
    ticks: u64,
    message_bytes: u32,
    window: u32,
    windows: u32,
    echo: u32,
}

const _: () = {
    assert!(size_of::<RawPuts>() == 48 && offset_of!(RawPuts, message_bytes) == 32);
    assert!(size_of::<RawPattern>() == 32 && offset_of!(RawPattern, shape) == 24);
    assert!(size_of::<RawSweep>() == 96 && offset_of!(RawSweep, writes) == 88);
    assert!(size_of::<RawChase>() == 48 && offset_of!(RawChase, node_mask) == 32);
    assert!(size_of::<RawMismatch>() == 40 && size_of::<RawTurn>() == 32);
};

impl From<Pattern> for RawPattern {
    fn from(pattern: Pattern) -> Self {
        let (shape, key, phase) = match pattern.shape {
            Shape::Solid(word) => (0, word, 0),
            Shape::Address { key } => (1, key, 0),
            Shape::Random { key } => (2, key, 0),
            Shape::Shifting { phase } => (3, 0, phase),
            Shape::Modulo { word, phase } => (4, word, phase),
            Shape::Walking { origin } => (5, origin, 0),
        };
        Self { key, invert: pattern.inversion(), first_cell: pattern.first_cell, shape, phase }
    }
}

impl RawMismatch {
    pub fn decode(self) -> Option<Mismatch> {
        let pieces = self.lowest.map(|word| !word);
        (self.words > 0).then(|| Mismatch {
            words: self.words,
            bits: self.bits,
            first_word: pieces[0] >> 24,
            observed: pieces.iter().rfold(0, |high, piece| high << 24 | piece & 0xff_ffff),
        })
    }
}

/// Where one launch of the pointer chase puts its results.
pub struct TurnOutput<'a> {
    pub sm_had_turn: Region<'a>,
    pub turn: Region<'a>,
    pub hop_cycles: Region<'a>,
}

pub struct Kernels {
    sm_count: u32,
    ticks_per_second: f64,
    sweep_tile_bytes: u64,
    latch: Kernel,
    echo: Kernel,
    sweep: Kernel,
    copy: Kernel,
    split_warp_copy: Kernel,
    repeated_split_warp_copy: Kernel,
    tma_copy: Option<Kernel>,
    chase: Kernel,
    tma_chase: Option<Kernel>,
    joint_latch: Kernel,
    multicast_copy: Option<Kernel>,
    search: Kernel,
    put: Kernel,
}

/// Expands to a call that is `unsafe`: the arguments must be the kernel's, and in bounds.
macro_rules! launch {
    ($stream:expr, $kernel:expr, $config:expr, $($argument:expr),+) => {
        $kernel.launch($stream, $config, Arguments::default()$(.with($argument))+)
    };
}

fn words(region: Region) -> Result<u32> {
    u32::try_from(region.bytes() / 4).map_err(Failure::software)
}

impl Kernels {
    /// Loads every kernel now: loading one behind a closed latch would wait for the latch.
    pub fn load(context: &Context, gpu: &GpuInfo) -> Result<Self> {
        let (major, minor) = gpu.compute_capability;
        let code = match () {
            () if gpu.is_amd() => hip::code_object(gpu)?,
            () if gpu.has_tma() => SM_90.as_bytes(),
            () if major >= 7 => SM_70.as_bytes(),
            () => {
                let reason = format!("the GPU is sm_{major}{minor}, and sm_70 or later is needed");
                return Err(Failure::software(reason));
            }
        };
        let module = Module::load(context, code, "loading the kernels")?;
        let find = |name: &str| module.kernel(name);
        let ticks_per_second = context.ticks_per_second().doing("reading the clock's rate")?;
        if ticks_per_second <= 0.0 {
            return Err(Failure::software("the driver gives no rate for the GPU's clock"));
        }
        Ok(Self {
            sm_count: gpu.sm_count,
            ticks_per_second,
            sweep_tile_bytes: u64::from(SWEEP_THREADS)
                * u64::from(Warp::of(gpu).lanes() / 8)
                * CELL_BYTES,
            latch: find("latch")?,
            echo: find("echo")?,
            sweep: find("sweep")?,
            copy: find("copy")?,
            split_warp_copy: find("split_warp_copy")?,
            repeated_split_warp_copy: find("repeated_split_warp_copy")?,
            tma_copy: gpu.has_tma().then(|| find("tma_copy")).transpose()?,
            chase: find("chase")?,
            tma_chase: gpu.has_tma().then(|| find("tma_chase")).transpose()?,
            joint_latch: find("joint_latch")?,
            multicast_copy: None,
            search: find("search")?,
            put: find("put")?,
        })
    }

    /// As the kernels count time.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub fn ticks(&self, seconds: f64) -> u64 {
        (seconds * self.ticks_per_second).round() as u64
    }

    pub fn seconds(&self, ticks: f64) -> f64 {
        ticks / self.ticks_per_second
    }

    pub fn latch(
        &self,
        stream: &Stream,
        gate: Region,
        ticket: u32,
        budget: Duration,
    ) -> Result<()> {
        let gate = gate.part(0, 4)?.address();
        let budget = self.ticks(budget.as_secs_f64());
        // SAFETY: it reads one word.
        unsafe { launch!(stream, self.latch, Grid::new(1, 1)?, gate, ticket, budget) }
    }

    /// `gate` has the host's word, and after it the one that is set if the budget runs out.
    pub fn joint_latch(
        &self,
        stream: &Stream,
        gate: (Region, u32),
        word: Region,
        joint: Joint,
        budget: Duration,
    ) -> Result<()> {
        let (opener, expired) = (
            if joint.leads { gate.0.slot(0, 4)?.address() } else { 0 },
            gate.0.slot(1, 4)?.address(),
        );
        let (word, budget) = (word.part(0, 4)?.address(), self.ticks(budget.as_secs_f64()));
        // SAFETY: it touches those three words.
        unsafe {
            launch!(
                stream,
                self.joint_latch,
                Grid::new(1, 1)?,
                opener,
                gate.1,
                word,
                joint.ticket,
                expired,
                budget
            )
        }
    }

    /// Only a driver that has multicast can read its PTX.
    pub fn load_multicast(&mut self, context: &Context) -> Result<()> {
        let module = Module::load(context, MULTICAST.as_bytes(), "loading the multicast kernel")?;
        self.multicast_copy = Some(module.kernel("multicast_copy")?);
        Ok(())
    }

    pub fn multicast_copy(&self, stream: &Stream, to: Region, from: Region) -> Result<()> {
        let kernel = self
            .multicast_copy
            .as_ref()
            .ok_or_else(|| Failure::software("there is no multicast group"))?;
        let count = to.part(0, from.bytes())?.bytes() / CELL_BYTES;
        let config = Grid::new(count.div_ceil(COPY_THREADS.into()), COPY_THREADS)?;
        // SAFETY: it touches `count` cells of each region.
        unsafe { launch!(stream, kernel, config, to.address(), from.address(), count) }
    }

    pub fn echo(&self, stream: &Stream, out: Region, token: u32) -> Result<()> {
        let out = out.part(0, 4)?.address();
        // SAFETY: it writes one word.
        unsafe { launch!(stream, self.echo, Grid::new(1, 1)?, out, token) }
    }

    pub fn sweep(
        &self,
        stream: &Stream,
        cells: Region,
        sweep: &Sweep,
        mismatch: Region,
    ) -> Result<()> {
        let mismatch = mismatch.slot(0, size_of::<RawMismatch>())?.address();
        let job = RawSweep {
            cells: cells.address(),
            count: cells.bytes() / CELL_BYTES,
            mismatch: if sweep.expect.is_some() { mismatch } else { 0 },
            expect: sweep.expect.map(RawPattern::from).unwrap_or_default(),
            write: sweep.write.map(|(pattern, _)| pattern.into()).unwrap_or_default(),
            writes: match sweep.write {
                None => 0,
                Some((_, Writes::All)) => 1,
                Some((_, Writes::Marked)) => 2,
                Some((_, Writes::Unmarked)) => 3,
            },
            descending: sweep.descending.into(),
        };
        let config = Grid::new(cells.bytes().div_ceil(self.sweep_tile_bytes), SWEEP_THREADS)?;
        // SAFETY: it touches `count` cells and one `RawMismatch`.
        unsafe { launch!(stream, self.sweep, config, job) }
    }

    pub fn copy(&self, stream: &Stream, to: Region, from: Region, from_host: bool) -> Result<()> {
        let count = to.part(0, from.bytes())?.bytes() / CELL_BYTES;
        let one_cell_each = count.div_ceil(COPY_THREADS.into());
        let blocks = one_cell_each.min(if from_host { HOST_READ_BLOCKS } else { MOST_COPY_BLOCKS });
        let config = Grid::new(blocks, COPY_THREADS)?;
        // SAFETY: it touches `count` cells of each region.
        unsafe { launch!(stream, self.copy, config, to.address(), from.address(), count) }
    }

    /// Each pair is a destination and its source.
    pub fn split_warp_copy(
        &self,
        stream: &Stream,
        even: (Region, Region),
        odd: (Region, Region),
        repeats: bool,
    ) -> Result<()> {
        let bytes = even.1.bytes();
        let address = |region: Region| region.part(0, bytes).map(Region::address);
        let ends = [address(even.0)?, address(even.1)?, address(odd.0)?, address(odd.1)?];
        let count = bytes / CELL_BYTES;
        let (kernel, config) = if repeats {
            let blocks = count.div_ceil((REPEATING_THREADS / 2).into());
            (&self.repeated_split_warp_copy, Grid::new(blocks, REPEATING_THREADS)?)
        } else {
            (&self.split_warp_copy, Grid::new(SPLIT_WARP_BLOCKS, COPY_THREADS)?)
        };
        let arguments = Arguments::default().with(ends).with(count);
        let arguments = if repeats { arguments.with(Op::REPEATS) } else { arguments };
        // SAFETY: it touches `count` cells of each region.
        unsafe { kernel.launch(stream, config, arguments) }
    }

    pub fn tma_copy(&self, stream: &Stream, to: Region, from: Region) -> Result<()> {
        let kernel =
            self.tma_copy.as_ref().ok_or_else(|| Failure::software("this GPU has no TMA"))?;
        let bytes = to.part(0, from.bytes())?.bytes();
        let mut config = Grid::new(bytes.div_ceil(TMA_TILE_BYTES.into()), 1)?;
        config.shared_bytes = TMA_SHARED_BYTES;
        // SAFETY: it touches `bytes` of each region, through one tile of shared memory.
        unsafe {
            launch!(stream, kernel, config, to.address(), from.address(), bytes, TMA_TILE_BYTES)
        }
    }

    pub fn chase(
        &self,
        stream: &Stream,
        ring: Region,
        chase: &Chase,
        start: u32,
        out: &TurnOutput,
    ) -> Result<()> {
        let nodes = u32::try_from(ring.bytes() / Chase::NODE_BYTES).map_err(Failure::software)?;
        if !nodes.is_power_of_two() || chase.hops > Chase::MAX_HOPS {
            return Err(Failure::software("a chase does not fit its kernel"));
        }
        let job = RawChase {
            ring: ring.address(),
            sm_had_turn: out.sm_had_turn.slot(0, MAX_SM_IDS * 4)?.address(),
            turn: out.turn.slot(0, size_of::<RawTurn>())?.address(),
            hop_cycles: out.hop_cycles.slot(0, chase.hops as usize * 4)?.address(),
            node_mask: nodes - 1,
            start,
            hops: chase.hops,
            warm: chase.warm.into(),
        };
        let kernel = if chase.by_tma { self.tma_chase.as_ref() } else { Some(&self.chase) };
        let kernel = kernel.ok_or_else(|| Failure::software("this GPU has no TMA"))?;
        // SAFETY: every index is masked into the ring, and the outputs were measured above.
        unsafe { launch!(stream, kernel, Grid::new(self.blocks_to_reach_every_sm(), 1)?, job) }
    }

    /// `times` takes two `u64` for each block.
    pub fn put(&self, stream: &Stream, slots: Region, puts: &Puts, times: Region) -> Result<()> {
        if puts.bytes != 8 && !puts.bytes.is_multiple_of(16) {
            return Err(Failure::software("a message does not fit its kernel"));
        }
        let job = RawPuts {
            slots: slots.part(0, puts.messages().saturating_mul(puts.bytes.into()))?.address(),
            key: puts.key,
            first_byte: puts.first_byte,
            ticks: times.part(0, u64::from(puts.blocks) * 16)?.address(),
            message_bytes: puts.bytes,
            window: puts.window,
            windows: puts.windows,
            echo: puts.echo.into(),
        };
        // SAFETY: it writes a slot for each message, and two times for each block.
        unsafe { launch!(stream, self.put, Grid::new(puts.blocks.into(), puts.threads)?, job) }
    }

    pub fn blocks_to_reach_every_sm(&self) -> u64 {
        u64::from(self.sm_count) * 2
    }

    /// `answers` takes a row for each of `blocks_to_reach_every_sm`.
    pub fn search(
        &self,
        stream: &Stream,
        table: Region,
        keys: Region,
        answers: Region,
    ) -> Result<()> {
        let blocks = self.blocks_to_reach_every_sm();
        let answers = answers.part(0, blocks * (keys.bytes() + 4))?.address();
        let (length, count) = (words(table)?, words(keys)?);
        // SAFETY: it reads below `length` and `count` whatever the data, and writes a row a block.
        unsafe {
            launch!(
                stream,
                self.search,
                Grid::new(blocks, 512)?,
                table.address(),
                length,
                keys.address(),
                count,
                answers
            )
        }
    }
}
