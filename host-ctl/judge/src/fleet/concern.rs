//! A finding that kept a run from a pass, and the evidence that it takes to clear it.

use rackqual_model::catalogue::{INVENTORY, Role, Scope, Spec};
use rackqual_model::codes::{Code, Effect};
use rackqual_model::names;
use rackqual_model::plan::{Setting, Terms};
use rackqual_model::results::{CheckResult, Finding, Layer, Verdict};

use super::Run;
use super::identity::{self, Whereabouts, devices_in};

/// Whether the first plan gives a check at least as much to do as the second. The judge knows no
/// check's parameters, so it is told.
pub type AsThorough = fn(&Terms, &Terms, &Spec) -> bool;

/// The code of wrong data has one of these words, whichever check defines it.
const WRONG_DATA: [&str; 4] = ["miscompare", "misplaced", "corrupt", "wrong-answer"];

pub fn is_of_wrong_data(code: Code) -> bool {
    code.effect() == Effect::Fail && WRONG_DATA.iter().any(|word| code.name().contains(word))
}

#[derive(Clone, Copy)]
pub struct Concern<'a> {
    pub run: &'a Run,
    /// Its place in the run's results.
    place: usize,
    pub finding: &'a Finding,
}

impl<'a> Concern<'a> {
    pub fn all(run: &'a Run) -> impl Iterator<Item = Self> {
        run.results.iter().enumerate().flat_map(move |(place, result)| {
            let grave =
                result.findings.iter().filter(|it| it.code.effect() >= Effect::Inconclusive);
            grave.map(move |finding| Self { run, place, finding })
        })
    }

    pub fn result(self) -> &'a CheckResult {
        &self.run.results[self.place]
    }

    pub fn is_failure(self) -> bool {
        self.finding.code.effect() == Effect::Fail
    }

    /// A part that gave wrong data once may give it right a thousand times, and is still bad.
    pub fn is_wrong_data(self) -> bool {
        is_of_wrong_data(self.finding.code)
    }

    pub fn is_waived(self) -> bool {
        self.run.waivers.iter().any(|waiver| waiver.covers(self.finding))
    }

    /// What has become of each device that it names.
    pub fn whereabouts(self, later: &'a Run) -> impl Iterator<Item = Whereabouts<'a>> {
        let find = move |device| identity::find(&self.run.node, device, &later.node);
        devices_in(&self.finding.device).map(find)
    }

    pub fn is_replaced_in(self, later: &'a Run) -> bool {
        self.whereabouts(later).any(|found| matches!(found, Whereabouts::Replaced(_)))
    }

    /// The place of the later run's result for the same check on the same part.
    pub fn retest_in(self, later: &Run) -> Option<usize> {
        let CheckResult { check, device, .. } = self.result();
        later.result(check, identity::find(&self.run.node, device, &later.node).label()?)
    }

    pub fn is_cleared_by(self, later: &'a Run, as_thorough: AsThorough) -> bool {
        let (then, check) = (self.run, self.result().check);
        // Another tool's output says nothing of when, or how, it was made.
        let is_hearsay = later.node.imported.is_some() && then.node.imported.is_none();
        if !later.follows(then) || is_hearsay || self.is_wrong_data() && !self.is_replaced_in(later)
        {
            return false;
        }
        if self.finding.code == Code::BuildWrong {
            return crate::build::is_mended(&self.finding.device, then, later);
        }
        let repeats = |check: &Spec| {
            later.terms.has(check.id) && as_thorough(&later.terms, &then.terms, check)
        };
        match then.rulebook.catalogue.check(check) {
            Some(check) => {
                later.terms.has(check.id)
                    && self.passes_retest(later, check, &repeats)
                    && repeats(check)
            }
            None => self.is_whole_again(later, &repeats),
        }
    }

    fn passes_retest(self, later: &'a Run, check: &Spec, repeats: &dyn Fn(&Spec) -> bool) -> bool {
        let (then, Some(place)) = (self.run, self.retest_in(later)) else { return false };
        let (retest, has_company) =
            (&later.results[place], later.gpus_tested() >= then.gpus_tested());
        // A figure without a limit of its own was judged by the company or the plan that it had.
        let by = |layer| self.finding.layer == Some(layer) && !then.marks.has_missed(self.place);
        let needs_company =
            check.is_between_gpus() || check.role == Role::BurnIn || by(Layer::Peers);
        if needs_company && !has_company {
            return false;
        }
        // A few nodes cannot load a leaf, nor show how it should be cabled.
        let took_a_cluster = by(Layer::Peers) || self.finding.device != self.result().device;
        if check.scope == Scope::Fabric
            && took_a_cluster
            && !then.marks.counts_are_kept(check, self.place, (&later.marks, place))
        {
            return false;
        }
        match retest.status {
            Some(Verdict::Pass) => {}
            Some(Verdict::Fail) if !self.is_failure() => return true,
            None if !self.is_failure() => return has_company,
            _ => return false,
        }
        if let Some(is_asked) =
            then.rulebook.of(check).is_asked_again(&self.finding.device, then, later)
        {
            return is_asked;
        }
        let took_part = |found: Whereabouts| match found {
            Whereabouts::Same(label) | Whereabouts::Replaced(label) => {
                let own = later.result(check.id, label).map(|place| later.results[place].status);
                !check.is_between_gpus() || own == Some(Some(Verdict::Pass))
            }
            Whereabouts::Presumed(_) => true,
            Whereabouts::Absent => false,
        };
        let reaches_as_far = || {
            self.knows_as_much(retest)
                && then.marks.reach_is_kept(check, self.place, (&later.marks, place))
        };
        then.marks.are_met(check, self.place, (&later.marks, place))
            && (check.reach.is_empty() || !self.is_failure() || reaches_as_far())
            && self.whereabouts(later).all(took_part)
            && (!by(Layer::Override) || expects_as_much(&later.terms, &then.terms))
            && (check.role != Role::Passive
                || !self.is_failure()
                || self.reads_as_much(later, retest) && checks_of(then).all(repeats))
    }

    fn knows_as_much(self, retest: &CheckResult) -> bool {
        let was_unknown = |signal| self.result().unknown.contains(signal);
        self.run.node.imported.is_some() || retest.unknown.iter().all(was_unknown)
    }

    /// Counters rise and errors are logged under load, so a reading is only as good as the load
    /// before it.
    fn reads_as_much(self, later: &Run, retest: &CheckResult) -> bool {
        let is_of_a_device = later.node.assets().any(|part| part.name == retest.device);
        let mut loads =
            later.results.iter().filter(|it| !is_of_a_device || it.device == retest.device);
        self.knows_as_much(retest)
            && later.terms.xids == self.run.terms.xids
            && loads.all(|load| load.status != Some(Verdict::Inconclusive))
    }

    /// For what is found about the node as a whole, such as a missing GPU or a run with no end.
    fn is_whole_again(self, later: &Run, repeats: &dyn Fn(&Spec) -> bool) -> bool {
        let then = self.run;
        // What a check left undone is a concern of that check's, if it had parts to give results for.
        let speaks_for_itself = |check: &&Spec| {
            let mut own = then.results.iter().filter(|result| result.check == check.id);
            !self.is_failure() && own.any(|it| it.status.is_some() || !then.node.devices.is_empty())
        };
        let mut owed = checks_of(then).filter(|check| !speaks_for_itself(check)).peekable();
        // The GPU that is hidden from the later run may be the dead one.
        let hides_a_gpu =
            later.results.iter().flat_map(|it| &it.findings).any(|it| it.code == Code::GpuHidden);
        Concern::all(later).all(|concern| concern.result().check != INVENTORY)
            && !(self.is_failure() && hides_a_gpu)
            && (self.finding.layer != Some(Layer::Override)
                || expects_as_much(&later.terms, &then.terms))
            && (owed.peek().is_none() || covers_the_gpus(later, then))
            && owed.all(repeats)
    }
}

fn checks_of(run: &Run) -> impl Iterator<Item = &'static Spec> {
    run.rulebook.catalogue.checks.iter().filter(|check| run.terms.has(check.id))
}

fn covers_the_gpus(later: &Run, then: &Run) -> bool {
    let was_a_choice = then.gpus_tested() < then.node.devices.len();
    later.gpus_tested() >= if was_a_choice { then.gpus_tested() } else { later.node.devices.len() }
}

fn expects_as_much(later: &Terms, then: &Terms) -> bool {
    let value = |terms: &Terms, key: &str| {
        let last = terms.overrides.iter().rfind(|it| names::plain(&it.key) == key);
        last.map(|setting: &Setting| names::plain(&setting.value).replace('_', ""))
    };
    let keys = then.overrides.iter().map(|setting| names::plain(&setting.key));
    later.expect == then.expect
        || keys
            .filter(|key| key.starts_with("expect."))
            .all(|key| value(later, &key) == value(then, &key))
}
