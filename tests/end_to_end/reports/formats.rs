//! JUnit, OCP, Prometheus and CSV, each read back by a parser, and `--output`.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use quick_xml::events::Event;

use super::*;

const FORMATS: [&str; 7] = ["text", "json", "html", "junit", "ocp", "prometheus", "csv"];

fn of_fleet(site: &Site, flags: &str) -> String {
    let run = site.call(&format!("report fleet --inventory hosts.csv --format {flags}"));
    assert_eq!(run.status, Some(1), "{}", run.stderr);
    run.stdout
}

/// An awkward fleet's, and those of a simulated node with every check and of a real one.
fn samples(flags: &str) -> [String; 3] {
    let site = awkward_fleet();
    Journal::real("real").save(&site, "real");
    let faults = "--fault wrong-answer@gpu1,peer-corrupt@gpu2:gpu5,link-stalls@gpu0,in-use@gpu7";
    [
        of_fleet(&site, flags),
        site.run(&format!("--simulate --profile quick {faults} --format {flags}")).stdout,
        site.call(&format!("report fleet/real.jsonl --format {flags}")).stdout,
    ]
}

fn lines(stream: &str) -> Vec<Value> {
    stream.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_format_marks_what_is_simulated_and_nothing_else() {
    let site = Site::new();
    Journal::real("n1").save(&site, "real");
    Journal::real("n2").header("simulated", true).save(&site, "simulated");
    let marks = [
        "PASS (simulated)",
        "\"simulated\":true",
        "<title>PASS (simulated)",
        "name=\"n2 (simulated)\"",
        "\"simulated\":true",
        "node=\"n2\",simulated=\"true\"",
        "\"n2\",\"\",\"true\"",
    ];
    for (format, mark) in FORMATS.into_iter().zip(marks) {
        for (path, is_simulated) in
            [("fleet", true), ("fleet/simulated.jsonl", true), ("fleet/real.jsonl", false)]
        {
            let run = site.call(&format!("report {path} --format {format}"));
            assert_eq!(run.status, Some(0));
            assert_eq!(
                run.stdout.replace("\": ", "\":").contains(mark),
                is_simulated,
                "{format} {path}"
            );
        }
    }
    assert!(site.call("report fleet").stdout.ends_with("  simulated: n2\n"));
}

#[test]
fn hostile_names_are_quoted_in_host_lists() {
    let shown = of_fleet(&awkward_fleet(), "text");
    assert!(shown.contains("hbm-slow, 3 nodes: '<script>','=1+1','a;b'\n"), "{shown}");
}

#[test]
fn junit_has_a_suite_a_node_and_counts_its_cases() {
    let xml = of_fleet(&awkward_fleet(), "junit");
    let mut reader = quick_xml::Reader::from_str(&xml);
    let mut elements: BTreeMap<String, Vec<BTreeMap<String, String>>> = BTreeMap::new();
    loop {
        let tag = match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => tag,
            Event::Eof => break,
            _ => continue,
        };
        let attributes = tag.attributes().map(Result::unwrap).map(|it| {
            (it.key.0.to_owned(), quick_xml::escape::unescape(&it.value).unwrap().into_owned())
        });
        elements.entry(tag.name().0.to_owned()).or_default().push(attributes.collect());
    }
    let suite =
        |name: &str| elements["testsuite"].iter().find(|suite| suite["name"] == name).unwrap();
    for (index, name) in HOSTILE.iter().enumerate() {
        assert_eq!(
            suite(&format!("{name} (simulated)"))["failures"],
            if index < 3 { "1" } else { "0" }
        );
    }
    assert_eq!([&suite("lost")["errors"], &suite("fleet/stray.jsonl")["errors"]], ["1", "1"]);
    for (count, element) in [("tests", "testcase"), ("failures", "failure"), ("errors", "error")] {
        assert_eq!(elements["testsuites"][0][count], elements[element].len().to_string());
    }
    assert!(
        elements["failure"]
            .iter()
            .any(|it| it["type"] == "hbm-slow" && it["message"].starts_with("gpu0: "))
    );
    assert!(!elements.contains_key("script") && !elements.contains_key("img"));
}

#[test]
fn csv_has_no_formula_and_the_figures_of_the_json() {
    let site = awkward_fleet();
    let table = of_fleet(&site, "csv");
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(table.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert!(
        rows.iter().flat_map(BTreeMap::values).all(|cell| !cell.starts_with(['=', '+', '-', '@']))
    );
    assert!(table.contains("\"a;b\""));
    let of_kind = |kind: &'static str| rows.iter().filter(move |row| row["row"] == kind);
    let node = |name: &str| of_kind("node").find(|row| row["node"] == name).unwrap();
    assert_eq!([&node("'=1+1")["verdict"], &node(HOSTILE[4])["verdict"]], ["fail", "pass"]);
    assert_eq!([&node("lost")["verdict"], &node("lost")["rack"]], ["unheard", "'=r2"]);
    assert_eq!(of_kind("damaged").count(), 1);

    let json = report(&site, "", "fail");
    let values = json.results().flat_map(|it| items(&it["metrics"])).map(|it| number(&it["value"]));
    assert!(of_kind("metric").map(|row| row["value"].parse::<f64>().unwrap()).eq(values));
    assert_eq!(of_kind("finding").count(), json.findings().count());
}

#[test]
fn ocp_keeps_the_rules_that_its_schema_does_not_check() {
    let site = awkward_fleet();
    let of = |file: &str| site.call(&format!("report fleet/{file}.jsonl --format ocp")).stdout;
    for (stream, status, result) in [
        (of_fleet(&site, "ocp"), "COMPLETE", "FAIL"),
        (of("h3"), "COMPLETE", "PASS"),
        (of("cut"), "ERROR", "NOT_APPLICABLE"),
    ] {
        let lines = lines(&stream);
        assert_eq!(lines[0]["schemaVersion"], serde_json::json!({"major": 2, "minor": 0}));
        assert!(lines.iter().enumerate().all(|(index, line)| line["sequenceNumber"] == index));
        assert!(lines.is_sorted_by_key(|line| text(&line["timestamp"])));
        let end = &lines[lines.len() - 1]["testRunArtifact"]["testRunEnd"];
        assert_eq!([&end["status"], &end["result"]], [status, result]);

        let hardware = &lines[1]["testRunArtifact"]["testRunStart"]["dutInfo"]["hardwareInfos"];
        let steps: Vec<&Value> =
            lines.iter().filter_map(|line| line.get("testStepArtifact")).collect();
        for step in steps.chunk_by(|a, b| a["testStepId"] == b["testStepId"]) {
            assert!(
                step[0].get("testStepStart").and(step[step.len() - 1].get("testStepEnd")).is_some()
            );
        }
        let named =
            steps.iter().filter_map(|step| step.get("measurement").or(step.get("diagnosis")));
        assert!(named.clone().any(|it| it["name"] == "host_to_device_memcpy_ce"));
        assert_eq!(named.clone().any(|it| it["type"] == "FAIL"), result == "FAIL");
        for artifact in named {
            assert!(items(hardware).any(|it| it["hardwareInfoId"] == artifact["hardwareInfoId"]));
        }
    }
}

#[test]
#[ignore = "needs python3-jsonschema, and the OCP schema in $OCP_SCHEMA"]
fn ocp_schema_accepts_every_line() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let schema =
        std::env::var_os("OCP_SCHEMA").map_or(root.join("../shared/ocp-schema"), PathBuf::from);
    let validate = |stream: &str| {
        let site = Site::new();
        site.write("ocp", stream);
        let mut python = Command::new("/usr/bin/python3");
        Finished::from(
            python
                .arg(root.join("tests/validate_ocp.py"))
                .arg(&schema)
                .arg(site.path("ocp"))
                .output()
                .unwrap(),
        )
    };
    let streams = samples("ocp");
    for stream in &streams {
        let run = validate(stream);
        assert_eq!(
            run.stdout,
            format!("{} valid lines\n", stream.lines().count()),
            "{}",
            run.stderr
        );
    }
    for (right, wrong) in
        [("GREATER_THAN_OR_EQUAL", "MORE"), ("\"testStepId\"", "\"stray\":1,\"testStepId\"")]
    {
        assert!(validate(&streams[2].replacen(right, wrong, 1)).stderr.contains("is not valid"));
    }
}

#[test]
fn prometheus_has_each_series_once_and_escapes_its_labels() {
    let site = awkward_fleet();
    let (brief, full) = (of_fleet(&site, "prometheus"), of_fleet(&site, "prometheus -v"));
    for sample in [
        r#"rackqual_verdict{node="q\"\\'&,",simulated="true",verdict="pass"} 1"#,
        r#"rackqual_verdict{node="lost",verdict="unheard"} 1"#,
        r#"rackqual_finding{node="a;b",simulated="true",code="hbm-slow",severity="fail",part="gpu0"} 1"#,
        r#"rackqual_last_run_timestamp_seconds{node="=1+1",simulated="true"} 1798208311"#,
    ] {
        assert!(brief.lines().any(|line| line == sample), "{sample}");
    }
    let figure = "rackqual_device_local_copy_limit_bytes_per_second{";
    assert!(full.contains(figure) && !brief.contains(figure));
    let mut series: Vec<&str> = full
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect();
    series.sort_unstable();
    assert!(series.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_nothing_wrong() {
    let check = |metrics: &str| {
        let site = Site::new();
        let file = fs::File::open(site.write("metrics", metrics).path("metrics")).unwrap();
        Finished::from(
            Command::new("promtool").args(["check", "metrics"]).stdin(file).output().unwrap(),
        )
    };
    for metrics in samples("prometheus -v") {
        let run = check(&metrics);
        assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
        assert_ne!(check(&metrics.replace("_seconds", "_ms")).status, Some(0));
    }
}

#[test]
fn an_output_file_is_replaced_in_one_step() {
    let site = real_fleet(1, |_, journal| journal);
    fs::create_dir(site.path("collector")).unwrap();
    site.write("collector/gpu.prom", "old");
    symlink("collector/gpu.prom", site.path("link")).unwrap();
    let mut reader = fs::File::open(site.path("link")).unwrap();
    let run = site.call("report fleet --format prometheus --output link");
    assert_eq!((run.status, &*run.stdout), (Some(0), ""));
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!((&*seen, reader.metadata().unwrap().nlink()), ("old", 0));
    let written = fs::read_to_string(site.path("collector/gpu.prom")).unwrap();
    assert_eq!(written, site.call("report fleet --format prometheus --output -").stdout);
    assert_eq!(fs::read_dir(site.path("collector")).unwrap().count(), 1);
}

#[test]
fn an_output_file_that_cannot_or_must_not_be_written_is_refused_before_a_run() {
    let site = Site::new();
    site.write("kept.jsonl", fixture("journal-v1-real.jsonl"));
    for (path, words) in [
        ("kept.jsonl", "never overwritten"),
        ("no/file", "does not exist"),
        (".", "not a plain file"),
    ] {
        site.run(&format!("--simulate --output {path}")).assert_refused(words);
    }
    fs::create_dir(site.path("out")).unwrap();
    let run = site.run("--simulate --profile passive --format ocp --output out/n1.jsonl");
    assert!(run.status == Some(3) && run.stderr.contains("never overwritten"), "{}", run.stderr);
    assert_eq!(site.call("report out").status, Some(0));
}

#[test]
fn a_closed_pipe_keeps_the_verdict_and_a_full_disk_is_no_pass() {
    let site = real_fleet(40, |_, journal| journal);
    for format in FORMATS {
        let line = format!("report fleet --verbose --format {format}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = Finished::from(site.command(&line).stdout(writer).output().unwrap());
        assert_eq!((closed.status, &*closed.stderr), (Some(0), ""), "{format}");
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(
            Finished::from(site.command(&line).stdout(full).output().unwrap()).status,
            Some(3)
        );
    }
}
