//! Making, changing and ending trust, from the command line.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn key_of(site: &Site) -> String {
    site.call("agent key").stdout.trim().into()
}

#[test]
fn a_token_on_standard_input_pins_both_sides_in_private_files() {
    let (site, dpu) = (Site::new(), Dpu::new("").serving());
    assert_eq!(dpu.ping(&site), "unknown_key");
    let token = dpu.says("token");
    let piped =
        File::open(site.write("piped", format!("Welcome!\r\n{token}\r\n")).path("piped")).unwrap();
    let enrolled =
        site.command(&format!("agent enroll {}", dpu.address)).stdin(piped).output().unwrap();
    assert!(enrolled.status.success());
    assert_eq!(dpu.ping(&site), "ok");
    assert!(dpu.ask(&site, "inventory").stdout.contains("32.43.1014"));
    for path in [site.path("keys/identity.key"), dpu.home.path("state/identity.key")] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(dpu.log().contains("enrolled with a token") && !dpu.log().contains(&token[69..]));
}

#[test]
fn a_used_wrong_or_misplaced_token_is_refused_and_pins_nothing() {
    let (first, second, dpu) = (Site::new(), Site::new(), Dpu::new("").serving());
    let token = dpu.says("token");
    dpu.enroll(&second, &format!("{}{}", &token[..69], "0".repeat(32)))
        .assert_refused("has been used");
    dpu.enroll(&second, &token[..90]).assert_refused("cut short");
    dpu.enroll(&second, &Dpu::new("").says("token")).assert_refused("from another card");
    assert_eq!(dpu.enroll(&first, &token).status, Some(0));
    for site in [&first, &second] {
        dpu.enroll(site, &token).assert_refused("has been used");
    }
    assert_eq!([dpu.ping(&first), dpu.ping(&second)], ["ok", "unknown_key"]);
    assert!(!second.path("keys/agents").exists());
}

#[test]
fn pins_placed_at_imaging_need_no_token_and_an_open_token_gives_a_stranger_nothing() {
    let (site, dpu) = (Site::new(), Dpu::new(""));
    let by_key = format!("enroll --key {}", dpu.says("key"));
    let dpu = dpu.serving();
    dpu.says("token");
    let stranger = dpu.ask(&site, &by_key);
    assert!(
        stranger.status == Some(3) && stranger.stderr.contains("does not trust this controller")
    );
    dpu.says(&format!("trust {}", key_of(&site)));
    assert_eq!(dpu.ask(&site, &by_key).status, Some(0));
    dpu.qualify(&site, "").report("pass");
}

#[test]
fn a_revoked_controller_is_refused_and_its_work_stops() {
    let (site, other) = (Site::new(), Site::new());
    let dpu = Dpu::enrolled(&site, "");
    dpu.enroll(&other, &dpu.says("token"));
    let run = dpu.start_long_run(&site);
    assert_eq!(dpu.ask(&other, &format!("revoke --controller {}", key_of(&site))).status, Some(0));
    run.finish().report("inconclusive");
    dpu.wait_until_idle();
    assert_eq!(dpu.qualify(&site, "").report("inconclusive").blames(), ["agent-unknown-key@dpu0"]);

    assert_eq!(dpu.ask(&other, "revoke").status, Some(0));
    let left = [other.path("keys/agents"), dpu.home.path("state/controllers")];
    assert_eq!(left.map(|path| fs::read_to_string(path).unwrap()), ["", ""]);
}

#[test]
fn a_card_that_has_gone_is_forgotten_by_its_serial() {
    let site = Site::new();
    let dpu = Dpu::enrolled(&site, "");
    let pins = fs::read_to_string(site.path("keys/agents")).unwrap();
    site.call("agent revoke --agent MT0").assert_refused("no key or serial");
    assert_eq!(
        site.call(&format!("agent revoke --agent {}", pins.split_once('=').unwrap().1)).status,
        Some(0)
    );
    assert!(dpu.ask(&site, "ping").stderr.contains("the agent's key is not pinned here"));
}

#[test]
fn an_agents_key_rotates_in_the_middle_of_a_run_and_outlasts_a_restart() {
    let site = Site::new();
    let mut dpu = Dpu::enrolled(&site, "");
    let (old, run) = (dpu.says("key"), dpu.start_long_run(&site));
    assert_eq!(dpu.ask(&site, "rotate").status, Some(0));
    let pins = fs::read_to_string(site.path("keys/agents")).unwrap();
    assert!(pins.contains(&dpu.says("key")) && pins.contains("serial=") && !pins.contains(&old));
    run.signal(Signal::TERM);
    assert!(
        run.finish()
            .report("inconclusive")
            .blames()
            .iter()
            .all(|blame| blame.starts_with("not-finished"))
    );
    dpu.kill();
    assert_eq!(dpu.serving().ping(&site), "ok");
}

#[test]
fn the_controllers_key_rotates_only_when_no_agent_would_be_locked_out() {
    let site = Site::new();
    let (dpus, old) = ([(); 2].map(|()| Dpu::enrolled(&site, "")), key_of(&site));
    dpus[0].ask(&site, "rotate --controller").assert_refused("would be locked out");
    assert_eq!(key_of(&site), old);
    assert_eq!(
        dpus[0].ask(&site, &format!("rotate --controller {}", dpus[1].address)).status,
        Some(0)
    );
    assert_ne!(key_of(&site), old);
    for dpu in &dpus {
        assert_eq!(dpu.ping(&site), "ok");
        assert_eq!(
            fs::read_to_string(dpu.home.path("state/controllers")).unwrap().trim(),
            key_of(&site)
        );
    }
}

#[test]
fn a_key_copied_to_another_board_is_a_finding() {
    let site = Site::new();
    let (original, clone) = (Dpu::enrolled(&site, ""), Dpu::new(""));
    fs::rename(original.home.path("state"), clone.home.path("state")).unwrap();
    let clone = clone.serving();
    clone.enroll(&site, &clone.says("token")).assert_refused("its key is a copy");
    assert_eq!(clone.qualify(&site, "").report("pass").blames(), ["key-moved@dpu0"]);
}

#[test]
fn version_1_key_files_open_but_not_if_others_can_read_them() {
    let (site, dpu) = (Site::new(), Dpu::new(""));
    let place = |name: &str, to: PathBuf, mode| {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(&to, fixture(&format!("keys-v1/{name}"))).unwrap();
        fs::set_permissions(to, fs::Permissions::from_mode(mode)).unwrap();
    };
    place("controller-identity", site.path("keys/identity.key"), 0o644);
    site.call("agent key").assert_refused("chmod 600");
    place("controller-identity", site.path("keys/identity.key"), 0o600);
    place("agents", site.path("keys/agents"), 0o644);
    place("agent-identity", dpu.home.path("state/identity.key"), 0o600);
    place("controllers", dpu.home.path("state/controllers"), 0o644);
    assert_eq!(dpu.serving().ping(&site), "ok");
}

#[test]
fn an_inventorys_cards_are_enrolled_and_asked_in_one_call() {
    let (site, dpus) = (Site::new(), [(); 3].map(|()| Dpu::new("").serving()));
    let rows = (1..).zip(&dpus).map(|(node, dpu)| format!("n{node};{}\r\n", dpu.address));
    site.write("hosts.csv", format!("Host;DPU\r\n{}n4;local\r\n", rows.collect::<String>()));
    // As a parallel shell prints them: in any order, and each after its host's name.
    let tokens = format!("b: {}\nWelcome!\na: {}\n", dpus[1].says("token"), dpus[0].says("token"));
    let enroll = |text: &str| {
        site.write("tokens", text).call("agent enroll --inventory hosts.csv --token-file tokens")
    };
    let most = enroll(&tokens);
    assert!(most.stdout.contains("Not enrolled: no token or key was given"), "{}", most.stdout);
    assert!(most.status == Some(3) && most.stdout.ends_with("2 of 3 cards are enrolled\n"));

    let asked = site.call("agent ping --inventory hosts.csv --format json");
    let answers: serde_json::Value = serde_json::from_str(&asked.stdout).unwrap();
    let each = items(&answers["agents"]).map(|it| [text(&it["node"]), text(&it["status"])]);
    assert_eq!(Vec::from_iter(each), [["n1", "ok"], ["n2", "ok"], ["n3", "unknown_key"]]);
    assert_eq!(asked.status, Some(3));

    // The spent tokens do no harm, and a card that trusts us from its image needs only its key.
    dpus[2].says(&format!("trust {}", key_of(&site)));
    let all = enroll(&format!("{tokens}c: {}\n", dpus[2].says("key")));
    assert_eq!(all.status, Some(0), "{}", all.stdout);
    let (first, last) = (&dpus[0].address, &dpus[2].address);
    let both = site.call(&format!("agent inventory {first} {last}"));
    assert!(both.status == Some(0) && both.stdout.matches("32.43.1014").count() == 2);
    let listed = || site.call("agent list").stdout;
    assert!(dpus.iter().all(|dpu| listed().contains(&format!("{}  serial MT", dpu.says("key")))));
    assert_eq!(site.call(&format!("agent revoke {first} {last}")).status, Some(0));
    assert_eq!(listed().lines().count(), 1);

    enroll("\nrqt1:abc").assert_refused("tokens:2: the token is cut short");
    site.write("hosts.csv", format!("host,dpu\nn1,{first}\nn2,{first}\n"));
    site.call("agent ping --inventory hosts.csv").assert_refused("n1 and n2 both have a DPU at");
}
