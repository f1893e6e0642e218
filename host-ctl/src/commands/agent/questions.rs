//! `ping`, `inventory` and `list`, which change nothing.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Error, Result};
use clap::Args;
use rackqual_judge::agent_code;
use rackqual_model::output::{note, printable};
use rackqual_model::results::Verdict;
use rackqual_report::output::{Format, print, print_json};
use rackqual_report::table;
use rackqual_runner::agents::{Credentials, Keyring, trouble_of};
use rackqual_shared::link::{Client, LinkError};
use rackqual_shared::wire::Dpa;
use rackqual_shared::wire::agent::Request;
use serde_json::{Value, json};

use super::cards::{Card, Cards, call_each, locate};

#[derive(Args)]
pub struct Question {
    #[command(flatten)]
    cards: Cards,
    /// The answer's format
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy)]
pub enum Topic {
    Ping,
    Inventory,
}

struct Answer {
    json: Value,
    /// For a card that is asked alone, and for one in a list.
    lines: Vec<String>,
    row: Vec<String>,
}

pub async fn ask(topic: Topic, question: &Question, keyring: &Keyring) -> Result<Verdict> {
    let (cards, credentials) = (question.cards.all()?, Rc::new(keyring.open()?));
    let mut answers =
        call_each(&cards, |address| call(topic, address, credentials.clone())).await?;
    match question.cards.only() {
        Some(address) => show_one(address, answers.swap_remove(0), question.format),
        None => Ok(show_all(&cards, &answers, question.format)),
    }
}

async fn call(topic: Topic, address: String, credentials: Rc<Credentials>) -> Result<Answer> {
    let (client, start) = (credentials.connect(locate(&address).await?).await?, Instant::now());
    client.call(&Request::Ping).await?;
    let answer = match topic {
        Topic::Ping => Ok(pong(&client, start.elapsed().as_secs_f64())),
        Topic::Inventory => inventory(&client).await,
    };
    client.close().await;
    answer
}

fn pong(client: &Client, seconds: f64) -> Answer {
    let (version, key, skew) =
        (&client.hello.program, client.agent_key.to_string(), client.clock_skew_seconds);
    let words = format!(
        "agent {version} answered in {:.2} ms; its clock is {skew:+} s from ours; {key}",
        seconds * 1e3
    );
    let json = json!({
        "status": "ok", "agent": version, "key": key,
        "round_trip_seconds": seconds, "clock_skew_seconds": skew,
    });
    Answer { json, lines: vec![printable(&format!("ok: {words}"))], row: vec![words] }
}

async fn inventory(client: &Client) -> Result<Answer> {
    let info = client.inventory().await?;
    let dpa = match &info.dpa {
        Dpa::Ready => "ready",
        Dpa::Absent => "none",
        Dpa::Unusable(why) => why,
    };
    let rows = [
        ("Model", Some(&*info.model)),
        ("Serial", info.serial.as_deref()),
        ("Part number", info.part_number.as_deref()),
        ("Firmware", info.firmware.as_deref()),
        ("Mode", Some(info.mode.name())),
        ("Agent runs on", Some(if info.on_arm { "the Arm" } else { "the host" })),
        ("PCI address", Some(&info.pci_address)),
        ("RDMA device", Some(&info.rdma_device)),
        ("DOCA", info.doca_version.as_deref()),
        ("DPA", Some(dpa)),
    ]
    .map(|(name, value)| vec![name.to_owned(), printable(value.unwrap_or("unknown"))]);
    let labelled = rows.iter().filter_map(|row| match &*row[0] {
        "Model" | "Serial" | "Mode" => Some(row[1].clone()),
        "Firmware" | "DOCA" | "DPA" => Some(row.join(" ")),
        _ => None,
    });
    let json = json!({"status": "ok", "dpu": info});
    Ok(Answer { json, lines: table(&rows, 0..0), row: labelled.collect() })
}

fn trouble(error: &Error) -> Value {
    let status = error.downcast_ref().map_or(json!("no_address"), |it| json!(trouble_of(it)));
    json!({"status": status, "message": format!("{error:#}")})
}

fn show_one(address: &str, answer: Result<Answer>, format: Format) -> Result<Verdict> {
    let print_whole = |mut json: Value| {
        json["schema"] = 1.into();
        print_json(&json)
    };
    let error = match (answer, format) {
        (Ok(answer), Format::Json) => return Ok(print_whole(answer.json)),
        (Ok(answer), Format::Text) => return Ok(print(&(answer.lines.join("\n") + "\n"))),
        (Err(error), _) => error,
    };
    let Some(link) = error.downcast_ref::<LinkError>() else { return Err(error) };
    note(format_args!("rackqual: {address}: {link}. {}", agent_code(trouble_of(link)).action()));
    if format == Format::Json {
        print_whole(trouble(&error));
    }
    Ok(Verdict::Inconclusive)
}

fn show_all(cards: &[Card], answers: &[Result<Answer>], format: Format) -> Verdict {
    let well = answers.iter().filter(|answer| answer.is_ok()).count();
    let verdict = if well == cards.len() { Verdict::Pass } else { Verdict::Inconclusive };
    let (mut agents, mut rows) = (Vec::new(), Vec::new());
    for (card, answer) in cards.iter().zip(answers) {
        let (mut json, words) = match answer {
            Ok(answer) => (answer.json.clone(), answer.row.join("; ")),
            Err(error) => (trouble(error), format!("{error:#}")),
        };
        let status = json["status"].as_str().unwrap_or_default().to_owned();
        rows.push(card.cells().iter().chain([&status, &words]).map(|it| printable(it)).collect());
        (json["address"], json["node"]) = (json!(card.address), json!(card.node));
        agents.push(json);
    }
    verdict.max(match format {
        Format::Json => print_json(&json!({"schema": 1, "agents": agents})),
        Format::Text => {
            let lines = table(&rows, 0..0).join("\n");
            print(&format!("{lines}\n{well} of {} agents answered\n", cards.len()))
        }
    })
}

pub fn list(keyring: &Keyring, format: Format) -> Result<Verdict> {
    let file = keyring.pins()?;
    let pins = file.all()?;
    if format == Format::Json {
        let agents =
            pins.iter().map(|pin| json!({"key": pin.key.to_string(), "serial": pin.serial}));
        return Ok(print_json(&json!({"schema": 1, "agents": Value::from_iter(agents)})));
    }
    note(format_args!("Agents pinned in {}: {}", file.0.display(), pins.len()));
    let line = |pin: &rackqual_shared::link::Pin| {
        format!("{}  serial {}\n", pin.key, pin.serial.as_deref().unwrap_or("unknown"))
    };
    Ok(print(&pins.iter().map(line).collect::<String>()))
}
