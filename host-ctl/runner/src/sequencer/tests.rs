use std::process::ExitStatus;

use rackqual_checks::catalogue;
use rackqual_model::journal::{Device, Event, Header, Survey};
use rackqual_model::observations::METRIC;
use rackqual_model::plan::Setting;
use rackqual_shared::wire::task::Update;
use rackqual_shared::wire::{GpuInfo, Host, Metric, clip};

use super::*;
use crate::dispatcher::{Action, News};

fn plan(checks: &str) -> Plan {
    let settings = [("checks", checks), ("limits.device_local_copy", "1 GB/s")];
    Plan::new(&settings.map(|(key, value)| Setting::new(key, value, "test")), true).unwrap()
}

fn journal(plan: &Plan) -> Journal {
    let header = Header::new(catalogue(), "n1".into(), true, 1, plan.terms.clone());
    let mut journal = Journal::in_memory(catalogue(), header).unwrap();
    let gpu = |name: &str| Device { name: name.into(), selected: true, info: GpuInfo::default() };
    let host = Host { cuda_version: 0, driver_version: None, nvml_error: None };
    journal.record(Event::Inventory { host, gpus: vec![gpu("gpu0"), gpu("gpu1")] });
    journal.record(Event::Survey(Survey::default()));
    journal
}

/// Plays every executor, in steps of 50 ms. Gives each task as `milliseconds work@executor`.
/// `gpu1` measures these HBM rates in turn, in GB/s, and `gpu0` is always quick.
fn play(plan: &Plan, journal: &mut Journal, slow_rates: &[f64]) -> Vec<String> {
    let (agents, mut rates, mut tasks) = (Agents::default(), slow_rates.iter(), Vec::new());
    let mut dispatcher = Dispatcher::new(&journal.history, Duration::from_secs(10));
    let (mut sequencer, mut now) =
        (Sequencer::new(plan, &agents, &journal.history), Duration::ZERO);
    let finished = || News::Update(Update::Finished(Ok(())));
    while sequencer.role().is_some() {
        let mut actions = dispatcher.poll(now);
        if actions.is_empty() {
            sequencer.advance(journal, &mut dispatcher);
            actions = dispatcher.poll(now);
        }
        now += Duration::from_millis(if actions.is_empty() { 50 } else { 0 });
        for action in actions {
            match action {
                Action::Record(event) => journal.record(event),
                Action::Open(executor) => dispatcher.hear(&executor, finished(), now),
                Action::Close(it) => {
                    dispatcher.hear(&it, News::Closed(Some(ExitStatus::default())), now)
                }
                Action::Start(executor, task) => {
                    let place = if let Executor::Gpu(gpu) = &executor { gpu } else { "host" };
                    tasks.push(format!("{} {}@{place}", now.as_millis(), task.work.name()));
                    if task.work.name() == "hbm" {
                        let value = if place == "gpu1" { rates.next().unwrap() * 1e9 } else { 2e9 };
                        let metric = METRIC.with(Metric {
                            name: clip("device_local_copy"),
                            value,
                            spread: None,
                        });
                        dispatcher.hear(
                            &executor,
                            News::Update(Update::Observed(metric.pack().unwrap())),
                            now,
                        );
                    }
                    dispatcher.hear(&executor, finished(), now);
                }
                _ => {}
            }
        }
    }
    assert_eq!(journal.error, None);
    tasks
}

#[test]
fn health_is_read_around_everything_and_the_host_waits_for_the_gpus_to_open() {
    let plan = plan("gpu.hbm, host.memory, node.health");
    let reading = ["0 read_dimms@host", "0 read_gpu@host", "0 read_gpu@host", "0 read_node@host"];
    let work = ["0 hbm@gpu0", "0 hbm@gpu1", "0 host_memory@host"];
    let mut tasks = play(&plan, &mut journal(&plan), &[2.0]);
    // The last readings are taken side by side, by two workers.
    tasks[reading.len() + work.len()..].sort();
    assert_eq!(tasks, [&reading[..], &work, &reading].concat());
}

#[test]
fn the_hosts_cpus_and_disks_are_tested_in_the_gpus_time() {
    let plan = plan("gpu.hbm, host.cpu, host.disk");
    let tasks = play(&plan, &mut journal(&plan), &[0.5, 2.0]);
    let work = Vec::from_iter(tasks.iter().filter(|task| !task.contains("read_")));
    let first = ["0 hbm@gpu0", "0 hbm@gpu1", "0 host_cpu@host", "0 host_disk@host"];
    assert_eq!(work, [&first[..], &["250 hbm@gpu1"]].concat());
}

#[test]
fn a_slow_figure_is_retested_after_each_pause_until_it_is_met_or_twice() {
    let plan = plan("gpu.hbm");
    let all = ["0 hbm@gpu0", "0 hbm@gpu1", "250 hbm@gpu1", "2250 hbm@gpu1"];
    assert_eq!(play(&plan, &mut journal(&plan), &[0.5, 2.0]), all[..3]);
    assert_eq!(play(&plan, &mut journal(&plan), &[0.5; 3]), all);
}

#[test]
fn a_run_that_only_measures_retests_nothing() {
    let mut plan = plan("gpu.hbm");
    plan.only_measures = true;
    assert_eq!(play(&plan, &mut journal(&plan), &[0.5]).len(), 2);
}

#[test]
fn a_resumed_run_repeats_no_job_and_earns_no_further_retest() {
    let plan = plan("gpu.hbm");
    let mut journal = journal(&plan);
    play(&plan, &mut journal, &[0.5; 3]);
    journal.record(Event::Resume { time: String::new(), boot: None });
    assert_eq!(play(&plan, &mut journal, &[]), [""; 0]);
}
