//! A node's build against its plan's pins, and like parts against each other.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_model::build::{Build, COUNTS, PCI, SLOTS, Use, field, kind_of};
use rackqual_model::codes::Code;
use rackqual_model::journal::History;
use rackqual_model::machine::NODE;
use rackqual_model::names;
use rackqual_model::plan::pins::{Pin, Pins};
use rackqual_model::results::{Finding, Layer};

use crate::fleet::Run;

const ABSENT: &str = "absent";

/// A pin that is not known to be met.
struct Miss<'a> {
    part: &'a str,
    name: &'a str,
    pin: &'a Pin,
    found: Found<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Found<'a> {
    Value(&'a str),
    Unread,
    /// The run was not given the part.
    NotUnderTest,
}

fn count_of(kind: &str) -> Option<&'static str> {
    COUNTS.iter().find(|row| row.0 == kind).map(|row| row.1)
}

fn look_up<'a>(build: &'a Build, part: &str, name: &str) -> Found<'a> {
    let (kind, is_there) = (kind_of(part), build.0.contains_key(part));
    let is_counted = count_of(kind).is_some_and(|count| build.get(NODE, count).is_some());
    match build.get(part, name) {
        Some(value) => Found::Value(value),
        None if is_counted && (!is_there || [PCI, SLOTS].contains(&part)) => Found::Value(ABSENT),
        None if is_there || count_of(kind).is_some() => Found::Unread,
        // Whether every GPU, rail and DPU is there is judged by [expect].
        None if kind == "dpu" || !build.parts_of(kind).is_empty() => Found::NotUnderTest,
        None => Found::Unread,
    }
}

fn misses<'a>(pins: &'a Pins, build: &'a Build) -> Vec<Miss<'a>> {
    // When a part has gone, those after it take other labels, and only the lists can name it.
    let has_shifted = |kind| {
        let count = count_of(kind).and_then(|it| pins.on(NODE, it).zip(build.get(NODE, it)));
        count.is_some_and(|(pin, found)| !pin.allows(found))
    };
    let mut all = Vec::new();
    for (owner, name, pin) in pins.all().filter(|(.., pin)| !pin.allows_anything()) {
        let mut parts = build.parts_of(owner);
        if kind_of(owner) != owner && has_shifted(kind_of(owner)) {
            continue;
        } else if parts.is_empty() {
            parts.push(owner);
        }
        for part in parts.into_iter().filter(|part| pins.on(part, name) == Some(pin)) {
            match look_up(build, part, name) {
                Found::Value(value) if pin.allows(value) => {}
                found => all.push(Miss { part, name, pin, found }),
            }
        }
    }
    all
}

impl Miss<'_> {
    /// What is in a list is blamed by its label, if it has one.
    fn blamed(&self, build: &Build) -> String {
        let labelled = |fact| {
            let is_there = |it: &&str| names::plain(it) == names::plain(self.name);
            build.0.keys().find(|part| build.get(part, fact).filter(is_there).is_some())
        };
        match self.part {
            PCI | SLOTS if self.found == Found::Unread => NODE,
            PCI => labelled("address").map_or(self.name, |part| part),
            SLOTS => labelled("slot").map_or(NODE, |part| part),
            part if build.0.contains_key(part) || kind_of(part) != part => part,
            _ => NODE,
        }
        .into()
    }

    fn subject(&self, blamed: &str) -> String {
        match self.part {
            PCI | SLOTS if self.found == Found::Unread => format!("[build.{}]", self.part),
            PCI => format!("the device at {}", self.name),
            SLOTS => format!("slot {}", self.name),
            part if part != blamed => format!("{part}.{}", self.name),
            _ => self.name.into(),
        }
    }
}

/// One finding for each part, since a report shows one of each code.
fn by_part(code: Code, build: &Build, clauses: Vec<(String, String)>) -> Vec<Finding> {
    let mut parts: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (part, clause) in clauses {
        let own = parts.entry((kind_of(&part).to_owned(), part.len(), part)).or_default();
        own.extend(Some(clause).filter(|clause| !own.contains(clause)));
    }
    let finding = |((.., part), clauses): ((_, _, String), Vec<String>)| {
        let place = build.place_of(&part).map(|place| format!("at {place}, ")).unwrap_or_default();
        Finding::new(code, &part, place + &clauses.join("; "))
    };
    parts.into_iter().map(finding).collect()
}

fn reads_it_all(history: &History) -> bool {
    history.checks.iter().any(|check| check.reads_the_build())
}

/// A pin that a run was not asked to read is left to `unchecked`.
pub fn against_the_plan(history: &History, build: &Build) -> Vec<Finding> {
    let (mut wrong, mut unread) = (Vec::new(), Vec::new());
    for miss in misses(&history.header.plan.pins, build) {
        let (blamed, Pin { value, source }) = (miss.blamed(build), miss.pin);
        let subject = miss.subject(&blamed);
        match miss.found {
            Found::Value(found) => {
                wrong.push((blamed, format!("{subject} is {found}, expected {value} ({source})")));
            }
            Found::Unread if reads_it_all(history) => {
                unread.push((blamed, format!("{subject} is pinned, and could not be read")));
            }
            _ => {}
        }
    }
    unread.retain(|(part, _)| part == NODE || wrong.iter().all(|(other, _)| other != part));
    let all = [(Code::BuildWrong, wrong), (Code::BuildUnread, unread)];
    let findings = all.into_iter().flat_map(|(code, clauses)| by_part(code, build, clauses));
    findings.map(|finding| finding.by(Layer::Override)).collect()
}

/// What a run with no check of the build can still tell from its inventory.
pub(crate) fn without_its_check(history: &History, build: &Build) -> Vec<Finding> {
    let is_judged = reads_it_all(history) || history.header.imported.is_some();
    if is_judged { Vec::new() } else { against_the_plan(history, build) }
}

/// The plan's tables that have a pin which this run had no way to judge.
pub(crate) fn unchecked(history: &History, build: &Build) -> BTreeSet<String> {
    let is_open = |miss: &&Miss| match miss.found {
        Found::Value(_) => false,
        Found::Unread => !reads_it_all(history),
        Found::NotUnderTest => true,
    };
    let all = misses(&history.header.plan.pins, build);
    let open = all.iter().filter(is_open).filter(|_| history.header.imported.is_none());
    open.map(|miss| format!("[build.{}]", kind_of(miss.part))).collect()
}

/// Each fact that was wrong must now be as it was pinned, or have changed to what a later plan pins.
pub(crate) fn is_mended(part: &str, then: &Run, later: &Run) -> bool {
    let all = misses(&then.terms.pins, &then.node.build);
    let is_wrong = |miss: &&Miss| matches!(miss.found, Found::Value(_));
    all.iter().filter(is_wrong).filter(|miss| miss.blamed(&then.node.build) == part).all(|miss| {
        let mut parts = later.node.build.parts_of(miss.part);
        parts.extend(parts.is_empty().then_some(miss.part));
        parts.into_iter().all(|part| {
            let found = look_up(&later.node.build, part, miss.name);
            let Found::Value(now) = found else { return false };
            let is_pinned_anew =
                later.terms.pins.on(part, miss.name).is_some_and(|it| it.allows(now));
            miss.pin.allows(now) || is_pinned_anew && found != miss.found
        })
    })
}

/// A kind of part, its model and its board, and one of its facts. One chip serves boards of several uses.
type Likeness<'a> = (&'a str, [Option<&'a str>; 2], &'a str);

/// Each fact in which a part should be as its like are, with the part and its value.
fn compared(build: &Build) -> impl Iterator<Item = (Likeness<'_>, &str, &str)> {
    build.0.iter().flat_map(|(part, facts)| {
        let model = ["model", "psid"].map(|name| facts.get(name).map(String::as_str));
        let kind = kind_of(part);
        let own = facts
            .iter()
            .filter(|(name, _)| field(part, name).is_some_and(|it| it.usage == Use::Compared));
        own.map(move |(name, value)| ((kind, model, &**name), &**part, &**value))
    })
}

/// How many parts have each value.
#[derive(Default)]
pub struct Census<'a>(BTreeMap<Likeness<'a>, BTreeMap<&'a str, usize>>);

impl<'a> Census<'a> {
    /// As the build of this many nodes.
    pub fn count(&mut self, build: &'a Build, nodes: usize) {
        for (likeness, _, value) in compared(build) {
            *self.0.entry(likeness).or_default().entry(value).or_default() += nodes;
        }
    }

    /// The parts that differ from most of their like. A pinned fact is the plan's to judge.
    pub fn odd_parts(&self, build: &Build, pins: &Pins, among: &str) -> Vec<Finding> {
        // Of two values that are as common, the higher is likely the newer.
        let numbers = |value: &str| -> Vec<u64> {
            value.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
        };
        let odd = |(likeness, part, value): (Likeness, &str, &str)| {
            let (counts, name) = (self.0.get(&likeness).filter(|it| it.len() > 1)?, likeness.2);
            let (usual, count) =
                counts.iter().max_by_key(|&(value, count)| (count, numbers(value)))?;
            let (all, like) =
                (counts.values().sum::<usize>(), if part == NODE { "nodes" } else { "parts" });
            let clause =
                format!("{name} is {value}, and {usual} on {count} of {all} like {like}{among}");
            (*usual != value && pins.on(part, name).is_none()).then(|| (part.into(), clause))
        };
        let findings =
            by_part(Code::BuildDiffers, build, compared(build).filter_map(odd).collect());
        findings.into_iter().map(|finding| finding.by(Layer::Peers)).collect()
    }
}
