//! What `rackqual watch` costs while it runs, and what a year of it finds and leaves on disk.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rackqual_shared::linux::sysfs::children;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// The device of `rail1`, which flaps twice a day, and that of `rail2`, whose switch restarts monthly.
const FLAPPING: &str = "mlx5_3";
const HEALTHY: &str = "mlx5_0";
const INTERVAL_SECONDS: f64 = 60.0;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    /// How long to leave it running, with a reading every second
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Measure that on the simulated node, and not on this machine
    #[arg(long)]
    simulate: bool,
    /// Of the simulated year
    #[arg(long, default_value_t = 365)]
    days: u32,
    #[arg(long, default_value_t = 24)]
    readings_a_day: u32,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn command(arguments: &Arguments, folder: &Path, line: &str) -> Result<Command> {
    let mut command = Command::new(arguments.rackqual.canonicalize()?);
    command.args(line.split_whitespace()).current_dir(folder).stderr(Stdio::null());
    Ok(command)
}

/// The header, the line that says what was recalled, and the rest.
fn split_state(folder: &Path) -> Result<(String, Value, String)> {
    let journal = fs::read_to_string(folder.join("state/n1.jsonl"))?;
    let (header, rest) = journal.split_once('\n').context("no header")?;
    let (recalled, rest) = rest.split_once('\n').context("no second line")?;
    Ok((header.into(), recalled.parse()?, rest.into()))
}

fn cost(arguments: &Arguments) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let simulate = if arguments.simulate { "--simulate" } else { "" };
    let line = format!(
        "watch --state state --node n1 --interval 1s --format prometheus --output n1.prom {simulate}"
    );
    let mut timer = command(arguments, folder.path(), &line)?.spawn()?;
    sleep(Duration::from_secs(arguments.seconds));
    let [status, stat] =
        ["status", "stat"].map(|it| fs::read_to_string(format!("/proc/{}/{it}", timer.id())));
    let readings = split_state(folder.path())?.1["readings"].as_f64().context("no reading")?;
    kill_process(Pid::from_child(&timer), Signal::TERM)?;
    timer.wait()?;

    let (status, stat) = (status?, stat?);
    let kilobytes = status.split_once("VmRSS:").and_then(|it| it.1.split_whitespace().next());
    let megabytes = kilobytes.context("no VmRSS")?.parse::<f64>()? * 1024.0 / 1e6;
    let fields = stat.rsplit_once(") ").context("no state")?.1.split(' ');
    let ticks: Vec<f64> = fields.skip(11).take(4).map(str::parse).collect::<Result<_, _>>()?;
    let [own, readers] = [ticks[0] + ticks[1], ticks[2] + ticks[3]]
        .map(|ticks| ticks / rustix::param::clock_ticks_per_second() as f64 / readings);
    let share = |seconds: f64| 100.0 * seconds / INTERVAL_SECONDS;
    Ok(format!(
        "At rest: {megabytes:.1} MB. Over {readings} readings, each took {:.1} ms of CPU. At one a minute, \
         that is {:.3}% of a core, of which the timer takes {:.4}%",
        (own + readers) * 1e3,
        share(own + readers),
        share(own)
    ))
}

fn bytes_under(path: &Path) -> u64 {
    path.metadata().map_or(0, |it| it.len())
        + children(path).iter().map(|it| bytes_under(it)).sum::<u64>()
}

/// Each reading is the real program's. Time passes by making the last one older, and the node restarts
/// every 90 days. A GPU has a fault at the first reading of each week, which leaves a failure to be kept.
fn year(arguments: &Arguments) -> Result<String> {
    let (scratch, start) = (tempfile::tempdir()?, Instant::now());
    let folder = scratch.path();
    command(arguments, folder, "doctor --simulate --record node.json")?.output()?;
    let mut node: Value = fs::read_to_string(folder.join("node.json"))?.parse()?;
    let (each_day, mut downs) = (arguments.readings_a_day, [0, 0]);
    ensure!(each_day >= 2, "a day needs two readings");
    let (mut most_bytes, mut found_at, mut missed, mut wrong) = (0, None, 0, 0);
    for reading in 0..arguments.days * each_day {
        let every = |days: u32| reading > 0 && reading % (days * each_day) == 0;
        downs[0] += u32::from(reading > 0 && reading * 2 % each_day < 2);
        downs[1] += u32::from(every(30));
        if reading > 0 {
            let (header, mut recalled, rest) = split_state(folder)?;
            let uptime = recalled["uptime"].as_f64().context("no uptime")?;
            recalled["uptime"] = (uptime - 86_400.0 / f64::from(each_day)).into();
            if every(90) {
                (recalled["boot"], downs) = ("the boot before".into(), [0, 0]);
            }
            fs::write(folder.join("state/n1.jsonl"), format!("{header}\n{recalled}\n{rest}"))?;
        }
        for (device, count) in [FLAPPING, HEALTHY].into_iter().zip(downs) {
            let own = node["links"][format!("sys/class/infiniband/{device}")].as_str();
            let file = format!("{}/ports/1/counters/link_downed", own.context("no port")?);
            node["files"][file] = count.to_string().into();
        }
        fs::write(folder.join("node.json"), node.to_string())?;
        let fault = if every(7) { "--fault fabric-degraded@gpu6" } else { "" };
        let line = format!(
            "watch --once --state state --node n1 --simulate --set simulate.platform=node.json {fault}"
        );
        let report = String::from_utf8(command(arguments, folder, &line)?.output()?.stdout)?;
        let failures = report.lines().filter_map(|line| line.strip_prefix("  fail "));
        let failures = failures.filter(|it| !(every(7) && it.starts_with("gpu6 ")));
        let (flaps, others): (Vec<_>, Vec<_>) =
            failures.partition(|it| it.starts_with("rail1 port-flaps"));
        found_at = found_at.or((!flaps.is_empty()).then_some(reading));
        missed += u32::from(found_at.is_some() && flaps.is_empty());
        wrong += others.len();
        most_bytes = most_bytes.max(bytes_under(&folder.join("state")));
    }
    Ok(format!(
        "{} simulated days of {each_day} readings, in {:.0} s: at most {:.2} MB on disk. The port was found after \
         {:.0} hours, and was missed by {missed} later readings. Failures of healthy parts: {wrong}",
        arguments.days,
        start.elapsed().as_secs_f64(),
        most_bytes as f64 / 1e6,
        f64::from(found_at.context("the port was never found")?) * 24.0 / f64::from(each_day)
    ))
}

fn main() -> Result<()> {
    let (arguments, mut out) = (Arguments::parse(), std::io::stdout());
    if arguments.seconds > 0 {
        writeln!(out, "{}", cost(&arguments)?)?;
    }
    if arguments.days > 0 {
        writeln!(out, "{}", year(&arguments)?)?;
    }
    Ok(())
}
