//! The nodes that are expected, so that one which never answers is missed.

use std::collections::HashMap;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rackqual_model::output::draft_beside;
use serde::{Deserialize, Serialize};

use super::inventory;

const FILE: &str = "fleet.json";
/// That of a test of the fabric, which asks for no run of the nodes' own.
pub const FABRIC_ROSTER: &str = "fabric.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub nodes: Vec<Expected>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub name: String,
    #[serde(default)]
    pub rack: Option<String>,
    /// Their agents' addresses.
    #[serde(default)]
    pub dpus: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    rackqual_fleet: u32,
    #[serde(flatten)]
    rest: T,
}

impl Roster {
    pub fn path_in(dir: &Path) -> PathBuf {
        dir.join(FILE)
    }

    /// `None` if `fleet run` did not make this folder.
    pub fn in_folder(dir: &Path) -> Result<Option<Self>> {
        Self::read(&Self::path_in(dir))
    }

    /// `None` if `fleet fabric` did not make this folder.
    pub fn of_fabric_in(dir: &Path) -> Result<Option<Self>> {
        Self::read(&dir.join(FABRIC_ROSTER))
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        let read = |bytes: &[u8]| {
            let version = serde_json::from_slice::<Stored<()>>(bytes)?.rackqual_fleet;
            ensure!(
                version <= FORMAT,
                "it is format {version}; this rackqual reads up to {FORMAT}"
            );
            Ok(serde_json::from_slice(bytes)?)
        };
        match fs::read(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            bytes => bytes.map_err(Into::into).and_then(|bytes| read(&bytes)).map(Some),
        }
        .with_context(|| format!("cannot read the roster {}", path.display()))
    }

    /// A plain list, an MPI host file or a CSV file.
    pub fn from_inventory(path: &Path) -> Result<Self> {
        inventory::read(path)
    }

    pub fn from_hostlist(list: &str) -> Result<Self> {
        inventory::from_hostlist(list)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| node.name.as_str())
    }

    /// Adds the nodes that are new, and takes whatever `other` knows of the rest.
    pub fn absorb(&mut self, other: &Self) {
        let known: HashMap<String, usize> = self.names().map(Into::into).zip(0..).collect();
        for node in &other.nodes {
            let Some(&index) = known.get(&node.name) else {
                self.nodes.push(node.clone());
                continue;
            };
            let own = &mut self.nodes[index];
            own.rack = node.rack.clone().or(own.rack.take());
            if !node.dpus.is_empty() {
                own.dpus.clone_from(&node.dpus);
            }
        }
    }

    pub fn stored(&self) -> impl Serialize {
        Stored { rackqual_fleet: FORMAT, rest: self }
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        self.save_as(dir, FILE)
    }

    pub fn save_for_fabric(&self, dir: &Path) -> Result<()> {
        self.save_as(dir, FABRIC_ROSTER)
    }

    fn save_as(&self, dir: &Path, file: &str) -> Result<()> {
        let path = dir.join(file);
        let write = || -> Result<()> {
            fs::create_dir_all(dir)?;
            let mut draft = draft_beside(&path)?;
            draft.write_all((serde_json::to_string_pretty(&self.stored())? + "\n").as_bytes())?;
            draft.as_file().sync_data()?;
            draft.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write the roster {}", path.display()))
    }
}
