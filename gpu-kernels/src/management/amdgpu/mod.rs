//! AMD's GPUs, from amdgpu's files alone. The answers take NVML's form, so one set of readers serves both vendors.

mod answers;
mod metrics;
mod ras;
mod sensors;
mod topology;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use rackqual_shared::linux::build::Facts;
use rackqual_shared::linux::sysfs::{Sysfs, read};
use rackqual_shared::linux::{instinct, trace};
use rackqual_shared::wire::bus::Access;
use rackqual_shared::wire::{GpuInfo, Link, Port, Sign};

use self::metrics::{Metrics, Residency};
use self::topology::{Node, Topology};
use super::links::Numbers;

/// The bridges in a card have AMD's own vendor id, or its GPUs'.
pub(super) const BRIDGE_VENDORS: [&str; 2] = ["0x1022", instinct::VENDOR];
/// The Infinity Cache of an MI300 or an MI350, which older drivers do not list.
const INFINITY_CACHE_BYTES: u64 = 256 << 20;
const MI200_L2_BYTES: u64 = 8 << 20;

pub struct Amdgpu {
    sysfs: Sysfs,
    /// The addresses of the GPUs that this process may use.
    listed: OnceLock<Vec<String>>,
    topology: OnceLock<Option<Topology>>,
    /// By address, as each was last read.
    residencies: Mutex<BTreeMap<String, Residency>>,
}

/// One GPU's files.
#[derive(Clone, Copy)]
pub(super) struct Card<'a> {
    driver: &'a Amdgpu,
    address: &'a str,
}

impl Amdgpu {
    /// `root` holds `sys`.
    pub fn new(root: &Path) -> Self {
        let (listed, topology, residencies) = <_>::default();
        Self { sysfs: Sysfs(root.join("sys")), listed, topology, residencies }
    }

    pub(super) fn card<'a>(&'a self, address: &'a str) -> Card<'a> {
        Card { driver: self, address }
    }

    fn topology(&self) -> Option<&Topology> {
        self.topology.get_or_init(|| Topology::read(&self.sysfs.0)).as_ref()
    }

    fn listed(&self) -> &[String] {
        self.listed.get_or_init(|| {
            let mut all = self.sysfs.instinct_gpus();
            // Without the compute driver, health can still be read.
            let is_usable = |card: Card| self.topology().is_none() || card.node().is_some();
            all.retain(|it| self.card(it).is_bound() && is_usable(self.card(it)));
            all
        })
    }
}

impl<'a> Card<'a> {
    fn folder(self) -> PathBuf {
        self.driver.sysfs.device(self.address)
    }

    fn text(self, file: &str) -> Option<String> {
        read(&self.folder().join(file)).filter(|text| !text.is_empty())
    }

    fn number(self, file: &str) -> Option<u64> {
        self.text(file)?.parse().ok()
    }

    fn is_bound(self) -> bool {
        self.text("uevent").is_some_and(|event| event.lines().any(|line| line == "DRIVER=amdgpu"))
    }

    /// A device that has left the bus reads as all ones. A virtual function's first word always does.
    fn is_lost(self) -> bool {
        let mut header = [0; 12];
        let config = File::open(self.folder().join("config"));
        config.and_then(|mut it| it.read_exact(&mut header)).is_ok() && header == [0xff; 12]
    }

    fn node(self) -> Option<&'a Node> {
        self.driver.topology()?.partitions_of(self.address).next()
    }

    fn model(self) -> Option<&'static instinct::Model> {
        self.driver.sysfs.instinct_model(self.address)
    }

    /// 1 if it is not known, since it must still say that the GPU is AMD's.
    fn gfx_version(self) -> u32 {
        let listed = self.node().and_then(|node| node.get("gfx_target_version")?.try_into().ok());
        listed.filter(|&it| it > 0).or(self.model().map(|model| model.gfx_version)).unwrap_or(1)
    }

    fn metrics(self) -> Metrics {
        let file = self.folder().join("gpu_metrics");
        trace::note(&file);
        fs::read(file).ok().and_then(|table| Metrics::parse(&table)).unwrap_or_default()
    }

    /// The two ports of the switch in the card, nearest first, and the port that the card is plugged into.
    /// A virtual machine shows none of them.
    fn ports(self) -> Option<[Port; 3]> {
        let sysfs = &self.driver.sysfs;
        let ports: [Port; 3] = sysfs.ports(self.address).first_chunk().cloned()?;
        let is_amds = |port: &Port| {
            sysfs.attribute(&port.name, "vendor").is_some_and(|it| BRIDGE_VENDORS.contains(&&*it))
        };
        ports[..2].iter().all(is_amds).then_some(ports)
    }

    /// Between the card and its slot. The GPU's own link ends inside the card, and is always at its best.
    fn link(self) -> Option<Link> {
        let Metrics { lanes, link_speed, .. } = self.metrics();
        let generation = (1..).zip([25, 50, 80, 160, 320, 640]).find(|it| Some(it.1) == link_speed);
        let width = lanes.and_then(|it| u8::try_from(it).ok()).filter(|it| (1..=32).contains(it));
        let told = generation.zip(width).map(|((generation, _), width)| Link { generation, width });
        self.ports().and_then(|[_, outer, _]| self.driver.sysfs.current_link(&outer.name)).or(told)
    }

    pub fn why_not_listed(self) -> Option<Access> {
        let hides_some = self.driver.topology().is_some_and(|it| it.hides_some);
        self.is_bound().then_some(if hides_some { Access::Hidden } else { Access::Unlisted })
    }

    /// Adds its memory's rate and its cache.
    pub fn with_sizes(self, gpu: GpuInfo) -> GpuInfo {
        let l2_bytes = match self.node().and_then(Node::last_cache) {
            Some((3, bytes)) => bytes,
            _ if self.gfx_version() > GpuInfo::GFX90A => INFINITY_CACHE_BYTES,
            _ => MI200_L2_BYTES,
        };
        GpuInfo {
            l2_bytes,
            memory_bus_bits: self.model().map_or(0, |model| model.memory_bus_bits),
            memory_clock_hertz: self.model().map_or(0, |model| model.memory_megahertz * 1_000_000),
            ..gpu
        }
    }

    /// The card's end of its link, and the ports above that.
    pub fn outside(self) -> Option<(Link, Vec<Port>)> {
        let [_, outer, _] = self.ports()?;
        Some((outer.best_link, self.driver.sysfs.ports(&outer.name)))
    }

    /// Counts the errors at the ports in the card as the GPU's own.
    pub fn adopt_its_ports(self, signs: Vec<Sign>) -> Vec<Sign> {
        let Some([inner, outer, _]) = self.ports() else { return signs };
        let (mut own, mut rest) = (BTreeMap::<_, u64>::new(), Vec::new());
        for sign in signs {
            match sign {
                Sign::Number { owner, name, value }
                    if [&*inner.name, &*outer.name, self.address].contains(&&*owner) =>
                {
                    let sum = own.entry(name).or_default();
                    *sum = sum.saturating_add(value);
                }
                sign => rest.push(sign),
            }
        }
        let errors = own.into_iter().filter(|(name, _)| name.starts_with("aer"));
        errors.map(|(name, sum)| Sign::number(self.address, name, sum)).chain(rest).collect()
    }

    /// Adds those that NVML has no word for.
    pub fn complete(self, mut numbers: Numbers) -> Numbers {
        let Metrics { xgmi_links_up, residency, .. } = self.metrics();
        // The topology shows the neighbours at boot, and the firmware the links that are up now. An MI250's
        // dies have as many neighbours as each other, but not as many links.
        let neighbours = self.driver.topology().zip(self.node());
        let at_boot = neighbours.map(|(topology, node)| topology.neighbours_of(node).len() as u64);
        for (_, count) in numbers.iter_mut().filter(|(name, _)| *name == "nvlinks_up") {
            *count = count.and(at_boot).map(|it| it.min(xgmi_links_up.unwrap_or(it)));
        }
        numbers.extend([
            ("bad_pages", ras::bad_pages(&self.folder(), 'R')),
            ("held_by_heat", residency.map(|it| it.by_heat)),
            ("held_by_board", residency.map(|it| it.by_board)),
        ]);
        numbers
    }

    pub fn facts(self) -> Facts {
        vec![
            ("firmware", self.text("fw_version/smc_fw_version")),
            ("compute_partition", self.text("current_compute_partition")),
            ("memory_partition", self.text("current_memory_partition")),
        ]
    }

    fn uuid(self) -> String {
        format!("GPU-{}", self.text("unique_id").unwrap_or_else(|| self.address.into()))
    }
}
