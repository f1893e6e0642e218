//! A site's own checks: the commands that a plan names under `[site.NAME]`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Profile, Setting};
use crate::machine::NODE;
use crate::{names, units};

const MOST_COMMANDS: usize = 64;
const LONGEST_NAME: usize = 40;
/// A command must fit one message to a worker.
const LONGEST_COMMAND: usize = 3000;
const USUAL_DEADLINE_SECONDS: f64 = 30.0;
const KEYS: [&str; 5] = ["command", "deadline", "profile", "warn_on", "unknown_on"];

/// By name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commands(pub BTreeMap<String, Command>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub deadline_seconds: f64,
    /// The shortest that runs it.
    pub profile: Profile,
    /// Exit statuses that are only a warning, and those by which it says that it could not tell.
    pub warn_on: Vec<u8>,
    pub unknown_on: Vec<u8>,
    pub source: String,
}

pub fn is_key(key: &str) -> bool {
    names::plain(key).starts_with("site.")
}

pub(super) fn is_command(key: &str) -> bool {
    is_key(key) && names::plain(key).ends_with(".command")
}

/// What a command's result and findings name.
pub fn part(name: &str) -> String {
    format!("{NODE}/{name}")
}

impl Commands {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, setting: &Setting) -> Result<()> {
        let rest = setting.key.split_once('.').map_or("", |(_, rest)| rest);
        let (name, key) = rest
            .rsplit_once('.')
            .context("a site's check is a table, such as [site.scratch], with a `command`")?;
        let name = name.to_lowercase().replace(' ', "_");
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure!(
            is_plain && (1..=LONGEST_NAME).contains(&name.len()),
            "a check's name is 1 to {LONGEST_NAME} letters, digits, `-` and `_`"
        );
        let name = self
            .0
            .keys()
            .find(|it| names::plain(it) == names::plain(&name))
            .cloned()
            .unwrap_or(name);
        let own = self.0.entry(name).or_insert_with(|| Command {
            words: Vec::new(),
            deadline_seconds: USUAL_DEADLINE_SECONDS,
            profile: Profile::Passive,
            warn_on: Vec::new(),
            unknown_on: Vec::new(),
            source: setting.source.clone(),
        });
        let text = setting.value.as_str();
        match KEYS[names::position("key", key, &KEYS)?] {
            "command" => (own.words, own.source) = (words(text)?, setting.source.clone()),
            "deadline" => {
                own.deadline_seconds = units::duration(text)?.as_secs_f64();
                ensure!(
                    (0.1..=86_400.0).contains(&own.deadline_seconds),
                    "`{text}` is not from 100ms to 24h"
                );
            }
            "profile" => own.profile = Profile::parse(text)?,
            "warn_on" => own.warn_on = statuses(text)?,
            _ => own.unknown_on = statuses(text)?,
        }
        if let Some(status) = own.warn_on.iter().find(|status| own.unknown_on.contains(status)) {
            bail!("status {status} is in both warn_on and unknown_on");
        }
        ensure!(self.0.len() <= MOST_COMMANDS, "a plan has at most {MOST_COMMANDS} commands");
        Ok(())
    }

    pub fn ensure_whole(&self) -> Result<()> {
        match self.0.iter().find(|(_, command)| command.words.is_empty()) {
            Some((name, own)) => bail!("{}: site.{name} has no `command`", own.source),
            None => Ok(()),
        }
    }

    /// Each key with its value, to tell one plan from another.
    pub(super) fn spelled(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().flat_map(|(name, own)| {
            let values = [
                own.line(),
                format!("{}s", own.deadline_seconds),
                own.profile.to_string(),
                format!("{:?}", own.warn_on),
                format!("{:?}", own.unknown_on),
            ];
            KEYS.into_iter()
                .zip(values)
                .map(move |(key, value)| (format!("site.{name}.{key}"), value))
        })
    }
}

impl Command {
    /// As a shell would be given it.
    pub fn line(&self) -> String {
        shlex::try_join(self.words.iter().map(String::as_str)).unwrap_or_default()
    }
}

fn words(text: &str) -> Result<Vec<String>> {
    ensure!(
        text.len() <= LONGEST_COMMAND,
        "a command is at most {LONGEST_COMMAND} bytes; put it in a script"
    );
    ensure!(!text.contains('\0'), "a command cannot hold a zero byte");
    if let Some(sign) = meant_for_a_shell(text) {
        bail!(
            "no shell runs this command, so {sign:?} would only be an argument; quote it, or write [\"sh\", \"-c\", \"...\"]"
        );
    }
    let words = shlex::split(text).context("a quote in the command is never closed")?;
    let program = words.first().filter(|it| !it.is_empty()).context("the command is empty")?;
    ensure!(
        program.starts_with('/') || !program.contains(['/', ' ', '=']),
        "`{program}` is neither a program's whole path nor a name to look for in PATH"
    );
    Ok(words)
}

/// Passed on as text, a pipe or a variable would leave a check that always passes.
fn meant_for_a_shell(text: &str) -> Option<char> {
    let (mut quote, mut characters) = (None, text.chars());
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(character),
            (_, '$' | '`') | (None, '|' | '&' | ';' | '<' | '>' | '*' | '\n') => {
                return Some(character);
            }
            _ => {}
        }
    }
    None
}

fn statuses(text: &str) -> Result<Vec<u8>> {
    let each = text.split([',', ';', ' ']).filter(|word| !word.is_empty());
    let mut all = each
        .map(|word| Ok(units::count(word, 1, 255)?.try_into()?))
        .collect::<Result<Vec<u8>>>()?;
    all.sort_unstable();
    all.dedup();
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::words;

    #[test]
    fn a_line_is_split_into_words_and_nothing_in_it_is_expanded() {
        assert_eq!(
            words(r#"grep -q 'a | $b' "c; d" e\&f"#).unwrap(),
            ["grep", "-q", "a | $b", "c; d", "e&f"]
        );
        for line in [
            "a | b", "a && b", "a > b", "a $B", "a \"$B\"", "a `b`", "a *", "a\nb", "a 'b", "./a",
            "A=1 b", "",
        ] {
            assert!(words(line).is_err(), "{line}");
        }
    }

    #[test]
    fn any_list_of_words_comes_back_as_it_was() {
        let list = ["/bin/sh", "-c", "echo \"$1\" | grep 'a' > `b` && c \\ *\n!^", "", "#x", "é"];
        assert_eq!(words(&shlex::try_join(list).unwrap()).unwrap(), list);
    }
}
