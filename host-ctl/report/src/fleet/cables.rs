//! The cables that a technician should see to, with both their ends.

use std::collections::{BTreeSet, HashMap};

use rackqual_checks::fabric_rails::{MISWIRED, RAILS_SWAPPED, UPLINK_DEGRADED};
use rackqual_judge::fleet::Run;
use rackqual_model::codes::Code;
use rackqual_model::fabric::FarEnd;
use serde::Serialize;

use super::natural_order;

const OF_A_CABLE: [Code; 6] =
    [Code::PortDown, Code::PortSlow, Code::PortFlaps, Code::CableDegraded, RAILS_SWAPPED, MISWIRED];

#[derive(Serialize)]
pub struct Cable {
    /// `None` for a leaf's uplinks, which only the switch can tell apart.
    pub near_end: Option<NearEnd>,
    pub far_end: Option<FarEnd>,
    pub code: Code,
    pub action: &'static str,
    pub simulated: bool,
}

#[derive(Serialize)]
pub struct NearEnd {
    pub node: String,
    pub rack: Option<String>,
    pub rail: String,
    pub device: String,
    pub port: u8,
    pub pci_address: Option<String>,
}

/// By switch and port, which is the order in which they are found in the hall.
pub fn of(current: &[Run], rack_of: &HashMap<String, String>) -> Vec<Cable> {
    let (mut cables, mut leaves) = (Vec::new(), BTreeSet::new());
    for Run { node, results, .. } in current {
        let findings = || results.iter().flat_map(|result| &result.findings);
        let cable = |near_end, far_end, code: Code| Cable {
            near_end,
            far_end,
            code,
            action: node.vendor().action(code),
            simulated: node.simulated,
        };
        for rail in &node.rails {
            let mut own =
                findings().filter(|it| it.device.split(':').any(|part| part == rail.name));
            let Some(finding) = own.find(|it| OF_A_CABLE.contains(&it.code)) else { continue };
            let near_end = NearEnd {
                node: node.name.clone(),
                rack: rack_of.get(&node.name).cloned(),
                rail: rail.name.clone(),
                device: rail.device.clone(),
                port: rail.port,
                pci_address: rail.pci_address.clone(),
            };
            cables.push(cable(Some(near_end), rail.far_end.clone(), finding.code));
        }
        for finding in
            findings().filter(|it| it.code == UPLINK_DEGRADED && leaves.insert(&it.device))
        {
            cables.push(cable(
                None,
                Some(FarEnd { switch: finding.device.clone(), port: None }),
                finding.code,
            ));
        }
    }
    cables.sort_by_cached_key(|cable| {
        cable.far_end.as_ref().map(|end| (natural_order(&end.switch), end.port))
    });
    cables
}
