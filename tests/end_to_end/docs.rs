//! The docs' tables are made from `rackqual list`. `UPDATE_DOCS=1 cargo test docs` rewrites them.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::*;

/// The first key's cells are names, and are set as code.
fn table(rows: &Value, headings: &str, keys: &[&str]) -> String {
    let row = |row: &Value| {
        let cells: Vec<&str> = keys.iter().map(|key| text(&row[key])).collect();
        format!("| `{}` | {} |\n", cells[0], cells[1..].join(" | "))
    };
    format!(
        "| {headings} |\n|{}\n{}",
        "---|".repeat(keys.len()),
        items(rows).map(row).collect::<String>()
    )
}

fn assert_holds(page: &str, block: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page);
    let contents = fs::read_to_string(&path).unwrap();
    let opening = format!("<!-- generated: {block} -->\n");
    let (before, rest) = contents.split_once(&opening).expect(block);
    let (found, after) = rest.split_once("<!-- end -->").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, format!("{before}{opening}{expected}<!-- end -->{after}")).unwrap();
    } else {
        assert_eq!(found, expected, "docs/{page} is stale: run UPDATE_DOCS=1 cargo test docs");
    }
}

#[test]
fn the_docs_tables_are_the_catalogues() {
    let list: Value = serde_json::from_str(&Site::new().call("list --format json").stdout).unwrap();
    let has_tables =
        |it: &&Value| items(&it["parameters"]).chain(items(&it["metrics"])).count() > 0;
    for check in items(&list["checks"]).filter(has_tables) {
        let parameters = table(
            &check["parameters"],
            "Parameter | Meaning | `quick` | `standard`",
            &["name", "meaning", "quick", "standard"],
        );
        let metrics =
            table(&check["metrics"], "Metric | Meaning | Limit", &["name", "meaning", "limit"]);
        assert_holds("checks.md", text(&check["id"]), &format!("{parameters}\n{metrics}"));
    }
    let findings = table(
        &list["findings"],
        "Code | Effect | Cause | Meaning | Next step",
        &["code", "effect", "cause", "meaning", "action"],
    );
    assert_holds("findings.md", "findings", &findings);
    let policies: Vec<&Value> = items(&list["kernel_log"]).collect();
    let row = |alike: &[&Value]| {
        let keys: Vec<&str> = alike.iter().map(|policy| text(&policy["key"])).collect();
        serde_json::json!({"key": keys.join("`, `"), "response": alike[0]["response"], "meaning": alike[0]["meaning"]})
    };
    let rows = policies.chunk_by(|a, b| a["meaning"] == b["meaning"]).map(row).collect();
    assert_holds(
        "findings.md",
        "kernel log",
        &table(&rows, "Key | Response | Meaning", &["key", "response", "meaning"]),
    );
    assert_holds(
        "simulator.md",
        "faults",
        &table(
            &list["faults"],
            "Fault | On | What happens (and the verdict)",
            &["kind", "on", "meaning"],
        ),
    );
}

#[test]
fn the_text_list_names_checks_parameters_and_faults() {
    let list = Site::new().call("list").stdout;
    for word in ["gpu.host-copy", "needs a GPU", "gpu.memory.tests", "page-swap"] {
        assert!(list.contains(word), "{word}");
    }
}
