//! Reports on nodes and fleets, in every format, and the bundle of evidence for an RMA.

#![forbid(unsafe_code)]

pub mod acceptance;
pub mod bundle;
pub mod checksum;
mod csv;
mod figures;
pub mod fleet;
mod html;
mod junit;
mod ocp;
pub mod output;
pub mod plan;
mod prometheus;
mod table;
mod text;
mod traffic;

use fleet::Damage;
use rackqual_model::results::{CheckResult, NodeReport, Verdict};
use serde::{Serialize, Serializer};
pub use table::table;
pub use text::faults;
use text::{Look, render_text};

#[derive(Serialize)]
pub struct Report {
    schema: u32,
    pub verdict: Verdict,
    pub simulated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<fleet::Fleet>,
    pub nodes: Vec<NodeReport>,
    #[serde(serialize_with = "flat")]
    pub results: Vec<Vec<CheckResult>>,
}

/// `results` holds a list for each of `nodes`.
fn flat<S: Serializer>(results: &[Vec<CheckResult>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(results.iter().flatten())
}

impl Report {
    pub fn new(judged: Vec<(NodeReport, Vec<CheckResult>)>) -> Self {
        let (nodes, results): (Vec<NodeReport>, _) = judged.into_iter().unzip();
        Self {
            schema: 1,
            verdict: nodes.iter().map(|node| node.verdict).max().unwrap_or(Verdict::Inconclusive),
            simulated: nodes.iter().any(|node| node.simulated),
            fleet: None,
            nodes,
            results,
        }
    }

    pub fn unheard(&self) -> impl Iterator<Item = &str> {
        self.fleet.iter().flat_map(|fleet| &fleet.unheard).map(String::as_str)
    }

    /// Damaged journals that are no known node's, and so are in no node's results.
    pub fn strays(&self) -> impl Iterator<Item = &Damage> {
        self.fleet.iter().flat_map(|fleet| &fleet.damaged).filter(|damage| damage.node.is_none())
    }

    pub fn rack_of(&self, node: &str) -> Option<&str> {
        Some(self.fleet.as_ref()?.rack_of.get(node)?)
    }
}
