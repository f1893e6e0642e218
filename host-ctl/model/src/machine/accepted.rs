//! The figures at which AMD accepts each of its models. docs/amd.md gives the sources.

use rackqual_shared::wire::GpuInfo;

use super::Part;
use super::healthy::MMA_BF16_RATE;
use crate::journal::History;

/// In bytes or operations a second. `None` where AMD gives no figure.
#[derive(Clone, Copy)]
pub struct Accepted {
    /// Bytes read and written by a kernel's copy.
    memory: Option<f64>,
    bf16: Option<f64>,
    /// A pair's copy one way, and each of its copies both ways at once, as shares of their link's rate.
    pair: [f64; 2],
    /// All-reduce on a board that joins every pair, as a share of the rate of one GPU's links together.
    all_reduce: Option<f64>,
}

const MI300X: Accepted = Accepted {
    memory: Some(4.18e12),
    bf16: Some(581e12),
    pair: [33.9 / 64.0, 43.9 / 2.0 / 64.0],
    all_reduce: Some(304.0 / (7.0 * 64.0)),
};
/// A model with no figures of its own is held to the same shares of its links.
const LINKS_ALONE: Accepted = Accepted { memory: None, bf16: None, ..MI300X };
const MI350X: Accepted = Accepted { all_reduce: Some(350.0 / (7.0 * 76.8)), ..LINKS_ALONE };
/// Its pairs have one, two or four links, and AMD's figure is for any of them.
const MI200: Accepted =
    Accepted { pair: [30.0 / 200.0, 55.0 / 2.0 / 200.0], all_reduce: None, ..LINKS_ALONE };

const MODELS: [(&str, Accepted); 6] = [
    ("AMD Instinct MI210", MI200),
    ("AMD Instinct MI250", Accepted { memory: Some(1.2e12), ..MI200 }),
    ("AMD Instinct MI300X", MI300X),
    ("AMD Instinct MI325X", Accepted { bf16: Some(669e12), ..MI300X }),
    ("AMD Instinct MI350X", MI350X),
    ("AMD Instinct MI355X", Accepted { bf16: Some(956e12), ..MI350X }),
];

impl Accepted {
    /// The share that is asked of a figure from another program than ours.
    pub const OF_UNLIKE_WORK: f64 = 0.8;

    /// `None` for another vendor's.
    pub fn of(gpu: &GpuInfo) -> Option<Self> {
        let known = MODELS.iter().find(|(model, _)| gpu.model == *model).map(|row| row.1);
        gpu.is_amd().then_some(known.unwrap_or(LINKS_ALONE))
    }

    pub fn figure(self, metric: &str) -> Option<f64> {
        match metric {
            "device_local_read_sm" | "device_local_write_sm" => self.memory,
            "device_local_copy_sm" => self.memory.map(|traffic| traffic / 2.0),
            MMA_BF16_RATE => self.bf16,
            _ => None,
        }
    }
}

impl History {
    /// The least share of its links' rate that a copy between two GPUs should have, if their vendor gives one.
    pub fn accepted_share_of_a_link(&self, metric: &str) -> Option<f64> {
        Some(
            Accepted::of(&self.gpus.first()?.info)?.pair
                [usize::from(metric.contains("bidirectional"))],
        )
    }
}

impl Part<'_> {
    /// If its board joins every pair: the least share of all its links' rate that all-reduce should have.
    pub fn share_of_a_mesh(&self) -> Option<f64> {
        Some(Accepted::of(self.gpu()?)?.all_reduce? * Accepted::OF_UNLIKE_WORK)
    }
}
