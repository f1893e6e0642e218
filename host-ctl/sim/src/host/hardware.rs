//! The simulated CPUs, disks and BMC. The work is real, and its times are worked out.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use rackqual_dram::sim::CPUS;
use rackqual_host::cpu::Work;
use rackqual_host::{Hardware, Medium, Timed, Tool};
use rackqual_shared::linux::cpus::id_list;

use super::bmc;
use super::faults::numbers;
use crate::FaultKind::{self, *};
use crate::{Fault, Platform};

/// Of a Xeon 8480C under load, and of a BlueField-3's Cortex-A78.
const HERTZ: [f64; 2] = [2.9e9, 2.1e9];
const FLOPS_A_CYCLE: [f64; 2] = [31.0, 7.8];
/// Of a PM9A3, and of an eMMC chip.
const DISK_BYTES_A_SECOND: [f64; 2] = [6.8e9, 2.8e8];
const WRONG_BIT: u64 = 1 << 9;

/// Keeps two readers from losing each other's counts.
static COUNTERS: Mutex<()> = Mutex::new(());

pub struct SimulatedHardware {
    pub root: PathBuf,
    pub faults: Vec<Fault>,
    /// It is the DPU's Arm, whose CPUs follow the host's among a fault's parts.
    pub is_arm: bool,
}

impl SimulatedHardware {
    fn fault_on(&self, kind: FaultKind, number: u32) -> Option<&Fault> {
        let index = number.checked_add(if self.is_arm { CPUS } else { 0 })? as usize;
        self.faults.iter().find(|fault| fault.kind == kind && fault.index == index)
    }

    fn pace(&self, kind: FaultKind, number: u32) -> f64 {
        let healthy = 1.0 - f64::from(number * 7 % 5) / 200.0;
        healthy * self.fault_on(kind, number).map_or(1.0, Fault::pace)
    }
}

fn disk_number(name: &str) -> u32 {
    name.strip_prefix("nvme").and_then(|rest| rest.split('n').next()?.parse().ok()).unwrap_or(0)
}

impl Hardware for SimulatedHardware {
    fn root(&self) -> &Path {
        &self.root
    }

    fn allowed_cpus(&self) -> Vec<u32> {
        let status = fs::read_to_string(self.root.join("proc/self/status")).unwrap_or_default();
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        list.and_then(|list| id_list(list.trim())).unwrap_or_default()
    }

    fn pin_to(&self, _: u32) -> bool {
        true
    }

    fn nvme_health(&self, controller: &str) -> io::Result<[u8; 512]> {
        let is_worn = self.fault_on(DiskWorn, disk_number(controller)).is_some();
        let ([low, high], mut log) = (311u16.to_le_bytes(), [0; 512]);
        // The warnings, the temperature in kelvins, the spares, their threshold and the life that is used.
        log[..6].copy_from_slice(&if is_worn {
            [1, low, high, 4, 10, 112]
        } else {
            [0, low, high, 100, 10, 3]
        });
        Ok(log)
    }

    fn open_disk(&self, block: &str) -> io::Result<Box<dyn Medium>> {
        let has = |kind| self.fault_on(kind, disk_number(block)).is_some();
        if has(DiskDead) {
            return Err(rustix::io::Errno::NXIO.into());
        }
        let counters = self.root.join("sys/block").join(block).join("stat");
        Ok(Box::new(SimulatedDisk { counters, is_corrupt: has(DiskCorrupt), reads: Cell::new(0) }))
    }

    fn start(&self, program: &str, arguments: &[&str]) -> io::Result<Tool> {
        let text = bmc::output(program, arguments, &self.faults).ok_or(io::ErrorKind::NotFound)?;
        let output: Box<dyn io::Read + Send> = match numbers(&self.faults, BmcSilent)[..] {
            [] => Box::new(io::Cursor::new(text)),
            _ => Box::new(Silence),
        };
        Ok(Tool { output: Some(output), process: None })
    }

    fn seconds(&self, timed: Timed, _: f64) -> f64 {
        let model = usize::from(self.is_arm);
        match timed {
            Timed::Cpu { cpu, work, amount } => {
                let in_a_cycle = match work {
                    Work::Vector => FLOPS_A_CYCLE[model],
                    Work::Clock => 1.0,
                    Work::Integer => 0.06,
                    Work::Checksum => 2.2,
                };
                amount as f64 / (in_a_cycle * HERTZ[model] * self.pace(CoreSlow, cpu))
            }
            Timed::Disk { disk, bytes } => {
                bytes as f64 / (DISK_BYTES_A_SECOND[model] * self.pace(DiskSlow, disk))
            }
        }
    }

    fn disturb(&self, cpu: u32, work: Work, word: u64) -> u64 {
        let is_wrong = work == Work::Vector && self.fault_on(CoreWrong, cpu).is_some();
        if is_wrong { word ^ WRONG_BIT } else { word }
    }
}

struct SimulatedDisk {
    counters: PathBuf,
    is_corrupt: bool,
    reads: Cell<u8>,
}

impl Medium for SimulatedDisk {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        buffer.fill((offset >> 20).to_le_bytes()[0]);
        self.reads.set(self.reads.get().wrapping_add(1));
        if let Some(byte) =
            buffer.get_mut(usize::from(self.reads.get())).filter(|_| self.is_corrupt)
        {
            *byte ^= 0x10;
        }
        let _alone = COUNTERS.lock();
        let line = fs::read_to_string(&self.counters)?;
        let Some(sectors) = line.split(' ').nth(2).and_then(|it| it.parse::<usize>().ok()) else {
            return Ok(());
        };
        Platform::write_file(&self.counters, &super::tree::counters(sectors + buffer.len() / 512))
    }
}

struct Silence;

impl io::Read for Silence {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        loop {
            std::thread::park();
        }
    }
}
