//! Timed work, queued behind a latch. A latch is a kernel that holds its stream until the host
//! opens it, so the time taken to queue the work is not measured.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::kernels::{Kernels, RawMismatch};
use super::memory::{Buffers, DeviceMemory, PinnedMemory, Region, map_host_memory};
use crate::driver::{Context, Doing, Event, Stream};
use crate::{Buffer, Engine, Joint, Op, Outcome, Result};

/// Queueing a batch takes under a millisecond. Should the host stall for longer than this, the
/// work starts without it, which can only lower a rate.
const LATCH_BUDGET: Duration = Duration::from_millis(50);
/// Other processes, perhaps on other nodes, have to queue their work too.
const JOINT_BUDGET: Duration = Duration::from_secs(2);
const SPIN_FOR: Duration = Duration::from_millis(1);
const NAP: Duration = Duration::from_micros(200);
const MAX_OPS: usize = 256;

pub struct Batcher {
    context: Context,
    gate: PinnedMemory,
    ticket: u32,
    /// One `RawMismatch` an operation.
    mismatches: DeviceMemory,
    origin: Event,
    /// For each lane in turn: its start, then the end of each operation.
    marks: Vec<Event>,
}

impl Batcher {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            gate: PinnedMemory::new(context, map_host_memory(4096, None)?)?,
            ticket: 1,
            mismatches: DeviceMemory::new(context, (MAX_OPS * size_of::<RawMismatch>()) as u64)?,
            origin: timing_event(context)?,
            marks: Vec::new(),
        })
    }

    /// `streams` has at least one stream, and one for each lane. Nothing runs until `open`.
    pub fn queue(
        &mut self,
        kernels: &Kernels,
        buffers: &Buffers,
        streams: &[Stream],
        lanes: &[&[Op]],
        joint: Option<Joint>,
    ) -> Result<()> {
        const ACTION: &str = "queueing work";
        while self.marks.len() < lanes.iter().map(|lane| lane.len() + 1).sum() {
            self.marks.push(timing_event(&self.context)?);
        }
        self.ticket = self.ticket.wrapping_add(1);
        let mismatches = self.mismatches.region();
        mismatches.fill(0, &streams[0])?;
        match joint {
            None => kernels.latch(&streams[0], self.gate.region(), self.ticket, LATCH_BUDGET)?,
            Some(joint) => kernels.joint_latch(
                &streams[0],
                (self.gate.region(), self.ticket),
                buffers.region(joint.word)?,
                joint,
                JOINT_BUDGET,
            )?,
        }
        self.origin.record(&streams[0]).doing(ACTION)?;

        let mut mark = 0;
        for (lane, stream) in lanes.iter().zip(streams) {
            stream
                .wait(&self.origin)
                .and_then(|()| self.marks[mark].record(stream))
                .doing(ACTION)?;
            mark += 1;
            for op in *lane {
                let mismatch = mismatches.slot(mark, size_of::<RawMismatch>())?;
                enqueue(kernels, buffers, stream, op, mismatch)?;
                self.marks[mark].record(stream).doing(ACTION)?;
                mark += 1;
            }
        }
        Ok(())
    }

    pub fn open(&mut self) {
        self.gate.signal().store(self.ticket, Ordering::Release);
    }

    /// After `finish`: whether a joint latch gave up waiting.
    pub fn expired(&self) -> bool {
        self.gate.bytes()[4..8] == self.ticket.to_ne_bytes()
    }

    /// Waits for the lanes that were last started.
    pub fn finish(&self, lanes: &[&[Op]]) -> Result<Vec<Vec<Outcome>>> {
        let used: usize = lanes.iter().map(|lane| lane.len() + 1).sum();
        self.marks[..used].last().into_iter().for_each(doze_until);
        self.context.synchronize().doing("running on the GPU")?;
        let mismatches: Vec<RawMismatch> = self.mismatches.region().read()?;
        let time =
            |mark: usize| self.origin.seconds_until(&self.marks[mark]).doing("reading a time");
        let outcome = |mark: usize| {
            Ok(Outcome {
                start: time(mark - 1)?,
                end: time(mark)?,
                mismatch: mismatches[mark].decode(),
            })
        };
        let mut next = 0;
        let outcomes = lanes.iter().map(|lane| {
            let first = next + 1;
            next = first + lane.len();
            (first..next).map(outcome).collect()
        });
        outcomes.collect()
    }
}

fn enqueue(
    kernels: &Kernels,
    buffers: &Buffers,
    stream: &Stream,
    op: &Op,
    mismatch: Region,
) -> Result<()> {
    match *op {
        Op::Sweep(sweep) => kernels.sweep(stream, buffers.region(sweep.span)?, &sweep, mismatch),
        Op::Copy(engine, transfer) => {
            let (to, from) = buffers.ends(transfer)?;
            match engine {
                Engine::Driver => to.copy_from(from, stream),
                Engine::Sm => kernels.copy(stream, to, from, transfer.from.buffer == Buffer::Host),
                Engine::Multicast => kernels.multicast_copy(stream, to, from),
                Engine::Tma => kernels.tma_copy(stream, to, from),
            }
        }
        Op::SplitWarp(even, odd) | Op::RepeatedSplitWarp(even, odd) => {
            let repeats = matches!(op, Op::RepeatedSplitWarp(..));
            kernels.split_warp_copy(stream, buffers.ends(even)?, buffers.ends(odd)?, repeats)
        }
    }
}

/// The driver waits by spinning, which would take a core from a test of the host. An error is left
/// for the next wait to report.
pub fn doze_until(event: &Event) {
    let began = Instant::now();
    while let Ok(false) = event.is_complete() {
        if began.elapsed() > SPIN_FOR {
            std::thread::sleep(NAP);
        }
    }
}

fn timing_event(context: &Context) -> Result<Event> {
    Event::new(context).doing("creating an event")
}
