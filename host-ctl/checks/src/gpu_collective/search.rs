//! Which GPU spoils a group. A wrong sum reaches every rank, and one slow or stuck rank holds up all.
//!
//! So a bad group is split into pairs. A sound pair clears both its GPUs, and each other GPU is tried
//! with one that is cleared. A GPU is at fault if it is bad with two partners, and one of them is cleared.

use std::collections::BTreeSet;

use rackqual_model::fabric::collective::Operation;
use rackqual_model::machine::Via;

use super::trials::Trial;

/// If no pair is sound in this many ways of pairing off, the fault is in what they share.
const MOST_PAIRINGS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    Slow,
    Stalled,
    Wrong,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// It did not reach its end.
    #[default]
    Unknown,
    Sound,
    Bad(Symptom),
}

pub struct Blame<'a> {
    pub symptom: Symptom,
    /// One GPU, the two ends of a path, or none for what the group's GPUs share.
    pub gpus: Vec<u16>,
    /// The group that shows it.
    pub trial: &'a Trial<'a>,
    /// For a GPU that was found by its pairs.
    pub partners: Vec<u16>,
}

pub struct Search<'a> {
    trials: &'a [Trial<'a>],
    gone: &'a BTreeSet<u16>,
    cleared: BTreeSet<u16>,
    /// The members of bad groups that no one GPU is known to have spoiled.
    suspects: BTreeSet<u16>,
    pub blames: Vec<Blame<'a>>,
}

impl Trial<'_> {
    pub fn symptom(&self) -> Option<Symptom> {
        if let Standing::Bad(symptom) = self.standing { Some(symptom) } else { None }
    }

    /// The GPU that a rank's data came from.
    pub fn sender(&self, rank: Option<u32>) -> Option<u16> {
        self.gpus.get(rank.filter(|_| !self.is_partial)? as usize).copied()
    }

    /// The one GPU whose results were wrong. A piece of a reduce-scatter has been through every adder.
    fn sole_witness(&self) -> Option<u16> {
        let &(gpu, _) = self.wrong.iter().find(|it| it.1.operation != Operation::ReduceScatter)?;
        self.wrong.iter().all(|it| it.0 == gpu).then_some(gpu)
    }

    /// Whom its own results point to, when its pairs do not.
    fn likeliest(&self) -> Vec<u16> {
        let direct = self.wrong.iter().map(|&(gpu, wrong)| {
            let sender =
                self.sender(wrong.source).filter(|_| wrong.operation == Operation::AllToAll);
            Some([gpu, sender?])
        });
        let ends: BTreeSet<u16> =
            direct.collect::<Option<Vec<_>>>().into_iter().flatten().flatten().collect();
        match self.sole_witness() {
            _ if (1..=2).contains(&ends.len()) => ends.into_iter().collect(),
            Some(gpu) => vec![gpu],
            None if self.is_a_pair() => self.gpus.clone(),
            None => Vec::new(),
        }
    }
}

impl Blame<'_> {
    pub fn concerns(&self, gpu: u16) -> bool {
        if self.gpus.is_empty() { &self.trial.gpus } else { &self.gpus }.contains(&gpu)
    }

    fn explains(&self, trial: &Trial, symptom: Symptom) -> bool {
        (symptom != Symptom::Wrong || self.symptom == symptom)
            && self.gpus.iter().all(|gpu| trial.gpus.contains(gpu))
            && (!self.gpus.is_empty() || self.symptom >= symptom)
    }
}

impl<'a> Search<'a> {
    pub fn of(trials: &'a [Trial<'a>], gone: &'a BTreeSet<u16>) -> Self {
        let sound = trials.iter().filter(|it| it.is_a_pair() && it.standing == Standing::Sound);
        let cleared = sound.flat_map(|pair| pair.gpus.clone()).collect();
        let mut search =
            Self { trials, gone, cleared, suspects: BTreeSet::new(), blames: Vec::new() };
        search.blame_witnesses();
        search.blame_by_pairs();
        let mut rest: Vec<_> =
            trials.iter().filter(|it| search.unexplained(it).is_some()).collect();
        search.suspects = rest.iter().flat_map(|trial| trial.gpus.clone()).collect();
        // Bad pairs say something only beside sound ones. Otherwise the first group speaks for them.
        if !search.cleared.is_empty() {
            rest.sort_by_key(|trial| trial.gpus.len());
        }
        for trial in rest {
            if let Some(symptom) = search.unexplained(trial) {
                let gpus = trial.likeliest();
                search.blames.push(Blame { symptom, gpus, trial, partners: Vec::new() });
            }
        }
        search
    }

    fn unexplained(&self, trial: &Trial) -> Option<Symptom> {
        let symptom = trial.symptom()?;
        // A GPU that could no longer be tried has a finding of its own.
        let is_lost = |gpu| self.gone.contains(gpu) && !self.cleared.contains(gpu);
        let is_explained = self.blames.iter().any(|blame| blame.explains(trial, symptom))
            || symptom != Symptom::Wrong && trial.gpus.iter().any(is_lost);
        (!is_explained).then_some(symptom)
    }

    /// Wrong results that stay on one GPU, in one operation after another, need no search.
    fn blame_witnesses(&mut self) {
        for trial in self.trials.iter().filter(|trial| trial.wrong.len() > 1) {
            if let (Some(gpu), Some(symptom)) = (trial.sole_witness(), self.unexplained(trial)) {
                self.blames.push(Blame { symptom, gpus: vec![gpu], trial, partners: Vec::new() });
            }
        }
    }

    /// Each of its pairs, with the other GPU.
    fn pairs_of(&self, gpu: u16) -> impl Iterator<Item = (u16, &'a Trial<'a>)> + use<'a> {
        self.trials.iter().filter(|trial| trial.is_a_pair()).filter_map(move |trial| {
            let place = trial.gpus.iter().position(|&it| it == gpu)?;
            Some((trial.gpus[1 - place], trial))
        })
    }

    fn blame_by_pairs(&mut self) {
        let all: BTreeSet<u16> = self.trials.iter().flat_map(|trial| trial.gpus.clone()).collect();
        for &gpu in all.difference(&self.cleared) {
            let bad: Vec<_> = self.pairs_of(gpu).filter(|it| it.1.symptom().is_some()).collect();
            let telling = bad.iter().filter(|(partner, _)| self.cleared.contains(partner));
            if let Some(&(_, trial)) = telling.max_by_key(|it| it.1.symptom())
                && let Some(symptom) = self.unexplained(trial).filter(|_| bad.len() > 1)
            {
                let partners = bad.iter().map(|&(partner, _)| partner).collect();
                self.blames.push(Blame { symptom, gpus: vec![gpu], trial, partners });
            }
        }
    }

    fn has_tried(&self, group: &[u16]) -> bool {
        let mut same = self.trials.iter().filter(|it| it.gpus == group && !it.is_partial);
        same.any(|trial| trial.is_current || trial.standing != Standing::Unknown)
    }

    fn untried(&self, a: u16, b: u16) -> Option<Vec<u16>> {
        Some(vec![a.min(b), a.max(b)]).filter(|pair| !self.has_tried(pair))
    }

    /// Each GPU goes with the nearest that it has not been with.
    fn pair_off(&self, mut gpus: Vec<u16>, via: &dyn Fn(u16, u16) -> Via) -> Vec<Vec<u16>> {
        let mut pairs = Vec::new();
        while let Some(&gpu) = gpus.first() {
            let all = gpus[1..].iter().filter_map(|&other| self.untried(gpu, other));
            let pair = all.min_by_key(|pair| via(pair[0], pair[1]));
            gpus.retain(|it| *it != gpu && pair.iter().all(|pair| !pair.contains(it)));
            pairs.extend(pair);
        }
        pairs
    }

    fn pairs_for_suspects(&self, fit: &[u16], via: &dyn Fn(u16, u16) -> Via) -> Vec<Vec<u16>> {
        let (partners, open): (Vec<u16>, Vec<u16>) =
            fit.iter().partition(|it| self.cleared.contains(it));
        let is_named =
            |gpu: u16| self.blames.iter().any(|it| it.gpus == [gpu] && !it.partners.is_empty());
        let suspects =
            open.into_iter().filter(|&gpu| self.suspects.contains(&gpu) && !is_named(gpu));
        let suspects = suspects.filter(|&gpu| self.pairs_of(gpu).count() <= MOST_PAIRINGS);
        if partners.is_empty() {
            let open = suspects.filter(|&gpu| self.pairs_of(gpu).count() < MOST_PAIRINGS);
            return self.pair_off(open.collect(), via);
        }
        suspects.filter_map(|gpu| partners.iter().find_map(|&it| self.untried(gpu, it))).collect()
    }

    /// The groups to try next, out of those GPUs that are `fit`. There are none once the search is over.
    pub fn next(
        &self,
        fit: &[u16],
        via: &dyn Fn(u16, u16) -> Via,
        is_comparable: &dyn Fn(&[u16]) -> bool,
    ) -> Vec<Vec<u16>> {
        let pairs = self.pairs_for_suspects(fit, via);
        let is_blamed = |gpu: &u16| self.blames.iter().any(|blame| blame.concerns(*gpu));
        let rest: Vec<u16> = fit.iter().copied().filter(|gpu| !is_blamed(gpu)).collect();
        if !pairs.is_empty() || rest.len() < 2 {
            return pairs;
        }
        if !self.has_tried(&rest) {
            return vec![rest];
        }
        // Where the whole crosses PCIe its floor is loose, and pairs with like links say more.
        let is_sound =
            self.trials.iter().any(|it| it.gpus == rest && it.standing == Standing::Sound);
        let farthest = rest[1..].iter().map(|&gpu| via(rest[0], gpu)).max();
        let has_no_pair = |&gpu: &u16| self.pairs_of(gpu).all(|(_, it)| !self.has_tried(&it.gpus));
        let mut pairs = match is_sound && farthest > Some(Via::Nvlink) {
            true => self.pair_off(rest.into_iter().filter(has_no_pair).collect(), via),
            false => Vec::new(),
        };
        pairs.retain(|pair| is_comparable(pair));
        pairs
    }
}
