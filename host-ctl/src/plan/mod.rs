//! What a run will do: a profile, changed by a plan file and then by the command line.

mod limits;
mod select;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
pub use limits::{Limit, Limits};
use rackqual_shared::wire::jobs;
pub use select::select_gpus;
use serde::{Deserialize, Serialize};
pub use settings::Setting;

use crate::catalogue::xids::Responses;
use crate::catalogue::{
    self, CHECKS, Check, FABRIC_COPY, NODE_HEALTH, NODE_STRESS, Parameter, Parameters, Subject,
};
use crate::run::Task;
use crate::sim::Shape;
use crate::{names, units};

const FORMAT: u32 = 1;
const SIMULATED_TIME_SCALE: f64 = 0.02;
const SIMULATED_REPEATS: u32 = 2;
const SIMULATED_ARM_BYTES: u64 = 16 << 20;
const BURN_IN_SECONDS: f64 = 24.0 * 3600.0;
/// A check's seconds, until it is given its own or its share of `duration`.
const UNSET: f64 = 0.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// Only node.health, which is safe beside jobs
    Passive,
    /// Every check, briefly
    Quick,
    /// More samples, and most of the memory tests
    #[default]
    Standard,
    /// Standard, and then hours of load on everything
    BurnIn,
}

/// The part of a plan that the judge needs, and that a journal therefore keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub profile: Profile,
    pub checks: Vec<String>,
    pub expect: Expect,
    pub limits: Limits,
    #[serde(default)]
    pub xids: Responses,
    /// Everything that was changed from the profile, as it was written.
    pub overrides: Vec<Setting>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expect {
    pub gpus: Option<u32>,
    pub model: Option<String>,
    pub memory_bytes: Option<u64>,
    pub sms: Option<u32>,
    pub pcie_generation: Option<u8>,
    pub pcie_width: Option<u8>,
    pub dpus: Option<u32>,
    pub dpa_units: Option<u32>,
    pub nics: Option<u32>,
    pub nvlinks: Option<u32>,
}

pub struct Plan {
    pub terms: Terms,
    pub parameters: Parameters,
    /// How long a worker may be silent. `None` leaves it to the kind of node.
    pub deadline: Option<Duration>,
    /// Of the simulated node.
    pub shape: Shape,
    /// Of all the timed checks on one device, in seconds.
    duration: f64,
}

type Setter = fn(&mut Plan, &str) -> Result<()>;

const KEYS: &[(&str, Setter)] = &[
    ("version", |_, text| check_version(text)),
    // Read before the rest, since it gives their defaults.
    ("profile", |_, text| parse_profile(text).map(drop)),
    ("checks", |plan, text| {
        let ids = CHECKS.each_ref().map(|check| check.id);
        let mut chosen = names::choose("check", text, &ids)?;
        if plan.terms.profile == Profile::Passive {
            chosen.retain(|&index| ids[index] == NODE_HEALTH);
            ensure!(!chosen.is_empty(), "the passive profile has only {NODE_HEALTH}");
        }
        plan.terms.checks = chosen.into_iter().map(|index| ids[index].to_owned()).collect();
        Ok(())
    }),
    ("deadline", |plan, text| {
        let deadline = units::duration(text)?;
        ensure!((1..=3600).contains(&deadline.as_secs()), "`{text}` is not from 1s to 1h");
        plan.deadline = Some(deadline);
        Ok(())
    }),
    ("duration", |plan, text| {
        if plan.terms.has(NODE_STRESS) {
            return catalogue::burn_in_seconds(text)
                .map(|seconds| plan.parameters.burn_in.seconds = seconds);
        }
        plan.duration = catalogue::timed_seconds(text)?;
        plan.parameters.stress.seconds = plan.duration;
        plan.parameters.send.frames.seconds = plan.duration;
        (plan.parameters.dpa_copy.seconds, plan.parameters.dpa_compute.seconds) = (UNSET, UNSET);
        Ok(())
    }),
    ("simulate.shape", |plan, text| Shape::parse(text).map(|shape| plan.shape = shape)),
    ("expect.nvlinks", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.nvlinks = Some(count))
    }),
    ("expect.dpus", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.dpus = Some(count))
    }),
    ("expect.nics", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.nics = Some(count))
    }),
    ("expect.dpa_units", |plan, text| {
        units::count(text, 1, 1024).map(|count| plan.terms.expect.dpa_units = Some(count))
    }),
    ("expect.gpus", |plan, text| {
        units::count(text, 1, 1024).map(|count| plan.terms.expect.gpus = Some(count))
    }),
    ("expect.model", |plan, text| {
        ensure!(!text.is_empty(), "the model is empty");
        plan.terms.expect.model = Some(text.to_owned());
        Ok(())
    }),
    ("expect.memory", |plan, text| {
        let bytes = units::size(text)?;
        ensure!(bytes >= 1 << 20, "`{text}` needs its unit, such as 80 GB");
        plan.terms.expect.memory_bytes = Some(bytes);
        Ok(())
    }),
    ("expect.sms", |plan, text| {
        units::count(text, 1, 1024).map(|count| plan.terms.expect.sms = Some(count))
    }),
    ("expect.pcie_generation", |plan, text| {
        let number = text.to_lowercase().replace("gen", "");
        let generation = units::count(number.trim().trim_end_matches(".0"), 1, 7)?;
        plan.terms.expect.pcie_generation = Some(generation.try_into()?);
        Ok(())
    }),
    ("expect.pcie_width", |plan, text| {
        plan.terms.expect.pcie_width =
            Some(units::count(text.trim_start_matches(['x', 'X']), 1, 32)?.try_into()?);
        Ok(())
    }),
];

impl Plan {
    /// A later setting wins over an earlier one.
    pub fn new(settings: &[Setting], simulated: bool) -> Result<Self> {
        let profile = match settings.iter().rfind(|setting| setting.is("profile")) {
            Some(setting) => parse_profile(&setting.value).with_context(|| setting.place())?,
            None => Profile::default(),
        };
        let is_usual = |id: &&str| match profile {
            Profile::Passive => *id == NODE_HEALTH,
            Profile::Quick | Profile::Standard => ![NODE_STRESS, FABRIC_COPY].contains(id),
            Profile::BurnIn => *id != FABRIC_COPY,
        };
        let checks = CHECKS.iter().map(|check| check.id).filter(is_usual).map(Into::into).collect();
        let terms = Terms { profile, checks, ..Terms::default() };
        let mut plan = Self {
            terms,
            parameters: Parameters::default(),
            deadline: None,
            shape: Shape::default(),
            duration: UNSET,
        };
        for (_, parameter) in parameters() {
            (parameter.set)(&mut plan.parameters, parameter.default(profile))?;
        }
        if profile == Profile::BurnIn {
            plan.parameters.burn_in.seconds = BURN_IN_SECONDS;
        }
        if simulated {
            plan.parameters.arm_memory.bytes = SIMULATED_ARM_BYTES;
            plan.parameters.dpa_copy.seconds *= SIMULATED_TIME_SCALE;
            plan.parameters.dpa_compute.seconds *= SIMULATED_TIME_SCALE;
            let Parameters { send, puts, writes, .. } = &mut plan.parameters;
            send.frames.seconds *= SIMULATED_TIME_SCALE;
            (puts.sweep.repeats, writes.sweep.repeats) = (SIMULATED_REPEATS, SIMULATED_REPEATS);
            let Parameters { peer_copy, multicast, fabric, .. } = &mut plan.parameters;
            for choice in [peer_copy, multicast, fabric] {
                choice.sampling.samples = 1;
            }
        }
        // What `duration` means depends on the checks.
        let (checks, rest): (Vec<_>, Vec<_>) =
            settings.iter().partition(|setting| setting.is("checks"));
        for setting in checks.into_iter().chain(rest) {
            plan.apply(setting).with_context(|| setting.place())?;
        }
        plan.share_duration();
        Ok(plan)
    }

    fn share_duration(&mut self) {
        let timed = self.terms.checks.iter().filter(|id| id.starts_with("dpa.")).count();
        let each = (self.duration / timed.max(1) as f64).max(*jobs::Dpa::SECONDS.start());
        for job in [&mut self.parameters.dpa_copy, &mut self.parameters.dpa_compute] {
            if job.seconds == UNSET {
                job.seconds = each;
            }
        }
    }

    fn apply(&mut self, setting: &Setting) -> Result<()> {
        let key = names::plain(&setting.key);
        let bare = key.strip_prefix("parameters.").unwrap_or(&key);
        // `dpa.exclude` is that parameter of every `dpa.` check, and so for `net.`.
        let is_named = |name: &str| {
            let family = name
                .split_once('.')
                .zip(name.rsplit_once('.'))
                .map(|(head, tail)| format!("{}.{}", head.0, tail.1));
            names::plain(name) == bare
                || ["dpa.", "net."].iter().any(|head| name.starts_with(head))
                    && family.as_deref() == Some(bare)
        };
        if let Some(glob) = key.strip_prefix("limits.") {
            self.terms.limits.set(glob, setting)?;
        } else if Responses::is_key(&key) {
            self.terms.xids.set(&key, &setting.value)?;
        } else if let Some((_, set)) = KEYS.iter().find(|(name, _)| *name == key) {
            set(self, &setting.value)?;
        } else if parameters().any(|(name, _)| is_named(&name)) {
            for (_, parameter) in parameters().filter(|(name, _)| is_named(name)) {
                (parameter.set)(&mut self.parameters, &setting.value)?;
            }
        } else {
            let prefix = if bare == key { "" } else { "parameters." };
            let mut valid: Vec<String> = KEYS.iter().map(|(name, _)| (*name).to_owned()).collect();
            valid.extend(parameters().map(|(name, _)| format!("{prefix}{name}")));
            valid.extend(limits::names().iter().map(|name| format!("limits.{name}")));
            return Err(names::unknown("key", &setting.key, &valid));
        }
        if !["version", "profile", "checks"].contains(&key.as_str()) {
            self.terms.overrides.push(setting.clone());
        }
        Ok(())
    }

    /// Then nothing is judged, so nothing is measured twice, and no progress is shown.
    pub fn only_measures(&self) -> bool {
        self.parameters.bandwidth.is_some()
    }

    pub fn tasks(&self, check: &'static Check, attempt: u32) -> impl Iterator<Item = Task> + use<> {
        (check.work)(&self.parameters).into_iter().map(move |work| Task { check, work, attempt })
    }
}

impl Terms {
    pub fn checks_on(&self, subject: Subject) -> impl Iterator<Item = &'static Check> {
        CHECKS.iter().filter(move |check| check.subjects.contains(&subject) && self.has(check.id))
    }

    pub fn has(&self, check: &str) -> bool {
        self.checks.iter().any(|id| id == check)
    }

    /// Whether it only reads, and puts no load on anything.
    pub fn is_passive(&self) -> bool {
        self.checks == [NODE_HEALTH]
    }

    /// The first way in which these differ from an `earlier` run's, wherever each was written.
    pub fn change_from(&self, earlier: &Terms) -> Option<String> {
        let spell = |terms: &Terms| -> BTreeMap<String, String> {
            let own = [
                ("profile".into(), terms.profile.to_string()),
                ("checks".into(), terms.checks.join(",")),
            ];
            let key = |setting: &Setting| names::plain(&setting.key).replace("parameters.", "");
            terms
                .overrides
                .iter()
                .map(|setting| (key(setting), setting.value.clone()))
                .chain(own)
                .collect()
        };
        let (now, then) = (spell(self), spell(earlier));
        let keys = ["profile"].into_iter().chain(now.keys().chain(then.keys()).map(String::as_str));
        let key = keys.into_iter().find(|&key| now.get(key) != then.get(key))?;
        let [now, then] = [&now, &then]
            .map(|all| all.get(key).map_or("not set".into(), |value| format!("`{value}`")));
        Some(format!("`{key}` was {then}, and is now {now}"))
    }

    pub fn covers(&self, subject: Subject) -> bool {
        self.checks_on(subject).next().is_some()
    }

    /// Takes the limits of another plan in preference to these.
    pub fn adopt_limits(&mut self, other: &Terms) {
        self.limits.0.extend(other.limits.0.clone());
        self.xids.0.extend(other.xids.0.clone());
        self.overrides.extend(other.overrides.iter().filter(|setting| setting.is_limit()).cloned());
    }
}

impl Parameter {
    pub fn default(&self, profile: Profile) -> &'static str {
        match profile {
            Profile::Passive | Profile::Quick => self.quick,
            Profile::Standard | Profile::BurnIn => self.standard,
        }
    }
}

fn parameters() -> impl Iterator<Item = (String, &'static Parameter)> {
    CHECKS.iter().flat_map(|check| {
        check
            .parameters
            .iter()
            .map(|parameter| (format!("{}.{}", check.id, parameter.name), parameter))
    })
}

fn parse_profile(text: &str) -> Result<Profile> {
    let all = Profile::value_variants();
    let names: Vec<String> = all.iter().map(Profile::to_string).collect();
    Ok(all[names::position("profile", text, &names)?])
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.to_possible_value().ok_or(std::fmt::Error)?.get_name())
    }
}

fn check_version(text: &str) -> Result<()> {
    let version = units::count(text, 1, u32::MAX)?;
    ensure!(
        version <= FORMAT,
        "this plan is version {version}; this rackqual reads up to {FORMAT}"
    );
    Ok(())
}
