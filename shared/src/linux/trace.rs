//! Which files the readers have asked for, so that a recording holds exactly those.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

thread_local! {
    static ASKED: RefCell<Option<BTreeSet<PathBuf>>> = const { RefCell::new(None) };
}

pub fn note(path: &Path) {
    ASKED.with_borrow_mut(|asked| asked.as_mut().map(|asked| asked.insert(path.into())));
}

/// Every path that this thread reads during `work`, whether or not it is there.
pub fn paths_read(work: impl FnOnce()) -> BTreeSet<PathBuf> {
    ASKED.set(Some(BTreeSet::new()));
    work();
    ASKED.take().unwrap_or_default()
}
