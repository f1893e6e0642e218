//! What the checks of a host have in common. Each runs on the node, and on every DPU's Arm.

use rackqual_gpu::Result;
use rackqual_host::{Named, Report};
use rackqual_judge::Case;
use rackqual_model::catalogue::{Role, Subject};
use rackqual_model::codes::Code;
use rackqual_model::job::{Claim, Executor, Job};
use rackqual_model::journal::{History, JobHistory};
use rackqual_model::machine::Capability;
use rackqual_model::plan::Profile;
use rackqual_model::record::{Kind, Record};
use rackqual_model::results::{CheckResult, Finding};
use rackqual_shared::wire::UNKNOWN_WORKLOAD;
use rackqual_shared::wire::task::{Awaits, Envelope, Update};

use crate::workload::Parameters;
use crate::{Controller, Turn};

pub const SUBJECTS: &[Subject] = &[Subject::Dpu, Subject::Node];
/// A run does not look for DPUs on these checks' account.
pub const OPTIONAL: &[Subject] = &[Subject::Dpu];

/// The agent's service keeps it from the devices that some signals need.
const AGENTS_REMEDY: &str = "The agent's service denies it those devices unless you allow them";

pub const fn kind<T: Named + Parameters>() -> Kind<T> {
    Kind::new(T::NAME)
}

/// Carries the shared code's steps and observations to the controller.
pub struct Line<'a>(pub &'a mut dyn Controller);

impl Report for Line<'_> {
    fn step(&mut self, name: &'static str, done: f64) -> Result<()> {
        self.0.step(name, done, Awaits::Software)
    }

    fn send(&mut self, observation: Envelope) -> Result<()> {
        self.0.send(&Update::Observed(observation))
    }
}

/// Such a run cannot pass, and its user should hear why at once.
fn is_pointless(history: &History) -> bool {
    let is_passive = history.checks.iter().all(|check| check.role == Role::Passive);
    history.found_no_device() && !is_passive && history.header.plan.profile != Profile::Passive
}

/// A job for the host and for each Arm among the parts.
pub fn jobs(turn: &Turn, work: Record) -> Vec<Job> {
    if is_pointless(turn.history()) {
        return Vec::new();
    }
    let arms = turn.only(|part| part.can(Capability::ArmCores) && !is_too_old(turn.case(part)));
    [arms.on_each_dpu(work.clone()), turn.on_the_host(work)].concat()
}

/// The same, for work that has no line of progress.
pub fn readings(turn: &Turn, work: Record) -> Vec<Job> {
    jobs(turn, work).into_iter().map(|job| Job { is_quiet: true, ..job }).collect()
}

/// The host's own jobs run only beside GPU jobs that need neither a host link nor a core. An Arm shares
/// nothing with the GPUs.
pub fn beside_gpus(jobs: impl IntoIterator<Item = Job>) -> Vec<Job> {
    let claim = |job: Job| job.claiming(Claim::HostPath(None)).claiming(Claim::Cores { all: true });
    let own = |job: Job| if job.uses(&Executor::Host) { claim(job) } else { job };
    jobs.into_iter().map(own).collect()
}

/// The readings that were seen to their end.
pub fn finished<'a, T>(case: Case<'a>, work: &'static Kind<T>) -> Vec<&'a JobHistory> {
    case.jobs().filter(|job| job.work.is(work) && job.ended_well()).collect()
}

pub fn has_ended(case: Case) -> bool {
    case.jobs().next().is_some() && case.jobs().all(|job| job.outcome.is_some())
}

/// Whether the run only reads.
pub fn is_passive(case: Case) -> bool {
    case.history.header.plan.profile == Profile::Passive
}

/// The name of one of the machine's own parts: `cpu3` in the host, and `dpu0/cpu3` in a DPU.
pub fn piece(case: Case, name: &str) -> String {
    if case.is_on(Subject::Dpu) { format!("{}/{name}", case.name()) } else { name.into() }
}

/// A finding against that part, or against the whole machine if none is known.
pub fn finding(
    case: Case,
    code: Code,
    part: Option<String>,
    message: impl Into<String>,
) -> Finding {
    Finding::new(code, &part.map_or(case.name().into(), |name| piece(case, &name)), message)
}

/// Joins those of one code on one part, and keeps their order.
pub fn merged(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    const MOST_QUOTED: usize = 3;
    let mut all: Vec<(Finding, usize)> = Vec::new();
    for finding in findings {
        match all.iter_mut().find(|(it, _)| it.code == finding.code && it.device == finding.device)
        {
            Some((same, _)) if same.message.contains(&finding.message) => {}
            Some((same, count)) => {
                match *count {
                    ..MOST_QUOTED => same.message += &format!("; {}", finding.message),
                    MOST_QUOTED => same.message += "; and more",
                    _ => {}
                }
                *count += 1;
            }
            None => all.push((finding, 1)),
        }
    }
    all.into_iter().map(|(finding, _)| finding).collect()
}

/// Notes each of these metrics that the result lacks, and what would give it.
pub fn note_unknown(result: &mut CheckResult, names: &[&'static str], remedy: &str) {
    let lacking = names.iter().filter(|name| result.metrics.iter().all(|it| it.name != **name));
    let lacking: Vec<&str> = lacking.copied().collect();
    if !lacking.is_empty() {
        note_gap(result, &lacking, remedy);
    }
}

pub fn note_gap(result: &mut CheckResult, names: &[&'static str], remedy: &str) {
    result.unknown.extend(names);
    let earlier = result.remedy.take().map(|earlier| earlier + ". ");
    result.remedy = Some(earlier.unwrap_or_default() + remedy);
}

/// `on_a_host` says how to be allowed there.
pub fn remedy_for_denial(case: Case, on_a_host: &'static str) -> &'static str {
    if case.is_on(Subject::Dpu) { AGENTS_REMEDY } else { on_a_host }
}

fn is_too_old(case: Case) -> bool {
    let mut failures = case.jobs().filter_map(|job| job.outcome.as_ref()?.as_ref().err());
    case.is_on(Subject::Dpu) && failures.any(|failure| failure.detail.contains(UNKNOWN_WORKLOAD))
}

pub fn why_skipped(case: Case, result: &CheckResult) -> Option<String> {
    let has_nothing = result.metrics.is_empty() && result.findings.is_empty();
    Some(match () {
        () if is_pointless(case.history) => "the run ended when it found no GPU".into(),
        () if case.part.dpu().is_some() && !case.part.can(Capability::ArmCores) => {
            "no agent runs on its Arm cores".into()
        }
        () if is_too_old(case) => "its agent is too old to test the Arm".into(),
        () if has_nothing => format!("nothing could be read. {}", result.remedy.as_ref()?),
        () => return None,
    })
}
