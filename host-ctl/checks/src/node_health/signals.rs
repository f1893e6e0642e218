//! The metrics of `node.health`, each a summary of some of the numbers that are read.

use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code;
use rackqual_model::journal::Track;
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::units::Unit;

use super::links::C2C_ERRORS;
use super::rules::PAGES_RETIRED;

/// Only some GPUs have these, so nothing is said of their absence unless a plan limits them.
pub const OF_SOME_GPUS: [&str; 8] = [
    "bad_pages",
    "held_by_heat",
    "held_by_board",
    "pages_retired",
    "nvlinks_noisy",
    "c2c_links_up",
    "c2c_errors",
    "mig_on",
];

/// How the readings of a run become one figure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Summary {
    Rise,
    /// The largest rise from one reading to the next.
    Steepest,
    Highest,
    Last,
}

impl Summary {
    pub fn of(self, track: &Track) -> Option<u64> {
        match self {
            Self::Rise => track.rise,
            Self::Steepest => track.steepest,
            Self::Highest => Some(track.highest),
            Self::Last => Some(track.after),
        }
    }

    pub fn is_of_a_counter(self) -> bool {
        matches!(self, Self::Rise | Self::Steepest)
    }
}

/// A metric that is the sum of some of a device's numbers.
pub struct Signal {
    pub name: &'static str,
    pub subject: Subject,
    pub numbers: &'static [&'static str],
    pub summary: Summary,
    unit: Unit,
    rule: Rule,
    meaning: &'static str,
}

macro_rules! signals {
    ($($name:literal $subject:ident $summary:ident $numbers:tt $unit:ident, $rule:expr, $meaning:literal;)+) => {
        pub const SIGNALS: &[Signal] = &[$(Signal {
            name: $name,
            subject: Subject::$subject,
            numbers: &$numbers,
            summary: Summary::$summary,
            unit: Unit::$unit,
            rule: $rule,
            meaning: $meaning,
        }),+];
    };
}

signals! {
    "ecc_uncorrected_errors" Gpu Rise ["ecc_uncorrected"] Events, Rule::NoRise(Code::EccUncorrectable),
        "New errors that ECC could not correct";
    "ecc_corrected_errors" Gpu Rise ["ecc_corrected"] Events, Rule::Unjudged,
        "New errors that ECC corrected";
    "bad_pages" Gpu Highest ["bad_pages"] Events, Rule::Unjudged,
        "Pages ever taken out of use, where the driver has its own limit on them";
    "held_by_heat" Gpu Rise ["held_by_heat"] Events, Rule::NoRise(Code::ClocksHeld),
        "New ticks of the firmware in which heat lowered the clocks";
    "held_by_board" Gpu Rise ["held_by_board"] Events, Rule::NoRise(Code::ClocksHeld),
        "The same, in which the board did";
    "rows_remapped" Gpu Highest ["rows_remapped_corrected"] Events,
        Rule::AtMost { most: 10.0, excess: Code::RowsRemapped },
        "Rows ever replaced after corrected errors";
    "pages_retired" Gpu Highest ["pages_retired_corrected", "pages_retired_uncorrected"] Events,
        Rule::AtMost { most: 59.0, excess: PAGES_RETIRED },
        "Pages ever taken out of use, on GPUs before Ampere";
    "pcie_replays" Gpu Steepest ["pcie_replays"] Events, Rule::AtMost { most: 80.0, excess: Code::PcieReplays },
        "Most packets sent again between two readings. Over a long gap, the limit is one in 10^12 bits";
    "pcie_recoveries" Gpu Rise ["pcie_recoveries"] Events, Rule::Unjudged,
        "Times that the link retrained, as it also does to change speed";
    "pcie_corrected_errors" Gpu Rise ["aer_correctable"] Events, Rule::NoRise(Code::PcieCorrected),
        "New corrected errors at every hop to the CPU";
    "pcie_uncorrected_errors" Gpu Rise ["aer_nonfatal", "aer_fatal"] Events, Rule::NoRise(Code::PcieErrors),
        "New uncorrected errors at every hop to the CPU";
    "nvlink_errors" Gpu Rise ["nvlink_replays", "nvlink_recoveries", "nvlink_crc_errors"] Events,
        Rule::NoRise(Code::NvlinkErrors),
        "New replays, recoveries and CRC errors on all NVLinks";
    "nvlinks_up" Gpu Last ["nvlinks_up"] Count, Rule::Peers { floor: 1.0, shortfall: Code::NvlinkDown },
        "NVLinks that are up";
    "nvlinks_noisy" Gpu Highest ["nvlinks_noisy"] Events, Rule::AtMost { most: 0.0, excess: Code::NvlinkErrors },
        "NVLinks with over one error in 10^12 bits after correction, from Blackwell on";
    "c2c_links_up" Gpu Last ["c2c_links_up"] Count, Rule::Peers { floor: 1.0, shortfall: Code::LinkNarrow },
        "C2C links to a Grace CPU that are up";
    "c2c_errors" Gpu Rise ["c2c_errors"] Events, Rule::NoRise(C2C_ERRORS), "New CRC errors and replays on them";
    "mig_on" Gpu Highest ["mig_on"] Events, Rule::AtMost { most: 0.0, excess: Code::MigOn }, "1 if MIG is on";
    "gpu_temperature" Gpu Highest ["celsius"] Celsius, Rule::Unjudged, "The GPU, at its hottest reading";
    "memory_temperature" Gpu Highest ["memory_celsius"] Celsius, Rule::Unjudged, "Its memory, likewise";
    "power_limit" Gpu Last ["watts_limit"] Watts, Rule::Unjudged, "The power limit in force";
    "ports_up" Node Last ["port_up"] Count, Rule::Unjudged, "RDMA ports of the host that are up";
    "port_errors" Node Rise ["port_symbol_errors", "port_receive_errors", "port_crc_errors"] Events,
        Rule::NoRise(Code::PortErrors),
        "New symbol, receive and CRC errors on those that nic.health does not read";
    "port_link_downs" Node Rise ["port_downs"] Events, Rule::NoRise(Code::PortErrors),
        "Times that one went down";
    "kernel_lines" Node Last ["next_line"] Count, Rule::Unjudged, "Lines that the kernel has logged";
}

pub fn metrics() -> Vec<Metric> {
    SIGNALS
        .iter()
        .map(|signal| if_available(metric(signal.name, signal.unit, signal.rule, signal.meaning)))
        .collect()
}
