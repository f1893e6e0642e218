//! One slice of load: our own kernel or cuBLAS's, with copies across the link beside it.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rackqual_shared::wire::load::{Load, Vitals};
use rackqual_shared::wire::{Failure, GpuInfo};

use super::answers::{Matrices, Precision};
use super::batch::doze_until;
use super::kernels::{Kernels, MAX_SM_IDS};
use super::memory::{Buffers, DeviceMemory, Region};
use super::questions::Warp;
use crate::cuda::cublas::Multiplier;
use crate::driver::{Arguments, Context, Doing, Grid, Kernel, Module, Stream};
use crate::management::Management;
use crate::pattern::CELL_BYTES;
use crate::{Loaded, Result, Slice, Unit, Wrong, hip};

const SM_70: &str = include_str!("../../ptx/stress_70.ptx");
const SM_80: &str = include_str!("../../ptx/stress_80.ptx");
const PEAK: &str = include_str!("../../ptx/peak.ptx");
const WARPS: u32 = 16;
const PEAK_THREADS: u32 = 256;
/// A round of this many takes a tenth of a millisecond, and comparing its sums a hundredth of that.
const MOST_TURNS: u64 = 100;
/// Several rounds of `wgmma` fit in a pulse.
const NANOSECONDS_FOR_A_TURN: u64 = 4000;
const CELLS_IN_FLIGHT: u64 = 8;
const SLICE_SECONDS: f64 = 0.1;
/// Between unit tests. The GPU takes longer than one of those to raise its clock or to cool.
const BURST_SECONDS: f64 = 0.01;
const ACTION: &str = "running under load";

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RawStress {
    questions: u64,
    tallies: u64,
    cells: u64,
    cell_count: u64,
    key: u64,
    first_tile: u64,
    ticks: u64,
    pulse_ticks: u64,
    tensor_only: u32,
    planted_sm: u32,
    planted: f32,
    turns: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct UnitTally {
    rounds: u64,
    wrong: u64,
    expected: f64,
    observed: f64,
}

const _: () = assert!(size_of::<RawStress>() == 80 && offset_of!(RawStress, tensor_only) == 64);

/// A slice's inputs and their right results.
enum Paper {
    Usual(Vec<u8>),
    Peak(Precision, Box<Matrices>),
}

impl Paper {
    /// `peak` is the precision of `wgmma`, if that is to be used.
    fn new(key: u64, warp: Warp, peak: Option<Precision>) -> Self {
        match peak {
            Some(precision) => Self::Peak(precision, Matrices::new(key, precision)),
            None => Self::Usual(warp.questions(key)),
        }
    }

    fn parts(&self) -> (Option<Precision>, &[u8]) {
        match self {
            Self::Usual(questions) => (None, questions),
            Self::Peak(precision, matrices) => (Some(*precision), bytemuck::bytes_of(&**matrices)),
        }
    }
}

pub struct Stresser {
    info: GpuInfo,
    context: Context,
    stress: Kernel,
    /// For BF16 and for FP8, if the GPU has `wgmma`.
    peaks: Option<[Kernel; 2]>,
    check_product: Kernel,
    questions: DeviceMemory,
    tallies: DeviceMemory,
    /// The next slice's inputs and results, worked out while the last slice ran.
    next: Paper,
    slices: u64,
    tiles_streamed: u64,
    multiplier: Option<Multiplier>,
}

impl UnitTally {
    fn wrong(self, unit: Unit, sm: Option<u32>) -> Option<Wrong> {
        let Self { wrong: count, expected, observed, .. } = self;
        (count > 0).then_some(Wrong { unit, sm, count, expected, observed })
    }
}

impl Stresser {
    pub fn new(context: &Context, info: &GpuInfo, key: u64) -> Result<Self> {
        let code = match () {
            () if info.is_amd() => hip::code_object(info)?,
            () if info.has_bf16() => SM_80.as_bytes(),
            () => SM_70.as_bytes(),
        };
        let module = Module::load(context, code, "loading the stress kernels")?;
        let load_peaks = || -> Result<_> {
            let module = Module::load(context, PEAK.as_bytes(), "loading wgmma's kernels")?;
            Ok([module.kernel("peak_bf16")?, module.kernel("peak_fp8")?])
        };
        Ok(Self {
            peaks: info.has_wgmma().then(load_peaks).transpose()?,
            info: info.clone(),
            context: context.clone(),
            stress: module.kernel("stress")?,
            check_product: module.kernel("check_product")?,
            questions: DeviceMemory::new(context, size_of::<Matrices>() as u64)?,
            tallies: DeviceMemory::new(context, (MAX_SM_IDS * size_of::<[UnitTally; 4]>()) as u64)?,
            next: Paper::new(key, Warp::of(info), None),
            slices: 0,
            tiles_streamed: 0,
            multiplier: None,
        })
    }

    /// `streams` has one for the kernel, and one for each of the slice's relays.
    pub fn run(
        &mut self,
        slice: &Slice,
        kernels: &Kernels,
        buffers: &Buffers,
        streams: &[Stream],
    ) -> Result<Option<Loaded>> {
        let (load, stream, warp) = (slice.load, &streams[0], Warp::of(&self.info));
        self.tallies.region().fill(0, stream)?;
        let (peak, longest) = match (load, self.peaks.is_some()) {
            (Load::Cublas, _) if self.info.has_cublas() => {
                return self.multiply(Precision::Bf16, slice, stream);
            }
            (Load::CublasFp8, _) if self.info.has_fp8() => {
                return self.multiply(Precision::Fp8, slice, stream);
            }
            (Load::Cublas | Load::CublasFp8, _) | (Load::PeakBf16 | Load::PeakFp8, false) => {
                return Ok(None);
            }
            (Load::PeakBf16, true) => (Some(Precision::Bf16), SLICE_SECONDS),
            (Load::PeakFp8, true) => (Some(Precision::Fp8), SLICE_SECONDS),
            (Load::Units | Load::Sweep, wgmma) => (wgmma.then_some(Precision::Bf16), BURST_SECONDS),
            _ => (None, SLICE_SECONDS),
        };
        let (seconds, key) = (slice.seconds.min(longest), slice.key.wrapping_add(self.slices));
        self.multiplier = None;
        if self.next.parts().0 != peak {
            self.next = Paper::new(key, warp, peak);
        }
        self.questions.region().write(self.next.parts().1, stream)?;
        let (began, start) = (Instant::now(), stream.mark().doing(ACTION)?);
        let round_work = match load {
            Load::Link => warp.round_work(),
            _ => {
                self.launch(slice, kernels, peak, buffers.region(slice.memory)?, seconds, stream)?
            }
        };
        let end = stream.mark().doing(ACTION)?;

        self.slices += 1;
        self.next = Paper::new(key.wrapping_add(1), warp, peak);
        let (mut link_bytes, mut vitals) = (0, None);
        while vitals.is_none()
            || began.elapsed().as_secs_f64() < seconds * 0.9 && !slice.relays.is_empty()
        {
            for (&[first, host, second], stream) in slice.relays.iter().zip(&streams[1..]) {
                // Each copy feeds the next, so that a wrong byte in any is in `second` at the end.
                for (from, to) in [
                    (first, host),
                    (host, second),
                    (second, host),
                    (host, first),
                    (first, host),
                    (host, second),
                ] {
                    buffers.region(to)?.copy_from(buffers.region(from)?, stream)?;
                    link_bytes += from.bytes;
                }
            }
            if slice.relays.is_empty() && longest > BURST_SECONDS {
                std::thread::sleep(
                    Duration::from_secs_f64(seconds / 2.0).saturating_sub(began.elapsed()),
                );
            }
            vitals = vitals.or_else(|| Some(self.vitals()));
            streams[1..].iter().try_for_each(|stream| stream.synchronize()).doing(ACTION)?;
        }
        doze_until(&end);
        stream.synchronize().doing(ACTION)?;
        let seconds = match slice.load {
            Load::Link => began.elapsed().as_secs_f64(),
            _ => start.seconds_until(&end).doing(ACTION)?,
        };

        let tallies: Vec<[UnitTally; 4]> = self.tallies.region().read()?;
        let rounds: [u64; 4] =
            std::array::from_fn(|unit| tallies.iter().map(|sm| sm[unit].rounds).sum());
        self.tiles_streamed += rounds[Unit::Hbm as usize];
        let wrong = (0..).zip(&tallies).flat_map(|(sm, units)| {
            Unit::ALL
                .into_iter()
                .zip(units)
                .filter_map(move |(unit, tally)| tally.wrong(unit, Some(sm)))
        });
        let (vitals, watts_limit) = vitals.unwrap_or_default();
        Ok(Some(Loaded {
            seconds,
            work: std::array::from_fn(|unit| rounds[unit] as f64 * round_work[unit]),
            link_bytes,
            sms: tallies.iter().filter(|units| units.iter().any(|tally| tally.rounds > 0)).count(),
            wrong: wrong.collect(),
            vitals,
            watts_limit,
        }))
    }

    /// Gives the work in one round, for each `Unit`.
    fn launch(
        &self,
        slice: &Slice,
        kernels: &Kernels,
        peak: Option<Precision>,
        memory: Region,
        seconds: f64,
        stream: &Stream,
    ) -> Result<[f64; 4]> {
        let warp = Warp::of(&self.info);
        let tile_bytes = CELLS_IN_FLIGHT * u64::from(warp.lanes()) * CELL_BYTES;
        // A tile for every streaming warp, so that the kernel's one subtraction keeps it in range.
        memory.part(0, u64::from(self.info.sm_count) * 4 * tile_bytes)?;
        let (planted_sm, planted) = slice.planted.unwrap_or((u32::MAX, 0.0));
        let pulses = matches!(slice.load, Load::Pulsed | Load::Sweep);
        let pulse_ticks = if pulses { kernels.ticks(slice.pulse_seconds / 2.0) } else { 0 };
        let turns = if pulses { pulse_ticks / NANOSECONDS_FOR_A_TURN } else { MOST_TURNS };
        let job = RawStress {
            questions: self.questions.region().address(),
            tallies: self.tallies.region().address(),
            cells: memory.address(),
            cell_count: memory.bytes() / CELL_BYTES,
            key: slice.key,
            first_tile: self.tiles_streamed,
            ticks: kernels.ticks(seconds),
            pulse_ticks,
            tensor_only: matches!(slice.load, Load::Tensor | Load::Units | Load::Sweep).into(),
            planted_sm,
            planted,
            turns: turns.clamp(1, MOST_TURNS).try_into().map_err(Failure::software)?,
        };
        let (kernel, threads, round_work) = match peak.zip(self.peaks.as_ref()) {
            Some((precision, [bf16, fp8])) => {
                let kernel = if precision == Precision::Fp8 { fp8 } else { bf16 };
                (kernel, PEAK_THREADS, [Matrices::round_work(precision, job.turns), 0.0, 0.0, 0.0])
            }
            None => (&self.stress, WARPS * u32::from(warp.lanes()), warp.round_work()),
        };
        let config = Grid::new(self.info.sm_count.into(), threads)?;
        // SAFETY: it reads the questions, and touches whole tiles of `memory` and one SM's tallies.
        unsafe { kernel.launch(stream, config, Arguments::default().with(job)) }
            .map(|()| round_work)
    }

    /// Only the products are timed, and each is checked.
    fn multiply(
        &mut self,
        precision: Precision,
        slice: &Slice,
        stream: &Stream,
    ) -> Result<Option<Loaded>> {
        self.multiplier.take_if(|last| last.precision != precision);
        if self.multiplier.is_none() {
            self.multiplier = Multiplier::new(&self.context, precision, slice.key, stream)?;
        }
        let Some(multiplier) = &self.multiplier else { return Ok(None) };
        let tally = self.tallies.region().slot(0, size_of::<UnitTally>())?;
        let (mut loaded, mut vitals) = (Loaded::default(), None);
        while loaded.seconds < slice.seconds.min(SLICE_SECONDS) {
            let read = || vitals = vitals.or_else(|| Some(self.vitals()));
            let (operations, seconds) = multiplier.run(&self.check_product, tally, stream, read)?;
            loaded.work[Unit::Tensor as usize] += operations;
            loaded.seconds += seconds;
        }
        stream.synchronize().doing(ACTION)?;
        let tally: Vec<UnitTally> = tally.read()?;
        loaded.wrong.extend(tally.iter().filter_map(|tally| tally.wrong(Unit::Tensor, None)));
        (loaded.vitals, loaded.watts_limit) = vitals.unwrap_or_default();
        Ok(Some(loaded))
    }

    fn vitals(&self) -> (Vitals, Option<u16>) {
        Management::real().vitals(&self.info.pci_address)
    }
}
