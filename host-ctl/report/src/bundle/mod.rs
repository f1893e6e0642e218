//! One archive with all the evidence that a journal holds, or that a node's runs do.

mod node;
mod ticket;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use rackqual_checks::catalogue;
use rackqual_model::journal::History;
use rackqual_model::observations::COUNTER;
use rackqual_model::output::{draft_beside, printable};
use rackqual_model::results::Verdict;
use rackqual_model::{journal, waiver};
use serde_json::json;

use self::node::Story;
use crate::Report;
use crate::checksum::Summing;
use crate::fleet::{Gather, judge_alone};

const FORMAT: u32 = 1;

pub struct Bundle {
    /// Of the archive and the one folder in it.
    pub name: String,
    pub ticket: String,
    /// The first is at the top of the archive, and the others have folders.
    runs: Vec<Evidence>,
}

/// Of one run.
struct Evidence {
    node: String,
    /// The ticket's first line, if this run is all that it tells of.
    heading: String,
    has_passed: bool,
    lines: Vec<String>,
    pages: Vec<(&'static str, String)>,
    journal: PathBuf,
    /// As much as was judged, since the run may be going on.
    journal_bytes: u64,
}

/// Before and after the run, for each DPU.
fn dpu_counters(history: &History) -> BTreeMap<&str, BTreeMap<&str, [u64; 2]>> {
    let mut all: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for job in &history.jobs {
        for counter in job.seen(&COUNTER) {
            all.entry(job.device.as_str())
                .or_default()
                .entry(counter.name.as_str())
                .or_insert([counter.value; 2])[1] = counter.value;
        }
    }
    all
}

fn folder(place: usize) -> String {
    if place == 0 { String::new() } else { format!("other-{place}/") }
}

impl Evidence {
    fn of(path: &Path, options: &Gather) -> Result<Self> {
        let (mut history, journal_bytes) =
            journal::read_from(catalogue(), journal::open(path)?, path)?;
        options.apply_to(&mut history);
        let report = Report::new(vec![judge_alone(&history, path)?]);
        let mut counters =
            json!({"rackqual_bundle": FORMAT, "simulated": report.simulated, "devices": {}});
        for (device, digest) in &history.health {
            counters["devices"][device] = json!({"facts": digest.facts, "counters": digest.tracks});
        }
        for (device, read) in dpu_counters(&history) {
            let tracks: BTreeMap<_, _> = read
                .into_iter()
                .map(|(name, [before, after])| (name, json!({"before": before, "after": after})))
                .collect();
            counters["devices"][device] = json!({"counters": {device: tracks}});
        }
        let lines = history.health.get("node").into_iter().flat_map(|digest| &digest.log.lines);
        let mut pages = vec![
            ("report.json", serde_json::to_string_pretty(&report)? + "\n"),
            ("counters.json", format!("{counters:#}\n")),
            ("kernel.log", lines.map(|line| printable(&line.text) + "\n").collect()),
        ];
        let waivers = waiver::read_beside(path)?;
        if !waivers.is_empty() {
            pages.push(("journal.waivers.json", waiver::to_text(waivers)?));
        }
        Ok(Self {
            node: history.header.node.clone(),
            heading: ticket::heading(&report.nodes[0]),
            has_passed: report.verdict == Verdict::Pass,
            lines: ticket::of_run(&history, &report),
            pages,
            journal: path.into(),
            journal_bytes,
        })
    }
}

impl Bundle {
    /// Of one journal. `rack_of` is asked for its node.
    pub fn of(
        path: &Path,
        options: &Gather,
        rack_of: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let run = Evidence::of(path, options)?;
        let ticket = ticket::page(&run.heading, rack_of(&run.node).as_deref(), &run.lines);
        Ok(Self::new(&run.node.clone(), ticket, vec![run]))
    }

    /// Of one of a fleet's nodes, over all its runs.
    pub fn of_node(report: &Report, index: usize, options: &Gather) -> Result<Self> {
        let story = Story::of(report, index).context("internal error: the node has no runs")?;
        let (mut runs, mut errors) = (Vec::new(), Vec::new());
        for path in story.journals() {
            match Evidence::of(path, options) {
                Ok(run) => runs.push(run),
                Err(error) => errors.push(error),
            }
        }
        // A damaged journal is among what stands, and the others are still evidence.
        if let Some(error) = errors.pop_if(|_| runs.is_empty()) {
            return Err(error);
        }
        let mut lines =
            story.lines(|path| runs.iter().position(|run| run.journal == path).map(folder));
        lines.extend(errors.iter().map(|error| format!("  Left out of the archive: {error:#}")));
        // A run that passed is in the archive, and would only lengthen the ticket.
        for (place, run) in runs.iter().enumerate().filter(|(at, run)| *at == 0 || !run.has_passed)
        {
            lines.push(format!("\n== By {}journal.jsonl alone. {}", folder(place), run.heading));
            lines.extend(run.lines.iter().cloned());
        }
        let ticket = ticket::page(&ticket::heading(story.node), story.rack, &lines);
        Ok(Self::new(&story.node.name, ticket, runs))
    }

    fn new(node: &str, ticket: String, runs: Vec<Evidence>) -> Self {
        let plain =
            |c: char| if c.is_ascii_alphanumeric() || c == '_' || c == '-' { c } else { '_' };
        let name = format!("{}-rma", node.chars().map(plain).take(80).collect::<String>());
        Self { name, ticket, runs }
    }

    /// The archive appears whole or not at all.
    pub fn write(&self, path: &Path) -> Result<()> {
        let written = fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| draft_beside(path))
            .and_then(|mut draft| {
                self.pack(&mut draft)?;
                draft.as_file().sync_all()?;
                Ok(draft.persist_noclobber(path)?)
            });
        match written {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{} exists; choose another --out", path.display())
            }
            other => other.map(drop).with_context(|| format!("cannot write {}", path.display())),
        }
    }

    fn pack(&self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
        // Gives the file's line of SHA256SUMS.
        let mut add = |name: &str, bytes: u64, contents: &mut dyn Read| {
            let (mut header, mut contents) =
                (tar::Header::new_gnu(), Summing::new(contents.take(bytes)));
            header.set_size(bytes);
            header.set_mode(0o644);
            header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()));
            archive.append_data(&mut header, format!("{}/{name}", self.name), &mut contents)?;
            io::Result::Ok(format!("{}  {name}\n", contents.finish()))
        };
        let mut sums = add("ticket.txt", self.ticket.len() as u64, &mut self.ticket.as_bytes())?;
        for (folder, run) in (0..).map(folder).zip(&self.runs) {
            for (name, text) in &run.pages {
                sums += &add(&format!("{folder}{name}"), text.len() as u64, &mut text.as_bytes())?;
            }
            let mut journal = journal::open(&run.journal).map_err(io::Error::other)?;
            sums += &add(&format!("{folder}journal.jsonl"), run.journal_bytes, &mut journal)?;
        }
        add("SHA256SUMS", sums.len() as u64, &mut sums.as_bytes())?;
        archive.into_inner()?.finish().map(drop)
    }
}
