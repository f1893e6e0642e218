//! How much `gpu.units` catches, how busy it keeps each pipe, and whether it raises false alarms.
//! It needs an idle GPU, and prints the tables of docs/performance.md.

#[allow(dead_code, reason = "it shares the other benchmarks' helpers")]
mod bench;
#[path = "bench/mutants.rs"]
mod mutants;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bench::{Timed, findings, header, median, metric, time, time_json};
use clap::Parser;
use rackqual_gpu::units::{TESTS, VOTERS};
use serde_json::Value;

/// Nsight Compute's counters, each as a percentage, with its column's title.
const COUNTERS: [(&str, &str); 11] = [
    ("ALU", "sm__inst_executed_pipe_alu.avg.pct_of_peak_sustained_active"),
    ("FMA", "sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_active"),
    ("FP16", "sm__inst_executed_pipe_fma_type_fp16.avg.pct_of_peak_sustained_active"),
    ("FP64", "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_active"),
    ("XU", "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_active"),
    ("Tensor", "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"),
    ("LSU", "l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed"),
    ("L2", "lts__throughput.avg.pct_of_peak_sustained_elapsed"),
    ("L1 hits", "l1tex__t_sector_pipe_lsu_mem_global_op_ld_hit_rate.pct"),
    ("L2 hits", "lts__t_sector_hit_rate.pct"),
    ("HBM reads", "dram__read_throughput.avg.pct_of_peak_sustained_elapsed"),
];
const SHARES: [&str; 4] = ["registers_tested", "shared_memory_tested", "l1_tested", "l2_tested"];

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    /// Faults to plant, one at a time
    #[arg(long, default_value_t = 0)]
    mutants: u64,
    /// Chooses the mutants
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The path of Nsight Compute
    #[arg(long)]
    ncu: Option<PathBuf>,
    /// Runs of `gpu.units` in which to count findings
    #[arg(long, default_value_t = 0)]
    runs: usize,
    /// Whole `quick` runs in which to count findings
    #[arg(long, default_value_t = 0)]
    quick: usize,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn run_flags<'a>(command: &'a mut Command, folder: &Path, flags: &str) -> &'a mut Command {
    command.args(["run", "--format", "json", "--node", "n", "--out"]).arg(folder);
    command.args(flags.split(' '))
}

fn in_a_row(rackqual: &Path, flags: &str, count: usize, out: &mut impl Write) -> Result<()> {
    let once =
        |_| time_json(run_flags(&mut Command::new(rackqual), tempfile::tempdir()?.path(), flags));
    let runs: Vec<Timed<Value>> = (0..count).map(once).collect::<Result<_>>()?;
    let reports = || runs.iter().map(|run| &run.output);
    let alarms = reports().filter(|it| it["verdict"] != "pass" || findings(it).next().is_some());
    let (alarms, wall) = (alarms.count(), median(&runs, |run| Some(run.seconds))?);
    let own = metric(&runs, "unit_tests_seconds", "value")?;
    writeln!(out, "\n`{flags}`: {alarms} of {count} runs had a finding.")?;
    writeln!(out, "A run took {wall:.2} s, of which `gpu.units` took {own:.2} s.")?;
    for name in SHARES {
        writeln!(out, "`{name}`: {:.1}%", metric(&runs, name, "value")? * 100.0)?;
    }
    reports().flat_map(findings).try_for_each(|finding| Ok(writeln!(out, "{finding}")?))
}

fn counters(rackqual: &Path, ncu: &Path, out: &mut impl Write) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (log, names) = (folder.path().join("counters.csv"), COUNTERS.map(|row| row.1).join(","));
    let mut command = Command::new(ncu);
    command.args("--clock-control none --target-processes all --csv --page raw".split(' '));
    command.args(["--metrics", &names, "--log-file"]).arg(&log).arg(rackqual);
    let flags = "--check gpu.units --set gpu.units.passes=1 --set deadline=2min";
    time(run_flags(&mut command, folder.path(), flags))?;

    // Its own remarks begin with `==`.
    let mut table = csv::ReaderBuilder::new().comment(Some(b'=')).from_path(&log)?;
    let rows: Vec<BTreeMap<String, String>> = table.deserialize().collect::<Result<_, _>>()?;
    header(out, &[&["Test"][..], &COUNTERS.map(|row| row.0)].concat())?;
    for test in &TESTS {
        let is_its = |row: &&BTreeMap<String, String>| {
            row["Kernel Name"] == test.name.replace('-', "_")
                && !row["Grid Size"].starts_with(&format!("({VOTERS},"))
        };
        let Some(row) = rows.iter().find(is_its) else { continue };
        let cell = |(_, name): &(&str, &str)| {
            let percent = row.get(*name).and_then(|text| text.parse::<f64>().ok());
            percent.map_or("unread".into(), |it| format!("{it:.0}"))
        };
        writeln!(out, "| `{}` | {} |", test.name, COUNTERS.each_ref().map(cell).join(" | "))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let (Arguments { rackqual, mutants, seed, ncu, runs, quick, .. }, out) =
        (Arguments::parse(), &mut std::io::stdout());
    for (flags, count) in [("--profile quick --check gpu.units", runs), ("--profile quick", quick)]
    {
        if count > 0 {
            in_a_row(&rackqual, flags, count, out)?;
        }
    }
    ncu.map_or(Ok(()), |ncu| counters(&rackqual, &ncu, out))?;
    if mutants > 0 { mutants::hunt(mutants, seed, out) } else { Ok(()) }
}
