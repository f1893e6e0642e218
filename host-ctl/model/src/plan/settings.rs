//! Plan files and flags, reduced to one form: a dotted key, its value as text, and its place.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{pins, site, trust};
use crate::kernel_log::policy::Responses;
use crate::names;

pub const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
    pub source: String,
}

impl Setting {
    pub fn new(key: &str, value: &str, source: &str) -> Self {
        Self { key: key.trim().into(), value: value.trim().into(), source: source.into() }
    }

    pub fn from_flag(text: &str) -> Result<Self> {
        let (key, value) = text
            .split_once('=')
            .context("a setting is KEY=VALUE, such as gpu.memory.tests=bit-fade")?;
        ensure!(!site::is_key(key), "a site's commands can only be named in a plan file");
        Ok(Self::new(key, value, "--set"))
    }

    /// For a plan whose commands will not be run.
    pub fn from_file(path: &Path) -> Result<Vec<Self>> {
        Self::read(&open(path)?, path)
    }

    /// Root takes commands only from a file that nobody else can write.
    pub fn from_file_to_run(path: &Path) -> Result<Vec<Self>> {
        let file = open(path)?;
        let settings = Self::read(&file, path)?;
        if let Some(first) = settings.iter().find(|setting| site::is_key(&setting.key)) {
            trust::vet(&file, path).with_context(|| {
                format!(
                    "{}: root runs commands only from a plan that others cannot write",
                    first.place()
                )
            })?;
        }
        Ok(settings)
    }

    fn read(file: &File, path: &Path) -> Result<Vec<Self>> {
        let mut text = String::new();
        file.take(MAX_FILE_BYTES + 1)
            .read_to_string(&mut text)
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            text.len() as u64 <= MAX_FILE_BYTES,
            "{} is over the limit of 64 KiB",
            path.display()
        );
        // Text pasted from a wiki has no-break spaces.
        let settings = Self::from_toml(&text.replace('\u{a0}', " "), &path.display().to_string())?;
        ensure!(!settings.is_empty(), "{} has no settings", path.display());
        Ok(settings)
    }

    fn from_toml(text: &str, name: &str) -> Result<Vec<Self>> {
        let place = |offset: usize| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
            format!("{name}:{line}")
        };
        let table = DeTable::parse(text).map_err(|error| {
            let place = error.span().map_or(name.into(), |span| place(span.start));
            anyhow!("{place}: not valid TOML: {}", error.message())
        })?;
        let mut leaves = Vec::new();
        flatten(table.get_ref(), "", &mut leaves);
        leaves.sort_by_key(|&(offset, ..)| offset);

        let mut settings = Vec::new();
        let mut seen = HashMap::new();
        for (offset, key, value) in leaves {
            let source = place(offset);
            let value = match value.get_ref() {
                DeValue::Array(words) if site::is_command(&key) => as_command(words, text),
                _ if pins::is_key(&key) => as_written(value, text),
                value => as_text(value),
            };
            let value = value.with_context(|| format!("{source}: {key}"))?;
            let spelling = names::plain(&key).replace("parameters.", "");
            if let Some(first) = seen.insert(spelling, source.clone()) {
                bail!("{source}: `{key}` is already set at {first}");
            }
            settings.push(Self::new(&key, &value, &source));
        }
        // A newer file's unknown keys must not hide its version, and a limit that names one
        // metric wins over a glob.
        settings.sort_by_key(|setting| (!setting.is("version"), !setting.key.contains(['*', '?'])));
        Ok(settings)
    }

    pub fn is(&self, key: &str) -> bool {
        names::plain(&self.key) == key
    }

    pub fn is_limit(&self) -> bool {
        let key = names::plain(&self.key);
        key.starts_with("limits.") || Responses::is_key(&key)
    }

    pub fn place(&self) -> String {
        format!("{}: {}", self.source, self.key)
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The TOML parser bounds the depth.
fn flatten<'a>(
    table: &'a DeTable<'a>,
    prefix: &str,
    leaves: &mut Vec<(usize, String, &'a Spanned<DeValue<'a>>)>,
) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref().trim());
        match value.get_ref() {
            DeValue::Table(inner) => flatten(inner, &format!("{key}."), leaves),
            _ => leaves.push((name.span().start, key, value)),
        }
    }
}

/// A version such as `1.10` is no number, even without its quotes.
fn as_written(value: &Spanned<DeValue>, file: &str) -> Result<String> {
    Ok(match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Array(choices) => {
            let choices = choices.iter().map(|choice| as_written(choice, file));
            choices.collect::<Result<Vec<_>>>()?.join(pins::BETWEEN_CHOICES)
        }
        DeValue::Table(_) => bail!("a table cannot be a value here"),
        _ => file.get(value.span()).unwrap_or_default().into(),
    })
}

/// Quoted, so that each word stays one word.
fn as_command(words: &[Spanned<DeValue>], file: &str) -> Result<String> {
    ensure!(!words.iter().any(|word| word.get_ref().is_array()), "a command is one list of words");
    let words = words.iter().map(|word| as_written(word, file)).collect::<Result<Vec<_>>>()?;
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn as_text(value: &DeValue) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Float(number) => number.as_str().parse::<f64>()?.to_string(),
        DeValue::Boolean(on) => on.to_string(),
        DeValue::Array(items) => {
            items.iter().map(|item| as_text(item.get_ref())).collect::<Result<Vec<_>>>()?.join(", ")
        }
        other => bail!("a {} cannot be a value here", other.type_str()),
    })
}
