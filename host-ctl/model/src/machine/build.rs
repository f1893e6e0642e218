//! Working out the machine from what a run has found and observed so far.

use rackqual_shared::wire::bus::{Bus, ComputeMode, Setup};
use rackqual_shared::wire::peers::Wiring;
use rackqual_shared::wire::{Dpa, GpuInfo, Link, Port};

use super::healthy::{has_uneven_links, whole_c2c_links};
use super::{
    Cable, Capability, Edge, Expected, Identity, Links, Machine, Medium, NODE, Part, Pcie, Vendor,
};
use crate::fabric::Rail;
use crate::journal::{Device, Dpu, History, Nic};
use crate::observations::{LINK_UNDER_LOAD, NVLINKS};
use crate::results::Layer;

impl<'a> Part<'a> {
    fn new(name: &'a str, identity: Identity<'a>, able: &[(Capability, bool)]) -> Self {
        Self {
            name,
            identity,
            vendor: Vendor::Unknown,
            capabilities: able.iter().filter(|row| row.1).map(|row| row.0).collect(),
            unported: &[],
            numa_node: None,
            best_link: None,
            bridges: Vec::new(),
            is_place_hidden: false,
            setup: Setup::default(),
            is_under_test: true,
        }
    }

    fn of_gpu(
        Device { name, selected, info }: &'a Device,
        wiring: Option<&Wiring>,
        bus: &Bus,
    ) -> Self {
        let setup = bus.setup_of(&info.pci_address);
        let is_place_hidden =
            setup.is_virtualised || info.ports.iter().any(|port| port.name == Port::SLOT);
        let able = [
            (Capability::SharedUse, setup.compute_mode == ComputeMode::Shared),
            (Capability::BulkCopies, info.has_tma()),
            (Capability::UnitTests, info.has_unit_tests()),
            (Capability::Multicast, wiring.is_some_and(|wiring| wiring.multicast)),
        ];
        Self {
            vendor: Vendor::of(info),
            unported: if info.is_amd() {
                &[Capability::UnitTests, Capability::Multicast]
            } else {
                &[]
            },
            numa_node: info.numa_node,
            best_link: info.card_link,
            bridges: info
                .ports
                .iter()
                .filter(|_| !is_place_hidden)
                .map(|port| port.name.as_str())
                .collect(),
            is_place_hidden,
            setup,
            is_under_test: *selected,
            ..Self::new(name, Identity::Gpu(info), &able)
        }
    }

    fn of_dpu(dpu: &'a Dpu) -> Self {
        let info = dpu.contact.as_ref().map(|contact| &contact.info);
        let able = [
            (Capability::Dpa, info.is_some_and(|info| info.dpa == Dpa::Ready)),
            (Capability::ArmCores, info.is_some_and(|info| info.on_arm)),
        ];
        Self { vendor: Vendor::Nvidia, ..Self::new(&dpu.name, Identity::Dpu(info), &able) }
    }

    fn of_rail(rail: &'a Rail) -> Self {
        Self { numa_node: rail.numa_node, ..Self::new(&rail.name, Identity::Rail(rail), &[]) }
    }

    fn of_nic(nic: &'a Nic, gpus: Vendor) -> Self {
        let port = nic.ports.as_ref().map(|ports| &ports.sender);
        let is_mlx5 = port.is_some_and(|port| port.is_mlx5());
        // A port with neither a MAC nor RDMA is no InfiniBand port, and its job says what is wrong.
        let is_ethernet = port.is_some_and(|port| port.mac.is_some() || port.rdma_device.is_none());
        let can_send = gpus != Vendor::Amd;
        let able = [
            (Capability::Ethernet, is_ethernet && can_send),
            (Capability::GpuRdma, is_mlx5 && can_send),
        ];
        Self {
            unported: if can_send { &[] } else { &[Capability::Ethernet, Capability::GpuRdma] },
            vendor: if is_mlx5 { Vendor::Nvidia } else { Vendor::Unknown },
            numa_node: port.and_then(|port| port.numa_node),
            ..Self::new(&nic.name, Identity::Nic(nic.ports.as_ref()), &able)
        }
    }
}

fn expected<T>(planned: Option<T>, usual: Option<T>, layer: Layer) -> Option<Expected<T>> {
    let planned = planned.map(|value| Expected { value, layer: Layer::Override });
    planned.or(usual.map(|value| Expected { value, layer }))
}

/// As they were last read.
fn wiring_of<'a>(history: &'a History, gpu: &str) -> Option<&'a Wiring> {
    let own = history.jobs.iter().rev().filter(|job| job.device == gpu);
    own.filter_map(|job| job.observations.first()?.get(&NVLINKS)).next()
}

fn own_link<'a>(history: &History, gpu: &'a Device) -> Pcie<'a> {
    let (above, plan) = (gpu.info.ports.first(), &history.header.plan.expect);
    let ends = gpu.info.card_link.into_iter().chain(above.map(|port| port.best_link));
    let capable = ends.reduce(Link::shared_with);
    let jobs = history.jobs.iter().filter(|job| job.device == gpu.name);
    let seen = jobs.flat_map(|job| job.seen(&LINK_UNDER_LOAD)).copied();
    Pcie {
        to: above.map_or(NODE, |port| &port.name),
        generation: expected(plan.pcie_generation, capable.map(|it| it.generation), Layer::Derived),
        width: expected(plan.pcie_width, capable.map(|it| it.width), Layer::Derived),
        seen: seen.max_by(|a, b| a.bytes_per_second().total_cmp(&b.bytes_per_second())),
    }
}

fn c2c_links(history: &History, gpu: &Device) -> Option<Links> {
    let own = history.bus.setup_of(&gpu.info.pci_address).c2c?;
    let alike = history.gpus.iter().filter(|other| other.info.model == gpu.info.model);
    let best =
        alike.filter_map(|it| Some(history.bus.setup_of(&it.info.pci_address).c2c?.links_up)).max();
    Some(Links {
        expected: expected(None, best.max(whole_c2c_links(&gpu.info)), Layer::Derived),
        seen: own.links_up,
        bytes_per_second: own.megabytes.map(|rate| f64::from(rate) * 1e6),
    })
}

impl<'a> Machine<'a> {
    pub fn of(history: &'a History) -> Self {
        let wirings: Vec<Option<&Wiring>> =
            history.gpus.iter().map(|gpu| wiring_of(history, &gpu.name)).collect();
        let gpus = history
            .gpus
            .iter()
            .zip(&wirings)
            .map(|(gpu, &wiring)| Part::of_gpu(gpu, wiring, &history.bus));
        let parts = gpus
            .chain(history.dpus.iter().map(Part::of_dpu))
            .chain(history.nics.iter().map(|nic| Part::of_nic(nic, history.vendor())))
            .chain(history.rails().iter().map(Part::of_rail))
            .chain([Part::new(NODE, Identity::Host, &[])]);
        let mut machine = Self { parts: parts.collect(), edges: Vec::new() };

        for (index, gpu) in history.gpus.iter().enumerate() {
            let nvlinks = wirings[index].map(|wiring| {
                let expected = machine.expected_nvlinks(history, index, &wirings);
                let (seen, bytes_per_second) = (wiring.links_up(), wiring.bytes_per_second);
                Medium::Nvlink { links: Links { expected, seen, bytes_per_second }, wiring }
            });
            let pcie = Some(Medium::Pcie(own_link(history, gpu)));
            let media = [pcie, nvlinks, c2c_links(history, gpu).map(Medium::C2c)];
            let edges = media.into_iter().flatten().map(|medium| Edge { part: &gpu.name, medium });
            machine.edges.extend(edges);
        }
        for (index, gpu) in history.gpus.iter().enumerate() {
            if !machine.parts[index].is_place_hidden {
                machine.add_bridges_above(&gpu.info);
            }
        }
        for nic in &history.nics {
            let cable =
                nic.ports.iter().map(|it| Cable { sender: &it.sender, receiver: &it.receiver });
            machine
                .edges
                .extend(cable.map(|cable| Edge { part: &nic.name, medium: Medium::Port(cable) }));
        }
        machine
    }

    /// The plan's count. Otherwise the greater of a whole board's and the best like GPU's.
    fn expected_nvlinks(
        &self,
        history: &History,
        index: usize,
        wirings: &[Option<&Wiring>],
    ) -> Option<Expected<u32>> {
        let (own, up) = (&self.parts[index], wirings[index]?.links_up());
        let others = self.parts.iter().zip(wirings).filter(|(gpu, _)| gpu.name != own.name);
        let alike = others.filter(|(gpu, _)| gpu.is_under_test && gpu.is_like(own));
        let best = alike.filter_map(|(_, it)| Some(it.as_ref()?.links_up())).max();
        let best = best.filter(|_| !own.gpu().is_some_and(has_uneven_links));
        let whole = history
            .whole_nvlinks(own.gpu().filter(|it| !history.has_nvlinks_turned_off(it, up))?, up);
        let layer = if whole > best { Layer::Derived } else { Layer::Peers };
        expected(history.header.plan.expect.nvlinks, whole.max(best), layer)
    }

    fn add_bridges_above(&mut self, gpu: &'a GpuInfo) {
        for (index, port) in gpu.ports.iter().enumerate() {
            if self.part(&port.name).is_some() {
                continue;
            }
            let bridge = Part::new(&port.name, Identity::Bridge, &[]);
            self.parts.push(Part {
                best_link: Some(port.best_link),
                is_under_test: false,
                ..bridge
            });
            let Some(above) = gpu.ports.get(index + 1) else { continue };
            let Link { generation, width } = port.best_link.shared_with(above.best_link);
            let [generation, width] =
                [generation, width].map(|value| expected(None, Some(value), Layer::Derived));
            let pcie = Pcie { to: &above.name, generation, width, seen: None };
            self.edges.push(Edge { part: &port.name, medium: Medium::Pcie(pcie) });
        }
    }
}
