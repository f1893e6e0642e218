//! One test's figure for every pair, each with its limit.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use rackqual_judge::limits::{self, Basis, Bound};
use rackqual_model::journal::History;
use rackqual_model::machine::{Path, Via};
use rackqual_model::metric::{Metric, Rule};

/// Healthy NVLink paths agree within 2%. PCIe paths differ with their ports and the host's load.
const LIKE_NVLINK: f64 = 0.9;
const LIKE_PCIE: f64 = 0.75;
/// The totals of one healthy node's GPUs have been seen to differ by 18%.
const LIKE_TOTALS: f64 = 0.75;
/// No PCIe path is as fast.
const NVLINK_RATE: f64 = 100e9;
/// Of NVLink's floor: PCIe's own overheads are higher.
const PCIE_SWITCH_FLOOR: f64 = 0.7;
const LEAST_ALIKE: usize = 3;

/// The GPU that does the work, and the other. One GPU twice is a total over all its peers.
pub type Place = (u16, u16);

pub struct Cell {
    pub best: f64,
    pub worst: f64,
    pub tries: u32,
    /// `None` for a total over paths of several kinds.
    pub path: Option<Path>,
    pub bound: Option<Bound>,
    /// On an unknown path: the GPU whose figures, taken together, are out of line with that bound.
    pub odd_one: Option<u16>,
}

impl Cell {
    fn tighten(&mut self, bound: Bound, odd_one: Option<u16>) {
        if self.bound.is_none_or(|earlier| earlier.value() < bound.value()) {
            (self.bound, self.odd_one) = (Some(bound), odd_one);
        }
    }
}

pub struct Table {
    pub metric: &'static Metric,
    pub cells: BTreeMap<Place, Cell>,
}

fn like(is_of_pairs: bool, is_nvlink: bool) -> f64 {
    match (is_of_pairs, is_nvlink) {
        (false, _) => LIKE_TOTALS,
        (true, true) => LIKE_NVLINK,
        (true, false) => LIKE_PCIE,
    }
}

impl Table {
    fn is_of_pairs(&self) -> bool {
        self.cells.keys().any(|(row, column)| row != column)
    }

    /// A disturbance can only make a figure worse, so the best is the hardware's.
    pub fn add(&mut self, place: Place, figure: f64, path: Option<Path>) {
        let cell = self.cells.entry(place).or_insert(Cell {
            best: figure,
            worst: figure,
            tries: 0,
            path,
            bound: None,
            odd_one: None,
        });
        let (low, high) =
            (cell.best.min(cell.worst).min(figure), cell.best.max(cell.worst).max(figure));
        (cell.best, cell.worst) =
            if self.metric.unit.lower_is_better() { (low, high) } else { (high, low) };
        cell.tries = cell.tries.saturating_add(1);
    }

    pub fn misses(&self, cell: &Cell, figure: f64) -> bool {
        cell.bound.is_some_and(|bound| !limits::meets(self.metric.unit, figure, bound.value()))
    }

    /// How far above its limit it is, as a factor.
    pub fn margin(&self, cell: &Cell) -> Option<f64> {
        let ratio = cell.best / cell.bound?.value();
        Some(if self.metric.unit.lower_is_better() { ratio.recip() } else { ratio })
    }

    /// The worse is the lesser: nearer to its limit, or else slower.
    pub fn rank(&self, a: &Cell, b: &Cell) -> Ordering {
        let speed =
            |cell: &Cell| if self.metric.unit.lower_is_better() { -cell.best } else { cell.best };
        let [first, second] = [a, b].map(|cell| self.margin(cell).unwrap_or(f64::MAX));
        first.total_cmp(&second).then(speed(a).total_cmp(&speed(b)))
    }

    pub fn set_limits(&mut self, history: &History, bad_partners: usize) {
        if let Rule::Path { floor } = self.metric.rule {
            self.compare_with_peaks(
                history.accepted_share_of_a_link(&self.metric.name).unwrap_or(floor),
            );
            self.compare_like_paths();
            let is_ours = history.header.imported.is_none();
            self.compare_lines(|(row, _)| row, bad_partners, is_ours);
            self.compare_lines(|(_, column)| column, bad_partners, is_ours);
        }
        for (&(row, column), cell) in &mut self.cells {
            let (peak, usual) = (cell.path.and_then(|path| path.peak), cell.bound);
            cell.bound =
                limits::choose(history, self.metric, format_args!("{row}:{column}"), peak, || {
                    usual
                });
            cell.odd_one
                .take_if(|_| cell.bound.is_none_or(|bound| bound.basis != Basis::LikePaths));
        }
    }

    fn compare_with_peaks(&mut self, floor: f64) {
        for cell in self.cells.values_mut() {
            // What a host's root complex carries between two cards cannot be told from its links.
            let share = cell.path.and_then(|path| match path.via {
                Via::Nvswitch | Via::Nvlink => Some(floor),
                Via::PcieSwitch => Some(floor * PCIE_SWITCH_FLOOR),
                _ => None,
            });
            cell.bound = share
                .zip(cell.path.and_then(|path| path.peak))
                .map(|(share, peak)| Bound::new(share, peak, Basis::Peak));
        }
    }

    /// Pairs are held to the best pair, which damage cannot drag down. Totals differ even between
    /// healthy GPUs, and are held to their upper quartile.
    fn compare_like_paths(&mut self) {
        let mut kinds: BTreeMap<(Via, u32, Option<u64>), Vec<&mut Cell>> = BTreeMap::new();
        let is_of_pairs = self.is_of_pairs();
        for cell in self.cells.values_mut() {
            if let Some(path) = cell.path.filter(|path| path.via != Via::Unknown) {
                kinds
                    .entry((path.via, path.nvlinks, path.peak.map(f64::to_bits)))
                    .or_default()
                    .push(cell);
            }
        }
        for ((_, nvlinks, _), mut alike) in
            kinds.into_iter().filter(|(_, alike)| alike.len() >= LEAST_ALIKE)
        {
            alike.sort_by(|a, b| a.best.total_cmp(&b.best));
            let bound = Bound::new(
                like(is_of_pairs, nvlinks > 0),
                alike[if is_of_pairs { alike.len() - 1 } else { alike.len() * 3 / 4 }].best,
                Basis::LikePaths,
            );
            alike.into_iter().for_each(|cell| cell.tighten(bound, None));
        }
    }

    /// Where paths are unknown, GPUs still have the same mix of them. So each GPU's slowest
    /// figure is set against the others' slowest, and so on up. Each partner with a bad host link
    /// may have cost a GPU its best path, and so lowers the step that it is held to.
    fn compare_lines(&mut self, owner: fn(Place) -> u16, bad_partners: usize, is_ours: bool) {
        let is_of_pairs = self.is_of_pairs();
        let mut lines: BTreeMap<u16, Vec<&mut Cell>> = BTreeMap::new();
        for (&place, cell) in
            self.cells.iter_mut().filter(|(_, cell)| cell.path == Some(Path::UNKNOWN))
        {
            lines.entry(owner(place)).or_default().push(cell);
        }
        let mut lines: Vec<(u16, Vec<&mut Cell>)> = lines.into_iter().collect();
        lines.iter_mut().for_each(|(_, line)| line.sort_by(|a, b| a.best.total_cmp(&b.best)));
        lines.sort_by_key(|(_, line)| line.len());
        for alike in lines
            .chunk_by_mut(|a, b| a.1.len() == b.1.len())
            .filter(|alike| alike.len() >= LEAST_ALIKE)
        {
            for step in 0..alike[0].1.len() {
                let held_to = step.saturating_sub(bad_partners);
                let mut figures: Vec<f64> =
                    alike.iter().map(|(_, line)| line[held_to].best).collect();
                figures.sort_by(f64::total_cmp);
                // Every GPU's slowest path crosses the top of the same tree, so there the best of our
                // own figures is the healthy one, however few are.
                let last = figures.len() - 1;
                let usual = figures[if step == 0 && is_ours { last } else { last / 2 }];
                let bound =
                    Bound::new(like(is_of_pairs, usual > NVLINK_RATE), usual, Basis::LikePaths);
                alike.iter_mut().for_each(|(gpu, line)| line[step].tighten(bound, Some(*gpu)));
            }
        }
    }
}
