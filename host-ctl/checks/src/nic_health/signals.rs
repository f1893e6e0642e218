//! The metrics of `nic.health`, each a summary of some of the numbers that are read.

use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::units::Unit;

use super::tools::{BIT_ERRORS, ODD_LANES, RAW_BIT_ERRORS};
use crate::node_health::Summary;

pub const RATE: &str = "nic_link_rate";
pub const LINK_DOWNS: &str = "nic_link_downs";
pub const SYMBOL_ERRORS: &str = "nic_symbol_errors";
pub const RECOVERIES: &str = "nic_link_recoveries";

pub const CABLE_MARGINAL: Code = Code::Own(&Definition {
    name: "cable-marginal",
    effect: Effect::Warn,
    meaning: "An RDMA port's link works, with little to spare",
    action: "Clean and reseat the cable and modules at both ends, and load the link with fleet fabric.",
    cause: Some("hardware"),
});
const MTU_LOW: Code = Code::Own(&Definition {
    name: "mtu-low",
    effect: Effect::Warn,
    meaning: "A RoCE port has a smaller MTU than its like",
    action: "Give every rail, and its switch port, the same MTU. RoCE's largest packets need 4200.",
    cause: Some("configuration"),
});
pub const CODES: [Code; 2] = [CABLE_MARGINAL, MTU_LOW];

/// Where a signal comes from, which says how to make it readable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Port,
    /// Ethernet has no such signal, so nothing is said of its absence.
    Infiniband,
    Ethernet,
    Pcie,
    Cable,
}

pub struct Signal {
    pub name: &'static str,
    pub source: Source,
    pub summary: Summary,
    /// Drivers count one event under several names, so the greatest of these is the figure.
    pub numbers: &'static [&'static str],
    unit: Unit,
    rule: Rule,
    meaning: &'static str,
}

macro_rules! signals {
    ($($name:expr, $source:ident $summary:ident $numbers:tt $unit:ident, $rule:expr, $meaning:literal;)+) => {
        pub const SIGNALS: &[Signal] = &[$(Signal {
            name: $name,
            source: Source::$source,
            summary: Summary::$summary,
            numbers: &$numbers,
            unit: Unit::$unit,
            rule: $rule,
            meaning: $meaning,
        }),+];
    };
}

signals! {
    RATE, Port Last ["bits_per_second"] BitsPerSecond, Rule::Peers { floor: 1.0, shortfall: Code::PortSlow },
        "What the link has trained to";
    LINK_DOWNS, Port Rise ["link_downed", "carrier_down_count", "link_down_events_phy"] Events,
        Rule::NoRise(Code::PortFlaps), "Times that the link went down";
    RECOVERIES, Infiniband Steepest ["link_error_recovery"] Events, Rule::AtMost { most: 5.0, excess: CABLE_MARGINAL },
        "Most times that it trained again between two readings. Over a long gap, the limit is 5 a minute";
    SYMBOL_ERRORS, Port Steepest ["symbol_error", "rx_pcs_symbol_err_phy", "rx_crc_errors_phy", "rx_crc_errors"] Events,
        Rule::AtMost { most: 2.0, excess: Code::CableDegraded },
        "Most symbol or CRC errors between two readings. Over a long gap, the limit is 120 an hour";
    "nic_integrity_errors", Infiniband Rise ["local_link_integrity_errors", "excessive_buffer_overrun_errors"] Events,
        Rule::NoRise(Code::CableDegraded), "Times that errors or overruns passed the port's own threshold";
    "nic_receive_errors", Infiniband Rise ["port_rcv_errors"] Events, Rule::NoRise(CABLE_MARGINAL),
        "New bad packets, which an earlier cable may have damaged";
    "nic_raw_bit_errors", Cable Last [RAW_BIT_ERRORS] Events, Rule::AtMost { most: 1e4, excess: CABLE_MARGINAL },
        "Wrong bits in each 10^9, before correction";
    "nic_bit_errors", Cable Last [BIT_ERRORS] Events, Rule::AtMost { most: 1e3, excess: Code::CableDegraded },
        "Wrong bits in each 10^15, after correction";
    "nic_lanes_out_of_range", Cable Last [ODD_LANES] Events, Rule::AtMost { most: 0.0, excess: CABLE_MARGINAL },
        "Lanes that receive less light, or more, than the module allows";
    "nic_pcie_lanes", Pcie Last ["pcie_lanes"] Count, Rule::Unjudged, "Of the card's link. See link-narrow";
    "nic_pcie_generation", Pcie Last ["pcie_generation"] Count, Rule::Unjudged, "Likewise. See link-downgraded";
    "nic_pcie_corrected_errors", Pcie Rise ["aer_correctable"] Events, Rule::NoRise(Code::PcieCorrected),
        "New corrected errors on the card's link";
    "nic_pcie_uncorrected_errors", Pcie Rise ["aer_nonfatal", "aer_fatal"] Events, Rule::NoRise(Code::PcieErrors),
        "New uncorrected errors on it";
    "nic_mtu", Ethernet Last ["mtu"] Count, Rule::Peers { floor: 1.0, shortfall: MTU_LOW }, "Of a RoCE port's interface";
}

pub fn metrics() -> Vec<Metric> {
    let describe = |it: &Signal| if_available(metric(it.name, it.unit, it.rule, it.meaning));
    SIGNALS.iter().map(describe).collect()
}
