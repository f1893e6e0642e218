//! What a run will do: a profile, changed by a plan file and then by the command line.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rackqual_model::baseline::Baseline;
use rackqual_model::catalogue::{Role, Scope, Spec, Subject};
use rackqual_model::fabric::discovery::Wanted;
use rackqual_model::kernel_log::policy::Responses;
use rackqual_model::plan::{Profile, Setting, Shape, Terms, pins, site};
use rackqual_model::{names, units};
use rackqual_shared::wire::HostBuffer;

use crate::nic_health::NicHealth;
use crate::parameter::timed_seconds;
use crate::registry::AnyParameter;
use crate::{Check, catalogue, entries};

const FORMAT: u32 = 1;

pub struct Plan {
    pub terms: Terms,
    /// How long a worker may be silent. `None` leaves it to the kind of node.
    pub deadline: Option<Duration>,
    /// Of the simulated node.
    pub shape: Shape,
    /// Its platform's name, or a recording's path.
    pub platform: Option<String>,
    /// Nothing is judged, so nothing is measured twice, and no progress is shown.
    pub only_measures: bool,
    pub baseline: Option<Baseline>,
    /// Every check with its parameters, chosen or not, in the catalogue's order.
    checks: Vec<Box<dyn Check>>,
    /// It chooses among the checks of `fleet fabric`, in place of those of `run`.
    is_for_fabric: bool,
}

type Setter = fn(&mut Plan, &str) -> Result<()>;

const KEYS: &[(&str, Setter)] = &[
    ("version", |_, text| check_version(text)),
    // Read before the rest, since it gives their defaults.
    ("profile", |_, text| Profile::parse(text).map(drop)),
    ("checks", Plan::choose_checks),
    ("deadline", |plan, text| {
        let deadline = units::duration(text)?;
        ensure!((1..=3600).contains(&deadline.as_secs()), "`{text}` is not from 1s to 1h");
        plan.deadline = Some(deadline);
        Ok(())
    }),
    ("duration", Plan::set_duration),
    ("simulate.shape", |plan, text| names::variant("shape", text).map(|shape| plan.shape = shape)),
    ("simulate.platform", |plan, text| {
        plan.platform = Some(text.into());
        Ok(())
    }),
    ("expect.nvlinks", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.nvlinks = Some(count))
    }),
    ("expect.dpus", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.dpus = Some(count))
    }),
    ("expect.nics", |plan, text| {
        units::count(text, 1, 64).map(|count| plan.terms.expect.nics = Some(count))
    }),
    ("expect.rails", |plan, text| {
        units::count(text, 0, 64).map(|count| plan.terms.expect.rails = Some(count))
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

/// A parameter, with the keys that set it and its check's place in the catalogue.
struct Keyed {
    key: String,
    /// Such as `dpa.exclude`.
    family_key: Option<String>,
    check: usize,
    parameter: &'static AnyParameter,
}

fn parameters() -> impl Iterator<Item = Keyed> {
    entries().enumerate().flat_map(|(check, (spec, entry))| {
        let family = spec.id.split('.').next().filter(|_| entry.answers_to_family);
        entry.parameters.iter().map(move |parameter| Keyed {
            key: format!("{}.{}", spec.id, parameter.name),
            family_key: family.map(|family| format!("{family}.{}", parameter.name)),
            check,
            parameter,
        })
    })
}

fn is_usual(check: &Spec, profile: Profile) -> bool {
    !matches!(check.scope, Scope::Cluster | Scope::Fabric)
        && match check.role {
            Role::Passive => true,
            Role::Measurement => profile != Profile::Passive || check.also_reads,
            Role::BurnIn => profile == Profile::BurnIn,
        }
}

impl Plan {
    /// A later setting wins over an earlier one.
    pub fn new(settings: &[Setting], simulated: bool) -> Result<Self> {
        Self::of(settings, simulated, false)
    }

    /// The same for `fleet fabric`. A plan's own list of checks is for the nodes, and only narrows this
    /// one if it names a check of the fabric.
    pub fn for_fabric(settings: &[Setting], simulated: bool) -> Result<Self> {
        let plan = Self::of(settings, simulated, true)?;
        ensure!(
            plan.terms.profile != Profile::Passive,
            "the fabric cannot be tested without traffic; choose another profile"
        );
        Ok(plan)
    }

    fn of(settings: &[Setting], simulated: bool, is_for_fabric: bool) -> Result<Self> {
        let profile = match settings.iter().rfind(|setting| setting.is("profile")) {
            Some(setting) => Profile::parse(&setting.value).with_context(|| setting.place())?,
            None => Profile::default(),
        };
        let usual = catalogue().checks.iter().filter(|check| match is_for_fabric {
            true => check.scope == Scope::Fabric,
            false => is_usual(check, profile),
        });
        let checks = usual.map(|check| check.id.into()).collect();
        let mut plan = Self {
            terms: Terms { profile, checks, ..Terms::default() },
            deadline: None,
            shape: Shape::default(),
            platform: None,
            only_measures: false,
            baseline: None,
            is_for_fabric,
            checks: entries().map(|(_, entry)| (entry.new)()).collect(),
        };
        for keyed in parameters() {
            let default = match profile {
                Profile::Passive | Profile::Quick => keyed.parameter.quick,
                Profile::Standard | Profile::BurnIn => keyed.parameter.standard,
            };
            plan.set(&keyed, default)?;
        }
        plan.checks.iter_mut().for_each(|check| check.adapt(profile, simulated));
        // What `duration` means depends on the checks.
        let (checks, rest): (Vec<_>, Vec<_>) =
            settings.iter().partition(|setting| setting.is("checks"));
        for setting in checks.into_iter().chain(rest) {
            plan.apply(setting).with_context(|| setting.place())?;
        }
        plan.terms.site.ensure_whole()?;
        if is_for_fabric {
            // The nodes' own runs answer for these.
            (plan.terms.pins, plan.terms.site) = Default::default();
        }
        let idle =
            plan.chosen().filter_map(|(spec, check)| Some((spec.id, check.lack(&plan.terms)?)));
        for (id, lack) in Vec::from_iter(idle) {
            plan.terms.checks.retain(|chosen| chosen != id);
            ensure!(!plan.terms.checks.is_empty(), "{id} has nothing to do, since {lack}");
        }
        Ok(plan)
    }

    fn set(&mut self, keyed: &Keyed, text: &str) -> Result<()> {
        (keyed.parameter.set)(&mut *self.checks[keyed.check], text)
    }

    fn choose_checks(&mut self, text: &str) -> Result<()> {
        let all = &catalogue().checks;
        let ids: Vec<&str> = all.iter().map(|check| check.id).collect();
        let mut chosen = names::choose("check", text, &ids)?;
        chosen.retain(|&index| (all[index].scope == Scope::Fabric) == self.is_for_fabric);
        if chosen.is_empty() {
            ensure!(
                self.is_for_fabric,
                "`{text}` is between nodes, and is run by `rackqual fleet fabric`"
            );
            return Ok(());
        }
        if self.terms.profile == Profile::Passive {
            chosen.retain(|&index| all[index].can_be_passive());
            let passive = all.iter().filter(|check| check.can_be_passive());
            let passive: Vec<&str> = passive.map(|check| check.id).collect();
            ensure!(!chosen.is_empty(), "the passive profile has only {}", passive.join(", "));
        }
        self.terms.checks = chosen.into_iter().map(|index| ids[index].to_owned()).collect();
        Ok(())
    }

    /// It is the burn-in's if there is one, and otherwise the timed checks'.
    fn set_duration(&mut self, text: &str) -> Result<()> {
        let is_the_burn_ins = |keyed: &Keyed| {
            let check = &catalogue().checks[keyed.check];
            check.role == Role::BurnIn
                && self.terms.has(check.id)
                && keyed.parameter.name == "duration"
        };
        if let Some(keyed) = parameters().find(is_the_burn_ins) {
            return self.set(&keyed, text);
        }
        let (seconds, chosen) = (timed_seconds(text)?, self.chosen().map(|it| it.0));
        let chosen: Vec<&Spec> = chosen.collect();
        self.checks.iter_mut().for_each(|check| check.take_duration(seconds, &chosen));
        Ok(())
    }

    fn apply(&mut self, setting: &Setting) -> Result<()> {
        let key = names::plain(&setting.key);
        let bare = key.strip_prefix("parameters.").unwrap_or(&key);
        let is_named = |keyed: &Keyed| {
            names::plain(&keyed.key) == bare || keyed.family_key.as_deref() == Some(bare)
        };
        if pins::is_key(&key) {
            return Arc::make_mut(&mut self.terms.pins).set(setting);
        } else if site::is_key(&key) {
            return self.terms.site.set(setting);
        }
        if let Some(glob) = key.strip_prefix("limits.") {
            self.terms.limits.set(catalogue(), glob, setting)?;
        } else if Responses::is_key(&key) {
            self.terms.xids.set(&key, &setting.value)?;
        } else if let Some((_, set)) = KEYS.iter().find(|(name, _)| *name == key) {
            set(self, &setting.value)?;
        } else if parameters().any(|keyed| is_named(&keyed)) {
            parameters().filter(is_named).try_for_each(|keyed| self.set(&keyed, &setting.value))?;
        } else {
            let prefix = if bare == key { "" } else { "parameters." };
            let mut valid: Vec<String> = KEYS.iter().map(|(name, _)| (*name).to_owned()).collect();
            valid.extend(parameters().map(|keyed| format!("{prefix}{}", keyed.key)));
            valid.extend(catalogue().metrics().map(|metric| format!("limits.{}", metric.name)));
            return Err(names::unknown("key", &setting.key, &valid));
        }
        if !["version", "profile", "checks"].contains(&key.as_str()) {
            self.terms.overrides.push(setting.clone());
        }
        Ok(())
    }

    /// The checks that the run will do.
    pub fn chosen(&self) -> impl Iterator<Item = (&'static Spec, &dyn Check)> {
        let all = catalogue().checks.iter().zip(self.checks.iter().map(|check| &**check));
        all.filter(|(spec, _)| self.terms.has(spec.id))
    }

    pub fn covers(&self, subject: Subject) -> bool {
        self.chosen().any(|(spec, _)| spec.calls_for(subject))
    }

    /// Whether a part of this kind would be tested, if the user named one.
    pub fn can_test(&self, subject: Subject) -> bool {
        !self.is_passive() && self.chosen().any(|(spec, _)| spec.subjects.contains(&subject))
    }

    /// Whether it only reads, and puts no load on anything.
    pub fn is_passive(&self) -> bool {
        self.terms.profile == Profile::Passive
            || self.chosen().all(|(spec, _)| spec.role == Role::Passive)
    }

    /// What discovery is told of the rails.
    pub fn wanted_rails(&self) -> Wanted {
        let ports = self.check::<NicHealth>().map(|check| check.ports.clone());
        Wanted { ports: ports.unwrap_or_default(), count: self.terms.expect.rails }
    }

    /// What each GPU's worker pins for the checks in this role.
    pub fn host_buffer(&self, role: Role) -> HostBuffer {
        let mut checks = self.chosen().filter(|(spec, _)| spec.role == role);
        checks.find_map(|(_, check)| check.host_buffer(self)).unwrap_or(HostBuffer::Minimal)
    }

    /// One check's parameters, whether or not it is chosen.
    pub fn check<C: Check>(&self) -> Option<&C> {
        self.checks.iter().find_map(|check| (&**check as &dyn Any).downcast_ref())
    }

    pub fn check_mut<C: Check>(&mut self) -> Option<&mut C> {
        self.checks.iter_mut().find_map(|check| (&mut **check as &mut dyn Any).downcast_mut())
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
