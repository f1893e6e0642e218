//! What the faults do to a rail's files, and to what mlxlink and ethtool say of it.

use std::path::PathBuf;
use std::{fs, io};

use rackqual_gpu::Node;
use rackqual_model::fabric::Rail;
use rackqual_model::fabric::discovery::{Wanted, discover};
use serde_json::json;

use crate::FaultKind::{self, *};
use crate::platform::NO_RATE;
use crate::{Platform, SimulatedNode};

/// How far each counter rises from one reading to the next.
const RISES: [(FaultKind, &str, u64); 4] = [
    (PortFlaps, "link_downed", 2),
    (PortFlaps, "symbol_error", 40),
    (CableDegraded, "symbol_error", 900),
    (CableDegraded, "port_rcv_errors", 35),
];
/// About a day at 400 Gb/s.
const BITS_RECEIVED: f64 = 3.4e16;

pub(crate) fn older_firmware(rail: &Rail) -> String {
    let family = rail.firmware.as_deref().and_then(|it| it.split('.').next()).unwrap_or("28");
    format!("{family}.37.1014")
}

impl SimulatedNode {
    /// As discovery finds them with no flags. A fault's index is a place in this list.
    pub fn rails(&self) -> Vec<Rail> {
        discover(&self.sysfs(), &Wanted::default())
    }

    pub(crate) fn rails_with(&self, kind: FaultKind) -> Vec<Rail> {
        let is_planted = self.faults.iter().any(|fault| fault.kind == kind);
        let all = is_planted.then(|| self.rails()).into_iter().flatten().enumerate();
        all.filter(|(index, _)| self.has(*index, kind)).map(|(_, rail)| rail).collect()
    }

    fn device_file(&self, rail: &Rail, name: &str) -> PathBuf {
        self.sysfs().0.join("class/infiniband").join(&rail.device).join(name)
    }

    fn port_file(&self, rail: &Rail, name: &str) -> PathBuf {
        self.device_file(rail, &format!("ports/{}/{name}", rail.port))
    }

    pub(crate) fn write_rail_faults(&self) -> io::Result<()> {
        for rail in self.rails_with(OldFirmware) {
            Platform::write_file(&self.device_file(&rail, "fw_ver"), &older_firmware(&rail))?;
        }
        for rail in self.rails_with(PortSlow) {
            let rate = fs::read_to_string(self.port_file(&rail, "rate"))?;
            let generation = rate.split_once("X ").map_or("NDR)", |(_, rest)| rest.trim());
            let gigabits = rail.bytes_per_second.unwrap_or(0.0) * 8e-9 / 2.0;
            let halved = format!("{gigabits:.0} Gb/sec (2X {generation}");
            Platform::write_file(&self.port_file(&rail, "rate"), &halved)?;
        }
        for rail in self.rails_with(PortDown) {
            for (name, text) in
                [("state", "1: DOWN"), ("phys_state", "2: Polling"), ("rate", NO_RATE)]
            {
                Platform::write_file(&self.port_file(&rail, name), text)?;
            }
        }
        for rail in self.rails_with(NicNarrow) {
            Platform::write_file(&self.device_file(&rail, "device/current_link_width"), "8")?;
        }
        for rail in self.rails_with(GidMissing) {
            // The first two entries are its link-local address.
            for entry in ["gids/2", "gids/3"] {
                Platform::write_file(&self.port_file(&rail, entry), &["0000"; 8].join(":"))?;
            }
        }
        for rail in self.rails_with(NicLost) {
            let on_the_bus = rail.pci_address.iter().map(|it| format!("bus/pci/devices/{it}"));
            for link in on_the_bus.chain([format!("class/infiniband/{}", rail.device)]) {
                fs::remove_file(self.sysfs().0.join(link))?;
            }
        }
        Ok(())
    }

    /// Adds the errors since the last reading. `watch` writes the node's files afresh for each, so a
    /// file says which reading they are from.
    pub(crate) fn reach_turn(&self, device: &str, turn: u32) -> io::Result<()> {
        let file = self.files.join(format!("{device}.turn"));
        let last = fs::read_to_string(&file).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        fs::write(file, turn.to_string())?;
        self.count_port_errors(device, turn.saturating_sub(last).max(1))
    }

    pub(crate) fn count_port_errors(&self, device: &str, times: u32) -> io::Result<()> {
        for (kind, counter, rise) in RISES {
            for rail in self.rails_with(kind).iter().filter(|rail| rail.device == device) {
                let file = self.port_file(rail, &format!("counters/{counter}"));
                let before: u64 = fs::read_to_string(&file)?.trim().parse().unwrap_or(0);
                Platform::write_file(
                    &file,
                    &before.saturating_add(rise * u64::from(times)).to_string(),
                )?;
            }
        }
        Ok(())
    }

    /// `None` for a program that the node lacks. A recording has none of them.
    pub(crate) fn tool_output(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let is_named = |rail: &Rail| {
            let mut names = [&rail.pci_address, &rail.interface].into_iter().flatten();
            names.any(|name| arguments.contains(&name.as_str()))
        };
        let degraded = self.rails_with(CableDegraded).into_iter().find(is_named);
        let (raw, effective) = if degraded.is_some() { (3e-4, "2E-9") } else { (2e-8, "15E-255") };
        match (program, arguments) {
            _ if self.platform.recording.is_some() => None,
            ("mlxlink", _) => {
                let output = json!({
                    "Module Info": { "Rx Power Current [dBm]": "1,1,2,1 [-8..6]" },
                    "Physical Counters and BER Info": {
                        "Effective Physical BER": effective,
                        "Raw Physical BER": format!("{raw:E}"),
                    },
                });
                let status = json!({ "code": 0, "message": "success" });
                Some(json!({ "result": { "output": output }, "status": status }).to_string())
            }
            ("nv-fabricmanager", _) if self.platform.board.has_switches() => {
                Some("Fabric Manager version is : simulated\n".into())
            }
            ("ethtool", ["-S", _]) => Some(format!(
                "NIC statistics:\n     rx_corrected_bits_phy: {:.0}\n     rx_bits_phy: {BITS_RECEIVED:.0}\n",
                BITS_RECEIVED * raw
            )),
            _ => None,
        }
    }
}
