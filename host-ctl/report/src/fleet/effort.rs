//! Whether one plan gives a check as much to do as another.

use std::collections::BTreeSet;

use rackqual_checks::{Plan, catalogue, entries};
use rackqual_model::catalogue::{Role, Scope, Spec, Subject};
use rackqual_model::plan::{Profile, Setting, Terms};
use rackqual_model::{names, units};

/// Parameters of which more is a harder test.
const AMOUNTS: [&str; 24] = [
    "buffer",
    "cases",
    "dispatches",
    "duration",
    "fade",
    "frames",
    "keys",
    "like",
    "lookback",
    "max_rounds",
    "memory",
    "min_rounds",
    "most",
    "passes",
    "rate",
    "repeats",
    "retests",
    "rounds",
    "samples",
    "share",
    "size",
    "time",
    "trial",
    "uplink_share",
];
/// Those of which a longer list is.
const LISTS: [&str; 5] = ["loads", "senders", "sizes", "tests", "windows"];

/// A parameter that is neither an amount nor a list must be the same, or left to a profile as long.
pub fn is_as_thorough(later: &Terms, earlier: &Terms, check: &Spec) -> bool {
    if (later.profile, &later.overrides, &later.checks)
        == (earlier.profile, &earlier.overrides, &earlier.checks)
    {
        return true;
    }
    if check.also_reads && later.profile == Profile::Passive && earlier.profile != Profile::Passive
    {
        return false;
    }
    // Only a burn-in, or a time that was asked for, has the fabric try every pair.
    let every_pair = |terms: &Terms| {
        let asked =
            terms.overrides.iter().rfind(|it| it.is("duration")).and_then(|it| amount(&it.value));
        let usual = || planned_time(terms, check).and_then(|time| amount(&time));
        asked.or_else(usual).filter(|_| check.subjects.contains(&Subject::Rail))
    };
    if check.scope == Scope::Fabric && every_pair(later) < every_pair(earlier) {
        return false;
    }
    let own = entries().filter(|(spec, _)| spec.id == check.id);
    own.flat_map(|(_, entry)| &entry.parameters).all(|parameter| {
        let name = parameter.name;
        let [(now, now_set), (then, then_set)] = [later, earlier].map(|terms| {
            let usual = if is_long(terms) { parameter.standard } else { parameter.quick };
            let set = setting(terms, check, name).map(|setting| setting.value.clone());
            let is_set = set.is_some();
            let planned = || planned_time(terms, check).filter(|_| name == "duration");
            (set.or_else(planned).unwrap_or(usual.into()), is_set)
        });
        let items =
            |list: &str| BTreeSet::from_iter(list.split([',', ';', '\n']).map(names::plain));
        // Work that may end early stands in only for more of its kind, but is owed in full.
        let (now_bound, then_bound) = (units::upper_bound(&now), units::upper_bound(&then));
        let least_now = amount(now_bound.filter(|_| then_bound.is_some()).unwrap_or(&now));
        match least_now.zip(amount(then_bound.unwrap_or(&then))).filter(|_| AMOUNTS.contains(&name))
        {
            Some((now, then)) => now >= then,
            None if items(&now) == items(&then) => true,
            None if !now_set && !then_set => is_long(later),
            None if LISTS.contains(&name) => now == "*" || items(&now).is_superset(&items(&then)),
            None => name == "exclude" && !now_set,
        }
    })
}

fn is_long(terms: &Terms) -> bool {
    matches!(terms.profile, Profile::Standard | Profile::BurnIn)
}

/// The last that sets this parameter, by any of its keys.
fn setting<'a>(terms: &'a Terms, check: &Spec, name: &str) -> Option<&'a Setting> {
    let is_a_burn_in = |spec: &Spec| spec.role == Role::BurnIn && terms.has(spec.id);
    let takes_duration = is_a_burn_in(check) || !catalogue().checks.iter().any(is_a_burn_in);
    let family = check.id.split('.').next().unwrap_or_default();
    let keys = [check.id, family].map(|owner| names::plain(&format!("{owner}.{name}")));
    terms.overrides.iter().rfind(|setting| {
        let key = names::plain(&setting.key).replace("parameters.", "");
        keys.contains(&key) || key == "duration" && name == "duration" && takes_duration
    })
}

/// A burn-in's profile gives it a length of its own.
fn planned_time(terms: &Terms, check: &Spec) -> Option<String> {
    if check.role != Role::BurnIn && check.scope != Scope::Fabric {
        return None;
    }
    let settings = [("profile", &*terms.profile.to_string()), ("checks", check.id)]
        .map(|(key, value)| Setting::new(key, value, ""));
    let plan = if check.scope == Scope::Fabric { Plan::for_fabric } else { Plan::new };
    let seconds = plan(&settings, false).ok()?.chosen().find_map(|it| it.1.planned_seconds());
    Some(format!("{:.0}s", seconds?))
}

fn amount(text: &str) -> Option<f64> {
    if names::plain(text) == "unlimited" {
        return Some(f64::INFINITY);
    }
    if text.ends_with('%') {
        return units::share(text).ok();
    }
    let time = || units::duration(text).ok().map(|time| time.as_secs_f64());
    text.parse().ok().or_else(time).or_else(|| units::size(text).ok().map(|bytes| bytes as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(settings: &str) -> Terms {
        let settings = settings.split_whitespace().map(|it| Setting::from_flag(it).unwrap());
        Plan::new(&Vec::from_iter(settings), false).unwrap().terms
    }

    #[test]
    fn more_work_stands_in_for_less_and_never_the_other_way() {
        for (check, more, less) in [
            ("gpu.hbm", "", "profile=quick"),
            ("gpu.hbm", "parameters.gpu.hbm.buffer=16GiB", ""),
            ("gpu.host-copy", "", "profile=quick"),
            ("gpu.memory", "", "gpu.memory.tests=own-address"),
            ("gpu.memory", "", "gpu.memory.share=10%"),
            ("gpu.stress", "duration=1min", ""),
            ("gpu.stress", "duration=14s", ""),
            ("gpu.stress", "profile=burn-in duration=1s", "profile=quick"),
            ("gpu.units", "", "gpu.units.tests=fp32"),
            ("gpu.peer-copy", "", "gpu.peer-copy.tests=*write*"),
            ("dpa.copy", "", "dpa.exclude=3"),
            ("node.stress", "profile=burn-in", "profile=burn-in duration=23h"),
            ("fabric.rails", "", "profile=quick"),
            ("fabric.rails", "profile=burn-in", ""),
            ("fabric.rails", "profile=burn-in", "profile=burn-in duration=1h"),
            ("fabric.rails", "", "fabric.rails.uplink_share=40%"),
            ("node.stress", "profile=burn-in", "checks=node.stress"),
            ("node.stress", "profile=burn-in duration=2days", "profile=burn-in"),
        ] {
            let (check, more, less) = (catalogue().check(check).unwrap(), terms(more), terms(less));
            let both = [(&more, &less), (&less, &more)].map(|(a, b)| is_as_thorough(a, b, check));
            assert_eq!(
                both,
                [true, false],
                "{} {:?} {:?}",
                check.id,
                more.overrides,
                less.overrides
            );
        }
    }

    #[test]
    fn every_longer_profile_stands_in_for_a_shorter_one() {
        for check in &catalogue().checks {
            for (more, less) in
                [("standard", "quick"), ("burn-in", "standard"), ("quick", "passive")]
            {
                let [more, less] = [more, less].map(|it| terms(&format!("profile={it}")));
                assert!(is_as_thorough(&more, &less, check), "{} {}", check.id, more.profile);
            }
        }
    }
}
