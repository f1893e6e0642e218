//! The parameters and metrics of the checks on a DPU.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use rackqual_shared::wire::{CounterKind, List, jobs};

use super::metrics::{if_available, metric};
use super::parameters::{size_between, timed_seconds};
use super::{Axis, Code, Metric, Parameter, Presence, Rule};
use crate::units::{self, Unit};

pub const HEALTH_PARAMETERS: &[Parameter] = &[
    Parameter {
        name: "memory",
        meaning: "How much of the Arm's memory to test, 1 MiB to 64 GiB, cut to half of what is available",
        quick: "256 MiB",
        standard: "4 GiB",
        set: |all, text| {
            let (least, most) = jobs::ArmMemory::BYTES.into_inner();
            size_between(text, least, most).map(|bytes| all.arm_memory.bytes = bytes)
        },
    },
    Parameter {
        name: "passes",
        meaning: "Times to run the pattern and its inverse, 1 to 1000",
        quick: "1",
        standard: "1",
        set: |all, text| {
            let (least, most) = jobs::ArmMemory::PASSES.into_inner();
            units::count(text, least, most).map(|count| all.arm_memory.passes = count)
        },
    },
];

macro_rules! dpa_parameters {
    ($job:ident) => {
        &[
            Parameter {
                name: "duration",
                meaning: "How long to keep the units busy, up to 24 hours",
                quick: "500ms",
                standard: "5s",
                set: |all, text| timed_seconds(text).map(|seconds| all.$job.seconds = seconds),
            },
            Parameter {
                name: "watchdog_share",
                meaning: "The longest round, as 0.1% to 90% of the watchdog that the device reports",
                quick: "2%",
                standard: "2%",
                set: |all, text| {
                    all.$job.watchdog_share = units::share(text)?;
                    let fits = jobs::Dpa::WATCHDOG_SHARE.contains(&all.$job.watchdog_share);
                    ensure!(fits, "`{text}` is not from 0.1% to 90%");
                    Ok(())
                },
            },
            Parameter {
                name: "exclude",
                meaning: "Units to leave out, such as `0, 16-31`",
                quick: "none",
                standard: "none",
                set: |all, text| unit_runs(text).map(|runs| all.$job.excluded = runs),
            },
            Parameter {
                name: "buffer",
                meaning: "Each of a unit's two buffers, 4 KiB to 1 MiB, halved until the DPA's heap has room",
                quick: "64 KiB",
                standard: "256 KiB",
                set: |all, text| {
                    let (least, most) = jobs::Dpa::BUFFER_BYTES.into_inner();
                    size_between(text, least, most).map(|bytes| all.$job.buffer_bytes = bytes)
                },
            },
        ]
    };
}

pub const COPY_PARAMETERS: &[Parameter] = dpa_parameters!(dpa_copy);
pub const COMPUTE_PARAMETERS: &[Parameter] = dpa_parameters!(dpa_compute);

fn unit_runs(text: &str) -> Result<List<(u16, u16), 128>> {
    let number = |text: &str| -> Result<u16> {
        let digits = text.trim().trim_start_matches("eu");
        Ok(units::count(digits, 0, u32::from(jobs::Dpa::MOST_UNITS) - 1)?.try_into()?)
    };
    let text = text.to_lowercase().replace('–', "-").replace(" - ", "-");
    let mut chosen = BTreeSet::new();
    for item in text.split([',', ';', ' ', '\n']).filter(|item| !["", "none"].contains(item)) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let run = number(first)?..=number(last)?;
        ensure!(!run.is_empty(), "`{item}` runs backwards");
        chosen.extend(run);
    }
    let chosen: Vec<u16> = chosen.into_iter().collect();
    let runs: Vec<_> =
        chosen.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect();
    List::from_slice(&runs).ok().context("the units make more than 128 separate runs")
}

/// Each kind of counter, its metric, and what a rise in it means.
pub const COUNTERS: [(CounterKind, &str, Code, &str); 4] = [
    (
        CounterKind::PcieCorrected,
        "pcie_corrected_errors",
        Code::PcieCorrected,
        "New corrected PCIe errors",
    ),
    (
        CounterKind::PcieUncorrected,
        "pcie_uncorrected_errors",
        Code::PcieErrors,
        "New uncorrected PCIe errors",
    ),
    (
        CounterKind::PortErrors,
        "port_errors",
        Code::PortErrors,
        "New CRC and symbol errors on the ports",
    ),
    (CounterKind::PortDowns, "port_link_downs", Code::PortErrors, "Times that a port went down"),
];

pub fn health_metrics() -> Vec<Metric> {
    let counters = COUNTERS
        .map(|(_, name, code, meaning)| metric(name, Unit::Events, Rule::NoRise(code), meaning));
    let hottest = metric(
        "dpu_temperature",
        Unit::Celsius,
        Rule::Unjudged,
        "The hottest sensor, at any time in the run",
    );
    let arm = [
        ("arm_memory_tested", Unit::Bytes, "Arm memory under test"),
        ("arm_memory_write", Unit::BytesPerSecond, "Write by all Arm cores (traffic)"),
        ("arm_memory_copy", Unit::BytesPerSecond, "Copy by all Arm cores (payload)"),
        ("arm_memory_read", Unit::BytesPerSecond, "Read and compare by all Arm cores (traffic)"),
    ]
    .map(|(name, unit, meaning)| Metric {
        presence: Presence::OnArm,
        ..metric(name, unit, Rule::Unjudged, meaning)
    });
    counters.into_iter().chain([hottest]).map(if_available).chain(arm).collect()
}

fn by_unit(name: &str, unit: Unit, meaning: &str) -> Metric {
    Metric { axis: Some(Axis::Eu), ..metric(name, unit, Rule::Unjudged, meaning) }
}

fn with_census(rates: impl IntoIterator<Item = Metric>) -> Vec<Metric> {
    // Units share their core and its caches, so healthy ones are not expected to be equal.
    let slowest = Metric {
        rule: Rule::Siblings { floor: 0.6 },
        ..by_unit(
            "dpa_slowest_unit",
            Unit::Ratio,
            "The slowest unit's rate, as a share of the median unit's",
        )
    };
    let counts = [
        ("dpa_units_verified", Unit::Count, "Units that were right in every round"),
        ("dpa_rounds", Unit::Count, "Rounds, each with its own patterns"),
        ("dpa_buffer", Unit::Bytes, "Each of a unit's two buffers"),
    ]
    .map(|(name, unit, meaning)| metric(name, unit, Rule::Unjudged, meaning));
    // Devices may count units that are kept for their own use.
    let coverage = Rule::Coverage { floor: 0.5, shortfall: Code::EuUntested };
    let started = metric(
        "dpa_units_started",
        Unit::Ratio,
        coverage,
        "Share of the units, less those excluded, that took a thread",
    );
    rates.into_iter().chain([if_available(slowest), started]).chain(counts).collect()
}

pub fn copy_metrics() -> Vec<Metric> {
    with_census([
        by_unit(
            "dpa_byte_copy",
            Unit::BytesPerSecond,
            "Copy a byte at a time, over all units (payload)",
        ),
        by_unit(
            "dpa_wide_copy",
            Unit::BytesPerSecond,
            "Copy in 8-byte words, over all units (payload)",
        ),
    ])
}

pub fn compute_metrics() -> Vec<Metric> {
    with_census([
        by_unit(
            "dpa_arithmetic",
            Unit::PerSecond,
            "Steps of multiply, rotate and divide, over all units",
        ),
        // Excluding units can leave either role with none.
        if_available(by_unit(
            "dpa_mixed_arithmetic",
            Unit::PerSecond,
            "The same, by 13 units of each 16",
        )),
        if_available(by_unit(
            "dpa_mixed_memory",
            Unit::PerSecond,
            "Cache lines updated meanwhile by the other 3",
        )),
    ])
}

#[cfg(test)]
mod tests {
    use super::unit_runs;

    #[test]
    fn units_are_listed_as_people_write_them() {
        for text in ["3,4,5,17", "17, 3-5, 4", "EU3 - EU5; eu17", "3 4 5 17,"] {
            assert_eq!(unit_runs(text).unwrap(), [(3, 5), (17, 17)], "{text}");
        }
        for text in ["5-3", "1024", "x", "-1"] {
            assert!(unit_runs(text).is_err(), "{text}");
        }
    }
}
