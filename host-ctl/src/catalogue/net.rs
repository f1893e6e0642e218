//! The parameters and metrics of the checks on traffic that a GPU starts.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use rackqual_shared::wire::List;
use rackqual_shared::wire::net::{
    Backend, Doorbell, Frames, MOST_QUEUES, Scope, Send, Sweep, Target,
};

use super::metrics::metric;
use super::{Code, Metric, Parameter, Parameters, Presence, Rule, Subject};
use crate::names;
use crate::units::{self, Unit};

fn one_of<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let valid: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
    Ok(choices[names::position(what, text, &valid)?].1)
}

fn count_in(text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    units::count(text, *range.start(), *range.end())
}

fn unless<T>(word: &str, text: &str, parse: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    (names::plain(text) != word).then(parse).transpose()
}

/// Sorted, each once.
fn list<T: Ord, const N: usize>(
    text: &str,
    item: impl Fn(&str) -> Result<T>,
) -> Result<List<T, N>> {
    let items = text.split([',', ';', '\n']).map(str::trim).filter(|item| !item.is_empty());
    let items: BTreeSet<T> = items.map(item).collect::<Result<_>>()?;
    ensure!((1..=N).contains(&items.len()), "give 1 to {N} values");
    Ok(items.into_iter().collect())
}

fn power_of_two(text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let value = units::size(text).ok().and_then(|value| u32::try_from(value).ok());
    value.filter(|value| value.is_power_of_two() && range.contains(value)).with_context(|| {
        format!("`{text}` is not a power of two from {} to {}", range.start(), range.end())
    })
}

fn senders(text: &str) -> Result<(u32, u32)> {
    let text = text.to_lowercase();
    let (blocks, threads) = text.split_once(['x', '×', '*']).unwrap_or((&text, "1"));
    let blocks = unless("sms", blocks, || units::count(blocks.trim(), 1, 1024))?;
    Ok((blocks.unwrap_or(0), units::count(threads.trim(), 1, 1024)?))
}

fn sweep(all: &mut Parameters, change: impl Fn(&mut Sweep)) {
    change(&mut all.puts.sweep);
    change(&mut all.writes.sweep);
}

macro_rules! with_source {
    ($job:ident, $($own:expr,)+) => {
        &[
            $($own,)+
            Parameter {
                name: "doorbell",
                meaning: "`direct` from the GPU, or through a CPU `proxy`. `auto` is direct if the driver allows",
                quick: "auto",
                standard: "auto",
                set: |all, text| {
                    let choices = [("auto", None), ("direct", Some(Doorbell::Direct)), ("proxy", Some(Doorbell::Proxy))];
                    one_of("doorbell", text, &choices).map(|kind| all.$job.source.doorbell = kind)
                },
            },
            Parameter {
                name: "payload",
                meaning: "Whether an mlx5 NIC reads from `gpu` memory or `host` memory",
                quick: "gpu",
                standard: "gpu",
                set: |all, text| {
                    let choices = [("gpu", false), ("host", true)];
                    one_of("memory", text, &choices).map(|host| all.$job.source.host_payload = host)
                },
            },
        ]
    };
}

pub const SEND_PARAMETERS: &[Parameter] = with_source!(
    send,
    Parameter {
        name: "size",
        meaning: "Bytes in a frame, without its check sequence: 60 to the port's MTU plus 14",
        quick: "1024",
        standard: "1024",
        set: |all, text| {
            let (least, most) = Frames::BYTES.into_inner();
            let bytes = units::size(text).ok().and_then(|bytes| u32::try_from(bytes).ok());
            all.send.frames.bytes = bytes.filter(|bytes| Frames::BYTES.contains(bytes)).with_context(|| format!("`{text}` is not from {least} bytes to the port's MTU plus 14, and at most {most}"))?;
            Ok(())
        },
    },
    Parameter {
        name: "threads",
        meaning: "Threads in each block, a multiple of 32 from 32 to 1024",
        quick: "256",
        standard: "256",
        set: |all, text| {
            let threads =
                count_in(text, Send::THREADS).ok().filter(|threads| threads.is_multiple_of(32));
            all.send.threads = threads
                .with_context(|| format!("`{text}` is not a multiple of 32 from 32 to 1024"))?;
            Ok(())
        },
    },
    Parameter {
        name: "queues",
        meaning: "Send queues, 1 to 32",
        quick: "1",
        standard: "1",
        set: |all, text| units::count(text, 1, MOST_QUEUES)
            .map(|count| all.send.frames.queues = count),
    },
    Parameter {
        name: "scope",
        meaning: "Who posts together: a `thread`, a `warp` or a `block`",
        quick: "block",
        standard: "block",
        set: |all, text| {
            let named = [("thread", Scope::Thread), ("warp", Scope::Warp), ("block", Scope::Block)];
            // NVIDIA's sample numbers them.
            let numbered = text.parse().ok().and_then(|index: usize| named.get(index));
            one_of("scope", numbered.map_or(text, |choice| choice.0), &named)
                .map(|scope| all.send.scope = scope)
        },
    },
    Parameter {
        name: "shared",
        meaning: "Two blocks drive each queue",
        quick: "false",
        standard: "false",
        set: |all, text| units::switch(text).map(|on| all.send.shared = on),
    },
    Parameter {
        name: "in_flight",
        meaning: "Batches of a frame a thread that may await completion, 1 to 256. `auto` fills the ring",
        quick: "auto",
        standard: "auto",
        set: |all, text| unless("auto", text, || count_in(text, Send::IN_FLIGHT))
            .map(|batches| all.send.in_flight = batches),
    },
    Parameter {
        name: "duration",
        meaning: "The time limit, up to 24 hours",
        quick: "500ms",
        standard: "2s",
        set: |all, text| super::timed_seconds(text)
            .map(|seconds| all.send.frames.seconds = seconds),
    },
    Parameter {
        name: "frames",
        meaning: "Stop after this many, such as `10M`",
        quick: "unlimited",
        standard: "unlimited",
        set: |all, text| {
            let count = || {
                units::size(text)
                    .ok()
                    .filter(|count| Send::COUNT.contains(count))
                    .with_context(|| format!("`{text}` is not a count from 1 to 2^48"))
            };
            unless("unlimited", text, count).map(|count| all.send.count = count)
        },
    },
    Parameter {
        name: "rate",
        meaning: "The most frames a second, from `1 k/s` up",
        quick: "unlimited",
        standard: "unlimited",
        set: |all, text| {
            all.send.most_per_second = unless("unlimited", text, || Unit::PerSecond.parse(text))?;
            let fits = all.send.most_per_second.is_none_or(|rate| Send::PER_SECOND.contains(&rate));
            ensure!(fits, "`{text}` is not from 1 k/s to 10 G/s");
            Ok(())
        },
    },
    Parameter {
        name: "backend",
        meaning: "`doca`, `mlx5` or `socket`. `auto` is the first of these that the port and the agent have",
        quick: "auto",
        standard: "auto",
        set: |all, text| {
            let choices = [
                ("auto", None),
                ("doca", Some(Backend::Doca)),
                ("mlx5", Some(Backend::Mlx5)),
                ("socket", Some(Backend::Socket)),
            ];
            one_of("back end", text, &choices).map(|backend| all.send.backend = backend)
        },
    },
);

pub const RATE_PARAMETERS: &[Parameter] = with_source!(
    writes,
    Parameter {
        name: "sizes",
        meaning: "Bytes in a message: powers of two from 8 to 64 KiB",
        quick: "8, 64",
        standard: "8, 64, 512, 4096",
        set: |all, text| list(text, |item| power_of_two(item, Sweep::SIZES))
            .map(|sizes| sweep(all, |it| it.sizes = sizes.clone())),
    },
    Parameter {
        name: "windows",
        meaning: "Puts before each quiet: powers of two from 1 to 1024",
        quick: "64",
        standard: "16, 64",
        set: |all, text| list(text, |item| power_of_two(item, Sweep::WINDOWS))
            .map(|windows| sweep(all, |it| it.windows = windows.clone())),
    },
    Parameter {
        name: "senders",
        meaning: "For memory: blocks x threads, each 1 to 1024. `sms` is a block for each SM",
        quick: "1, sms x 256",
        standard: "1, sms, sms x 256",
        set: |all, text| list(text, senders).map(|senders| all.puts.senders = senders),
    },
    Parameter {
        name: "queues",
        meaning: "For RDMA: senders, each with its own queue, 1 to 32",
        quick: "4",
        standard: "1, 8",
        set: |all, text| list(text, |item| units::count(item, 1, MOST_QUEUES))
            .map(|queues| all.writes.senders = queues),
    },
    Parameter {
        name: "repeats",
        meaning: "Windows that each sender puts in a round, 1 to 1024, as far as there are slots",
        quick: "64",
        standard: "64",
        set: |all, text| count_in(text, Sweep::REPEATS)
            .map(|count| sweep(all, |it| it.repeats = count)),
    },
    Parameter {
        name: "rounds",
        meaning: "Timed rounds of each shape, after one to warm up, 1 to 1000",
        quick: "1",
        standard: "3",
        set: |all, text| count_in(text, Sweep::ROUNDS)
            .map(|count| sweep(all, |it| it.rounds = count)),
    },
);

/// `noun` is `frames` or `writes`.
fn account(noun: &str) -> [Metric; 4] {
    [
        ("sent", Unit::Count, Rule::Unjudged, "Completed by the NIC"),
        ("verified", Unit::Count, Rule::Unjudged, "Received with every byte right"),
        ("lost", Unit::Events, Rule::NoRise(Code::PacketLoss), "Completed, and never received"),
        ("corrupt", Unit::Events, Rule::NoRise(Code::PacketCorrupt), "Received with wrong bytes"),
    ]
    .map(|(name, unit, rule, meaning)| metric(format!("{noun}_{name}"), unit, rule, meaning))
}

pub fn send_metrics() -> Vec<Metric> {
    let coverage = Rule::Coverage { floor: 1.0, shortfall: Code::ReceiverOverrun };
    let own =
        |(name, unit, rule, meaning): (&str, Unit, Rule, &str)| metric(name, unit, rule, meaning);
    let rates = [
        ("send_packet_rate", Unit::PerSecond, Rule::Line, "Frames completed"),
        (
            "send_bit_rate",
            Unit::BitsPerSecond,
            Rule::Line,
            "The same on the wire, with 24 bytes around each frame",
        ),
    ];
    let rest = [
        ("frames_duplicated", Unit::Events, Rule::NoRise(Code::PacketDuplicate), "Received again"),
        (
            "frames_reordered",
            Unit::Events,
            Rule::NoRise(Code::PacketReorder),
            "Received after a later one of their queue",
        ),
        (
            "frames_overrun",
            Unit::Events,
            Rule::Unjudged,
            "Missing while our own sockets were dropping frames",
        ),
        ("frames_checked", Unit::Ratio, coverage, "Share that was not overrun, in the best try"),
    ];
    rates.map(own).into_iter().chain(account("frames")).chain(rest.map(own)).collect()
}

/// Each target, how its metrics start, and how their meanings end.
pub const TARGETS: [(Target, &str, &str); 4] = [
    (Target::OwnMemory, "own_memory_put", "to the GPU's own memory"),
    (Target::HostMemory, "host_memory_put", "to host memory"),
    (Target::PeerMemory, "peer_memory_put", "to the next GPU's memory"),
    (Target::Rdma, "rdma_write", "through the NIC"),
];

pub fn rate_metrics() -> Vec<Metric> {
    let figures = TARGETS.into_iter().flat_map(|(target, name, place)| {
        let presence = match target {
            Target::OwnMemory | Target::HostMemory => Presence::On(Subject::Gpu),
            Target::PeerMemory => Presence::IfAvailable,
            Target::Rdma => Presence::On(Subject::Nic),
        };
        [
            ("rate", Unit::PerSecond, "The sweep's most messages"),
            ("bandwidth", Unit::BytesPerSecond, "The sweep's most payload"),
            ("round_trip", Unit::Seconds, "One 8-byte put and its answer,"),
        ]
        .map(|(figure, unit, meaning)| Metric {
            presence,
            ..metric(format!("{name}_{figure}"), unit, Rule::Unjudged, format!("{meaning} {place}"))
        })
    });
    let puts = metric(
        "puts_verified",
        Unit::Count,
        Rule::Unjudged,
        "Puts to the GPU's and the host's memory, all checked",
    );
    let on = |subject| move |metric| Metric { presence: Presence::On(subject), ..metric };
    figures
        .chain([puts].map(on(Subject::Gpu)))
        .chain(account("writes").map(on(Subject::Nic)))
        .collect()
}
