//! Ctrl-C and its like.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use crate::report::Verdict;

/// Whether the run is to end early.
#[derive(Clone)]
pub struct Stop {
    asked: Arc<AtomicBool>,
    refusal: Arc<OnceLock<String>>,
}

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
        Ok(Self { asked, refusal: Arc::default() })
    }

    pub fn reason(&self) -> Option<String> {
        let asked = self.asked.load(Ordering::Relaxed).then(|| "it was interrupted".into());
        asked.or_else(|| self.refusal.get().cloned())
    }

    pub fn because(&self, reason: String) {
        self.refusal.get_or_init(|| reason);
    }
}
