//! A node's state is the journal of its last reading. The next reading replaces it in one step.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rackqual_checks::{catalogue, judge, read_journal, rulebook};
use rackqual_judge::watch::remember;
use rackqual_model::catalogue::INVENTORY;
use rackqual_model::codes::{Code, Effect};
use rackqual_model::journal::watch::{Recollection, Sighting};
use rackqual_model::journal::{Event, Header, History, Journal};
use rackqual_model::machine::NODE;
use rackqual_model::output::note;
use rackqual_model::results::{CheckResult, Finding, Verdict};
use rackqual_model::waiver::{self, Waiver};
use rackqual_report::Report;
use rackqual_report::output::{Presentation, ReportFormat};
use rustix::time::{ClockId, clock_gettime};

use super::records::Records;

#[derive(Clone, Copy, PartialEq)]
pub enum Telling {
    Report,
    /// A report is given only if its format or its file was asked for.
    Changes,
}

pub struct Store {
    telling: Telling,
    records: Records,
    /// Of the reading before.
    verdict: Option<Verdict>,
    found: BTreeSet<(Code, String)>,
    /// Those that this reading has carried out.
    waivers: Vec<Waiver>,
}

impl Store {
    /// Gives the new reading's journal too. Without a `seed` of the user's, the node keeps its last.
    pub fn open(
        dir: &Path,
        mut header: Header,
        seed: Option<u64>,
        telling: Telling,
    ) -> Result<(Self, Journal)> {
        let path = Journal::path(dir, &header.node);
        let is_ours = Records::exist(dir, &header.node);
        if !is_ours && path.exists() {
            ensure!(path.is_file() && read_journal(&path)?.watch.is_some(), not_ours(&path));
        }
        let records = Records::lock(dir, &header.node)?;
        let mut store =
            Self { telling, records, verdict: None, found: BTreeSet::new(), waivers: Vec::new() };
        let mut memory = Recollection::new(header.started.clone());
        match last_reading(&path)? {
            Some(Ok(mut last)) => {
                ensure!(
                    last.header.simulated == header.simulated,
                    "{} is of a {} node; choose another folder",
                    path.display(),
                    if header.simulated { "real" } else { "simulated" }
                );
                header.seed = seed.unwrap_or(last.header.seed);
                memory = remember(rulebook(), &mut last).with_context(|| not_ours(&path))?;
                if last.header.plan.checks.iter().any(|id| !header.plan.has(id)) {
                    memory.parts.iter_mut().for_each(|part| part.is_excused = !part.has_vanished);
                }
                let (node, results) = judge(&last);
                store.verdict = Some(node.verdict);
                store.found = notable(&results).map(|it| (it.code, it.device.clone())).collect();
            }
            Some(Err(damage)) => {
                store.records.set_aside(&path)?;
                memory.sightings.push(loss(&damage, &header.started));
            }
            None => {}
        }
        store.waivers = waiver::read_beside(&path).unwrap_or_else(|error| {
            note(format_args!("rackqual: {error:#}"));
            Vec::new()
        });
        store.waivers.iter().for_each(|waiver| memory.forget(waiver));
        let uptime = clock_gettime(ClockId::Boottime);
        memory.advance(
            rackqual_runner::boot_id(),
            uptime.tv_sec as f64 + uptime.tv_nsec as f64 / 1e9,
        );
        let mut journal = Journal::deferred(catalogue(), path, header)?;
        journal.record(Event::Watch(memory));
        Ok((store, journal))
    }

    /// Saves the reading, tells of it, and gives the exit status.
    pub fn conclude(self, mut journal: Journal, presentation: &Presentation) -> u8 {
        let (mut node, results) = judge(&journal.history);
        // A reading that was interrupted says nothing new, and the next one covers its time.
        let is_whole = journal.history.end == Some(None);
        if let Some(Some(reason)) = &journal.history.end
            && self.telling == Telling::Changes
        {
            note(format_args!("rackqual: a reading was left out: {reason}"));
            return node.verdict.exit_status();
        }
        if is_whole && let Err(error) = self.save(&journal, node.verdict, &results) {
            note(format_args!("rackqual: {error:#}"));
            // Its events will be seen again, but no reader of the folder learns of them until then.
            node.verdict = node.verdict.max(Verdict::Inconclusive);
        }
        if self.telling == Telling::Changes && presentation.is_for_the_screen() {
            return node.verdict.exit_status();
        }
        if let Some(watched) =
            node.watch.as_mut().filter(|_| presentation.format == ReportFormat::Prometheus)
        {
            watched.after = remember(rulebook(), &mut journal.history);
        }
        presentation.present(&Report::new(vec![(node, results)]))
    }

    fn save(&self, journal: &Journal, verdict: Verdict, results: &[CheckResult]) -> Result<()> {
        let header = &journal.history.header;
        let changes = self.changes(header, verdict, results);
        changes.iter().filter(|_| self.telling == Telling::Changes).for_each(note);
        journal.save_as(&journal.path)?;
        // If somebody has added a waiver meanwhile, the next reading carries it out.
        if !self.waivers.is_empty() && waiver::read_beside(&journal.path)? == self.waivers {
            let path = waiver::path_beside(&journal.path);
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        self.records.log(&header.started, &changes)?;
        if notable(results).any(|it| it.code.effect() == Effect::Fail && self.is_new(it)) {
            self.records.keep(journal)?;
        }
        Ok(())
    }

    fn is_new(&self, finding: &Finding) -> bool {
        !self.found.contains(&(finding.code, finding.device.clone()))
    }

    fn changes(&self, header: &Header, verdict: Verdict, results: &[CheckResult]) -> Vec<String> {
        let waived = |Waiver { part, codes, by, reason, .. }: &Waiver| {
            format!("waived {part} {}: by {by}, for the reason \"{reason}\"", codes.join(", "))
        };
        let mut lines = Vec::from_iter(self.waivers.iter().map(waived));
        let mut now = BTreeSet::new();
        for finding @ Finding { code, device, message, .. } in notable(results) {
            if now.insert((*code, device.clone())) && self.is_new(finding) {
                let (effect, name, action) = (code.effect().name(), code.name(), finding.action());
                lines.push(format!("{effect} {device} {name}: {message}. Next: {action}"));
            }
        }
        lines.extend(
            self.found
                .difference(&now)
                .map(|(code, part)| format!("cleared {part} {}", code.name())),
        );
        if self.verdict != Some(verdict) {
            let mark = if header.simulated { " (simulated)" } else { "" };
            lines.push(format!("{}{mark}: {}", verdict.name().to_uppercase(), header.node));
        }
        lines
    }
}

fn notable(results: &[CheckResult]) -> impl Iterator<Item = &Finding> {
    results.iter().flat_map(|result| &result.findings).filter(|it| it.code.effect() >= Effect::Warn)
}

fn not_ours(path: &Path) -> String {
    format!(
        "{} is not a reading of rackqual watch, and a run's journal is never overwritten; choose another folder",
        path.display()
    )
}

/// The inner error is damage. A file that cannot be opened may be whole, so that is the outer one.
fn last_reading(path: &Path) -> Result<Option<Result<History>>> {
    let cannot = || format!("cannot read {}", path.display());
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => ensure!(found.with_context(cannot)?.is_file(), not_ours(path)),
    }
    File::open(path).with_context(cannot)?;
    let whole = |history: History| match (&history.watch, &history.end) {
        (None, None) => bail!("{} is cut short", path.display()),
        _ => Ok(history),
    };
    Ok(Some(read_journal(path).and_then(whole)))
}

fn loss(damage: &anyhow::Error, date: &str) -> Sighting {
    Sighting {
        check: INVENTORY.into(),
        device: NODE.into(),
        code: Code::HistoryLost.name().into(),
        part: NODE.into(),
        message: format!("{damage:#}"),
        times: 1,
        first: date.into(),
        last: date.into(),
        ..Sighting::default()
    }
}
