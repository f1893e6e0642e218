//! What `rackqual watch` hands from one reading to the next. Each reading's journal begins with it, so
//! that journal alone gives the reading's verdict.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Digest;
use super::health::ByOwner;
use crate::codes::{Code, Effect};
use crate::waiver::Waiver;

pub const FORMAT: u32 = 1;
/// After a node's name, it names the folder of its earlier readings, which are not runs to be judged.
pub const RECORDS_SUFFIX: &str = ".watch-records";
/// How long a rise or an event counts, in watched seconds.
pub(super) const DAY: f64 = 86_400.0;
/// The rises of one counter within an hour are kept as one.
const HOUR: f64 = 3600.0;
/// A restart is the remedy that these ask for.
const MENDED_BY_A_RESTART: [Code; 3] = [Code::XidError, Code::RecoveryNeeded, Code::RemapPending];
/// A link or the cooling may be mended with no new serial number, and then shows that by a clean day.
const MENDED_BY_A_CLEAN_DAY: [Code; 9] = [
    Code::PortFlaps,
    Code::PortErrors,
    Code::CableDegraded,
    Code::PcieReplays,
    Code::LinkNarrow,
    Code::NvlinkDown,
    Code::Overheating,
    Code::ThermalThrottle,
    Code::PowerBrake,
];

/// Whether an event of this code stands however long the node is well afterwards.
pub fn outlasts_a_day(code: Code) -> bool {
    code.effect() == Effect::Fail && !MENDED_BY_A_CLEAN_DAY.contains(&code)
}

fn is_usual<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recollection {
    pub rackqual_watch: u32,
    /// When the first reading was taken. RFC 3339, in UTC.
    pub since: String,
    /// This one included.
    pub readings: u64,
    /// The seconds that have lain between two readings of one boot. Everything ages by this clock, so
    /// neither a wrong date nor time spent switched off clears a failure.
    pub watched: f64,
    pub boot: Option<String>,
    pub uptime: f64,
    pub devices: BTreeMap<String, Followed>,
    pub parts: Vec<KnownPart>,
    pub sightings: Vec<Sighting>,
    pub totals: Vec<Total>,
    /// For each part, when the last reading that was waived for it began, in seconds since 1970.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub waived: BTreeMap<String, f64>,
    /// The reading is being judged again, to tell its states from its events.
    #[serde(skip)]
    pub asks_only_for_states: bool,
}

/// The numbers of a GPU, a rail or the rest of the node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Followed {
    /// In this boot.
    pub readings: u32,
    pub read_at: f64,
    pub numbers: ByOwner<u64>,
    /// By owner.
    pub serials: BTreeMap<String, String>,
    /// Those of the last day, each after its time.
    pub rises: ByOwner<Vec<(f64, u64)>>,
    /// The owner and name of each number that is kept from before the last reading.
    #[serde(skip)]
    pub unread: BTreeSet<(String, String)>,
}

/// Something that the node has had.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KnownPart {
    pub name: String,
    /// Such as `gpu` or `fan`.
    pub kind: String,
    /// Its PCI address, or the name that the kernel or the BMC gives it.
    pub place: String,
    pub serial: Option<String>,
    pub last_seen: String,
    /// An RDMA device's PCI function.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub address: Option<String>,
    /// Its place is the name of a sensor.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub is_sensed: bool,
    /// How many more readings it may miss before anything is said.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub patience: u8,
    /// A reading has looked for it in vain.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub has_vanished: bool,
    /// A check has left the plan, so the next reading need not find it.
    #[serde(default, skip_serializing_if = "is_usual")]
    pub is_excused: bool,
}

/// A finding that came of an event, and that no later reading could make again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sighting {
    /// Of the result that held it.
    pub check: String,
    pub device: String,
    pub code: String,
    pub part: String,
    pub serial: Option<String>,
    /// Of the last time.
    pub message: String,
    /// How many readings found it, with the dates of the first and the last.
    pub times: u64,
    pub first: String,
    pub last: String,
    pub seen_at: f64,
    #[serde(default, skip_serializing_if = "is_usual")]
    pub outlasts_a_day: bool,
}

/// All that a metric has counted since the first reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Total {
    pub check: String,
    pub device: String,
    pub metric: String,
    pub value: f64,
}

impl Recollection {
    pub fn new(since: String) -> Self {
        Self { rackqual_watch: FORMAT, since, ..Self::default() }
    }

    /// Makes it ready for a reading that is about to be taken.
    pub fn advance(&mut self, boot: Option<String>, uptime: f64) {
        if self.readings > 0 && self.boot == boot && uptime >= self.uptime {
            self.watched += uptime - self.uptime;
        } else {
            // Links count errors as they come up, so no step across a restart is judged.
            for device in self.devices.values_mut() {
                *device =
                    Followed { rises: std::mem::take(&mut device.rises), ..Followed::default() };
            }
            self.sightings
                .retain(|it| MENDED_BY_A_RESTART.iter().all(|code| code.name() != it.code));
        }
        (self.boot, self.uptime, self.readings) = (boot, uptime, self.readings.saturating_add(1));
        let start = self.watched - DAY;
        self.sightings.retain(|it| it.outlasts_a_day || it.seen_at > start);
        for rises in self.devices.values_mut().map(|device| &mut device.rises) {
            for counters in rises.values_mut() {
                counters.values_mut().for_each(|all| all.retain(|&(at, _)| at > start));
                counters.retain(|_, all| !all.is_empty());
            }
            rises.retain(|_, counters| !counters.is_empty());
        }
    }

    /// Drops all that earlier readings hold against the waiver's part.
    pub fn forget(&mut self, Waiver { part, run, .. }: &Waiver) {
        let began = humantime::parse_rfc3339(&run.started).ok();
        let began = began.and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
        self.waived.extend(began.map(|it| (part.clone(), it.as_secs_f64())));
        self.sightings.retain(|it| it.part != *part);
        self.parts.retain(|it| it.name != *part);
        for (name, device) in &mut self.devices {
            device.rises.retain(|owner, _| name != part && owner != part);
        }
    }
}

impl Followed {
    /// Takes a reading that was made at `at` on the watched clock.
    pub fn take(&mut self, digest: &Digest, at: f64) {
        for (owner, tracks) in &digest.tracks {
            for (name, track) in tracks {
                if let Some(rise @ 1..) = track.rise_in_a_day() {
                    let counters = self.rises.entry(owner.clone()).or_default();
                    let all = counters.entry(name.clone()).or_default();
                    let same_hour =
                        all.pop_if(|last| (last.0 / HOUR).floor() == (at / HOUR).floor());
                    all.push((at.floor(), rise.saturating_add(same_hour.map_or(0, |it| it.1))));
                }
            }
        }
        // A number that was left out is compared with its last, unless its owner has gone or is another.
        if digest.failure.is_none() {
            self.numbers.retain(|owner, _| digest.tracks.contains_key(owner));
            self.serials.retain(|owner, _| digest.tracks.contains_key(owner));
            self.read_at = at;
        }
        for (owner, serial) in &self.serials {
            if digest.serial_of(owner).is_some_and(|now| now != serial) {
                self.numbers.remove(owner);
            }
        }
        let kept = self.numbers.iter().flat_map(|(owner, it)| it.keys().map(move |it| (owner, it)));
        let unread = kept.filter(|(owner, name)| digest.track(owner, name).is_none());
        self.unread = unread.map(|(owner, name)| (owner.clone(), name.clone())).collect();
        for (owner, tracks) in &digest.tracks {
            let numbers = tracks.iter().map(|(name, track)| (name.clone(), track.after));
            self.numbers.entry(owner.clone()).or_default().extend(numbers);
            self.serials.extend(digest.serial_of(owner).map(|it| (owner.clone(), it.into())));
        }
        self.readings = self.readings.saturating_add(1);
    }
}
