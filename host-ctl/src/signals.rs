//! Ctrl-C and its like.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use rackqual_model::results::Verdict;
use rackqual_model::stop::Stop;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

pub fn that_stop() -> impl Iterator<Item = i32> {
    // Under nohup, a lost terminal must go on meaning nothing.
    [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP))
}

pub fn stop_on_signals() -> Result<Stop> {
    let stop = Stop::default();
    // A second Ctrl-C skips the orderly stop; the workers die with us.
    let status = Verdict::Inconclusive.exit_status().into();
    flag::register_conditional_shutdown(SIGINT, status, stop.interrupted.clone())?;
    for signal in that_stop() {
        flag::register(signal, stop.interrupted.clone())?;
    }
    // With a handler, a file size limit is an error like a full disk, and not a kill.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}

/// Also gives a flag that only Ctrl-C sets, and sets first.
pub fn stop_on_signals_and_tell_ctrl_c() -> Result<(Stop, Arc<AtomicBool>)> {
    let ctrl_c = Arc::<AtomicBool>::default();
    flag::register(SIGINT, ctrl_c.clone())?;
    Ok((stop_on_signals()?, ctrl_c))
}

fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
