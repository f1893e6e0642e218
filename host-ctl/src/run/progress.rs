//! What is going on, on stderr: a live line for each GPU on a terminal, and a log elsewhere.

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rackqual_shared::wire::Failure;

use super::schedule::{Need, Task};
use crate::output::note;
use crate::report::printable;

const BAR_STEPS: u64 = 100;

pub struct Progress {
    names: Vec<String>,
    live: Option<(MultiProgress, Vec<ProgressBar>)>,
}

impl Progress {
    pub fn new(names: Vec<String>, simulated: bool) -> Self {
        let kind = if simulated { "simulated GPU" } else { "GPU" };
        note(format_args!(
            "Testing {} {kind}{}",
            names.len(),
            if names.len() == 1 { "" } else { "s" }
        ));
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
        Self { names, live }
    }

    fn show(&self, gpu: usize, message: String, done: f64) {
        if let Some((_, bars)) = &self.live {
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "0 to 100"
            )]
            bars[gpu].set_position((done.clamp(0.0, 1.0) * BAR_STEPS as f64) as u64);
            bars[gpu].set_message(message);
        }
    }

    pub fn status(&self, gpu: usize, status: &str) {
        self.show(gpu, status.into(), 0.0);
    }

    pub fn step(&self, gpu: usize, task: &Task, step: &str, done: f64) {
        self.show(gpu, format!("{}: {step}", title(task)), done);
    }

    pub fn finished(
        &self,
        gpu: usize,
        task: &Task,
        seconds: f64,
        failure: Option<&Failure>,
        tasks_left: usize,
    ) {
        let (name, title) = (&self.names[gpu], title(task));
        match failure {
            Some(failure) => self.say(&format!("{name} {title} stopped: {failure}")),
            None if self.live.is_none() => {
                note(format_args!("{name} {title} measured in {seconds:.2} s"))
            }
            None => {}
        }
        if tasks_left == 0 {
            self.show(gpu, "done".into(), 1.0)
        } else {
            self.status(gpu, "waiting its turn")
        }
    }

    pub fn set_aside(&self, gpu: usize) {
        self.say(&format!("{} is set aside", self.names[gpu]));
        self.status(gpu, "set aside");
    }

    /// A line that stays.
    pub fn say(&self, line: &str) {
        match &self.live {
            Some((screen, _)) => drop(screen.println(printable(line))),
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
    let together = if task.need() == Need::Everyone { " (all GPUs at once)" } else { "" };
    let again = if task.attempt > 1 { format!(", try {}", task.attempt) } else { String::new() };
    format!("{}{together}{again}", task.check.id)
}
