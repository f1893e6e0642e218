//! What several formats ask of a report.

use std::time::SystemTime;

use super::fleet::Damage;
use super::{CheckResult, NodeReport, Report, Verdict};

/// A GPU, a DPU or a NIC.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Part<'a> {
    pub name: &'a str,
    pub model: Option<&'a str>,
    pub serial: Option<&'a str>,
    pub pci_address: Option<&'a str>,
    pub uuid: Option<&'a str>,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }
}

impl Report {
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

impl NodeReport {
    pub fn start(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.started).ok()
    }

    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let gpus = self.devices.iter().map(|gpu| Part {
            name: &gpu.name,
            model: Some(&gpu.info.model),
            serial: gpu.info.serial.as_deref(),
            pci_address: Some(&gpu.info.pci_address),
            uuid: Some(&gpu.info.uuid),
        });
        let dpus = self.dpus.iter().map(|dpu| {
            let info = dpu.contact.as_ref().map(|contact| &contact.info);
            Part {
                name: &dpu.name,
                model: info.map(|info| &*info.model),
                serial: info.and_then(|info| info.serial.as_deref()),
                pci_address: info.map(|info| &*info.pci_address),
                uuid: None,
            }
        });
        let nics = self.nics.iter().map(|nic| Part {
            name: &nic.name,
            pci_address: nic.ports.as_ref().and_then(|ports| ports.sender.pci_address.as_deref()),
            ..Part::default()
        });
        gpus.chain(dpus).chain(nics)
    }

    /// That of `gpu0` for `gpu0/sm41` too.
    pub fn serial_of(&self, part: &str) -> Option<&str> {
        let device = part.split('/').next()?;
        self.parts().find(|part| part.name == device)?.serial
    }
}

impl CheckResult {
    /// A pass with nothing in it.
    pub fn new(node: &str, check: &'static str, device: &str, simulated: bool) -> Self {
        Self {
            node: node.into(),
            check,
            device: device.into(),
            status: Some(Verdict::Pass),
            reason: None,
            simulated,
            attempts: 1,
            metrics: Vec::new(),
            findings: Vec::new(),
            link: None,
            host_buffer: None,
            trace: None,
            queue: None,
            sweep: Vec::new(),
            unknown: Vec::new(),
            timeline: Vec::new(),
            paths: Vec::new(),
        }
    }
}
