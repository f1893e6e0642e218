//! JUnit XML: a suite a node, and a case for each check on each device.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use rackqual_model::catalogue::INVENTORY;
use rackqual_model::output::printable;
use rackqual_model::results::{CheckResult, Finding, Verdict};

use super::Report;
use super::text::simulated;

struct Suite<'a> {
    name: String,
    /// When it started, and for how many seconds.
    time: Option<(&'a str, f64)>,
    properties: Vec<(&'static str, String)>,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    problem: Option<Problem>,
    /// Findings that do not stand in the way of a pass.
    notes: String,
}

struct Problem {
    element: &'static str,
    code: &'static str,
    message: String,
    details: String,
}

/// XML 1.0 cannot hold these characters, even escaped.
fn legal(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn case(result: &CheckResult) -> Case {
    let line = |finding: &Finding| {
        let Finding { code, device, message, .. } = finding;
        let effect = code.effect().name();
        legal(&format!("{effect} {device} {}: {message}. Next: {}", code.name(), finding.action()))
    };
    let unknown = result.status.and(result.gap()).map(|gap| legal(&gap));
    let details = result.findings.iter().map(line).chain(unknown).collect::<Vec<_>>().join("\n");
    let name = format!("{} {}", result.check, result.device);
    let gravest = result.findings.iter().rev().max_by_key(|finding| finding.code.effect());
    let (element, code, message) = match (result.status, gravest) {
        (None, _) => ("skipped", "", result.reason.clone().unwrap_or_default()),
        (Some(Verdict::Pass), _) | (_, None) => {
            return Case { name, problem: None, notes: details };
        }
        (Some(status), Some(Finding { code, device, message, .. })) => (
            if status == Verdict::Fail { "failure" } else { "error" },
            code.name(),
            format!("{device}: {message}"),
        ),
    };
    Case { name, problem: Some(Problem { element, code, message, details }), notes: String::new() }
}

/// For a node that there are no results of.
fn untested(name: &str, code: &'static str, message: &str) -> Suite<'static> {
    let problem =
        Problem { element: "error", code, message: message.into(), details: String::new() };
    let case =
        Case { name: format!("{INVENTORY} node"), problem: Some(problem), notes: String::new() };
    Suite { name: name.into(), time: None, properties: Vec::new(), cases: vec![case] }
}

fn suites(report: &Report) -> Vec<Suite<'_>> {
    let mut suites = Vec::new();
    for (node, results) in report.nodes.iter().zip(&report.results) {
        suites.push(Suite {
            name: format!("{}{}", node.name, simulated(node.simulated)),
            time: Some((&node.started, node.seconds)),
            properties: vec![
                ("verdict", node.verdict.name().into()),
                ("simulated", node.simulated.to_string()),
                ("profile", node.profile.to_string()),
                ("seed", node.seed.to_string()),
            ],
            cases: results.iter().map(case).collect(),
        });
    }
    suites.extend(report.unheard().map(|name| untested(name, "unheard", "never heard from")));
    suites.extend(report.strays().map(|it| untested(&it.journal, "damaged", &it.error)));
    suites
}

fn counts<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> [(&'static str, String); 4] {
    let problems = cases.clone().filter_map(|case| case.problem.as_ref());
    let count = |element| problems.clone().filter(|problem| problem.element == element).count();
    [
        ("tests", cases.count()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ]
    .map(|(name, count)| (name, count.to_string()))
}

fn borrowed<'a>(pairs: &'a [(&'static str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    pairs.iter().map(|(name, value)| (*name, value.as_str()))
}

pub fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let suites = suites(report);
    let mut xml = Writer::new_with_indent(&mut *out, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .with_attribute(("name", &*format!("rackqual{}", simulated(report.simulated))))
        .with_attributes(borrowed(&counts(suites.iter().flat_map(|suite| &suite.cases))))
        .write_inner_content(|xml| suites.iter().try_for_each(|suite| write_suite(xml, suite)))?;
    writeln!(out)
}

fn write_suite(xml: &mut Writer<impl Write>, suite: &Suite) -> io::Result<()> {
    let name = legal(&suite.name);
    let mut attributes = vec![("name", name.clone())];
    attributes.extend(counts(suite.cases.iter()));
    if let Some((started, seconds)) = suite.time {
        // Ant's schema, which some readers hold to, allows no time zone.
        let started = legal(started.trim_end_matches('Z'));
        attributes.extend([("timestamp", started), ("time", format!("{seconds:.3}"))]);
    }
    let element = xml.create_element("testsuite").with_attributes(borrowed(&attributes));
    element.write_inner_content(|xml| {
        xml.create_element("properties").write_inner_content(|xml| {
            borrowed(&suite.properties).try_for_each(|(name, value)| {
                let property = xml.create_element("property");
                property.with_attributes([("name", name), ("value", value)]).write_empty().map(drop)
            })
        })?;
        suite.cases.iter().try_for_each(|case| write_case(xml, &name, case))
    })?;
    Ok(())
}

fn write_case(xml: &mut Writer<impl Write>, class: &str, case: &Case) -> io::Result<()> {
    let name = legal(&case.name);
    let element = xml.create_element("testcase");
    let element = element.with_attributes([("classname", class), ("name", &name)]);
    match &case.problem {
        None if case.notes.is_empty() => element.write_empty(),
        None => element.write_inner_content(|xml| {
            xml.create_element("system-out")
                .write_text_content(BytesText::new(&case.notes))
                .map(drop)
        }),
        Some(problem) => element.write_inner_content(|xml| {
            xml.create_element(problem.element)
                .with_attributes((!problem.code.is_empty()).then_some(("type", problem.code)))
                .with_attribute(("message", &*legal(&problem.message)))
                .write_text_content(BytesText::new(&problem.details))
                .map(drop)
        }),
    }
    .map(drop)
}
