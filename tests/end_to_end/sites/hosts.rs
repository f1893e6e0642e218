use super::*;

const SHEET: &str = "host,rack,dpu\ngpu01,A 1,10.1.0.1 10.2.0.1\ngpu02,,\n";

fn inventory(contents: impl AsRef<[u8]>, flags: &str) -> Finished {
    Site::new().write("hosts", contents).call(&format!("fleet hosts --inventory hosts {flags}"))
}

#[test]
fn a_host_list_is_expanded_in_order_and_folded_again() {
    let site = Site::new();
    let listed = site.call("fleet hosts gpu[009-010,020],r[1-2]b[0-1] gpu009 login");
    assert_eq!(listed.stdout, "gpu009\ngpu010\ngpu020\nr1b0\nr1b1\nr2b0\nr2b1\nlogin\n");
    assert_eq!(
        inventory(listed.stdout, "--format folded").stdout,
        "gpu[009-010,020],login,r1b[0-1],r2b[0-1]\n"
    );
}

#[test]
fn a_syntax_that_is_not_supported_is_refused_by_name() {
    for (list, words) in [
        ("n[1-9/2]", "step"),
        ("n[1-9]!n3", "operator `!`"),
        ("n[1-9]&n3", "operator `&`"),
        ("@compute", "@groups"),
        ("n[01:16]", "Ansible"),
        ("n{1..4}", "braces"),
        ("n*", "wildcards"),
        ("n[9-1]", "backwards"),
        ("n[1-010]", "zero padding"),
        ("n[1-3", "never closed"),
        ("n[a-c]", "numbers and ranges"),
        ("../n1", "cannot hold `/`"),
        ("n1,N1", "spell it one way"),
        ("n1,n1.example.org", "is also `n1`"),
        ("n[0-1000000]", "a million hosts"),
        ("a[1-999999999999]b[1-999999999999]", "a million hosts"),
        (",", "names no host"),
    ] {
        Site::new().call(&format!("fleet hosts {list}")).assert_refused(words);
    }
}

#[test]
fn lists_and_mpi_host_files_give_their_hosts() {
    for contents in [
        "# new nodes\n\ngpu01\r\n  gpu02  # spare\ngpu01\n",
        "gpu01 slots=8 max_slots=8\ngpu02 slots = 8\n",
        "gpu01:8\ngpu02:8\n",
        "gpu[01-02]",
        "```text\ngpu01\ngpu02\n```\n",
        "gpu01, gpu02\n",
        "Nodes for March\n\nHostname\ngpu01\ngpu02\n",
    ] {
        let read = inventory(contents, "");
        assert_eq!(read.stdout, "gpu01\ngpu02\n", "{contents}: {}", read.stderr);
    }
    assert_eq!(inventory("gpu01\nserver\n", "").stdout, "gpu01\nserver\n");
}

#[test]
fn a_sheet_gives_the_stored_roster_however_it_was_saved() {
    let utf16 = format!("\u{feff}{}", SHEET.replace(',', "\t").replace('\n', "\r\n"));
    for contents in [
        SHEET.into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        "\u{feff}Nodes;;;;\n;;;;\nSerial;Host Name;RACK;DPU 1 IP;DPU BMC;DPU 2 IP\n1.65E+12;gpu01 ;A 1;10.1.0.1/24;10.9.0.1;10.2.0.1\n\n;gpu02;;n/a;;\n;;;\n".into(),
        "Name,Rack,DPU\rgpu01,\"A 1\",10.1.0.1\rgpu02\rgpu01,,\"10.2.0.1, 10.1.0.1\"\r".into(),
    ] {
        let read = inventory(contents, "--format json");
        assert_eq!(read.stdout, fixture("fleet-v1.json"), "{}", read.stderr);
    }
}

#[test]
fn a_host_list_chooses_among_an_inventory() {
    assert_eq!(inventory(SHEET, "gpu02").stdout, "gpu02\n");
    inventory(SHEET, "gpu03").assert_refused("`gpu03` is not in hosts");
}

#[test]
fn a_mistake_in_a_file_is_given_with_its_line() {
    for (contents, words) in [
        ("gpu01\n\ngpu[3-1]\n", "hosts:3: `gpu[3-1]`"),
        ("gpu01,rack1\ngpu02,rack1\n", "hosts:1: `gpu01,rack1` may be hosts, columns"),
        ("gpu01;rack1\ngpu02;rack1\n", "hosts:1: `gpu01;rack1` may be hosts, columns"),
        ("NODELIST NODES PARTITION STATE\ngpu01 1 all* idle\n", "hosts:1: "),
        ("[gpus]\ngpu01\n", "hosts:1: Ansible"),
        ("gpu01\ngpu02 ansible_user=x\n", "hosts:2: `ansible_user=x`"),
        ("Title\n\nhost,rack\ngpu01,a\n\n\n,b\n", "hosts:7: the row has no host"),
        ("host,rack\ngpu01,a\ngpu01,b\n", "hosts:3: `gpu01` is in rack `b`, but in `a` on line 2"),
        ("host,dpu\ngpu01,1.65E+12\n", "hosts:2: `1.65E+12` is no DPU's address"),
        ("host,dpu\ngpu01,10.1.0.1,10.2.0.1\n", "hosts:2: the row has more cells"),
        ("host,note\ngpu01,\"open\ngpu02,b\n", "hosts:2: a quote"),
        ("a[1-600000]\nb[1-600000]\n", "hosts:2: over the limit of a million hosts"),
        ("PK\u{3}\u{4}\0\0", "hosts is not text"),
        ("# none yet\n", "hosts names no host"),
    ] {
        inventory(contents, "").assert_refused(words);
    }
}

#[test]
fn odd_names_stay_text_when_a_folded_list_is_pasted_into_a_shell() {
    let site = Site::new();
    let listed = site.call(&format!("fleet hosts {}", ODD_NAMES.join(",")));
    assert_eq!(Vec::from_iter(listed.stdout.lines()), ODD_NAMES);
    let folded = inventory(listed.stdout, "--format folded").stdout;
    let pasted = finish(
        Command::new("sh").args(["-c", &format!("echo {folded}")]).current_dir(site.path("")),
    );
    assert_eq!(pasted.stdout.trim(), ODD_NAMES.join(","));
}

#[test]
fn a_stored_roster_is_read_and_a_newer_one_is_refused() {
    let site = Site::new();
    site.write("fleet.json", fixture("fleet-v1.json"));
    let report = site.call("report . --format json").report("inconclusive");
    assert_eq!(outcomes(&report), ["gpu01 unheard", "gpu02 unheard"]);
    site.write("fleet.json", r#"{"rackqual_fleet": 2, "nodes": 7}"#);
    site.call("report .").assert_refused("it is format 2");
}
