//! Limits that a site sets in place of the derived ones.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Setting;
use crate::catalogue::{Catalogue, Scope, Spec, Subject};
use crate::metric::{Metric, Presence, Rule};
use crate::units::Unit;
use crate::{names, units};

/// By metric name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits(pub BTreeMap<String, LimitOverride>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitOverride {
    pub limit: Limit,
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Off,
    /// In the metric's base unit: a most for times, temperatures and errors, and a least for the rest.
    Value(f64),
    ShareOfPeak(f64),
}

impl Limits {
    pub fn set(&mut self, catalogue: &Catalogue, glob: &str, setting: &Setting) -> Result<()> {
        let checks = catalogue.checks.iter();
        let metrics: Vec<(&Spec, &Metric)> =
            checks.flat_map(|check| check.metrics.iter().map(move |it| (check, it))).collect();
        let all: Vec<&str> = metrics.iter().map(|(_, metric)| metric.name.as_str()).collect();
        for index in names::matches("metric", glob, &all)? {
            let (check, metric) = metrics[index];
            let limit = parse(check, metric, &setting.value)
                .with_context(|| format!("as a limit for {}", metric.name))?;
            self.0.insert(
                metric.name.clone(),
                LimitOverride { limit, source: setting.source.clone() },
            );
        }
        Ok(())
    }
}

fn parse(check: &Spec, metric: &Metric, text: &str) -> Result<Limit> {
    if ["off", "none", "false"].contains(&names::plain(text).as_str()) {
        return Ok(Limit::Off);
    }
    let is_of_a_nic = metric.presence == Presence::On(Subject::Nic);
    let is_a_ports_rate = metric.unit == Unit::BytesPerSecond
        && (is_of_a_nic || check.scope == Scope::Fabric || check.subjects == [Subject::Rail]);
    if text.ends_with('%') && metric.unit != Unit::Ratio {
        let has_a_peak = match metric.rule {
            Rule::Link { .. }
            | Rule::BestOfLink { .. }
            | Rule::Memory { .. }
            | Rule::Line
            | Rule::Path { .. } => true,
            Rule::Published { .. } => is_a_ports_rate,
            _ => is_a_ports_rate && is_of_a_nic,
        };
        ensure!(has_a_peak, "it has no peak to take `{text}` of");
        return units::share(text).map(Limit::ShareOfPeak);
    }
    if is_a_ports_rate { units::port_rate(text) } else { metric.unit.parse(text) }.map(Limit::Value)
}
