//! The lowest layer of a machine, which the simulator replaces.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rackqual_shared::linux::sysfs::Sysfs;

use crate::cpu::Work;
use crate::sys;

/// Something whose time is measured.
#[derive(Clone, Copy)]
pub enum Timed {
    /// `amount` is in the work's own unit.
    Cpu {
        cpu: u32,
        work: Work,
        amount: u64,
    },
    Disk {
        disk: u32,
        bytes: u64,
    },
}

/// A disk that is open for reading.
pub trait Medium {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// A program that has been started. Dropping it ends it.
pub struct Tool {
    pub output: Option<Box<dyn Read + Send>>,
    pub process: Option<Child>,
}

impl Drop for Tool {
    fn drop(&mut self) {
        // One that is stuck in a driver cannot die, so nothing waits for it here.
        if let Some(mut process) = self.process.take() {
            let _already_gone = process.kill();
            let _left_to_init = crate::threads::detach(Box::new(move || drop(process.wait())));
        }
    }
}

pub trait Hardware: Send + Sync {
    /// The folder that holds `proc`, `sys`, `dev` and `etc`.
    fn root(&self) -> &Path;

    /// The CPUs that this process may use.
    fn allowed_cpus(&self) -> Vec<u32>;

    /// Holds the calling thread to one CPU.
    fn pin_to(&self, cpu: u32) -> bool;

    /// The SMART log of a controller such as `nvme0`.
    fn nvme_health(&self, controller: &str) -> io::Result<[u8; sys::HEALTH_LOG_BYTES]>;

    /// Opens a block device such as `nvme0n1`, read-only and past the page cache.
    fn open_disk(&self, block: &str) -> io::Result<Box<dyn Medium>>;

    fn start(&self, program: &str, arguments: &[&str]) -> io::Result<Tool>;

    /// A model may replace the seconds that were measured.
    fn seconds(&self, _: Timed, measured: f64) -> f64 {
        measured
    }

    /// A simulated defect may alter a word that the CPU is about to compute with.
    fn disturb(&self, _cpu: u32, _: Work, word: u64) -> u64 {
        word
    }
}

impl dyn Hardware {
    pub fn sysfs(&self) -> Sysfs {
        Sysfs(self.root().join("sys"))
    }
}

pub(crate) fn text(folder: &Path, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(folder.join(file)).ok()?).trim().into())
}

pub(crate) fn number(folder: &Path, file: &str) -> Option<u64> {
    text(folder, file)?.parse().ok()
}

/// The machine that this process runs on.
pub struct Linux {
    pub root: PathBuf,
}

impl Medium for File {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Hardware for Linux {
    fn root(&self) -> &Path {
        &self.root
    }

    fn allowed_cpus(&self) -> Vec<u32> {
        rackqual_dram::affinity().unwrap_or_default()
    }

    fn pin_to(&self, cpu: u32) -> bool {
        rackqual_dram::pin_to(cpu)
    }

    fn nvme_health(&self, controller: &str) -> io::Result<[u8; sys::HEALTH_LOG_BYTES]> {
        sys::nvme_health(&File::open(self.root.join("dev").join(controller))?)
    }

    fn open_disk(&self, block: &str) -> io::Result<Box<dyn Medium>> {
        let path = self.root.join("dev").join(block);
        Ok(Box::new(File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?))
    }

    fn start(&self, program: &str, arguments: &[&str]) -> io::Result<Tool> {
        let mut command = Command::new(program);
        // Dates are printed by the locale and the zone.
        command.args(arguments).env("LC_ALL", "C").env("TZ", "UTC");
        let mut process =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = process.stdout.take().map(|output| Box::new(output) as _);
        Ok(Tool { output, process: Some(process) })
    }
}
