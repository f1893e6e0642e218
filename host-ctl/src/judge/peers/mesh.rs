//! All that one check saw between GPUs, and whom it points to.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_shared::wire::Observation;
use rackqual_shared::wire::peers::PairMiscompare;

use super::blame::{Blame, Culprit, apportion};
use super::table::{Place, Table};
use crate::catalogue::{self, Check, Code, FABRIC_COPY, HOST_COPY};
use crate::journal::History;
use crate::judge::evidence::describe_miscompare;
use crate::judge::{Case, Part};
use crate::names::gpu_label;
use crate::report::{Finding, Verdict};
use crate::topology::{End, Pair, Path, pair};

pub struct Mesh<'a> {
    pub history: &'a History,
    pub check: &'static Check,
    pub(super) tables: Vec<Table>,
    pub(super) paths: BTreeMap<Pair, Path>,
    pub(super) slow: BTreeSet<Pair>,
    pub(super) blames: Vec<Blame>,
}

impl<'a> Mesh<'a> {
    pub fn of(history: &'a History, check: &'static Check) -> Self {
        let tables =
            check.metrics.iter().map(|metric| Table { metric, cells: BTreeMap::new() }).collect();
        let mut mesh = Self {
            history,
            check,
            tables,
            paths: BTreeMap::new(),
            slow: BTreeSet::new(),
            blames: Vec::new(),
        };
        let (mut wrong, mut unreachable) = (Vec::new(), BTreeSet::new());
        let mut paths: BTreeMap<Pair, Option<Path>> = BTreeMap::new();
        for observation in history
            .jobs
            .iter()
            .filter(|job| job.check.id == check.id)
            .flat_map(|job| &job.observations)
        {
            match observation {
                Observation::Cells(cells) => {
                    let Some(index) =
                        check.metrics.iter().position(|metric| metric.name == cells.name.as_str())
                    else {
                        continue;
                    };
                    for &(column, figure) in
                        cells.columns.iter().filter(|(_, figure)| figure.is_finite())
                    {
                        let ends = pair(cells.row, column);
                        let path = *paths.entry(ends).or_insert_with(|| mesh.path(ends));
                        mesh.tables[index].add((cells.row, column), figure.into(), path);
                    }
                }
                Observation::PairMiscompare(seen) => wrong.push(seen),
                &Observation::Unreachable(a, b) => drop(unreachable.insert(pair(a, b))),
                _ => {}
            }
        }
        mesh.paths = paths.into_iter().filter_map(|(ends, path)| Some((ends, path?))).collect();
        mesh.blame_wrong_words(&wrong);
        mesh.blame_unreachable(unreachable);
        let is_imported = history.header.imported.is_some();
        let bad_partners = if is_imported { mesh.with_a_bad_host_link().len() } else { 0 };
        mesh.tables.iter_mut().for_each(|table| table.set_limits(history, bad_partners));
        mesh.blame_slowness();
        mesh
    }

    fn is_fabric(&self) -> bool {
        self.check.id == FABRIC_COPY
    }

    pub(super) fn label_of(&self, device: &str) -> u16 {
        if self.is_fabric() { self.history.rank() } else { self.history.number_of(device) }
            .unwrap_or(u16::MAX)
    }

    pub(super) fn name_of(&self, label: u16) -> String {
        match self.history.selected().next() {
            _ if !self.is_fabric() => gpu_label(label.into()),
            Some(gpu) if self.history.rank() == Some(label) => gpu.name.clone(),
            _ => format!("rank{label}"),
        }
    }

    fn path(&self, (a, b): Pair) -> Option<Path> {
        let history = self.history;
        if self.is_fabric() {
            // Ranks that share a GPU use no link.
            let gpus: BTreeSet<&str> = history.ranks.iter().map(|rank| rank.gpu.as_str()).collect();
            let wiring = history
                .wiring_of(&history.selected().next()?.name)
                .filter(|_| gpus.len() == history.ranks.len());
            return Some(wiring.and_then(Path::to_switch).unwrap_or(Path::UNKNOWN));
        }
        let end = |number: u16| {
            let gpu = history.gpus.get(usize::from(number))?;
            Some(End { info: &gpu.info, wiring: history.wiring_of(&gpu.name)? })
        };
        match end(a).zip(end(b)) {
            Some((own, _)) if a == b => Path::to_switch(own.wiring),
            Some((a, b)) => Some(a.path_to(b)),
            None => Some(Path::UNKNOWN),
        }
    }

    /// `describe` is given each culprit's pairs.
    fn blame(
        &mut self,
        bad: BTreeSet<Pair>,
        ailing: &[u16],
        describe: impl Fn(&Self, &BTreeSet<Pair>) -> Option<Finding>,
    ) {
        let gpus = if self.is_fabric() {
            self.history.ranks.len()
        } else {
            self.history.selected().count()
        };
        for (culprit, pairs) in apportion(bad, gpus, |gpu| ailing.contains(&gpu)) {
            let Some(mut finding) = describe(self, &pairs) else { continue };
            finding.device = match culprit {
                Culprit::Common if self.is_fabric() => "fabric".into(),
                Culprit::Common => "node".into(),
                Culprit::Link((a, b)) if self.is_fabric() => format!("rank{a}:rank{b}"),
                _ => culprit
                    .members()
                    .into_iter()
                    .map(|label| self.name_of(label))
                    .collect::<Vec<_>>()
                    .join(":"),
            };
            if let count @ 2.. = pairs.iter().filter(|(a, b)| a != b).count() {
                finding.message += &format!("; {count} pairs in all");
            }
            self.blames.push(Blame { culprit, pairs, finding });
        }
    }

    /// A rate counts only with a clean compare.
    fn blame_wrong_words(&mut self, wrong: &[&PairMiscompare]) {
        let bad: BTreeSet<Pair> = wrong.iter().map(|seen| pair(seen.from, seen.to)).collect();
        let is_touched = |gpu: u16| bad.iter().any(|&(a, b)| a == gpu || b == gpu);
        for table in &mut self.tables {
            table.cells.retain(
                |&(a, b), _| if a == b { !is_touched(a) } else { !bad.contains(&pair(a, b)) },
            );
        }
        self.blame(bad, &[], |mesh, pairs| {
            let theirs = wrong.iter().filter(|seen| pairs.contains(&pair(seen.from, seen.to)));
            let PairMiscompare { from, to, wrong } =
                theirs.min_by_key(|seen| seen.wrong.step.is_empty())?;
            let what = match wrong.step.is_empty() {
                true => format!("wrong words arrived: {}", wrong.words),
                false => describe_miscompare(wrong),
            };
            Some(Finding::new(
                Code::PeerMiscompare,
                "",
                format!("from {} to {}, {what}", mesh.name_of(*from), mesh.name_of(*to)),
            ))
        });
    }

    fn blame_unreachable(&mut self, unreachable: BTreeSet<Pair>) {
        let should_reach =
            |ends: &Pair| self.is_fabric() || self.path(*ends).is_some_and(|path| path.nvlinks > 0);
        // A GPU that reaches none of its peers is the odd one, by whichever path.
        let culprits = apportion(unreachable.clone(), usize::from(u16::MAX), |_| false);
        let alone: Vec<u16> = culprits
            .into_iter()
            .filter(|(culprit, _)| matches!(culprit, Culprit::One(_)))
            .flat_map(|(culprit, _)| culprit.members())
            .collect();
        let (cut_off, built_so) = unreachable.into_iter().partition(should_reach);
        for (pairs, code) in [(cut_off, Code::PeerThroughHost), (built_so, Code::NoPeerAccess)] {
            self.blame(pairs, &alone, |mesh, pairs| {
                let &(a, b) = pairs.first()?;
                Some(Finding::new(
                    code,
                    "",
                    format!(
                        "{} and {} cannot reach each other's memory",
                        mesh.name_of(a),
                        mesh.name_of(b)
                    ),
                ))
            });
        }
    }

    /// Each cell that misses its limit, with the pair that answers for it.
    fn misses(&self) -> impl Iterator<Item = (Pair, &Table, Place)> {
        self.tables.iter().flat_map(|table| {
            let is_slow =
                |place| table.cells.get(&place).is_some_and(|cell| table.misses(cell, cell.best));
            table.cells.iter().filter(|(_, cell)| table.misses(cell, cell.best)).map(
                move |(&(a, b), cell)| {
                    let odd_one =
                        cell.bound.and_then(|bound| bound.odd_one).filter(|_| !is_slow((b, a)));
                    (odd_one.map_or(pair(a, b), |gpu| (gpu, gpu)), table, (a, b))
                },
            )
        })
    }

    fn blame_slowness(&mut self) {
        // A total suffers from any bad pair, and so says nothing more.
        let has_bad_pair = self.misses().any(|(_, _, (a, b))| a != b)
            || self.blames.iter().any(|blame| blame.finding.code != Code::NoPeerAccess);
        let totals = self
            .tables
            .iter_mut()
            .flat_map(|table| &mut table.cells)
            .filter(|((a, b), _)| a == b && has_bad_pair);
        totals.for_each(|(_, cell)| cell.bound = None);
        let mut counts: BTreeMap<Pair, usize> = BTreeMap::new();
        self.misses().for_each(|(ends, ..)| *counts.entry(ends).or_default() += 1);
        // Among unknown paths of several kinds, one bad partner puts a GPU a little out of line too.
        let on_unknown_paths = self.paths.values().all(|&path| path == Path::UNKNOWN);
        let misses_of = |gpu: u16| -> usize {
            counts.iter().filter(|((a, b), _)| *a == gpu || *b == gpu).map(|(_, count)| count).sum()
        };
        let most = counts
            .keys()
            .flat_map(|&(a, b)| [a, b])
            .collect::<BTreeSet<u16>>()
            .into_iter()
            .map(misses_of)
            .max()
            .unwrap_or(0);
        self.slow = counts
            .keys()
            .copied()
            .filter(|&(a, b)| a != b || !on_unknown_paths || misses_of(a) * 3 > most * 2)
            .collect();
        let by_pcie =
            self.slow.iter().any(|ends| self.paths.get(ends).is_some_and(|path| path.nvlinks == 0));
        let ailing = if by_pcie { self.with_a_bad_host_link() } else { Vec::new() };
        self.blame(self.slow.clone(), &ailing, |mesh, pairs| {
            let theirs = mesh.misses().filter(|(ends, ..)| pairs.contains(ends));
            let margin = |(_, table, place): &(Pair, &Table, Place)| {
                table.margin(&table.cells[place]).unwrap_or(f64::MAX)
            };
            let (_, table, place) = theirs.min_by(|a, b| margin(a).total_cmp(&margin(b)))?;
            let cell = &table.cells[&place];
            let mut message = mesh.against(table, place, cell.best)?;
            if cell.tries > 1 {
                message += &format!(", at best in {} tries", cell.tries);
            } else if mesh.history.end != Some(None) && mesh.history.header.imported.is_none() {
                return Some(Finding::new(
                    Code::NotFinished,
                    "",
                    format!("not measured again: {message}"),
                ));
            }
            let code = if cell.path.is_some_and(|path| path.nvlinks > 0) {
                Code::NvlinkSlow
            } else {
                Code::PeerSlow
            };
            Some(Finding::new(code, "", message).by(cell.bound?.layer))
        });
    }

    fn with_a_bad_host_link(&self) -> Vec<u16> {
        let (history, check) = (self.history, catalogue::check(HOST_COPY));
        let fails = |gpu| {
            check.is_some_and(|check| {
                Case { history, part: Part::Gpu(gpu), check }.assess().status == Some(Verdict::Fail)
            })
        };
        history.selected().filter(|&gpu| fails(gpu)).map(|gpu| self.label_of(&gpu.name)).collect()
    }

    pub(super) fn against(
        &self,
        table: &Table,
        place @ (row, column): Place,
        figure: f64,
    ) -> Option<String> {
        let (metric, cell) = (table.metric, &table.cells[&place]);
        let limit = cell.bound?.applied(self.history, metric);
        let with =
            if row == column { String::new() } else { format!(" with {}", self.name_of(column)) };
        let path = cell
            .path
            .filter(|&path| path != Path::UNKNOWN)
            .map(|path| format!(", {path},"))
            .unwrap_or_default();
        let [figure, value] = [figure, limit.value].map(|value| metric.unit.show(value));
        let side = if metric.unit.lower_is_better() { "most" } else { "least" };
        Some(format!(
            "{} of {}{with}{path} was {figure}, expected at {side} {value} ({})",
            metric.name,
            self.name_of(row),
            limit.source
        ))
    }

    /// Every cell that was measured, by test.
    pub fn figures(&self) -> impl Iterator<Item = (&'static catalogue::Metric, Place, f64)> {
        self.tables.iter().flat_map(|table| {
            table.cells.iter().map(|(&place, cell)| (table.metric, place, cell.best))
        })
    }
}
