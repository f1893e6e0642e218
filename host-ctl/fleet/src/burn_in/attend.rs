//! `fleet run`'s side of a burn-in: it submits the jobs that are missing, and follows them all. Slurm's
//! queue is the only record of which jobs there are, so a kill at any moment loses none.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use humantime::format_duration;
use rackqual_model::stop::Stop;

use super::copy::{is_finished, whole_bytes};
use super::line::{Closed, Line};
use super::{Assignment, Program};
use crate::dispatch::{Submission, TICK, verdict_of};
use crate::ledger::Ledger;
use crate::relay;
use crate::scoreboard::Scoreboard;
use crate::slurm::batch::{self, Job, State};

const SCRIPT: &str = include_str!("job.sh");
/// How long a job holds its node while it waits for a follower to bring the program.
const SECONDS_FOR_THE_PROGRAM: u32 = 600;
/// Between looks at the queue, and between tries at a job. It grows with the wait.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const MOST_PAUSE: Duration = Duration::from_secs(30);
/// For a job that has never answered.
const MOST_TRIES: u32 = 3;
const REJOIN: &str = "--resume goes on with it";

/// A node whose burn-in is to be seen through.
pub struct Ward<'a> {
    pub ledger: &'a Ledger,
    pub program: Program,
    /// Its folder on the node.
    pub folder: PathBuf,
    /// sbatch's flags, or why no new job would start there.
    pub request: Result<Vec<String>, String>,
    /// All of srun's flags but the job's id.
    pub follower: Submission,
}

pub struct Attendance {
    pub parallel: usize,
    /// How long a job may be queued, or out of reach.
    pub wait: Duration,
    /// How long a follower may be silent before another takes its place.
    pub silence: Duration,
    /// On any signal we leave, and the jobs go on.
    pub stop: Stop,
    /// But Ctrl-C stops them too.
    pub ctrl_c: Arc<AtomicBool>,
}

/// The nodes whose burn-in was not seen through.
#[derive(Default)]
pub struct Left {
    /// Their jobs may still be running.
    pub running: HashSet<String>,
    pub unsubmitted: HashSet<String>,
}

struct Case<'a> {
    ward: Ward<'a>,
    line: Option<Line>,
    /// We have submitted its job or heard from it, so if the job goes, somebody meant it to.
    had_job: bool,
    was_heard: bool,
    tries: u32,
    /// Since it was submitted, or last heard.
    since: Instant,
    /// A look at the queue from before this says nothing of it.
    changed: Instant,
    complaint: Option<String>,
}

enum Step {
    Waiting,
    Busy,
    Done(String),
    /// Its job may still be running.
    Left(String),
}

/// One look at the queue.
struct Look {
    taken: Instant,
    /// By job name and node.
    jobs: Result<HashMap<String, HashMap<String, Job>>>,
}

impl Look {
    fn at(cases: &[Case]) -> Self {
        let names: HashSet<String> = cases.iter().map(|it| it.ward.ledger.job_name()).collect();
        let each = names.into_iter().map(|name| batch::queue(&name).map(|jobs| (name, jobs)));
        Self { taken: Instant::now(), jobs: each.collect() }
    }

    fn job_of(&self, case: &Case) -> Result<Option<Job>, &anyhow::Error> {
        let named = self.jobs.as_ref()?.get(&case.ward.ledger.job_name());
        Ok(named.and_then(|jobs| jobs.get(case.node())).copied())
    }
}

impl Attendance {
    pub fn execute(&self, wards: Vec<Ward>) -> Left {
        relay::allow_many_files();
        let mut board = Scoreboard::new(wards.len());
        let mut cases: Vec<Case> = wards.into_iter().map(Case::new).collect();
        let (mut look, mut left, mut ending) = (Look::at(&cases), Left::default(), Vec::new());
        while !cases.is_empty() && (self.stop.reason().is_none() || self.is_stopping()) {
            let apart = cases.iter().filter(|case| case.line.is_none());
            let pause = apart.map(|case| self.pause(case)).min();
            if pause.is_some_and(|pause| look.taken.elapsed() > pause) {
                look = Look::at(&cases);
            }
            let has_room = cases.iter().filter(|case| case.had_job).count() < self.parallel;
            // One call to Slurm a tick spares its controller a burst.
            let mut is_busy = false;
            cases.retain_mut(|case| {
                let step = match &case.line {
                    Some(_) => self.listen(case, &mut ending, &board),
                    None if is_busy || look.taken < case.changed => Step::Waiting,
                    None => self.reach(case, &look, has_room),
                };
                is_busy |= matches!(step, Step::Busy);
                let (Step::Done(outcome) | Step::Left(outcome)) = &step else { return true };
                board.done(case.node(), outcome);
                left.running.extend(matches!(step, Step::Left(_)).then(|| case.node().to_owned()));
                false
            });
            ending.retain_mut(|srun: &mut Child| matches!(srun.try_wait(), Ok(None)));
            let is_running = |case: &&Case| case.line.as_ref().and_then(Line::last_heard).is_some();
            let running = cases.iter().filter(is_running).count();
            board.show(running, cases.len() - running);
            thread::sleep(TICK);
        }
        for mut case in cases {
            case.line.take().map(Line::close);
            let has_none = !case.had_job && look.job_of(&case).is_ok_and(|job| job.is_none());
            let list = if has_none { &mut left.unsubmitted } else { &mut left.running };
            list.insert(case.node().into());
        }
        left
    }

    fn is_stopping(&self) -> bool {
        self.ctrl_c.load(Ordering::Relaxed)
    }

    fn pause(&self, case: &Case) -> Duration {
        let most = if self.is_stopping() { LEAST_PAUSE } else { MOST_PAUSE };
        (case.since.elapsed() / 10).clamp(LEAST_PAUSE, most)
    }

    fn listen(&self, case: &mut Case, ending: &mut Vec<Child>, board: &Scoreboard) -> Step {
        if self.is_stopping() {
            case.line.iter_mut().for_each(Line::stop_the_run);
        }
        let is_over = |it: &mut Line| it.has_ended() || it.silent_since().elapsed() > self.silence;
        let Some(line) = case.line.take_if(is_over) else { return Step::Waiting };
        let Closed { heard, error, complaint, srun } = line.close();
        ending.push(srun);
        if let Some(error) = error {
            return Step::Left(format!("left running: {error:#}; {REJOIN}"));
        }
        if let Some(status) = heard.exit {
            return case.collected(verdict_of(status).unwrap_or(format!("not run: {complaint}")));
        }
        if let Some(last) = heard.last {
            (case.had_job, case.was_heard, case.since) = (true, true, last);
            board.say(&format!("{}: out of reach; waiting for its job", case.node()));
        }
        (case.changed, case.complaint) = (Instant::now(), Some(complaint));
        Step::Waiting
    }

    /// For a node that has no follower.
    fn reach(&self, case: &mut Case, look: &Look, has_room: bool) -> Step {
        let (is_late, wait) = (case.since.elapsed() > self.wait, format_duration(self.wait));
        let job = match look.job_of(case) {
            Ok(job) => job,
            Err(_) if !is_late && !self.is_stopping() => return Step::Waiting,
            Err(error) => return Step::Left(format!("lost: {error:#}; {REJOIN}")),
        };
        match job {
            None if is_finished(&case.journal()) => case.collected("finished".into()),
            None if case.had_job => case.gave_up(&format!("its job has ended{}", case.why())),
            None if self.is_stopping() => case.gave_up("it was interrupted"),
            None if !has_room => Step::Waiting,
            None => match case.submit() {
                Ok(()) => Step::Busy,
                Err(error) => case.gave_up(&format!("{error:#}")),
            },
            Some(job) if self.is_stopping() && (job.state != State::Running || case.tries > 0) => {
                case.cancel(job, "it was interrupted")
            }
            Some(job) if job.state == State::Pending && is_late => {
                case.cancel(job, &format!("it was queued for {wait}"))
            }
            Some(Job { id, .. }) if is_late && case.tries > 0 || case.is_hopeless() => {
                Step::Left(format!("lost: job {id} does not answer{}; {REJOIN}", case.why()))
            }
            Some(Job { id, state: State::Running }) => match case.follow(id) {
                Ok(()) => Step::Busy,
                Err(error) => Step::Left(format!("left running: {error:#}; {REJOIN}")),
            },
            Some(_) => Step::Waiting,
        }
    }
}

impl<'a> Case<'a> {
    fn new(ward: Ward<'a>) -> Self {
        let now = Instant::now();
        Self {
            ward,
            line: None,
            had_job: false,
            was_heard: false,
            tries: 0,
            since: now,
            changed: now,
            complaint: None,
        }
    }

    fn node(&self) -> &str {
        &self.ward.follower.node
    }

    fn journal(&self) -> PathBuf {
        self.ward.ledger.journal(self.node())
    }

    fn why(&self) -> String {
        self.complaint.as_ref().map(|complaint| format!(" ({complaint})")).unwrap_or_default()
    }

    fn is_hopeless(&self) -> bool {
        !self.was_heard && self.tries >= MOST_TRIES
    }

    fn collected(&self, outcome: String) -> Step {
        Step::Done(match self.ward.ledger.set_collected(self.node(), true) {
            Ok(()) => outcome,
            Err(error) => format!("{outcome}; {error:#}"),
        })
    }

    fn gave_up(&self, why: &str) -> Step {
        Step::Done(match self.journal().exists() {
            true => format!("lost: {why}; {REJOIN}"),
            false => format!("not started: {why}"),
        })
    }

    fn cancel(&self, job: Job, why: &str) -> Step {
        match batch::cancel(job) {
            Ok(()) => self.gave_up(why),
            Err(error) => Step::Left(format!("job {} is left: {error:#}", job.id)),
        }
    }

    fn submit(&mut self) -> Result<()> {
        let Ward { ledger, request, .. } = &self.ward;
        let flags = request.as_ref().map_err(|reason| anyhow!("{reason}"))?;
        ledger.set_collected(self.node(), false)?;
        batch::submit(&ledger.job_name(), flags, &self.script()?)?;
        let now = Instant::now();
        (self.had_job, self.tries, self.since, self.changed) = (true, 0, now, now);
        Ok(())
    }

    fn script(&self) -> Result<String> {
        let Ward { ledger, program, folder, .. } = &self.ward;
        let charter = &ledger.charter;
        let own = charter.burn_in.get(self.node()).context("it is not in this burn-in")?;
        let assignment = serde_json::to_string(&Assignment {
            node: self.node().into(),
            flags: [&charter.flags[..], own].concat(),
            orders: charter.orders.clone(),
            has_begun: whole_bytes(&self.journal())? > 0,
            home: (std::path::absolute(&ledger.folder)?, charter.id.clone()),
        })?;
        let [installed, original, sum] = match program {
            Program::Installed(path) => [path, "", ""],
            Program::Original { path, sha256 } => ["", path, sha256],
        };
        let (folder, patience) = (folder.to_string_lossy(), SECONDS_FOR_THE_PROGRAM.to_string());
        let words = shlex::try_join([&*folder, &assignment, installed, original, sum, &patience])?;
        Ok(SCRIPT.replacen("# ARGUMENTS", &format!("set -- {words}"), 1))
    }

    fn follow(&mut self, job: u32) -> Result<()> {
        let Submission { node, arguments } = &self.ward.follower;
        let arguments = [&[format!("--jobid={job}")], &arguments[..]].concat();
        let follower = Submission { node: node.clone(), arguments };
        self.line = Some(Line::open(&follower, self.ward.ledger)?);
        self.tries += 1;
        Ok(())
    }
}
