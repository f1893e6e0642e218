//! `--dpu`, and the cards that need no naming.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rackqual_agent::card::{self, Card};
use rackqual_model::journal::{NamedDpu, Survey};
use rackqual_model::names::dpu_label;
use rackqual_shared::wire::DpuMode;
use rackqual_shared::wire::agent::DEFAULT_PORT;

const MOST_DPUS: usize = 64;

#[derive(Clone, PartialEq)]
pub enum Route {
    Remote(SocketAddr),
    /// This program serves as the agent, and runs itself with these arguments as its worker.
    Own(Vec<String>),
}

impl Route {
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }
}

pub struct Target {
    /// As the report shows it.
    pub address: String,
    pub route: Route,
}

/// An IP address or a host name, with or without a port.
pub fn resolve(text: &str) -> Result<SocketAddr> {
    resolve_with_port(text, DEFAULT_PORT)
}

pub fn resolve_with_port(text: &str, usual_port: u16) -> Result<SocketAddr> {
    let text = text.trim();
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok((ip, usual_port).into());
    }
    let found = if text.contains(':') {
        text.to_socket_addrs()
    } else {
        (text, usual_port).to_socket_addrs()
    };
    let found = found.with_context(|| format!("cannot find the address `{text}`"))?;
    // Agents listen on IPv4 unless they are told otherwise.
    let best = found.filter(|address| address.port() != 0).min_by_key(SocketAddr::is_ipv6);
    best.with_context(|| format!("`{text}` is no address to call"))
}

fn own(card: &Card) -> Target {
    let worker = ["agent", "host", "worker", "--device", &card.pci_address];
    Target {
        address: format!("{} through the host", card.pci_address),
        route: Route::Own(worker.map(Into::into).into()),
    }
}

/// Those named, and then each BlueField whose Arm is off, since only its host can test it.
pub fn survey(selectors: &[String]) -> Result<(Vec<Target>, Survey)> {
    ensure!(selectors.len() <= MOST_DPUS, "a node has at most {MOST_DPUS} DPUs");
    let root = PathBuf::from(std::env::var_os(card::ROOT_VARIABLE).unwrap_or("/".into()));
    let cards = Card::all(&root);
    let bluefields = || cards.iter().filter(|card| card.is_bluefield());

    let mut wanted = Vec::new();
    for selector in selectors.iter().map(|selector| selector.trim()) {
        if selector.eq_ignore_ascii_case("local") {
            ensure!(
                bluefields().next().is_some(),
                "--dpu local: this host has no BlueField with an RDMA device"
            );
            wanted.extend(bluefields().map(own));
        } else if let Some(card) = cards.iter().find(|card| card.answers_to(selector)) {
            wanted.push(own(card));
        } else {
            wanted.push(Target {
                address: selector.into(),
                route: Route::Remote(resolve(selector)?),
            });
        }
    }
    wanted.extend(bluefields().filter(|card| card.mode() == DpuMode::Nic).map(own));
    let mut targets: Vec<Target> = Vec::new();
    for target in wanted {
        if targets.iter().all(|earlier| earlier.route != target.route) {
            targets.push(target);
        }
    }
    let survey = Survey {
        bluefields_on_bus: card::bluefields_on_bus(&root),
        gpus_on_bus: card::nvidia_gpus_on_bus(&root).map(|count| {
            count + rackqual_shared::linux::sysfs::Sysfs(root.join("sys")).instinct_gpus().len()
        }),
        ..survey_of(&targets)
    };
    Ok((targets, survey))
}

pub fn survey_of(targets: &[Target]) -> Survey {
    let named = |(index, target): (usize, &Target)| NamedDpu {
        name: dpu_label(index),
        address: target.address.clone(),
    };
    Survey { dpus: targets.iter().enumerate().map(named).collect(), ..Survey::default() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_needs_no_port() {
        for (text, address) in [
            ("192.168.100.2", "192.168.100.2:7419"),
            (" 127.0.0.1:9 ", "127.0.0.1:9"),
            ("::1", "[::1]:7419"),
            ("[::1]", "[::1]:7419"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(super::resolve(text).unwrap().to_string(), address);
        }
        assert!(
            super::resolve("127.0.0.1:0").is_err() && super::resolve("127.0.0.1:70000").is_err()
        );
    }
}
