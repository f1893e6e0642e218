//! The agent's own executable. The end-to-end tests cover its commands.

use std::process::Command;

#[test]
fn it_keeps_one_key_and_names_the_cause_of_an_error() {
    let state = tempfile::tempdir().unwrap();
    let agent = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rackqual-agent"));
        command.args(arguments).env("RACKQUAL_STATE", state.path()).output().unwrap()
    };
    let key = agent(&["key"]).stdout;
    assert!(key.starts_with(b"rq1:") && key == agent(&["key"]).stdout);

    std::fs::write(state.path().join("controllers"), "\nrq1:12\n").unwrap();
    let refused = agent(&["serve", "--listen", "127.0.0.1:0"]);
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8(refused.stderr).unwrap().contains("controllers:2: a key is"));
}
