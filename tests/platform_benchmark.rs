//! Runs every simulated platform healthy over many seeds, and then with each fault of a GPU that it can have.

#[allow(dead_code, reason = "it shares the other benchmarks' helpers")]
mod bench;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::Value;

/// The DPU, the NIC and the host's memory are the same on every platform.
const CHECKS: &str = "gpu.*,node.health";
/// Faults that show only in puts.
const OF_PUTS: [&str; 2] = ["put-lost", "exclusive-process"];

/// One GPU runs no collectives, and a node whose only GPU is hidden has nothing to pass with.
const OF_SEVERAL_GPUS: [&str; 4] =
    ["collective-wrong", "collective-hang", "straggler", "gpu-hidden"];

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_rackqual"))]
    rackqual: PathBuf,
    #[arg(long, default_value_t = 100)]
    seeds: u32,
    /// Leave out the faults
    #[arg(long)]
    only_healthy: bool,
    /// [default: all]
    #[arg(long = "platform", value_delimiter = ',')]
    platforms: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `None` if the command was refused.
fn json_of(rackqual: &Path, line: &str) -> Result<Option<Value>> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(rackqual);
    command
        .args(line.split(' '))
        .args(["--format", "json"])
        .current_dir(&folder)
        .stderr(Stdio::null());
    let output = command.output()?;
    Ok((output.status.code() != Some(2))
        .then(|| serde_json::from_slice(&output.stdout))
        .transpose()?)
}

/// Those that are more than a remark.
fn findings(report: &Value) -> Vec<&Value> {
    bench::findings(report)
        .filter(|finding| finding["severity"] != "info" && finding["code"] != "amd-unproved")
        .collect()
}

/// Whether the verdict is the one that the fault's description ends with, and only its part is named.
fn is_found(report: &Value, meaning: &str, part: &str) -> bool {
    let promised = meaning.rsplit_once('(').map_or("", |(_, verdict)| verdict);
    let names_it = |finding: &&Value| {
        let device = text(&finding["device"]);
        // A link is down at both its ends, absent GPUs are the node's, and a NIC needs a sound GPU.
        device.split([':', '/']).any(|end| end == part)
            || device == part
            || ["gpu-hidden", "no-gpu"].contains(&text(&finding["code"]))
            || device == "nic0"
    };
    let (all, may_be_silent) =
        (findings(report), promised == "pass)" || promised.contains("if it has"));
    let is_excused = promised.contains("if it has") && all.is_empty();
    (promised.starts_with(text(&report["verdict"])) || is_excused)
        && all.iter().all(names_it)
        && (may_be_silent || !all.is_empty())
}

fn main() -> Result<()> {
    let Arguments { rackqual, seeds, only_healthy, platforms, .. } = Arguments::parse();
    let (rackqual, mut out) = (rackqual.canonicalize()?, std::io::stdout());
    let list = json_of(&rackqual, "list")?.context("there is no list")?;
    let chosen = |name: &&str| platforms.is_empty() || platforms.iter().any(|it| it == name);
    for platform in bench::list(&list["platforms"]).map(text).filter(chosen) {
        let run = |flags: String| {
            json_of(
                &rackqual,
                &format!(
                    "run --simulate --set simulate.platform={platform} --check {CHECKS} {flags}"
                ),
            )
        };
        let (mut clean, mut found, mut tried) = (0, 0, 0);
        for seed in 0..seeds {
            for profile in ["passive", "quick", "standard"] {
                let report =
                    run(format!("--profile {profile} --seed {seed}"))?.context("it was refused")?;
                match findings(&report).first() {
                    None if report["verdict"] == "pass" => clean += 1,
                    first => writeln!(
                        out,
                        "{platform} {profile} {seed}: {}",
                        first.unwrap_or(&&Value::Null)
                    )?,
                }
            }
        }
        for fault in bench::list(&list["faults"]).filter(|_| !only_healthy) {
            let (kind, part) = match text(&fault["on"]) {
                "a GPU" => {
                    (text(&fault["kind"]), if platform == "gh200" { "gpu0" } else { "gpu1" })
                }
                on if on.starts_with("a pair") => (text(&fault["kind"]), "gpu0:gpu1"),
                _ => continue,
            };
            if platform == "gh200" && OF_SEVERAL_GPUS.contains(&kind) {
                continue;
            }
            let puts = if OF_PUTS.contains(&kind) { "--check net.message-rate " } else { "" };
            // `quick` has neither seconds of load nor unit tests under it.
            let needs_more = ["compute-fade", "unit-marginal"].contains(&kind);
            let profile = if needs_more { "standard" } else { "quick" };
            let Some(report) =
                run(format!("--profile {profile} --seed 1 {puts}--fault {kind}@{part}"))?
            else {
                continue;
            };
            tried += 1;
            if is_found(&report, text(&fault["meaning"]), part) {
                found += 1;
            } else {
                let blames = findings(&report)
                    .into_iter()
                    .map(|it| format!("{}@{}", text(&it["code"]), text(&it["device"])));
                let blames: std::collections::BTreeSet<String> = blames.collect();
                writeln!(out, "{platform} {kind}: {} {blames:?}", report["verdict"])?;
            }
        }
        writeln!(
            out,
            "{platform}: {clean} of {} healthy runs were clean, and {found} of {tried} faults were found",
            seeds * 3
        )?;
    }
    Ok(())
}
