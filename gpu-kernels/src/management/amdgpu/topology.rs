//! The compute driver's view of the GPUs, under /sys/class/kfd: its nodes, their links and their users.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rackqual_shared::linux::sysfs::{children, name, read};
use rackqual_shared::wire::GpuInfo;

const XGMI: u64 = 11;
/// Of a link between two GPUs with none between them.
const ONE_HOP: u64 = 15;
/// One of an MI200's links, in megabytes a second.
pub const MI200_LINK: u64 = 50_000;

/// A GPU, or one partition of it.
pub struct Node {
    folder: PathBuf,
    /// Of the card.
    pub address: String,
    properties: BTreeMap<String, u64>,
}

pub struct Topology {
    root: PathBuf,
    /// By number.
    nodes: BTreeMap<u64, Node>,
    /// A cgroup refuses the files of the GPUs that it keeps from this process.
    pub hides_some: bool,
}

fn properties(folder: &Path) -> Option<BTreeMap<String, u64>> {
    let pair = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    Some(read(&folder.join("properties"))?.lines().filter_map(pair).collect())
}

impl Node {
    fn new(folder: PathBuf, properties: BTreeMap<String, u64>) -> Option<Self> {
        properties.get("simd_count").filter(|&&count| count > 0)?;
        // A partition's number stands where the function's would.
        let (domain, place) = (properties.get("domain")?, properties.get("location_id")?);
        let address = format!("{domain:04x}:{:02x}:{:02x}.0", place >> 8, place >> 3 & 0x1f);
        Some(Self { folder, address, properties })
    }

    pub fn get(&self, property: &str) -> Option<u64> {
        self.properties.get(property).copied()
    }

    /// The level and the bytes of the cache that is listed last, which is the outermost.
    pub fn last_cache(&self) -> Option<(u64, u64)> {
        let last = self.get("caches_count")?.checked_sub(1)?;
        let cache = properties(&self.folder.join(format!("caches/{last}")))?;
        Some((*cache.get("level")?, cache.get("size")?.checked_mul(1024)?))
    }
}

impl Topology {
    /// `None` if there is no compute driver.
    pub fn read(sys: &Path) -> Option<Self> {
        let root = sys.join("class/kfd/kfd");
        let folders = children(&root.join("topology/nodes"));
        let mut topology = Self { root, nodes: BTreeMap::new(), hides_some: false };
        for folder in &folders {
            let Some(own) = properties(folder) else {
                topology.hides_some = true;
                continue;
            };
            topology.nodes.extend(name(folder).parse().ok().zip(Node::new(folder.clone(), own)));
        }
        (!folders.is_empty()).then_some(topology)
    }

    pub fn partitions_of<'a>(&'a self, address: &str) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(move |node| node.address == address)
    }

    /// Each card that xGMI joins to this one, with how many links do. A hidden card's address is `None`.
    pub fn neighbours_of(&self, node: &Node) -> Vec<(Option<&str>, usize)> {
        let is_mi200 = node.get("gfx_target_version") == Some(GpuInfo::GFX90A.into());
        // Every GPU of the board is listed, and only its weight tells a neighbour. A partition's does not.
        let is_whole = self.partitions_of(&node.address).count() == 1;
        let mut all: Vec<(Option<&str>, usize)> = Vec::new();
        for link in children(&node.folder.join("io_links")).iter().filter_map(|it| properties(it)) {
            let get = |name: &str| link.get(name).copied().unwrap_or(0);
            let far = self.nodes.get(&get("node_to")).map(|far| far.address.as_str());
            let is_new =
                far.is_none() || far != Some(&node.address) && all.iter().all(|it| it.0 != far);
            if get("type") == XGMI && is_new && (!is_whole || get("weight") == ONE_HOP) {
                let count = if is_mi200 { get("max_bandwidth") / MI200_LINK } else { 1 };
                all.push((far, count.clamp(1, 8) as usize));
            }
        }
        all
    }

    /// Those that have a queue on the card. Every HIP process has files for all cards, so those say nothing.
    pub fn processes_on(&self, address: &str) -> Vec<u64> {
        let ids: Vec<String> =
            self.partitions_of(address).filter_map(|it| read(&it.folder.join("gpu_id"))).collect();
        // These files come and go, so a recording is not told of them.
        let is_on_it = |queue: &PathBuf| {
            let id = std::fs::read_to_string(queue.join("gpuid"));
            id.is_ok_and(|id| ids.iter().any(|own| own == id.trim()))
        };
        let processes = children(&self.root.join("proc")).into_iter();
        let users = processes.filter(|it| children(&it.join("queues")).iter().any(is_on_it));
        users.filter_map(|process| name(&process).parse().ok()).collect()
    }
}
