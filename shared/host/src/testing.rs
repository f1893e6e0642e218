//! What this crate's tests share.

use std::fs;
use std::sync::Arc;

use rackqual_shared::wire::task::Envelope;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{Hardware, Linux, Named, Report, Result};

#[derive(Default)]
pub struct Heard(Vec<Envelope>);

impl Report for Heard {
    fn step(&mut self, _: &'static str, _: f64) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, observation: Envelope) -> Result<()> {
        self.0.push(observation);
        Ok(())
    }
}

impl Heard {
    pub fn all<T: Named + DeserializeOwned>(&self) -> Vec<T> {
        self.0.iter().filter(|it| it.name == T::NAME).map(|it| it.unpack().unwrap()).collect()
    }
}

/// A machine with only these files, by path from its root.
pub fn machine(files: &[(&str, &str)]) -> (TempDir, Arc<dyn Hardware>) {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let hardware = Arc::new(Linux { root: root.path().into() });
    (root, hardware)
}
