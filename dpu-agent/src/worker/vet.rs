//! What the serving process checks of a job before it starts a worker.

use std::fmt::Display;
use std::ops::RangeInclusive;

use rackqual_shared::wire::agent::{Reason, Refusal};
use rackqual_shared::wire::net::{Frames, MOST_QUEUES, Send, Sweep, Writes};
use rackqual_shared::wire::{Work, jobs};

type Result<T = ()> = std::result::Result<T, Refusal>;

/// For a `Hello`.
pub fn workloads() -> u64 {
    let dpa = jobs::Dpa::default;
    let all = [
        Work::DpuSignals,
        Work::ArmMemory(Default::default()),
        Work::DpaCopy(dpa()),
        Work::DpaCompute(dpa()),
        Work::Send(Default::default()),
        Work::Receive(Default::default()),
        Work::Writes(Default::default()),
        Work::WriteTarget(Default::default()),
    ];
    all.iter().map(Work::bit).sum()
}

/// Gives the work's name, if the agent can run it as asked.
pub fn vet(work: &Work) -> Result<&'static str> {
    match work {
        Work::DpuSignals => Ok("signals"),
        Work::ArmMemory(memory) => {
            within("bytes", memory.bytes, &jobs::ArmMemory::BYTES)?;
            within("passes", memory.passes, &jobs::ArmMemory::PASSES).map(|()| "arm-memory")
        }
        Work::DpaCopy(job) => dpa(job).map(|()| "dpa.copy"),
        Work::DpaCompute(job) => dpa(job).map(|()| "dpa.compute"),
        Work::Send(job) => send(job).map(|()| "net.send"),
        Work::Receive(job) => frames(&job.frames).map(|()| "net.send's receiver"),
        Work::Writes(job) => writes(job).map(|()| "net.message-rate"),
        Work::WriteTarget(_) => Ok("net.message-rate's target"),
        _ => Err(Reason::UNSUPPORTED.because("an agent does not run this work")),
    }
}

fn dpa(job: &jobs::Dpa) -> Result {
    within("seconds", job.seconds, &jobs::Dpa::SECONDS)?;
    within("watchdog_share", job.watchdog_share, &jobs::Dpa::WATCHDOG_SHARE)?;
    within("buffer_bytes", job.buffer_bytes, &jobs::Dpa::BUFFER_BYTES)?;
    job.excluded.iter().try_for_each(|&(first, last)| {
        within("an excluded unit", last, &(first..=jobs::Dpa::MOST_UNITS - 1))
    })
}

fn frames(frames: &Frames) -> Result {
    within("bytes", frames.bytes, &Frames::BYTES)?;
    within("queues", frames.queues, &(1..=MOST_QUEUES))?;
    within("seconds", frames.seconds, &Frames::SECONDS)
}

fn send(job: &Send) -> Result {
    frames(&job.frames)?;
    within("threads", job.threads, &Send::THREADS)?;
    if !job.threads.is_multiple_of(32) {
        return Err(Reason::OUT_OF_RANGE.because("threads is not a multiple of 32"));
    }
    job.in_flight.map_or(Ok(()), |batches| within("in_flight", batches, &Send::IN_FLIGHT))?;
    job.count.map_or(Ok(()), |count| within("count", count, &Send::COUNT))?;
    job.most_per_second.map_or(Ok(()), |rate| within("the rate", rate, &Send::PER_SECOND))
}

fn writes(Writes { sweep, senders, .. }: &Writes) -> Result {
    within("repeats", sweep.repeats, &Sweep::REPEATS)?;
    within("rounds", sweep.rounds, &Sweep::ROUNDS)?;
    sweep.sizes.iter().try_for_each(|&bytes| within("a size", bytes, &Sweep::SIZES))?;
    sweep.windows.iter().try_for_each(|&window| within("a window", window, &Sweep::WINDOWS))?;
    senders.iter().try_for_each(|&count| within("senders", count, &(1..=MOST_QUEUES)))
}

pub fn within<T: PartialOrd + Display>(name: &str, value: T, range: &RangeInclusive<T>) -> Result {
    let (least, most) = (range.start(), range.end());
    let refusal = || {
        Reason::OUT_OF_RANGE
            .because(format_args!("{name} is {value}, and not from {least} to {most}"))
    };
    range.contains(&value).then_some(()).ok_or_else(refusal)
}
