//! Settings that are known to cost a job its speed or its data.

use rackqual_model::build::Build;
use rackqual_model::codes::{Code, Definition, Effect};
use rackqual_model::machine::NODE;
use rackqual_model::plan::pins::Pins;
use rackqual_model::results::Finding;
use rackqual_model::units;

/// What a GPU is given when the BIOS cannot map more.
const SMALL_BAR1_BYTES: u64 = 256 << 20;

macro_rules! warnings {
    ($($code:ident $name:literal $meaning:literal $action:literal)+) => {
        $(const $code: Code = Code::Own(&Definition {
            name: $name,
            effect: Effect::Warn,
            meaning: $meaning,
            action: $action,
            cause: Some("configuration"),
        });)+
        pub const CODES: &[Code] = &[$($code),+];
    };
}

warnings! {
    ACS_REDIRECTS "acs-redirects" "ACS sends traffic between devices of one PCIe switch through the CPU"
        "Turn ACS off in the BIOS, or clear ECAP_ACS+6.w on that bridge with setpci at each boot."
    IOMMU_TRANSLATES "iommu-translates" "The IOMMU translates a GPU's addresses, which slows or breaks its traffic with other devices"
        "Boot with iommu=pt, or turn the IOMMU off."
    GPUDIRECT_OFF "gpudirect-off" "The node has rails, and no way for them to reach a GPU's memory"
        "Load nvidia-peermem, or use NVIDIA's open kernel modules on Linux 5.12 or later."
    BAR1_SMALL "bar1-small" "A card can map only a little of the GPU's memory"
        "Turn on Above 4G Decoding and Resizable BAR in the BIOS, if the GPU has a larger window."
    PERSISTENCE_OFF "persistence-off" "The driver lets go of an idle GPU, so jobs start slowly and its error counts are lost"
        "Enable the nvidia-persistenced service, or run nvidia-smi -pm 1 at each boot."
    ECC_GOING_OFF "ecc-going-off" "ECC will be off once the GPU is reset"
        "Run nvidia-smi -e 1 for that GPU."
    FABRIC_MANAGER_UNMATCHED "fabric-manager-unmatched" "The installed Fabric Manager is not the driver's, so it will not start again"
        "Install the Fabric Manager of the driver's exact version."
    CPUS_HELD_SLOW "cpus-held-slow" "The CPUs' governor holds them at their lowest clock"
        "Choose the performance governor, as with cpupower frequency-set -g performance."
    NUMA_BALANCING_ON "numa-balancing-on" "Linux may move pages that a GPU on C2C, or an AMD GPU, is using"
        "Set kernel.numa_balancing to 0 with sysctl."
}

/// A setting that the plan pins is the site's choice.
pub fn findings(build: &Build, pins: &Pins) -> Vec<Finding> {
    let (gpus, rails) = (build.parts_of("gpu"), build.parts_of("rail"));
    let all_are = |attachment| {
        !gpus.is_empty() && gpus.iter().all(|gpu| build.get(gpu, "attachment") == Some(attachment))
    };
    // A hypervisor needs ACS and the IOMMU, and so does a Grace CPU.
    let is_bare_pcie = all_are("PCIe");
    let has_cards =
        !gpus.is_empty() && rails.iter().any(|rail| build.get(rail, "address").is_some());
    let has_peers = has_cards || gpus.len() > 1;
    let driver = build.get(NODE, "driver");

    let mut findings = Vec::new();
    let mut warn = |code, parts: &[&str], name, hurts: &dyn Fn(&str) -> bool| {
        for part in parts.iter().filter(|part| pins.on(part, name).is_none()) {
            let value = build.get(part, name).filter(|value| hurts(value));
            let beside = driver.filter(|_| code == FABRIC_MANAGER_UNMATCHED);
            let beside =
                beside.map(|driver| format!(", and the driver {driver}")).unwrap_or_default();
            findings
                .extend(value.map(|it| Finding::new(code, part, format!("{name}: {it}{beside}"))));
        }
    };
    warn(ACS_REDIRECTS, &[&gpus[..], &rails].concat(), "acs", &|it| {
        is_bare_pcie && it.starts_with("redirects")
    });
    warn(IOMMU_TRANSLATES, &gpus, "iommu", &|it| is_bare_pcie && has_peers && it == "translated");
    warn(GPUDIRECT_OFF, &[NODE], "gpudirect", &|it| has_cards && it == "none");
    warn(BAR1_SMALL, &gpus, "bar1", &|it| {
        has_cards && !all_are("C2C") && units::size(it).is_ok_and(|bytes| bytes <= SMALL_BAR1_BYTES)
    });
    warn(PERSISTENCE_OFF, &gpus, "persistence", &|it| it == "off");
    warn(ECC_GOING_OFF, &gpus, "ecc", &|it| it.starts_with("on, and off"));
    warn(FABRIC_MANAGER_UNMATCHED, &[NODE], "fabric_manager", &|it| {
        driver.is_some_and(|driver| driver != it)
    });
    // These two drivers give the same name to a governor that follows the load.
    warn(CPUS_HELD_SLOW, &[NODE], "governor", &|it| {
        it.starts_with("powersave (")
            && !["intel_pstate", "amd-pstate-epp"].iter().any(|own| it.contains(own))
    });
    warn(NUMA_BALANCING_ON, &[NODE], "numa_balancing", &|it| {
        build.minds_numa_balancing() && it == "on"
    });
    findings
}
