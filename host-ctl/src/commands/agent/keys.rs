//! Making, changing and ending trust. Every step can be cut short without locking anyone out.

use std::io::{self, BufRead, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rackqual_fleet::text;
use rackqual_model::output::note;
use rackqual_runner::agents::{Credentials, Keyring, resolve};
use rackqual_shared::link::{Client, LinkError, Pin, Token};
use rackqual_shared::wire::PublicKey;
use rackqual_shared::wire::agent::{Reason, Request};

const MOST_TOKENS_MIB: u64 = 16;
pub const SPENT: &str =
    "the token has been used, replaced or has expired; make another on the card";

/// Runs `action` with the agent at `address`, whose errors then name it.
async fn with_agent<T>(
    address: &str,
    credentials: &Credentials,
    action: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<T> {
    let client =
        credentials.connect(resolve(address)?).await.with_context(|| address.to_owned())?;
    let outcome = action(&client).await.with_context(|| address.to_owned());
    client.close().await;
    outcome
}

/// Never from the command line, which other users can see. Gives the text, and where it is from.
pub fn read_secrets(file: Option<&Path>) -> Result<(String, String)> {
    let place = file.map_or("standard input".into(), |path| path.display().to_string());
    if file.is_none() && io::stdin().is_terminal() {
        note("Paste each card's token, and then press Ctrl-D:");
    }
    let text = match file {
        Some(path) => text::read(path, MOST_TOKENS_MIB),
        None => text::read_from(io::stdin(), &place, MOST_TOKENS_MIB),
    };
    Ok((text?, place))
}

fn read_token(file: Option<&Path>) -> Result<Token> {
    if file.is_none() && io::stdin().is_terminal() {
        note("Paste the token that `rackqual-agent token` printed on the card:");
        return Token::find(&io::stdin().lock().lines().next().transpose()?.unwrap_or_default());
    }
    let (text, place) = read_secrets(file)?;
    Token::find(&text).context(place)
}

pub async fn enroll(keyring: &Keyring, address: &str, token_file: Option<&Path>) -> Result<String> {
    let token = read_token(token_file)?;
    let credentials = Credentials::only(keyring.open()?.identity, token.agent);
    let redeem = async |client: &Client| {
        client.call(&Request::Enroll(token.secret)).await?;
        pin(keyring, client).await
    };
    let error = match with_agent(address, &credentials, redeem).await {
        Ok(said) => return Ok(said),
        Err(error) => error,
    };
    match error.downcast_ref() {
        Some(LinkError::AgentUnknown(key)) => {
            bail!("{address}: the token is from another card; this one is {key}")
        }
        // With no token open, the agent turns a new key away before it can show one.
        Some(LinkError::ControllerUnknown) => {}
        Some(LinkError::Refused(refusal)) if refusal.code == Reason::BAD_TOKEN => {}
        _ => return Err(error),
    }
    bail!("{address}: {SPENT}")
}

pub async fn enroll_by_key(keyring: &Keyring, address: &str, key: PublicKey) -> Result<String> {
    let confirm = async |client: &Client| {
        client.call(&Request::Ping).await?;
        pin(keyring, client).await
    };
    with_agent(address, &Credentials::only(keyring.open()?.identity, key), confirm).await
}

pub async fn pin(keyring: &Keyring, client: &Client) -> Result<String> {
    let (pins, key) = (keyring.pins()?, client.agent_key);
    let earlier = pins.find(key)?.and_then(|pin| pin.serial);
    // The token is spent, so the key is kept before anything else can go wrong.
    pins.add(&Pin { key, serial: earlier.clone() })?;
    let serial = client.inventory().await.ok().and_then(|info| info.serial);
    let new = Pin::new(key, serial.as_deref().or(earlier.as_deref()));
    if let Some(earlier) = earlier.filter(|earlier| new.serial.as_ref() != Some(earlier)) {
        bail!(
            "its key is a copy of board {earlier}'s: delete identity.key on this card, restart the agent and enrol again"
        );
    }
    pins.add(&new)?;
    for old in pins
        .all()?
        .iter()
        .filter(|old| old.key != key && old.serial.is_some() && old.serial == new.serial)
    {
        note(format_args!(
            "This board has another key. If it was reimaged: rackqual agent revoke --agent {}",
            old.key
        ));
    }
    Ok(format!("Enrolled {key}, serial {}", new.serial.as_deref().unwrap_or("unknown")))
}

pub async fn revoke(
    keyring: &Keyring,
    address: &str,
    controller: Option<PublicKey>,
) -> Result<String> {
    let credentials = keyring.open()?;
    let key = controller.unwrap_or(credentials.identity.key);
    let ask = async |client: &Client| {
        Ok(client.call(&Request::Revoke(key)).await.map(|()| client.agent_key)?)
    };
    let agent = with_agent(address, &credentials, ask).await?;
    if key != credentials.identity.key {
        return Ok(format!("{address} no longer trusts {key}"));
    }
    keyring.pins()?.remove(|pin| pin.key == agent)?;
    Ok(format!("{address} and this controller no longer trust each other"))
}

pub fn forget(keyring: &Keyring, agent: &str) -> Result<String> {
    let (pins, key) = (keyring.pins()?, agent.parse().ok());
    let named = |pin: &Pin| {
        Some(pin.key) == key
            || pin.serial.as_ref().is_some_and(|serial| serial.eq_ignore_ascii_case(agent.trim()))
    };
    let removed = pins.remove(named)?;
    let first = removed
        .first()
        .with_context(|| format!("`{agent}` is no key or serial in {}", pins.0.display()))?;
    Ok(format!("Forgot {}", first.key))
}

/// Both keys are pinned until the new one has been seen to work.
pub async fn rotate_agents(keyring: &Keyring, addresses: &[String]) -> Result<String> {
    for address in addresses {
        let (credentials, pins) = (keyring.open()?, keyring.pins()?);
        let change = async |client: &Client| {
            let new = client.prepare_key().await?;
            pins.add(&Pin { key: new, serial: credentials.serial_of(client.agent_key) })?;
            client.call(&Request::CommitKey(new)).await?;
            Ok((client.agent_key, new))
        };
        let (old, new) = with_agent(address, &credentials, change).await?;
        with_agent(address, &Credentials::only(credentials.identity, new), async |_| Ok(()))
            .await?;
        pins.remove(|pin| pin.key == old)?;
        note(format_args!(
            "{address} has a new key. On its other controllers: rackqual agent enroll {address} --key {new}"
        ));
    }
    Ok(format!("Agents with new keys: {}", addresses.len()))
}

/// Every agent trusts both keys before this controller changes to the new one.
pub async fn rotate_own(keyring: &Keyring, addresses: &[String]) -> Result<String> {
    let (files, old) = (keyring.key_files()?, keyring.open()?);
    let new = files.next()?.key;
    let mut unreached = old.pins.clone();
    for address in addresses {
        let introduce = async |client: &Client| {
            Ok(client.call(&Request::Trust(new)).await.map(|()| client.agent_key)?)
        };
        let agent = with_agent(address, &old, introduce).await?;
        unreached.retain(|pin| pin.key != agent);
    }
    ensure!(
        unreached.is_empty(),
        "the key is unchanged, since {} pinned agents would be locked out: name them too, or revoke them. The first is {}",
        unreached.len(),
        unreached[0].key
    );
    let (retired, credentials) =
        (old.identity.key, Credentials { identity: files.commit(new)?, ..old });
    let mut outcome = Ok(());
    for address in addresses {
        let retire = async |client: &Client| Ok(client.call(&Request::Revoke(retired)).await?);
        if let Err(error) = with_agent(address, &credentials, retire).await {
            note(format_args!(
                "To finish later: rackqual agent revoke {address} --controller {retired}"
            ));
            outcome = Err(error);
        }
    }
    outcome.map(|()| format!("This controller is now {new}"))
}
