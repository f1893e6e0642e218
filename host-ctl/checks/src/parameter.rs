//! What can be set for a check, and the parsers that several checks use.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rackqual_model::names;
use rackqual_model::units::{self, Unit};
use rackqual_shared::wire::jobs;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
const LONGEST_PATH: usize = 1024;

/// The profiles are the defaults in these rows.
pub struct Parameter<C> {
    pub name: &'static str,
    pub meaning: &'static str,
    pub quick: &'static str,
    pub standard: &'static str,
    pub set: fn(&mut C, &str) -> Result<()>,
}

pub fn timed_seconds(text: &str) -> Result<f64> {
    let seconds = Unit::Seconds.parse(text)?;
    ensure!(jobs::Dpa::SECONDS.contains(&seconds), "`{text}` is not from 1ms to 24 hours");
    Ok(seconds)
}

pub fn size_in(text: &str, range: RangeInclusive<u64>) -> Result<u64> {
    let bytes = units::size(text)?;
    let [low, high] = [range.start(), range.end()].map(|&bound| Unit::Bytes.show(bound as f64));
    ensure!(range.contains(&bytes), "`{text}` is not from {low} to {high}");
    Ok(bytes)
}

pub fn count_in(text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    units::count(text, *range.start(), *range.end())
}

/// A share that is more than nothing.
pub fn some_share(text: &str) -> Result<f64> {
    let share = units::share(text)?;
    ensure!(share > 0.0, "a share of nothing tests nothing");
    Ok(share)
}

pub fn one_of<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let valid: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
    Ok(choices[names::position(what, text, &valid)?].1)
}

/// `None` if the text is `word`, such as `auto`.
pub fn unless<T>(word: &str, text: &str, parse: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    (names::plain(text) != word).then(parse).transpose()
}

/// A shared library's path, or `None` for the one that the loader finds.
pub fn library(text: &str) -> Result<Option<String>> {
    ensure!((1..=LONGEST_PATH).contains(&text.len()), "a path has 1 to {LONGEST_PATH} bytes");
    unless("auto", text, || Ok(text.into()))
}
