//! `rackqual selftest`: a clean run, and then a run for each plant. No journal is stored.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use rackqual_checks::{Plan, catalogue, judge};
use rackqual_model::codes::Effect;
use rackqual_model::journal::{Device, Header, Journal};
use rackqual_model::output::{note, printable};
use rackqual_model::plan::Setting;
use rackqual_model::results::{Finding, Verdict};
use rackqual_model::stop::Stop;
use rackqual_report::output::{Format, print, print_json};
use rackqual_report::table;
use rackqual_runner::Run;
use rackqual_sim::Fault;
use rackqual_sim::selftest::Plant;
use serde::Serialize;

use super::run::random_seed;
use super::worker;
use crate::signals::stop_on_signals;

#[derive(Args)]
pub struct Arguments {
    /// The GPU: by label, index, PCI address, UUID or serial number
    #[arg(long, value_name = "SEL", default_value = "0")]
    gpu: String,
    /// Varies the patterns [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Use the GPU even if other processes are using it, which may make those fail
    #[arg(long)]
    force: bool,
    /// Plant the faults on a simulated GPU
    #[arg(long)]
    simulate: bool,
    /// Give the simulated node a fault of its own, which the control should find
    #[arg(long = "fault", value_name = "KIND@DEVICE", requires = "simulate", value_delimiter = ',', value_parser = Fault::parse)]
    faults: Vec<Fault>,
    /// The report's format
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Serialize)]
struct Outcome {
    schema: u32,
    verdict: Verdict,
    simulated: bool,
    device: Option<Device>,
    seconds: f64,
    control: Trial,
    plants: Vec<Planting>,
}

#[derive(Serialize)]
struct Trial {
    verdict: Verdict,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
struct Planting {
    plant: String,
    check: &'static str,
    caught: bool,
    located: bool,
    findings: Vec<Finding>,
}

impl Arguments {
    fn trial(&self, plant: Option<Plant>, seed: u64, stop: &Stop) -> Result<(Trial, Vec<Device>)> {
        let plants = plant.as_ref().map_or(Plant::value_variants(), std::slice::from_ref);
        let checks: Vec<&str> = plants.iter().map(|plant| plant.check()).collect();
        let checks = checks.join(",");
        let mut settings = vec![
            ("profile", "quick"),
            ("checks", &checks),
            ("gpu.memory.tests", "random-sequence"),
        ];
        settings.extend((plant == Some(Plant::StalledKernel)).then_some(("deadline", "1s")));
        let settings: Vec<Setting> =
            settings.into_iter().map(|(key, value)| Setting::new(key, value, "selftest")).collect();
        let plan = Plan::new(&settings, self.simulate)?;

        let mut journal = Journal::in_memory(
            catalogue(),
            Header::new(catalogue(), "selftest".into(), self.simulate, seed, plan.terms.clone()),
        )?;
        let mut worker = worker::Arguments {
            simulate: self.simulate.then_some(seed),
            faults: self.faults.clone(),
            plant,
            ..worker::Arguments::default()
        };
        let _files = worker.write_files()?;
        let run = Run {
            worker: worker.command_line(),
            gpu_selectors: vec![self.gpu.clone()],
            // The control has shown that it is ours, and the last worker's memory may linger.
            force: self.force || plant.is_some(),
            stop: stop.clone(),
            ..Run::default()
        };
        drop(run.execute(&plan, &mut journal)?);
        let (node, results) = judge(&journal.history);
        let findings = results
            .into_iter()
            .flat_map(|result| result.findings)
            .filter(|finding| finding.code.effect() >= Effect::Inconclusive);
        Ok((
            Trial { verdict: node.verdict, findings: findings.collect() },
            journal.history.selected().cloned().collect(),
        ))
    }
}

fn plants_for(gpu: Option<&Device>) -> impl Iterator<Item = Plant> + use<'_> {
    let all = Plant::value_variants().iter().copied();
    all.filter(move |plant| gpu.is_none_or(|gpu| plant.suits(&gpu.info)))
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    let (started, stop, seed) =
        (Instant::now(), stop_on_signals()?, arguments.seed.unwrap_or_else(random_seed));
    let (control, mut gpus) = arguments.trial(None, seed, &stop)?;
    ensure!(
        gpus.len() < 2,
        "`{}` names {} GPUs, and the self-test uses one",
        arguments.gpu,
        gpus.len()
    );
    let (device, mut plants) = (gpus.pop(), Vec::new());
    for plant in plants_for(device.as_ref()) {
        let Some(gpu) =
            device.as_ref().filter(|_| control.verdict == Verdict::Pass && stop.reason().is_none())
        else {
            break;
        };
        note(format_args!("Planting {plant}"));
        let (Trial { findings, .. }, _) = arguments.trial(Some(plant), seed, &stop)?;
        let expected = match arguments.simulate {
            true => plant.expected(&rackqual_sim::scale_model(&gpu.info)),
            false => plant.expected(&gpu.info),
        };
        let is_there = |finding: &Finding| {
            finding.device == format!("{}{}", gpu.name, expected.part)
                && expected.phrases.iter().all(|phrase| finding.message.contains(phrase))
        };
        let caught = findings.iter().any(|finding| expected.codes.contains(&finding.code.name()));
        let located = caught && matches!(&findings[..], [only] if is_there(only));
        plants.push(Planting {
            plant: plant.to_string(),
            check: plant.check(),
            caught,
            located,
            findings,
        });
    }
    // A plant that got by is a fault of the checks, and says nothing of the hardware.
    let located = plants.iter().filter(|planting| planting.located).count();
    let proved = located == plants_for(device.as_ref()).count();
    let verdict = control.verdict.max(if proved { Verdict::Pass } else { Verdict::Inconclusive });
    let outcome = Outcome {
        schema: 1,
        verdict,
        simulated: arguments.simulate,
        device,
        seconds: started.elapsed().as_secs_f64(),
        control,
        plants,
    };
    let delivered = match arguments.format {
        Format::Text => print(&text(&outcome)),
        Format::Json => print_json(&outcome),
    };
    Ok(verdict.max(delivered).exit_status())
}

fn text(outcome: &Outcome) -> String {
    let said = |findings: &[Finding]| {
        findings
            .first()
            .map(|first| {
                printable(&format!("{} {}: {}", first.device, first.code.name(), first.message))
            })
            .unwrap_or_default()
    };
    let control = &outcome.control;
    let mut rows = vec![vec![
        "control".into(),
        String::new(),
        control.verdict.as_status().into(),
        said(&control.findings),
    ]];
    for Planting { plant, check, caught, located, findings } in &outcome.plants {
        let word = if *located {
            "caught"
        } else if *caught {
            "MISPLACED"
        } else {
            "MISSED"
        };
        rows.push(vec![plant.clone(), (*check).into(), word.into(), said(findings)]);
    }
    format!(
        "{}\n\n{}{}: {} of {} planted faults caught and located in {:.1} s{}\n",
        table(&rows, 0..0).join("\n"),
        format!("{:?}", outcome.verdict).to_uppercase(),
        if outcome.simulated { " (simulated)" } else { "" },
        outcome.plants.iter().filter(|planting| planting.located).count(),
        plants_for(outcome.device.as_ref()).count(),
        outcome.seconds,
        if control.verdict == Verdict::Pass {
            ""
        } else {
            "; none is planted unless the control passes"
        },
    )
}
