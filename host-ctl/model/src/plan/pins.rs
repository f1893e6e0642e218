//! What a plan says that a node's build must be, under `[build.PART]`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rackqual_shared::linux::pci_address;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Setting;
use crate::build::{self, FIELDS, PCI, SLOTS};
use crate::{names, units};

pub(super) const BETWEEN_CHOICES: &str = " | ";
const LONGEST_VALUE: usize = 2000;

/// By the part, or the kind of part, and then by the name of the fact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pins(pub BTreeMap<String, BTreeMap<String, Pin>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    pub value: String,
    pub source: String,
}

pub fn is_key(key: &str) -> bool {
    names::plain(key).split('.').next() == Some("build")
}

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, setting: &Setting) -> Result<()> {
        const FORM: &str = "a pin names a part and a fact, as build.gpu.vbios does";
        let key = names::plain(&setting.key);
        let Some((_, rest)) = key.split_once('.') else {
            ensure!(units::switch(&setting.value).is_ok_and(|is_on| !is_on), FORM);
            self.0.clear();
            return Ok(());
        };
        let (part, name) = rest.split_once('.').context(FORM)?;
        let name = if part == PCI {
            pci_address(name).with_context(|| format!("`{name}` is no PCI address"))?
        } else if part == SLOTS {
            build::tidy(setting.key.splitn(3, '.').last().unwrap_or(name))
        } else {
            let kind = build::kind_of(part);
            let is_known =
                build::field(part, name).is_some() && (kind == part || build::is_numbered(part));
            let all = FIELDS.iter().map(|field| format!("build.{}.{}", field.kind, field.name));
            ensure!(is_known, names::unknown("key", &setting.key, &Vec::from_iter(all)));
            name.into()
        };
        let value = build::tidy(&setting.value);
        ensure!(
            (1..=LONGEST_VALUE).contains(&value.len()),
            "a pinned value is 1 to {LONGEST_VALUE} bytes"
        );
        let pin = Pin { value, source: setting.source.clone() };
        self.0.entry(part.into()).or_default().insert(name, pin);
        Ok(())
    }

    /// One on the part itself wins over one on its kind.
    pub fn on(&self, part: &str, name: &str) -> Option<&Pin> {
        [part, build::kind_of(part)].into_iter().find_map(|owner| self.0.get(owner)?.get(name))
    }

    /// Each with its part or kind, and its name.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str, &Pin)> {
        self.0
            .iter()
            .flat_map(|(part, pins)| pins.iter().map(move |(name, pin)| (&**part, &**name, pin)))
    }

    /// Each key with its value, to tell one plan from another.
    pub(super) fn spelled(&self) -> impl Iterator<Item = (String, String)> {
        self.all().map(|(part, name, pin)| (format!("build.{part}.{name}"), pin.value.clone()))
    }
}

impl Pin {
    /// It asks nothing, not even that the fact be known.
    pub fn allows_anything(&self) -> bool {
        self.value == "*"
    }

    pub fn allows(&self, found: &str) -> bool {
        let is_met = |choice: &str| match (found, units::switch(choice)) {
            ("on" | "off", Ok(is_on)) => is_on == (found == "on"),
            _ => WildMatch::new_case_insensitive(choice).matches(found),
        };
        self.value == found || self.value.split('|').map(str::trim).any(is_met)
    }
}
