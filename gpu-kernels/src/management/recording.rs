//! All that the readers asked of one machine, with its answers and without its serial numbers.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rackqual_shared::linux::trace::paths_read;
use rackqual_shared::wire::{Sign, clip};
use serde::{Deserialize, Serialize};

use super::amdgpu::BRIDGE_VENDORS;
use super::{Amdgpu, Answer, Function, Listing, Management, Refusal, Table};

pub const FORMAT: u32 = 1;

/// Files that identify one machine, and that no reader needs.
const PRIVATE_FILES: [&str; 4] = ["product_serial", "boot_id", "serial_number", "unique_id"];
/// The same, among the properties of an AMD GPU.
const PRIVATE_PROPERTIES: [&str; 2] = ["unique_id ", "hive_id "];
/// It is kept in hexadecimal.
pub const BINARY_FILE: &str = "gpu_metrics";
/// The driver's file on a GPU also has its UUID.
const KEPT_INFORMATION: [&str; 2] = ["Device Minor:", "GPU Excluded:"];

/// By the GPU's address, which is empty for the system, and then by function.
type Answers = BTreeMap<String, BTreeMap<String, Answer>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    pub rackqual_recording: u32,
    pub cuda: Listing,
    /// Every GPU's address, in PCI order.
    pub on_bus: Vec<String>,
    /// The log itself is not kept, since it names users and their programs.
    pub could_read_kernel_log: bool,
    pub nvml: Answers,
    /// By path from the root, with no link in it.
    pub files: BTreeMap<String, String>,
    /// Each symbolic link that led to one of those, with its target from the root.
    pub links: BTreeMap<String, String>,
}

/// A made-up UUID that tells one GPU from another.
pub fn stand_in_uuid(batch: u32, number: usize) -> String {
    format!("GPU-{batch:08x}-0000-0000-0000-{number:012x}")
}

/// A made-up address of the same sort: none, link-local or routable.
fn stand_in_gid(text: &str, number: usize) -> Option<String> {
    let gid: Ipv6Addr = text.trim().parse().ok()?;
    let network = if gid.is_unicast_link_local() { "fe80" } else { "fd00" };
    let host = if gid.octets()[8..] == [0; 8] { 0 } else { number % 0xffff + 1 };
    Some(format!("{network}:0000:0000:0000:0000:0000:0000:{host:04x}"))
}

struct Recorder {
    table: Arc<dyn Table>,
    answers: Mutex<Answers>,
}

impl Table for Recorder {
    fn call(&self, gpu: &str, function: Function) -> Answer {
        let answer = self.table.call(gpu, function);
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.entry(gpu.into()).or_default().insert(format!("{function:?}"), answer.clone());
        answer
    }

    fn amdgpu(&self) -> Option<&Amdgpu> {
        self.table.amdgpu()
    }
}

/// What was never asked is answered as by a driver that lacks it.
impl Table for Recording {
    fn call(&self, gpu: &str, function: Function) -> Answer {
        let Some(of_gpu) = self.nvml.get(gpu) else { return Refusal::NOT_FOUND.into() };
        of_gpu.get(&format!("{function:?}")).cloned().unwrap_or(Refusal::NOT_SUPPORTED.into())
    }
}

impl Recording {
    /// Runs every reader once. `log` is what the kernel's log gave.
    pub fn of(machine: &Management, cuda: Listing, log: &[Sign]) -> Self {
        // One that has read its files already would not read them again.
        let table = match machine.is_amd() {
            true => Arc::new(Amdgpu::new(&machine.root)),
            false => machine.table.clone(),
        };
        let recorder = Arc::new(Recorder { table, answers: <_>::default() });
        let (readers, mut on_bus) =
            (Management { table: recorder.clone(), ..machine.clone() }, Vec::new());
        let paths = paths_read(|| {
            let _only_its_questions_matter = readers.discover(cuda.clone());
            let gpus = readers.survey().map(|(_, gpus)| gpus).unwrap_or_default();
            on_bus =
                readers.bus(&gpus).gpus.iter().map(|gpu| gpu.pci_address.to_string()).collect();
            for address in gpus.iter().map(|gpu| &gpu.pci_address) {
                readers.examine_gpu(address);
                readers.conditions(address);
                readers.current_link(address);
                readers.wiring(address);
                readers.gpu_facts(address);
                readers.described(address);
            }
            readers.examine_node(Vec::new());
            let sysfs = readers.sysfs();
            sysfs.host_facts();
            sysfs.bmc_firmware();
            sysfs.rdma_functions();
            for port in sysfs.rdma_ports() {
                sysfs.port_signs(&port.device, port.number);
                port.function.map(|address| sysfs.numa_node(&address));
            }
            for address in sysfs.gpus() {
                sysfs.attribute(&address, "device");
                sysfs.numa_node(&address);
            }
        });
        let mut recording = Self {
            rackqual_recording: FORMAT,
            cuda,
            on_bus,
            could_read_kernel_log: !log.is_empty(),
            nvml: recorder.answers.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            files: BTreeMap::new(),
            links: BTreeMap::new(),
        };
        let root = machine.root.canonicalize().unwrap_or_default();
        for path in paths
            .iter()
            .filter_map(|path| path.strip_prefix(&machine.root).or(path.strip_prefix(&root)).ok())
        {
            recording.keep_file(&root, &root.join(path));
        }
        recording.forget_identities();
        recording
    }

    fn keep_file(&mut self, root: &Path, path: &Path) -> Option<()> {
        let from_root = |path: &Path| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned());
        let real = from_root(&path.canonicalize().ok()?)?;
        let text = match path.file_name()?.to_str()? {
            name if PRIVATE_FILES.contains(&name) => return None,
            // A device file is only ever opened.
            _ if real.starts_with("dev/") => String::new(),
            _ if real.contains("/gids/") => {
                stand_in_gid(&fs::read_to_string(path).ok()?, self.files.len())?
            }
            BINARY_FILE => hex::encode(fs::read(path).ok()?),
            "properties" => {
                let is_kept =
                    |line: &&str| !PRIVATE_PROPERTIES.iter().any(|key| line.starts_with(key));
                Vec::from_iter(fs::read_to_string(path).ok()?.lines().filter(is_kept)).join("\n")
            }
            "information" => {
                let is_kept =
                    |line: &&str| KEPT_INFORMATION.iter().any(|key| line.starts_with(key));
                fs::read_to_string(path)
                    .ok()?
                    .lines()
                    .filter(is_kept)
                    .collect::<Vec<_>>()
                    .join("\n")
            }
            _ => fs::read_to_string(path).ok()?.trim().into(),
        };
        // Every PCI device is asked for its vendor, and the others' are of no use.
        if real.ends_with("/vendor") && text != "0x10de" && !BRIDGE_VENDORS.contains(&&*text) {
            return None;
        }
        for link in path.ancestors().filter(|step| step.is_symlink()) {
            let place = link.parent()?.canonicalize().ok()?.join(link.file_name()?);
            self.links.insert(from_root(&place)?, from_root(&link.canonicalize().ok()?)?);
        }
        self.files.insert(real, text);
        Some(())
    }

    fn forget_identities(&mut self) {
        let number = |address: &str| self.on_bus.iter().position(|it| it == address).unwrap_or(0);
        for gpu in self.cuda.iter_mut().flat_map(|(_, gpus)| gpus) {
            gpu.uuid = clip(stand_in_uuid(0, number(&gpu.pci_address)));
        }
        let mut clusters: Vec<Vec<u64>> = vec![vec![0, 0]];
        for (address, answers) in &mut self.nvml {
            for (function, answer) in answers {
                match (function.as_str(), answer) {
                    ("Uuid", Answer::Text(text)) => *text = stand_in_uuid(0, number(address)),
                    ("Serial", Answer::Text(text)) => *text = "removed".into(),
                    ("ComputeRunningProcesses", Answer::Numbers(ids)) => ids.fill(1),
                    ("GpuFabricInfo", Answer::Numbers(numbers)) => {
                        let cluster = numbers.split_off(numbers.len().saturating_sub(2));
                        if !clusters.contains(&cluster) {
                            clusters.push(cluster.clone());
                        }
                        numbers.extend([
                            0,
                            clusters.iter().take_while(|it| **it != cluster).count() as u64,
                        ]);
                    }
                    _ => {}
                }
            }
        }
    }
}
