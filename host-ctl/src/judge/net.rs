//! Traffic: what the sender completed, set against what the receiver saw.

use std::collections::BTreeMap;

use rackqual_shared::wire::net::{MessageRate, QueueFault, QueueSetup, Send, Sent, Tally, Target};
use rackqual_shared::wire::{Metric, Observation, Work, clip};

use super::evidence::describe_miscompare;
use super::{Case, Part, cases};
use crate::catalogue::{Code, NET_SEND, Subject, TARGETS};
use crate::journal::{History, JobHistory};
use crate::report::Finding;
use crate::units::Unit;

/// One try, of which both ends have told.
#[derive(Clone, Copy)]
struct Account<'a> {
    /// `None` for RDMA.
    job: Option<&'a Send>,
    sent: &'a Sent,
    tally: &'a Tally,
    stopped: bool,
}

impl Account<'_> {
    fn missing(self) -> u64 {
        self.sent.messages.saturating_sub(self.tally.intact.saturating_add(self.tally.corrupt))
    }

    fn dropped_by_us(self) -> u64 {
        self.sent.dropped.saturating_add(self.tally.overrun)
    }

    /// A receiver that is swamped at full speed may not count all that it drops, so such a try
    /// blames nothing. A paced one follows it.
    fn overrun(self) -> u64 {
        let paced = self.job.is_some_and(|job| job.most_per_second.is_some());
        if paced || self.dropped_by_us() == 0 {
            self.missing().min(self.dropped_by_us())
        } else {
            self.missing()
        }
    }

    fn lost(self) -> u64 {
        self.missing() - self.overrun()
    }

    /// Whether its rate counts: nothing was wrong, and every message is known to have arrived.
    fn is_clean(self) -> bool {
        let arrived = self.missing() <= self.dropped_by_us()
            || self.tally.port_count >= Some(self.sent.messages);
        arrived
            && !self.stopped
            && [self.lost(), self.tally.corrupt, self.tally.duplicated] == [0; 3]
    }

    fn per_second(self, messages: u64) -> Option<f64> {
        Some(messages as f64 / self.sent.seconds).filter(|rate| rate.is_finite())
    }
}

fn accounts<'a>(case: Case<'a>) -> BTreeMap<u32, Account<'a>> {
    let of_attempt = |attempt: u32| {
        let jobs = case.jobs().filter(move |job| job.attempt == attempt);
        let (mut job, mut sent, mut tally, mut stopped) = (None, None, None, false);
        for JobHistory { work, observations, .. } in jobs {
            if let Work::Send(send) = &**work {
                job = Some(send);
            }
            for observation in observations {
                match observation {
                    Observation::Sent(seen) => sent = Some(seen),
                    Observation::Tally(seen) => tally = Some(seen),
                    Observation::QueueFault(_) => stopped = true,
                    _ => {}
                }
            }
        }
        Some((attempt, Account { job, sent: sent?, tally: tally?, stopped }))
    };
    let senders = case.jobs().filter(|job| matches!(*job.work, Work::Send(_) | Work::Writes(_)));
    senders.filter_map(|job| of_attempt(job.attempt)).collect()
}

/// What the receiver managed in the last try, if no try has yet had every frame checked.
pub fn receivers_rate(history: &History, nic: &str) -> Option<f64> {
    let case = cases(history, Subject::Nic)
        .find(|case| case.name() == nic && case.check.id == NET_SEND)?;
    let accounts = accounts(case);
    let last = accounts.get(&case.jobs().last()?.attempt)?;
    accounts
        .values()
        .all(|account| account.overrun() > 0 && !account.stopped)
        .then(|| last.per_second(last.tally.intact))?
}

/// For a long send: half of what the receiver has managed when it could not keep up.
pub fn safe_rate(history: &History, nic: &str) -> Option<f64> {
    let own = cases(history, Subject::Nic).filter(|case| case.name() == nic);
    let swamped = own
        .flat_map(|case| accounts(case).into_values())
        .filter(|account| account.job.is_some() && account.overrun() > 0);
    swamped.filter_map(|account| account.per_second(account.tally.intact / 2)).reduce(f64::max)
}

/// The best of each shape. A NIC's count only once their target has found every message right.
pub fn sweep(case: Case) -> Vec<MessageRate> {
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
        case.gpu().is_some() || accounts.get(&job.attempt).is_some_and(|account| account.is_clean())
    };
    case.jobs().filter(counts).flat_map(|job| &job.message_rates).copied()
}

pub fn setup<'a>(case: Case<'a>) -> Option<&'a QueueSetup> {
    case.observations().find_map(|observation| match observation {
        Observation::QueueSetup(setup) => Some(setup),
        _ => None,
    })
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

fn from_accounts(case: Case, name: &str) -> Option<f64> {
    let accounts = accounts(case);
    let all = || accounts.values().copied().filter(|account| account.sent.messages > 0);
    let total = |count: fn(Account) -> u64| {
        all().map(|account| count(account) as f64).reduce(|sum, count| sum + count)
    };
    let best = |figure: &dyn Fn(Account) -> Option<f64>| all().filter_map(figure).reduce(f64::max);
    let rate =
        |account: Account| account.per_second(account.sent.messages).filter(|_| account.is_clean());
    match name.split_once('_')? {
        ("send", "packet_rate") => best(&rate),
        ("send", "bit_rate") => {
            best(&|account| Some(rate(account)? * account.job?.frames.wire_bits()))
        }
        (_, "checked") => {
            best(&|account| Some(1.0 - account.overrun() as f64 / account.sent.messages as f64))
        }
        (_, "sent") => total(|account| account.sent.messages),
        (_, "verified") => total(|account| account.tally.intact),
        (_, "lost") => total(|account| account.lost()),
        (_, "corrupt") => total(|account| account.tally.corrupt),
        (_, "duplicated") => total(|account| account.tally.duplicated),
        (_, "reordered") => total(|account| account.tally.reordered),
        (_, "overrun") => total(|account| account.overrun()),
        _ => None,
    }
}

/// The metric of this name, if it is one that is worked out from traffic.
pub fn derived(case: Case, name: &str) -> Option<Metric> {
    let accounted = || matches!(case.part, Part::Nic(_)).then(|| from_accounts(case, name))?;
    Some(Metric {
        name: clip(name),
        value: from_sweep(case, name).or_else(accounted)?,
        spread: None,
    })
}

/// The sending port's line rate, in a metric's own unit.
pub fn line_rate(case: Case, unit: Unit) -> Option<f64> {
    let Part::Nic(nic) = case.part else { return None };
    let bits = nic.ports.as_ref()?.sender.bits_per_second? as f64;
    Some(if unit == Unit::BitsPerSecond {
        bits
    } else {
        bits / accounts(case).values().next()?.job?.frames.wire_bits()
    })
}

/// Where to look, for a count of wrong messages that is over its limit.
pub fn evidence(case: Case, code: Code) -> Option<String> {
    let accounts = accounts(case);
    if code == Code::PacketCorrupt {
        return accounts
            .values()
            .find_map(|account| account.tally.first_corrupt.as_ref())
            .map(describe_miscompare);
    }
    let Account { sent, tally, .. } =
        *accounts.values().find(|account| code == Code::PacketLoss && account.lost() > 0)?;
    let first = tally
        .first_missing
        .filter(|_| tally.overrun == 0)
        .map(|(queue, sequence)| format!(", the first being message {sequence} of queue {queue}"));
    let place = match (sent.port_count, tally.port_count) {
        (Some(left), _) if left < sent.messages => {
            format!("; the sending port counted {left}, so they never left it")
        }
        (Some(_), Some(came)) if came < sent.messages => format!(
            "; all left, and the receiving port counted {came}, so they were lost between the ports"
        ),
        (Some(_), Some(_)) => "; both ports counted at least as many as were sent".into(),
        _ => String::new(),
    };
    Some(format!("of {}{}{place}", sent.messages, first.unwrap_or_default()))
}

fn queue_fault(case: Case, QueueFault { queue, sequence, syndrome }: &QueueFault) -> Finding {
    match syndrome {
        Some(words) => case.finding(
            Code::QueueError,
            format!("queue {queue} stopped at message {sequence}: {words}"),
        ),
        None => case.finding(
            Code::CompletionLost,
            format!("queue {queue} timed out waiting for the completion of message {sequence}"),
        ),
    }
}

fn against_the_ports(case: Case, account: Account) -> Option<Finding> {
    let received = account.tally.intact;
    let ends = [("sending", account.sent.port_count), ("receiving", account.tally.port_count)];
    ends.into_iter().find_map(|(end, count)| match count {
        None => Some(case.finding(
            Code::SignalsUnread,
            format!("the {end} port's count of frames could not be read"),
        )),
        Some(count) => (count < received).then(|| {
            case.finding(
                Code::PortCount,
                format!("the {end} port counted {count} frames, and {received} were received"),
            )
        }),
    })
}

pub fn findings(case: Case) -> Vec<Finding> {
    let mut findings = Vec::new();
    for job in case.jobs() {
        let peer = |uuid: &str| case.history.gpus.iter().find(|gpu| gpu.info.uuid == uuid);
        let peer = if let Work::PeerPuts(_, uuid) = &*job.work { peer(uuid) } else { None };
        let pair = format!("{}:{}", case.name(), peer.map_or("peer", |peer| &peer.name));
        findings.extend(job.observations.iter().find_map(|observation| match observation {
            Observation::QueueFault(fault) => Some(queue_fault(case, fault)),
            Observation::PeerMiscompare(wrong) => {
                Some(Finding::new(Code::PeerMiscompare, &pair, describe_miscompare(wrong)))
            }
            Observation::NoPeerAccess => {
                Some(Finding::new(Code::NoPeerAccess, &pair, "puts between them were not measured"))
            }
            _ => None,
        }));
    }
    let accounts = accounts(case);
    let frames =
        || accounts.values().copied().filter(|account| account.job.is_some() && !account.stopped);
    findings.extend(frames().find_map(|account| against_the_ports(case, account)));
    findings.extend(frames().take(1).find_map(|account| {
        let (asked, sent) = (account.job?.count?, account.sent.messages);
        (sent < asked)
            .then(|| case.finding(Code::TimeLimit, format!("{sent} of {asked} frames were sent")))
    }));
    findings.extend(frames().next().zip(frames().find(|account| account.overrun() == 0)).and_then(
        |(first, whole)| {
            let rate = Unit::PerSecond.show(whole.per_second(whole.sent.messages)?);
            let message = format!(
                "{} of {} frames went unchecked at first, and none at {rate}",
                first.overrun(),
                first.sent.messages
            );
            (first.overrun() > 0).then(|| case.finding(Code::ReceiverPaced, message))
        },
    ));
    findings
}
