//! Checks a workload's parameters, before the serving process starts a worker for it.

use std::fmt::Display;
use std::ops::RangeInclusive;

use rackqual_host::{chassis, cpu, disk};
use rackqual_shared::wire::agent::{Reason, Refusal};
use rackqual_shared::wire::jobs;
use rackqual_shared::wire::net::{Frames, MOST_QUEUES, Receive, Send, Sweep, Writes};

pub type Result<T = ()> = std::result::Result<T, Refusal>;

/// For parameters that have no wrong values.
pub fn anything<P>(_: &P) -> Result {
    Ok(())
}

pub fn arm_memory(memory: &jobs::ArmMemory) -> Result {
    within("bytes", memory.bytes, &jobs::ArmMemory::BYTES)?;
    within("passes", memory.passes, &jobs::ArmMemory::PASSES)
}

pub fn cpus(test: &cpu::Test) -> Result {
    within("seconds", test.seconds, &(0.0..=cpu::Test::MOST_SECONDS))?;
    within("repeats", test.repeats, &(1..=cpu::USUAL_REPEATS))
}

pub fn disks(test: &disk::Test) -> Result {
    within("seconds", test.seconds, &(0.0..=disk::Test::MOST_SECONDS))?;
    within("depth", test.depth, &disk::Test::DEPTH)
}

pub fn chassis(reading: &chassis::Reading) -> Result {
    within(
        "timeout_seconds",
        reading.timeout_seconds,
        &(1..=chassis::Reading::MOST_TIMEOUT_SECONDS),
    )
}

pub fn dpa(job: &jobs::Dpa) -> Result {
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

pub fn receive(job: &Receive) -> Result {
    frames(&job.frames)
}

pub fn send(job: &Send) -> Result {
    frames(&job.frames)?;
    within("threads", job.threads, &Send::THREADS)?;
    if !job.threads.is_multiple_of(32) {
        return Err(Reason::OUT_OF_RANGE.because("threads is not a multiple of 32"));
    }
    job.in_flight.map_or(Ok(()), |batches| within("in_flight", batches, &Send::IN_FLIGHT))?;
    job.count.map_or(Ok(()), |count| within("count", count, &Send::COUNT))?;
    job.most_per_second.map_or(Ok(()), |rate| within("the rate", rate, &Send::PER_SECOND))
}

pub fn writes(Writes { sweep, senders, .. }: &Writes) -> Result {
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
