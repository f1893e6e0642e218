//! Collective operations, with each rank in a worker process of its own.
//!
//! The real runner, journal and judge run in the test's process, and its workers are this test program
//! again. So a node can show one real GPU as several, and a fault can be planted in one rank.

use std::{env, fs};

use rackqual_checks::{Plan, Platform, catalogue, judge, read_journal};
use rackqual_gpu::cuda::CudaNode;
use rackqual_gpu::{Gpu, Node};
use rackqual_model::journal::{Header, Journal};
use rackqual_model::plan::{Setting, Shape};
use rackqual_model::results::{CheckResult, Verdict};
use rackqual_runner::Run;
use rackqual_runner::worker::serve;
use rackqual_shared::wire::{GpuInfo, Host, HostBuffer, Link, Port, Sign, Unavailable, clip};
use rackqual_sim::SimulatedNode;
use rackqual_sim::selftest::{Planted, RankPlant};
use rustix::process::Signal;

use crate::faults::only_gpu3_suffers;
use crate::support::*;

/// Among a worker's arguments, before the folder for its files. The test harness takes it for a filter.
const AS_A_WORKER: &str = "worker:";
const WRONG_ELEMENT: u32 = 1234;
/// The PCI domain that stands for the first rank. No real one is so high.
const FIRST_DOMAIN: usize = 0xfff0;

/// Shows the first GPU of a node several times over, with one of them spoiled.
struct Mirror {
    node: Box<dyn Node>,
    ranks: usize,
    plant: Option<RankPlant>,
}

type Listed = Result<(Host, Vec<GpuInfo>), Unavailable>;

impl Node for Mirror {
    fn discover(&self) -> Listed {
        let (host, gpus) = self.node.discover()?;
        // As in a virtual machine, the paths between them are unknown.
        let slot = Port { name: clip(Port::SLOT), best_link: Link { generation: 5, width: 16 } };
        let image = |rank: usize| GpuInfo {
            uuid: clip(format_args!("{rank}/{}", gpus[0].uuid)),
            pci_address: clip(format_args!("{:x}:00:00.0", FIRST_DOMAIN + rank)),
            // No board is known to have this model, so nothing is expected of its NVLinks.
            model: clip("An image of a GPU"),
            serial: None,
            ports: [slot.clone()].into_iter().collect(),
            ..gpus[0].clone()
        };
        Ok((host, (0..self.ranks).map(image).collect()))
    }

    fn survey(&self) -> Listed {
        self.discover()
    }

    fn examine_gpu(&self, pci_address: &str, turn: u32) -> Vec<Sign> {
        self.node.examine_gpu(pci_address, turn)
    }

    fn examine_node(&self, from_line: u64, turn: u32) -> Vec<Sign> {
        self.node.examine_node(from_line, turn)
    }

    #[expect(unsafe_code, reason = "NCCL takes its settings only from the environment")]
    fn open(&self, uuid: &str, host_buffer: HostBuffer) -> rackqual_gpu::Result<Box<dyn Gpu>> {
        let (rank, uuid) = uuid.split_once('/').unwrap();
        // NCCL refuses two ranks on one GPU of one host, so each is a host, and they meet on loopback.
        for (name, value) in [
            ("NCCL_HOSTID", format!("rank{rank}").as_str()),
            ("NCCL_SOCKET_IFNAME", "lo"),
            ("NCCL_IB_DISABLE", "1"),
            ("NCCL_NET", "Socket"),
            ("NCCL_DEBUG", "WARN"),
            ("NCCL_DEBUG_FILE", &format!("{}/nccl-rank{rank}-%p.log", folder().unwrap())),
        ] {
            // SAFETY: the harness's other thread only waits, and the driver's have read their variables.
            unsafe { env::set_var(name, value) };
        }
        let gpu = self.node.open(uuid, host_buffer)?;
        Ok(Planted::as_a_rank(gpu, self.plant.filter(|_| rank == "1")))
    }
}

fn folder() -> Option<String> {
    env::args().find_map(|word| Some(word.strip_prefix(AS_A_WORKER)?.to_owned()))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ranks {
    Simulated(usize),
    /// With the NCCL that `RACKQUAL_NCCL` names, or else the loader's.
    OnOneGpu(usize),
}

/// A worker never returns from this. The test's name is how a worker finds its way here.
#[expect(clippy::print_stdout, reason = "the harness shows it if the test fails")]
fn run(test: &str, ranks: Ranks, plant: Option<RankPlant>) -> Vec<CheckResult> {
    let (Ranks::Simulated(count) | Ranks::OnOneGpu(count)) = ranks;
    let is_simulated = ranks == Ranks::Simulated(count);
    if let Some(folder) = folder() {
        let platform = rackqual_sim::Platform::new(None, Shape::default()).unwrap();
        let node: Box<dyn Node> = match is_simulated {
            true => Box::new(SimulatedNode::new(platform, 0, 1, Vec::new(), folder.as_ref())),
            false => Box::new(CudaNode::default()),
        };
        let node = Box::new(Mirror { node, ranks: count, plant });
        let dram = rackqual_dram::Machine::real("/");
        let host = std::sync::Arc::new(rackqual_host::Linux { root: "/".into() });
        let verbs = Box::new(rackqual_rdma::Ibverbs);
        serve(
            &Platform { node, dram, host, verbs, only_measures: false, may_run_commands: false },
            |gpu| gpu,
        )
        .unwrap();
        std::process::exit(0);
    }

    let site = Site::new();
    let library = env::var("RACKQUAL_NCCL").ok().filter(|_| !is_simulated);
    let settings = [
        ("checks", "gpu.collective"),
        ("deadline", "5s"),
        ("gpu.collective.buffer", "4 MiB"),
        ("gpu.collective.loops", "2"),
        ("gpu.collective.library", library.as_deref().unwrap_or("auto")),
        // The ranks take turns on the GPU, so their rates mean nothing.
        ("limits.*_bus_bandwidth", "off"),
    ];
    let settings = settings.map(|(key, value)| Setting::new(key, value, "test"));
    let plan = Plan::new(&settings, is_simulated).unwrap();
    let header = Header::new(catalogue(), "n1".into(), is_simulated, 1, plan.terms.clone());
    let mut journal = Journal::create(catalogue(), &site.path(""), header).unwrap();
    let role = format!("{AS_A_WORKER}{}", site.path("").display());
    let worker =
        [test, &role, "--exact", "--include-ignored", "--nocapture"].map(String::from).into();
    drop(Run { worker, force: true, ..Run::default() }.execute(&plan, &mut journal).unwrap());
    drop(journal);

    for path in fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path()) {
        println!("== {}\n{}", path.display(), fs::read_to_string(&path).unwrap_or_default());
    }
    let mut results = judge(&read_journal(&site.path("n1.jsonl")).unwrap()).1;
    println!("== results\n{}", serde_json::to_string(&results).unwrap());
    results.retain(|result| result.check == "gpu.collective");
    assert_eq!(results.len(), count);
    results
}

fn has_passed(result: &CheckResult) -> bool {
    let has_rates = result.metrics.iter().filter(|metric| metric.value > 0.0).count() == 4;
    has_rates && result.status == Some(Verdict::Pass) && result.findings.is_empty()
}

pub fn assert_exact(test: &str, ranks: Ranks) {
    assert!(run(test, ranks, None).iter().all(has_passed));
}

/// Only gpu1 has a finding. The rest start again without it, if there are two of them.
#[track_caller]
fn assert_named(test: &str, ranks: Ranks, plant: RankPlant, code: &str, words: &str) {
    let mut results = run(test, ranks, Some(plant));
    let [finding] = &results.remove(1).findings[..] else { panic!("gpu1 should have one finding") };
    assert_eq!((finding.code.name(), finding.device.as_str()), (code, "gpu1"));
    assert!(finding.message.contains(words), "{}", finding.message);
    match &results[..] {
        [alone] => assert_eq!(alone.reason.as_deref(), Some("no other GPU could take part")),
        rest => assert!(rest.iter().all(has_passed)),
    }
}

pub fn assert_a_wrong_element_is_named(test: &str, ranks: Ranks) {
    let words = format!("1 wrong element on gpu1 at index {WRONG_ELEMENT}: read 0xffffffff");
    assert_named(
        test,
        ranks,
        RankPlant::WrongElement(WRONG_ELEMENT),
        "collective-miscompare",
        &words,
    );
}

pub fn assert_a_killed_rank_is_named(test: &str, ranks: Ranks) {
    assert_named(test, ranks, RankPlant::Signalled(Signal::KILL), "worker-died", "SIGKILL");
}

pub fn assert_a_stopped_rank_is_named(test: &str, ranks: Ranks) {
    assert_named(test, ranks, RankPlant::Signalled(Signal::STOP), "worker-died", "suspended");
}

#[test]
fn ranks_are_exact() {
    assert_exact("collective::ranks_are_exact", Ranks::Simulated(4));
}

#[test]
fn a_wrong_element_is_named() {
    assert_a_wrong_element_is_named("collective::a_wrong_element_is_named", Ranks::Simulated(4));
}

#[test]
fn a_killed_rank_is_named() {
    assert_a_killed_rank_is_named("collective::a_killed_rank_is_named", Ranks::Simulated(4));
}

#[test]
fn a_stopped_rank_is_named() {
    assert_a_stopped_rank_is_named("collective::a_stopped_rank_is_named", Ranks::Simulated(2));
}

#[test]
fn each_fault_names_its_gpu_in_a_whole_run() {
    for (fault, code) in [
        ("collective-wrong", "collective-miscompare"),
        ("collective-hang", "collective-hang"),
        ("straggler", "collective-slow"),
    ] {
        let report = only_gpu3_suffers(&format!("--profile quick --fault {fault}@gpu3"), "fail");
        assert_eq!(report.blames(), [format!("{code}@gpu3")]);
    }
}

#[test]
fn a_rank_that_falls_silent_is_the_one_that_hung() {
    let report = simulate("--check gpu.collective --gpu 0,1,2 --fault hang@gpu0").report("fail");
    assert_eq!(report.blames(), ["collective-hang@gpu0"]);
    assert_eq!(report.result("gpu.collective", "gpu2")["status"], "pass");
}

#[test]
fn a_run_that_was_cut_in_the_search_is_no_pass_and_resumes_to_name_the_gpu() {
    let site = Site::new();
    let flags = "--simulate --format json --check gpu.collective --gpu 0,1,2,3 --resume";
    let flags = &format!("{flags} --fault collective-wrong@gpu2");
    site.run(flags).report("fail");
    let journal = site.journal();
    site.write("out/n1.jsonl", &journal[..journal.find("collective_time").unwrap()]);
    site.call("report out --format json").report("fail");
    assert_eq!(
        site.run(flags).report("fail").blames(),
        ["collective-miscompare@gpu2", "resumed@node"]
    );
}
