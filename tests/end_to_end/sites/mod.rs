//! rackqual among what a site already has: host lists, schedulers and health checkers.

mod fabric_agents;
mod fabric_kubernetes;
mod fabric_slurm;
mod holds;
mod hook_limits;
mod hooks;
mod hosts;
mod image;
mod kubernetes;
mod ledger;
mod manual;
mod slurm;
mod slurm_burn_in;
mod slurm_drained;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const ODD_NAMES: [&str; 3] = ["<script>", "=1+1", "a;b"];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

/// A shell script in the site's `bin`.
fn install(site: &Site, name: &str, script: &str) {
    fs::create_dir_all(site.path("bin")).unwrap();
    // Another test's fork could hold a file that we wrote open, and then it could not be run.
    site.write("script", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(site.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    let copied =
        Command::new("cp").arg(site.path("script")).arg(site.path("bin").join(name)).status();
    assert!(copied.unwrap().success());
}

fn search_path(site: &Site) -> String {
    format!("{}:/usr/bin:/bin", site.path("bin").display())
}

/// Each as `name verdict`, sorted.
fn outcomes(report: &Report) -> Vec<String> {
    let heard = items(&report.0["nodes"])
        .map(|node| format!("{} {}", text(&node["name"]), text(&node["verdict"])));
    let unheard =
        items(&report.0["fleet"]["unheard"]).map(|name| format!("{} unheard", text(name)));
    let mut all: Vec<String> = heard.chain(unheard).collect();
    all.sort();
    all
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in: {text}");
}
