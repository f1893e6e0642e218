//! The folder of state, and the timer.

use rustix::process::Signal;

use super::*;

#[test]
fn the_last_reading_is_a_journal_that_gives_the_same_verdict_and_a_failures_own_is_kept() {
    let mut node = Node::watched();
    node.count(RAIL, "link_downed", 2).read("");
    let live = node.finds("fail", &["port-flaps@rail1"]);
    let saved = node.site.call("report state --format json").report("fail");
    assert_eq!(saved.0["results"], live.0["results"]);
    let records =
        rackqual_shared::linux::sysfs::children(&node.site.path("state/n1.watch-records"));
    let [_log, failure] = &records[..] else { panic!("{records:?}") };
    let kept =
        node.site.call(&format!("report {} --format json", failure.display())).report("fail");
    assert_eq!(kept.metric("rail1", "nic_link_downs").unwrap()["value"], 2.0);
}

#[test]
fn a_state_of_the_first_format_is_taken_up() {
    let site = Site::new();
    fs::create_dir(site.path("state")).unwrap();
    site.write(STATE, fixture("journal-v1-watch.jsonl"));
    assert_eq!(
        site.call("report state --format json").report("fail").blames(),
        ["port-flaps@rail1"]
    );
    let next = read(&site, "--set simulate.platform=gh200").report("fail");
    assert_eq!(next.blames(), ["port-flaps@rail1"]);
    assert_eq!(next.0["nodes"][0]["watch"]["readings"], 4);
}

#[test]
fn a_damaged_state_is_set_aside_with_a_warning() {
    for keep in [0, 1, 2] {
        let node = Node::watched();
        let journal = fs::read_to_string(node.site.path(STATE)).unwrap();
        let start: String = journal.split_inclusive('\n').take(keep).collect();
        node.site.write(STATE, start + ["", "", "\0\0\0\n"][keep]);
        node.finds("pass", &["history-lost@node"]);
        assert!(node.site.path("state/n1.watch-records/damaged.jsonl").exists());
    }
}

#[test]
fn nothing_but_its_own_state_is_replaced_and_a_mistake_costs_none_of_it() {
    let site = Site::new();
    site.run("--simulate --profile passive");
    let journal = site.journal();
    site.call("watch --state out --simulate --node n1").assert_refused("never overwritten");
    assert_eq!(site.journal(), journal);

    read(&site, "").report("pass");
    site.call("watch --once --state state --node n1").assert_refused("is of a simulated node");
    read(&site, "--check gpu.hbm").assert_refused("the passive profile has only");
    site.call("watch --simulate --state state --plan absent.toml").assert_refused("absent.toml");
    site.call("watch --simulate --state state --interval 0s").assert_refused("from 1s to 24h");
    site.call("watch --simulate --state out/n1.jsonl").assert_refused("cannot keep readings in");
    site.call("watch --simulate").assert_refused("--state");
    assert_eq!(read(&site, "").report("pass").0["nodes"][0]["watch"]["readings"], 2);
}

#[test]
fn readings_at_the_same_time_take_turns() {
    let site = Site::new();
    let start = |_| {
        Running(site.command("watch --once --state state --simulate --node n1").spawn().unwrap())
    };
    assert_eq!([(); 3].map(start).map(|it| it.finish().status), [Some(0); 3]);
    assert_eq!(read(&site, "").report("pass").0["nodes"][0]["watch"]["readings"], 4);
}

#[test]
fn the_log_and_the_kept_failures_make_way_for_new_ones() {
    let mut node = Node::watched();
    for (name, mebibytes) in
        [("changes.log", 3), ("failure-1999.jsonl", 9), ("failure-2000.jsonl", 9)]
    {
        node.site.write(&format!("state/n1.watch-records/{name}"), vec![b'x'; mebibytes << 20]);
    }
    node.count(RAIL, "link_downed", 2).read("").report("fail");
    let is_kept = |name| node.site.path("state/n1.watch-records").join(name).exists();
    assert_eq!(
        ["failure-1999.jsonl", "failure-2000.jsonl", "changes.old.log"].map(is_kept),
        [false, true, true]
    );
    assert_eq!(node.log().lines().count(), 2);
}

#[test]
fn the_timer_says_each_change_once_and_ends_on_a_signal() {
    for signal in [Signal::TERM, Signal::INT] {
        let site = Site::new();
        let line =
            "watch --state state --simulate --node n1 --interval 1s --fault port-flaps@rail2";
        let timer = Running(site.command(line).spawn().unwrap());
        wait_until("the third reading", || {
            fs::read_to_string(site.path(STATE))
                .is_ok_and(|it| it.contains(r#""times":"#) && it.contains(r#""code":"port-flaps""#))
        });
        timer.signal(signal);
        let said = timer.finish();
        assert_eq!((said.status, &*said.stdout), (Some(0), ""));
        let starts = Vec::from_iter(said.stderr.lines().filter_map(|line| line.split(':').next()));
        assert_eq!(starts[..3], ["PASS (simulated)", "fail rail2 port-flaps", "FAIL (simulated)"]);
        assert_eq!(said.stderr.matches("port-flaps:").count(), 1);
    }
}

#[test]
fn the_timer_reaps_a_child_that_it_never_started() {
    let site = Site::new();
    let script = "sleep 1 & echo $! >orphan; exec \"$0\" watch --state state --simulate --node n1 --interval 1s";
    let mut shell = site.command_of("sh".as_ref(), "-c");
    let timer = Running(shell.arg(script).arg(program()).spawn().unwrap());
    wait_until("the first reading", || site.path(STATE).exists());
    let orphan = format!("/proc/{}", fs::read_to_string(site.path("orphan")).unwrap().trim());
    wait_until("the orphan is reaped", || !std::path::Path::new(&orphan).exists());
    timer.signal(Signal::TERM);
    assert_eq!(timer.finish().status, Some(0));
}
