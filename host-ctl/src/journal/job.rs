//! One job, and what came of it.

use rackqual_shared::wire::net::MessageRate;
use rackqual_shared::wire::{Failure, FailureKind, Metric, Observation, UnitTrouble, Work};

use crate::catalogue::Check;
use crate::catalogue::peers::ROUNDS;

pub struct JobHistory {
    pub id: usize,
    pub check: &'static Check,
    pub device: String,
    pub attempt: u32,
    /// Boxed, since it takes kilobytes and jobs are searched often.
    pub work: Box<Work>,
    /// Seconds into the journal, of its last event.
    pub at: f64,
    /// How many times the run had been resumed.
    pub sitting: usize,
    pub metrics: Vec<Metric>,
    pub message_rates: Vec<MessageRate>,
    /// All else. Each takes kilobytes, which is why the two commonest kinds are kept apart.
    pub observations: Vec<Observation>,
    pub outcome: Option<Result<(), Failure>>,
}

impl JobHistory {
    /// Whether it saw something that tells against its device, whatever the limits are.
    pub fn saw_a_fault(&self) -> bool {
        let on_a_path = |observation: &Observation| {
            matches!(observation, Observation::PeerMiscompare(_) | Observation::PairMiscompare(_))
        };
        self.saw_its_own_fault() || self.observations.iter().any(on_a_path)
    }

    /// One that no other GPU can have caused.
    pub fn saw_its_own_fault(&self) -> bool {
        let is_fault = |observation: &Observation| match observation {
            Observation::MemoryMiscompare(_)
            | Observation::LinkMiscompare(_)
            | Observation::ArmMiscompare(_)
            | Observation::WrongAnswers(_)
            | Observation::WrongSums(_)
            | Observation::TooHot(_)
            | Observation::QueueFault(_) => true,
            Observation::UnitFault(fault) => !matches!(fault.trouble, UnitTrouble::Refused(_)),
            Observation::Temperature(sensor) => {
                sensor.critical.is_some_and(|critical| sensor.celsius >= critical)
            }
            Observation::Tally(tally) => tally.corrupt > 0 || tally.duplicated > 0,
            _ => false,
        };
        self.observations.iter().any(is_fault)
            || matches!(
                self.outcome,
                Some(Err(Failure { kind: FailureKind::DeviceFault | FailureKind::Hang, .. }))
            )
    }

    /// One end's count of some traffic: what the sender completed, or what arrived whole and in order.
    pub fn messages(&self) -> Option<u64> {
        self.observations.iter().find_map(|observation| match observation {
            Observation::Sent(sent) => Some(sent.messages),
            Observation::Tally(tally) => Some(tally.intact.saturating_sub(tally.reordered)),
            _ => None,
        })
    }

    /// For a crew's job that went through all its tests.
    pub fn rounds(&self) -> Option<f64> {
        self.metrics.last().filter(|metric| metric.name == ROUNDS).map(|metric| metric.value)
    }

    pub fn ended_well(&self) -> bool {
        self.outcome == Some(Ok(()))
    }
}
