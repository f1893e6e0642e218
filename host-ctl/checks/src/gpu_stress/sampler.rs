//! Slices of load, gathered into samples.

use rackqual_gpu::Loaded;
use rackqual_shared::wire::List;
use rackqual_shared::wire::load::{Load, Sample, Samples, Vitals};

pub struct Sampler {
    batch: Samples,
    /// Of a sample.
    length: f64,
    closed: usize,
    seconds: f64,
    operations: f64,
    vitals: Vec<Vitals>,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn whole(value: f64) -> u32 {
    value.round() as u32
}

impl Sampler {
    pub fn new(load: Load, length: f64) -> Self {
        Self {
            batch: Samples { load, watts_limit: None, samples: List::new() },
            length,
            closed: 0,
            seconds: 0.0,
            operations: 0.0,
            vitals: Vec::new(),
        }
    }

    /// How many whole samples there will be, once this slice is added.
    pub fn count_with(&self, slice: &Loaded) -> usize {
        self.closed + usize::from(self.seconds + slice.seconds >= self.length)
    }

    /// Gives a batch when it is full, or the slice is the `last`.
    pub fn add(&mut self, slice: &Loaded, last: bool) -> Option<Samples> {
        self.seconds += slice.seconds;
        self.operations += slice.operations();
        self.vitals.push(slice.vitals);
        self.batch.watts_limit = slice.watts_limit;
        if self.seconds >= self.length || last {
            let sample = self.close();
            let _never_full = self.batch.samples.push(sample);
        }
        (last || self.batch.samples.is_full())
            .then(|| Samples { samples: std::mem::take(&mut self.batch.samples), ..self.batch })
    }

    /// The highest temperature, the mean power and clock, and every reason.
    fn close(&mut self) -> Sample {
        self.closed += 1;
        let all = std::mem::take(&mut self.vitals);
        let mean = |field: fn(&Vitals) -> Option<u16>| {
            let known = || all.iter().filter_map(field).map(usize::from);
            known().sum::<usize>().checked_div(known().count())?.try_into().ok()
        };
        let vitals = Vitals(
            all.iter().filter_map(|vitals| vitals.0).max(),
            mean(|vitals| vitals.1),
            mean(|vitals| vitals.2),
            all.iter().filter_map(|vitals| vitals.3).reduce(|all, more| all | more),
        );
        let (seconds, operations) =
            (std::mem::take(&mut self.seconds), std::mem::take(&mut self.operations));
        Sample(
            whole(seconds * 1e3).try_into().unwrap_or(u16::MAX),
            whole(operations / seconds / 1e9),
            vitals,
        )
    }
}
