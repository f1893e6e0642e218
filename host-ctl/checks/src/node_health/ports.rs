//! What the counters of any RDMA port say, beyond their rise. `nic.health` asks the same of a rail.

use std::collections::BTreeMap;

use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::journal::{Digest, Track};
use rackqual_model::results::Finding;
use rackqual_model::units::Unit;
use rackqual_shared::wire::Sign;

/// One port's numbers.
pub type Tracks = BTreeMap<String, Track>;

const DOWNS: [&str; 4] =
    ["link_downed", "carrier_down_count", "link_down_events_phy", "port_downs"];
const ERRORS: [&str; 7] = [
    "symbol_error",
    "rx_pcs_symbol_err_phy",
    "rx_crc_errors_phy",
    "rx_crc_errors",
    "port_symbol_errors",
    "port_receive_errors",
    "port_crc_errors",
];
/// InfiniBand's error counters have 4, 8 or 16 bits, and stop when they are full.
const CEILINGS: [(u64, &[&str]); 3] = [
    (15, &["local_link_integrity_errors", "excessive_buffer_overrun_errors"]),
    (255, &["link_downed", "link_error_recovery", "port_downs"]),
    (65_535, &["symbol_error", "port_rcv_errors", "port_symbol_errors", "port_receive_errors"]),
];
/// A switch that restarts takes every link down once, and that must not fail a whole fleet.
const DOWNS_A_DAY: u64 = 1;
const ERRORS_A_DAY: u64 = 120;
/// No healthy port gathers this many in a year.
const DOWNS_OF_A_BAD_PAST: u64 = 100;
const ERRORS_OF_A_BAD_PAST: u64 = 1_000_000;

const COUNTER_FULL: Code = Code::Own(&Definition {
    name: "counter-full",
    effect: Effect::Warn,
    meaning: "A port's error counter has stopped at its highest value, so new errors cannot be seen",
    action: "Clear the port's counters with perfquery -R, and see whether they rise again. To require a counter, give it a limit.",
    cause: Some("hardware"),
});
const PORT_PAST: Code = Code::Own(&Definition {
    name: "port-past",
    effect: Effect::Warn,
    meaning: "A port has counted many errors or lost links, and one reading cannot tell when",
    action: "Run rackqual watch, or the quick profile, to see whether they still rise.",
    cause: Some("hardware"),
});
const PORT_LAGS: Code = Code::Own(&Definition {
    name: "port-lags",
    effect: Effect::Warn,
    meaning: "An RDMA port that is no rail has trained to a lower rate than another of its make",
    action: "None, if they serve different networks. Otherwise check the switch port's speed, and reseat the cable at both ends.",
    cause: Some("hardware"),
});
pub const CODES: [Code; 3] = [COUNTER_FULL, PORT_PAST, PORT_LAGS];

fn is_full(name: &str, value: u64) -> bool {
    CEILINGS.iter().any(|(ceiling, names)| value == *ceiling && names.contains(&name))
}

/// `None` if it was full all along, since its rise of zero then means nothing.
pub fn counting<'a>(tracks: &'a Tracks, name: &str) -> Option<&'a Track> {
    tracks.get(name).filter(|it| !is_full(name, it.before) || !is_full(name, it.after))
}

/// Warnings that a port's counters are full, or were high before anybody looked.
pub fn doubts(part: &str, port: &str, tracks: &Tracks) -> Vec<Finding> {
    let is_high = |name: &str, track: &Track| {
        track.rise.is_none()
            && (DOWNS.contains(&name) && track.after >= DOWNS_OF_A_BAD_PAST
                || ERRORS.contains(&name) && track.after >= ERRORS_OF_A_BAD_PAST)
    };
    let finding = |code, is_named: &dyn Fn(&str, &Track) -> bool| {
        let named = tracks.iter().filter(|(name, track)| is_named(name, track));
        let counts =
            Vec::from_iter(named.map(|(name, track)| format!("{name} is {}", track.after)));
        let message = format!("on {port}, {}", counts.join(" and "));
        (!counts.is_empty()).then(|| Finding::new(code, part, message))
    };
    let full = finding(COUNTER_FULL, &|name, track| is_full(name, track.after));
    let high =
        finding(PORT_PAST, &|name, track| is_high(name, track) && !is_full(name, track.after));
    full.into_iter().chain(high).collect()
}

/// Only a warning, since nothing says that two such ports are cabled to the same network.
pub fn lagging(digest: &Digest, ports: &[&str]) -> Vec<Finding> {
    let rate = |port: &str| {
        let rate = digest.track(port, "port_rate")?.after;
        digest.track(port, Sign::TRANSIENT).is_none().then_some(rate)
    };
    let lags = |port: &&str| {
        let (own, make) = (rate(port)?, digest.fact(port, Sign::MAKE)?);
        let like = ports.iter().filter(|other| digest.fact(other, Sign::MAKE) == Some(make));
        let (best, other) = like.filter_map(|other| Some((rate(other)?, other))).max()?;
        let [now, theirs] = [own, best].map(|rate| Unit::BitsPerSecond.show(rate as f64));
        let message = format!("its link runs at {now}, and that of {other} at {theirs}");
        (own < best).then(|| Finding::new(PORT_LAGS, port, message))
    };
    ports.iter().filter_map(lags).collect()
}

fn most(tracks: &Tracks, names: &[&str], figure: impl Fn(&Track) -> Option<u64>) -> Option<u64> {
    names.iter().filter_map(|name| figure(tracks.get(*name)?)).max()
}

/// Under `watch`, a port's day decides whether its latest errors are a failure or a warning.
pub fn weigh_by_the_day(finding: &mut Finding, tracks: &Tracks) {
    let [downs, errors] =
        [&DOWNS[..], &ERRORS].map(|names| most(tracks, names, Track::day_of_rises));
    if downs.or(errors).is_none() {
        return;
    }
    let (downs, errors) = (downs.unwrap_or(0), errors.unwrap_or(0));
    // A link counts errors as it goes down, and as it comes up.
    let has_changed = most(tracks, &DOWNS, |it| it.rise) > Some(0)
        || tracks.get("down").is_some_and(|it| it.before > 0)
        || tracks.get("port_up").is_some_and(|it| it.before == 0);
    let day = match finding.code {
        Code::PortFlaps => format!("links lost in the last day: {downs}"),
        Code::CableDegraded => format!("errors in the last day: {errors}"),
        _ => format!("links lost in the last day: {downs}, and errors: {errors}"),
    };
    finding.message = format!("{day}; {}", finding.message);
    if downs <= DOWNS_A_DAY && (has_changed || errors <= ERRORS_A_DAY)
        || tracks.contains_key(Sign::TRANSIENT)
    {
        finding.code = Code::PortBlip;
    }
}
