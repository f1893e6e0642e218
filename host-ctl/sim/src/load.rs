//! A simulated GPU's rates, power and heat under load.

use rackqual_gpu::{Loaded, Slice, Unit, Wrong};
use rackqual_shared::wire::load::{Load, Vitals};
use rand::Rng;

use super::FaultKind;
use super::platform::published::Board;

const SLICE_SECONDS: f64 = 1.0;
/// Every unit test follows each, so days of load need few of them.
const BURST_SECONDS: f64 = 30.0;
/// An H100's, for each `Unit`. Other GPUs' are in proportion to their tensor rates.
const MIXED_RATES: [f64; 4] = [200e12, 24e12, 1.25e12, 2.2e12];
const TENSOR_RATE: f64 = 630e12;
const CUBLAS_RATE: f64 = 670e12;
const PEAK_BF16_RATE: f64 = 900e12;
const PEAK_FP8_RATE: f64 = 1700e12;
const SUM: f64 = 4096.0;

/// No two chips are alike, nor two places in a chassis.
pub struct Chip {
    speed: f64,
    /// Its tensor rate against an H100's.
    size: f64,
    megahertz: f64,
    watts_limit: u16,
    warm_celsius: f64,
    /// Where a load is stopped.
    hottest: f64,
    weak_sm: u32,
    seconds: f64,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a sensor's reading")]
fn reading(value: f64) -> Option<u16> {
    Some(value as u16)
}

impl Chip {
    pub fn new(
        board: &Board,
        sms: u32,
        watts_limit: u16,
        weak_sm: u32,
        pace: f64,
        random: &mut impl Rng,
    ) -> Self {
        Self {
            size: board.tensor_work * board.loaded_megahertz * 1e6 * f64::from(sms) / TENSOR_RATE,
            megahertz: board.loaded_megahertz,
            watts_limit,
            speed: pace * random.random_range(0.97..1.03),
            warm_celsius: random.random_range(60.0..76.0),
            hottest: board.gpu("").hottest_celsius().into(),
            weak_sm,
            seconds: 0.0,
        }
    }

    pub fn run(
        &mut self,
        slice: &Slice,
        sms: u32,
        faults: &[FaultKind],
        random: &mut impl Rng,
    ) -> Loaded {
        let has = |fault| faults.contains(&fault);
        let has_tests = matches!(slice.load, Load::Units | Load::Sweep);
        let longest = if has_tests { BURST_SECONDS } else { SLICE_SECONDS };
        let (seconds, computes) = (slice.seconds.min(longest), slice.load != Load::Link);
        self.seconds += seconds;
        let throttled = has(FaultKind::ThermalThrottle) && computes;
        let slowdowns = [
            (throttled, 0.7),
            (has(FaultKind::PowerCapped), 0.6),
            (has(FaultKind::ClocksLocked), 0.6),
            (has(FaultKind::TenantArrives), 0.5),
            (has(FaultKind::ComputeFade) && self.seconds > 3.0, 0.75),
        ];
        let warmth = 1.0 - (-self.seconds / 8.0).exp();
        // A warm chip leaks more, and so does less within its power limit.
        let speed = self.speed
            * (1.0 - 0.02 * warmth)
            * random.random_range(0.99..1.01)
            * slowdowns.iter().filter(|row| row.0).map(|row| row.1).product::<f64>();
        let (rates, duty) = match slice.load {
            Load::Mixed | Load::MixedAndLink => (MIXED_RATES, 1.0),
            Load::Pulsed => (MIXED_RATES, 0.5),
            Load::Tensor | Load::Units => ([TENSOR_RATE, 0.0, 0.0, 0.0], 1.0),
            Load::Sweep => ([TENSOR_RATE, 0.0, 0.0, 0.0], 0.5),
            Load::PeakBf16 => ([PEAK_BF16_RATE, 0.0, 0.0, 0.0], 1.0),
            Load::PeakFp8 => ([PEAK_FP8_RATE, 0.0, 0.0, 0.0], 1.0),
            Load::CublasFp8 => ([CUBLAS_RATE * 2.0, 0.0, 0.0, 0.0], 1.0),
            Load::Cublas => ([CUBLAS_RATE, 0.0, 0.0, 0.0], 1.0),
            Load::Link => ([0.0; 4], 0.2),
        };
        let celsius = match () {
            () if has(FaultKind::Overheat) => self.hottest + 3.0,
            () if throttled => self.hottest - 3.0,
            () => 42.0 + (self.warm_celsius - 42.0) * warmth + random.random_range(-1.0..1.0),
        };
        let limit = self.watts_limit;
        let reasons = match () {
            () if throttled => Vitals::SOFTWARE_THERMAL,
            () if has(FaultKind::ClocksLocked) => Vitals::CLOCKS_SET,
            () => Vitals::POWER_CAP,
        };
        let faulty = (has(FaultKind::WrongAnswer) || has(FaultKind::WrongUnderLoad))
            .then_some((self.weak_sm, 1.0));
        let is_ours = computes && !matches!(slice.load, Load::Cublas | Load::CublasFp8);
        let wrong = slice.planted.or(faulty).filter(|_| is_ours);
        let wrong = wrong.map(|(sm, error)| Wrong {
            unit: Unit::Tensor,
            sm: Some(sm),
            count: random.random_range(1..9),
            expected: SUM,
            observed: SUM + f64::from(error),
        });
        Loaded {
            seconds,
            work: rates.map(|rate| rate * self.size * speed * duty * seconds),
            link_bytes: 0,
            sms: if computes { sms as usize } else { 0 },
            wrong: wrong.into_iter().collect(),
            vitals: Vitals(
                reading(celsius),
                reading(f64::from(limit) * duty * random.random_range(0.985..1.01)),
                reading(self.megahertz * speed),
                Some(reasons),
            ),
            watts_limit: Some(limit),
        }
    }
}
