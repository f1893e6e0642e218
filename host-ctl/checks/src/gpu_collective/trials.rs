//! What the journal says of each group of GPUs that has been tried.

use std::collections::{BTreeMap, BTreeSet};

use rackqual_judge::limits::{self, Bound, tighter};
use rackqual_judge::{Case, Judge};
use rackqual_model::catalogue::{Scope, Spec, Subject};
use rackqual_model::fabric::collective::{
    COLLECTIVE, COLLECTIVE_ABANDONED, COLLECTIVE_TIME, COLLECTIVE_WRONG, Collective,
    CollectiveWrong, NO_NCCL, Operation,
};
use rackqual_model::journal::{History, JobHistory};
use rackqual_model::machine::Part;
use rackqual_model::metric::Metric;
use rackqual_model::names::gpu_label;
use rackqual_model::plan::Limit;
use rackqual_model::results::Verdict;

use super::floors::{Links, metric_name};
use super::likeness::Likeness;
use super::search::{Standing, Symptom};
use super::workload::STALLED;

/// One group, over all its attempts. GPUs are known by the numbers in their labels.
#[derive(Default)]
pub struct Trial<'a> {
    /// In the order of their ranks.
    pub gpus: Vec<u16>,
    /// Some of its ranks never started, or were forgotten when the run was resumed.
    pub is_partial: bool,
    /// It has been tried since the run was last resumed.
    pub is_current: bool,
    pub standing: Standing,
    /// How many attempts gave every figure.
    pub tries: u32,
    pub rates: BTreeMap<Operation, Rate>,
    /// Each with the GPU that found it.
    pub wrong: Vec<(u16, &'a CollectiveWrong)>,
    /// The words of a rank that gave up, though no rank had failed.
    pub abandoned: Option<&'a str>,
    pub is_stalled: bool,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Rate {
    pub metric: &'static Metric,
    pub best: f64,
    pub worst: f64,
    pub peak: Option<f64>,
    pub bound: Option<Bound>,
}

pub struct Trials<'a> {
    pub all: Vec<Trial<'a>>,
    /// Those whose own tasks failed, or that have been set aside.
    pub gone: BTreeSet<u16>,
    /// Why, and whether the plan named the library.
    pub no_nccl: Option<(&'a str, bool)>,
}

type Rank<'a> = (&'a JobHistory, &'a Collective);

pub fn gpu<'a>(judge: &'a Judge<'a>, number: u16) -> Option<&'a Part<'a>> {
    judge.machine.part(&gpu_label(number.into()))
}

/// A rank that has given up is sound, even if NCCL's abort then takes its worker down.
pub fn has_failed(job: &JobHistory) -> bool {
    !job.has_not_failed() && job.seen(&COLLECTIVE_ABANDONED).next().is_none()
}

impl Rate {
    pub fn misses(&self, figure: f64) -> bool {
        self.bound.is_some_and(|bound| figure < bound.value())
    }
}

impl<'a> Trial<'a> {
    pub fn is_a_pair(&self) -> bool {
        self.gpus.len() == 2 && !self.is_partial
    }

    fn add(&mut self, history: &History, check: &'static Spec, ranks: &[Rank<'a>]) {
        let (jobs, (first, task)) = (|| ranks.iter().map(|&(job, _)| job), ranks[0]);
        self.is_current |= first.resumes == history.resumptions.len();
        self.bytes = task.bytes;
        for (&gpu, job) in self.gpus.iter().zip(jobs()) {
            self.wrong.extend(job.seen(&COLLECTIVE_WRONG).map(|wrong| (gpu, wrong)));
        }
        if self.is_partial || jobs().any(has_failed) {
            return;
        }
        self.is_stalled |= jobs().any(|job| job.seen(&STALLED).next().is_some());
        let words = jobs().flat_map(|job| job.seen(&COLLECTIVE_ABANDONED));
        self.abandoned = self.abandoned.or(words.max_by_key(|it| it.len()).map(String::as_str));
        // The slowest rank's is the group's.
        let rate = |&operation: &Operation| {
            let of_rank = |job: &JobHistory| {
                Some(job.seen(&COLLECTIVE_TIME).find(|it| it.operation == operation)?.bus_rate)
            };
            let least = jobs().try_fold(f64::MAX, |least, job| Some(of_rank(job)?.min(least)))?;
            Some((operation, check.metric(&metric_name(operation))?, least))
        };
        let rates: Option<Vec<_>> = task.operations.iter().map(rate).collect();
        self.tries += u32::from(rates.is_some());
        for (operation, metric, figure) in rates.into_iter().flatten() {
            let fresh = Rate { metric, best: figure, worst: figure, peak: None, bound: None };
            let rate = self.rates.entry(operation).or_insert(fresh);
            (rate.best, rate.worst) = (rate.best.max(figure), rate.worst.min(figure));
        }
    }

    fn assess(&self) -> Standing {
        match self.rates.values().any(|rate| rate.misses(rate.best)) {
            _ if !self.wrong.is_empty() => Standing::Bad(Symptom::Wrong),
            _ if self.is_stalled => Standing::Bad(Symptom::Stalled),
            true => Standing::Bad(Symptom::Slow),
            false if self.rates.is_empty() => Standing::Unknown,
            false => Standing::Sound,
        }
    }
}

impl<'a> Trials<'a> {
    pub fn of(judge: &'a Judge<'a>, check: &'static Spec) -> Self {
        let history = judge.history;
        let jobs = || history.jobs.iter().filter(|job| job.check.id == check.id);
        let ranks: Vec<Rank> =
            jobs().filter_map(|job| Some((job, job.work.get(&COLLECTIVE)?))).collect();
        let mut all: Vec<Trial> = Vec::new();
        // A job's ranks start one after the other.
        for run in ranks.chunk_by(|a, b| b.0.id == a.0.id + 1 && b.1.rank > a.1.rank) {
            let gpus: Vec<u16> =
                run.iter().filter_map(|it| history.number_of(&it.0.device)).collect();
            let is_partial = gpus.len() != run[0].1.ranks as usize;
            let known = all.iter().position(|it| it.gpus == gpus && it.is_partial == is_partial);
            let index = known.unwrap_or_else(|| {
                all.push(Trial { gpus, is_partial, ..Trial::default() });
                all.len() - 1
            });
            all[index].add(history, check, run);
        }
        all.iter_mut().filter(|it| !it.wrong.is_empty()).for_each(|it| it.rates.clear());
        set_limits(judge, &mut all);
        let failed = jobs().filter(|job| has_failed(job)).map(|job| &job.device);
        let gone = failed.chain(history.set_aside.keys()).filter_map(|it| history.number_of(it));
        let lack = |&(job, task): &Rank<'a>| {
            Some((job.seen(&NO_NCCL).next()?.as_str(), task.library.is_some()))
        };
        let no_nccl = ranks.iter().find_map(lack);
        Self { all, gone: gone.collect(), no_nccl }
    }

    /// Those that can take part. One that another check has named would only be named again.
    pub fn fit(&self, judge: &'a Judge<'a>, own: &Spec) -> Vec<u16> {
        let mut gpus = judge.sound_gpus();
        let others =
            judge.history.checks.iter().filter(|it| it.scope == Scope::Gpus && it.id != own.id);
        for &check in others {
            let cases: Vec<Case> = judge.cases(check, Subject::Gpu).collect();
            let results = judge.rulebook.of(check).judge_all(&cases);
            let is_named = |gpu: &Part| {
                results.iter().any(|it| it.device == gpu.name && it.status > Some(Verdict::Pass))
            };
            gpus.retain(|gpu| !is_named(gpu));
        }
        let read = gpus.into_iter().filter(|gpu| judge.machine.nvlinks(gpu.name).is_some());
        let numbers = read.filter_map(|gpu| judge.history.number_of(gpu.name));
        numbers.filter(|gpu| !self.gone.contains(gpu)).collect()
    }
}

/// A site's limit and a baseline are for the node's GPUs together. Pairs out of them have their like.
fn set_limits(judge: &Judge, trials: &mut [Trial]) {
    let (history, has_larger) = (judge.history, trials.iter().any(|trial| trial.gpus.len() > 2));
    let pairs = trials.iter().filter(|trial| trial.is_a_pair());
    let pairs: Vec<_> =
        pairs.map(|it| (Links::of(judge, &it.gpus), it.gpus.clone(), it.rates.clone())).collect();
    let likeness = Likeness::new(judge);
    for trial in trials {
        let links = Links::of(judge, &trial.gpus);
        let ranks = trial.gpus.len().try_into().unwrap_or(u32::MAX);
        for (&operation, rate) in &mut trial.rates {
            let floor = links.floor(operation, ranks, trial.bytes);
            let alike = pairs.iter().filter(|(theirs, gpus, _)| {
                *theirs == links && likeness.should_match(links, &trial.gpus, gpus)
            });
            let best = alike.filter_map(|(.., rates)| Some(rates.get(&operation)?.best));
            let like = best.reduce(f64::max).map(|best| links.like(best));
            rate.peak = links.peak;
            rate.bound = match history.header.plan.limits.0.get(&rate.metric.name) {
                _ if ranks > 2 || !has_larger => {
                    let part = gpu_label(trial.gpus[0].into());
                    limits::choose(history, rate.metric, part, links.peak, || floor)
                }
                Some(own) => like.filter(|_| own.limit != Limit::Off),
                None => tighter(floor, like),
            };
        }
        trial.standing = trial.assess();
    }
}
