//! What is going on, on stderr: a live line for each device on a terminal, and a log elsewhere.

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rackqual_shared::wire::{Failure, Work};

use super::schedule::Task;
use crate::catalogue::NODE_STRESS;
use crate::output::note;
use crate::report::printable;

const BAR_STEPS: u64 = 100;

pub struct Progress {
    names: Vec<String>,
    quiet: bool,
    live: Option<(MultiProgress, Vec<ProgressBar>)>,
}

impl Progress {
    /// Each device has a lane, in this order.
    pub fn new(gpus: &[String], dpus: &[String], nics: &[String], simulated: bool) -> Self {
        let count = |(names, kind): (&[String], &str)| {
            let (mark, plural) = (
                if simulated { "simulated " } else { "" },
                if names.len() == 1 { "" } else { "s" },
            );
            (!names.is_empty()).then(|| format!("{} {mark}{kind}{plural}", names.len()))
        };
        let counts: Vec<String> =
            [(gpus, "GPU"), (dpus, "DPU"), (nics, "NIC")].into_iter().filter_map(count).collect();
        if !counts.is_empty() {
            note(format_args!("Testing {}", counts.join(", ")));
        }
        let names = [gpus, dpus, nics].concat();
        let screen = MultiProgress::new();
        let live = (Term::stderr().is_term() && !screen.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{prefix:6} {bar:20.cyan/dim} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = |name: &String| {
                screen.add(
                    ProgressBar::new(BAR_STEPS).with_style(style.clone()).with_prefix(name.clone()),
                )
            };
            let bars = names.iter().map(bar).collect();
            (screen, bars)
        });
        Self { names, quiet: false, live }
    }

    pub fn quiet() -> Self {
        Self { names: Vec::new(), quiet: true, live: None }
    }

    fn show(&self, lane: usize, message: String, done: f64) {
        if let Some((_, bars)) = &self.live {
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "0 to 100"
            )]
            bars[lane].set_position((done.clamp(0.0, 1.0) * BAR_STEPS as f64) as u64);
            bars[lane].set_message(printable(&message));
        }
    }

    pub fn status(&self, lane: usize, status: &str) {
        self.show(lane, status.into(), 0.0);
    }

    pub fn step(&self, lane: usize, task: &Task, step: &str, done: f64) {
        self.show(lane, format!("{}: {step}", title(task)), done);
    }

    pub fn finished(&self, lane: usize, task: &Task, seconds: f64, failure: Option<&Failure>) {
        let Some(name) = self.names.get(lane) else { return };
        let title = title(task);
        match failure {
            Some(failure) => self.say(&format!("{name} {title} stopped: {failure}")),
            // A burn-in has a line for each phase instead.
            None if self.live.is_none()
                && task.check.id != NODE_STRESS
                && task.work != Work::Wiring =>
            {
                note(format_args!("{name} {title} measured in {seconds:.2} s"))
            }
            None => {}
        }
        self.status(lane, "waiting its turn");
    }

    pub fn done(&self, lane: usize) {
        self.show(lane, "done".into(), 1.0);
    }

    pub fn set_aside(&self, lane: usize) {
        let Some(name) = self.names.get(lane) else { return };
        self.say(&format!("{name} is set aside"));
        self.status(lane, "set aside");
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        match &self.live {
            Some((screen, _)) => drop(screen.println(printable(line))),
            None if self.quiet => {}
            None => note(line),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().flat_map(|(_, bars)| bars).for_each(ProgressBar::finish_and_clear);
    }
}

fn title(task: &Task) -> String {
    let part = match task.work {
        Work::ContendedCopy(_) => " (all GPUs at once)",
        Work::DpuSignals => " (counters)",
        Work::PeerPuts(..) => " (to a peer)",
        _ => "",
    };
    let again = if task.check.id == NODE_STRESS {
        format!(", phase {}", task.attempt)
    } else if task.attempt > 1 {
        format!(", try {}", task.attempt)
    } else {
        String::new()
    };
    format!("{}{part}{again}", task.check.id)
}
