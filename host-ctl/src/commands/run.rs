use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rackqual_checks::{Plan, catalogue, judge};
use rackqual_model::baseline::Baseline;
use rackqual_model::catalogue::Subject;
use rackqual_model::journal::{Header, Journal, Survey};
use rackqual_model::names::{dpu_label, nic_label};
use rackqual_model::output::note;
use rackqual_model::plan::{Profile, Setting};
use rackqual_model::results::Verdict;
use rackqual_model::{names, units};
use rackqual_report::Report;
use rackqual_report::output::{Presentation, ReportFormat};
use rackqual_runner::agents::{self, End, Keyring, Route, Target, survey_of};
use rackqual_runner::{Run, same_plan};
use rackqual_sim::Fault;

use super::ranks::Ranks;
use super::watch::{Store, Telling, ensure_fits_a_reading};
use super::worker;
use crate::signals::stop_on_signals;

#[derive(Args)]
pub struct Arguments {
    /// How thorough to be [default: standard]
    #[arg(long, value_enum, ignore_case = true)]
    profile: Option<Profile>,
    /// Run only the checks that match, such as gpu.hbm or 'gpu.h*'
    #[arg(long = "check", value_name = "GLOB")]
    checks: Vec<String>,
    /// Test only these GPUs: by label, index, PCI address, UUID, serial number or device file
    #[arg(long = "gpu", value_name = "SEL", value_delimiter = ',')]
    gpus: Vec<String>,
    /// Also test this DPU: its agent's address, or `local`, an RDMA name or a PCI address to test
    /// it through this host
    #[arg(long = "dpu", value_name = "ADDR", value_delimiter = ',')]
    dpus: Vec<String>,
    /// Also send through this port: by interface, RDMA name or PCI address, with @AGENT if it is an
    /// agent's
    #[arg(long = "nic", value_name = "SEL", value_delimiter = ',')]
    nics: Vec<String>,
    /// The port that receives: PORT on this host, or PORT@AGENT. Give one, or one for each --nic
    #[arg(long = "to", value_name = "PORT", value_delimiter = ',')]
    destinations: Vec<String>,
    /// The length of a burn-in; otherwise, of the load on each GPU, NIC and DPA
    #[arg(long, value_name = "D")]
    duration: Option<String>,
    /// Go on with the stopped run in --out, under the same flags; or start it, if there is none
    #[arg(long, requires = "out")]
    resume: bool,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    ranks: Ranks,
}

/// What every command that measures takes.
#[derive(Args)]
pub struct Common {
    /// A TOML file of expected hardware, parameters and limits
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Set any key of a plan, such as gpu.memory.tests=bit-fade
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = Setting::from_flag)]
    settings: Vec<Setting>,
    /// Also judge against this file from `rackqual baseline`, and keep its figures in the journal
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Varies the patterns, and the simulator's noise [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The node's name in the report, and its journal's [default: the host name]
    #[arg(long, value_name = "NAME", value_parser = node_name)]
    node: Option<String>,
    /// The journal's folder [default: a new one under rackqual-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Test GPUs even if other processes are using them, which may make those fail
    #[arg(long)]
    force: bool,
    /// Test a built-in simulated node instead of this one
    #[arg(long)]
    simulate: bool,
    /// Give the simulated node a fault; `rackqual list` shows the kinds
    #[arg(long = "fault", value_name = "KIND@DEVICE", requires = "simulate", value_delimiter = ',', value_parser = Fault::parse)]
    faults: Vec<Fault>,
    /// A hook's limit on the deadline of each of the site's commands
    #[arg(long, hide = true, value_name = "D", value_parser = units::duration)]
    longest_command: Option<Duration>,
    #[command(flatten)]
    keyring: Keyring,
    #[command(flatten)]
    presentation: Presentation,
}

/// What a command's own flags ask for.
pub struct Request {
    /// They win over the plan file and `--set`.
    pub settings: Vec<Setting>,
    pub gpus: Vec<String>,
    pub dpus: Vec<String>,
    pub nics: Vec<String>,
    pub destinations: Vec<String>,
    pub resume: bool,
    pub ranks: Ranks,
    /// It is a reading of `watch`, whose state is in `--out`.
    pub watch: Option<Telling>,
}

pub fn execute(arguments: Arguments) -> Result<u8> {
    let Arguments {
        profile,
        checks,
        gpus,
        dpus,
        nics,
        destinations,
        duration,
        resume,
        common,
        ranks,
    } = arguments;
    let flags = [
        ("profile", "--profile", profile.map(|profile| profile.to_string())),
        ("duration", "--duration", duration),
        ("checks", "--check", (!checks.is_empty()).then(|| checks.join(","))),
    ];
    let settings =
        flags.into_iter().filter_map(|(key, flag, value)| Some(Setting::new(key, &value?, flag)));
    carry_out(
        &common,
        Request {
            settings: settings.collect(),
            gpus,
            dpus,
            nics,
            destinations,
            resume,
            ranks,
            watch: None,
        },
    )
}

pub fn carry_out(arguments: &Common, request: Request) -> Result<u8> {
    let from_file = arguments.plan.as_deref().map_or(Ok(Vec::new()), Setting::from_file_to_run)?;
    let mut plan = Plan::new(
        &[&from_file[..], &arguments.settings, &request.settings].concat(),
        arguments.simulate,
    )?;
    plan.baseline = arguments.baseline.as_deref().map(Baseline::read).transpose()?;
    if let Some(longest) = arguments.longest_command {
        for command in plan.terms.site.0.values_mut() {
            command.deadline_seconds = command.deadline_seconds.min(longest.as_secs_f64());
        }
    }
    if request.watch.is_some() {
        ensure_fits_a_reading(&plan.terms)?;
    }
    let stop = stop_on_signals()?;
    ensure!(
        arguments.simulate || !arguments.settings.iter().any(|it| it.is("simulate.platform")),
        "--set simulate.platform needs --simulate"
    );
    let host = match &arguments.node {
        Some(name) if arguments.simulate => name.clone(),
        _ => host_name(arguments.simulate),
    };
    let (batch, place) = (rackqual_sim::batch_of(&host), request.ranks.place(&plan, host.clone())?);
    let name = arguments.node.as_ref().unwrap_or(&host);
    // Several ranks may share a host, and a folder.
    let node = node_name(
        &place.as_ref().map_or(name.clone(), |place| format!("{name}-rank{}", place.rank)),
    )?;
    let mut header = Header::new(
        catalogue(),
        node,
        arguments.simulate,
        arguments.seed.unwrap_or_else(random_seed),
        plan.terms.clone(),
    );
    let (store, mut earlier) =
        match arguments.out.as_deref().zip(telling(arguments, &request, &plan)) {
            Some((dir, telling)) => {
                let (store, journal) = Store::open(dir, header.clone(), arguments.seed, telling)?;
                (Some(store), Some(journal))
            }
            None if request.resume => (None, reopen(arguments, &mut header, &mut plan)?),
            None => (None, None),
        };
    if let Some(finished) = earlier.as_mut().filter(|journal| journal.history.end == Some(None)) {
        note(format_args!("The run in {} has already finished", finished.path.display()));
        plan.baseline.iter().for_each(|baseline| baseline.apply(&mut finished.history));
        return Ok(arguments.presentation.present(&Report::new(vec![judge(&finished.history)])));
    }
    let seed = earlier.as_ref().map_or(header.seed, |journal| journal.history.header.seed);
    let mut worker = worker::Arguments {
        simulate: arguments.simulate.then_some(seed),
        faults: arguments.faults.clone(),
        shape: plan.shape,
        platform: plan.platform.clone().filter(|_| arguments.simulate),
        batch,
        ..Default::default()
    };
    let _files = worker.write_files()?;
    let of_dpu =
        || worker::Arguments { dpu: worker.files.clone(), ..worker.clone() }.command_line();
    let simulated_worker = arguments.simulate.then(of_dpu);
    let nics = find_nics(&request, &plan, simulated_worker.as_deref())?;
    let (dpus, mut survey) = find_dpus(&request, &plan, simulated_worker)?;
    survey.nics = nics.iter().enumerate().map(|(index, path)| path.named(index)).collect();
    survey.rank = place.as_ref().map(|place| place.rank);
    let ends = nics.iter().flat_map(agents::Path::ends).map(|end| &end.route);
    let remote = dpus.iter().map(|dpu| &dpu.route).chain(ends).any(Route::is_remote);
    let credentials = (remote || place.is_some()).then(|| arguments.keyring.open()).transpose()?;
    let mut journal = earlier.map_or_else(|| new_journal(arguments.out.as_deref(), header), Ok)?;

    worker.may_run_commands = !plan.terms.site.is_empty();
    let (worker, gpu_selectors, force) = (worker.command_line(), request.gpus, arguments.force);
    let run = Run { worker, gpu_selectors, force, dpus, nics, survey, place, credentials, stop };
    // Dropped after the report is out, so that it does not wait for a slow worker.
    let _stopping = match run.execute(&plan, &mut journal) {
        Ok(stopping) => stopping,
        Err(error) => {
            journal.discard();
            return Err(error);
        }
    };
    if let Some(store) = store {
        return Ok(store.conclude(journal, &arguments.presentation));
    }

    let report = Report::new(vec![judge(&journal.history)]);
    if journal.history.found_no_device() && report.verdict == Verdict::Inconclusive {
        for finding in report.results.iter().flatten().flat_map(|result| &result.findings) {
            note(format_args!("rackqual: {}. {}", finding.message, finding.action()));
        }
        if arguments.presentation.is_for_the_screen() {
            return Ok(report.verdict.exit_status());
        }
    } else if let Some(error) = &journal.error {
        note(format_args!("rackqual: {error}"));
    } else {
        note(format_args!("Journal: {}", journal.path.display()));
    }
    Ok(arguments.presentation.present(&report))
}

/// A passive run of the whole node for Prometheus is on a timer, so it is a reading of `watch` too.
fn telling(arguments: &Common, request: &Request, plan: &Plan) -> Option<Telling> {
    let is_timed = plan.terms.profile == Profile::Passive
        && arguments.presentation.format == ReportFormat::Prometheus
        && request.gpus.is_empty()
        && !request.resume;
    request.watch.or(is_timed.then_some(Telling::Report))
}

fn find_dpus(
    request: &Request,
    plan: &Plan,
    simulated_worker: Option<Vec<String>>,
) -> Result<(Vec<Target>, Survey)> {
    if !plan.covers(Subject::Dpu) && (request.dpus.is_empty() || !plan.can_test(Subject::Dpu)) {
        ensure!(
            request.dpus.is_empty(),
            "--dpu is given, but none of the chosen checks is for a DPU"
        );
        let bluefields_counted = match (plan.terms.expect.dpus, simulated_worker) {
            (None, _) => None,
            (_, Some(_)) => Some(1),
            (_, None) => Some(agents::survey(&[])?.1.bluefields_on_bus.len()),
        };
        return Ok((Vec::new(), Survey { bluefields_counted, ..Survey::default() }));
    }
    if let Some(worker) = simulated_worker {
        for selector in &request.dpus {
            names::position("simulated DPU", selector, &[dpu_label(0)])?;
        }
        let dpus = vec![Target { address: "loopback".into(), route: Route::Own(worker) }];
        let survey = survey_of(&dpus);
        return Ok((dpus, survey));
    }
    let (dpus, mut survey) = agents::survey(&request.dpus)?;
    survey.gpus_on_bus.take_if(|_| !request.gpus.is_empty());
    Ok((dpus, survey))
}

fn find_nics(
    request: &Request,
    plan: &Plan,
    simulated_worker: Option<&[String]>,
) -> Result<Vec<agents::Path>> {
    if !plan.covers(Subject::Nic) {
        let unasked = request.nics.is_empty() && request.destinations.is_empty();
        ensure!(unasked, "--nic or --to is given, but none of the chosen checks is for a NIC");
        return Ok(Vec::new());
    }
    if let Some(worker) = simulated_worker {
        let [from, to] = rackqual_sim::nic::PORTS;
        for (selectors, valid) in
            [(&request.nics, &[&nic_label(0), from][..]), (&request.destinations, &[to])]
        {
            selectors.iter().try_for_each(|selector| {
                names::position("simulated port", selector, valid).map(drop)
            })?;
        }
        let [from, to] =
            [from, to].map(|port| End { port: port.into(), route: Route::Own(worker.into()) });
        return Ok(vec![agents::Path { from, to, remote_gpu: None }]);
    }
    let mut paths = agents::Path::all(&request.nics, &request.destinations)?;
    // With nothing to do for this host's GPUs, --gpu can only mean the agent's.
    if !plan.covers(Subject::Gpu) && paths.iter().all(|path| path.from.route.is_remote()) {
        ensure!(request.gpus.len() < 2 || paths.is_empty(), "an agent sends from one GPU");
        paths.iter_mut().for_each(|path| path.remote_gpu = request.gpus.first().cloned());
    }
    Ok(paths)
}

pub fn host_name(simulated: bool) -> String {
    if simulated {
        "sim-node".into()
    } else {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }
}

pub fn random_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}

pub fn new_journal(out: Option<&Path>, header: Header) -> Result<Journal> {
    let fresh = Path::new("rackqual-results").join(format!(
        "{}-{}",
        header.started.replace(':', ""),
        std::process::id()
    ));
    Journal::create(catalogue(), out.unwrap_or(&fresh), header)
}

/// Checks that were added after the run began are taken out of `header` and `plan`.
fn reopen(arguments: &Common, header: &mut Header, plan: &mut Plan) -> Result<Option<Journal>> {
    let path = Journal::path(arguments.out.as_deref().unwrap_or(Path::new("")), &header.node);
    if !path.exists() {
        note(format_args!("There is no {}, so the run starts from the beginning", path.display()));
        return Ok(None);
    }
    let journal = Journal::reopen(catalogue(), path)?;
    plan.terms.checks.retain(|id| journal.history.header.known_checks.contains(id));
    header.plan = plan.terms.clone();
    same_plan(&journal.history.header, header, arguments.seed)
        .with_context(|| format!("cannot resume {}", journal.path.display()))?;
    Ok(Some(journal))
}

pub fn node_name(name: &str) -> Result<String> {
    let fits =
        (1..=200).contains(&name.len()) && !name.contains(|c: char| c == '/' || c.is_control());
    ensure!(fits, "a node's name is 1 to 200 bytes, with no slash or control character");
    Ok(name.into())
}
