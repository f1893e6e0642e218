//! Plants one fault at a time in a unit test's PTX, and lets the real check and the judge look for it.
//!
//! Only the test that holds the mutant is run, with the parameters of `standard`. The other kernels are
//! unchanged, so they could add nothing. One process does it all, to spare a CUDA context for each.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Context, Result, anyhow};
use rackqual_checks::{Controller, Plan, Platform, Turn, catalogue, judge, rulebook, run_task};
use rackqual_gpu::cuda::CudaNode;
use rackqual_gpu::units::{Family, Fault, Mutant, UnitTest};
use rackqual_gpu::{Gpu, Node};
use rackqual_judge::Judge;
use rackqual_model::barrier::Release;
use rackqual_model::catalogue::Subject;
use rackqual_model::codes::Effect;
use rackqual_model::job::Agents;
use rackqual_model::journal::{Device, Event, Header, Journal, Task};
use rackqual_model::plan::Setting;
use rackqual_model::results::Finding;
use rackqual_shared::wire::peers::Token;
use rackqual_shared::wire::task::Update;
use rackqual_shared::wire::{Failure, Host, HostBuffer};
use rackqual_sim::selftest::Planted;

use crate::bench::header;

/// Writes the observations of a journal's only job.
struct Line<'a>(&'a mut Journal);

impl Controller for Line<'_> {
    fn send(&mut self, update: &Update) -> Result<(), Failure> {
        if let Update::Observed(envelope) = update {
            let observation =
                catalogue().unpack_observation(envelope).map_err(Failure::software)?;
            self.0.record(Event::Observation { id: 0, observation });
        }
        Ok(())
    }

    fn barrier(&mut self, _: Token) -> Result<Release, Failure> {
        Err(Failure::software("one GPU has no barrier"))
    }
}

/// What makes a run of this one test fail.
fn failures(gpu: &mut dyn Gpu, host: &Host, test: &UnitTest, seed: u64) -> Result<Vec<Finding>> {
    let settings =
        [("profile", "standard"), ("checks", "gpu.units"), ("gpu.units.tests", test.name)];
    let plan = &Plan::new(&settings.map(|(key, value)| Setting::new(key, value, "")), false)?;
    let header = Header::new(catalogue(), "n".into(), false, seed, plan.terms.clone());
    let mut journal = Journal::in_memory(catalogue(), header)?;
    let device = Device { name: "gpu0".into(), selected: true, info: gpu.info().clone() };
    journal.record(Event::Inventory { host: host.clone(), gpus: vec![device] });

    let (check, chosen) = plan.chosen().next().context("no check")?;
    let (now, agents) = (&Judge::new(rulebook(), &journal.history), &Agents::default());
    let parts = now.machine.under_test(Subject::Gpu).collect();
    let turn = Turn { judge: now, plan, agents, check, parts, attempt: 1, round: 0 };
    let job = chosen.jobs(&turn).pop().context("no job")?;
    let job = Task { seed: job.seed(seed, "gpu0"), work: job.participants[0].work.clone() };
    let task = job.pack().map_err(|failure| anyhow!("{failure}"))?;
    journal.record(Event::Start {
        id: 0,
        check: check.id.into(),
        device: "gpu0".into(),
        attempt: 1,
        job,
    });

    let platform = Platform {
        node: Box::new(CudaNode::default()),
        dram: rackqual_dram::Machine::real("/"),
        host: std::sync::Arc::new(rackqual_host::Linux { root: "/".into() }),
        verbs: Box::new(rackqual_rdma::Ibverbs),
        only_measures: true,
        may_run_commands: false,
    };
    run_task(&task, &platform, Some(gpu), &mut Line(&mut journal)).map_err(|it| anyhow!("{it}"))?;
    journal.record(Event::Finish { id: 0, failure: None });
    journal.end(None);
    let results = judge(&journal.history).1.into_iter().filter(|result| result.check == check.id);
    let findings = results.flat_map(|result| result.findings);
    Ok(findings.filter(|finding| finding.code.effect() == Effect::Fail).collect())
}

/// The families take turns, and so do the tests of each.
pub fn hunt(count: u64, seed: u64, out: &mut impl Write) -> Result<()> {
    let node = CudaNode::default();
    let (host, gpus) = node.discover().map_err(|why| anyhow!("{why:?}"))?;
    let opened = node.open(&gpus.first().context("no GPU")?.uuid, HostBuffer::Minimal);
    let gpu = &mut Planted::new(opened.map_err(|failure| anyhow!("{failure}"))?, None);
    let tests = gpu.unit_tests().map_err(|failure| anyhow!("{failure}"))?;
    let families: BTreeSet<Family> = tests.iter().map(|test| test.family).collect();
    let of_family = |&family| tests.iter().filter(move |test| test.family == family).cycle();
    let mut queues: Vec<_> = families.iter().map(of_family).collect();

    // For each kind of fault: how many were put on their SM, and how many there were.
    let mut scores: BTreeMap<Family, [[u32; 2]; 3]> = BTreeMap::new();
    for (key, queue) in (seed * count..).take(count.try_into()?).zip((0..queues.len()).cycle()) {
        let test = queues[queue].next().context("no test")?;
        let (mutant, instruction) =
            Mutant::draw(test, gpu.info().sm_count, key).context("no instruction")?;
        (gpu.mutant, gpu.mutations) = (Some((test.name, mutant)), 0);
        let found = failures(gpu, &host, test, key)?;
        let lane = format!(" on lane {} of ", mutant.lane);
        let is_located = matches!(&found[..], [only]
            if only.device == format!("gpu0/sm{}", mutant.sm) && only.message.contains(&lane));
        if !is_located {
            let said = found.first().map_or("nothing was found", |finding| &finding.message);
            let (name, changed) = (test.name, gpu.mutations);
            writeln!(
                out,
                "In `{name}`, {instruction}: {mutant}. It changed {changed} results, and {said}."
            )?;
        }
        let kind = match mutant.fault {
            Fault::Stuck(_) => 0,
            Fault::Flips { .. } => 1,
            Fault::When { .. } => 2,
        };
        let [located, all] = &mut scores.entry(test.family).or_default()[kind];
        (*located, *all) = (*located + u32::from(is_located), *all + 1);
    }
    header(out, &["Family", "Stuck bits", "Rare flips", "Operand-dependent"])?;
    for (family, kinds) in &scores {
        let cells = kinds.map(|[located, all]| format!("{located} of {all}"));
        writeln!(out, "| {family:?} | {} |", cells.join(" | "))?;
    }
    let located: u32 = scores.values().flatten().map(|[located, _]| located).sum();
    Ok(writeln!(out, "\n{located} of {count} were caught, on the right SM and lane.")?)
}
