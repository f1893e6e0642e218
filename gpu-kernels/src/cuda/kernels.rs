//! One typed launcher a kernel. Each checks lengths and chooses the geometry.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use rackqual_shared::wire::{Failure, GpuInfo};

use super::error::Doing;
use super::memory::Region;
use crate::pattern::{CELL_BYTES, Pattern, Shape};
use crate::{Chase, Joint, Mismatch, Op, Puts, Result, Sweep, Writes};

const SM_70: &str = include_str!("../../ptx/sm_70.ptx");
const SM_90: &str = include_str!("../../ptx/sm_90.ptx");

const MULTICAST: &str = include_str!("../../ptx/multicast.ptx");

const SWEEP_THREADS: u32 = 256;
const SWEEP_TILE_BYTES: u64 = SWEEP_THREADS as u64 * 4 * CELL_BYTES;
const COPY_THREADS: u32 = 256;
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
#[derive(Clone, Copy, Default)]
struct RawPattern {
    key: u64,
    invert: u64,
    first_cell: u64,
    shape: u32,
    phase: u32,
}

#[repr(C)]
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
    pub nanoseconds: u64,
}

#[repr(C)]
struct RawPuts {
    slots: u64,
    key: u64,
    first_byte: u64,
    nanoseconds: u64,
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

// SAFETY: plain integers, laid out as in sweep.cuh.
unsafe impl DeviceRepr for RawSweep {}
// SAFETY: plain integers, laid out as in chase.cuh.
unsafe impl DeviceRepr for RawChase {}
// SAFETY: plain integers, laid out as in put.cuh.
unsafe impl DeviceRepr for RawPuts {}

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
    latch: CudaFunction,
    echo: CudaFunction,
    sweep: CudaFunction,
    copy: CudaFunction,
    split_warp_copy: CudaFunction,
    repeated_split_warp_copy: CudaFunction,
    tma_copy: Option<CudaFunction>,
    chase: CudaFunction,
    tma_chase: Option<CudaFunction>,
    joint_latch: CudaFunction,
    multicast_copy: Option<CudaFunction>,
    search: CudaFunction,
    put: CudaFunction,
}

/// Expands to a call that is `unsafe`: the arguments must be the kernel's, and in bounds.
macro_rules! launch {
    ($stream:expr, $kernel:expr, $config:expr, $($argument:expr),+) => {
        $stream.launch_builder($kernel)$(.arg(&$argument))+.launch($config)
            .map(drop).doing("launching a kernel")
    };
}

pub fn grid(blocks: u64, threads: u32) -> Result<LaunchConfig> {
    let blocks = u32::try_from(blocks).map_err(Failure::software)?;
    Ok(LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 })
}

fn words(region: Region) -> Result<u32> {
    u32::try_from(region.bytes() / 4).map_err(Failure::software)
}

impl Kernels {
    /// Loads every kernel now: loading one behind a closed latch would wait for the latch.
    pub fn load(context: &Arc<CudaContext>, gpu: &GpuInfo) -> Result<Self> {
        let (major, minor) = gpu.compute_capability;
        if major < 7 {
            let reason = format!("the GPU is sm_{major}{minor}, and sm_70 or later is needed");
            return Err(Failure::software(reason));
        }
        let ptx = if gpu.has_tma() { SM_90 } else { SM_70 };
        let module = context.load_module(Ptx::from_src(ptx)).doing("loading the kernels")?;
        let find = |name: &str| module.load_function(name).doing("loading a kernel");
        Ok(Self {
            sm_count: gpu.sm_count,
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

    pub fn latch(
        &self,
        stream: &CudaStream,
        gate: Region,
        ticket: u32,
        budget: Duration,
    ) -> Result<()> {
        let gate = gate.part(0, 4)?.address();
        let budget = u64::try_from(budget.as_nanos()).map_err(Failure::software)?;
        // SAFETY: it reads one word.
        unsafe { launch!(stream, &self.latch, grid(1, 1)?, gate, ticket, budget) }
    }

    /// `gate` has the host's word, and after it the one that is set if the budget runs out.
    pub fn joint_latch(
        &self,
        stream: &CudaStream,
        gate: (Region, u32),
        word: Region,
        joint: Joint,
        budget: Duration,
    ) -> Result<()> {
        let (opener, expired) = (
            if joint.leads { gate.0.slot(0, 4)?.address() } else { 0 },
            gate.0.slot(1, 4)?.address(),
        );
        let (word, budget) = (
            word.part(0, 4)?.address(),
            u64::try_from(budget.as_nanos()).map_err(Failure::software)?,
        );
        // SAFETY: it touches those three words.
        unsafe {
            launch!(
                stream,
                &self.joint_latch,
                grid(1, 1)?,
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
    pub fn load_multicast(&mut self, context: &Arc<CudaContext>) -> Result<()> {
        let module =
            context.load_module(Ptx::from_src(MULTICAST)).doing("loading the multicast kernel")?;
        self.multicast_copy =
            Some(module.load_function("multicast_copy").doing("loading a kernel")?);
        Ok(())
    }

    pub fn multicast_copy(&self, stream: &CudaStream, to: Region, from: Region) -> Result<()> {
        let kernel = self
            .multicast_copy
            .as_ref()
            .ok_or_else(|| Failure::software("there is no multicast group"))?;
        let count = to.part(0, from.bytes())?.bytes() / CELL_BYTES;
        let config = grid(count.div_ceil(COPY_THREADS.into()), COPY_THREADS)?;
        // SAFETY: it touches `count` cells of each region.
        unsafe { launch!(stream, kernel, config, to.address(), from.address(), count) }
    }

    pub fn echo(&self, stream: &CudaStream, out: Region, token: u32) -> Result<()> {
        let out = out.part(0, 4)?.address();
        // SAFETY: it writes one word.
        unsafe { launch!(stream, &self.echo, grid(1, 1)?, out, token) }
    }

    pub fn sweep(
        &self,
        stream: &CudaStream,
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
        let config = grid(cells.bytes().div_ceil(SWEEP_TILE_BYTES), SWEEP_THREADS)?;
        // SAFETY: it touches `count` cells and one `RawMismatch`.
        unsafe { launch!(stream, &self.sweep, config, job) }
    }

    pub fn copy(
        &self,
        stream: &CudaStream,
        to: Region,
        from: Region,
        from_host: bool,
    ) -> Result<()> {
        let count = to.part(0, from.bytes())?.bytes() / CELL_BYTES;
        let one_cell_each = count.div_ceil(COPY_THREADS.into());
        let blocks = if from_host { one_cell_each.min(HOST_READ_BLOCKS) } else { one_cell_each };
        let config = grid(blocks, COPY_THREADS)?;
        // SAFETY: it touches `count` cells of each region.
        unsafe { launch!(stream, &self.copy, config, to.address(), from.address(), count) }
    }

    /// Each pair is a destination and its source.
    pub fn split_warp_copy(
        &self,
        stream: &CudaStream,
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
            (&self.repeated_split_warp_copy, grid(blocks, REPEATING_THREADS)?)
        } else {
            (&self.split_warp_copy, grid(SPLIT_WARP_BLOCKS, COPY_THREADS)?)
        };
        let mut launch = stream.launch_builder(kernel);
        launch.arg(&ends[0]).arg(&ends[1]).arg(&ends[2]).arg(&ends[3]).arg(&count);
        if repeats {
            launch.arg(&Op::REPEATS);
        }
        // SAFETY: it touches `count` cells of each region.
        unsafe { launch.launch(config) }.map(drop).doing("launching a kernel")
    }

    pub fn tma_copy(&self, stream: &CudaStream, to: Region, from: Region) -> Result<()> {
        let kernel =
            self.tma_copy.as_ref().ok_or_else(|| Failure::software("this GPU has no TMA"))?;
        let bytes = to.part(0, from.bytes())?.bytes();
        let mut config = grid(bytes.div_ceil(TMA_TILE_BYTES.into()), 1)?;
        config.shared_mem_bytes = TMA_SHARED_BYTES;
        // SAFETY: it touches `bytes` of each region, through one tile of shared memory.
        unsafe {
            launch!(stream, kernel, config, to.address(), from.address(), bytes, TMA_TILE_BYTES)
        }
    }

    pub fn chase(
        &self,
        stream: &CudaStream,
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
        unsafe { launch!(stream, kernel, grid(self.blocks_to_reach_every_sm(), 1)?, job) }
    }

    /// `times` takes two `u64` for each block.
    pub fn put(
        &self,
        stream: &CudaStream,
        slots: Region,
        puts: &Puts,
        times: Region,
    ) -> Result<()> {
        if puts.bytes != 8 && !puts.bytes.is_multiple_of(16) {
            return Err(Failure::software("a message does not fit its kernel"));
        }
        let job = RawPuts {
            slots: slots.part(0, puts.messages().saturating_mul(puts.bytes.into()))?.address(),
            key: puts.key,
            first_byte: puts.first_byte,
            nanoseconds: times.part(0, u64::from(puts.blocks) * 16)?.address(),
            message_bytes: puts.bytes,
            window: puts.window,
            windows: puts.windows,
            echo: puts.echo.into(),
        };
        // SAFETY: it writes a slot for each message, and two times for each block.
        unsafe { launch!(stream, &self.put, grid(puts.blocks.into(), puts.threads)?, job) }
    }

    pub fn blocks_to_reach_every_sm(&self) -> u64 {
        u64::from(self.sm_count) * 2
    }

    /// `answers` takes a row for each of `blocks_to_reach_every_sm`.
    pub fn search(
        &self,
        stream: &CudaStream,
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
                &self.search,
                grid(blocks, 512)?,
                table.address(),
                length,
                keys.address(),
                count,
                answers
            )
        }
    }
}
