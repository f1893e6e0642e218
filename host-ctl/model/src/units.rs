//! Base units, and how people read and write them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    BytesPerSecond,
    Seconds,
    Bytes,
    Ratio,
    Count,
    PerSecond,
    BitsPerSecond,
    Celsius,
    Watts,
    Hertz,
    /// Floating-point operations a second.
    Flops,
    /// A count of what should not happen.
    Events,
}

impl Unit {
    pub fn lower_is_better(self) -> bool {
        matches!(self, Self::Seconds | Self::Celsius | Self::Events)
    }

    pub fn show(self, value: f64) -> String {
        let scaled = |steps: &[(f64, &str)]| {
            let (size, name) = steps.iter().rfind(|(size, _)| value >= *size).unwrap_or(&steps[0]);
            let value = value / size;
            let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
            format!("{value:.decimals$} {name}")
        };
        match self {
            Self::BytesPerSecond => scaled(&[(1e6, "MB/s"), (1e9, "GB/s")]),
            // Load latencies straddle a microsecond, and should read alike.
            Self::Seconds if value < 3e-6 => scaled(&[(1e-9, "ns")]),
            Self::Seconds => scaled(&[(1e-6, "us"), (1e-3, "ms"), (1.0, "s"), (3600.0, "h")]),
            Self::Bytes => {
                scaled(&[(1024.0, "KiB"), (1_048_576.0, "MiB"), (1_073_741_824.0, "GiB")])
            }
            Self::Ratio => format!("{:.1}%", value * 100.0),
            Self::Count | Self::Events => format!("{value:.0}"),
            Self::PerSecond => scaled(&[(1e3, "k/s"), (1e6, "M/s"), (1e9, "G/s")]),
            Self::BitsPerSecond => scaled(&[(1e6, "Mb/s"), (1e9, "Gb/s")]),
            Self::Celsius => format!("{value:.0} °C"),
            Self::Watts => format!("{value:.0} W"),
            Self::Hertz => format!("{:.0} MHz", value / 1e6),
            Self::Flops => scaled(&[(1e9, "GFLOP/s"), (1e12, "TFLOP/s")]),
        }
    }

    pub fn parse(self, text: &str) -> Result<f64> {
        match self {
            Self::BytesPerSecond => rate(text),
            Self::Seconds => Ok(duration(text)?.as_secs_f64()),
            Self::Bytes => Ok(size(text)? as f64),
            Self::Ratio => share(text),
            Self::Count | Self::Events => Ok(count(text, 0, u32::MAX)?.into()),
            Self::PerSecond => {
                let amount = size(text.to_lowercase().trim_end_matches("/s")).ok();
                Ok(amount.with_context(|| format!("`{text}` is not a rate, such as 20 M/s"))?
                    as f64)
            }
            Self::BitsPerSecond if text.ends_with("B/s") => Ok(rate(text)? * 8.0),
            Self::BitsPerSecond => bit_rate(text),
            Self::Celsius => Ok(count(text.trim_end_matches(['C', 'c', '°', ' ']), 1, 200)?.into()),
            Self::Watts => Ok(count(text.trim_end_matches(['W', 'w', ' ']), 1, 10_000)?.into()),
            Self::Hertz => prefixed(text, &["hz"], "1200 MHz"),
            Self::Flops => prefixed(text, &["flop/s", "flops/s", "flops"], "600 TFLOP/s"),
        }
    }
}

pub fn size(text: &str) -> Result<u64> {
    parse_size::parse_size(text)
        .ok()
        .with_context(|| format!("`{text}` is not a size, such as 512 MiB"))
}

/// At least a million, so that a bare number cannot pass everything.
fn prefixed(text: &str, units: &[&str], example: &str) -> Result<f64> {
    let lower = text.to_lowercase();
    let amount = units.iter().find_map(|unit| lower.strip_suffix(unit)).unwrap_or(&lower);
    let value = size(amount).ok().filter(|&value| value >= 1_000_000);
    Ok(value
        .with_context(|| format!("`{text}` is not a figure with its unit, such as {example}"))?
        as f64)
}

/// In bytes a second. Ports are sold in bits, so theirs may be written either way.
pub fn port_rate(text: &str) -> Result<f64> {
    if is_in_bits(text) { Ok(bit_rate(text)? / 8.0) } else { rate(text) }
}

fn is_in_bits(text: &str) -> bool {
    ["Kb/", "Mb/", "Gb/", "Tb/", "bps"].iter().any(|unit| text.contains(unit))
        || text.to_lowercase().contains("bit")
}

fn bit_rate(text: &str) -> Result<f64> {
    let counted = ["/sec", "/s", "ps"].iter().find_map(|time| text.strip_suffix(time));
    let amount = ["bits", "bit", "Bit", "b"]
        .iter()
        .find_map(|unit| counted.unwrap_or(text).strip_suffix(unit));
    let bits = amount.and_then(|amount| size(amount).ok()).filter(|&bits| bits >= 1_000_000);
    Ok(bits.with_context(|| format!("`{text}` is not a rate in bits, such as 190 Gb/s"))? as f64)
}

/// A GPU's or a memory's, for which `48 Gb/s` is a slip that would pass nearly anything.
fn rate(text: &str) -> Result<f64> {
    let lower = text.to_lowercase();
    ensure!(!is_in_bits(text), "`{text}` is in bits; give bytes, such as 48 GB/s");
    let amount = lower.strip_suffix("/s").unwrap_or(&lower);
    let bytes =
        size(amount).ok().with_context(|| format!("`{text}` is not a rate, such as 48 GB/s"))?;
    // Taken as bytes a second, a bare 48 would pass anything.
    ensure!(bytes >= 1_000_000, "`{text}` is under 1 MB/s; give its unit, such as 48 GB/s");
    Ok(bytes as f64)
}

pub fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(&text.to_lowercase())
        .ok()
        .with_context(|| format!("`{text}` is not a time with its unit, such as 30s or 1500ns"))
}

/// The amount in a text such as `up to 14s`.
pub fn upper_bound(text: &str) -> Option<&str> {
    let (words, amount) = text.trim().split_at_checked("up to".len())?;
    words.eq_ignore_ascii_case("up to").then(|| amount.trim())
}

/// `75%` or `0.75`.
pub fn share(text: &str) -> Result<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .with_context(|| format!("`{text}` is not a share from 0% to 100%"))
}

pub fn count(text: &str, least: u32, most: u32) -> Result<u32> {
    text.parse()
        .ok()
        .filter(|count| (least..=most).contains(count))
        .with_context(|| format!("`{text}` is not a whole number from {least} to {most}"))
}

pub fn switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => bail!("`{text}` is neither true nor false"),
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for text in ["48 GB/s", "48GB/S", "48 gb/s", "48e9", "48000 MB/s", "48000000000"] {
            assert_eq!(BytesPerSecond.parse(text).unwrap(), 48e9, "{text}");
        }
        assert_eq!(Seconds.parse("1.5 us").unwrap(), 1.5e-6);
        assert_eq!(Bytes.parse("2 GiB").unwrap(), 2_147_483_648.0);
        assert_eq!(Flops.parse("600 TFLOP/s").unwrap(), 6e14);
        assert_eq!(Hertz.parse("1.2 GHz").unwrap(), 1.2e9);
        assert_eq!(Ratio.parse("75 %").unwrap(), 0.75);
    }

    #[test]
    fn a_ports_rate_is_read_in_bits_or_in_bytes() {
        for text in ["400 Gb/s", "400Gbps", "400 gbps", "400 Gbit/s", "400 Gb/sec", "50 GB/s"] {
            assert_eq!(super::port_rate(text).unwrap(), 50e9, "{text}");
            assert_eq!(BitsPerSecond.parse(text).unwrap(), 400e9, "{text}");
        }
        for text in ["400", "400 b/s", "Gb/s", "-400 Gb/s"] {
            assert!(
                super::port_rate(text).is_err() && BitsPerSecond.parse(text).is_err(),
                "{text}"
            );
        }
    }

    #[test]
    fn a_value_that_could_void_a_limit_is_refused() {
        for text in ["48", "400 Gb/s", "400 Gbps", "48,5 GB/s", "-1 GB/s", "nan", ""] {
            assert!(BytesPerSecond.parse(text).is_err(), "{text}");
        }
        assert!(Seconds.parse("1500").is_err() && Flops.parse("600").is_err());
        assert!(Ratio.parse("75").is_err() && Ratio.parse("nan").is_err());
    }

    #[test]
    fn values_are_shown_to_three_figures() {
        assert_eq!(BytesPerSecond.show(5.123e10), "51.2 GB/s");
        assert_eq!(BytesPerSecond.show(3.3e12), "3300 GB/s");
        assert_eq!(Seconds.show(1.229e-6), "1229 ns");
        assert_eq!(Seconds.show(9.2e-6), "9.20 us");
    }
}
