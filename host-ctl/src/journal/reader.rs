use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rackqual_shared::wire::{Job, Observation};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Event, FORMAT, History, Line};

pub const MAX_LINE_BYTES: u64 = 4 << 20;

pub fn read(path: &Path) -> Result<History> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(read_from(&file, path)?.0)
}

/// Also gives the length of the journal without any torn last line.
pub fn read_from(file: &File, path: &Path) -> Result<(History, u64)> {
    let mut file = BufReader::with_capacity(64 << 10, file);
    let (mut history, mut whole) = (None, 0);
    let mut line = Vec::new();
    for number in 1u64.. {
        let place = || format!("{}:{number}", path.display());
        line.clear();
        if file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(place)? == 0
        {
            break;
        }
        ensure!(
            (line.len() as u64) < MAX_LINE_BYTES,
            "{}: the line is over the limit of 4 MiB",
            place()
        );
        if line.trim_ascii().is_empty() || take_line(&mut history, &line).with_context(place)? {
            whole += line.len() as u64;
        }
        // In a run that is going on, more of this line may have come by now.
        if !line.ends_with(b"\n") {
            break;
        }
    }
    Ok((history.with_context(|| format!("{} is empty", path.display()))?, whole))
}

/// `false` for a torn line.
fn take_line(history: &mut Option<History>, line: &[u8]) -> Result<bool> {
    #[derive(Deserialize)]
    struct Version {
        rackqual_journal: u32,
    }

    let Some(history) = history else {
        let version = parse::<Version>(line).context("not a rackqual journal")?.rackqual_journal;
        ensure!(
            version <= FORMAT,
            "this journal is format {version}; this rackqual reads up to {FORMAT}"
        );
        *history = Some(History::new(parse(line)?)?);
        return Ok(true);
    };
    if let Some(outcome) = take_common_line(history, line) {
        return outcome.map(|()| true);
    }
    match parse::<Line>(line) {
        Ok(line) => history.apply(line.at, line.event).map(|()| true),
        // The writer was cut off in the middle of this line.
        Err(_) if !line.ends_with(b"\n") && history.end != Some(None) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Most lines are observations and starts. Read as a `Line`, each would be buffered twice to find its tag.
fn take_common_line(history: &mut History, line: &[u8]) -> Option<Result<()>> {
    #[derive(Deserialize)]
    enum ObservationTag {
        #[serde(rename = "observation")]
        Only,
    }
    #[derive(Deserialize)]
    struct Observed {
        at: f64,
        event: ObservationTag,
        id: usize,
        observation: Observation,
    }
    #[derive(Deserialize)]
    enum StartTag {
        #[serde(rename = "start")]
        Only,
    }
    #[derive(Deserialize)]
    struct Started {
        at: f64,
        event: StartTag,
        id: usize,
        check: String,
        device: String,
        attempt: u32,
        job: Job,
    }

    let text = str::from_utf8(line).ok()?;
    if let Ok(Observed { at, event: ObservationTag::Only, id, observation }) =
        serde_json::from_str(text)
    {
        return Some(history.apply(at, Event::Observation { id, observation }));
    }
    let Started { at, event: StartTag::Only, id, check, device, attempt, job } =
        serde_json::from_str(text).ok()?;
    Some(history.apply(at, Event::Start { id, check, device, attempt, job }))
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    // To the parser, every line is line 1.
    serde_json::from_slice(line.trim_ascii_end())
        .map_err(|error| anyhow!(error.to_string().replace("line 1 ", "")))
}
