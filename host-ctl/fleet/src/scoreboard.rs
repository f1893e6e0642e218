//! How far a fleet's run has got: a bar on a terminal, and otherwise a line a minute.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rackqual_model::output::note;

const LOGGED_EVERY: Duration = Duration::from_secs(60);

pub struct Scoreboard {
    bar: ProgressBar,
    total: usize,
    logged: Instant,
}

impl Scoreboard {
    pub fn new(total: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30.cyan/dim} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(total as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, total, logged: Instant::now() }
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| note(line));
    }

    pub fn done(&self, node: &str, outcome: &str) {
        self.bar.inc(1);
        self.say(&format!("[{}/{}] {node}: {outcome}", self.bar.position(), self.total));
    }

    pub fn show(&mut self, running: usize, queued: usize) {
        let (done, total) = (self.bar.position(), self.total);
        let counts = format!("{done} of {total} done, {running} running, {queued} queued");
        if self.bar.is_hidden() && self.logged.elapsed() > LOGGED_EVERY {
            note(&counts);
            self.logged = Instant::now();
        }
        self.bar.set_message(counts);
    }
}
