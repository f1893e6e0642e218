//! The best rates of a sweep, and what went wrong between two GPUs or through a NIC.

use std::collections::BTreeMap;

use rackqual_judge::evidence::describe_miscompare;
use rackqual_judge::floors::Floor;
use rackqual_judge::metrics::Miss;
use rackqual_judge::{Case, Rules};
use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Code;
use rackqual_model::journal::{JobHistory, Ports};
use rackqual_model::machine::{Capability, Part};
use rackqual_model::metric::{Metric, Rule};
use rackqual_model::observations::PEER_MISCOMPARE;
use rackqual_model::results::{CheckResult, Finding};
use rackqual_model::units::Unit;
use rackqual_shared::wire::net::{MessageRate, Target};

use super::{MESSAGE_RATE, NO_PEER_ACCESS, PEER_PUTS, TARGETS};
use crate::common::traffic::floors;
use crate::common::traffic::rules::{TrafficRules, accounts};

pub struct RateRules;

impl Rules for RateRules {
    fn derive(&self, case: Case, metric: &Metric) -> Option<f64> {
        from_sweep(case, &metric.name).or_else(|| TrafficRules.derive(case, metric))
    }

    fn peak(&self, case: Case, metric: &Metric) -> Option<f64> {
        let bits = case.machine().cable(case.name())?.expected_bits_per_second()?;
        (metric.unit == Unit::BytesPerSecond).then_some(bits as f64 / 8.0)
    }

    fn floor(&self, case: Case, metric: &Metric) -> Option<Floor> {
        matches!(metric.rule, Rule::Published { .. }).then(|| floors::of_writes(case))?
    }

    fn examine(&self, case: Case, result: &mut CheckResult) {
        result.findings.extend(case.jobs().filter_map(|job| between_peers(case, job)));
        TrafficRules.examine(case, result);
        result.sweep = sweep(case);
    }

    fn blame(&self, case: Case, miss: Miss) -> Vec<Finding> {
        match case.is_on(Subject::Nic) {
            true => TrafficRules.blame(case, miss),
            false => vec![miss.with_a_count(case)],
        }
    }

    fn why_skipped(&self, case: Case, _: &CheckResult) -> Option<String> {
        why_no_rdma(case.part)
    }
}

pub fn why_no_rdma(nic: &Part) -> Option<String> {
    if let Some(why) = nic.why_unported(Capability::GpuRdma) {
        return Some(why.into());
    }
    let Ports { sender, receiver } = nic.ports()?;
    if !nic.can(Capability::GpuRdma) {
        return Some(format!("{} is no mlx5 port, so a GPU cannot post RDMA to it", sender.name));
    }
    receiver.rdma_device.is_none().then(|| format!("{} has no RDMA device", receiver.name))
}

fn between_peers(case: Case, job: &JobHistory) -> Option<Finding> {
    let (_, uuid) = job.work.get(&PEER_PUTS)?;
    let peer = case.history.gpus.iter().find(|gpu| gpu.info.uuid == *uuid);
    let pair = format!("{}:{}", case.name(), peer.map_or("peer", |peer| &peer.name));
    if let Some(wrong) = job.seen(&PEER_MISCOMPARE).next() {
        return Some(Finding::new(Code::PeerMiscompare, &pair, describe_miscompare(wrong)));
    }
    job.seen(&NO_PEER_ACCESS).next()?;
    Some(Finding::new(Code::NoPeerAccess, &pair, "puts between them were not measured"))
}

/// The best of each shape. A NIC's count only once their target has found every message right.
fn sweep(case: Case) -> Vec<MessageRate> {
    let mut best = BTreeMap::new();
    for rate in message_rates(case) {
        let known = best
            .entry((rate.target as u8, rate.blocks, rate.threads, rate.window, rate.bytes))
            .or_insert(rate);
        if rate.per_second > known.per_second {
            *known = rate;
        }
    }
    best.into_values().collect()
}

/// Of every attempt that counts.
fn message_rates(case: Case) -> impl Iterator<Item = MessageRate> {
    let accounts = accounts(case);
    let counts = move |job: &&JobHistory| {
        case.part.gpu().is_some()
            || accounts.get(&job.attempt).is_some_and(|account| account.is_clean())
    };
    case.jobs().filter(counts).flat_map(|job| job.seen(&MESSAGE_RATE)).copied()
}

fn from_sweep(case: Case, name: &str) -> Option<f64> {
    let (target, figure) =
        TARGETS.iter().find_map(|&(target, start, _)| Some((target, name.strip_prefix(start)?)))?;
    let rates = message_rates(case).filter(|rate| rate.target == target);
    match figure {
        "_rate" => rates.map(|rate| rate.per_second).reduce(f64::max),
        "_bandwidth" => rates.map(|rate| rate.per_second * f64::from(rate.bytes)).reduce(f64::max),
        // A completion is an acknowledgement. A fence is not, so memory has a figure of its own.
        _ if target == Target::Rdma => sweep(case)
            .iter()
            .find(|rate| rate.target == target && [rate.blocks, rate.window] == [1; 2])
            .map(|rate| rate.window_seconds),
        _ => None,
    }
}
