//! The CPU test beside a bare loop of multiply-adds, and the disk test beside fio on the same file.
//! Prints the tables of docs/performance.md.

#![allow(clippy::print_stdout, reason = "it is a benchmark")]

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use rackqual_host::cpu::{self, USUAL_REPEATS, Work};
use rackqual_host::disk::folder::Scratch;
use rackqual_host::disk::{self, BLOCK_BYTES, Rate};
use rackqual_host::{Hardware, Linux, Medium, Report, Tool};
use rackqual_shared::wire::task::Envelope;

#[derive(Parser)]
struct Arguments {
    /// The program of tests/peers/fma_peak.c
    #[arg(long)]
    fma_peak: Option<PathBuf>,
    #[arg(long, requires = "folder")]
    fio: Option<PathBuf>,
    /// Where to write the file that both read
    #[arg(long)]
    folder: Option<PathBuf>,
    #[arg(long, default_value_t = 2048)]
    mebibytes: u64,
    #[arg(long, default_value_t = 8)]
    depth: u32,
    #[arg(long, default_value_t = 5)]
    runs: u64,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Default)]
struct Heard(Vec<Envelope>);

impl Report for Heard {
    fn step(&mut self, _: &'static str, _: f64) -> rackqual_host::Result<()> {
        Ok(())
    }

    fn send(&mut self, observation: Envelope) -> rackqual_host::Result<()> {
        self.0.push(observation);
        Ok(())
    }
}

/// This machine, with one bit wrong on one of its CPUs.
struct Planted {
    machine: Linux,
    cpu: u32,
    work: Work,
    bit: u32,
}

impl Hardware for Planted {
    fn root(&self) -> &Path {
        self.machine.root()
    }

    fn allowed_cpus(&self) -> Vec<u32> {
        self.machine.allowed_cpus()
    }

    fn pin_to(&self, cpu: u32) -> bool {
        self.machine.pin_to(cpu)
    }

    fn nvme_health(&self, controller: &str) -> io::Result<[u8; 512]> {
        self.machine.nvme_health(controller)
    }

    fn open_disk(&self, block: &str) -> io::Result<Box<dyn Medium>> {
        self.machine.open_disk(block)
    }

    fn start(&self, program: &str, arguments: &[&str]) -> io::Result<Tool> {
        self.machine.start(program, arguments)
    }

    /// It goes by the CPU that the kernel says the thread is on, so the pinning is tested too.
    fn disturb(&self, _: u32, work: Work, word: u64) -> u64 {
        let is_struck = work == self.work && rustix::thread::sched_getcpu() == self.cpu as usize;
        word ^ u64::from(is_struck) << self.bit
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn compare_cpus(peer: &Path, runs: u64) -> Result<()> {
    let machine: Arc<dyn Hardware> = Arc::new(Linux { root: "/".into() });
    let (cpus, test) = (machine.allowed_cpus(), cpu::Test { seconds: 1.0, repeats: USUAL_REPEATS });
    let (mut ours, mut theirs, mut clocks) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 0..runs {
        let outcomes = cpu::run(&machine, &test, seed, &mut Heard::default())?;
        ensure!(outcomes.iter().all(|it| it.wrong.is_none()), "a CPU gave a wrong result");
        ours.extend(outcomes.iter().map(|it| it.rates[0]));
        clocks.extend(outcomes.iter().map(|it| it.rates[1]));
        // Like the test, it has one thread of every core at once.
        let sysfs = machine.sysfs();
        let cores = cpus.iter().filter(|&&cpu| sysfs.threads_of(cpu).first() == Some(&cpu));
        thread::scope(|scope| -> Result<()> {
            let start = |cpu: &'_ u32| {
                let cpu = cpu.to_string();
                scope.spawn(move || output(Command::new(peer).arg(cpu)))
            };
            for run in Vec::from_iter(cores.map(start)) {
                theirs.push(run.join().map_err(|_| anyhow!("a thread failed"))??.trim().parse()?);
            }
            Ok(())
        })?;
    }
    let [ours, theirs, clock] = [ours, theirs, clocks].map(median);
    println!("{} CPUs at {:.0} MHz, medians over them of {runs} runs\n", cpus.len(), clock / 1e6);
    println!("| FP64 on one core | GFLOP/s | In a cycle | Share |\n|---|---|---|---|");
    for (name, rate) in [("A bare loop in registers", theirs), ("host.cpu, checked", ours)] {
        println!(
            "| {name} | {:.1} | {:.1} | {:.1}% |",
            rate / 1e9,
            rate / clock,
            rate / theirs * 100.0
        );
    }
    let plants = Work::ALL.into_iter().flat_map(|work| (0..64).map(move |bit| (work, bit)));
    let mut named = 0;
    for ((work, bit), &cpu) in plants.zip(cpus.iter().cycle()) {
        let planted: Arc<dyn Hardware> =
            Arc::new(Planted { machine: Linux { root: "/".into() }, cpu, work, bit });
        let outcomes = cpu::run(
            &planted,
            &cpu::Test { seconds: 0.0, ..test },
            bit.into(),
            &mut Heard::default(),
        )?;
        named += usize::from(outcomes.iter().flat_map(|it| &it.wrong).map(|it| it.cpu).eq([cpu]));
    }
    println!(
        "\nOf {} planted bits, {named} named their own CPU and no other.\n",
        64 * Work::ALL.len()
    );
    Ok(())
}

fn by_fio(fio: &Path, file: &Path, depth: u32, engine: &str) -> Result<f64> {
    let mut command = Command::new(fio);
    command.args(
        "--name=read --rw=read --readonly --direct=1 --bs=1M --output-format=json".split(' '),
    );
    command
        .args([format!("--ioengine={engine}"), format!("--iodepth={depth}")])
        .arg("--filename")
        .arg(file);
    let report: serde_json::Value = serde_json::from_str(&output(&mut command)?)?;
    report["jobs"][0]["read"]["bw_bytes"].as_f64().context("fio gave no rate")
}

fn compare_disks(
    fio: &Path,
    folder: &Path,
    &Arguments { mebibytes, depth, runs, .. }: &Arguments,
) -> Result<()> {
    let root = tempfile::tempdir_in(folder)?;
    let (path, bytes) = (root.path().join("file"), mebibytes * BLOCK_BYTES);
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .custom_flags(libc::O_DIRECT)
        .open(&path)?;
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes)?;
    let scratch = Scratch { file: Arc::new(file), blocks: mebibytes, depth, seed: 1 };
    scratch.write(&mut Heard::default())?;
    // A machine whose one disk is that file.
    ["dev", "sys/block/file"].iter().try_for_each(|it| fs::create_dir_all(root.path().join(it)))?;
    symlink(&path, root.path().join("dev/file"))?;
    fs::write(root.path().join("sys/block/file/size"), (bytes / 512).to_string())?;
    let machine: Arc<dyn Hardware> = Arc::new(Linux { root: root.path().into() });

    let mut rates: [Vec<f64>; 4] = Default::default();
    for seed in 0..runs {
        rates[0].push(by_fio(fio, &path, depth, "libaio")?);
        let (seconds, wrong) = scratch.read(&mut Heard::default())?;
        ensure!(wrong.is_none(), "the file came back wrong");
        rates[2].push(bytes as f64 / seconds);
        // Some kernels turn io_uring off.
        rates[1].extend(by_fio(fio, &path, depth, "io_uring"));
        let mut heard = Heard::default();
        disk::test(&machine, &disk::Test { seconds, depth }, seed, &mut heard)?;
        let rate: Rate = heard.0.first().context("the file was not read")?.unpack()?;
        ensure!(rate.differing == 0 && rate.trouble.is_none(), "{rate:?}");
        rates[3].push(rate.bytes as f64 / rate.seconds);
    }
    let rates = rates.map(median);
    println!("{mebibytes} MiB, {depth} direct reads of 1 MiB in flight, medians of {runs}\n");
    println!("| Reader | GB/s | Share of the faster fio |\n|---|---|---|");
    let names = [
        "fio, libaio, unchecked",
        "fio, io_uring, unchecked",
        "host.disk in a folder, every word compared",
        "host.disk on a device, read twice and compared",
    ];
    for (name, rate) in names.into_iter().zip(rates) {
        println!("| {name} | {:.2} | {:.2} |", rate / 1e9, rate / rates[0].max(rates[1]));
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(peer) = &arguments.fma_peak {
        compare_cpus(peer, arguments.runs)?;
    }
    let disks = arguments.fio.as_ref().zip(arguments.folder.as_ref());
    disks.map_or(Ok(()), |(fio, folder)| compare_disks(fio, folder, &arguments))
}
