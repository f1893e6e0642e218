//! The controller's own key, and the agents that it trusts.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rackqual_shared::link::{Client, Identity, KeyFiles, LinkError, Pin, Pins};
use rackqual_shared::wire::PublicKey;

#[derive(Args, Clone)]
pub struct Keyring {
    /// The folder of this controller's key and its pinned agents [default: ~/.config/rackqual]
    #[arg(long, value_name = "DIR", env = "RACKQUAL_KEYS", global = true)]
    keys: Option<PathBuf>,
}

/// A keyring as it was read.
#[derive(Clone)]
pub struct Credentials {
    pub identity: Identity,
    pub pins: Vec<Pin>,
}

impl Keyring {
    fn folder(&self) -> Result<PathBuf> {
        let chosen = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
        let config =
            chosen.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".config")));
        let usual = config.map(|config| config.join("rackqual"));
        self.keys.clone().or(usual).context("there is no home folder for keys: give --keys")
    }

    pub fn key_files(&self) -> Result<KeyFiles> {
        self.folder().map(KeyFiles)
    }

    pub fn pins(&self) -> Result<Pins> {
        Ok(Pins(self.folder()?.join("agents")))
    }

    pub fn open(&self) -> Result<Credentials> {
        Ok(Credentials { identity: self.key_files()?.current()?, pins: self.pins()?.all()? })
    }
}

impl Credentials {
    /// Trusts this agent and no other.
    pub fn only(identity: Identity, agent: PublicKey) -> Self {
        Self { identity, pins: vec![Pin::new(agent, None)] }
    }

    pub async fn connect(&self, address: SocketAddr) -> Result<Client, LinkError> {
        let keys: Vec<PublicKey> = self.pins.iter().map(|pin| pin.key).collect();
        Client::connect(address, &self.identity, &keys).await
    }

    pub fn serial_of(&self, key: PublicKey) -> Option<String> {
        self.pins.iter().find(|pin| pin.key == key)?.serial.clone()
    }
}
