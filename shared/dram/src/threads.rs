//! Runs one step on every node at once: pinned threads take short slices from their node's queue,
//! while the calling thread reports progress.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::wire::Failure;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::Result;
use crate::pattern::Mismatch;
use crate::sys::Block;

const HEARTBEAT: Duration = Duration::from_millis(50);

/// Stacks count against a limit on address space, and the kernels need very little.
const STACK_BYTES: usize = 256 << 10;

/// Memory that one thread gets through in milliseconds.
pub struct Slice<'a> {
    /// Counted through the memory of every node.
    pub first_word: usize,
    pub blocks: &'a mut [Block],
    /// Where a copy puts the blocks, and how many words further on that is.
    pub target: Option<(&'a mut [Block], usize)>,
}

/// What a step does to each slice.
pub type Task<'a> = &'a (dyn Fn(Slice) -> Option<Mismatch> + Sync);

/// One node's work. Its threads share the slices, so a disturbed CPU does not hold up the rest.
pub struct Queue<'a> {
    cpus: &'a [u32],
    length: usize,
    slices: Mutex<Box<dyn Iterator<Item = Slice<'a>> + Send + 'a>>,
}

impl<'a> Queue<'a> {
    pub fn new(cpus: &'a [u32], slices: impl Iterator<Item = Slice<'a>> + Send + 'a) -> Self {
        Self { cpus, length: slices.size_hint().0, slices: Mutex::new(Box::new(slices)) }
    }

    fn take(&self) -> Option<Slice<'a>> {
        self.slices.lock().ok()?.next()
    }
}

/// What a thread, or all of a node's threads, did in a step.
#[derive(Clone, Copy)]
pub struct Report {
    /// From the first slice's start to the last one's end.
    span: Option<(Instant, Instant)>,
    pub pinned: bool,
    pub wrong: Option<Mismatch>,
}

impl Report {
    const IDLE: Self = Self { span: None, pinned: true, wrong: None };

    pub fn seconds(&self) -> f64 {
        self.span.map_or(0.0, |(start, end)| (end - start).as_secs_f64())
    }

    fn merge(self, other: Self) -> Self {
        let spans = self.span.into_iter().chain(other.span);
        Self {
            span: spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))),
            pinned: self.pinned && other.pinned,
            wrong: Mismatch::merge(self.wrong, other.wrong),
        }
    }
}

#[derive(Default)]
struct Control {
    /// Held for writing until every thread is on its CPU. A `Barrier` would strand the others if
    /// one failed to start.
    gate: RwLock<()>,
    cancelled: AtomicBool,
    slices_done: AtomicUsize,
}

/// Gives a report for each queue. `progress` hears the share of the slices that is done.
pub fn run(
    queues: &[Queue],
    pin: bool,
    task: Task,
    progress: &mut dyn FnMut(f64) -> Result<()>,
) -> Result<Vec<Report>> {
    progress(0.0)?;
    let control = &Control::default();
    thread::scope(|scope| {
        let gate = control.gate.write().unwrap_or_else(PoisonError::into_inner);
        // Nothing is sent: a channel closes once every thread has dropped its end.
        let ((starting, all_started), (working, all_done)) = (mpsc::channel(), mpsc::channel());
        let start = |(number, queue, cpu): (usize, _, u32)| {
            let (starting, working): (Sender<()>, Sender<()>) = (starting.clone(), working.clone());
            let body = move || {
                let (_working, pinned) = (working, pin && pin_to(cpu));
                drop(starting);
                (number, Report { pinned, ..control.work(queue, task) })
            };
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, body)
        };
        let places = (queues.iter().enumerate())
            .flat_map(|(number, queue)| queue.cpus.iter().map(move |&cpu| (number, queue, cpu)));
        let threads = places.map(start).collect::<std::io::Result<Vec<_>>>().map_err(|error| {
            control.cancelled.store(true, Relaxed);
            Failure::software(format_args!("cannot start a thread: {error}"))
        })?;
        drop((starting, working));
        let _closed = all_started.recv();
        drop(gate);

        let slices = queues.iter().map(|queue| queue.length).sum();
        let watched = control.watch(&all_done, slices, progress);
        control.cancelled.store(true, Relaxed);
        let mut reports = vec![Report::IDLE; queues.len()];
        for ended in threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>() {
            let (number, report) = ended.map_err(|_| Failure::software("a thread failed"))?;
            reports[number] = reports[number].merge(report);
        }
        watched.map(|()| reports)
    })
}

impl Control {
    fn work(&self, queue: &Queue, task: Task) -> Report {
        drop(self.gate.read());
        let (start, mut report) = (Instant::now(), Report::IDLE);
        while !self.cancelled.load(Relaxed) {
            let Some(slice) = queue.take() else { break };
            report.wrong = Mismatch::merge(report.wrong, task(slice));
            report.span = Some((start, Instant::now()));
            self.slices_done.fetch_add(1, Relaxed);
        }
        report
    }

    /// Stays silent while no slice ends, so that stuck threads look like the hang that they are.
    fn watch(
        &self,
        all_done: &Receiver<()>,
        slices: usize,
        progress: &mut dyn FnMut(f64) -> Result<()>,
    ) -> Result<()> {
        let mut reported = 0;
        while all_done.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            let done = self.slices_done.load(Relaxed);
            if done > reported {
                reported = done;
                progress(done as f64 / slices as f64)?;
            }
        }
        Ok(())
    }
}

/// Holds the calling thread to one CPU.
pub fn pin_to(cpu: u32) -> bool {
    let (cpu, mut set) = (cpu as usize, CpuSet::new());
    cpu < CpuSet::MAX_CPU && {
        set.set(cpu);
        sched_setaffinity(None, &set).is_ok()
    }
}
