//! What can be set for each check. The profiles are the defaults in these rows.

use std::time::Duration;

use anyhow::{Result, ensure};
use rackqual_shared::wire::peers::Sampling;
use rackqual_shared::wire::{HostBuffer, List, MemoryTest, Work, jobs, net};

use crate::names;
use crate::units::{self, Unit};

#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub host_buffer: HostBuffer,
    pub host_copy: jobs::HostCopy,
    pub hbm: jobs::Hbm,
    pub latency: jobs::Latency,
    pub memory: jobs::Memory,
    pub queue: jobs::Queue,
    pub arm_memory: jobs::ArmMemory,
    pub dpa_copy: jobs::Dpa,
    pub dpa_compute: jobs::Dpa,
    pub send: net::Send,
    pub puts: net::Puts,
    pub writes: net::Writes,
    pub stress: super::load::GpuStress,
    pub burn_in: super::load::BurnIn,
    /// How old a line of the kernel's log may be, and still count.
    pub lookback_seconds: f64,
    pub peer_copy: super::peers::Choice,
    pub multicast: super::peers::Choice,
    pub fabric: super::peers::Choice,
    pub rank_timeout: Duration,
    pub bandwidth: Option<Bandwidth>,
}

/// What `rackqual bandwidth` asks for beyond a plan's keys.
#[derive(Clone, Copy, Debug)]
pub struct Bandwidth {
    /// A bit for each metric of `gpu.host-copy`.
    pub host_tests: u16,
    pub exact: Option<Sampling>,
}

impl Parameters {
    pub(super) fn exact(&self) -> Option<Sampling> {
        self.bandwidth?.exact
    }

    pub(super) fn host_copies(&self) -> Vec<Work> {
        let wanted = self.bandwidth.map_or(u16::MAX, |bandwidth| bandwidth.host_tests);
        let usual = [
            (wanted & 0x00ff, Work::HostCopy(self.host_copy.clone())),
            (wanted & 0xff00, Work::ContendedCopy(self.host_copy.clone())),
        ];
        let as_asked = |(tests, usual)| {
            self.exact().map_or(usual, |sampling| Work::ExactHost { tests, sampling })
        };
        usual.into_iter().filter(|(tests, _)| *tests != 0).map(as_asked).collect()
    }
}

pub struct Parameter {
    pub name: &'static str,
    pub meaning: &'static str,
    pub quick: &'static str,
    pub standard: &'static str,
    pub set: fn(&mut Parameters, &str) -> Result<()>,
}

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub const HOST_COPY: &[Parameter] = &[
    Parameter {
        name: "buffer",
        meaning: "Pinned host memory for each GPU, 2 MiB to 16 GiB. `auto` is 1.25 times the CPU's cache, and at least 384 MiB",
        quick: "auto",
        standard: "auto",
        set: |all, text| {
            all.host_buffer = match names::plain(text).as_str() {
                "auto" => HostBuffer::BeyondCache,
                _ => HostBuffer::Bytes(size_between(text, 2 * MIB, 16 * GIB)?),
            };
            Ok(())
        },
    },
    Parameter {
        name: "min_rounds",
        meaning: "Rounds before a figure may settle, 1 to 1000. A round gives up to six samples",
        quick: "4",
        standard: "16",
        set: |all, text| units::count(text, 1, 1000).map(|count| all.host_copy.min_rounds = count),
    },
    Parameter {
        name: "max_rounds",
        meaning: "Rounds after which sampling stops regardless, 1 to 1000",
        quick: "8",
        standard: "64",
        set: |all, text| units::count(text, 1, 1000).map(|count| all.host_copy.max_rounds = count),
    },
    Parameter {
        name: "tolerance",
        meaning: "A figure has settled when the standard error of its median is this share of it",
        quick: "1%",
        standard: "0.5%",
        set: |all, text| units::share(text).map(|share| all.host_copy.tolerance = share),
    },
    Parameter {
        name: "sweep",
        meaning: "Also time one-way copies of each power of two from 4 KiB to half the buffer",
        quick: "false",
        standard: "false",
        set: |all, text| units::switch(text).map(|on| all.host_copy.sweep = on),
    },
];

pub const HBM: &[Parameter] = &[
    Parameter {
        name: "buffer",
        meaning: "Each of the two buffers, 512 MiB to 64 GiB, cut to 45% of free memory",
        quick: "4 GiB",
        standard: "8 GiB",
        set: |all, text| {
            size_between(text, 512 * MIB, 64 * GIB).map(|bytes| all.hbm.buffer_bytes = bytes)
        },
    },
    Parameter {
        name: "rounds",
        meaning: "Samples of each copy, 1 to 1000",
        quick: "3",
        standard: "9",
        set: |all, text| units::count(text, 1, 1000).map(|count| all.hbm.rounds = count),
    },
];

pub const LATENCY: &[Parameter] = &[Parameter {
    name: "passes",
    meaning: "Times that each SM walks its stretch of the ring, 1 to 100",
    quick: "1",
    standard: "8",
    set: |all, text| units::count(text, 1, 100).map(|count| all.latency.passes = count),
}];

pub const MEMORY: &[Parameter] = &[
    Parameter {
        name: "tests",
        meaning: "Any of own-address, ones-and-zeros, 8-bit, random-pattern, 32-bit, walking-bits, block-move, modulo-20, random-sequence and bit-fade. `*` matches any text",
        quick: "own-address, ones-and-zeros, random-sequence",
        standard: "own-address, ones-and-zeros, 8-bit, random-pattern, walking-bits, block-move, modulo-20, random-sequence",
        set: |all, text| memory_tests(text).map(|tests| all.memory.tests = tests),
    },
    Parameter {
        name: "share",
        meaning: "How much of the free memory to test",
        quick: "100%",
        standard: "100%",
        set: |all, text| {
            all.memory.share = units::share(text)?;
            ensure!(all.memory.share > 0.0, "a share of nothing tests nothing");
            Ok(())
        },
    },
    Parameter {
        name: "passes",
        meaning: "Times to run each test, 1 to 1000",
        quick: "1",
        standard: "1",
        set: |all, text| units::count(text, 1, 1000).map(|count| all.memory.passes = count),
    },
    Parameter {
        name: "fade",
        meaning: "How long `bit-fade` leaves each of its two patterns, up to 24 hours",
        quick: "5min",
        standard: "5min",
        set: |all, text| {
            all.memory.fade_seconds = Unit::Seconds.parse(text)?;
            ensure!(all.memory.fade_seconds <= 86_400.0, "`{text}` is over 24 hours");
            Ok(())
        },
    },
];

pub const QUEUE: &[Parameter] = &[
    Parameter {
        name: "keys",
        meaning: "Keys that every block searches for, 16 to 8192",
        quick: "256",
        standard: "1024",
        set: |all, text| units::count(text, 16, 8192).map(|count| all.queue.keys = count),
    },
    Parameter {
        name: "queues",
        meaning: "Streams that run at once, 1 to 32",
        quick: "4",
        standard: "8",
        set: |all, text| units::count(text, 1, 32).map(|count| all.queue.queues = count),
    },
    Parameter {
        name: "dispatches",
        meaning: "Samples of dispatch latency, 100 to 1000000",
        quick: "1000",
        standard: "10000",
        set: |all, text| {
            units::count(text, 100, 1_000_000).map(|count| all.queue.dispatches = count)
        },
    },
];

pub fn timed_seconds(text: &str) -> Result<f64> {
    let seconds = Unit::Seconds.parse(text)?;
    ensure!(jobs::Dpa::SECONDS.contains(&seconds), "`{text}` is not from 1ms to 24 hours");
    Ok(seconds)
}

pub fn size_between(text: &str, least: u64, most: u64) -> Result<u64> {
    let bytes = units::size(text)?;
    let [low, high] = [least, most].map(|bound| Unit::Bytes.show(bound as f64));
    ensure!((least..=most).contains(&bytes), "`{text}` is not from {low} to {high}");
    Ok(bytes)
}

fn memory_tests(text: &str) -> Result<List<MemoryTest, 16>> {
    let chosen = names::choose("memory test", text, &MemoryTest::ALL.map(MemoryTest::name))?;
    Ok(chosen.into_iter().map(|index| MemoryTest::ALL[index]).collect())
}
