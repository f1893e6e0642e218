//! A node's figures, packed small. The page unpacks only the node that is being looked at.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::sync::LazyLock;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use rackqual_checks::catalogue;
use rackqual_model::journal::Point;
use rackqual_model::metric::Axis;
use rackqual_model::results::{Asset, CheckResult, JudgedMetric, Layer, MetricStatus, NodeReport};
use serde::Serialize;

/// A map needs only a shade for each of its cells.
const SHADES: &[u8; 16] = b"0123456789abcdef";
/// More SMs or units than any device has.
const MOST_CELLS: usize = 4096;

#[derive(Serialize)]
struct Detail<'a> {
    about: Vec<(&'static str, String)>,
    settings: Vec<(&'a str, &'a str)>,
    /// What could not be known, and of which parts.
    gaps: Vec<(String, BTreeSet<&'a str>)>,
    parts: Vec<Asset<'a>>,
    results: Vec<Outcome<'a>>,
}

/// Like is kept beside like, which compresses better than a record for each metric.
#[derive(Serialize)]
struct Outcome<'a> {
    check: &'static str,
    device: &'a str,
    skipped: Option<&'a str>,
    /// Each one's place among all of the catalogue's.
    metrics: Vec<usize>,
    limits: Vec<Option<(f32, Layer)>>,
    missed: Vec<usize>,
    values: Vec<f32>,
    series: Vec<(usize, Series)>,
    /// Seconds, FLOP/s, degrees, watts and hertz, and the seconds since the run's start.
    timeline: Vec<[Option<f32>; 6]>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Series {
    Points(Vec<u64>, Vec<f32>),
    /// From the least to the most, with a space where there is no figure.
    Shades(f32, f32, String),
}

/// To four digits, which is one more than the page shows.
#[expect(clippy::cast_possible_truncation, reason = "four digits fit")]
fn short(value: f64) -> f32 {
    let scale = 10f64.powi(3i32.saturating_sub(value.abs().log10().floor() as i32));
    (if scale.is_normal() { (value * scale).round() / scale } else { value }) as f32
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a share of 16")]
fn series(metric: &JudgedMetric) -> Option<Series> {
    let series = metric.series.as_ref()?;
    let values = series.points.iter().map(|&(_, value)| value);
    if !matches!(series.by, Axis::Units(_)) {
        let places = series.points.iter().map(|&(at, _)| at).collect();
        return Some(Series::Points(places, values.map(short).collect()));
    }
    let (least, most) = (values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
    let mut shades = String::new();
    for &(at, value) in series.points.iter().filter(|&&(at, _)| at < MOST_CELLS as u64) {
        let shade = ((value - least) / (most - least) * (SHADES.len() - 1) as f64).round() as usize;
        shades.extend(std::iter::repeat_n(' ', (at as usize).saturating_sub(shades.len())));
        shades.push(SHADES[shade.min(SHADES.len() - 1)].into());
    }
    Some(Series::Shades(short(least), short(most), shades))
}

#[expect(clippy::cast_possible_truncation, reason = "a quarter of a second in 60 days will do")]
fn since(start: SystemTime, time: f64) -> Option<f32> {
    let seconds = time - start.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64();
    Some(((seconds * 100.0).round() / 100.0) as f32)
}

fn outcome(result: &CheckResult, start: Option<SystemTime>) -> Outcome<'_> {
    static PLACES: LazyLock<HashMap<(&str, &str), usize>> = LazyLock::new(|| {
        let each = catalogue()
            .checks
            .iter()
            .flat_map(|check| check.metrics.iter().map(|it| (check.id, &*it.name)));
        each.zip(0..).collect()
    });
    let (places, metrics): (Vec<usize>, Vec<&JudgedMetric>) = result
        .metrics
        .iter()
        .filter_map(|metric| Some((*PLACES.get(&(result.check, metric.name))?, metric)))
        .unzip();
    let placed = || places.iter().copied().zip(&metrics);
    let limit =
        |metric: &&JudgedMetric| metric.limit.as_ref().map(|it| (short(it.value), it.layer));
    let point = |point: &Point| {
        let [seconds, flops, celsius, watts, hertz] =
            [Some(point.seconds), Some(point.flops), point.celsius, point.watts, point.hertz]
                .map(|value| value.map(short));
        [
            seconds,
            flops,
            celsius,
            watts,
            hertz,
            start.zip(point.time).and_then(|it| since(it.0, it.1)),
        ]
    };
    Outcome {
        check: result.check,
        device: &result.device,
        skipped: result.reason.as_deref(),
        limits: metrics.iter().map(limit).collect(),
        missed: placed()
            .filter(|(_, it)| it.status == MetricStatus::Missed)
            .map(|it| it.0)
            .collect(),
        values: metrics.iter().map(|metric| short(metric.value)).collect(),
        series: placed().filter_map(|(place, metric)| Some((place, series(metric)?))).collect(),
        timeline: result.timeline.iter().map(point).collect(),
        metrics: places,
    }
}

/// JSON, in zlib, in Base64.
pub fn pack(node: &NodeReport, results: &[CheckResult]) -> String {
    let mut about = match &node.imported {
        Some(source) => vec![("Imported from", source.clone())],
        None => vec![
            ("Profile", node.profile.to_string()),
            ("Seed", node.seed.to_string()),
            ("Took", format!("{:.1} s", node.seconds)),
        ],
    };
    let driver = node.host.iter().filter_map(|host| host.driver_version.as_ref());
    about.extend(driver.map(|version| ("Driver", version.to_string())));
    let settings = node.overrides.iter().map(|set| (&*set.key, &*set.value)).collect();
    let mut gaps: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    gaps.extend(node.unavailable.iter().map(|what| (what.clone(), BTreeSet::new())));
    for (gap, result) in results.iter().filter_map(|it| Some((it.status.and(it.gap())?, it))) {
        gaps.entry(gap).or_default().insert(&result.device);
    }
    let start = node.start();
    let mut results: Vec<Outcome> = results.iter().map(|it| outcome(it, start)).collect();
    results.sort_by_key(|result| {
        catalogue().checks.iter().position(|check| check.id == result.check).unwrap_or(usize::MAX)
    });
    let detail = Detail {
        about,
        settings,
        gaps: gaps.into_iter().collect(),
        parts: node.assets().collect(),
        results,
    };
    let squeeze = || {
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::new(2));
        zlib.write_all(&serde_json::to_vec(&detail)?)?;
        zlib.finish()
    };
    // Memory takes every write.
    BASE64_STANDARD.encode(squeeze().unwrap_or_default())
}
