use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rackqual_fleet::relay::{Inbox, Message};
use rackqual_fleet::{Roster, hostlist, relay};
use rackqual_model::journal::{self, Header};
use rackqual_model::output::note;
use rackqual_report::fleet::journals;
use rackqual_report::output::Presentation;

use super::{Selection, present};

/// How a journal begins.
const HEADER: &str = "{\"rackqual_journal\":";

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: Selection,
    /// The fleet's folder. Collecting into it again adds only what is new
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The log is that of a test of the fabric between these hosts
    #[arg(long)]
    fabric: bool,
    #[command(flatten)]
    presentation: Presentation,
}

pub fn execute(Arguments { hosts, out, fabric, presentation }: &Arguments) -> Result<u8> {
    ensure!(!io::stdin().is_terminal(), "pipe the tasks' logs into this command");
    let roster = if *fabric { hosts.roster()? } else { fleet_in(out, hosts)? };
    let mut scans = BTreeSet::<PathBuf>::new();
    relay::allow_many_files();
    let expected: HashSet<&str> = roster.names().collect();
    let mut inboxes: HashMap<&str, Inbox> = HashMap::new();
    let (mut strangers, mut headless) = (BTreeSet::<String>::new(), BTreeSet::<String>::new());
    for line in relay::lines(io::stdin().lock()) {
        let line = line.context("cannot read the logs")?;
        let Some((node, message)) = Message::parse(&line) else { continue };
        let Some(&node) = expected.get(node) else {
            strangers.insert(node.into());
            continue;
        };
        match message {
            Message::Journal(header) if *fabric && header.starts_with(HEADER) => {
                let inbox = Inbox::open(relay::fabric_folders(out), node, header)?;
                if scans.insert(inbox.folder().into()) {
                    let mut scanned = Roster::of_fabric_in(inbox.folder())?.unwrap_or_default();
                    scanned.absorb(&roster);
                    scanned.save_for_fabric(inbox.folder())?;
                }
                inboxes.insert(node, inbox);
            }
            Message::Journal(header) if header.starts_with(HEADER) => {
                inboxes.insert(node, Inbox::open(relay::run_folders(out), node, header)?);
            }
            Message::Journal(line) => match inboxes.get_mut(node) {
                Some(inbox) => inbox.add(line)?,
                None => drop(headless.insert(node.into())),
            },
            Message::Exit(_) => drop(inboxes.remove(node)),
            Message::Alive | Message::Lacks => {}
        }
    }
    for (nodes, why) in [
        (strangers, "are not among the hosts"),
        (headless, "lack their start (kubectl logs needs --tail=-1)"),
    ] {
        if !nodes.is_empty() {
            let nodes = hostlist::fold(nodes.iter().map(String::as_str));
            note(format_args!("rackqual: these logs {why}, and are left out: {nodes}"));
        }
    }
    // The folder's older results would otherwise pass for this test's.
    ensure!(
        !fabric || !scans.is_empty(),
        "the log has no journal of these hosts: the first pod prints them as it ends"
    );
    present(out, presentation)
}

fn fleet_in(out: &Path, hosts: &Selection) -> Result<Roster> {
    let mut roster = Roster::in_folder(out)?.unwrap_or_default();
    if roster.nodes.is_empty() || !hosts.is_empty() {
        roster.absorb(&hosts.roster()?);
        roster.save(out)?;
    }
    Ok(roster)
}

/// Prints every journal in a folder, in the form that `execute` reads.
pub fn relay(dir: &Path) -> Result<u8> {
    let mut output = BufWriter::new(io::stdout().lock());
    for path in journals(dir)? {
        let cannot = || format!("cannot relay {}", path.display());
        let mut node = None;
        for line in relay::lines(journal::open(&path).with_context(cannot)?) {
            let line = line.with_context(cannot)?;
            let node = match &node {
                Some(node) => node,
                None => {
                    node.insert(serde_json::from_str::<Header>(&line).with_context(cannot)?.node)
                }
            };
            output.write_all(Message::Journal(&line).line(node).as_bytes()).with_context(cannot)?;
        }
    }
    output.flush().context("cannot write to standard output").map(|()| 0)
}
