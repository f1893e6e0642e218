use rackqual_gpu::management::Answer;
use rackqual_gpu::management::recording::Recording;
use rackqual_model::build::{self, Build, FIELDS, PCI, SLOTS};
use rackqual_sim::Platform;

use super::ID;
use crate::rehearsal::{Rehearsal, rehearse};

fn on(platform: &str) -> Rehearsal {
    rehearse(ID).set(&format!("simulate.platform={platform}")).gpus(8)
}

fn usual() -> Rehearsal {
    on("hgx-h100")
}

fn answer(recording: &mut Recording, gpu: usize, function: &str, answer: impl Into<Answer>) {
    let address = &recording.on_bus[gpu];
    recording.nvml.get_mut(address).unwrap().insert(function.into(), answer.into());
}

/// Gives each file whose path ends so this text.
fn write(recording: &mut Recording, end: &str, text: &str) {
    let files = recording.files.iter_mut().filter(|(path, _)| path.ends_with(end));
    assert!(files.map(|(_, old)| *old = text.into()).count() > 0, "{end}");
}

#[test]
fn every_platform_passes_and_every_fact_is_one_that_a_plan_can_pin() {
    for platform in Platform::names() {
        let run = on(platform).run().passes();
        assert_eq!(run.results[0].unknown, [""; 0], "{platform}");
        let build = Build::of(&run.journal.history);
        for (part, facts) in build.0.iter().filter(|(part, _)| ![PCI, SLOTS].contains(&&***part)) {
            facts
                .keys()
                .for_each(|name| assert!(build::field(part, name).is_some(), "{part} {name}"));
        }
    }
    let build = Build::of(&usual().agents(|_| Vec::new()).run().journal.history);
    let amd = Build::of(&on("mi300x").run().journal.history);
    for field in FIELDS.iter().filter(|field| field.kind != "dpu") {
        let part = build.parts_of(field.kind)[0];
        assert!(
            build.get(part, field.name).or(amd.get(part, field.name)).is_some(),
            "{part} {}",
            field.name
        );
    }
}

#[test]
fn a_part_that_differs_from_its_like_is_a_warning_and_fails_once_it_is_pinned() {
    let old = |part: &str| usual().fault(&format!("old-firmware@{part}"));
    let warned = old("gpu3").run();
    assert_eq!(warned.blames(), ["build-differs@gpu3"]);
    assert_eq!(warned.message(), "vbios is simulated-older, and simulated on 7 of 8 like parts");
    assert_eq!(old("rail2").run().blames(), ["build-differs@rail2"]);
    assert_eq!(
        old("rail2").set("checks=node.config,nic.health").run().blames(),
        ["firmware-old@rail2"]
    );

    let failed = old("gpu3").set("build.gpu.vbios=simulated").run();
    assert_eq!(failed.blames(), ["build-wrong@gpu3"]);
    assert_eq!(failed.message(), "vbios is simulated-older, expected simulated (--set)");
    assert_eq!(old("all").set("build.rail.firmware=28.43.*").run().blames().len(), 8);
    old("gpu3").set("build.gpu.vbios=simulated | simulated-older").run().passes();
    old("gpu3").set("build.gpu.vbios=simulated").set("build.gpu3.vbios=*-older").run().passes();
    old("gpu3").set("build.gpu.vbios=simulated").gpus(2).run().passes();
}

#[test]
fn a_pin_on_what_is_not_there_or_cannot_be_read_is_no_pass() {
    for (pin, blame) in [
        ("pci.0000:ee:00.0=graphics*", "build-wrong@0000:ee:00.0"),
        ("disk9.size=3841 GB", "build-wrong@disk9"),
        ("slots.Z9=full", "build-wrong@node"),
        ("node.dimms=64", "build-wrong@node"),
        ("gpu9.vbios=1", "unchecked@node"),
        ("dpu.firmware=1", "unchecked@node"),
    ] {
        assert_eq!(usual().set(&format!("build.{pin}")).run().blames(), [blame], "{pin}");
    }
    let hidden =
        |pin| usual().set(pin).edited(|it| it.files.retain(|path, _| !path.contains("ipmi"))).run();
    assert_eq!(hidden("build.node.bmc=1.0").blames(), ["build-unread@node"]);
    assert!(hidden("build.node.bmc=*").passes().results[0].unknown.contains(&"bmc"));
    assert_eq!(on("l40s-vm").set("build.rail.firmware=1").run().blames(), ["build-unread@node"]);
}

#[test]
fn another_check_judges_the_pins_that_its_inventory_shows() {
    let queue = |pin| rehearse("gpu.queue").set(pin).run().blames();
    assert_eq!(queue("build.node.driver=580.65.06"), ["build-wrong@node"]);
    assert_eq!(queue("build.node.bmc=1.0"), ["unchecked@node"]);
}

#[test]
fn a_setting_that_hurts_is_a_warning_unless_the_plan_pins_it() {
    type Edit = fn(&mut Recording);
    let edits: [(&str, &str, Edit); 6] = [
        ("persistence-off@gpu1", "gpu.persistence", |it| answer(it, 1, "PersistenceMode", 0)),
        ("ecc-going-off@gpu2", "gpu.ecc", |it| answer(it, 2, "FieldValue(2, 0)", 0)),
        ("bar1-small@gpu0", "gpu.bar1", |it| {
            (0..8).for_each(|gpu| answer(it, gpu, "Bar1MemoryInfo", 256 << 20))
        }),
        ("iommu-translates@gpu0", "gpu.iommu", |it| write(it, "iommu_group/type", "DMA-FQ")),
        ("gpudirect-off@node", "node.gpudirect", |it| {
            it.files.retain(|path, _| !path.contains("peermem"));
            it.files.insert("sys/module/mlx5_ib/initstate".into(), "live".into());
            write(it, "nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module");
        }),
        ("cpus-held-slow@node", "node.governor", |it| write(it, "scaling_governor", "powersave")),
    ];
    for (blame, fact, edit) in edits {
        let (blames, (code, _)) =
            (usual().edited(edit).run().blames(), blame.split_once('@').unwrap());
        assert!(blames[0] == blame && blames.iter().all(|it| it.starts_with(code)), "{blames:?}");
        usual().set(&format!("build.{fact}=*")).edited(edit).run().passes();
    }
    let redirected = usual().fault("acs-on@rail4").run();
    assert_eq!(redirected.blames(), ["acs-redirects@rail4"]);
    assert!(redirected.message().starts_with("acs: redirects at 0000:"));
}

#[test]
fn what_hurts_one_platform_is_right_for_another() {
    let balancing = |it: &mut Recording| write(it, "numa_balancing", "1");
    usual().edited(balancing).run().passes();
    assert_eq!(on("gh200").edited(balancing).run().blames(), ["numa-balancing-on@node"]);
    on("gb200").edited(|it| write(it, "iommu_group/type", "DMA")).run().passes();
    on("gb200").fault("acs-on@all").run().passes();
    let follows_the_load = |it: &mut Recording| {
        write(it, "scaling_governor", "powersave");
        write(it, "scaling_driver", "intel_pstate");
    };
    usual().edited(follows_the_load).run().passes();
}

#[test]
fn a_fabric_manager_of_another_version_is_named_with_the_drivers() {
    let versions = build::facts([("driver", Some("580.65.06")), ("fabric_manager", Some("570.1"))]);
    let found =
        super::settings::findings(&Build([("node".into(), versions)].into()), &<_>::default());
    assert_eq!(found[0].message, "fabric_manager: 570.1, and the driver 580.65.06");
}

#[test]
fn cards_of_one_chip_are_compared_only_if_their_boards_are_the_same() {
    let newer = |it: &mut Recording| write(it, "mlx5_7/fw_ver", "28.44.1000");
    assert_eq!(usual().edited(newer).run().blames(), ["build-differs@card0"]);
    let of_another_board = |it: &mut Recording| {
        newer(it);
        write(it, "mlx5_7/board_id", "MT_0000001121");
    };
    usual().edited(of_another_board).run().passes();
}

#[test]
fn a_virtual_machines_storage_is_no_part_of_its_build() {
    let has_storage = |run: Rehearsal| {
        let build = Build::of(&run.run().passes().journal.history);
        let on_the_bus = build.0[PCI].values().any(|what| what.starts_with("storage"));
        [on_the_bus, build.get("node", "disks").is_some(), build.0.contains_key("disk0")]
    };
    assert_eq!(has_storage(usual()), [true; 3]);
    assert_eq!(has_storage(usual().file("proc/cpuinfo", "flags\t: fpu hypervisor")), [false; 3]);
}
