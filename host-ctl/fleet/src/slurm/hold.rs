//! Slurm starts no job on a drained node. So for a test, the node is resumed inside a reservation
//! that admits nobody else. The reservation has no end, so it still guards the node if we are killed.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Node, OUR_REASON, SURVEY_LIMIT, answer_of, undisturbed};

/// Slurm keeps a reservation until it knows that the last job in it has ended.
const TRIES_TO_DELETE: u32 = 60;

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub node: String,
    pub reservation: String,
    /// Why it was drained.
    pub reason: String,
    /// Whether the user asked for a pass to return it to service.
    pub may_return: bool,
}

fn scontrol(arguments: &[&str]) -> Result<String> {
    answer_of(undisturbed("scontrol").args(arguments), SURVEY_LIMIT)
}

/// Whether one of our hooks wrote it. NHC puts its own name before a check's words.
pub fn is_our_reason(reason: &str) -> bool {
    reason.trim_start_matches("NHC: ").starts_with(OUR_REASON)
}

/// A person's comes first, so that no later test takes the drain for ours.
fn joined(old: &str, new: Option<&str>) -> String {
    match new {
        Some(new) if new.contains(old) => new.into(),
        Some(new) if is_our_reason(old) && !is_our_reason(new) => format!("{new}; {old}"),
        Some(new) if !old.contains(new) => format!("{old}; {new}"),
        _ => old.into(),
    }
}

impl Hold {
    pub fn begin(&self) -> Result<()> {
        let user = format!("Users={}", rustix::process::getuid().as_raw());
        scontrol(&[
            "create",
            &format!("ReservationName={}", self.reservation),
            &format!("Nodes={}", self.node),
            &user,
            "StartTime=now",
            "Duration=infinite",
            "Flags=MAINT,IGNORE_JOBS",
        ])
        .context("cannot reserve it, which takes the rights of a Slurm operator")?;
        self.update(&["State=RESUME"]).context("cannot resume it")
    }

    /// Drains the node as it was, unless it `returns`. Gives the node's condition if it is out of
    /// service, as it also is when somebody has drained it anew. It then has both reasons.
    pub fn end(&self, returns: bool) -> Result<Option<String>> {
        let node = Node::show(&self.node, SURVEY_LIMIT)?;
        let condition = if returns {
            node.is_set_aside().then(|| node.reason.clone().unwrap_or(node.state))
        } else {
            let reason = joined(&self.reason, node.reason.as_deref());
            // A node that is only down may come back into service by itself.
            if !node.is(&["DRAIN"]) || node.reason.as_ref() != Some(&reason) {
                self.update(&["State=DRAIN", &format!("Reason={reason}")])?;
            }
            Some(reason)
        };
        self.delete_reservation().map(|()| condition)
    }

    fn update(&self, changes: &[&str]) -> Result<()> {
        scontrol(&[&["update", &format!("NodeName={}", self.node)], changes].concat()).map(drop)
    }

    fn delete_reservation(&self) -> Result<()> {
        let (name, mut tries) = (format!("ReservationName={}", self.reservation), 1..);
        let exists = || {
            let all = scontrol(&["--oneliner", "show", "reservations"]);
            all.map(|all| all.split_whitespace().any(|word| word == name))
        };
        while exists()?
            && let Err(error) = scontrol(&["delete", &name])
        {
            if tries.next() == Some(TRIES_TO_DELETE) {
                return Err(error);
            }
            thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }
}
