//! Putting a node's journal in the fleet's folder, which works only if the node can see that.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Assignment;
use super::copy::{open_at, whole_bytes};
use crate::ledger::Ledger;

/// Between deliveries. It grows with the run.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const MOST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Delivery {
    node: String,
    home: (PathBuf, String),
    journal: PathBuf,
}

impl Delivery {
    pub fn new(Assignment { node, home, .. }: &Assignment, journal: PathBuf) -> Self {
        Self { node: node.clone(), home: home.clone(), journal }
    }

    pub fn make(&self) -> Result<()> {
        let (folder, id) = &self.home;
        let ledger = Ledger::read(folder.clone())?.filter(|ledger| ledger.charter.id == *id);
        let path = ledger.context("the folder is not shared")?.journal(&self.node);
        let (mut own, known) = (File::open(&self.journal)?, whole_bytes(&path)?);
        // Only what is on the node's own disk may go, and the run may still be writing.
        let whole = whole_bytes(&self.journal)?;
        own.sync_data()?;
        own.seek(SeekFrom::Start(known))?;
        let mut copy = open_at(&path, known)?;
        io::copy(&mut own.take(whole.saturating_sub(known)), &mut copy)?;
        Ok(copy.sync_data()?)
    }
}

/// Deliveries while the run goes on, since a crash may take the node's folder with it.
pub struct Rounds {
    delivery: Delivery,
    start: Instant,
    last: Instant,
    /// The folder may be on a mount that has hung, so nothing waits for this.
    under_way: Option<JoinHandle<Result<()>>>,
}

impl Rounds {
    pub fn new(delivery: Delivery) -> Self {
        Self { delivery, start: Instant::now(), last: Instant::now(), under_way: None }
    }

    pub fn start_one_if_due(&mut self) {
        let pause = (self.start.elapsed() / 10).clamp(LEAST_PAUSE, MOST_PAUSE);
        if self.last.elapsed() >= pause
            && self.under_way.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let delivery = self.delivery.clone();
            self.under_way = thread::Builder::new().spawn(move || delivery.make()).ok();
            self.last = Instant::now();
        }
    }
}
