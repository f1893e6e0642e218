//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use doca_sys::Library;
use rackqual_shared::link::Pin;
use rackqual_shared::wire::PublicKey;

use crate::server::{self, Store};
use crate::worker::{self, Installed, Platform};
use crate::{doctor, print, setup};

#[derive(Subcommand)]
pub enum Command {
    /// Answer controllers
    Serve {
        /// A UDP address on a management network. The default is the card's end of the rshim link
        #[arg(
            long,
            value_name = "IP:PORT",
            env = "RACKQUAL_LISTEN",
            default_value = "192.168.100.2:7419"
        )]
        listen: SocketAddr,
        #[command(flatten)]
        state: State,
        #[command(flatten)]
        machine: Machine,
    },
    /// Build the DPA kernels and the doca back end with this machine's DOCA SDK
    Setup {
        #[command(flatten)]
        sdk: Sdk,
        #[command(flatten)]
        machine: Machine,
    },
    /// Check the card, the SDK and the kernels against what rackqual takes them to be
    Doctor {
        #[command(flatten)]
        sdk: Sdk,
        #[command(flatten)]
        machine: Machine,
    },
    /// Print a token for `rackqual agent enroll`. It works once, within an hour
    Token(State),
    /// Print this agent's public key, making it if need be
    Key(State),
    /// Pin a controller's key, as when imaging a card
    Trust {
        key: PublicKey,
        #[command(flatten)]
        state: State,
    },
    /// Stop trusting a controller's key. Any work of its stops
    Revoke {
        key: PublicKey,
        #[command(flatten)]
        state: State,
    },
    #[command(hide = true)]
    Worker(Machine),
}

#[derive(Args)]
pub struct State {
    /// The folder of the agent's key and its pins
    #[arg(
        long,
        value_name = "DIR",
        env = "RACKQUAL_STATE",
        default_value = "/var/lib/rackqual/agent"
    )]
    state: PathBuf,
}

#[derive(Args)]
pub struct Sdk {
    /// Where the DOCA SDK is installed
    #[arg(long, value_name = "DIR", default_value = "/opt/mellanox/doca")]
    sdk: PathBuf,
}

#[derive(Args)]
pub struct Machine {
    /// The card, by RDMA name or PCI address [default: the first]
    #[arg(long, value_name = "SEL", env = "RACKQUAL_DEVICE")]
    device: Option<String>,
    /// The shared object that `setup` builds, which brings DOCA with it
    #[arg(
        long,
        value_name = "FILE",
        env = "RACKQUAL_LIBRARY",
        default_value = "/var/lib/rackqual/kernels.so"
    )]
    library: PathBuf,
    /// Where to find sys, dev and proc, as in a container
    #[arg(long, value_name = "DIR", env = crate::card::ROOT_VARIABLE, default_value = "/")]
    root: PathBuf,
}

impl Machine {
    fn worker_arguments(self, prefix: &[&str]) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = prefix.iter().map(Into::into).collect();
        arguments.extend(["worker".into(), "--library".into(), self.library.into()]);
        arguments.extend(["--root".into(), self.root.into()]);
        arguments.extend(self.device.map(|device| format!("--device={device}").into()));
        arguments
    }

    fn platform(self) -> Platform {
        let net = Box::new(Installed { library: setup::send_queue_library(&self.library) });
        let load = move || {
            let path = std::path::absolute(&self.library)?;
            ensure!(path.exists(), "there is no {}: run `rackqual-agent setup`", path.display());
            Ok(Library::load(&path)?)
        };
        let arm = std::sync::Arc::new(rackqual_host::Linux { root: self.root.clone() });
        Platform { root: self.root, device: self.device, load: Box::new(load), net, arm }
    }
}

impl Command {
    /// `prefix` is the words that lead to these commands in the running program.
    pub fn execute(self, prefix: &[&str]) -> Result<u8> {
        match self {
            Self::Serve { listen, state, machine } => {
                server::serve(listen, Store::new(state.state), machine.worker_arguments(prefix))?;
            }
            Self::Setup { sdk, machine } => setup::build(&sdk.sdk, &machine.library)?,
            Self::Doctor { sdk, machine } => return doctor::examine(&sdk.sdk, &machine.platform()),
            Self::Token(state) => print(Store::new(state.state).issue_token()?)?,
            Self::Key(state) => print(Store::new(state.state).keys.current()?.key)?,
            Self::Trust { key, state } => Store::new(state.state).pins.add(&Pin::new(key, None))?,
            Self::Revoke { key, state } => Store::new(state.state).revoke(key)?,
            Self::Worker(machine) => worker::serve(&machine.platform())?,
        }
        Ok(0)
    }
}
