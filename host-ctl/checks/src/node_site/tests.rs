use rackqual_gpu::Result;
use rackqual_model::barrier::Release;
use rackqual_model::journal::Task;
use rackqual_shared::wire::peers::Token;
use rackqual_shared::wire::task::Update;
use rackqual_sim::SimulatedNode;

use super::ID;
use super::workload::{RUN, Request};
use crate::rehearsal::{Rehearsal, rehearse};
use crate::{Controller, Platform, run_task};

fn with(command: &str) -> Rehearsal {
    rehearse(ID).planned("site.own.command", command)
}

#[test]
fn a_command_is_judged_by_its_exit_status() {
    with("true").run().passes();
    let failed = with("sh -c 'echo first; echo not mounted. >&2; exit 2'").run();
    assert_eq!(failed.blames(), ["site-failed@node/own"]);
    assert_eq!(failed.message(), "sh exited with 2: first; not mounted");
    for (status, code) in [(1, "site-warning"), (2, "site-failed"), (3, "site-unknown")] {
        let nagios = with(&format!("sh -c 'exit {status}'"))
            .planned("site.own.warn_on", "1")
            .planned("site.own.unknown_on", "3, 4");
        assert_eq!(nagios.run().blames(), [format!("{code}@node/own")]);
    }
}

#[test]
fn a_command_that_gives_no_answer_neither_passes_nor_fails() {
    for command in ["/no/such/program", "sh -c 'kill -9 $$'"] {
        assert_eq!(with(command).run().blames(), ["site-unknown@node/own"], "{command}");
    }
    // The second would pass if its answer to SIGTERM counted, and the third never stops talking.
    for command in ["sleep 600", "sh -c 'trap \"exit 0\" TERM; sleep 600 & wait'", "yes"] {
        let run = with(command).planned("site.own.deadline", "100ms").run();
        assert_eq!(run.blames(), ["site-timeout@node/own"], "{command}");
        assert!(run.message().len() < 300);
    }
}

#[test]
fn each_command_has_its_own_result_and_runs_once() {
    let run = with("false")
        .planned("site.fine.command", "true")
        .planned("site.long.command", "false")
        .planned("site.long.profile", "standard")
        .run();
    let statuses = run.results.iter().map(|it| (&*it.device, it.status.map(|it| it.name())));
    let expected = [("node/fine", Some("pass")), ("node/long", None), ("node/own", Some("fail"))];
    assert_eq!(Vec::from_iter(statuses), expected);
    assert_eq!(run.journal.history.jobs.len(), 2);
}

#[test]
fn the_worker_of_an_agent_runs_no_command() {
    struct Deaf;
    impl Controller for Deaf {
        fn send(&mut self, _: &Update) -> Result<()> {
            Ok(())
        }

        fn barrier(&mut self, token: Token) -> Result<Release> {
            Ok(Release::of(vec![token]))
        }
    }
    let board = rackqual_sim::Platform::new(None, Default::default()).unwrap();
    let (node, files) = SimulatedNode::create(board, 0, 1, &[]).unwrap();
    let mark = files.path().join("ran");
    let words = vec!["touch".into(), mark.display().to_string()];
    let work = RUN.with(Request { name: "own".into(), words, deadline_seconds: 60.0 });
    let task = Task { seed: 1, work }.pack().unwrap();
    for may_run_commands in [false, true] {
        let platform = Platform { may_run_commands, ..crate::rehearsal::platform_of(&node) };
        let outcome = run_task(&task, &platform, None, &mut Deaf);
        assert_eq!([outcome.is_ok(), mark.exists()], [may_run_commands; 2]);
    }
}

#[test]
fn a_process_that_was_killed_and_lives_on_is_known_for_its_commands() {
    let run = with("sh -c 'cat; readlink /proc/self/fd/0; exit 1'").run();
    let input = run.message().strip_prefix("sh exited with 1: ").unwrap();
    let proc = tempfile::tempdir().unwrap();
    for (number, pending) in [("7", "0000000000000000"), ("8", "0000000000004100")] {
        let process = proc.path().join(number);
        std::fs::create_dir_all(process.join("fd")).unwrap();
        std::os::unix::fs::symlink(input, process.join("fd/0")).unwrap();
        std::fs::write(process.join("status"), format!("State:\tD\nShdPnd:\t{pending}\n")).unwrap();
    }
    let found = ["own", "other"].map(|command| super::leftovers::find(proc.path(), command));
    assert_eq!(found, [Some("8".into()), None]);
}
