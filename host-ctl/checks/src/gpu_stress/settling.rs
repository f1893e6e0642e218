//! Tells when more of a load would show nothing new.

use std::collections::VecDeque;

use rackqual_gpu::Loaded;
use rackqual_shared::wire::load::Vitals;

/// Two stretches in a row are compared. The first load needs long ones, since the heat sink is cold
/// and the power limit makes the clock swing. After that, only the chip's own heat has to settle.
const LONG_SECONDS: f64 = 0.95;
const SHORT_SECONDS: f64 = 0.19;
const RATE_TOLERANCE: f64 = 0.03;
const MOST_DEGREES: f64 = 1.0;
/// A GPU this near to a limit is given the whole time. Any other could not have reached it by then.
const MARGIN_DEGREES: u16 = 12;
/// The same for the GPU's own margin, which follows its hottest spot. Under the tensor load, a healthy
/// H100's jumps between 5 and 13 while its core holds 72 °C.
const LEAST_OWN_MARGIN_DEGREES: i32 = 4;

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
    /// Both are of the present load.
    rates: Recent,
    heat: Recent,
    /// An earlier load ended with the GPU settled.
    is_warm: bool,
    is_strained: bool,
}

impl Settling {
    pub fn begin_load(&mut self) {
        self.is_warm |= self.is_heat_steady();
        (self.rates, self.heat) = Default::default();
    }

    pub fn add(&mut self, slice: &Loaded, hottest: u16) {
        let celsius = slice.vitals.0;
        self.rates.add(slice.seconds, slice.operations() / slice.seconds);
        self.heat.add(slice.seconds, celsius.map_or(f64::NAN, Into::into));
        self.is_strained |= celsius >= Some(hottest.saturating_sub(MARGIN_DEGREES))
            || slice.vitals.has(Vitals::SOFTWARE_THERMAL | Vitals::BRAKES);
    }

    /// The degrees until the first of its sensors reaches its limit, which may not be the core's.
    pub fn note_margin(&mut self, degrees: Option<i32>) {
        self.is_strained |= degrees.is_some_and(|degrees| degrees <= LEAST_OWN_MARGIN_DEGREES);
    }

    fn length(&self) -> f64 {
        if self.is_warm { SHORT_SECONDS } else { LONG_SECONDS }
    }

    /// A GPU with no sensor never is.
    pub fn is_heat_steady(&self) -> bool {
        let means = self.heat.stretches(self.length());
        !self.is_strained && means.is_some_and(|[before, now]| now - before <= MOST_DEGREES)
    }

    pub fn is_rate_steady(&self) -> bool {
        let means = self.rates.stretches(self.length());
        means.is_some_and(|[before, now]| (now / before - 1.0).abs() <= RATE_TOLERANCE)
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
        (1..=100).find(|&tenth| {
            let work = [rate(tenth), 0.0, 0.0, 0.0];
            settling.add(
                &Loaded { seconds: 0.1001, work, vitals: vitals(tenth), ..Loaded::default() },
                90,
            );
            settling.is_heat_steady() && settling.is_rate_steady()
        })
    }

    fn at(celsius: u16) -> Vitals {
        Vitals(Some(celsius), None, None, None)
    }

    #[test]
    fn it_waits_for_both_heat_and_rate() {
        assert_eq!(settles(|_| 1.0, |_| at(60)), Some(20));
        assert!(matches!(settles(|_| 1.0, |tenth| at(40 + tenth.min(50) / 2)), Some(60..=70)));
        assert_eq!(settles(|tenth| 0.99f64.powi(tenth.into()), |_| at(60)), None);
    }

    #[test]
    fn a_later_load_is_short_only_if_an_earlier_one_settled() {
        let [warm, warming] = &mut [(); 2].map(|()| Settling::default());
        settle(warm, |_| 1.0, |_| at(60));
        settle(warming, |_| 1.0, |tenth| at(tenth / 2));
        assert_eq!([warm, warming].map(|it| settle(it, |_| 1.0, |_| at(60))), [Some(4), Some(20)]);
    }

    #[test]
    fn the_margins_of_a_healthy_h100_do_not_prolong_the_load() {
        let healthy = &mut Settling::default();
        for degrees in [19, 7, 13, 8, 10, 5, 7, 12] {
            healthy.note_margin(Some(degrees));
        }
        assert_eq!(settle(healthy, |_| 1.0, |_| at(72)), Some(20));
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
