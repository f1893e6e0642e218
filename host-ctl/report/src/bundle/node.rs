//! A node across its runs: what stands against it, and which runs show that.

use std::path::Path;

use rackqual_judge::fleet::standing::has_failed;
use rackqual_model::codes::Effect;
use rackqual_model::results::{CheckResult, NodeReport};

use crate::fleet::Extra;
use crate::{Report, faults};

/// A node under `watch` can fail in a thousand runs alike.
const MOST_RUNS_PACKED: usize = 10;
const MOST_RUNS_LISTED: usize = 30;

pub struct Story<'a> {
    pub node: &'a NodeReport,
    results: &'a [CheckResult],
    extra: &'a Extra,
    pub rack: Option<&'a str>,
}

impl<'a> Story<'a> {
    /// Of one of a fleet's nodes.
    pub fn of(report: &'a Report, index: usize) -> Option<Self> {
        let (node, extra) = (report.nodes.get(index)?, report.fleet.as_ref()?.extras.get(index)?);
        Some(Self {
            node,
            results: &report.results[index],
            extra,
            rack: report.rack_of(&node.name),
        })
    }

    /// Those with what stands come first, then other failures, and last the newest run.
    pub fn journals(&self) -> Vec<&'a Path> {
        let Extra { open, earlier, journal, .. } = self.extra;
        let standing = open.iter().filter(|it| it.fails).map(|it| &*it.journal);
        let failed = earlier.iter().filter(|it| has_failed(&it.run)).map(|it| &*it.run.path);
        let mut all = Vec::new();
        // Each failure gets one run before any gets a second.
        let mut told = Vec::new();
        let distinct = open.iter().filter(|it| it.fails).filter(|it| {
            let is_new = !told.contains(&(it.code, &it.part_now));
            told.extend(is_new.then_some((it.code, &it.part_now)));
            is_new
        });
        for path in distinct.map(|it| &*it.journal).chain(standing).chain(failed) {
            all.extend((all.len() < MOST_RUNS_PACKED && !all.contains(&path)).then_some(path));
        }
        all.extend((!all.contains(&&**journal)).then_some(&**journal));
        all
    }

    /// The ticket's first lines. `folder_of` gives a journal's place in the archive.
    pub fn lines(&self, folder_of: impl Fn(&Path) -> Option<String>) -> Vec<String> {
        let grave =
            |results| faults(results).into_iter().filter(|(it, _)| it.code.effect() > Effect::Info);
        let mut lines = vec!["\nWhat stands now, over all its runs and beside its like".into()];
        for (finding, parts) in grave(self.results) {
            lines.push(format!(
                "  {} on {}: {}",
                finding.code.name(),
                parts.join(", "),
                finding.message
            ));
        }
        lines.extend((lines.len() == 1).then(|| "  Nothing".into()));

        let Extra { earlier, journal, .. } = self.extra;
        lines.push(format!("\nRuns, the newest first ({})", earlier.len() + 1));
        let mut list = |node: &NodeReport, outcome: String, path: &Path| {
            let place = folder_of(path).map(|it| format!("; in {it}journal.jsonl"));
            lines.push(format!(
                "  {} {}{outcome}{}",
                node.started,
                node.profile,
                place.unwrap_or_default()
            ));
        };
        list(self.node, String::new(), journal);
        for (age, run) in earlier.iter().map(|it| &it.run).enumerate() {
            let found = grave(&run.results)
                .map(|(it, parts)| format!(", {} on {}", it.code.name(), parts.join(" ")));
            if age < MOST_RUNS_LISTED || folder_of(&run.path).is_some() {
                list(
                    &run.node,
                    format!(": {}{}", run.node.verdict.name(), String::from_iter(found)),
                    &run.path,
                );
            }
        }
        lines
    }
}
