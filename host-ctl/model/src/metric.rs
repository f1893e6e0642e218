//! A figure that a check reports, with the rule that gives its limit.

use serde::{Serialize, Serializer};

use crate::catalogue::Subject;
use crate::codes::{Code, Effect};
use crate::machine::Capability;
use crate::units::Unit;

pub struct Metric {
    pub name: String,
    pub unit: Unit,
    pub meaning: String,
    pub rule: Rule,
    pub presence: Presence,
    /// What its series, if it has one, runs over.
    pub axis: Option<Axis>,
}

/// Floors are shares of a peak that is derived from the hardware.
#[derive(Clone, Copy)]
pub enum Rule {
    Unjudged,
    /// When `contended`, the floor is split between the GPUs that share the path to host memory.
    Link {
        floor: f64,
        contended: bool,
    },
    /// A copy's figure is payload, and each byte of it crosses the memory's pins twice.
    Memory {
        floor: Option<f64>,
        payload: bool,
    },
    /// Below this, too little was tested to say anything.
    Coverage {
        floor: f64,
        shortfall: Code,
    },
    /// Each execution unit against the faster of those that did the same work.
    Siblings {
        floor: f64,
    },
    /// A counter, and what it means when it rises.
    NoRise(Code),
    /// A count, of which a few are normal.
    AtMost {
        most: f64,
        excess: Code,
    },
    /// A share that the check works out, and what it means when that is low.
    AtLeast {
        least: f64,
        shortfall: Code,
    },
    /// A share of the best of the node's other GPUs. The model or the check may add a floor.
    Peers {
        floor: f64,
        shortfall: Code,
    },
    /// The best sample on a host link, as a share of its peak. Like links give a second limit.
    BestOfLink {
        floor: f64,
    },
    /// The end of a load against its first warm window.
    Kept {
        floor: f64,
    },
    /// Shown against the port's line rate. What is within reach depends on frames and back end.
    Line,
    /// The check takes a floor from a published figure, for the hardware that the figure covers.
    Published {
        shortfall: Code,
    },
    /// Between GPUs. The floor is for NVLink; like paths give the tight limit.
    Path {
        floor: f64,
    },
}

impl Rule {
    pub fn describe(self) -> String {
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        match self {
            Self::Unjudged | Self::Memory { floor: None, .. } => "unjudged".into(),
            Self::Line | Self::Published { .. } => "a floor from published rates".into(),
            Self::Link { floor, contended: false } => format!("{} of the link", percent(floor)),
            Self::Link { floor, contended: true } => {
                format!("{} of the link, shared", percent(floor))
            }
            Self::Memory { floor: Some(floor), .. } => {
                format!("{} of the pin rate, and peers", percent(floor))
            }
            Self::Path { floor } => format!("{} of NVLink, and like paths", percent(floor)),
            Self::Coverage { floor, .. } => format!("{}, or inconclusive", percent(floor)),
            Self::Siblings { floor } | Self::Kept { floor } => percent(floor),
            Self::Peers { floor, shortfall } if shortfall.effect() == Effect::Warn => {
                format!("{} of the best peer, or warn", percent(floor))
            }
            Self::Peers { floor, .. } => format!("{} of the best peer", percent(floor)),
            Self::BestOfLink { floor } => format!("{} of the link, and peers", percent(floor)),
            Self::AtMost { most, excess } => format!("{most}, or {}", excess.effect().name()),
            Self::AtLeast { least, shortfall } => {
                format!("{}, or {}", percent(least), shortfall.effect().name())
            }
            Self::NoRise(code) => format!("none, or {}", code.effect().name()),
        }
    }
}

/// When a check must give a metric in order to pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Always,
    With(Capability),
    On(Subject),
    IfAvailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Bytes,
    /// The other GPU's index, or its rank.
    Peer,
    /// Numbered units within the part, whose labels begin with this: `sm` for `sm41`.
    Units(&'static str),
}

impl Axis {
    pub const SM: Self = Self::Units("sm");
    pub const EU: Self = Self::Units("eu");

    pub fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::Peer => "peer",
            Self::Units(name) => name,
        }
    }
}

impl Serialize for Axis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

pub fn metric(
    name: impl Into<String>,
    unit: Unit,
    rule: Rule,
    meaning: impl Into<String>,
) -> Metric {
    let (name, meaning) = (name.into(), meaning.into());
    Metric { name, unit, meaning, rule, presence: Presence::Always, axis: None }
}

pub fn if_available(metric: Metric) -> Metric {
    Metric { presence: Presence::IfAvailable, ..metric }
}

pub fn percentiles(name: &str, what: &str) -> [Metric; 2] {
    [(50, "Median"), (99, "99th percentile")].map(|(percent, word)| {
        metric(
            format!("{name}_p{percent}"),
            Unit::Seconds,
            Rule::Unjudged,
            format!("{word} of {what}"),
        )
    })
}
