//! One judged journal, reduced to what a fleet needs of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rackqual_model::baseline::Kind;
use rackqual_model::build::Build;
use rackqual_model::catalogue::INVENTORY;
use rackqual_model::journal::History;
use rackqual_model::machine::NODE;
use rackqual_model::plan::Terms;
use rackqual_model::results::{CheckResult, Finding, NodeReport, Verdict};
use rackqual_model::waiver::Waiver;

use super::figures::{self, Compared, Figure};
use super::marks::Marks;
use crate::{Judge, Rulebook};

pub struct Run {
    pub path: PathBuf,
    /// When its file was last written.
    pub(super) modified: Option<SystemTime>,
    pub(super) rulebook: &'static Rulebook,
    pub node: NodeReport,
    pub results: Vec<CheckResult>,
    /// `None` if it has no figure to compare.
    pub kind: Option<Kind>,
    pub figures: Vec<Figure>,
    /// Each component, with its version.
    pub firmware: BTreeSet<(&'static str, String)>,
    /// Whether a baseline had figures for its kind.
    pub has_baseline: bool,
    pub terms: Terms,
    /// When it last took up its work, if it was ever stopped.
    resumed: Option<String>,
    /// Why its date cannot be right.
    pub doubt: Option<&'static str>,
    /// By place in the rulebook's `compared`.
    pub(super) peaks: Vec<f32>,
    pub(super) marks: Marks,
    pub waivers: Vec<Waiver>,
}

impl Run {
    pub fn new(judge: &Judge, path: &Path, modified: Option<SystemTime>) -> Self {
        let ((node, results), history) = (judge.report(), judge.history);
        let mut figures = figures::of(&judge.rulebook.compared, &results, &history.header.plan);
        figures.retain(|figure| {
            let Compared { check, metric, .. } =
                judge.rulebook.compared[usize::from(figure.metric)];
            let part = judge.machine.part(&results[usize::from(figure.result)].device);
            part.map(|part| judge.case(check, part))
                .is_none_or(|it| it.rules.is_comparable(it, metric))
        });
        Self {
            path: path.into(),
            modified,
            rulebook: judge.rulebook,
            // A stand-in for any one device keeps a node from the real ones.
            kind: (!figures.is_empty())
                .then(|| Kind { simulated: node.simulated, ..Kind::of(history) }),
            firmware: firmware(history, &node.build),
            has_baseline: history.baseline.as_ref().is_some_and(|it| it.shortcoming().is_none()),
            terms: history.header.plan.clone(),
            resumed: history.resumptions.last().map(|resumption| resumption.time.clone()),
            doubt: None,
            peaks: figures::peaks(&judge.rulebook.compared, &results),
            marks: Marks::of(judge.rulebook.catalogue, &results),
            waivers: Vec::new(),
            node,
            results,
            figures,
        }
    }

    /// What one of its figures is a figure of.
    pub fn compared(&self, figure: &Figure) -> &'static Compared {
        &self.rulebook.compared[usize::from(figure.metric)]
    }

    /// A journal gives its start to the second, so the file's own time breaks a tie.
    pub fn time(&self) -> (&str, Option<SystemTime>, &Path) {
        (&self.node.started, self.modified, &self.path)
    }

    /// Whether all of it is known to have come after all that `earlier` began.
    pub(super) fn follows(&self, earlier: &Self) -> bool {
        self.doubt.or(earlier.doubt).is_none()
            && self.time() > earlier.time()
            && earlier.resumed.as_ref().is_none_or(|resumed| self.node.started >= *resumed)
    }

    pub(super) fn result(&self, check: &str, device: &str) -> Option<usize> {
        self.results.iter().position(|result| result.check == check && result.device == device)
    }

    pub(super) fn gpus_tested(&self) -> usize {
        self.node.devices.iter().filter(|gpu| gpu.selected).count()
    }

    /// A finding that belongs to none of this run's checks.
    pub fn add(&mut self, finding: Finding) {
        let whole = self.results.iter().position(|result| result.check == INVENTORY);
        let whole = whole.unwrap_or_else(|| {
            let NodeReport { name, simulated, .. } = &self.node;
            self.results.push(CheckResult::new(name, INVENTORY, "node", *simulated));
            self.results.len() - 1
        });
        self.add_to(whole, finding);
    }

    pub fn add_to(&mut self, result: usize, finding: Finding) {
        let result = &mut self.results[result];
        result.findings.push(Finding { vendor: self.node.vendor(), ..finding });
        let status = Verdict::of(&result.findings);
        (result.status, self.node.verdict) = (Some(status), self.node.verdict.max(status));
    }
}

fn firmware(history: &History, build: &Build) -> BTreeSet<(&'static str, String)> {
    let mut versions = BTreeSet::new();
    let driver = history.host.iter().filter_map(|host| host.driver_version.as_ref());
    versions.extend(driver.map(|version| ("driver", version.to_string())));
    for (component, kind, fact) in [
        ("BIOS", NODE, "bios"),
        ("BMC", NODE, "bmc"),
        ("kernel", NODE, "kernel"),
        ("Fabric Manager", NODE, "fabric_manager"),
        ("GSP", "gpu", "gsp"),
    ] {
        let each = build.parts_of(kind).into_iter().filter_map(|part| build.get(part, fact));
        versions.extend(each.map(|version| (component, version.into())));
    }
    for facts in history.health.values().flat_map(|digest| digest.facts.values()) {
        for (component, fact) in [("VBIOS", "vbios"), ("NIC firmware", "firmware")] {
            versions.extend(facts.get(fact).map(|version| (component, version.clone())));
        }
    }
    for info in history.dpus.iter().filter_map(|dpu| Some(&dpu.contact.as_ref()?.info)) {
        for (component, version) in [("DPU firmware", &info.firmware), ("DOCA", &info.doca_version)]
        {
            versions.extend(version.as_ref().map(|version| (component, version.to_string())));
        }
    }
    versions
}
