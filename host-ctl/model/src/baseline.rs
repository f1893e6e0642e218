//! What good nodes measured, as limits for others of their kind. See docs/formats.md.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::catalogue::IMPORTED;
use crate::codes::Code;
use crate::journal::History;
use crate::metric::{Metric, Rule};
use crate::names;
use crate::results::Finding;
use crate::stats::Sorted;
use crate::units::Unit;

const FORMAT: u32 = 1;
const MOST_BYTES: u64 = 64 << 20;

/// Nodes whose figures can be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Kind {
    /// How many GPUs and DPUs of each model.
    pub hardware: BTreeMap<String, u32>,
    /// The profile and each parameter that was changed, or the tool that was imported.
    pub method: String,
    pub simulated: bool,
}

impl Kind {
    pub fn of(history: &History) -> Self {
        let dpus = || history.dpus.iter().filter_map(|dpu| Some(&dpu.contact.as_ref()?.info));
        let mut hardware: BTreeMap<String, u32> = BTreeMap::new();
        for model in
            history.gpus.iter().map(|gpu| &gpu.info.model).chain(dpus().map(|dpu| &dpu.model))
        {
            *hardware.entry(model.to_string()).or_default() += 1;
        }
        let plan = &history.header.plan;
        let changes =
            plan.overrides.iter().filter(|setting| !setting.is_limit() && !setting.is("deadline"));
        let spelt = changes.map(|setting| {
            (
                names::plain(&setting.key).replace("parameters.", ""),
                names::plain(&setting.value).replace('_', ""),
            )
        });
        let changes: BTreeMap<String, String> =
            spelt.filter(|(key, _)| !key.starts_with("expect.")).collect();
        let method = match history.jobs.first() {
            Some(job) if job.work.is(&IMPORTED) => {
                history.tool_log().map_or("nvbandwidth".into(), |log| log.method.clone())
            }
            _ => changes.iter().fold(plan.profile.to_string(), |method, (key, value)| {
                format!("{method} {key}={value}")
            }),
        };
        Self {
            hardware,
            method,
            simulated: history.header.simulated || dpus().any(|dpu| dpu.simulated),
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hardware.iter().try_for_each(|(model, count)| write!(f, "{count} x {model}, "))?;
        write!(f, "{}{}", self.method, if self.simulated { " (simulated)" } else { "" })
    }
}

/// By metric, and then by device, or by pair as `2:5`.
type Figures<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Serialize, Deserialize)]
pub struct Group {
    #[serde(flatten)]
    pub kind: Kind,
    pub nodes: usize,
    /// Each is the median of those nodes'.
    figures: Arc<Figures<f64>>,
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    rackqual_baseline: u32,
    pub groups: Vec<Group>,
}

/// The share of its baseline that a figure must reach, if it is steady enough to have one.
fn share(metric: &Metric) -> Option<f64> {
    match (metric.rule, metric.unit) {
        (Rule::Link { contended: true, .. } | Rule::Line, _) => None,
        (Rule::Memory { .. }, _) | (_, Unit::Flops) => Some(0.9),
        (Rule::Link { .. } | Rule::Path { .. }, _) => Some(0.85),
        (_, Unit::BytesPerSecond | Unit::PerSecond) => Some(0.7),
        _ => None,
    }
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            rackqual_baseline: u32,
        }
        let (name, mut text) = (path.display(), String::new());
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(text.len() as u64 <= MOST_BYTES, "{name} is over the limit of 64 MiB");
        let text = text.trim_start_matches('\u{feff}');
        let version = serde_json::from_str::<Version>(text)
            .with_context(|| format!("{name} is not a rackqual baseline"))?
            .rackqual_baseline;
        ensure!(
            version <= FORMAT,
            "{name} is a baseline of format {version}; this rackqual reads up to {FORMAT}"
        );
        serde_json::from_str(text).with_context(|| format!("{name} is damaged"))
    }

    /// Has the history judged against it.
    pub fn apply(&self, history: &mut History) {
        history.baseline = Some(self.part_for(history));
    }

    pub fn part_for(&self, history: &History) -> Reference {
        let kind = Kind::of(history);
        let figures =
            self.groups.iter().find(|group| group.kind == kind).map(|group| group.figures.clone());
        Reference { kind, figures }
    }
}

/// A baseline's part for one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    kind: Kind,
    figures: Option<Arc<Figures<f64>>>,
}

impl Reference {
    /// The share that must be reached, and of what.
    pub fn figure(&self, metric: &Metric, part: impl Display) -> Option<(f64, f64)> {
        share(metric).zip(self.figures.as_ref()?.get(&metric.name)?.get(&part.to_string()).copied())
    }

    pub fn shortcoming(&self) -> Option<Finding> {
        self.figures.is_none().then(|| {
            Finding::new(Code::NoBaseline, "node", format!("it has nothing for {}", self.kind))
        })
    }
}

/// The figures of good nodes, on their way to a baseline.
#[derive(Default)]
pub struct Draft(BTreeMap<Kind, (usize, Figures<Vec<f64>>)>);

impl Draft {
    /// Each of a node's figures comes with its metric and its part.
    pub fn add<'a>(
        &mut self,
        kind: Kind,
        node: impl IntoIterator<Item = (&'a Metric, String, f64)>,
    ) {
        let (nodes, figures) = self.0.entry(kind).or_default();
        *nodes += 1;
        for (metric, part, figure) in node {
            if share(metric).is_some() && figure > 0.0 {
                let parts = figures.entry(metric.name.clone()).or_default();
                parts.entry(part).or_default().push(figure);
            }
        }
    }

    pub fn finish(self) -> Baseline {
        let medians = |parts: BTreeMap<String, Vec<f64>>| {
            parts
                .into_iter()
                .filter_map(|(part, all)| Some((part, Sorted::new(all)?.median())))
                .collect()
        };
        let group = |(kind, (nodes, figures)): (Kind, (usize, Figures<Vec<f64>>))| Group {
            kind,
            nodes,
            figures: Arc::new(
                figures.into_iter().map(|(name, parts)| (name, medians(parts))).collect(),
            ),
        };
        Baseline {
            rackqual_baseline: FORMAT,
            groups: self
                .0
                .into_iter()
                .filter(|(_, (_, figures))| !figures.is_empty())
                .map(group)
                .collect(),
        }
    }
}
