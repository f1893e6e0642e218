//! A result for each of the plan's commands.

use rackqual_judge::fleet::Run;
use rackqual_judge::{Case, Rules};
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::journal::JobHistory;
use rackqual_model::plan::site::{self, Command};
use rackqual_model::results::{CheckResult, Finding, Layer};
use rackqual_model::units::Unit;

use super::workload::{ENDED, Ended, Ending, RUN};

/// The journal has more of it.
const MOST_CHARACTERS_SHOWN: usize = 200;

const SITE_FAILED: Code = Code::Own(&Definition {
    name: "site-failed",
    effect: Effect::Fail,
    meaning: "One of the site's own commands failed",
    action: "Run the command on the node, and mend what it reports.",
    cause: Some("configuration"),
});
const SITE_UNKNOWN: Code = Code::Own(&Definition {
    name: "site-unknown",
    effect: Effect::Inconclusive,
    meaning: "One of the site's own commands did not start, was killed, or could not tell",
    action: "Check the command in the plan, and run it on the node.",
    cause: None,
});
const SITE_TIMEOUT: Code = Code::Own(&Definition {
    name: "site-timeout",
    effect: Effect::Inconclusive,
    meaning: "One of the site's own commands passed its deadline, and was stopped",
    action: "Run the command on the node to see what it waits for, or give it a longer deadline.",
    cause: None,
});
const SITE_WARNING: Code = Code::Own(&Definition {
    name: "site-warning",
    effect: Effect::Warn,
    meaning: "One of the site's own commands gave a status that the plan takes for a warning",
    action: "Run the command on the node, and see to what it reports.",
    cause: Some("configuration"),
});
pub const CODES: [Code; 4] = [SITE_FAILED, SITE_UNKNOWN, SITE_TIMEOUT, SITE_WARNING];

pub struct SiteRules;

impl Rules for SiteRules {
    fn judge_all(&self, cases: &[Case]) -> Vec<CheckResult> {
        let of_node = |&case: &Case<'_>| {
            let all = case.history.header.plan.site.0.iter();
            Vec::from_iter(all.map(|(name, command)| result(case, name, command)))
        };
        cases.iter().flat_map(of_node).collect()
    }

    /// Another command under the same name, or a status that is now let off, clears no failure.
    fn is_asked_again(&self, part: &str, then: &Run, later: &Run) -> Option<bool> {
        let (name, before) = then.terms.site.0.iter().find(|(name, _)| site::part(name) == part)?;
        let has_failed = |it: &Finding| it.code == SITE_FAILED && it.device == part;
        let is_the_same = |now: &Command| {
            now.words == before.words && now.warn_on.iter().all(|it| before.warn_on.contains(it))
        };
        let mut findings = then.results.iter().flat_map(|result| &result.findings);
        Some(!findings.any(has_failed) || later.terms.site.0.get(name).is_some_and(is_the_same))
    }
}

pub fn is_of(job: &JobHistory, name: &str) -> bool {
    job.work.get(&RUN).is_some_and(|request| request.name == name)
}

/// Any other is run again when its run is resumed.
pub fn gave_an_answer(job: &JobHistory, command: &Command) -> bool {
    let effect = |ended| finding(ended, command).map(|(code, _)| code.effect());
    job.seen(&ENDED).any(|ended| effect(ended) != Some(Effect::Inconclusive))
}

fn result(case: Case, name: &str, command: &Command) -> CheckResult {
    let (part, profile) = (site::part(name), command.profile);
    let result = |findings| case.judge.result(case.check.id, &part, findings);
    if profile > case.history.header.plan.profile {
        return result(Vec::new()).skipped(&format!("the plan keeps it for the {profile} profile"));
    }
    let job = case.jobs().rfind(|job| is_of(job, name));
    let found = match (job.and_then(|it| it.seen(&ENDED).next()), job.map(|it| &it.outcome)) {
        (Some(ended), _) => finding(ended, command),
        (None, Some(Some(Err(failure)))) => Some((SITE_UNKNOWN, failure.detail.to_string())),
        (None, _) => Some((Code::NotFinished, "its command had not run to its end".into())),
    };
    let finding = |(code, message)| Finding::new(code, &part, message).by(Layer::Override);
    result(found.map(finding).into_iter().collect())
}

fn finding(Ended { how, output }: &Ended, command: &Command) -> Option<(Code, String)> {
    let (code, what) = match *how {
        Ending::Status(0) => return None,
        Ending::Status(status) => {
            let is_in = |list: &[u8]| list.iter().any(|&it| status == i32::from(it));
            let code = match () {
                () if is_in(&command.warn_on) => SITE_WARNING,
                () if is_in(&command.unknown_on) => SITE_UNKNOWN,
                () => SITE_FAILED,
            };
            (code, format!("exited with {status}"))
        }
        Ending::Signal(signal) => (SITE_UNKNOWN, format!("was killed by signal {signal}")),
        Ending::Deadline => (
            SITE_TIMEOUT,
            format!("was stopped after {}", Unit::Seconds.show(command.deadline_seconds)),
        ),
        Ending::NotStarted(ref why) => (SITE_UNKNOWN, format!("could not be started: {why}")),
    };
    let program = command.words.first().map_or("", String::as_str);
    Some((code, format!("{program} {what}{}", last_words(output))))
}

fn last_words(output: &str) -> String {
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    let all: Vec<char> = Vec::from_iter(lines).join("; ").trim_end_matches('.').chars().collect();
    match all.len().saturating_sub(MOST_CHARACTERS_SHOWN) {
        _ if all.is_empty() => String::new(),
        0 => format!(": {}", String::from_iter(all)),
        cut => format!(": ...{}", String::from_iter(&all[cut..])),
    }
}
