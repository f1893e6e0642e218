use rackqual_host::chassis::output;
use rackqual_judge::watch::remember;
use rackqual_model::journal::watch::Recollection;

use super::words::{self, Grade};
use super::{ID, SENSOR};
use crate::rehearsal::{Rehearsed, rehearse};

fn with(fault: &str, tool: &str) -> Vec<String> {
    rehearse(ID).fault(fault).set(&format!("host.chassis.tool={tool}")).run().blames()
}

/// A line of either tool, as its grade and its part.
fn read(line: &str) -> (Grade, Option<String>) {
    let sensor = output::sensors(line).remove(0);
    (words::of_sensor(&sensor), words::part(&words::title(&sensor)).1)
}

#[test]
fn a_healthy_chassis_counts_its_fans_and_supplies_through_either_tool() {
    for tool in ["auto", "freeipmi", "ipmitool"] {
        let run = rehearse(ID).set(&format!("host.chassis.tool={tool}")).run().passes();
        let figures = ["fans", "power_supplies", "bmc_events"]
            .map(|it| run.metric("node", it).unwrap().value);
        assert_eq!((figures, run.results[0].gap()), ([8.0, 6.0, 0.0], None));
    }
}

#[test]
fn each_fault_is_one_finding_through_either_tool() {
    for tool in ["freeipmi", "ipmitool"] {
        assert_eq!(with("fan-failed@fan2", tool), ["fan-failed@fan2"]);
        assert_eq!(with("psu-lost@psu1", tool), ["psu-failed@psu1"]);
        assert_eq!(with("voltage-low@board", tool), ["board-fault@node"]);
        assert_eq!(with("machine-check@board", tool), ["board-fault@node"]);
        assert_eq!(with("battery-low@board", tool), ["chassis-warning@node"]);
    }
    let run = rehearse(ID).fault("fan-failed@fan2").run();
    assert!(
        run.message().contains("FAN2 reads `0.00 RPM`, under its critical limit"),
        "{}",
        run.message()
    );
    assert!(run.message().contains("Redundancy Lost"), "{}", run.message());
}

#[test]
fn a_sensor_that_the_plan_ignores_is_not_judged_and_the_others_are() {
    for tool in ["freeipmi", "ipmitool"] {
        let run = || rehearse(ID).fault("psu-lost@psu1").set(&format!("host.chassis.tool={tool}"));
        run().set("host.chassis.ignore=ps1 status, PS Redun*").run().passes();
        assert_eq!(
            run().set("host.chassis.ignore=PS1 Status,,").run().blames(),
            ["psu-failed@node"]
        );
    }
}

#[test]
fn a_silent_bmc_ends_at_the_timeout_and_is_no_pass_for_a_plan_that_needs_it() {
    let run = || {
        rehearse(ID).fault("bmc-silent@board").set("host.chassis.timeout=1s").set("profile=passive")
    };
    assert_eq!(run().run().blames(), ["bmc-unread@node"]);
    assert_eq!(
        run().set("limits.fans=8").run().blames(),
        ["bmc-unread@node", "limit-unmeasured@node"]
    );
}

#[test]
fn with_no_bmc_hwmon_still_counts_and_the_rest_is_said_to_be_unknown() {
    let run = || rehearse(ID).set("host.chassis.tool=none");
    assert_eq!(run().run().passes().results[0].unknown, ["fans", "power_supplies", "bmc_events"]);
    let hot = run().file("sys/class/hwmon/hwmon0/temp1_input", "101000").run();
    assert_eq!(hot.blames(), ["chassis-hot@node"]);
}

#[test]
fn a_supply_that_has_failed_is_found_though_ipmitool_calls_it_ok() {
    for (line, part) in [
        ("PS2 Status | C9h | ok | 10.1 | Presence detected, Failure detected", "psu2"),
        ("Status | 86h | ok | 10.2 | Presence detected, Power Supply AC lost", "psu2"),
        ("SPD_FAN_PSU4 | 9Ch | lcr | 29.4 | 0 RPM", "psu4"),
        (
            "58 | Power Supply 2 Status | Power Supply | N/A | N/A | 'Presence detected' 'Power Supply input lost (AC/DC)'",
            "psu2",
        ),
        ("Fan3B | 35h | lnr | 7.1 | 0 RPM", "fan3"),
        ("SPD_FAN_SYS11_R | 40h | lcr | 29.0 | 480 RPM", "fan11"),
        (
            "9 | System Board 1 CPUFAN2 | Fan | 0.00 | RPM | 'At or Below (<=) Lower Non-Recoverable Threshold'",
            "fan2",
        ),
    ] {
        assert_eq!(read(line), (Grade::Critical, Some(part.into())), "{line}");
    }
}

#[test]
fn what_healthy_boards_print_is_never_a_failure() {
    for (line, grade) in [
        ("PS2 Status | C9h | ok | 10.2 | ", Grade::Fine),
        ("MEM CPU2 FAIL | 1Bh | ok | 7.1 | State Deasserted", Grade::Fine),
        ("PS1 Fail | 1Bh | ok | 10.1 | Predictive Failure Deasserted", Grade::Fine),
        ("Fan 1 | 07h | ok | 7.1 | 23.52 percent, Transition to Running", Grade::Fine),
        ("PCIE Fatal Err | 18h | ok | 34.1 | Bus Correctable error, Bus Fatal Error", Grade::Fine),
        ("Cable SAS B0 | E4h | ok | 26.2 | Config Error", Grade::Warning),
        ("Pwr Unit Status | 01h | ok | 21.1 | AC lost", Grade::Warning),
        ("NVMe Temp | 2Ah | lnr | 7.1 | -128 degrees C", Grade::Warning),
        ("FAN1 | 41h | ucr | 29.1 | 25400 RPM", Grade::Warning),
        ("Fans | 0Dh | ok | 7.1 | Redundancy Degraded from Fully Redundant", Grade::Warning),
    ] {
        assert_eq!(read(line).0, grade, "{line}");
    }
}

#[test]
fn an_event_of_a_part_that_has_gone_warns_and_one_of_its_return_does_not() {
    let now = output::clock("05/04/2026 12:00:00").unwrap();
    for (rest, grade) in [
        ("Power Supply #0x51 | Presence detected | Deasserted", Grade::Warning),
        ("Power Supply #0x51 | Presence detected | Asserted", Grade::Fine),
        ("Power Supply #0x77 | Fully Redundant | Deasserted", Grade::Warning),
        ("Fan #0x75 | Redundancy Degraded from Fully Redundant | Deasserted", Grade::Fine),
        ("Fan #0x41 | Device Absent | Asserted", Grade::Warning),
        ("Fan #0x41 | Device Absent | Deasserted", Grade::Fine),
        ("FAN1 | Fan | Assertion Event | Device Removed/Device Absent", Grade::Warning),
    ] {
        let events = output::events(&format!("1 | 05/04/2026 | 11:59:00 | {rest}"), now, 600);
        assert_eq!(words::of_event(&events[0]), grade, "{rest}");
    }
}

/// A reading of `watch`, which finds a machine check of a minute ago only in the BMC's log.
fn watched(waived_seconds_ago: Option<f64>) -> Rehearsed {
    rehearse(ID).set("profile=passive").fault("machine-check@board").run().amended(|history| {
        for job in &mut history.jobs {
            job.observations.retain(|seen| seen.get(&SENSOR).is_none());
        }
        let until = waived_seconds_ago.and_then(|ago| history.clock(history.seconds - ago));
        let waived = until.map(|until| ("node".into(), until)).into_iter().collect();
        history.watch = Some(Recollection { waived, ..Recollection::default() });
    })
}

#[test]
fn under_watch_a_fatal_event_stands_until_a_reading_that_came_after_it_is_waived() {
    let mut history = watched(None).journal.history;
    let mut memory = remember(crate::rulebook(), &mut history).unwrap();
    [0.0, 1e6].into_iter().for_each(|uptime| memory.advance(None, uptime));
    assert_eq!(memory.sightings[0].code, "board-fault");
    assert_eq!(watched(Some(90.0)).blames(), ["board-fault@node"]);
    watched(Some(30.0)).passes();
}
