//! Ctrl-C and its like.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use crate::report::Verdict;

/// Whether the user has asked the run to end.
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let asked = Arc::new(AtomicBool::new(false));
        // A second Ctrl-C skips the orderly stop; the workers die with us.
        flag::register_conditional_shutdown(
            SIGINT,
            Verdict::Inconclusive.exit_status().into(),
            asked.clone(),
        )?;
        for signal in [SIGINT, SIGTERM] {
            flag::register(signal, asked.clone())?;
        }
        // With a handler, a file size limit is an error like a full disk, and not a kill.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self(asked))
    }

    pub fn reason(&self) -> Option<String> {
        self.0.load(Ordering::Relaxed).then(|| "it was interrupted".into())
    }
}
