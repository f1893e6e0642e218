//! Runs tasks side by side, and leaves behind any that is stuck in the kernel.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rackqual_shared::wire::Failure;

use crate::{Report, Result};

const HEARTBEAT: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 256 << 10;

/// What the tasks share with the thread that waits for them.
#[derive(Default)]
pub struct Pulse {
    beats: AtomicUsize,
    ended: AtomicUsize,
    is_over: AtomicBool,
}

impl Pulse {
    /// Says that the task is alive, and gives whether it should go on.
    pub fn beat(&self) -> bool {
        self.beats.fetch_add(1, SeqCst);
        !self.is_over.load(SeqCst)
    }
}

pub struct Wait {
    pub step: &'static str,
    /// Once every task that is left has been silent for this long, they are given up.
    pub patience: Duration,
}

type Task = Arc<dyn Fn(usize, &Pulse) + Send + Sync>;

pub fn detach(body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(body).map(drop)
}

impl Wait {
    /// Gives each task's result by its number, or `None` if it was given up.
    pub fn for_each<T: Send + 'static>(
        &self,
        count: usize,
        report: &mut dyn Report,
        task: impl Fn(usize, &Pulse) -> T + Send + Sync + 'static,
    ) -> Result<Vec<Option<T>>> {
        let results = Arc::new(Mutex::new(Vec::from_iter((0..count).map(|_| None))));
        let shared = results.clone();
        let keep = move |index: usize, pulse: &Pulse| {
            let result = Some(task(index, pulse));
            let mut all = shared.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(place) = all.get_mut(index) {
                *place = result;
            }
        };
        let pulse = Arc::new(Pulse::default());
        let outcome = self.run(count, Arc::new(keep), &pulse, report);
        pulse.is_over.store(true, SeqCst);
        outcome?;
        Ok(std::mem::take(&mut *results.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn run(
        &self,
        count: usize,
        task: Task,
        pulse: &Arc<Pulse>,
        report: &mut dyn Report,
    ) -> Result<()> {
        report.step(self.step, 0.0)?;
        for index in 0..count {
            let (task, pulse, waiter) = (task.clone(), pulse.clone(), thread::current());
            let body = move || {
                task(index, &pulse);
                if pulse.ended.fetch_add(1, SeqCst) + 1 == count {
                    waiter.unpark();
                }
            };
            detach(Box::new(body)).map_err(|error| {
                Failure::software(format_args!("cannot start a thread: {error}"))
            })?;
        }
        // Silence is counted in naps, so a process that was suspended blames nothing when it wakes.
        let (mut heard, mut silence) = (0, Duration::ZERO);
        while pulse.ended.load(SeqCst) < count && silence < self.patience {
            let start = Instant::now();
            thread::park_timeout(HEARTBEAT);
            let beats = pulse.beats.load(SeqCst);
            silence = if beats > heard {
                Duration::ZERO
            } else {
                silence + start.elapsed().min(HEARTBEAT)
            };
            heard = beats;
            report.step(self.step, pulse.ended.load(SeqCst) as f64 / count as f64)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Heard;

    #[test]
    fn a_task_that_never_ends_is_left_behind() {
        let wait = Wait { step: "waiting", patience: HEARTBEAT };
        let stuck = wait.for_each(1, &mut Heard::default(), |_, _| -> u8 {
            loop {
                thread::park();
            }
        });
        assert_eq!(stuck.unwrap(), [None]);
        let wait = Wait { patience: Duration::MAX, ..wait };
        let squares = wait.for_each(3, &mut Heard::default(), |index, _| index * index);
        assert_eq!(squares.unwrap(), [Some(0), Some(1), Some(4)]);
    }
}
