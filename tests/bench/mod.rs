//! What the GPU's benchmarks share.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Timed<T> {
    #[allow(dead_code, reason = "not every benchmark is about wall time")]
    pub seconds: f64,
    pub output: T,
}

/// From before the process starts until it has gone.
pub fn time(command: &mut Command) -> Result<Timed<String>> {
    let start = Instant::now();
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(!output.stdout.is_empty(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(Timed { seconds, output: String::from_utf8(output.stdout)? })
}

pub fn time_json(command: &mut Command) -> Result<Timed<Value>> {
    let Timed { seconds, output } = time(command)?;
    Ok(Timed { seconds, output: serde_json::from_str(&output)? })
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn findings(report: &Value) -> impl Iterator<Item = &Value> {
    list(&report["results"]).flat_map(|result| list(&result["findings"]))
}

/// A figure is worth nothing unless its run passed.
pub fn ensure_passed(report: &Value) -> Result<()> {
    let why: Vec<String> = findings(report).map(Value::to_string).collect();
    ensure!(report["verdict"] == "pass", "a run ended {}:\n{}", report["verdict"], why.join("\n"));
    Ok(())
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> Option<f64>) -> Result<f64> {
    let mut figures: Vec<f64> =
        runs.iter().map(figure).collect::<Option<_>>().context("a figure is missing")?;
    figures.sort_by(f64::total_cmp);
    Ok(figures[figures.len() / 2])
}

pub fn metric(runs: &[Timed<Value>], name: &str, field: &str) -> Result<f64> {
    let figure = |run: &Timed<Value>| {
        let mut metrics = list(&run.output["results"]).flat_map(|result| list(&result["metrics"]));
        metrics.find(|metric| metric["name"] == name)?[field].as_f64()
    };
    median(runs, figure).with_context(|| name.to_owned())
}

pub fn header(out: &mut impl Write, columns: &[&str]) -> Result<()> {
    Ok(writeln!(out, "\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()))?)
}
