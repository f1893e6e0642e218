//! `rackqual agent`: questions and keys, over the client that a run uses.

mod cards;
mod enrolment;
mod keys;
mod questions;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rackqual_model::output::{note, printable};
use rackqual_model::results::Verdict;
use rackqual_report::output::{Format, print};
use rackqual_runner::agents::Keyring;
use rackqual_shared::link::{self, LinkError};
use rackqual_shared::wire::PublicKey;

use self::cards::Cards;
use self::questions::{Question, Topic, ask};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    keyring: Keyring,
}

#[derive(Subcommand)]
enum Action {
    /// Pin both sides' keys, with each card's token from `rackqual-agent token` on standard input
    Enroll {
        #[command(flatten)]
        cards: Cards,
        /// Read the tokens from this file
        #[arg(long, value_name = "FILE")]
        token_file: Option<PathBuf>,
        /// In place of a token: the key of an agent that already trusts this controller
        #[arg(long, value_name = "KEY", conflicts_with = "token_file")]
        key: Option<PublicKey>,
    },
    /// Tell whether agents answer, trust us and speak our version
    Ping(Question),
    /// Show each agent's card
    Inventory(Question),
    /// Show the agents that this controller trusts
    List {
        /// The list's format
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
    /// End the trust between this controller and agents, on both sides
    Revoke {
        #[arg(value_name = "ADDR", required_unless_present = "agent")]
        addresses: Vec<String>,
        /// Instead, have the agents stop trusting this other controller
        #[arg(long, value_name = "KEY")]
        controller: Option<PublicKey>,
        /// Instead, forget an agent that cannot be reached, by its key or its board's serial
        #[arg(long, value_name = "KEY|SERIAL", conflicts_with_all = ["addresses", "controller"])]
        agent: Option<String>,
    },
    /// Give agents new keys
    Rotate {
        #[command(flatten)]
        cards: Cards,
        /// Instead, give this controller a new key. Name every pinned agent
        #[arg(long)]
        controller: bool,
    },
    /// Print this controller's public key, making it if need be
    Key,
    /// Be this host's own agent: the commands of rackqual-agent
    #[command(subcommand)]
    Host(rackqual_agent::Command),
}

pub fn execute(Arguments { action, keyring }: Arguments) -> Result<u8> {
    if let Action::Host(command) = action {
        return command.execute(&["agent", "host"]);
    }
    match link::runtime()?.block_on(act(action, &keyring)) {
        // The command was sound, and the agent could not be dealt with.
        Err(error) if error.is::<LinkError>() => {
            note(format_args!("rackqual: {error:#}"));
            Ok(Verdict::Inconclusive.exit_status())
        }
        outcome => outcome.map(Verdict::exit_status),
    }
}

async fn act(action: Action, keyring: &Keyring) -> Result<Verdict> {
    let said = match action {
        Action::Ping(question) => return ask(Topic::Ping, &question, keyring).await,
        Action::Inventory(question) => return ask(Topic::Inventory, &question, keyring).await,
        Action::List { format } => return questions::list(keyring, format),
        Action::Enroll { cards, key: Some(key), .. } => {
            let address = cards
                .only()
                .context("--key is one card's; give many cards' keys on standard input")?;
            keys::enroll_by_key(keyring, address, key).await?
        }
        Action::Enroll { cards, token_file, .. } => match cards.only() {
            Some(address) => keys::enroll(keyring, address, token_file.as_deref()).await?,
            None => {
                return enrolment::enroll_all(keyring, &cards.all()?, token_file.as_deref()).await;
            }
        },
        Action::Revoke { agent: Some(agent), .. } => keys::forget(keyring, &agent)?,
        Action::Revoke { addresses, controller, .. } => {
            return revoke(keyring, &addresses, controller).await;
        }
        Action::Rotate { cards, controller } => {
            let addresses = Vec::from_iter(cards.all()?.into_iter().map(|card| card.address));
            match controller {
                true => keys::rotate_own(keyring, &addresses).await?,
                false => keys::rotate_agents(keyring, &addresses).await?,
            }
        }
        Action::Key | Action::Host(_) => keyring.key_files()?.current()?.key.to_string(),
    };
    Ok(print(&(printable(&said) + "\n")))
}

/// A card that cannot be reached must not leave the rest trusting a lost key.
async fn revoke(
    keyring: &Keyring,
    addresses: &[String],
    key: Option<PublicKey>,
) -> Result<Verdict> {
    let mut verdict = Verdict::Pass;
    for address in addresses {
        verdict = verdict.max(match keys::revoke(keyring, address, key).await {
            Ok(said) => print(&(printable(&said) + "\n")),
            Err(error) if addresses.len() == 1 => return Err(error),
            Err(error) => {
                note(format_args!("rackqual: {error:#}"));
                Verdict::Inconclusive
            }
        });
    }
    Ok(verdict)
}
