//! One archive with all the evidence that a journal holds.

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
use rackqual_model::{journal, waiver};
use serde_json::json;

use crate::Report;
use crate::checksum::Summing;
use crate::fleet::judge_alone;

const FORMAT: u32 = 1;

pub struct Bundle {
    /// Of the archive and the one folder in it.
    pub name: String,
    pub ticket: String,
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

impl Bundle {
    pub fn of(path: &Path) -> Result<Self> {
        let (history, journal_bytes) = journal::read_from(catalogue(), journal::open(path)?, path)?;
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
        let plain =
            |c: char| if c.is_ascii_alphanumeric() || c == '_' || c == '-' { c } else { '_' };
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
            name: format!(
                "{}-rma",
                history.header.node.chars().map(plain).take(80).collect::<String>()
            ),
            ticket: ticket::page(&history, &report),
            pages,
            journal: path.into(),
            journal_bytes,
        })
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
        for (name, text) in &self.pages {
            sums += &add(name, text.len() as u64, &mut text.as_bytes())?;
        }
        let mut journal = journal::open(&self.journal).map_err(io::Error::other)?;
        sums += &add("journal.jsonl", self.journal_bytes, &mut journal)?;
        add("SHA256SUMS", sums.len() as u64, &mut sums.as_bytes())?;
        archive.into_inner()?.finish().map(drop)
    }
}
