//! The least bus bandwidth that a group's links should give. docs/checks.md has the published figures.

use rackqual_judge::Judge;
use rackqual_judge::limits::{Basis, Bound};
use rackqual_model::fabric::collective::Operation;
use rackqual_model::machine::{Path, Via};
use rackqual_model::metric::{Metric, Rule, if_available, metric};
use rackqual_model::units::Unit;

use super::trials::gpu;

/// Shares of NVLink's signalling rate, for all-reduce and for the other operations. NCCL uses fewer
/// channels for fewer GPUs.
const OF_A_BOARD: [f64; 2] = [0.62, 0.5];
const OF_THREE_OR_FOUR: [f64; 2] = [0.52, 0.42];
const OF_A_PAIR: [f64; 2] = [0.45, 0.35];
/// NCCL often goes through host memory, and healthy hosts differ tenfold.
const OF_PCIE: [f64; 2] = [0.05, 0.025];
/// What an operation may take beyond its bytes' time, so that a small buffer is held to less.
const START_SECONDS: f64 = 200e-6;

/// Of the best pair that is joined in the same way.
const LIKE_NVLINK: f64 = 0.85;
const LIKE_PCIE: f64 = 0.7;

fn share(shares: [f64; 2], operation: Operation) -> f64 {
    shares[usize::from(operation != Operation::AllReduce)]
}

pub fn metric_name(operation: Operation) -> String {
    format!("{}_bus_bandwidth", operation.name())
}

pub fn metric_of(operation: Operation) -> Metric {
    let meaning =
        format!("Bus bandwidth of {}, as nccl-tests counts it", operation.name().replace('_', "-"));
    let rule = Rule::Path { floor: share(OF_A_BOARD, operation) };
    if_available(metric(metric_name(operation), Unit::BytesPerSecond, rule, meaning))
}

/// For GPUs that are known only to have NVLinks of this rate.
pub fn nvlink_floor(operation: Operation, ranks: u32, bytes: u64, peak: f64) -> Option<f64> {
    let links = Links { via: Via::Unknown, is_nvlink: true, peak: Some(peak), scale: 1.0 };
    links.floor(operation, ranks, bytes).map(Bound::value)
}

/// The worst of the paths within a group.
#[derive(Clone, Copy, PartialEq)]
pub struct Links {
    pub via: Via,
    pub is_nvlink: bool,
    /// Bytes a second, in one direction.
    pub peak: Option<f64>,
    /// Of the usual shares of that peak.
    scale: f64,
}

impl Links {
    pub fn of(judge: &Judge, group: &[u16]) -> Self {
        let gpus: Vec<_> = group.iter().filter_map(|&number| gpu(judge, number)).collect();
        let pairs =
            gpus.iter().enumerate().flat_map(|(at, a)| gpus[..at].iter().map(move |b| (a, b)));
        let paths: Vec<Path> = pairs
            .map(|(a, b)| match judge.machine.path(a, b).filter(|&path| path != Path::UNKNOWN) {
                Some(path) => path,
                // Whatever lies between them, their own links do too.
                None => {
                    let own = a.best_link.zip(b.best_link).map(|(a, b)| a.shared_with(b));
                    Path { peak: own.map(|link| link.bytes_per_second()), ..Path::UNKNOWN }
                }
            })
            .collect();
        let peaks: Option<Vec<f64>> = paths.iter().map(|path| path.peak).collect();
        let is_nvlink = paths.iter().all(|path| path.nvlinks > 0);
        // Where every pair has a link of its own, each GPU sends on as many as it has partners.
        let of_a_mesh = gpus.first().filter(|_| is_nvlink).and_then(|it| it.share_of_a_mesh());
        let rings = of_a_mesh.map_or(1.0, |_| (gpus.len() - 1) as f64);
        let peak = peaks.and_then(|all| all.into_iter().reduce(f64::min)).map(|peak| peak * rings);
        Self {
            via: paths.iter().map(|path| path.via).max().unwrap_or(Via::Unknown),
            is_nvlink,
            peak: peak.filter(|&peak| peak > 0.0),
            scale: of_a_mesh.map_or(1.0, |share| share / OF_A_BOARD[0]),
        }
    }

    pub fn floor(self, operation: Operation, ranks: u32, bytes: u64) -> Option<Bound> {
        let shares = match ranks {
            _ if !self.is_nvlink => OF_PCIE,
            ..=2 => OF_A_PAIR,
            3..=4 => OF_THREE_OR_FOUR,
            _ => OF_A_BOARD,
        };
        let (share, peak) = (share(shares, operation) * self.scale, self.peak?);
        let seconds = bytes as f64 * operation.bus_factor(ranks) / (share * peak);
        Some(Bound::new(share * seconds / (seconds + START_SECONDS), peak, Basis::Peak))
    }

    /// For a pair, given the best rate of any pair like it.
    pub fn like(self, best: f64) -> Bound {
        let share = if self.is_nvlink { LIKE_NVLINK } else { LIKE_PCIE };
        Bound::new(share, best, Basis::LikePaths)
    }
}
