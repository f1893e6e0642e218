//! The files of a simulated AMD GPU, as Linux's amdgpu writes them, and what the faults do to them.

use std::path::PathBuf;
use std::{fs, io};

use crate::FaultKind::{self, *};
use crate::driver::{STRANGER, serial};
use crate::{Platform, SimulatedNode};

/// The CPUs' nodes come first.
const CPU_NODES: usize = 2;
const RAS_BLOCKS: [&str; 5] = ["umc", "gfx", "sdma", "mmhub", "xgmi_wafl"];
const KERNEL_LINES: [(FaultKind, &str); 3] = [
    (OffBus, "device lost from bus!"),
    (
        EccUncorrectable,
        "socket: 0, die: 1, 1 new uncorrectable hardware errors detected in umc block",
    ),
    (GpuUnlisted, "Fatal error during GPU init"),
];

pub fn unique_id(batch: u32, gpu: usize) -> String {
    format!("{batch:08x}{gpu:08x}")
}

/// Version 1.7, field by field in the order of its structure. All ones is a field that is not filled in.
fn gpu_metrics(lanes: u64, xgmi_states: [u64; 8]) -> Vec<u8> {
    const NONE: u64 = u64::MAX;
    let fields: [(usize, &[u64]); 11] = [
        // Its size, its version, three temperatures, power and two activities.
        (2, &[0, 0x0701, 41, 35, 38, 140, 0, 0]),
        // Memory's bandwidth, energy and the time.
        (8, &[5325, 1 << 30, 1 << 40]),
        // The ticks, five residencies and the clocks' lock.
        (4, &[86_400_000, 0, 9000, 0, 0, 0, 0]),
        // The widths and speeds of PCIe and of xGMI.
        (2, &[lanes, 320, 16, 32]),
        (4, &[0, 0]),
        // Two of PCIe's bandwidths, and its recoveries, replays and rollovers.
        (8, &[0, 0, 3, 0, 0]),
        (4, &[0, 0]),
        // What each xGMI link has read and written.
        (8, &[0; 16]),
        (2, &xgmi_states),
        (2, &[NONE]),
        (8, &[NONE; 8]),
    ];
    let mut table = Vec::new();
    for (bytes, values) in fields {
        table.resize(table.len().next_multiple_of(bytes), 0xff);
        values.iter().for_each(|value| table.extend(&value.to_le_bytes()[..bytes]));
    }
    let size = table.len().to_le_bytes();
    table[..2].copy_from_slice(&size[..2]);
    table
}

impl SimulatedNode {
    fn card(&self, gpu: usize) -> PathBuf {
        self.root().join("sys/bus/pci/devices").join(&self.platform.addresses[gpu])
    }

    fn write_on(&self, gpu: usize, files: &[(&str, &str)]) -> io::Result<()> {
        files
            .iter()
            .try_for_each(|(name, text)| Platform::write_file(&self.card(gpu).join(name), text))
    }

    /// A GPU's faulty link is the one to its neighbour.
    fn is_joined(&self, a: usize, b: usize) -> bool {
        let is_cut =
            |end: usize| self.has(end, GpuUnlisted) || a ^ 1 == b && self.has(end, NvlinkDown);
        a != b && !is_cut(a) && !is_cut(b)
    }

    pub(crate) fn amdgpu_lines(&self, gpu: usize) -> impl Iterator<Item = String> {
        let own = KERNEL_LINES.iter().filter(move |row| self.has(gpu, row.0));
        own.map(move |(_, words)| {
            format!("amdgpu {}: amdgpu: {words}", self.platform.addresses[gpu])
        })
    }

    /// A recording keeps its own files, but for those of a GPU with a fault.
    pub(crate) fn write_amdgpu(&self) -> io::Result<()> {
        let is_built_in = self.platform.recording.is_none();
        // The healthy node's files come first, and a fault may take some of them away.
        let _there_may_be_none =
            is_built_in.then(|| fs::remove_dir_all(self.root().join("sys/class/kfd")));
        if is_built_in {
            let sys = self.root().join("sys");
            Platform::write_file(&sys.join("module/amdgpu/initstate"), "live")?;
            Platform::write_file(&sys.join("module/amdgpu/version"), "simulated")?;
            for node in 0..CPU_NODES {
                let file = sys.join(format!("class/kfd/kfd/topology/nodes/{node}/properties"));
                Platform::write_file(
                    &file,
                    "cpu_cores_count 96\nsimd_count 0\nlocation_id 0\ndomain 0",
                )?;
            }
        }
        for gpu in 0..self.platform.addresses.len() {
            let identity = [unique_id(self.batch, gpu), serial(self.batch, gpu)];
            self.write_on(gpu, &[("unique_id", &identity[0]), ("serial_number", &identity[1])])?;
            if is_built_in || !self.faults_on(gpu).is_empty() {
                self.write_card(gpu)?;
            }
            if is_built_in && !self.has(gpu, GpuUnlisted) {
                self.write_node(gpu)?;
            }
        }
        Ok(())
    }

    fn write_card(&self, gpu: usize) -> io::Result<()> {
        let (board, has) = (&self.platform.board, |fault| self.has(gpu, fault));
        let _there_may_be_none = fs::remove_dir_all(self.card(gpu).join("ras"));
        let pick = |fault, faulty, sound| if has(fault) { faulty } else { sound };
        let (bytes, microwatts) = ((board.memory_mib << 20).to_string(), board.watts * 1_000_000);
        let limit = (microwatts / if has(PowerCapped) { 2 } else { 1 }).to_string();
        let page = |fault, mark| has(fault).then(|| format!("\n0x0012c4f1 : 0x00001000 : {mark}"));
        let pages = [page(RemapPending, 'P'), page(RemapFailed, 'F')].into_iter().flatten();
        let pages = pages.fold("0x0004a210 : 0x00001000 : R".to_owned(), |all, page| all + &page);
        self.write_on(
            gpu,
            &[
                (
                    "uevent",
                    pick(GpuUnlisted, "PCI_CLASS=120000", "DRIVER=amdgpu\nPCI_CLASS=120000"),
                ),
                ("product_number", "simulated"),
                (
                    "vbios_version",
                    if self.has_old_vbios(gpu) { "simulated-older" } else { "simulated" },
                ),
                ("fw_version/smc_fw_version", "0x00557000"),
                ("mem_info_vram_total", &bytes),
                ("mem_info_vis_vram_total", &bytes),
                ("mem_info_vram_used", pick(InUse, "8589934592", "297766912")),
                ("current_compute_partition", pick(MigOn, "CPX", "SPX")),
                ("current_memory_partition", "NPS1"),
                (
                    "power_dpm_force_performance_level",
                    pick(ClocksLocked, "perf_determinism", "auto"),
                ),
                ("ras/features", pick(EccOff, "feature mask: 0x0", "feature mask: 0x8f")),
                ("ras/gpu_vram_bad_pages", &pages),
                ("hwmon/hwmon4/temp2_label", "junction"),
                ("hwmon/hwmon4/temp2_input", "41000"),
                ("hwmon/hwmon4/temp2_crit", "100000"),
                ("hwmon/hwmon4/temp3_label", "mem"),
                ("hwmon/hwmon4/temp3_input", "35000"),
                ("hwmon/hwmon4/temp3_crit", "105000"),
                ("hwmon/hwmon4/power1_input", "140000000"),
                ("hwmon/hwmon4/power1_cap", &limit),
                ("hwmon/hwmon4/power1_cap_default", &microwatts.to_string()),
                ("hwmon/hwmon4/freq1_input", "132000000"),
            ],
        )?;
        if has(NarrowLink) {
            self.write_on(gpu, &[("../../current_link_width", "8")])?;
        }
        let state = |other| if other == gpu { u64::MAX } else { self.is_joined(gpu, other).into() };
        let metrics = gpu_metrics(if has(NarrowLink) { 8 } else { 16 }, std::array::from_fn(state));
        fs::write(self.card(gpu).join("gpu_metrics"), metrics)?;
        fs::write(self.card(gpu).join("config"), [if has(OffBus) { 0xff } else { 0 }; 64])?;
        self.count_on_amdgpu(gpu, 0)
    }

    /// `turn` counts the run's earlier readings.
    pub(crate) fn count_on_amdgpu(&self, gpu: usize, turn: u32) -> io::Result<()> {
        let (has, turn) = (|fault| self.has(gpu, fault), u64::from(turn));
        let count = |fault, count: u64| if has(fault) { count } else { 0 };
        let mut files =
            vec![("pcie_replay_count".into(), count(PcieReplays, turn * 4000).to_string())];
        for block in RAS_BLOCKS.into_iter().filter(|_| !has(CountersHidden)) {
            let [uncorrected, corrected] = match block {
                "umc" if has(EccOff) => continue,
                "umc" => [count(EccUncorrectable, 1 + turn), 2],
                "xgmi_wafl" => [0, count(NvlinkErrors, turn * 900)],
                _ => [0, 0],
            };
            files.push((
                format!("ras/aca_{block}"),
                format!("ue: {uncorrected}\nce: {corrected}\nde: 0"),
            ));
        }
        // Other workers may be reading them.
        let draft = self.card(gpu).join("draft");
        files.iter().try_for_each(|(name, text)| {
            Platform::write_file(&draft, text)
                .and_then(|()| fs::rename(&draft, self.card(gpu).join(name)))
        })
    }

    fn write_node(&self, gpu: usize) -> io::Result<()> {
        let (board, kfd) = (&self.platform.board, self.root().join("sys/class/kfd/kfd"));
        let (node, id) =
            (kfd.join(format!("topology/nodes/{}", CPU_NODES + gpu)), (28_851 + gpu).to_string());
        if self.has(gpu, GpuHidden) {
            // Like a cgroup's refusal, a folder cannot be read.
            return fs::create_dir_all(node.join("properties"));
        }
        let write = |file: &str, text: &str| Platform::write_file(&node.join(file), text);
        let (domain, bus) = board.places[gpu];
        write("gpu_id", &id)?;
        write(
            "properties",
            &[
                format!("simd_count {}\ncaches_count 1\nwave_front_size 64", board.sms * 4),
                format!(
                    "gfx_target_version {}\nlocation_id {}",
                    board.capability.1,
                    u16::from(bus) << 8
                ),
                format!("domain {domain}\ndrm_render_minor {}", 128 + 8 * gpu),
                format!(
                    "max_engine_clk_fcompute {}\nunique_id {}",
                    board.top_megahertz, self.batch
                ),
            ]
            .join("\n"),
        )?;
        write("caches/0/properties", &format!("level 3\nsize {}", board.l2_mib << 10))?;
        let peers =
            (0..board.places.len()).filter(|&other| other != gpu && !self.has(other, GpuUnlisted));
        let link =
            |other| (11, CPU_NODES + other, if self.is_joined(gpu, other) { 15 } else { 30 });
        let links = [(2, 0, 20)].into_iter().chain(peers.map(link));
        for (index, (kind, to, weight)) in links.enumerate() {
            let text = format!("type {kind}\nnode_to {to}\nweight {weight}\nmax_bandwidth 64000");
            write(&format!("io_links/{index}/properties"), &text)?;
        }
        if self.has(gpu, InUse) {
            Platform::write_file(&kfd.join(format!("proc/{STRANGER}/queues/{gpu}/gpuid")), &id)?;
        }
        Ok(())
    }
}
