//! Health, load and burn-in. Prints the tables of docs/performance.md.

#[allow(dead_code, reason = "it shares the other benchmarks' helpers")]
mod bench;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::{Timed, ensure_passed, findings, header, median, metric, time, time_json};
use clap::Parser;
use rand::{Rng, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    /// Measure on an idle GPU
    #[arg(long)]
    gpu: bool,
    /// The path of gpu_burn, with its compare kernel beside it
    #[arg(long, requires = "gpu")]
    gpu_burn: Option<PathBuf>,
    /// Runs behind each median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Healthy simulated nodes in which to count false alarms
    #[arg(long)]
    nodes: Option<usize>,
    /// The length of a simulated burn-in
    #[arg(long)]
    hours: Option<u32>,
    /// Times to kill a simulated burn-in
    #[arg(long)]
    kills: Option<u32>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn quietly(command: &mut Command) -> Result<Child> {
    Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

fn ask_the_driver(query: &str) -> Result<String> {
    let output =
        Command::new("nvidia-smi").args([query, "--format=csv,noheader,nounits"]).output()?;
    Ok(String::from_utf8(output.stdout)?)
}

fn mebibytes_in_use() -> Result<u32> {
    let answer = ask_the_driver("--query-gpu=memory.used")?;
    Ok(answer.lines().next().context("no GPU")?.trim().parse()?)
}

/// By nvidia-smi: the seconds from the program's start to 98% of the limit, and the mean share of
/// the limit over the next three seconds.
fn power(program: &mut Command) -> Result<(f64, f64, String)> {
    let (start, mut child) =
        (Instant::now(), program.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let stdout = child.stdout.take().context("no pipe")?;
    let output = thread::spawn(|| std::io::read_to_string(stdout));
    let mut shares = Vec::new();
    while child.try_wait()?.is_none() {
        let answer = ask_the_driver("--query-gpu=power.draw.instant,enforced.power.limit")?;
        let (watts, limit) =
            answer.lines().next().and_then(|line| line.split_once(',')).context("no power")?;
        shares.push((
            start.elapsed().as_secs_f64(),
            watts.trim().parse::<f64>()? / limit.trim().parse::<f64>()?,
        ));
    }
    let rise = shares.iter().find(|(_, share)| *share >= 0.98).map_or(f64::NAN, |(at, _)| *at);
    let held: Vec<f64> = shares
        .iter()
        .filter(|(at, _)| (rise + 1.0..rise + 4.0).contains(at))
        .map(|sample| sample.1)
        .collect();
    Ok((
        rise,
        held.iter().sum::<f64>() / held.len() as f64,
        output.join().ok().context("no output")??,
    ))
}

impl Arguments {
    fn run(&self, folder: &Path, flags: &str) -> Command {
        let mut command = Command::new(&self.rackqual);
        command
            .args(["run", "--format", "json", "--node", "n", "--out"])
            .arg(folder)
            .args(flags.split(' '));
        command
    }

    fn several(&self, command: impl Fn(&Path) -> Command) -> Result<Vec<Timed<Value>>> {
        let once = |_| {
            let run = time_json(&mut command(tempfile::tempdir()?.path()))?;
            ensure_passed(&run.output)?;
            Ok(run)
        };
        (0..self.runs).map(once).collect()
    }

    fn seconds_to_let_go(&self, after: Duration) -> Result<f64> {
        let folder = tempfile::tempdir()?;
        let mut child = quietly(&mut self.run(folder.path(), "--profile standard"))?;
        sleep(after);
        ensure!(child.try_wait()?.is_none(), "the run ended before the signal");
        let start = Instant::now();
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        child.wait()?;
        while mebibytes_in_use()? > 256 {
            ensure!(start.elapsed().as_secs() < 10, "the GPU's memory is still in use");
        }
        Ok(start.elapsed().as_secs_f64())
    }

    fn on_the_gpu(&self, out: &mut impl Write) -> Result<()> {
        let wall = |runs: &[Timed<Value>]| median(runs, |run| Some(run.seconds));
        header(out, &["Result", "rackqual"])?;
        let passive = self.several(|folder| self.run(folder, "--profile passive"))?;
        writeln!(out, "| `passive` | {:.2} s |", wall(&passive)?)?;
        let standard = self.several(|folder| self.run(folder, "--profile standard"))?;
        let each: Vec<String> = standard.iter().map(|run| format!("{:.1}", run.seconds)).collect();
        writeln!(out, "| `standard` | {:.1} s, of {} |", wall(&standard)?, each.join(", "))?;
        for name in ["stress_seconds", "stress_temperature"] {
            let figure = |run: &[_]| metric(run, name, "value").map(|it| format!("{it:.1}"));
            let each = standard.chunks(1).map(figure).collect::<Result<Vec<_>>>()?;
            writeln!(out, "| `{name}` in each | {} |", each.join(", "))?;
        }
        let mut selftest = Command::new(&self.rackqual);
        let selftest = time_json(selftest.args(["selftest", "--format", "json"]))?;
        ensure!(selftest.output["verdict"] == "pass", "it did not pass: {}", selftest.output);
        writeln!(out, "| `selftest`, every plant located | {:.1} s |", selftest.seconds)?;
        let let_go =
            [1, 3, 7, 11].map(|seconds| self.seconds_to_let_go(Duration::from_secs(seconds)));
        let longest = let_go
            .into_iter()
            .try_fold(0.0, |longest: f64, seconds| seconds.map(|it| longest.max(it)))?;
        writeln!(
            out,
            "| GPU free after SIGTERM, the longest of 4 points in `standard` | {longest:.2} s |"
        )?;
        for name in [
            "stress_bf16_rate",
            "cublas_bf16_rate",
            "stress_fp8_rate",
            "cublas_fp8_rate",
            "stress_mixed_rate",
            "stress_fp32_rate",
            "stress_fp64_rate",
        ] {
            let cell = metric(&standard, name, "value")
                .map_or("absent".into(), |rate| format!("{:.1} TFLOP/s", rate / 1e12));
            writeln!(out, "| `{name}` | {cell} |")?;
        }
        writeln!(
            out,
            "| `stress_hbm_rate` | {:.0} GB/s |",
            metric(&standard, "stress_hbm_rate", "value")? / 1e9
        )?;
        Ok(())
    }

    fn beside_gpu_burn(&self, out: &mut impl Write) -> Result<()> {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..self.runs {
            let run = power(&mut self.run(tempfile::tempdir()?.path(), "--check gpu.stress"))?;
            ensure_passed(&serde_json::from_str(&run.2)?)?;
            ours.push(run);
            if let Some(peer) = &self.gpu_burn {
                theirs.push(power(
                    Command::new(peer.canonicalize()?)
                        .args(["-tc", "10"])
                        .current_dir(peer.parent().context("no folder")?),
                )?);
            }
        }
        let our_rate = |output: &str| {
            metric(
                &[Timed { seconds: 0.0, output: serde_json::from_str(output).ok()? }],
                "stress_bf16_rate",
                "value",
            )
            .ok()
        };
        let their_rate = |output: &str| {
            Some(output.rsplit_once(" Gflop/s")?.0.rsplit_once('(')?.1.parse::<f64>().ok()? * 1e9)
        };
        header(out, &["Load", "To 98% of the power limit", "Then held", "Checked tensor rate"])?;
        for (name, runs, rate) in [
            ("`--check gpu.stress`", &ours, &our_rate as &dyn Fn(&str) -> Option<f64>),
            ("`gpu_burn -tc 10`", &theirs, &their_rate),
        ] {
            if !runs.is_empty() {
                let (rise, held, rate) = (
                    median(runs, |run| Some(run.0))?,
                    median(runs, |run| Some(run.1))?,
                    median(runs, |run| rate(&run.2))?,
                );
                writeln!(
                    out,
                    "| {name} | {rise:.2} s | {:.1}% | {:.0} TFLOP/s |",
                    held * 100.0,
                    rate / 1e12
                )?;
            }
        }
        Ok(())
    }

    fn false_alarms(&self, nodes: usize, out: &mut impl Write) -> Result<()> {
        let lanes = thread::available_parallelism()?.get().div_ceil(2);
        let lane = |first: usize| -> Result<Vec<String>> {
            let mut alarms = Vec::new();
            for seed in (first..nodes).step_by(lanes) {
                let report = time_json(
                    &mut self
                        .run(tempfile::tempdir()?.path(), &format!("--simulate --seed {seed}")),
                )?
                .output;
                let grave = findings(&report).find(|finding| finding["severity"] != "info");
                alarms.extend(
                    (grave.is_some() || report["verdict"] != "pass")
                        .then(|| format!("seed {seed}: {grave:?}")),
                );
            }
            Ok(alarms)
        };
        let alarms = thread::scope(|scope| {
            let threads: Vec<_> =
                (0..lanes).map(|first| scope.spawn(move || lane(first))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().ok().context("a lane panicked")?)
                .collect::<Result<Vec<_>>>()
        })?
        .concat();
        writeln!(
            out,
            "| Healthy nodes with a warning or no pass, `standard`, seeds 0 to {} | {} |",
            nodes - 1,
            alarms.len()
        )?;
        alarms.iter().try_for_each(|alarm| Ok(writeln!(out, "- {alarm}")?))
    }

    fn long_burn_in(&self, hours: u32, out: &mut impl Write) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut child = quietly(
            &mut self
                .run(folder.path(), &format!("--simulate --profile burn-in --duration {hours}h")),
        )?;
        let (journal, mut course) = (folder.path().join("n.jsonl"), Vec::new());
        while child.try_wait()?.is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
            let kilobytes = status
                .split_once("VmRSS:")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
            course.extend(
                kilobytes
                    .zip(journal.metadata().ok())
                    .map(|(kilobytes, file)| (file.len(), kilobytes / 1e3)),
            );
            sleep(Duration::from_millis(200));
        }
        ensure!(child.wait()?.success(), "the burn-in did not pass");
        let bytes = journal.metadata()?.len();
        let memory = [1, 5, 9].map(|tenths| {
            course
                .iter()
                .find(|(at, _)| *at >= bytes / 10 * tenths)
                .map_or("?".into(), |(_, memory)| format!("{memory:.1}"))
        });
        let report = time(Command::new(&self.rackqual).arg("report").arg(&journal))?;
        writeln!(
            out,
            "| Journal of a {hours}-hour burn-in | {:.0} MB, judged in {:.1} s |",
            bytes as f64 / 1e6,
            report.seconds
        )?;
        Ok(writeln!(
            out,
            "| The controller's memory at 10%, 50% and 90% of it | {} MB |",
            memory.join(", ")
        )?)
    }

    /// Each burn-in is killed and resumed until it ends.
    fn kill(&self, kills: u32, out: &mut impl Write) -> Result<()> {
        let (mut random, mut killed, mut runs) = (rand_pcg::Pcg64Mcg::seed_from_u64(1), 0, 0);
        while killed < kills {
            let folder = tempfile::tempdir()?;
            loop {
                let mut child = quietly(
                    &mut self
                        .run(folder.path(), "--simulate --profile burn-in --duration 4s --resume"),
                )?;
                if killed < kills {
                    sleep(Duration::from_secs_f64(random.random_range(0.01..2.5)));
                    child.kill()?;
                }
                let status = child.wait()?.code();
                killed += u32::from(status.is_none());
                let report = time_json(
                    Command::new(&self.rackqual)
                        .args(["report", "--format", "json"])
                        .arg(folder.path()),
                )?
                .output;
                ensure!(
                    report["verdict"] != "fail" && status.is_none_or(|code| code == 0),
                    "after {killed} kills: {status:?}, {:?}",
                    findings(&report).collect::<Vec<_>>()
                );
                if report["verdict"] == "pass" {
                    break;
                }
            }
            runs += 1;
        }
        Ok(writeln!(
            out,
            "| SIGKILL at {killed} random points | Every journal opened, and all {runs} burn-ins went on to pass |"
        )?)
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let out = &mut std::io::stdout().lock();
    if arguments.gpu {
        arguments.beside_gpu_burn(out)?;
        arguments.on_the_gpu(out)?;
    }
    header(out, &["Result (simulated)", "rackqual"])?;
    arguments
        .nodes
        .filter(|&nodes| nodes > 0)
        .map_or(Ok(()), |nodes| arguments.false_alarms(nodes, out))?;
    arguments.hours.map_or(Ok(()), |hours| arguments.long_burn_in(hours, out))?;
    arguments.kills.map_or(Ok(()), |kills| arguments.kill(kills, out))
}
