//! One number, followed from each reading to the next. Every counter's rise is worked out here.

use serde::Serialize;

use super::watch::DAY;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Track {
    pub before: u64,
    pub after: u64,
    pub highest: u64,
    /// `None` until it has been read twice.
    pub rise: Option<u64>,
    /// The largest rise from one reading to the next.
    #[serde(skip)]
    pub steepest: Option<u64>,
    /// Every bit that was ever set.
    #[serde(skip)]
    pub bits: u64,
    /// It fell with no restart to explain that, so whatever it counted before the fall is unknown.
    #[serde(skip)]
    pub was_reset: bool,
    /// It is as `watch` last read it, and this run has yet to.
    #[serde(skip)]
    pub(super) is_recalled: bool,
    /// Under `watch`, how far it rose in the day before this reading.
    #[serde(skip)]
    pub(super) earlier_rises: Option<u64>,
    /// Under `watch`, the seconds since the reading before.
    #[serde(skip)]
    gap: f64,
}

impl Track {
    pub fn new(value: u64) -> Self {
        Self { before: value, after: value, highest: value, bits: value, ..Self::default() }
    }

    /// Only a rise is taken from an earlier reading. A state that has passed since is over.
    pub(super) fn recalled(value: u64, gap: f64) -> Self {
        Self { before: value, after: value, is_recalled: true, gap, ..Self::default() }
    }

    /// A rise since a reading that is over a day old counts only by one day's share of it.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub(super) fn rise_in_a_day(&self) -> Option<u64> {
        let share = |rise: u64| (rise as f64 * DAY / self.gap).ceil() as u64;
        self.rise.map(|rise| if self.gap > DAY { share(rise) } else { rise })
    }

    /// Under `watch`, how far it has risen in the last day, through any restart or reset.
    pub fn day_of_rises(&self) -> Option<u64> {
        Some(self.earlier_rises?.saturating_add(self.rise_in_a_day().unwrap_or(0)))
    }

    /// A step across a restart is not counted, since links count errors as they come up.
    pub fn follow(&mut self, value: u64, restarted: bool) {
        self.is_recalled = false;
        if !restarted {
            // A counter that fell has counted from zero since.
            let step = value.checked_sub(self.after).unwrap_or(value);
            self.was_reset |= value < self.after;
            self.rise = Some(self.rise.unwrap_or(0).saturating_add(step));
            self.steepest = self.steepest.max(Some(step));
        }
        (self.after, self.highest, self.bits) = (value, self.highest.max(value), self.bits | value);
    }
}
