//! Checked work, pinned to each CPU. All cores run at once, and the threads of one core take turns.

mod work;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::{Failure, List, Name, Series, clip};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use self::work::Round;
pub use self::work::Work;
use crate::sys::VectorUnit;
use crate::threads::{Pulse, Wait};
use crate::{Hardware, Report, Result, Timed, mix, named};

/// A round of about 2 ms, in which making and checking the work takes under 2%.
pub const USUAL_REPEATS: u32 = 8192;
/// A real-time task can keep a CPU to itself for good.
const WAIT: Wait = Wait { step: "computing on each CPU", patience: Duration::from_secs(30) };

named!(
    Test = "host_cpu",
    Census = "cpu_census",
    Clocks = "cpu_clocks",
    WrongResult = "cpu_wrong_result"
);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Test {
    /// Each CPU does one round, however short this is.
    pub seconds: f64,
    /// The length of a round.
    pub repeats: u32,
}

impl Test {
    pub const MOST_SECONDS: f64 = 3600.0;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    pub instruction_set: Name,
    pub is_virtual: bool,
    pub tested: u32,
    /// Online, and not this process's to use or too busy to run it.
    pub left_out: u32,
    /// Present and turned off, for another reason than that SMT is.
    pub offline: u32,
    /// How often a core or a package was slowed for heat during the test, where the kernel counts that.
    pub throttles: Option<u64>,
}

/// CPUs whose clocks have the same bounds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clocks {
    pub cpus: List<u32, 256>,
    /// The most that the hardware allows, and the most that the settings do.
    pub top_hertz: u64,
    pub allowed_hertz: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrongResult {
    pub cpu: u32,
    pub work: Name,
    pub expected: u64,
    pub observed: u64,
}

/// What one CPU did.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub cpu: u32,
    pub rounds: u64,
    /// The best round's, in the order of `Work::ALL`. A disturbance can only lower a rate.
    pub rates: [f64; 4],
    /// It does no more work after one.
    pub wrong: Option<WrongResult>,
    pub throttles: Option<u64>,
    /// As in `Clocks`.
    bounds: Option<(u64, u64)>,
}

/// Tests every CPU that this process may use, and reports all that was found.
pub fn test(
    hardware: &Arc<dyn Hardware>,
    test: &Test,
    seed: u64,
    report: &mut dyn Report,
) -> Result<()> {
    let outcomes = run(hardware, test, seed, report)?;
    outcomes.iter().flat_map(|it| &it.wrong).try_for_each(|wrong| report.observe(wrong))?;
    report.observe(&census(&**hardware, &outcomes))?;
    let mut groups: Vec<Clocks> = Vec::new();
    for outcome in &outcomes {
        let Some((top_hertz, allowed_hertz)) = outcome.bounds else { continue };
        let joins = |it: &mut Clocks| {
            (it.top_hertz, it.allowed_hertz) == (top_hertz, allowed_hertz)
                && it.cpus.push(outcome.cpu).is_ok()
        };
        if !groups.iter_mut().any(joins) {
            groups.push(Clocks { cpus: [outcome.cpu].into(), top_hertz, allowed_hertz });
        }
    }
    groups.iter().try_for_each(|group| report.observe(group))?;
    for (index, work) in Work::ALL.into_iter().enumerate() {
        let sound = outcomes.iter().filter(|it| it.wrong.is_none());
        let points: Vec<_> = sound.map(|it| (it.cpu.into(), it.rates[index].round())).collect();
        Series::in_parts(work.metric(), &points).try_for_each(|part| report.observe(&part))?;
    }
    Ok(())
}

/// Gives an outcome for each CPU that ran.
pub fn run(
    hardware: &Arc<dyn Hardware>,
    &Test { seconds, repeats }: &Test,
    seed: u64,
    report: &mut dyn Report,
) -> Result<Vec<Outcome>> {
    let turns = turns(&hardware.sysfs(), &hardware.allowed_cpus());
    let each = Duration::try_from_secs_f64(seconds / turns.len().max(1) as f64)
        .map_err(Failure::software)?;
    let mut outcomes = Vec::new();
    for cpus in turns {
        let (hardware, start) = (hardware.clone(), Instant::now());
        let count = cpus.len();
        let task = move |index: usize, pulse: &Pulse| {
            let goes_on = || pulse.beat() && start.elapsed() < each;
            hardware
                .pin_to(cpus[index])
                .then(|| exercise(&*hardware, cpus[index], repeats, seed, &goes_on))
        };
        outcomes.extend(WAIT.for_each(count, report, task)?.into_iter().flatten().flatten());
    }
    if outcomes.is_empty() {
        return Err(Failure::software("no thread could be held to a CPU"));
    }
    Ok(outcomes)
}

/// The first has one thread of every core, the second another, and so on.
fn turns(sysfs: &Sysfs, allowed: &[u32]) -> Vec<Vec<u32>> {
    let mut turns: Vec<Vec<u32>> = Vec::new();
    for &cpu in allowed {
        let threads = sysfs.threads_of(cpu);
        let turn = threads.iter().filter(|&&other| other < cpu && allowed.contains(&other)).count();
        turns.resize(turns.len().max(turn + 1), Vec::new());
        turns[turn].push(cpu);
    }
    turns
}

/// Gives the work's result and its seconds, without those that another task had the CPU for.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let own_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (start, before) = (Instant::now(), own_time());
    let result = work();
    let (own, passed) = (own_time().saturating_sub(before), start.elapsed());
    // Some sandboxes count a thread's time only in ticks.
    let time = if own.is_zero() { passed } else { own.min(passed) };
    (result, time.as_secs_f64().max(1e-9))
}

fn exercise(
    hardware: &(dyn Hardware + 'static),
    cpu: u32,
    repeats: u32,
    seed: u64,
    goes_on: &dyn Fn() -> bool,
) -> Outcome {
    let (sysfs, unit) = (hardware.sysfs(), VectorUnit::all()[0]);
    let (mut outcome, earlier) = (Outcome { cpu, ..Outcome::default() }, throttles(&sysfs, cpu));
    while outcome.wrong.is_none() && (outcome.rounds == 0 || goes_on()) {
        let seed = mix(seed ^ u64::from(cpu) << 48).wrapping_add(outcome.rounds);
        for (work, best) in Work::ALL.into_iter().zip(&mut outcome.rates) {
            let disturb = &|word| hardware.disturb(cpu, work, word);
            match timed(|| Round { unit, repeats, seed, disturb }.run(work)) {
                (Ok(amount), measured) => {
                    let seconds = hardware.seconds(Timed::Cpu { cpu, work, amount }, measured);
                    *best = best.max(amount as f64 / seconds);
                }
                (Err(work::Mismatch { expected, observed }), _) => {
                    outcome.wrong =
                        Some(WrongResult { cpu, work: clip(work.name()), expected, observed });
                    break;
                }
            }
        }
        outcome.rounds += 1;
    }
    let rise = throttles(&sysfs, cpu).zip(earlier).map(|(now, then)| now.saturating_sub(then));
    Outcome { throttles: rise, bounds: clock_bounds(&sysfs, cpu), ..outcome }
}

fn throttles(sysfs: &Sysfs, cpu: u32) -> Option<u64> {
    let files = ["thermal_throttle/core_throttle_count", "thermal_throttle/package_throttle_count"];
    let counts =
        files.into_iter().filter_map(|file| sysfs.cpu_attribute(cpu, file)?.parse::<u64>().ok());
    counts.reduce(u64::saturating_add)
}

fn clock_bounds(sysfs: &Sysfs, cpu: u32) -> Option<(u64, u64)> {
    let word = |file| sysfs.cpu_attribute(cpu, file);
    let hertz = |file| word(file)?.parse::<u64>().ok()?.checked_mul(1000).filter(|&it| it > 0);
    let top = hertz("cpufreq/cpuinfo_max_freq")?;
    let bound = match word("cpufreq/scaling_governor").as_deref() {
        // Under the drivers that leave the choice to the CPU, powersave still reaches the top.
        Some("powersave")
            if !word("cpufreq/scaling_driver")
                .is_some_and(|it| it == "intel_pstate" || it.ends_with("-epp")) =>
        {
            "cpufreq/scaling_min_freq"
        }
        Some("userspace") => "cpufreq/scaling_setspeed",
        _ => "cpufreq/scaling_max_freq",
    };
    Some((top, hertz(bound).unwrap_or(top)))
}

fn census(hardware: &(dyn Hardware + 'static), outcomes: &[Outcome]) -> Census {
    let sysfs = hardware.sysfs();
    let [online, present] = ["online", "present"].map(|which| sysfs.cpus(which).len());
    let control = crate::hardware::text(&sysfs.0, "devices/system/cpu/smt/control");
    let threads = if control.is_some_and(|it| it.ends_with("off")) { 2 } else { 1 };
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    Census {
        instruction_set: clip(VectorUnit::all()[0].name),
        is_virtual: sysfs.is_virtual(),
        tested: count(outcomes.len()),
        left_out: count(online.saturating_sub(outcomes.len())),
        offline: count((present / threads).saturating_sub(online)),
        throttles: outcomes.iter().filter_map(|it| it.throttles).max(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Heard, machine};

    #[test]
    fn every_cpu_of_this_machine_is_right_and_has_its_rates() {
        let ((_root, hardware), mut heard) = (machine(&[]), Heard::default());
        test(&hardware, &Test { seconds: 0.0, repeats: 64 }, 1, &mut heard).unwrap();
        assert!(heard.all::<WrongResult>().is_empty());
        let rates: Vec<f64> =
            heard.all::<Series>().iter().flat_map(|it| &it.points).map(|it| it.1).collect();
        assert_eq!(rates.len(), 4 * hardware.allowed_cpus().len());
        assert!(rates.iter().all(|rate| rate.is_normal()));
    }

    #[test]
    fn the_threads_of_a_core_take_turns() {
        let file = |cpu| format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let (_root, hardware) = machine(&[(&file(0), "0,2"), (&file(2), "0,2"), (&file(3), "1,3")]);
        assert_eq!(turns(&hardware.sysfs(), &[0, 2, 3]), [vec![0, 3], vec![2]]);
    }

    #[test]
    fn powersave_holds_the_clock_down_only_where_the_kernel_chooses_it() {
        for (driver, allowed) in
            [("acpi-cpufreq", 800), ("intel_pstate", 3000), ("amd-pstate-epp", 3000)]
        {
            let files = [
                ("cpuinfo_max_freq", "3800000"),
                ("scaling_max_freq", "3000000"),
                ("scaling_min_freq", "800000"),
                ("scaling_governor", "powersave"),
                ("scaling_driver", driver),
            ];
            let files = files
                .map(|(name, text)| (format!("sys/devices/system/cpu/cpu0/cpufreq/{name}"), text));
            let (_root, hardware) = machine(&files.each_ref().map(|(path, text)| (&**path, *text)));
            assert_eq!(
                clock_bounds(&hardware.sysfs(), 0),
                Some((3_800_000_000, allowed * 1_000_000))
            );
        }
    }

    #[test]
    fn threads_that_smt_has_turned_off_are_not_counted_as_offline() {
        for (control, online, offline) in [("off", "0-3", 0), ("off", "0-2", 1), ("on", "0-6", 1)] {
            let (_root, hardware) = machine(&[
                ("sys/devices/system/cpu/present", "0-7"),
                ("sys/devices/system/cpu/online", online),
                ("sys/devices/system/cpu/smt/control", control),
            ]);
            assert_eq!(census(&*hardware, &[]).offline, offline);
        }
    }
}
