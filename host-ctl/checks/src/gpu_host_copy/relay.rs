//! Timed copies in which every byte is checked at no cost to the link.
//!
//! The host buffer has two halves. Each step writes a fresh pattern to one and reads back the
//! other, which the step before wrote, and the GPU compares what arrives. So one timed copy checks
//! another, and a whole buffer's worth of traffic passes between a write and its read, which
//! leaves nothing for the CPU's cache to answer.

use rackqual_gpu::pattern::Pattern;
use rackqual_gpu::{Engine, Mismatch, Op, Outcome, Result, Span, Transfer};
use rackqual_model::observations::{LINK_MISCOMPARE, MEMORY_MISCOMPARE};
use rackqual_model::record::Record;
use rackqual_shared::wire::Link;

use crate::bench::{Bench, GRAIN_BYTES, miscompare, round_down};

/// Samples in one direction of one step. An even number.
pub const SLICES: u64 = 6;
/// One part in this many of a slice has its addresses repeated, which keeps a step short.
const REPEATED_SHARE: u64 = 8;

#[derive(Clone, Copy)]
pub struct Mode {
    pub engine: Engine,
    pub both_ways: bool,
    pub contended: bool,
    /// Kernels that copy both ways repeat each address, as nvbandwidth's does.
    pub repeats: bool,
}

#[derive(Default)]
pub struct Rates {
    pub to_host: Vec<f64>,
    pub to_device: Vec<f64>,
}

/// Four spans of one length.
#[derive(Clone, Copy)]
pub struct Staging {
    /// The host half that holds the last step's pattern.
    full: Span,
    empty: Span,
    source: Span,
    sink: Span,
}

impl Staging {
    pub fn allocate(bench: &mut Bench) -> Result<Self> {
        let host = bench.gpu.host_buffer();
        let bytes = round_down(host.bytes / 2, GRAIN_BYTES);
        Ok(Self {
            full: host.part(0, bytes),
            empty: host.part(bytes, bytes),
            source: bench.gpu.allocate(bytes)?,
            sink: bench.gpu.allocate(bytes)?,
        })
    }

    pub fn bytes(self) -> u64 {
        self.full.bytes
    }

    fn first(self, bytes: u64) -> Self {
        let [full, empty, source, sink] =
            [self.full, self.empty, self.source, self.sink].map(|span| span.part(0, bytes));
        Self { full, empty, source, sink }
    }

    fn outbound(self) -> Transfer {
        Transfer { from: self.source, to: self.empty }
    }

    fn inbound(self) -> Transfer {
        Transfer { from: self.full, to: self.sink }
    }
}

pub struct Relay {
    staging: Staging,
    slice_bytes: u64,
    /// What the full half should hold, and the metric of the copy that put it there.
    held: Pattern,
    writer: String,
    /// Metrics whose data came back wrong.
    spoiled: Vec<String>,
    /// As read during the warm-up.
    pub link: Option<Link>,
    /// Every copy is of the size that was asked for.
    pub keeps_its_slices: bool,
}

impl Relay {
    pub fn start(bench: &mut Bench, staging: Staging, slice_bytes: u64) -> Result<Self> {
        let staging = staging.first(slice_bytes * SLICES.min(staging.bytes() / slice_bytes));
        let held = bench.fresh_pattern();
        let link = bench.gpu.link_during(&[
            Op::fill(staging.source, held),
            Op::Copy(Engine::Driver, Transfer { from: staging.source, to: staging.full }),
            Op::Copy(Engine::Driver, staging.outbound()),
        ])?;
        Ok(Self {
            staging,
            slice_bytes,
            held,
            writer: "warm-up".into(),
            spoiled: Vec::new(),
            link,
            keeps_its_slices: false,
        })
    }

    pub fn step(&mut self, bench: &mut Bench, mode: Mode) -> Result<Rates> {
        let staging = self.staging;
        let next = bench.fresh_pattern();
        bench.gpu.run_in_order(&[Op::fill(staging.source, next), self.poison()])?;

        // The split-warp kernel takes longer to reach its rate, so it gets half as many slices.
        let split_warp = mode.both_ways && mode.engine == Engine::Sm;
        let bytes = self.slice_bytes * if split_warp && !self.keeps_its_slices { 2 } else { 1 };
        let slices = |whole: Transfer| {
            (0..staging.bytes() / bytes).map(move |index| whole.part(index * bytes, bytes))
        };
        let copies = |whole| slices(whole).map(|slice| Op::Copy(mode.engine, slice)).collect();
        let (outbound, inbound) = (staging.outbound(), staging.inbound());
        let [to_host, to_device] = if split_warp && mode.repeats {
            let each_way = self.repeat_addresses(bench, mode, bytes)?;
            [each_way.clone(), each_way]
        } else if split_warp {
            let kernels =
                slices(outbound).zip(slices(inbound)).map(|(out, back)| Op::SplitWarp(out, back));
            let [each_way] = time(bench, mode, bytes, [kernels.collect()])?;
            [each_way.clone(), each_way]
        } else if mode.both_ways {
            time(bench, mode, bytes, [copies(outbound), copies(inbound)])?
        } else {
            let [to_host] = time(bench, mode, bytes, [copies(outbound)])?;
            let [to_device] = time(bench, mode, bytes, [copies(inbound)])?;
            [to_host, to_device]
        };

        self.verify(bench, mode.metric(false))?;
        self.staging = Staging { full: staging.empty, empty: staging.full, ..staging };
        (self.held, self.writer) = (next, mode.metric(true));
        Ok(Rates { to_host, to_device })
    }

    /// Times the start of each slice, and copies the rest once, so that the next step finds it all there.
    fn repeat_addresses(
        &self,
        bench: &mut Bench,
        mode: Mode,
        slice_bytes: u64,
    ) -> Result<Vec<f64>> {
        let share = if self.keeps_its_slices { 1 } else { REPEATED_SHARE };
        let timed = round_down(slice_bytes / share, GRAIN_BYTES).max(GRAIN_BYTES);
        let (outbound, inbound) = (self.staging.outbound(), self.staging.inbound());
        let parts = |offset: u64, bytes: u64, op: fn(Transfer, Transfer) -> Op| -> Vec<Op> {
            let starts =
                (0..self.staging.bytes() / slice_bytes).map(|it| it * slice_bytes + offset);
            starts.map(|at| op(outbound.part(at, bytes), inbound.part(at, bytes))).collect()
        };
        let repeated = [parts(0, timed, Op::RepeatedSplitWarp)];
        let [rates] = time(bench, mode, timed * u64::from(Op::REPEATS), repeated)?;
        if timed < slice_bytes {
            bench.gpu.run_in_order(&parts(timed, slice_bytes - timed, Op::SplitWarp))?;
        }
        // Whoever asked for a number of copies is given that many, and not sixteen times as many.
        let copies = if self.keeps_its_slices { Op::REPEATS as usize } else { 1 };
        Ok(rates.into_iter().flat_map(|rate| std::iter::repeat_n(rate, copies)).collect())
    }

    /// Checks the last step's writes. Gives the metrics that must not be reported.
    pub fn finish(mut self, bench: &mut Bench) -> Result<Vec<String>> {
        bench
            .gpu
            .run_in_order(&[self.poison(), Op::Copy(Engine::Driver, self.staging.inbound())])?;
        self.verify(bench, "the last read-back".into())?;
        Ok(self.spoiled)
    }

    fn poison(&self) -> Op {
        Op::fill(self.staging.sink, self.held.inverse())
    }

    fn verify(&mut self, bench: &mut Bench, reader: String) -> Result<()> {
        let Some(found) = bench.mismatch(&[Op::compare(self.staging.sink, self.held)])? else {
            return Ok(());
        };
        let pair = [self.writer.clone(), reader.clone()];
        if pair.iter().any(|name| !self.spoiled.contains(name)) {
            let observation = self.locate(bench, &reader, found)?;
            bench.observe(observation)?;
            self.spoiled.extend(pair);
        }
        Ok(())
    }

    /// Finds which leg of the round trip spoiled the data.
    fn locate(&self, bench: &mut Bench, reader: &str, found: Mismatch) -> Result<Record> {
        let Staging { full, source, sink, .. } = self.staging;
        for span in [source, sink] {
            let test = [Op::fill(span, self.held), Op::compare(span, self.held)];
            if let Some(found) = bench.mismatch(&test)? {
                let wrong = miscompare("a copy's buffer", span, self.held, found);
                return Ok(MEMORY_MISCOMPARE.with(wrong));
            }
        }
        Ok(LINK_MISCOMPARE.with(match self.held.compare(&bench.gpu.download(full)?) {
            Some(on_host) => miscompare(&self.writer, full, self.held, on_host),
            None => miscompare(reader, full, self.held, found),
        }))
    }
}

/// The rates of the slices that ran while every lane, on every GPU, was still busy.
fn time<const N: usize>(
    bench: &mut Bench,
    mode: Mode,
    slice_bytes: u64,
    lanes: [Vec<Op>; N],
) -> Result<[Vec<f64>; N]> {
    if mode.contended {
        bench.least(0.0)?;
    }
    let lanes = bench.gpu.run(&lanes.each_ref().map(Vec::as_slice))?;
    let ends = lanes.iter().filter_map(|lane| lane.last()).map(|last| last.end);
    let mut window = ends.fold(f64::MAX, f64::min);
    if mode.contended {
        window = bench.least(window)?;
    }
    let rates = |lane: &[Outcome]| {
        // A lane so slow that the window closed on its first slice must still give a figure.
        let inside = (0..)
            .zip(lane)
            .filter(|&(index, slice)| slice.end <= window || index == 0 && slice.start < window);
        inside.map(|(_, slice)| slice_bytes as f64 / slice.seconds()).collect()
    };
    Ok(std::array::from_fn(|index| rates(&lanes[index])))
}
