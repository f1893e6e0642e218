//! `rackqual import kernel-log`, and a site's own policy.

use crate::support::*;

const BLAMES: [&str; 5] = [
    "log-notice@0000:19:00.0",
    "nic-error@0000:5c:00.0",
    "off-bus@0000:3b:00.0",
    "xid-error@0000:05:00.0",
    "xid-unknown@0000:4c:00.0",
];
const XID_63: &str = "NVRM: Xid (PCI:0000:19:00): 63, Row Remapper";

fn import(log: impl AsRef<[u8]>, flags: &str) -> Finished {
    Site::new().write("k.log", log).call(&format!("import kernel-log k.log --format json {flags}"))
}

fn rewritten(spell: impl Fn(&str) -> String) -> String {
    fixture("kernel.log")
        .lines()
        .map(|line| spell(line.split_once("] ").unwrap().1) + "\n")
        .collect()
}

#[test]
fn every_tools_way_of_writing_it_gives_the_same_findings() {
    let prefixes = [
        "",
        "[ 12.500000] ",
        "<4>[   12.500000] ",
        "kern  :warn  : [ 12.5] ",
        "[Fri Dec 25 10:00:00 2026] ",
        "[Dec25 10:00] ",
        "2026-12-25T10:00:00,123456+00:00 ",
        "4,812,5500000,-;",
        "\x1b[32m[ 12.5] \x1b[0m",
        "Dec 25 10:00:00 n7 kernel: ",
        "Dec  5 10:00:00 n7 kernel: [ 12.5] ",
        "2026-12-25T10:00:00+0000 n7 kernel: ",
        "Fri 2026-12-25 10:00:00 UTC n7 kernel: ",
        "[ 12.5] n7 kernel: ",
        "<4>1 2026-12-25T10:00:00Z n7 kernel - - - ",
    ];
    let json = rewritten(|text| {
        serde_json::json!({"_TRANSPORT": "kernel", "_HOSTNAME": "n7", "MESSAGE": text}).to_string()
    });
    let windows =
        format!("\u{feff}dmesg of n7\r\n\r\n{}", fixture("kernel.log").replace('\n', "\r\n"));
    for log in prefixes
        .map(|prefix| rewritten(|text| format!("{prefix}{text}")))
        .into_iter()
        .chain([json, windows])
    {
        let report = import(&log, "").report("fail");
        assert_eq!(report.blames(), BLAMES, "{log}");
        assert_eq!(
            report.0["nodes"][0]["name"],
            if log.contains("n7 kernel:") || log.starts_with('{') { "n7" } else { "k" }
        );
    }
}

#[test]
fn the_journal_is_judged_again_by_a_sites_policy() {
    let site = Site::new();
    site.write("k.log", XID_63).write("site.toml", "[xid]\n63 = \"Fail\"\n");
    assert_eq!(
        site.call("import kernel-log k.log --out out --format json").report("pass").blames(),
        ["xid-warning@0000:19:00.0"]
    );
    let strict = site.call("report out --limits site.toml --format json").report("fail");
    assert_eq!(
        (strict.blames(), text(&strict.findings().next().unwrap()["layer"])),
        (vec!["remap-pending@0000:19:00.0".into()], "override")
    );
    assert!(import(XID_63, "--set xid.63=ignore").report("pass").blames().is_empty());
    import(XID_63, "--set xid.63=maybe").assert_refused("unknown response `maybe`");
    import(XID_63, "--set mlx5.haet=warn").assert_refused("`mlx5.heat`");
}

#[test]
fn a_line_from_before_the_lookback_is_only_shown() {
    let report =
        simulate("--profile passive --fault ecc-uncorrectable@gpu2 --set node.health.lookback=10s")
            .report("fail");
    assert!(
        report
            .message("log-notice")
            .contains("Xid 48 (an uncorrectable memory error), long before the run")
    );
}

#[test]
fn hosts_and_programs_are_not_mixed_up() {
    let log = "Dec 25 10:00:00 a kernel: eth0: up\nDec 25 10:00:01 a watcher[7]: test: NVRM: Xid (PCI:0000:19:00): 79, x\nDec 25 10:00:02 b.lab kernel: NVRM: Xid (PCI:0000:19:00): 48, x\n";
    import(log, "").assert_refused("k.log:3: it holds lines of both a and b.lab");
    import(log, "--node c").assert_refused("none of c");
    import(log, "--node a").report("pass");
    import(log, "--node B").report("fail");
    import(log.lines().last().unwrap(), "--node renamed").report("fail");
}

#[test]
fn what_is_no_kernel_log_is_no_pass() {
    let wide: Vec<u8> = fixture("kernel.log").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for log in [
        Vec::new(),
        b"-- No entries --\n".into(),
        b"dmesg: read kernel buffer failed: Operation not permitted\n".into(),
        wide,
    ] {
        import(log, "").assert_refused("has no line from the kernel");
    }
    import("x".repeat(2 << 20), "").assert_refused("k.log:1: the line is over the limit");
}
