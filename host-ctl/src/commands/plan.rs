use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rackqual_checks::{read_journal, rulebook};
use rackqual_judge::Judge;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::output::{create_whole, note};
use rackqual_model::plan::MAX_FILE_BYTES;
use rackqual_model::results::{Finding, Verdict};
use rackqual_report::faults;
use rackqual_report::fleet::own_journals;
use rackqual_report::output::print;

#[derive(Args)]
pub struct Arguments {
    /// The journal of a node that passed, or a folder that holds only that
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// Write it to this new file [default: standard output]
    #[arg(short, long, visible_alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn execute(Arguments { journal, out }: &Arguments) -> Result<u8> {
    let (name, found) = (journal.display(), own_journals(journal)?);
    let [path] = &found[..] else {
        bail!(
            "{name} holds {} journals of nodes' own runs; name that of one good node",
            found.len()
        );
    };
    let mut history = read_journal(path)?;
    ensure!(
        history.header.imported.is_none(),
        "{name} was imported, and does not tell a node's build"
    );
    // After an upgrade, the good node is the one that the last plan's pins fail.
    history.header.plan.pins = <_>::default();
    let judge = Judge::new(rulebook(), &history);
    let (node, results) = judge.report();
    let words = |(finding, parts): &(&Finding, Vec<&str>)| {
        format!("{} {}: {}", parts.join(", "), finding.code.name(), finding.message)
    };
    let mut faults = faults(&results);
    if node.verdict != Verdict::Pass {
        let why = faults.first().map(words).unwrap_or_default();
        bail!("{name} is not of a node that passed: {why}");
    }
    ensure!(
        history.gpus.iter().all(|gpu| gpu.selected),
        "{name} is of a run with --gpu, which did not read the other GPUs; run the passive profile"
    );
    faults.retain(|(it, _)| it.code.effect() == Effect::Warn && it.code != Code::Unchecked);
    let of_the_build = results.iter().filter(|result| {
        history.checks.iter().any(|check| check.id == result.check && check.reads_the_build())
    });
    let gaps = of_the_build.filter_map(|result| result.gap());
    let gaps = gaps.map(|gap| format!("the plan cannot pin what is {gap}"));
    let warnings: Vec<String> = faults.iter().map(words).chain(gaps).collect();
    warnings
        .iter()
        .for_each(|warning| note(format_args!("{} has a warning: {warning}", node.name)));
    ensure!(
        !node.build.is_empty(),
        "{name} says nothing of its node's build; run the passive profile"
    );
    if !history.checks.iter().any(|check| check.reads_the_build()) {
        note(
            "This run did not read the whole build, so the plan pins only what it found on the way",
        );
    }
    let text = rackqual_report::plan::write(&judge, &results, &warnings);
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the plan would be over the limit of 64 KiB");
    let Some(path) = out else { return Ok(print(&text).exit_status()) };
    create_whole(path, &text)
        .map(|()| 0)
        .with_context(|| format!("cannot create {}", path.display()))
}
