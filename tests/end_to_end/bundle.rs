use std::collections::BTreeMap;
use std::io::Read;

use crate::support::*;

/// By path below the archive's one folder.
pub fn unpack(site: &Site, name: &str) -> BTreeMap<String, String> {
    let file = std::fs::File::open(site.path(name)).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let read = |entry: std::io::Result<tar::Entry<_>>| {
        let (mut entry, mut contents) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut contents).unwrap();
        (entry.path().unwrap().to_str().unwrap().split_once('/').unwrap().1.to_owned(), contents)
    };
    archive.entries().unwrap().map(read).collect()
}

#[test]
fn it_holds_the_evidence_and_its_command_meets_the_same_failure() {
    let (site, faults) = (Site::new(), "--fault bit-flip@gpu1,ecc-uncorrectable@gpu2");
    let report = site.run(&format!("--simulate --profile quick --format json --set gpu.memory.tests=own-address,8-* {faults}")).report("fail");
    let run = site.call("bundle out");
    let files = unpack(&site, "n1-rma.tar.gz");
    assert_eq!(
        (run.status, &run.stdout, &site.journal()),
        (Some(0), &files["ticket.txt"], &files["journal.jsonl"])
    );
    for words in [
        "FAIL (SIMULATED",
        "serial SIMEB7954EC0001",
        "vbios",
        "ecc_uncorrected: 1 to 2",
        report.message("memory-miscompare"),
    ] {
        assert!(run.stdout.contains(words), "{words}: {}", run.stdout);
    }
    assert!(
        !run.stdout.contains("SIMEB7954EC0005")
            && files["kernel.log"].contains("Xid (PCI:0000:58:00): 48")
    );
    assert_eq!(files["SHA256SUMS"].lines().count(), files.len() - 1);
    for (sum, name) in files["SHA256SUMS"].lines().map(|line| line.split_once("  ").unwrap()) {
        assert_eq!(
            sum,
            hex::encode(ring::digest::digest(&ring::digest::SHA256, files[name].as_bytes()))
        );
    }

    let command =
        run.stdout.lines().find_map(|line| line.strip_prefix("  Reproduce: rackqual ")).unwrap();
    let again = site
        .command(&format!("run --format json {faults}"))
        .args(&shlex::split(command).unwrap()[1..])
        .output();
    let again = Finished::from(again.unwrap()).report("fail");
    assert_eq!(
        (again.results().count(), again.message("memory-miscompare")),
        (1, report.message("memory-miscompare"))
    );
}

#[test]
fn it_never_overwrites_and_never_guesses() {
    let site = Site::new();
    site.write("a.jsonl", fixture("journal-v1-real.jsonl"))
        .write("b.jsonl", fixture("journal-v1-dpus.jsonl"));
    site.call("bundle .").assert_refused("holds 2 journals");
    site.call("bundle . --node c").assert_refused("no journal of that node");
    assert_eq!(site.call("bundle . --node b --out rma/b.tgz").status, Some(0));
    assert!(unpack(&site, "rma/b.tgz")["counters.json"].contains("\"before\""));
    site.call("bundle a.jsonl --out rma/b.tgz").assert_refused("exists");
    assert_eq!(std::fs::read_dir(site.path("rma")).unwrap().count(), 1);
}
