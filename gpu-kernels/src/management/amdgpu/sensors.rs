//! Heat, power and clocks, and why the clocks are held down.

use std::path::{Path, PathBuf};

use rackqual_shared::linux::sysfs::{children, read};
use rackqual_shared::wire::load::Vitals;

use super::metrics::Residency;

/// In `Metrics::throttlers`.
const THROTTLERS: [(u64, u32); 3] = [
    (0xff_ffff, Vitals::POWER_CAP),
    (0x3fff << 32, Vitals::SOFTWARE_THERMAL),
    (0b11 << 46, Vitals::SLOWDOWN),
];
/// A cause counts if it held the clocks for one tick in this many.
const NOTABLE: u64 = 10;

pub struct Hwmon(PathBuf);

impl Hwmon {
    pub fn of(card: &Path) -> Option<Self> {
        children(&card.join("hwmon")).into_iter().next().map(Self)
    }

    /// In millionths of a watt, thousandths of a degree, or hertz.
    pub fn number(&self, file: &str) -> Option<u64> {
        read(&self.0.join(file))?.parse().ok()
    }

    /// The reading of the sensor with this label, and its critical temperature.
    pub fn celsius(&self, label: &str) -> Option<(u64, Option<u64>)> {
        let is_it =
            |it: &u32| read(&self.0.join(format!("temp{it}_label"))).is_some_and(|it| it == label);
        let sensor = (1..=3).find(is_it)?;
        let degrees = |file: &str| Some(self.number(&format!("temp{sensor}_{file}"))? / 1000);
        Some((degrees("input")?, degrees("crit").filter(|&it| it > 0)))
    }

    /// Degrees until the first sensor is critical.
    pub fn margin(&self) -> Option<i64> {
        let margin = |label| {
            let (now, critical) = self.celsius(label)?;
            Some(critical?.cast_signed() - now.cast_signed())
        };
        ["edge", "junction", "mem"].into_iter().filter_map(margin).min()
    }
}

pub fn reasons_now(throttlers: u64) -> u32 {
    THROTTLERS.iter().filter(|(bits, _)| throttlers & bits != 0).map(|row| row.1).sum()
}

/// `None` if no time has passed, or a counter has started again.
pub fn reasons_between(before: Residency, after: Residency) -> Option<u32> {
    let rise = |of: fn(Residency) -> u64| of(after).checked_sub(of(before));
    let ticks = rise(|it| it.ticks).filter(|&ticks| ticks > 0)?;
    let causes = [
        (rise(|it| it.by_power)?, Vitals::POWER_CAP),
        (rise(|it| it.by_heat)?, Vitals::SOFTWARE_THERMAL),
        (rise(|it| it.by_board)?, Vitals::SLOWDOWN),
    ];
    Some(causes.iter().filter(|(held, _)| held * NOTABLE >= ticks).map(|row| row.1).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_counts_by_its_share_of_the_time_since_the_last_reading() {
        let before = Residency { ticks: 5000, by_board: 7, by_power: 900, by_heat: 400 };
        let later = |by_heat| Residency { ticks: 5100, by_power: 1000, by_heat, ..before };
        assert_eq!(reasons_between(before, later(409)), Some(Vitals::POWER_CAP));
        assert_eq!(
            reasons_between(before, later(410)),
            Some(Vitals::POWER_CAP | Vitals::SOFTWARE_THERMAL)
        );
        assert_eq!([before, later(0)].map(|after| reasons_between(before, after)), [None; 2]);
        assert_eq!(reasons_now(1 << 36 | 1), Vitals::POWER_CAP | Vitals::SOFTWARE_THERMAL);
    }
}
