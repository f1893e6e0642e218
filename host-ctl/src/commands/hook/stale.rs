//! States that the last reading of `watch` found, and that a hook's own reading has just found to be over.

use std::path::Path;

use anyhow::Result;
use rackqual_checks::{read_journal, rulebook};
use rackqual_judge::watch::remember;
use rackqual_model::codes::Code;
use rackqual_model::plan::Terms;
use rackqual_model::results::{CheckResult, Finding, Layer, NodeReport, Verdict};

/// A hook's own reading.
pub struct Live {
    pub terms: Terms,
    pub results: Vec<CheckResult>,
}

impl Live {
    /// `node` and `results` are those of watch's `journal`.
    pub fn drop_what_is_over(
        &self,
        journal: &Path,
        node: &mut NodeReport,
        results: &mut [CheckResult],
    ) -> Result<()> {
        let mut history = read_journal(journal)?;
        let Some(memory) = remember(rulebook(), &mut history) else { return Ok(()) };
        let has_the_same_plan = self.terms.change_from(&history.header.plan).is_none();
        let stands = |it: &Finding| {
            it.code == Code::PartVanished
                || memory.sightings.iter().any(|event| event.code == it.code.name())
                || it.layer == Some(Layer::Override) && !has_the_same_plan
        };
        for then in results.iter_mut() {
            // A port that is down has no signals to be unknown.
            let was_down = then.findings.iter().any(|it| it.code == Code::PortDown);
            let has_passed = |now: &CheckResult| {
                (now.check, &now.device, now.status)
                    == (then.check, &then.device, Some(Verdict::Pass))
                    && (was_down || now.unknown.iter().all(|it| then.unknown.contains(it)))
            };
            if self.results.iter().any(has_passed) {
                then.findings.retain(stands);
            }
        }
        node.verdict =
            results.iter().map(|it| Verdict::of(&it.findings)).max().unwrap_or(node.verdict);
        Ok(())
    }
}
