//! rackqual beside its peers on one GPU. Prints the tables of docs/performance.md.

mod bench;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bench::{Timed, findings, header, list, median, metric, time, time_json};
use clap::Parser;
use serde_json::Value;

/// cuda_memtest's number for a test, and ours with the same traversals.
const MEMORY_TESTS: [(u32, &str); 3] =
    [(1, "own_address"), (2, "ones_and_zeros"), (4, "random_pattern")];
/// nvbandwidth's own defaults. Given as flags, they make rackqual move as many bytes.
const EQUAL_BYTES: [&str; 7] = ["-j", "-b", "512", "-i", "3", "--loopCount", "16"];

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    /// The path of nvbandwidth
    #[arg(long)]
    nvbandwidth: Option<PathBuf>,
    /// The path of cuda_memtest
    #[arg(long)]
    cuda_memtest: Option<PathBuf>,
    /// Alternating runs behind each median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Quick runs in a row in which to count false alarms
    #[arg(long, default_value_t = 30)]
    repeats: u16,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn wall<T>(runs: &[Timed<T>]) -> Result<f64> {
    median(runs, |run| Some(run.seconds))
}

impl Arguments {
    fn attempt(&self, flags: &str, environment: &[(&str, &str)]) -> Result<Timed<Value>> {
        let journals = tempfile::tempdir()?;
        let mut command = Command::new(&self.rackqual);
        command.args(["run", "--format", "json", "--out"]).arg(journals.path());
        time_json(command.args(flags.split(' ')).envs(environment.iter().copied()))
    }

    fn run(&self, flags: &str, environment: &[(&str, &str)]) -> Result<Timed<Value>> {
        let run = self.attempt(flags, environment)?;
        bench::ensure_passed(&run.output).with_context(|| format!("rackqual {flags}"))?;
        Ok(run)
    }

    fn several(&self, flags: &str, environment: &[(&str, &str)]) -> Result<Vec<Timed<Value>>> {
        (0..self.runs).map(|_| self.run(flags, environment)).collect()
    }

    fn bandwidth(&self, peer: &Path, out: &mut impl Write) -> Result<()> {
        let stand_in = |cache_off: &str| {
            time_json(
                Command::new(&self.rackqual)
                    .args(["bandwidth", "-j"])
                    .env("CUDA_CACHE_DISABLE", cache_off),
            )
        };
        let pair = |_| Ok((stand_in("0")?, time_json(Command::new(peer).arg("-j"))?));
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..self.runs).map(pair).collect::<Result<_>>()?;
        let uncached = stand_in("1")?.seconds;
        let statuses = |run: &Timed<Value>| -> Vec<[Value; 2]> {
            list(&run.output["nvbandwidth"]["testcases"])
                .map(|case| ["name", "status"].map(|key| case[key].clone()))
                .collect()
        };
        let expected = statuses(&theirs[0]);
        ensure!(
            ours.iter().all(|run| statuses(run) == expected),
            "the tests that ran or were waived differ"
        );
        let equal_pair = |_| {
            let ours = time_json(Command::new(&self.rackqual).arg("bandwidth").args(EQUAL_BYTES))?;
            let theirs = time_json(Command::new(peer).args(EQUAL_BYTES))?;
            ensure!(statuses(&ours) == statuses(&theirs), "the tests at equal bytes differ");
            Ok((ours, theirs))
        };
        let (ours_equal, theirs_equal): (Vec<_>, Vec<_>) =
            (0..self.runs).map(equal_pair).collect::<Result<_>>()?;
        header(out, &["Result", "rackqual", "nvbandwidth", "Ratio"])?;
        for (what, seconds, their_wall) in [
            ("Wall time", wall(&ours)?, wall(&theirs)?),
            ("Wall time, compiling the PTX", uncached, wall(&theirs)?),
            ("Wall time, at equal bytes", wall(&ours_equal)?, wall(&theirs_equal)?),
        ] {
            writeln!(
                out,
                "| {what} | {seconds:.2} s | {their_wall:.1} s | 1/{:.1} |",
                their_wall / seconds
            )?;
        }

        for name in expected
            .iter()
            .filter(|[_, status]| status == "Passed")
            .filter_map(|[name, _]| name.as_str())
        {
            let figure = |run: &Timed<Value>| {
                list(&run.output["nvbandwidth"]["testcases"]).find(|case| case["name"] == name)?["sum"].as_f64()
            };
            let unit = if name.contains("latency") { "ns" } else { "GB/s" };
            let (our, their) = (median(&ours, figure)?, median(&theirs, figure)?);
            writeln!(
                out,
                "| `{name}` | {our:.1} {unit} | {their:.1} {unit} | {:.3} |",
                our / their
            )?;
        }
        Ok(())
    }

    fn memory(&self, peer: &Path, out: &mut impl Write) -> Result<()> {
        let flags = format!(
            "--check gpu.memory --set gpu.memory.tests={}",
            MEMORY_TESTS.map(|test| test.1).join(",")
        );
        let mut peer = Command::new(peer);
        peer.args(["--disable_all", "--num_passes", "1"]);
        peer.args(
            MEMORY_TESTS.iter().flat_map(|test| ["--enable_test".into(), test.0.to_string()]),
        );
        let pair = |_| Ok((self.run(&flags, &[])?, time(&mut peer)?));
        let (ours, theirs): (Vec<_>, Vec<_>) = (0..self.runs).map(pair).collect::<Result<_>>()?;
        let number_after = |words: &str| {
            median(&theirs, |run| {
                run.output.split(words).nth(1)?.split_whitespace().next()?.parse().ok()
            })
        };

        header(out, &["Result", "rackqual", "cuda_memtest", "Ratio"])?;
        let mut rows = Vec::new();
        for (number, name) in MEMORY_TESTS {
            let our = metric(&ours, &format!("memory_test_{name}"), "value")?;
            let their = number_after(&format!("Test{number} finished in"))?;
            rows.push((format!("`{}`, its test {number}", name.replace('_', "-")), our, their));
        }
        rows.push(("Wall time for the three".into(), wall(&ours)?, wall(&theirs)?));
        for (what, our, their) in rows {
            writeln!(out, "| {what} | {our:.3} s | {their:.1} s | 1/{:.0} |", their / our)?;
        }
        let our = metric(&ours, "memory_tested", "value")? / f64::from(1 << 30);
        let their = number_after("Allocated")? / 1024.0;
        let share = metric(&ours, "free_memory_covered", "value")? * 100.0;
        Ok(writeln!(
            out,
            "| Memory tested | {our:.1} GiB, {share:.1}% of free | {their:.1} GiB | {:.3} |",
            our / their
        )?)
    }

    fn alone(&self, out: &mut impl Write) -> Result<()> {
        let (quick, standard) =
            (self.several("--profile quick", &[])?, self.several("--profile standard", &[])?);
        let node = &quick[0].output["nodes"][0];
        writeln!(
            out,
            "{}, driver {}",
            node["devices"][0]["model"], node["host"]["driver_version"]
        )?;
        header(out, &["Result", "`quick`", "`standard`"])?;
        writeln!(out, "| Wall time | {:.2} s | {:.2} s |", wall(&quick)?, wall(&standard)?)?;
        for name in ["device_local_read_sm", "device_local_write_sm", "device_local_copy_tma"] {
            let cell = |runs| -> Result<String> {
                let (rate, share) =
                    (metric(runs, name, "value")?, metric(runs, name, "share_of_peak")?);
                Ok(format!("{:.0} GB/s, {:.1}% of the pin rate", rate / 1e9, share * 100.0))
            };
            writeln!(out, "| `{name}` | {} | {} |", cell(&quick)?, cell(&standard)?)?;
        }

        let runs = (0..self.repeats)
            .map(|_| self.attempt("--profile quick", &[]))
            .collect::<Result<Vec<_>>>()?;
        let alarms = runs
            .iter()
            .filter(|run| findings(&run.output).any(|finding| finding["severity"] != "info"));
        let again = runs.iter().filter(|run| {
            list(&run.output["results"]).any(|result| result["attempts"].as_u64() > Some(1))
        });
        let slowest = runs.iter().map(|run| run.seconds).fold(0.0, f64::max);
        writeln!(
            out,
            "\nIn {} `quick` runs in a row: {} with a failure or warning, {} that measured something again; the slowest took {slowest:.2} s.",
            runs.len(),
            alarms.count(),
            again.count()
        )?;
        runs.iter()
            .flat_map(|run| findings(&run.output))
            .try_for_each(|finding| Ok(writeln!(out, "- {}", finding["message"])?))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let out = &mut std::io::stdout().lock();
    arguments.alone(out)?;
    if let Some(peer) = &arguments.nvbandwidth {
        arguments.bandwidth(peer, out)?;
    }
    arguments.cuda_memtest.as_ref().map_or(Ok(()), |peer| arguments.memory(peer, out))
}
