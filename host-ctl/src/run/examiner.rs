//! Passive readings, by a worker that makes no context and may hang like any other.

use std::sync::LazyLock;

use rackqual_shared::wire::{Command, Failure, FailureKind, Reply, Sign};
use rackqual_shared::worker;

use super::pool::{News, Pool, WorkerId};
use super::{START_UP_DEADLINES, Scene};
use crate::catalogue::NODE_HEALTH;
use crate::journal::{Event, Reading};
use crate::kernel_log::{KernelLine, KernelLog};

/// Differs after a restart.
pub static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
});

pub struct Examiner {
    pub pool: Pool,
    pub worker: Option<WorkerId>,
}

impl Examiner {
    /// Reads each GPU and then the node, whose log may tell of what the reading met.
    pub fn read(&mut self, scene: &Scene) {
        let journal = scene.journal();
        let history = &journal.history;
        if !history.header.plan.has(NODE_HEALTH) {
            return;
        }
        let node = history.health.get("node");
        let turn = node.map_or(0, |digest| digest.readings);
        let from_line = node
            .filter(|digest| !digest.restarted)
            .and_then(|digest| digest.track("node", "next_line"));
        let has_hung =
            |name: &String| history.health.get(name).is_some_and(|digest| digest.failure.is_some());
        let gpus = history.selected().map(|gpu| {
            (gpu.name.clone(), Command::ExamineGpu { address: gpu.info.pci_address.clone(), turn })
        });
        let rest = (
            "node".into(),
            Command::ExamineNode { from_line: from_line.map_or(0, |track| track.after), turn },
        );
        let questions: Vec<(String, Command)> =
            gpus.chain([rest]).filter(|(name, _)| !has_hung(name)).collect();
        drop(journal);

        for (device, command) in questions {
            let mut signs = Vec::new();
            let Some(outcome) = self.ask(scene, &command, &mut signs) else { return };
            if let Some(worker) = self.worker.take_if(|_| outcome.is_err()) {
                self.pool.stop(worker);
            }
            let lookback =
                if turn == 0 { scene.plan.parameters.lookback_seconds } else { f64::MAX };
            scene.journal().record(Event::Health(Reading {
                device,
                failure: outcome.err(),
                ..gather(signs, lookback)
            }));
        }
    }

    /// `None` if the run was stopped meanwhile.
    fn ask(
        &mut self,
        scene: &Scene,
        command: &Command,
        signs: &mut Vec<Sign>,
    ) -> Option<Result<(), Failure>> {
        let deadline = scene.deadline * if self.worker.is_some() { 1 } else { START_UP_DEADLINES };
        let id = match self.worker.map_or_else(|| self.pool.spawn(), Ok) {
            Ok(id) => *self.worker.insert(id),
            Err(error) => {
                return Some(Err(Failure::software(format_args!("starting a worker: {error}"))));
            }
        };
        self.pool.send(id, command);
        let until = self.pool.clock + deadline;
        while scene.reason_to_stop().is_none() {
            match self.pool.poll().filter(|(from, _)| *from == id).map(|(_, news)| news) {
                Some(News::Reply(Reply::Sign(sign))) => signs.push(sign),
                Some(News::Reply(Reply::Finished(outcome))) => return Some(outcome),
                Some(_) => return Some(Err(worker::died("its", None))),
                None if self.pool.clock > until => {
                    return Some(Err(Failure::new(
                        FailureKind::Hang,
                        format_args!("the driver gave no answer in {} s", deadline.as_secs()),
                    )));
                }
                None => {}
            }
        }
        None
    }
}

fn gather(signs: Vec<Sign>, lookback_seconds: f64) -> Reading {
    let (mut reading, mut log) = (Reading::default(), KernelLog::default());
    for sign in signs {
        match sign {
            Sign::Number { owner, name, value } => drop(
                reading
                    .numbers
                    .entry(owner.to_string())
                    .or_default()
                    .insert(name.to_string(), value),
            ),
            Sign::Fact { owner, name, text } => drop(
                reading
                    .facts
                    .entry(owner.to_string())
                    .or_default()
                    .insert(name.to_string(), text.to_string()),
            ),
            Sign::Line { age_seconds, text, .. } => {
                log.add(KernelLine {
                    text: text.to_string(),
                    times: 1,
                    old: age_seconds > lookback_seconds,
                });
            }
        }
    }
    Reading { lines: log.lines, ..reading }
}
