//! Passive readings, and what a run's worth of them comes to.

use std::collections::BTreeMap;

use rackqual_shared::wire::{Failure, Sign};
use serde::{Deserialize, Serialize};

use super::Track;
use super::watch::Followed;
use crate::kernel_log::{KernelLine, KernelLog};

/// By owner, which is a PCI address, a port's name or `node`, and then by name.
pub type ByOwner<T> = BTreeMap<String, BTreeMap<String, T>>;

/// All that could be read of a GPU and its path, or of the rest of the `node`, at one time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub device: String,
    pub numbers: ByOwner<u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: ByOwner<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<KernelLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Reading {
    /// Takes a number or a fact. The kernel's lines go through a `Collector`.
    pub fn add(&mut self, sign: &Sign) {
        match sign {
            Sign::Number { owner, name, value } => {
                self.numbers.entry(owner.to_string()).or_default().insert(name.to_string(), *value);
            }
            Sign::Fact { owner, name, text } => {
                let facts = self.facts.entry(owner.to_string()).or_default();
                facts.insert(name.to_string(), text.to_string());
            }
            Sign::Line { .. } => {}
        }
    }
}

/// All the readings of one device, folded together.
#[derive(Default)]
pub struct Digest {
    pub readings: u32,
    /// Whether the last of them came after all the run's work.
    pub is_fresh: bool,
    pub tracks: ByOwner<Track>,
    /// As first read.
    pub facts: ByOwner<String>,
    pub log: KernelLog,
    pub failure: Option<Failure>,
    /// The node has restarted since the last reading.
    pub restarted: bool,
    /// Seconds, from one reading to the next.
    pub longest_gap: f64,
    last_at: Option<f64>,
    /// Under `watch`.
    earlier: Option<Followed>,
}

/// A fact that tells an owner from the one that had its name before.
pub const SERIAL: &str = "serial";
/// The name of the sensor by which an owner is known. A sensor may miss a reading now and then.
pub const SENSED_BY: &str = "sensor";

impl Digest {
    /// As an earlier reading of `watch` left it, `at` seconds into this journal.
    pub(super) fn recalling(earlier: &Followed, at: f64) -> Self {
        let recall = |numbers: &BTreeMap<String, u64>| {
            numbers.iter().map(|(name, &it)| (name.clone(), Track::recalled(it, -at))).collect()
        };
        Self {
            readings: earlier.readings,
            tracks: earlier.numbers.iter().map(|(owner, it)| (owner.clone(), recall(it))).collect(),
            last_at: (earlier.readings > 0).then_some(at),
            earlier: Some(earlier.clone()),
            ..Self::default()
        }
    }

    /// An old number must not stand in for one that could not be read. `false` if nothing is left.
    pub(super) fn drop_what_was_only_recalled(&mut self) -> bool {
        let Some(earlier) = &self.earlier else { return true };
        self.tracks.values_mut().for_each(|tracks| tracks.retain(|_, it| !it.is_recalled));
        self.tracks.retain(|_, tracks| !tracks.is_empty());
        !self.tracks.is_empty() || self.is_fresh || self.readings > earlier.readings
    }

    /// As if its last reading were its only one, and the kernel had logged nothing.
    pub fn states_only(&self) -> Self {
        let alone = |tracks: &BTreeMap<String, Track>| {
            tracks.iter().map(|(name, it)| (name.clone(), Track::new(it.after))).collect()
        };
        Self {
            readings: 1,
            is_fresh: self.is_fresh,
            tracks: self.tracks.iter().map(|(owner, it)| (owner.clone(), alone(it))).collect(),
            facts: self.facts.clone(),
            failure: self.failure.clone(),
            ..Self::default()
        }
    }

    pub fn serial_of(&self, owner: &str) -> Option<&str> {
        self.fact(owner, SERIAL)
    }

    pub fn fact(&self, owner: &str, name: &str) -> Option<&str> {
        Some(self.facts.get(owner)?.get(name)?)
    }

    pub fn take(&mut self, at: f64, reading: Reading) {
        self.longest_gap = self.longest_gap.max(at - self.last_at.replace(at).unwrap_or(at));
        self.take_contents(reading);
        (self.readings, self.is_fresh, self.restarted) =
            (self.readings.saturating_add(1), true, false);
    }

    /// Follows the numbers that another check's observation gives. They do not count as a reading.
    pub fn take_signs(&mut self, signs: &[Sign]) {
        let mut reading = Reading::default();
        signs.iter().for_each(|sign| reading.add(sign));
        self.take_contents(reading);
    }

    fn take_contents(&mut self, reading: Reading) {
        for (owner, numbers) in reading.numbers {
            let serials = self.earlier.as_ref().and_then(|it| it.serials.get(&owner));
            let serials = serials.zip(reading.facts.get(&owner).and_then(|it| it.get(SERIAL)));
            let rises = self.earlier.as_ref().map(|it| it.rises.get(&owner));
            let tracks = self.tracks.entry(owner).or_default();
            if serials.is_some_and(|(then, now)| then != now) {
                tracks.retain(|_, track| !track.is_recalled);
            }
            for (name, value) in numbers {
                let earlier_rises = rises.map(|counters| {
                    let all = counters.and_then(|it| it.get(&name)).into_iter().flatten();
                    all.fold(0, |sum: u64, &(_, rise)| sum.saturating_add(rise))
                });
                let track = tracks.entry(name).and_modify(|it| it.follow(value, self.restarted));
                track.or_insert(Track::new(value)).earlier_rises = earlier_rises;
            }
        }
        for (owner, facts) in reading.facts {
            let known = self.facts.entry(owner).or_default();
            for (name, text) in facts {
                known.entry(name).or_insert(text);
            }
        }
        for line in reading.lines {
            self.log.add(line);
        }
        self.failure = self.failure.take().or(reading.failure);
    }

    pub fn track(&self, owner: &str, name: &str) -> Option<Track> {
        self.tracks.get(owner)?.get(name).copied()
    }
}
