//! What earlier runs found and nothing has cleared, which a node's newest run must answer for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use rackqual_model::catalogue::INVENTORY;
use rackqual_model::codes::Code;
use rackqual_model::plan::Terms;
use rackqual_model::results::{Finding, Verdict};
use rackqual_model::waiver::RunId;

use super::concern::{AsThorough, Concern};
use super::identity::{self, Whereabouts, devices_in};
use super::{Run, clock, waivers};

/// A finding that stands, with what a waiver needs to know of it.
pub struct Open {
    pub journal: PathBuf,
    pub run: RunId,
    /// As its own run named it.
    pub part: String,
    pub check: &'static str,
    pub code: Code,
    pub serial: Option<String>,
    /// As the node's report names it.
    pub part_now: String,
    /// Otherwise it only leaves the node inconclusive.
    pub fails: bool,
}

/// A concern, and the finding that it has become.
type Standing<'a> = (Concern<'a>, Finding);

/// Gives each node's current run, with all that stands against the node and all that was waived.
/// `nodes` has each node's runs, the newest first, and is left with the earlier ones.
pub fn settle(nodes: &mut [Vec<Run>], as_thorough: AsThorough) -> Vec<(Run, Vec<Open>)> {
    let corrupting = corrupting_parts(nodes);
    let of_node = |runs: &Vec<Run>| {
        let alike = runs.iter().filter(|run| run.node.simulated == runs[0].node.simulated);
        let runs: Vec<&Run> = alike.collect();
        let (waived, moved_in): (Vec<_>, Vec<_>) =
            moved_in(&runs, &corrupting).into_iter().partition(|(it, _)| it.is_waived());
        let mut standing = of_its_own_runs(&runs, as_thorough);
        standing.extend(moved_in);
        let mut findings = to_tell(runs[0], &standing);
        findings.extend(clock::finding(&runs).filter(|_| runs.len() > 1));
        (findings, waivers::findings(&runs, &waived), standing.iter().map(open).collect())
    };
    let outcomes: Vec<_> = nodes.iter().map(of_node).collect();
    let current = nodes.iter_mut().map(|runs| runs.remove(0));
    let amend = |(mut run, (findings, waived, open)): (Run, (Vec<Finding>, _, _))| {
        waivers::show(&mut run, waived);
        findings.into_iter().for_each(|finding| run.add(finding));
        (run, open)
    };
    current.zip(outcomes).map(amend).collect()
}

/// Whether it has a failure that no person has waived.
pub fn has_failed(run: &Run) -> bool {
    Concern::all(run).any(|concern| concern.is_failure() && !concern.is_waived())
}

fn of_its_own_runs<'a>(runs: &[&'a Run], as_thorough: AsThorough) -> Vec<Standing<'a>> {
    let mut standing = Vec::new();
    // A finding that recurs in run after run is weighed once, which keeps a long history cheap.
    let mut weighed: BTreeMap<_, (&Terms, Finding)> = BTreeMap::new();
    for (age, &run) in runs.iter().enumerate() {
        for concern in Concern::all(run).filter(|concern| !concern.is_waived()) {
            let (result, finding, later) = (concern.result(), concern.finding, &runs[..age]);
            let serial = run.node.serial_of(&result.device);
            let key = (result.check, &result.device, finding.code, &finding.device, serial);
            if let Some((_, now)) = weighed.get(&key).filter(|(terms, _)| **terms == run.terms) {
                standing.push((concern, now.clone()));
            } else if is_back(concern, later)
                || !later.iter().any(|later| concern.is_cleared_by(later, as_thorough))
            {
                let now = if age == 0 { finding.clone() } else { carried(concern, later) };
                weighed.insert(key, (&run.terms, now.clone()));
                standing.push((concern, now));
            }
        }
    }
    standing
}

/// The newest of `later` that knows what became of the parts.
fn last_sighting<'a>(concern: Concern<'a>, later: &[&'a Run]) -> Option<&'a Run> {
    let is_known = |found| matches!(found, Whereabouts::Same(_) | Whereabouts::Replaced(_));
    let mut since = later.iter().copied().filter(|run| run.follows(concern.run));
    since.find(|run| concern.whereabouts(run).all(is_known))
}

/// Whether a part that gave wrong data is in the node, whatever took its place meanwhile.
fn is_back<'a>(concern: Concern<'a>, later: &[&'a Run]) -> bool {
    concern.is_wrong_data()
        && last_sighting(concern, later).is_some_and(|run| !concern.is_replaced_in(run))
}

fn carried<'a>(concern: Concern<'a>, later: &[&'a Run]) -> Finding {
    let (Concern { run, finding, .. }, check) = (concern, concern.result().check);
    let sighting = last_sighting(concern, later);
    let part = sighting.map_or(finding.device.clone(), |now| relabel(concern, now));
    if concern.is_failure() && sighting.is_some_and(|now| concern.is_replaced_in(now)) {
        let message =
            format!("it replaces a part that failed {check}, and has yet to pass as much");
        return Finding::new(Code::NotFinished, &part, message);
    }
    let passed = |later: &&Run| {
        concern.retest_in(later).is_some_and(|it| later.results[it].status == Some(Verdict::Pass))
    };
    let has_no_serial = concern.whereabouts(run).all(|it| matches!(it, Whereabouts::Presumed(_)));
    let why = match () {
        () if run.doubt.is_some() => "its clock was wrong, so no run is known to be later".into(),
        () if concern.is_wrong_data() && has_no_serial => {
            "wrong data stands until it is waived, since no serial number tells a new part".into()
        }
        () if concern.is_wrong_data() => {
            "wrong data stands until the part is replaced, or it is waived".into()
        }
        () if check == INVENTORY => "no later run has asked as much".into(),
        () if later.iter().any(passed) => {
            format!("{check} has passed since, but only by a looser limit or in a lighter run")
        }
        () => format!("{check} has not passed since"),
    };
    let message = format!("{} (in the run of {}; {why})", finding.message, run.node.started);
    Finding { message, device: part, ..finding.clone() }
}

/// The concern's part, as `now` names it.
fn relabel<'a>(concern: Concern<'a>, now: &'a Run) -> String {
    let part = &concern.finding.device;
    let labels: Vec<&str> = concern.whereabouts(now).filter_map(Whereabouts::label).collect();
    let unit = part.find('/').filter(|_| !concern.is_replaced_in(now));
    labels.join(":") + unit.map_or("", |start| &part[start..])
}

/// Wrong data that one part alone gave, by whether it was simulated and by that part's number.
type Corrupting<'a> = HashMap<(bool, &'a str), Vec<Concern<'a>>>;

fn corrupting_parts(nodes: &[Vec<Run>]) -> Corrupting<'_> {
    let (mut parts, shared) = (Corrupting::new(), identity::shared_serials(nodes));
    for concern in nodes.iter().flatten().flat_map(Concern::all).filter(|it| it.is_wrong_data()) {
        if let Some(number) = number_of(concern).filter(|number| !shared.contains(number)) {
            parts.entry((concern.run.node.simulated, number)).or_default().push(concern);
        }
    }
    parts
}

/// That of the one device that it names.
fn number_of(concern: Concern<'_>) -> Option<&str> {
    let [device] = Vec::from_iter(devices_in(&concern.finding.device))[..] else { return None };
    identity::number_of(concern.run.node.assets().find(|part| part.name == device)?)
}

/// Wrong data goes with its part into another node.
fn moved_in<'a>(runs: &[&'a Run], corrupting: &Corrupting<'a>) -> Vec<Standing<'a>> {
    let Some(&now) = runs.iter().find(|run| run.node.assets().next().is_some()) else {
        return Vec::new();
    };
    let numbers = now.node.assets().filter_map(identity::number_of);
    let concerns = numbers.filter_map(|number| corrupting.get(&(now.node.simulated, number)));
    let elsewhere =
        concerns.flatten().filter(|it| it.run.node.name != now.node.name && now.follows(it.run));
    let carry = |&concern: &Concern<'a>| {
        let (finding, then) = (concern.finding, &concern.run.node);
        let message = format!(
            "{} (in {}, in the run of {}; wrong data goes with the part)",
            finding.message, then.name, then.started
        );
        (concern, Finding { message, device: relabel(concern, now), ..finding.clone() })
    };
    elsewhere.map(carry).collect()
}

/// Those that the current run does not say for itself, each once.
fn to_tell(current: &Run, standing: &[Standing]) -> Vec<Finding> {
    let case = |concern: &Concern| (concern.result().check, concern.result().device.clone());
    let failed: HashSet<_> =
        standing.iter().map(|it| &it.0).filter(|it| it.is_failure()).map(case).collect();
    let (mut told, mut findings) = (BTreeSet::new(), Vec::new());
    for (concern, finding) in standing {
        let is_own = std::ptr::eq(concern.run, current);
        // A check that failed has to be run again anyway.
        let is_moot = !is_own && !concern.is_failure() && failed.contains(&case(concern));
        if !is_moot && told.insert((finding.code, &finding.device)) && !is_own {
            findings.push(finding.clone());
        }
    }
    findings
}

fn open((concern, now): &Standing) -> Open {
    Open {
        journal: concern.run.path.clone(),
        run: RunId::of(&concern.run.node),
        part: concern.finding.device.clone(),
        check: concern.result().check,
        code: concern.finding.code,
        serial: number_of(*concern).map(Into::into),
        part_now: now.device.clone(),
        fails: Verdict::of(std::slice::from_ref(now)) == Verdict::Fail,
    }
}
