//! Enrolling many cards at once. A token names its card's key, so they may come in any order.

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rackqual_model::output::printable;
use rackqual_model::results::Verdict;
use rackqual_report::output::print;
use rackqual_report::table;
use rackqual_runner::agents::{Credentials, Keyring};
use rackqual_shared::link::{LinkError, Pin, Token};
use rackqual_shared::wire::PublicKey;
use rackqual_shared::wire::agent::{Reason, Request};

use super::cards::{Card, call_each, locate};
use super::keys::{SPENT, pin, read_secrets};

struct Batch {
    keyring: Keyring,
    /// It also trusts the keys that were given.
    credentials: Credentials,
    tokens: Vec<Token>,
}

/// Tokens, and the keys of agents that already trust this controller, among any other text.
fn parse(text: &str, place: &str) -> Result<(Vec<Token>, Vec<PublicKey>)> {
    let (mut tokens, mut keys) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.to_ascii_lowercase().lines()) {
        let here = || format!("{place}:{number}");
        let line = line.split('#').next().unwrap_or_default();
        for (start, _) in line.match_indices("rqt1:") {
            tokens.push(Token::find(&line[start..]).with_context(here)?);
        }
        for (start, _) in line.match_indices("rq1:") {
            let word = line[start..].split(|c: char| !c.is_alphanumeric() && c != ':').next();
            keys.push(word.unwrap_or_default().parse().with_context(here)?);
        }
    }
    ensure!(
        !tokens.is_empty() || !keys.is_empty(),
        "{place} has no token, which starts `rqt1:`, and no key, which starts `rq1:`"
    );
    Ok((tokens, keys))
}

pub async fn enroll_all(keyring: &Keyring, cards: &[Card], file: Option<&Path>) -> Result<Verdict> {
    let (text, place) = read_secrets(file)?;
    let (tokens, keys) = parse(&text, &place)?;
    let mut credentials = keyring.open()?;
    let given = tokens.iter().map(|token| token.agent).chain(keys);
    credentials.pins.extend(given.map(|key| Pin::new(key, None)));
    let batch = Rc::new(Batch { keyring: keyring.clone(), credentials, tokens });
    let outcomes = call_each(cards, |address| enroll(batch.clone(), address)).await?;

    let done = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let row = |(card, outcome): (&Card, Result<String>)| {
        let words = outcome.unwrap_or_else(|error| format!("Not enrolled: {error:#}"));
        card.cells().iter().chain([&words]).map(|cell| printable(cell)).collect()
    };
    let lines = table(&Vec::from_iter(cards.iter().zip(outcomes).map(row)), 0..0).join("\n");
    let delivered = print(&format!("{lines}\n{done} of {} cards are enrolled\n", cards.len()));
    Ok(if done == cards.len() { delivered } else { Verdict::Inconclusive })
}

async fn enroll(batch: Rc<Batch>, address: String) -> Result<String> {
    let address = locate(&address).await?;
    let mut outcome = call(&batch, address, &batch.tokens).await;
    // A card that trusts this controller already needs no token, so the command can be repeated.
    if let Some(LinkError::Refused(_)) = outcome.as_ref().err().and_then(|it| it.downcast_ref()) {
        outcome = call(&batch, address, &[]).await.or(outcome);
    }
    match outcome.as_ref().err().and_then(|error| error.downcast_ref()) {
        Some(LinkError::AgentUnknown(key)) => {
            bail!("no token or key was given for it; it is {key}")
        }
        Some(LinkError::ControllerUnknown) => {
            bail!("it does not trust this controller; if it had a token, {SPENT}")
        }
        Some(LinkError::Refused(refusal)) if refusal.code == Reason::BAD_TOKEN => bail!(SPENT),
        _ => outcome,
    }
}

async fn call(batch: &Batch, address: SocketAddr, tokens: &[Token]) -> Result<String> {
    let client = batch.credentials.connect(address).await?;
    let own = tokens.iter().rfind(|token| token.agent == client.agent_key);
    let request = own.map_or(Request::Ping, |token| Request::Enroll(token.secret));
    let outcome = async {
        client.call(&request).await?;
        pin(&batch.keyring, &client).await
    };
    let outcome = outcome.await;
    client.close().await;
    outcome
}
