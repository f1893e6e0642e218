use super::*;

#[test]
fn completions_offer_the_commands_that_are_for_users() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Site::new().call(&format!("completions {shell}")).stdout;
        assert!(script.contains("rerun") && !script.contains("own-agent"), "{shell}");
    }
}

#[test]
fn every_command_has_a_manual_page() {
    let site = Site::new();
    assert_has(&site.call("man").stdout, ".TH rackqual 1");
    assert_eq!(site.call("man --out pages").status, Some(0));
    assert_has(&fs::read_to_string(site.path("pages/rackqual-fleet-run.1")).unwrap(), r"\-\-rerun");
    assert!(!site.path("pages/rackqual-worker.1").exists());
}
