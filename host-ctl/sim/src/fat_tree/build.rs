//! Cabling the model's nodes, and placing its faults.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rackqual_gpu::Node;
use rackqual_gpu::management::recording::stand_in_uuid;
use rackqual_model::fabric::cluster::{Equipment, Member};
use rackqual_model::fabric::discovery::{Wanted, discover};
use rackqual_model::fabric::{FarEnd, Rail, Topology};
use rackqual_model::journal::Device;
use rackqual_shared::wire::clip;
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::{Design, FatTree, Leaf, NODES_IN_A_GROUP, Port, has, scatter};
use crate::faults::leaf_label;
use crate::{Fault, FaultKind, Platform, SimulatedNode, batch_of};

/// What a healthy port moves with both ways busy, as shares of its line and of its PCIe link.
const OF_THE_LINE: f64 = 0.95;
const OF_PCIE: f64 = 0.8;

/// Gives what a simulated node of any name says of itself. Its parts are those of `run --simulate`.
pub fn equipment(
    platform: Platform,
    wanted: &Wanted,
) -> Result<impl Fn(&str) -> Equipment + use<>> {
    let (node, _files) = SimulatedNode::create(platform, 0, 0, &[])?;
    let (host, gpus) =
        node.discover().map_err(|why| anyhow!("the simulated node has no GPU: {why:?}"))?;
    let bus = node.bus(&gpus);
    let gpus = Device::all(gpus, &bus);
    let rails = discover(&node.sysfs(), wanted);
    Ok(move |name: &str| {
        let (batch, mut gpus, mut rails) = (batch_of(name), gpus.clone(), rails.clone());
        for (number, gpu) in gpus.iter_mut().enumerate() {
            gpu.info.uuid = clip(stand_in_uuid(batch, number));
            gpu.info.serial =
                gpu.info.serial.as_ref().map(|_| clip(crate::driver::serial(batch, number)));
        }
        for guid in rails.iter_mut().filter_map(|rail| rail.guid.as_mut()) {
            // The middle half of a simulated port's GUID is its node's batch.
            *guid = guid.replacen("00000000", &format!("{batch:08x}"), 1);
        }
        Equipment { host: Some(host.clone()), gpus, rails, is_simulated: true }
    })
}

fn healthy_rate(rail: &Rail) -> f64 {
    let line = rail.bytes_per_second.unwrap_or(0.0) * OF_THE_LINE;
    rail.pcie_bytes_per_second.map_or(line, |pcie| line.min(pcie * OF_PCIE))
}

/// Those of `count` parts that the fault is on.
fn places(fault: &Fault, count: usize, parts: &str) -> Result<Vec<usize>> {
    if fault.is_on_all() {
        return Ok((0..count).collect());
    }
    let highest = fault.other.unwrap_or(fault.index);
    ensure!(highest < count, "{fault}: the {parts} number only {count}");
    Ok(vec![fault.index])
}

impl FatTree {
    /// Each fault comes with the place of its node. A leaf's has none, and any other with none is on every node.
    pub fn new(members: Vec<Member>, faults: &[(Option<usize>, Fault)], seed: u64) -> Result<Self> {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let rails = |member: &Member| {
            member.equipment.iter().flat_map(|it| it.rails.clone()).collect::<Vec<_>>()
        };
        let planes = members.iter().map(|member| rails(member).len()).max().unwrap_or(0);
        let mut leaves = vec![Leaf::default(); members.len().div_ceil(NODES_IN_A_GROUP) * planes];
        let mut ports = Vec::new();
        for (node, member) in members.iter().enumerate() {
            let port = |(plane, rail): (usize, Rail)| {
                let (leaf, rate) = (node / NODES_IN_A_GROUP * planes + plane, healthy_rate(&rail));
                leaves[leaf].uplinks += 1;
                leaves[leaf].uplink_rate = leaves[leaf].uplink_rate.max(rate);
                Port { leaf, plane, rate: rate * scatter(&mut random), faults: Vec::new() }
            };
            ports.push(rails(member).into_iter().enumerate().map(port).collect());
        }
        let (topology, design, gpu_faults) =
            (Topology::default(), Design::default(), HashMap::new());
        let mut tree = Self {
            members,
            topology,
            design,
            ports,
            leaves,
            gpu_faults,
            random,
            rounds: 0,
            seconds: 0.0,
        };
        for &(node, fault) in faults {
            if fault.kind == FaultKind::UplinkDegraded {
                let on = places(&fault, tree.leaves.len(), "leaves")?;
                on.into_iter().for_each(|leaf| tree.leaves[leaf].fault = Some(fault));
                continue;
            }
            for node in node.map_or(0..tree.members.len(), |node| node..node + 1) {
                tree.place(node, fault)
                    .with_context(|| format!("--fault on {}", tree.members[node].name))?;
            }
        }
        tree.show_links();
        Ok(tree)
    }

    fn place(&mut self, node: usize, fault: Fault) -> Result<()> {
        use FaultKind::*;
        let ports = &mut self.ports[node];
        match fault.kind {
            CollectiveWrong | CollectiveHang | Straggler => {
                let gpus = self.members[node].equipment.as_ref().map_or(0, |it| it.gpus.len());
                for gpu in places(&fault, gpus, "GPUs")? {
                    self.gpu_faults.entry((node, gpu)).or_default().push(fault);
                }
            }
            RailsSwapped => {
                let (a, b) = (places(&fault, ports.len(), "rails")?[0], fault.other.unwrap_or(0));
                let [of_a, of_b] = [a, b].map(|place| (ports[place].leaf, ports[place].plane));
                ((ports[a].leaf, ports[a].plane), (ports[b].leaf, ports[b].plane)) = (of_b, of_a);
            }
            PortDown | PortSlow | PortFlaps | CableDegraded | NicSlow | RdmaCorrupt
            | NoGpudirect | AcsOn | OldFirmware => {
                places(&fault, ports.len(), "rails")?
                    .into_iter()
                    .for_each(|rail| ports[rail].faults.push(fault));
            }
            _ => bail!(
                "{fault} is no fault of the network; give it to `rackqual fleet run --simulate`"
            ),
        }
        Ok(())
    }

    /// Makes each node's own view of its links, and the switches' view, agree with the faults.
    fn show_links(&mut self) {
        for (node, (member, ports)) in self.members.iter_mut().zip(&mut self.ports).enumerate() {
            for (rail, port) in member.equipment.iter_mut().flat_map(|it| &mut it.rails).zip(ports)
            {
                if has(&port.faults, FaultKind::PortSlow) {
                    rail.bytes_per_second = rail.bytes_per_second.map(|rate| rate / 2.0);
                    port.rate = healthy_rate(rail);
                }
                if has(&port.faults, FaultKind::OldFirmware) {
                    rail.firmware = Some(crate::rails::older_firmware(rail));
                }
                rail.is_up &= !has(&port.faults, FaultKind::PortDown);
                let socket = u16::try_from(node % NODES_IN_A_GROUP + 1).ok();
                let end = FarEnd { switch: leaf_label(port.leaf), port: socket };
                self.topology
                    .by_device
                    .insert((member.name.clone(), rail.device.clone(), rail.port), end);
            }
        }
    }
}
