//! The cards that one command names, and calling them side by side.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use rackqual_fleet::Roster;
use rackqual_model::output::note;
use tokio::task::{JoinSet, LocalSet};

/// Each call takes a socket, and a silent card holds it for seconds.
const MOST_AT_ONCE: usize = 128;

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Cards {
    /// Each agent's address
    #[arg(value_name = "ADDR", value_delimiter = ',')]
    addresses: Vec<String>,
    /// Instead, every DPU of a fleet's inventory: CSV with the columns host and dpu
    #[arg(long, value_name = "FILE")]
    inventory: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Card {
    pub address: String,
    /// Its host, if an inventory named it.
    pub node: Option<String>,
}

impl Cards {
    /// The address, if just one was typed. Its answer is then given alone, and not in a list.
    pub fn only(&self) -> Option<&str> {
        if let [only] = &self.addresses[..] { Some(only) } else { None }
    }

    /// Each once.
    pub fn all(&self) -> Result<Vec<Card>> {
        if let Some(path) = &self.inventory {
            return of_inventory(path);
        }
        let mut cards: Vec<Card> = Vec::new();
        for address in self.addresses.iter().map(|address| address.trim()) {
            if !address.is_empty() && cards.iter().all(|card| card.address != address) {
                cards.push(Card { address: address.into(), node: None });
            }
        }
        ensure!(!cards.is_empty(), "no address is given");
        Ok(cards)
    }
}

fn of_inventory(path: &Path) -> Result<Vec<Card>> {
    let (name, roster) = (path.display(), Roster::from_inventory(path)?);
    let (mut cards, mut owners, mut local) = (Vec::new(), HashMap::new(), 0);
    for node in &roster.nodes {
        for address in &node.dpus {
            if address.eq_ignore_ascii_case("local") {
                local += 1;
            } else if let Some(other) = owners.insert(address, &node.name) {
                bail!(
                    "{name}: {other} and {} both have a DPU at {address}, so only each host can reach its own; run this on each",
                    node.name
                );
            } else {
                cards.push(Card { address: address.clone(), node: Some(node.name.clone()) });
            }
        }
    }
    ensure!(!cards.is_empty(), "{name} gives no agent's address; it needs a column named dpu");
    if local > 0 {
        note(format_args!("DPUs left out, since they are `local` and have no agent: {local}"));
    }
    Ok(cards)
}

impl Card {
    /// The cells that begin its row.
    pub fn cells(&self) -> Vec<String> {
        self.node.iter().chain([&self.address]).cloned().collect()
    }
}

/// The answers are in the order of the cards.
pub async fn call_each<T: 'static, F: Future<Output = T> + 'static>(
    cards: &[Card],
    call: impl Fn(String) -> F,
) -> Result<Vec<T>> {
    let all = async {
        let (mut calls, mut answers) = (JoinSet::new(), Vec::new());
        for (place, card) in cards.iter().enumerate() {
            if calls.len() == MOST_AT_ONCE {
                answers.extend(calls.join_next().await.transpose()?);
            }
            let answer = call(card.address.clone());
            calls.spawn_local(async move { (place, answer.await) });
        }
        answers.extend(calls.join_all().await);
        answers.sort_by_key(|answer| answer.0);
        Ok(answers.into_iter().map(|answer| answer.1).collect())
    };
    LocalSet::new().run_until(all).await
}

/// A slow name server must not hold up the calls that are under way.
pub async fn locate(address: &str) -> Result<std::net::SocketAddr> {
    let address = address.to_owned();
    tokio::task::spawn_blocking(move || rackqual_runner::agents::resolve(&address)).await?
}
