//! The terms of a run: its profile, its checks, the hardware that it expects, and the site's limits.

mod limits;
pub mod pins;
mod settings;
mod shape;
pub mod site;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
pub use limits::{Limit, Limits};
use serde::{Deserialize, Serialize};
pub use settings::{MAX_FILE_BYTES, Setting};
pub use shape::Shape;

use self::pins::Pins;
use self::site::Commands;
use crate::kernel_log::policy::Responses;
use crate::names;

/// A later one does all that an earlier one does.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// Only the health readings, which are safe beside jobs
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
    /// The runs of a fleet share one.
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Arc<Pins>,
    #[serde(default, skip_serializing_if = "Commands::is_empty")]
    pub site: Commands,
    /// All else that was changed from the profile, as it was written.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rails: Option<u32>,
}

impl Terms {
    pub fn has(&self, check: &str) -> bool {
        self.checks.iter().any(|id| id == check)
    }

    /// The site's commands that this profile runs, by name.
    pub fn due_commands(&self) -> impl Iterator<Item = (&String, &site::Command)> {
        self.site.0.iter().filter(|(_, command)| command.profile <= self.profile)
    }

    /// Each key under `[build]` and `[site]`, with its value. The overrides have none of them.
    pub fn pins_and_commands(&self) -> impl Iterator<Item = (String, String)> {
        self.pins.spelled().chain(self.site.spelled())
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
                .chain(terms.pins_and_commands())
                .collect()
        };
        let (now, then) = (spell(self), spell(earlier));
        let keys = ["profile"].into_iter().chain(now.keys().chain(then.keys()).map(String::as_str));
        let key = keys.into_iter().find(|&key| now.get(key) != then.get(key))?;
        let [now, then] = [&now, &then]
            .map(|all| all.get(key).map_or("not set".into(), |value| format!("`{value}`")));
        Some(format!("`{key}` was {then}, and is now {now}"))
    }

    /// Takes the limits and pins of another plan in preference to these.
    pub fn adopt_limits(&mut self, other: &Terms) {
        self.limits.0.extend(other.limits.0.clone());
        self.xids.0.extend(other.xids.0.clone());
        if !other.pins.is_empty() {
            self.pins = other.pins.clone();
        }
        self.overrides.extend(other.overrides.iter().filter(|setting| setting.is_limit()).cloned());
    }
}

impl Profile {
    pub fn parse(text: &str) -> Result<Self> {
        names::variant("profile", text)
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.to_possible_value().ok_or(std::fmt::Error)?.get_name())
    }
}
