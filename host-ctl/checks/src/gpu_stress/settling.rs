//! Tells when more of a load would show nothing new.

use std::collections::VecDeque;

use rackqual_gpu::Loaded;
use rackqual_shared::wire::load::Vitals;

/// Two stretches in a row are compared. The first load needs long ones, since the heat sink is cold and
/// the power limit makes the clock swing, on Hopper once in 1.2 s. After that, only the chip's own heat has to settle.
const LONG_SECONDS: f64 = 1.15;
const SHORT_SECONDS: f64 = 0.19;
/// A rate is steady within about a third of the loss at which it fails, which is greater for a library's.
pub const OWN_TOLERANCE: f64 = 0.03;
pub const LIBRARY_TOLERANCE: f64 = 0.07;
/// The most that the temperature may rise from one long stretch to the next, and from one short one.
const MOST_LONG_DEGREES: f64 = 2.0;
const MOST_SHORT_DEGREES: f64 = 1.0;
/// A GPU that comes this near to `hottest`, or to its own limit for any sensor, is given the whole time.
/// Under the tensor load, most healthy H100s stay 5 to 19 from their own.
const LEAST_MARGIN: i32 = 4;
/// The same for a GPU that shows only its core's temperature, since its hottest spot is unseen.
const LEAST_CORE_MARGIN: i32 = 12;

/// The last slices, the newest first: each one's seconds, and a figure.
#[derive(Default)]
struct Recent(VecDeque<(f64, f64)>);

impl Recent {
    const KEPT: usize = 256;

    fn add(&mut self, seconds: f64, figure: f64) {
        self.0.push_front((seconds, figure));
        self.0.truncate(Self::KEPT);
    }

    /// The mean figures in the last two stretches of at least this length: the earlier, and the later.
    fn stretches(&self, length: f64) -> Option<[f64; 2]> {
        let mut slices = self.0.iter();
        let mut mean = || {
            let (mut time, mut sum) = (0.0, 0.0);
            while time < length {
                let (seconds, figure) = slices.next()?;
                (time, sum) = (time + seconds, sum + seconds * figure);
            }
            Some(sum / time)
        };
        let later = mean()?;
        Some([mean()?, later])
    }
}

#[derive(Default)]
pub struct Settling {
    /// These three are of the present load.
    rates: Recent,
    heat: Recent,
    /// The fewest degrees that were left until any limit.
    margin: Option<i32>,
    /// Degrees a second by which the heat sink was still warming, once an earlier load had settled.
    drift: Option<f64>,
    /// The least `margin` of any load.
    narrowest: Option<i32>,
    has_own_margin: bool,
    was_slowed: bool,
}

impl Settling {
    pub fn begin_load(&mut self) {
        self.drift = self.steady_drift().or(self.drift);
        (self.rates, self.heat, self.margin) = Default::default();
    }

    pub fn add(&mut self, slice: &Loaded, hottest: u16) {
        let celsius = slice.vitals.0;
        self.rates.add(slice.seconds, slice.operations() / slice.seconds);
        self.heat.add(slice.seconds, celsius.map_or(f64::NAN, Into::into));
        self.narrow(celsius.map(|it| i32::from(hottest) - i32::from(it)));
        self.was_slowed |= slice.vitals.has(Vitals::SOFTWARE_THERMAL | Vitals::BRAKES);
    }

    /// The degrees until the first of its sensors reaches its limit, which may not be the core's.
    pub fn note_margin(&mut self, degrees: Option<i32>) {
        self.has_own_margin |= degrees.is_some();
        self.narrow(degrees);
    }

    fn narrow(&mut self, degrees: Option<i32>) {
        for margin in [&mut self.margin, &mut self.narrowest] {
            *margin = margin.iter().copied().chain(degrees).min();
        }
    }

    fn is_strained(&self) -> bool {
        let least = if self.has_own_margin { LEAST_MARGIN } else { LEAST_CORE_MARGIN };
        self.was_slowed || self.narrowest.is_some_and(|degrees| degrees <= least)
    }

    fn rise(&self, length: f64) -> Option<f64> {
        self.heat.stretches(length).map(|[before, now]| now - before)
    }

    /// How fast the heat sink warms, once the chip's own heat has settled. With no sensor, it never has.
    fn steady_drift(&self) -> Option<f64> {
        match self.rise(LONG_SECONDS) {
            Some(rise) => (rise <= MOST_LONG_DEGREES).then(|| rise.max(0.0) / LONG_SECONDS),
            None => self
                .drift
                .filter(|_| self.rise(SHORT_SECONDS).is_some_and(|it| it <= MOST_SHORT_DEGREES)),
        }
    }

    /// Whether the GPU would stay within its limits, if it went on warming as it does for all the
    /// seconds that it is `spared`. Warming only slows, so this errs towards more load.
    pub fn is_heat_steady(&self, spared: f64) -> bool {
        let known = self.steady_drift().zip(self.margin).filter(|_| !self.is_strained());
        known.is_some_and(|(drift, margin)| drift * spared < f64::from(margin))
    }

    pub fn is_rate_steady(&self, tolerance: f64) -> bool {
        let length = if self.drift.is_some() { SHORT_SECONDS } else { LONG_SECONDS };
        let means = self.rates.stretches(length);
        means.is_some_and(|[before, now]| (now / before - 1.0).abs() <= tolerance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenth of a second after which it has first settled, within ten seconds.
    fn settles(rate: fn(u16) -> f64, vitals: fn(u16) -> Vitals) -> Option<u16> {
        settle(&mut Settling::default(), rate, vitals)
    }

    fn settle(
        settling: &mut Settling,
        rate: fn(u16) -> f64,
        vitals: fn(u16) -> Vitals,
    ) -> Option<u16> {
        settling.begin_load();
        hold(settling, rate, vitals)
    }

    fn hold(
        settling: &mut Settling,
        rate: fn(u16) -> f64,
        vitals: fn(u16) -> Vitals,
    ) -> Option<u16> {
        (1..=100).find(|&tenth| {
            let work = [rate(tenth), 0.0, 0.0, 0.0];
            settling.add(
                &Loaded { seconds: 0.1001, work, vitals: vitals(tenth), ..Loaded::default() },
                90,
            );
            settling.is_heat_steady(10.0 - f64::from(tenth) / 10.0)
                && settling.is_rate_steady(OWN_TOLERANCE)
        })
    }

    fn at(celsius: u16) -> Vitals {
        Vitals(Some(celsius), None, None, None)
    }

    #[test]
    fn it_waits_for_both_heat_and_rate() {
        assert_eq!(settles(|_| 1.0, |_| at(60)), Some(24));
        assert!(matches!(settles(|_| 1.0, |tenth| at(40 + tenth.min(50) / 2)), Some(55..=65)));
        assert_eq!(settles(|tenth| 0.99f64.powi(tenth.into()), |_| at(60)), None);
    }

    #[test]
    fn the_swings_of_the_power_limit_do_not_prolong_the_first_load() {
        let swinging = |tenth| 1.0 + 0.2 * (f64::from(tenth) * std::f64::consts::TAU / 12.0).cos();
        assert_eq!(settles(swinging, |_| at(60)), Some(24));
    }

    #[test]
    fn a_later_load_is_short_only_if_an_earlier_one_settled() {
        let [warm, warming] = &mut [(); 2].map(|()| Settling::default());
        settle(warm, |_| 1.0, |_| at(60));
        settle(warming, |_| 1.0, |tenth| at(tenth / 2));
        assert_eq!([warm, warming].map(|it| settle(it, |_| 1.0, |_| at(60))), [Some(4), Some(24)]);
    }

    #[test]
    fn a_gpu_that_still_warms_goes_on_until_it_could_no_longer_reach_its_limit() {
        let ends = |margin: i32, vitals: fn(u16) -> Vitals| {
            let settling = &mut Settling::default();
            settling.note_margin(Some(margin));
            hold(settling, |_| 1.0, vitals)
        };
        let warming = |tenth| at(50 + tenth / 10);
        assert_eq!([ends(25, warming), ends(5, warming)], [Some(24), Some(53)]);
        assert_eq!(ends(5, |_| at(72)), Some(24));
    }

    #[test]
    fn a_short_load_allows_for_the_warming_that_the_first_one_found() {
        let settling = &mut Settling::default();
        settle(settling, |_| 1.0, |tenth| at(50 + tenth / 10));
        settling.begin_load();
        settling.note_margin(Some(8));
        assert_eq!(hold(settling, |_| 1.0, |_| at(65)), Some(22));
        assert_eq!(settle(settling, |_| 1.0, |_| at(65)), Some(4));
    }

    #[test]
    fn a_warm_core_prolongs_the_load_only_if_the_hottest_spot_is_unseen_or_hottest_is_near() {
        let ends = |own: Option<i32>, vitals: fn(u16) -> Vitals| {
            let settling = &mut Settling::default();
            settling.note_margin(own);
            hold(settling, |_| 1.0, vitals)
        };
        assert_eq!([Some(8), None].map(|own| ends(own, |_| at(79))), [Some(24), None]);
        assert_eq!(ends(Some(8), |_| at(86)), None);
    }

    #[test]
    fn a_gpu_that_is_hot_or_unread_gets_the_whole_time() {
        assert_eq!(settles(|_| 1.0, |_| at(80)), None);
        assert_eq!(settles(|_| 1.0, |_| Vitals::default()), None);
        let near_its_limit = &mut Settling::default();
        near_its_limit.note_margin(Some(3));
        assert_eq!(settle(near_its_limit, |_| 1.0, |_| at(60)), None);
        let slowed =
            |tenth| Vitals(Some(60), None, None, (tenth == 3).then_some(Vitals::POWER_BRAKE));
        assert_eq!(settles(|_| 1.0, slowed), None);
    }
}
