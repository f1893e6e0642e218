//! What is going on, on stderr: a live line for each device on a terminal, and a log elsewhere.

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rackqual_model::catalogue::{Role, Subject};
use rackqual_model::journal::History;
use rackqual_model::machine::NODE;
use rackqual_model::output::{note, printable};

use crate::dispatcher::Activity;

const BAR_STEPS: u64 = 100;

pub struct Progress {
    names: Vec<String>,
    quiet: bool,
    live: Option<(MultiProgress, Vec<ProgressBar>)>,
}

impl Progress {
    pub fn new(history: &History) -> Self {
        let simulated = history.header.simulated;
        let gpus: &[String] = &history.selected().map(|gpu| gpu.name.clone()).collect::<Vec<_>>();
        let dpus: &[String] = &history.dpus.iter().map(|dpu| dpu.name.clone()).collect::<Vec<_>>();
        let nics: &[String] = &history.nics.iter().map(|nic| nic.name.clone()).collect::<Vec<_>>();
        let rails: &[String] =
            &history.rails().iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let count = |(names, kind): (&[String], &str)| {
            let (mark, plural) = (
                if simulated { "simulated " } else { "" },
                if names.len() == 1 { "" } else { "s" },
            );
            (!names.is_empty()).then(|| format!("{} {mark}{kind}{plural}", names.len()))
        };
        let counts: Vec<String> = [(gpus, "GPU"), (dpus, "DPU"), (nics, "NIC"), (rails, "rail")]
            .into_iter()
            .filter_map(count)
            .collect();
        if !counts.is_empty() {
            note(format_args!("Testing {}", counts.join(", ")));
        }
        let mut names = [gpus, dpus, nics].concat();
        let loads = |subject| history.checks_on(subject).any(|check| check.role != Role::Passive);
        names.extend(rails.iter().filter(|_| loads(Subject::Rail)).cloned());
        let is_passive = history.header.plan.profile == rackqual_model::plan::Profile::Passive;
        names.extend((loads(Subject::Node) && !is_passive).then(|| NODE.into()));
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

    fn draw(&self, part: &str, message: &str, done: f64) {
        let bars = self.live.iter().flat_map(|(_, bars)| self.names.iter().zip(bars));
        for (_, bar) in bars.filter(|(name, _)| *name == part) {
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "0 to 100"
            )]
            bar.set_position((done.clamp(0.0, 1.0) * BAR_STEPS as f64) as u64);
            bar.set_message(printable(message));
        }
    }

    pub fn show(&self, part: &str, activity: Activity) {
        match activity {
            Activity::Opening => self.draw(part, "starting", 0.0),
            Activity::Step { title, step, done } => {
                self.draw(part, &format!("{title}: {step}"), done)
            }
            Activity::Ended { title, seconds, failure, is_quiet } => {
                match failure {
                    Some(failure) => self.say(&format!("{part} {title} stopped: {failure}")),
                    None if is_quiet || self.live.is_some() => {}
                    None => self.say(&format!("{part} {title} measured in {seconds:.2} s")),
                }
                self.draw(part, "waiting its turn", 0.0);
            }
            Activity::SetAside => {
                self.say(&format!("{part} is set aside"));
                self.draw(part, "set aside", 0.0);
            }
            Activity::Done => self.draw(part, "done", 1.0),
        }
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
