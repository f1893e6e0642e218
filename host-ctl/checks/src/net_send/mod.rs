//! `net.send`: Ethernet frames that a GPU kernel posts, each accounted for by a receiver. The agents
//! have its workloads.

mod parameters;
#[cfg(test)]
mod tests;

use parameters::parameters;
use rackqual_judge::floors::Floor;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules};
use rackqual_model::catalogue::{Spec, Subject};
use rackqual_model::codes::{self, Code, Effect};
use rackqual_model::job::{Batch, Job};
use rackqual_model::machine::{Capability, Part};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::plan::Profile;
use rackqual_model::record::Kind;
use rackqual_model::results::{CheckResult, Finding, JudgedMetric};
use rackqual_model::units::Unit;
use rackqual_shared::wire::net::{Frames, Receive, Send, Source};

use crate::check::Definition;
use crate::common::SIMULATED_TIME_SCALE;
use crate::common::traffic::rules::{TrafficRules, accounts, bottleneck_pace};
use crate::common::traffic::{self, SEND, account_metrics, floors};
use crate::workload::Workload;
use crate::{Check, Turn};

pub const ID: &str = "net.send";

/// When the receiver cannot keep up, this many more attempts are made, each at half the rate that it
/// managed in the one before.
const PACED_ATTEMPTS: u32 = 3;

const RATE_UNMEASURED: Code = Code::Own(&codes::Definition {
    name: "rate-unmeasured",
    effect: Effect::Warn,
    meaning: "Frames were proved only at a pace that rackqual set, so the NIC's own rate is unknown",
    action: "Send to a port that is as fast as the sender, and install ethtool there so that its drops can be counted.",
    cause: None,
});

static RECEIVE: Kind<Receive> = Kind::new("receive");

#[derive(Default)]
pub struct NetSend(pub(crate) Send);

impl AsMut<Source> for NetSend {
    fn as_mut(&mut self) -> &mut Source {
        &mut self.0.source
    }
}

pub(crate) fn definition() -> Definition<NetSend> {
    Definition {
        spec: Spec {
            id: ID,
            subjects: &[Subject::Nic],
            summary: "Ethernet frames that a GPU kernel posts, each accounted for by a receiver",
            needs: "a GPU, a port named with --nic, a receiver named with --to, and CAP_NET_RAW",
            metrics: metrics(),
            observations: traffic::observations(),
            codes: traffic::CODES.into_iter().chain([RATE_UNMEASURED]).collect(),
            ..Spec::default()
        },
        parameters: parameters(),
        workloads: vec![Workload::in_agent(&SEND), Workload::in_agent(&RECEIVE)],
        rules: &SendRules,
        answers_to_family: true,
    }
}

impl Check for NetSend {
    fn adapt(&mut self, _: Profile, simulated: bool) {
        if simulated {
            self.0.frames.seconds *= SIMULATED_TIME_SCALE;
        }
    }

    fn take_duration(&mut self, seconds: f64, _: &[&Spec]) {
        self.0.frames.seconds = seconds;
    }

    fn jobs(&self, turn: &Turn) -> Vec<Job> {
        turn.parts.iter().filter_map(|nic| job(turn, nic, &self.0, None)).collect()
    }

    fn retests(&self, turn: &Turn) -> Vec<Job> {
        self.jobs(&turn.only_doubtful_or(floors::SEND_SLOW))
    }

    fn follow_up(&self, turn: &Turn) -> Option<Batch> {
        let paced = |&nic| {
            let case = turn.case(nic);
            let (accounts, last) = (accounts(case), case.jobs().next_back()?.attempt);
            let swamped =
                accounts.values().all(|account| account.overrun() > 0 && !account.stopped);
            let account = accounts.get(&last).filter(|_| swamped && turn.round < PACED_ATTEMPTS)?;
            let pace = account.per_second(account.tally.intact)? / 2.0;
            job(&turn.as_attempt(last.saturating_add(1)), nic, &self.0, Some(pace))
        };
        let jobs: Vec<Job> = turn.parts.iter().filter_map(paced).collect();
        (!jobs.is_empty()).then(|| jobs.into())
    }
}

/// `pace` is the most frames a second. `None` if the NIC cannot send frames, or no GPU can drive it.
pub(crate) fn job(turn: &Turn, nic: &Part, asked: &Send, pace: Option<f64>) -> Option<Job> {
    let cable = turn.judge.machine.cable(nic.name).filter(|_| nic.can(Capability::Ethernet))?;
    let [source_mac, destination_mac] =
        [cable.sender, cable.receiver].map(|port| port.mac.clone().unwrap_or_default());
    let frames = Frames { source_mac, destination_mac, ..asked.frames };
    let room = bottleneck_pace(cable, &frames);
    let most = [asked.most_per_second, pace, room].into_iter().flatten().reduce(f64::min);
    let (slowest, fastest) = Send::PER_SECOND.into_inner();
    let send = Send {
        source: traffic::source(turn, nic, &asked.source)?,
        frames: frames.clone(),
        most_per_second: most.map(|rate| rate.clamp(slowest, fastest)),
        ..*asked
    };
    let receive = Receive { port: cable.receiver.name.clone(), frames };
    traffic::job(turn, nic, SEND.with(send), RECEIVE.with(receive))
}

pub(crate) struct SendRules;

impl Rules for SendRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        TrafficRules.derive(case, metric)
    }

    fn peak(&self, case: Case, metric: &Metric) -> Option<f64> {
        TrafficRules.peak(case, metric)
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        TrafficRules.examine(case, result);
        result.findings.extend(rate_unmeasured(case, &result.metrics));
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        matches!(metric.rule, Rule::Line).then(|| floors::of_frames(case, metric.unit))?
    }

    fn is_complete(&self, case: Case, metrics: &[JudgedMetric]) -> bool {
        case.gave_its_figures(metrics) && accounts(case).values().any(|account| account.is_clean())
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        TrafficRules.blame(case, miss)
    }

    fn why_skipped(&self, case: Case, _: &CheckResult) -> Option<String> {
        if let Some(why) = case.part.why_unported(Capability::Ethernet) {
            return Some(why.into());
        }
        let port = &case.part.ports()?.sender.name;
        (!case.part.can(Capability::Ethernet)).then(|| format!("{port} is an InfiniBand port"))
    }
}

fn rate_unmeasured(case: Case, metrics: &[JudgedMetric]) -> Option<Finding> {
    // A burn-in gives no rate.
    let rate = case.check.metrics.iter().find(|metric| matches!(metric.rule, Rule::Line))?;
    let paced = accounts(case).into_values().find(|account| account.is_clean())?;
    let pace = Unit::PerSecond.show(paced.job?.most_per_second?);
    let message = format!("frames were sent at no more than {pace}, to suit the receiver");
    metrics.iter().all(|it| it.name != rate.name).then(|| case.finding(RATE_UNMEASURED, message))
}

pub(crate) fn metrics() -> Vec<Metric> {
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
    rates
        .map(own)
        .map(if_available)
        .into_iter()
        .chain(account_metrics("frames"))
        .chain(rest.map(own))
        .collect()
}
