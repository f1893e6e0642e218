//! Whether a stopped run may go on: it must be the same plan on the same parts.

use anyhow::{Context, Result, bail, ensure};
use rackqual_model::fabric::Rail;
use rackqual_model::journal::{Device, Header, History, Survey};

use crate::Discovery;

/// It differs after a restart.
pub fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

/// `seed` is the one that the user gave, if any.
pub fn same_plan(earlier: &Header, now: &Header, seed: Option<u64>) -> Result<()> {
    ensure!(earlier.imported.is_none(), "it was imported, and is no run");
    ensure!(
        earlier.simulated == now.simulated,
        "it was {}simulated",
        if earlier.simulated { "" } else { "not " }
    );
    ensure!(seed.is_none_or(|seed| seed == earlier.seed), "its seed was {}", earlier.seed);
    match now.plan.change_from(&earlier.plan) {
        Some(change) => {
            bail!("the plan has changed: {change}; give the flags that it was started with")
        }
        None => Ok(()),
    }
}

fn identity(gpu: &Device) -> String {
    let serial = gpu.info.serial.as_deref().unwrap_or("unknown");
    format!(
        "serial {serial}, {} at {}{}",
        gpu.info.uuid,
        gpu.info.pci_address,
        if gpu.selected { "" } else { ", not selected" }
    )
}

fn port(rail: &Rail) -> String {
    match (&rail.absence, &rail.pci_address) {
        (Some(_), _) => "absent".into(),
        (_, Some(address)) => format!("{} port {} at {address}", rail.device, rail.port),
        (_, None) => rail.device.clone(),
    }
}

/// A DPU's serial is compared when its agent answers.
pub(super) fn same_parts(
    history: &History,
    discovery: &Discovery,
    rails: Option<&[Rail]>,
    survey: &Survey,
) -> Result<()> {
    let compare = |what: &str, then: Vec<String>, now: Vec<String>| {
        let Some(index) =
            (0..then.len().max(now.len())).find(|&index| then.get(index) != now.get(index))
        else {
            return Ok(());
        };
        let [then, now] = [&then, &now].map(|all| all.get(index).map_or("absent", String::as_str));
        bail!("{what}{index} was {then}, and is now {now}")
    };
    let changed = || {
        match discovery {
            _ if history.host.is_none() => {}
            Discovery::Found(_, gpus) => compare(
                "gpu",
                history.gpus.iter().map(identity).collect(),
                gpus.iter().map(identity).collect(),
            )?,
            Discovery::Stopped(reason) => bail!("{reason}"),
            _ => bail!("its GPUs are no longer found"),
        }
        if let Some((then, now)) = history.rails.as_deref().zip(rails) {
            let [then, now] = [then, now].map(|all| all.iter().map(port).collect());
            compare("rail", then, now)?;
        }
        let Some(earlier) = &history.survey else { return Ok(()) };
        let dpus = |survey: &Survey| survey.dpus.iter().map(|dpu| dpu.address.clone()).collect();
        let nics = |survey: &Survey| {
            survey.nics.iter().map(|nic| format!("{} to {}", nic.from, nic.to)).collect()
        };
        compare("dpu", dpus(earlier), dpus(survey))?;
        compare("nic", nics(earlier), nics(survey))
    };
    changed().context("cannot resume")
}
