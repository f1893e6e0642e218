//! A site's own commands: where they run, where they never do, and what they leave behind.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use rustix::process::{Pid, Signal};

use crate::support::*;

const PASSIVE: &str = "--simulate --profile passive --plan plan.toml";

fn planned(plan: &str) -> Site {
    let site = Site::new();
    site.write("plan.toml", plan.replace("HERE", &site.path("").display().to_string()));
    set_mode(&site, "", 0o755);
    set_mode(&site, "plan.toml", 0o644);
    site
}

fn set_mode(site: &Site, name: &str, mode: u32) {
    fs::set_permissions(site.path(name), Permissions::from_mode(mode)).unwrap();
}

#[test]
fn each_command_has_a_result_in_every_report_and_a_failure_drains() {
    let site = planned(
        "[site.mounted]\ncommand = ['test', '-d', '/']\n\
        [site.scratch]\ncommand = ['sh', '-c', 'echo \"$1\"; exit 4', '-', '=<b>, $HOME \\e']",
    );
    let report = site.run(&format!("{PASSIVE} --format json")).report("fail");
    assert_eq!(report.blames(), ["site-failed@node/scratch"]);
    assert!(report.message("site-failed").starts_with("sh exited with 4: =<b>, $HOME"));
    assert_eq!(report.result("node.site", "node/mounted")["status"], "pass");
    assert_eq!(report.result("node.health", "gpu0")["status"], "pass");
    for format in ["text", "junit", "ocp", "prometheus", "csv"] {
        let shown = site.call(&format!("report out --format {format}")).stdout;
        assert!(shown.contains("node/mounted") && shown.contains("site-failed"), "{format}");
    }
    assert!(site.call("report out --format html").stdout.contains("site-failed"));
    let hook = site.call("hook nhc --drain --simulate --plan plan.toml --timeout 5min");
    assert!(hook.status == Some(1) && hook.stdout.contains("node/scratch site-failed"));
}

#[test]
fn commands_come_only_from_the_plan_of_a_run_that_has_their_check() {
    let site = planned("limits.l2_latency = '1s'\n[site.mark]\ncommand = 'touch HERE/mark'");
    site.run(&format!("{PASSIVE} --format json")).report("pass");
    fs::remove_file(site.path("mark")).unwrap();
    site.call("report out --limits plan.toml --format json").report("pass");
    let other = "run --simulate --plan plan.toml --check gpu.queue --gpu 0 --format json";
    assert_eq!(site.call(other).report("pass").blames(), ["unchecked@node"]);
    site.call("fleet fabric n[1-2] --simulate --profile quick --plan plan.toml --format json")
        .report("pass");

    let journal = site.journal();
    site.write("out/n1.jsonl", &journal[..journal.find("{\"at\"").unwrap()]);
    site.run("--simulate --profile passive --resume").assert_refused("the plan has changed");
    site.call("run --simulate --set site.own.command=true")
        .assert_refused("only be named in a plan file");
    site.call("run --simulate --check node.site").assert_refused("nothing to do");
    assert!(!site.path("mark").exists());
}

#[test]
fn a_resumed_run_has_each_command_once_and_keeps_its_failure() {
    let count = |name| {
        format!(
            "[site.{name}]\ncommand = ['sh', '-c', 'echo {name} >> HERE/log; test {name} != a']\n"
        )
    };
    let site = planned(&["a", "b", "c"].map(count).concat());
    let flags = "--simulate --plan plan.toml --check node.site --format json --resume";
    site.run(flags).report("fail");
    let journal = site.journal();
    site.write("out/n1.jsonl", &journal[..journal.find(r#""name":"c""#).unwrap()]);
    assert_eq!(site.run(flags).report("fail").blames(), ["resumed@node", "site-failed@node/a"]);
    assert_eq!(fs::read_to_string(site.path("log")).unwrap(), "a\nb\nc\nc\n");
}

#[test]
fn a_failure_is_cleared_only_by_the_same_command() {
    let site = planned("site.disk.command = 'test -e HERE/mended'");
    site.write("other.toml", "site.disk.command = 'true'");
    set_mode(&site, "other.toml", 0o644);
    for (run, plan, verdict) in [(1, "plan", "fail"), (2, "other", "fail"), (3, "plan", "pass")] {
        site.call(&format!("run --simulate --check node.site --plan {plan}.toml --out all/{run}"));
        site.call("report all --format json").report(verdict);
        site.write("mended", "");
    }
}

#[test]
fn nothing_that_a_command_started_outlives_its_run() {
    for (deadline, signal) in [("1h", Some(Signal::KILL)), ("1h", Some(Signal::TERM)), ("3s", None)]
    {
        let script =
            "trap \"\" TERM; sleep 600 & echo $! > HERE/draft; mv HERE/draft HERE/pid; wait";
        let site = planned(&format!(
            "[site.slow]\ncommand = ['sh', '-c', '{script}']\ndeadline = '{deadline}'"
        ));
        let run = Running(site.run_command(PASSIVE).spawn().unwrap());
        wait_until("the command starts", || site.path("pid").exists());
        let number = fs::read_to_string(site.path("pid")).unwrap().trim().parse().unwrap();
        signal.into_iter().for_each(|signal| run.signal(signal));
        assert_ne!(run.finish().status, Some(0));
        wait_until("its child has gone", || !is_alive(Pid::from_raw(number).unwrap()));
    }
}

#[test]
fn a_command_that_needs_a_shell_or_lacks_a_part_is_refused_with_its_line() {
    for (plan, words) in [
        (
            "\n[site.a]\ncommand = 'dmesg | grep -q Xid'",
            "plan.toml:3: site.a.command: no shell runs",
        ),
        ("[site.a]\ndeadline = '5s'", "plan.toml:2: site.a has no `command`"),
        ("[site.a]\ncommand = 'true'\ndedline = '5s'", "the nearest is `deadline`"),
        ("[site.a]\ncommand = ['ls -l']", "neither a program's whole path"),
        ("[site.a]\ncommand = 'true'\nwarn_on = [0]", "from 1 to 255"),
        ("[site.'a/b']\ncommand = 'true'", "letters, digits"),
        ("[site]\na = 'true'", "such as [site.scratch]"),
    ] {
        planned(plan).run(PASSIVE).assert_refused(words);
    }
}

#[test]
#[ignore = "needs root"]
fn root_takes_no_command_from_a_plan_that_others_can_write() {
    type Damage = fn(&Site);
    let damages: [(&str, Damage); 5] = [
        ("plan.toml has mode 664", |site| set_mode(site, "plan.toml", 0o664)),
        ("has mode 777", |site| set_mode(site, "", 0o777)),
        ("plan.toml belongs to user 1000", |site| {
            chown(site.path("plan.toml"), Some(1000), None).unwrap()
        }),
        ("belongs to user 1000", |site| chown(site.path(""), Some(1000), None).unwrap()),
        ("open has mode 777", |site| {
            fs::create_dir(site.path("open")).unwrap();
            set_mode(site, "open", 0o777);
            fs::rename(site.path("plan.toml"), site.path("open/real.toml")).unwrap();
            symlink("open/real.toml", site.path("plan.toml")).unwrap();
        }),
    ];
    for (words, damage) in damages {
        let site = planned("limits.l2_latency = '1s'\nsite.mark.command = 'touch HERE/mark'");
        damage(&site);
        site.run(PASSIVE).assert_refused(words);
        let hook = site.call("hook nhc --drain --simulate --plan plan.toml --timeout 5min");
        assert!(hook.status == Some(0) && hook.stdout.starts_with("UNKNOWN"));
        assert!(!site.path("mark").exists());
        site.write("plan.toml", "limits.l2_latency = '1s'");
        assert_eq!(site.run(PASSIVE).status, Some(0));
    }
}

#[test]
fn a_hook_names_the_command_that_it_has_no_time_for_and_watch_refuses_it() {
    let site = planned("[site.slow]\ncommand = 'sleep 6000'\ndeadline = '11min'");
    let flags = "--simulate --plan plan.toml --check node.site";
    let hook = site.call(&format!("hook nhc {flags}")).stdout;
    assert!(hook.contains("node/slow site-timeout: sleep was stopped after 9"), "{hook}");
    site.call(&format!("watch --state state {flags}")).assert_refused("a reading allows 10m");
}
