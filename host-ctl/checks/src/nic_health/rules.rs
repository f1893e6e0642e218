//! A rail's state and settings against its like, and what could not be read.

use std::collections::BTreeSet;

use rackqual_judge::floors::Floor;
use rackqual_judge::limits::Bound;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules, evidence};
use rackqual_model::catalogue::Subject;
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::fabric::{LinkLayer, Rail};
use rackqual_model::journal::Track;
use rackqual_model::metric::Metric;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric, Layer};

use super::link;
use super::signals::{
    CABLE_MARGINAL, LINK_DOWNS, RATE, RECOVERIES, SIGNALS, SYMBOL_ERRORS, Signal, Source,
};
use crate::node_health::{digest, ports};

const SYMBOL_ERRORS_AN_HOUR: f64 = 120.0;
const RECOVERIES_AN_HOUR: f64 = 300.0;
const LINK_FAILURES: [Code; 3] = [Code::PortDown, Code::PortFlaps, Code::CableDegraded];

const FIRMWARE_OLD: Code = Code::Own(&Definition {
    name: "firmware-old",
    effect: Effect::Warn,
    meaning: "An RDMA card has older firmware than its like",
    action: "Give all the node's cards of that model the same firmware, and restart the node.",
    cause: Some("configuration"),
});
const PORT_MISCONFIGURED: Code = Code::Own(&Definition {
    name: "port-misconfigured",
    effect: Effect::Fail,
    meaning: "An RDMA port lacks the address or the link layer that the node's other rails have",
    action: "Give its interface an IP address, or set the card's LINK_TYPE with mlxconfig, as on the other rails.",
    cause: Some("configuration"),
});
const GIDS_ODD: Code = Code::Own(&Definition {
    name: "gids-odd",
    effect: Effect::Warn,
    meaning: "A RoCE port has no routable address, or has it at another GID index than its like",
    action: "Give each rail's interface one IP address, and a container the host's network. Leave NCCL_IB_GID_INDEX unset.",
    cause: Some("configuration"),
});
pub const CODES: [Code; 3] = [FIRMWARE_OLD, PORT_MISCONFIGURED, GIDS_ODD];

pub struct RailRules;

impl Rules for RailRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        terms(case, signal(&metric.name)?).map(|(_, figure)| figure).max().map(|it| it as f64)
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        let hourly = match metric.name.as_str() {
            RATE => return link::least_rate(case).map(Floor::from),
            SYMBOL_ERRORS => SYMBOL_ERRORS_AN_HOUR,
            RECOVERIES => RECOVERIES_AN_HOUR,
            _ => return None,
        };
        let most = (hourly * digest(case)?.longest_gap / 3600.0).floor();
        Some(Bound::fixed(most, Layer::Derived, "for the time between readings").into())
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        let Some(rail) = case.part.rail() else { return };
        let failure = digest(case).and_then(|digest| digest.failure.as_ref());
        let found = [
            failure.map(|failure| evidence::from_failure(case, failure)),
            state(case, rail),
            link::pcie(case),
            link::below_its_card(case),
            firmware(case, rail),
            link_layer(case, rail).or_else(|| addresses(case, rail)),
        ];
        result.findings.extend(found.into_iter().flatten());
        let doubts = own_tracks(case).map(|it| ports::doubts(case.name(), &port(rail), it));
        result.findings.extend(doubts.into_iter().flatten());
        let unknown = unknown(case, rail);
        let remedies = BTreeSet::from_iter(unknown.iter().map(|signal| remedy(signal.source)));
        result.unknown = unknown.iter().map(|signal| signal.name).collect();
        result.remedy = (!remedies.is_empty()).then(|| Vec::from_iter(remedies).join(". "));
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        let signals = miss.metrics.iter().filter_map(|metric| signal(metric.name));
        let counted = signals.filter(|signal| signal.summary.is_of_a_counter());
        let rises = counted.flat_map(|signal| terms(case, signal)).filter(|&(_, rise)| rise > 0);
        let mut detail =
            case.part.rail().map_or(String::new(), |rail| format!(" on {}", port(rail)));
        detail.extend(rises.map(|(name, rise)| format!("; {name} rose by {rise}")));
        let may_be_a_blip = miss.layer != Layer::Override
            && miss.metrics.iter().all(|metric| [LINK_DOWNS, SYMBOL_ERRORS].contains(&metric.name));
        let mut finding = miss.with(case, &detail);
        if let Some(tracks) = own_tracks(case).filter(|_| may_be_a_blip) {
            ports::weigh_by_the_day(&mut finding, tracks);
        }
        vec![finding]
    }

    /// A link that has failed needs no warning besides.
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        let mut results: Vec<CheckResult> = cases.iter().map(|case| case.judge()).collect();
        for findings in results.iter_mut().map(|result| &mut result.findings) {
            if findings.iter().any(|finding| LINK_FAILURES.contains(&finding.code)) {
                findings.retain(|finding| finding.code != CABLE_MARGINAL);
            }
        }
        results
    }

    fn is_complete(&self, case: Case, _: &[JudgedMetric]) -> bool {
        digest(case).is_some_and(|digest| digest.is_fresh)
    }

    /// Health is read whether or not a part has been set aside.
    fn why_unfinished(&self, case: Case) -> Finding {
        evidence::why_cut_short(case)
    }
}

fn signal(name: &str) -> Option<&'static Signal> {
    SIGNALS.iter().find(|signal| signal.name == name)
}

fn own_tracks<'a>(case: Case<'a>) -> Option<&'a ports::Tracks> {
    digest(case)?.tracks.get(&case.part.rail()?.device)
}

fn track(case: Case, name: &str) -> Option<Track> {
    own_tracks(case)?.get(name).copied()
}

pub(super) fn last(case: Case, name: &str) -> Option<u64> {
    Some(track(case, name)?.after)
}

/// Each of a signal's numbers that has a figure.
fn terms<'a>(
    case: Case<'a>,
    signal: &'static Signal,
) -> impl Iterator<Item = (&'static str, u64)> + use<'a> {
    digest(case).into_iter().flat_map(|digest| digest.tracks.values()).flat_map(move |tracks| {
        let term = move |&name: &&'static str| {
            Some((name, signal.summary.of(ports::counting(tracks, name)?)?))
        };
        signal.numbers.iter().filter_map(term)
    })
}

fn port(rail: &Rail) -> String {
    format!("{} port {}", rail.device, rail.port)
}

fn state(case: Case, rail: &Rail) -> Option<Finding> {
    if let Some(why) = &rail.absence {
        return Some(case.finding(Code::RailMissing, why).by(
            match case.history.header.plan.expect.rails {
                Some(_) => Layer::Override,
                None => Layer::Derived,
            },
        ));
    }
    if track(case, "gone")?.highest > 0 {
        return Some(
            case.finding(Code::RailMissing, format!("{} vanished during the run", port(rail))),
        );
    }
    if let Some(count @ 1..) = last(case, "members_down") {
        let message = format!("{} is a bond, and {count} of its ports have no link", rail.device);
        return Some(case.finding(Code::PortDown, message));
    }
    let down = track(case, "down").filter(|down| down.highest > 0)?;
    let (code, how) = match (down.after, last(case, "physical_state")) {
        (0, _) => (Code::PortFlaps, "was down earlier in the run"),
        (_, Some(5)) if rail.link_layer == LinkLayer::Infiniband => {
            (Code::PortDown, "has a link, and no subnet manager has made it active")
        }
        (_, Some(3)) => (Code::PortDown, "is disabled, or has no cable"),
        _ => (Code::PortDown, "has no link"),
    };
    Some(case.finding(code, format!("{} {how}", port(rail))))
}

fn firmware(case: Case, rail: &Rail) -> Option<Finding> {
    let numbers = |version: &&str| -> Vec<u64> {
        version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
    };
    let own = rail.firmware.as_deref()?;
    let newest =
        case.peers().filter_map(|it| it.part.rail()?.firmware.as_deref()).max_by_key(numbers)?;
    let message = format!("{} has firmware {own}, and a card like it {newest}", rail.device);
    (numbers(&own) < numbers(&newest)).then(|| case.finding(FIRMWARE_OLD, message).by(Layer::Peers))
}

/// One card in the wrong mode, among several of its model.
fn link_layer(case: Case, rail: &Rail) -> Option<Finding> {
    let rails = case.machine().under_test(Subject::Rail).filter_map(|part| part.rail());
    let (same, other): (Vec<&Rail>, Vec<_>) =
        rails.filter(|it| it.model == rail.model).partition(|it| it.link_layer == rail.link_layer);
    let message =
        format!("{} is set to {}, unlike {} other rails", port(rail), rail.link_layer, other.len());
    // A site that names its ports may mean to have both.
    let is_named = case.history.header.plan.overrides.iter().any(|it| it.key.ends_with("ports"));
    (!is_named && 2 * same.len() < other.len())
        .then(|| case.finding(PORT_MISCONFIGURED, message).by(Layer::Peers))
}

fn addresses(case: Case, rail: &Rail) -> Option<Finding> {
    let has_address = last(case, "has_address").filter(|_| last(case, "down") == Some(0))? > 0;
    let indices: Vec<u64> = case.peers().filter_map(|peer| last(peer, "gid_index")).collect();
    let count = |index: u64| indices.iter().filter(|&&it| it == index).count();
    let usual = indices.iter().copied().max_by_key(|&index| count(index));
    if !has_address {
        let code =
            if 2 * indices.len() > case.peers().count() { PORT_MISCONFIGURED } else { GIDS_ODD };
        return Some(case.finding(code, format!("{} has no routable RoCE v2 address", port(rail))));
    }
    let (own, usual) = (last(case, "gid_index")?, usual?);
    let message =
        format!("{} has its address at GID index {own}, and most rails at {usual}", port(rail));
    (count(usual) > count(own) + 1).then(|| case.finding(GIDS_ODD, message).by(Layer::Peers))
}

/// Those that nothing gave a number for. A port that is down has a finding instead.
fn unknown(case: Case, rail: &Rail) -> Vec<&'static Signal> {
    let Some(digest) = digest(case).filter(|_| last(case, "down") == Some(0)) else {
        return Vec::new();
    };
    let was_read =
        |name: &&str| digest.tracks.values().any(|it| ports::counting(it, name).is_some());
    let applies = |signal: &&Signal| match signal.source {
        Source::Infiniband => rail.link_layer == LinkLayer::Infiniband,
        Source::Ethernet => rail.link_layer == LinkLayer::Ethernet,
        Source::Port | Source::Pcie | Source::Cable => true,
    };
    SIGNALS.iter().filter(applies).filter(|signal| !signal.numbers.iter().any(was_read)).collect()
}

fn remedy(source: Source) -> &'static str {
    match source {
        Source::Port | Source::Infiniband => {
            "A port's own figures need a card's physical function, with a driver that gives them"
        }
        Source::Ethernet => "The MTU needs the host's network, which a container may lack",
        Source::Pcie => "PCIe signals need a card with AER, which a virtual machine often hides",
        Source::Cable => "A cable's signals need nic.cables=on, root, and mlxlink or mstlink",
    }
}
