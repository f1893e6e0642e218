//! A table for spreadsheets: a row for each node, result, finding and metric.

use std::borrow::Cow;
use std::io::{self, Write};

use csv::{QuoteStyle, WriterBuilder};
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, Layer, MetricStatus, NodeReport, Verdict};
use rackqual_model::units::Unit;
use serde::{Serialize, Serializer};

use super::Report;

/// Text from a user or a device, which a spreadsheet must not take for a formula.
#[derive(Clone, Copy, Default)]
struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text: Cow<str> = if self.0.contains(char::is_control) {
            printable(self.0).into()
        } else {
            self.0.into()
        };
        match text.trim_start().starts_with(['=', '+', '-', '@']) {
            true => serializer.serialize_str(&format!("'{text}")),
            false => serializer.serialize_str(&text),
        }
    }
}

/// New columns go at the end.
#[derive(Clone, Copy, Default, Serialize)]
struct Row<'a> {
    row: &'static str,
    node: Text<'a>,
    rack: Text<'a>,
    simulated: Option<bool>,
    started: Text<'a>,
    verdict: &'static str,
    check: &'static str,
    device: Text<'a>,
    serial: Text<'a>,
    status: &'static str,
    metric: &'static str,
    value: Option<f64>,
    unit: Option<Unit>,
    limit: Option<f64>,
    bound: &'static str,
    layer: Option<Layer>,
    code: &'static str,
    message: Text<'a>,
    action: &'static str,
    not_covered: Text<'a>,
}

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    // Quoted, a semicolon stays in its cell where a spreadsheet also splits on those.
    let mut table = WriterBuilder::new().quote_style(QuoteStyle::Always).from_writer(out);
    // The library would hide a closed pipe inside an error of its own.
    let mut put = |row: Row<'_>| {
        table.serialize(row).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
            _ => error.into(),
        })
    };
    let about = |name| Row {
        row: "node",
        node: Text(name),
        rack: Text(report.rack_of(name).unwrap_or_default()),
        ..Row::default()
    };
    for (node, results) in report.nodes.iter().zip(&report.results) {
        let row = Row {
            simulated: Some(node.simulated),
            started: Text(&node.started),
            verdict: node.verdict.name(),
            ..about(&node.name)
        };
        put(row)?;
        for result in results {
            let gap = result.gap().unwrap_or_default();
            rows(row, node, result, &gap).try_for_each(&mut put)?;
        }
    }
    report.unheard().try_for_each(|name| put(Row { verdict: "unheard", ..about(name) }))?;
    for damage in report.fleet.iter().flat_map(|fleet| &fleet.damaged) {
        let node = damage.node.as_deref().unwrap_or_default();
        put(Row { row: "damaged", message: Text(&damage.error), ..about(node) })?;
    }
    table.flush()
}

fn rows<'a>(
    row: Row<'a>,
    node: &'a NodeReport,
    result: &'a CheckResult,
    gap: &'a str,
) -> impl Iterator<Item = Row<'a>> {
    let on = move |device: &'a str| Row {
        check: result.check,
        device: Text(device),
        serial: Text(node.serial_of(device).unwrap_or_default()),
        ..row
    };
    let row = on(&result.device);
    let own = Row {
        row: "result",
        status: result.status.map_or("skipped", Verdict::as_status),
        message: Text(result.reason.as_deref().unwrap_or_default()),
        not_covered: Text(gap),
        ..row
    };
    let findings = result.findings.iter().map(move |finding| Row {
        row: "finding",
        status: finding.code.effect().severity(),
        layer: finding.layer,
        code: finding.code.name(),
        message: Text(&finding.message),
        action: finding.action(),
        ..on(&finding.device)
    });
    let metrics = result.metrics.iter().map(move |metric| Row {
        row: "metric",
        status: match metric.status {
            MetricStatus::Met => "met",
            MetricStatus::Missed => "missed",
            MetricStatus::Unjudged => "unjudged",
        },
        metric: metric.name,
        value: Some(metric.value),
        unit: Some(metric.unit),
        limit: metric.limit.as_ref().map(|limit| limit.value),
        bound: metric.limit.as_ref().map_or("", |limit| limit.bound),
        layer: metric.limit.as_ref().map(|limit| limit.layer),
        ..row
    });
    [own].into_iter().chain(findings).chain(metrics)
}
