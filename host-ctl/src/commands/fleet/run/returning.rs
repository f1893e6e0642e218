//! Whether a drained node's pass answers the reason that it was drained for.

use rackqual_checks::catalogue;
use rackqual_fleet::slurm::hold::{Hold, is_our_reason};
use rackqual_judge::fleet::is_of_wrong_data;
use rackqual_model::codes::Code;
use rackqual_model::machine::NODE;
use rackqual_model::plan::{Expect, Terms};
use rackqual_model::results::CheckResult;

use super::choice::Asked;

/// The code of a warning that a run could not see some faults ends so, whichever check defines it.
const UNREAD: &str = "-unread";

/// Why a pass with these results does not return the node to service.
pub fn bar_to_return(hold: &Hold, asked: &Asked, results: &[CheckResult]) -> Option<String> {
    let words: Vec<&str> = hold.reason.split([' ', ',', ':', ';']).collect();
    let codes = Vec::from_iter(catalogue().codes().filter(|code| words.contains(&code.name())));
    let why = match () {
        () if !is_our_reason(&hold.reason) => "rackqual did not drain it",
        () if asked.forwarded.simulate && !words.contains(&"(simulated)") => {
            "the test was simulated"
        }
        () if codes.is_empty() => "its reason names no finding",
        () if codes.iter().any(|&code| is_of_wrong_data(code)) => {
            "it gave wrong data, which no pass clears"
        }
        () if !hold.may_return => "its test did not begin with --return-to-service",
        () => {
            let mut found = results.iter().flat_map(|result| &result.findings).map(|it| it.code);
            let doubt = found.find(|code| codes.contains(code) || code.name().ends_with(UNREAD));
            let blindness = |&code| blindness(code, &words, &asked.plan.terms, results);
            return doubt
                .map(|code| format!("the test warns of {}", code.name()))
                .or_else(|| codes.iter().find_map(blindness));
        }
    };
    Some(why.into())
}

/// Why the test could not have found this again. `words` are the reason's, and so have its parts.
fn blindness(code: Code, words: &[&str], terms: &Terms, results: &[CheckResult]) -> Option<String> {
    let lacked_table = match code {
        Code::BuildWrong | Code::BuildUnread if terms.pins.is_empty() => Some("build"),
        Code::LimitMissed | Code::LimitUnmeasured if terms.limits.0.is_empty() => Some("limits"),
        Code::WrongHardware if terms.expect == Expect::default() => Some("expect"),
        _ => None,
    };
    if let Some(table) = lacked_table {
        return Some(format!("only a plan with [{table}] finds {}", code.name()));
    }
    let check = catalogue().checks.iter().find(|check| check.codes.contains(&code))?;
    let own = || results.iter().filter(|result| result.check == check.id);
    let is_named = |device: &str| words.iter().any(|word| word.split('/').next() == Some(device));
    let of_parts = own().filter(|it| words.contains(&&*it.device) || is_named(&it.device));
    let mut on_the_parts = Vec::from_iter(of_parts);
    if on_the_parts.is_empty() {
        on_the_parts.extend(own().filter(|result| result.device == NODE));
    }
    if on_the_parts.is_empty() || on_the_parts.iter().any(|result| result.status.is_none()) {
        return Some(format!("{} did not test its part", check.id));
    }
    let unknown = on_the_parts.iter().find_map(|result| result.unknown.first())?;
    Some(format!("{} could not read {unknown}", check.id))
}
