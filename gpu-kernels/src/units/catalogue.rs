//! Every unit test, with the GPUs that can run it.

use rackqual_shared::wire::GpuInfo;

use self::Family::*;
use self::Method::{Lanewise, March, Tiles};
use super::instruction::Instruction;
use super::numbers::{BF16, E4M3, E5M2, FP16, FP64, TF32};
use super::tensor::Element::{self, Float, Int8};
use super::{arithmetic, conversions, special, warp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Tensor,
    FloatingPoint,
    Integer,
    Special,
    Conversion,
    Warp,
    Atomic,
    Registers,
    SharedMemory,
    L1,
    L2,
    Copies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Registers,
    Shared,
    /// Shared memory, with a copy of it in the GPU's memory.
    Copied,
    /// The shared memory of another SM.
    Neighbours,
    L1,
    L2,
}

#[derive(Clone, Copy)]
pub enum Method {
    Lanewise(&'static [Instruction]),
    Tiles(Element),
    March(Memory),
}

pub struct UnitTest {
    /// Its kernel's name has `_` in place of `-`.
    pub name: &'static str,
    pub family: Family,
    pub method: Method,
    /// How often each case or tile is done. A march is done this often for each 1,024 cases.
    pub(crate) repeats: u32,
    pub applies_to: fn(&GpuInfo) -> bool,
}

impl UnitTest {
    pub fn named(name: &str) -> Option<&'static Self> {
        TESTS.iter().find(|test| test.name == name)
    }

    /// Whether its results come from outside the SM that checks them.
    pub fn reaches_out(&self) -> bool {
        matches!(self.method, March(Memory::L2 | Memory::Neighbours))
            || self.name == "global-atomics"
    }
}

const fn test(name: &'static str, family: Family, method: Method, repeats: u32) -> UnitTest {
    UnitTest { name, family, method, repeats, applies_to: |_| true }
}

const fn only(applies_to: fn(&GpuInfo) -> bool, test: UnitTest) -> UnitTest {
    UnitTest { applies_to, ..test }
}

const fn wgmma(name: &'static str, element: Element) -> UnitTest {
    only(GpuInfo::has_wgmma, test(name, Tensor, Tiles(element), 128))
}

const fn mma(name: &'static str, element: Element) -> UnitTest {
    only(GpuInfo::has_bf16, test(name, Tensor, Tiles(element), 128))
}

/// On Hopper, only `wgmma` reaches the FP8 units.
fn has_fp8_mma(gpu: &GpuInfo) -> bool {
    gpu.has_fp8() && !gpu.has_wgmma()
}

/// Memories come first, since every other test depends on them.
pub static TESTS: [UnitTest; 39] = [
    test("registers", Registers, March(Memory::Registers), 50),
    test("shared-memory", SharedMemory, March(Memory::Shared), 16),
    test("l1", L1, March(Memory::L1), 4),
    test("l2", L2, March(Memory::L2), 4),
    only(GpuInfo::has_bf16, test("async-copy", Copies, March(Memory::Copied), 16)),
    only(GpuInfo::has_tma, test("tma", Copies, March(Memory::Copied), 16)),
    only(GpuInfo::has_tma, test("cluster", Copies, March(Memory::Neighbours), 8)),
    test("int32", Integer, Lanewise(arithmetic::INT32_TEST), 16),
    test("int64", Integer, Lanewise(arithmetic::INT64_TEST), 16),
    test("logic", Integer, Lanewise(arithmetic::LOGIC_TEST), 16),
    test("fp32", FloatingPoint, Lanewise(arithmetic::FP32_TEST), 32),
    test("fp64", FloatingPoint, Lanewise(arithmetic::FP64_TEST), 16),
    test("fp16", FloatingPoint, Lanewise(arithmetic::FP16_TEST), 32),
    only(GpuInfo::has_bf16, test("bf16", FloatingPoint, Lanewise(arithmetic::BF16_TEST), 32)),
    test("special", Special, Lanewise(special::SPECIAL_TEST), 8),
    only(GpuInfo::has_bf16, test("activations", Special, Lanewise(special::ACTIVATIONS_TEST), 16)),
    test("convert32", Conversion, Lanewise(conversions::CONVERT32_TEST), 16),
    test("convert64", Conversion, Lanewise(conversions::CONVERT64_TEST), 8),
    only(
        GpuInfo::has_bf16,
        test("convert16", Conversion, Lanewise(conversions::CONVERT16_TEST), 16),
    ),
    only(GpuInfo::has_fp8, test("convert8", Conversion, Lanewise(conversions::CONVERT8_TEST), 16)),
    test("shuffle", Warp, Lanewise(warp::SHUFFLE_TEST), 8),
    test("vote", Warp, Lanewise(warp::VOTE_TEST), 8),
    only(GpuInfo::has_bf16, test("reduce", Warp, Lanewise(warp::REDUCE_TEST), 8)),
    test("shared-atomics", Atomic, Lanewise(warp::ATOMICS_TEST), 1),
    test("global-atomics", Atomic, Lanewise(warp::ATOMICS_TEST), 1),
    wgmma("wgmma-bf16", Float(BF16)),
    wgmma("wgmma-fp16", Float(FP16)),
    wgmma("wgmma-tf32", Float(TF32)),
    wgmma("wgmma-e4m3", Float(E4M3)),
    wgmma("wgmma-e5m2", Float(E5M2)),
    wgmma("wgmma-int8", Int8),
    mma("mma-bf16", Float(BF16)),
    mma("mma-fp16", Float(FP16)),
    mma("mma-tf32", Float(TF32)),
    mma("mma-int8", Int8),
    UnitTest { repeats: 32, ..mma("mma-fp64", Float(FP64)) },
    only(has_fp8_mma, mma("mma-e4m3", Float(E4M3))),
    only(has_fp8_mma, mma("mma-e5m2", Float(E5M2))),
    only(|gpu| !gpu.has_bf16(), UnitTest { repeats: 16, ..mma("mma-volta", Float(FP16)) }),
];

/// On any GPU that has them.
pub const WITHOUT_A_TEST: &[&str] = &[
    "sparse tensor products",
    "tensor maps",
    "texture units",
    "ray tracing",
    "video and JPEG decoders",
];

/// Units of this GPU that training uses, and that no test here reaches. Each comes with what is known.
pub fn beyond_the_tests(gpu: &GpuInfo) -> Vec<&'static str> {
    let mut units = match gpu.compute_capability {
        (7, 5) => vec!["INT8 tensor cores (no test on sm_75)"],
        _ if gpu.has_newer_tensor_paths() => vec![
            "tensor instructions newer than mma.sync (only gpu.stress reaches them, through cuBLASLt)",
            "FP4 and FP6 (no test)",
        ],
        _ => Vec::new(),
    };
    if gpu.has_newer_tensor_paths() && !gpu.has_tma() {
        units.push("bulk copies and clusters (no test on sm_120)");
    }
    units
}
