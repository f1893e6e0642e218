//! A GPU's samples under load, in memory that does not grow with their number.

use rackqual_shared::wire::load::{Load, Sample, Samples, Vitals};
use serde::Serialize;

/// At this many, neighbours are merged.
const MOST_POINTS: usize = 256;

/// NVML's reason for a low clock when there is no work.
const IDLE: u32 = 0x1;

/// Means over some seconds of load.
#[derive(Clone, Copy, Serialize)]
pub struct Point {
    pub seconds: f64,
    pub flops: f64,
    pub celsius: Option<f64>,
    pub watts: Option<f64>,
    pub hertz: Option<f64>,
    /// The middle of those seconds, in seconds since 1970.
    pub time: Option<f64>,
}

impl Point {
    fn merge(self, other: Self) -> Self {
        let seconds = self.seconds + other.seconds;
        let mean = |a: f64, b: f64| (a * self.seconds + b * other.seconds) / seconds;
        let known = |a: Option<f64>, b: Option<f64>| a.zip(b).map(|(a, b)| mean(a, b)).or(a).or(b);
        Self {
            seconds,
            flops: mean(self.flops, other.flops),
            celsius: known(self.celsius, other.celsius),
            watts: known(self.watts, other.watts),
            hertz: known(self.hertz, other.hertz),
            time: known(self.time, other.time),
        }
    }
}

/// The course of one steady load.
#[derive(Clone, Default)]
pub struct Course {
    pub points: Vec<Point>,
    samples: usize,
    halvings: u32,
}

impl Course {
    fn add(&mut self, point: Point) {
        if self.samples == MOST_POINTS << self.halvings {
            self.points = self.points.chunks(2).map(|pair| pair[0].merge(pair[1])).collect();
            self.halvings += 1;
        }
        match self.points.get_mut(self.samples >> self.halvings) {
            Some(last) => *last = last.merge(point),
            None => self.points.push(point),
        }
        self.samples += 1;
    }

    /// The mean from one fifth of the course to another.
    pub fn fifths(&self, from: usize, to: usize) -> Option<Point> {
        let [from, to] = [from, to].map(|fifth| self.points.len() * fifth / 5);
        self.points[from..to].iter().copied().reduce(Point::merge)
    }
}

#[derive(Clone, Default)]
pub struct Timeline {
    pub mixed: Course,
    pub with_link: Course,
    pub tensor: Course,
    /// Its tensor load was of `wgmma`.
    pub has_wgmma: bool,
    /// The highest clock in a sample of steady load that neither power nor heat held back.
    pub free_megahertz: Option<u16>,
    pub hottest: Option<u16>,
    pub watts_limit: Option<u16>,
    /// Samples with the clocks lowered by heat, and by the board. `None` if no reasons were read.
    pub slowed: Option<[u64; 2]>,
    /// That of its last sample, in seconds since 1970.
    end: Option<f64>,
}

impl Timeline {
    /// No sample is from before `start`.
    pub fn since(start: Option<f64>) -> Self {
        Self { end: start, ..Self::default() }
    }

    /// The last of them ended at `end`, in seconds since 1970.
    pub fn add(&mut self, samples: &Samples, end: Option<f64>) {
        let length = |milliseconds| f64::from(Ord::max(milliseconds, 1)) / 1e3;
        let mut to_go: f64 = samples.samples.iter().map(|sample| length(sample.0)).sum();
        // A simulated load takes less time than it stands for, and its samples must stay in order.
        let passed = end.zip(std::mem::replace(&mut self.end, end)).map(|(end, last)| end - last);
        let pace = passed.map_or(1.0, |passed| (passed / to_go).clamp(0.0, 1.0));
        self.watts_limit = samples.watts_limit.or(self.watts_limit);
        self.has_wgmma |= samples.load == Load::PeakBf16;
        for &Sample(milliseconds, gigaflops, vitals @ Vitals(celsius, watts, megahertz, reasons)) in
            &samples.samples
        {
            self.hottest = self.hottest.max(celsius);
            if reasons.is_some() {
                let [heat, board] = self.slowed.get_or_insert_default();
                *heat += u64::from(vitals.has(Vitals::SOFTWARE_THERMAL | Vitals::HARDWARE_THERMAL));
                *board += u64::from(vitals.has(Vitals::BRAKES));
            }
            let is_held = reasons.is_none_or(|all| all & !(IDLE | Vitals::CLOCKS_SET) != 0);
            let is_steady = matches!(
                samples.load,
                Load::Mixed | Load::MixedAndLink | Load::Tensor | Load::PeakBf16
            );
            if !is_held && is_steady {
                self.free_megahertz = self.free_megahertz.max(megahertz);
            }
            let seconds = length(milliseconds);
            to_go -= seconds;
            let point = Point {
                seconds,
                time: end.map(|end| end - (to_go + seconds / 2.0) * pace),
                flops: f64::from(gigaflops) * 1e9,
                celsius: celsius.map(Into::into),
                watts: watts.map(Into::into),
                hertz: megahertz.map(|megahertz| f64::from(megahertz) * 1e6),
            };
            match samples.load {
                Load::Mixed => self.mixed.add(point),
                Load::MixedAndLink => self.with_link.add(point),
                Load::Tensor | Load::PeakBf16 => self.tensor.add(point),
                _ => {}
            }
        }
    }

    /// The longer of its steady loads.
    pub fn main(&self) -> &Course {
        if self.with_link.points.is_empty() { &self.mixed } else { &self.with_link }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_of_samples_keep_their_time_and_their_trend_in_few_points() {
        let mut course = Course::default();
        for second in 0..259_200 {
            let flops = if second < 180_000 { 100.0 } else { 80.0 };
            course.add(Point {
                seconds: 1.0,
                flops,
                celsius: None,
                watts: Some(700.0),
                hertz: None,
                time: None,
            });
        }
        assert!(course.points.len() <= MOST_POINTS);
        assert_eq!(course.fifths(0, 5).unwrap().seconds, 259_200.0);
        assert_eq!(
            [(1, 2), (4, 5)].map(|(from, to)| course.fifths(from, to).unwrap().flops),
            [100.0, 80.0]
        );
    }
}
