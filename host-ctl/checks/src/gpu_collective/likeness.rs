//! Which pairs of GPUs can be held to each other's rates.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use rackqual_judge::Judge;
use rackqual_model::machine::Via;
use rackqual_model::pairs::{Pair, pair};

use super::floors::Links;
use crate::gpu_peer_copy;

/// A hidden path whose copies reach this share of another's is taken to be no longer.
const LIKE_COPIES: f64 = 0.95;

pub struct Likeness<'a> {
    judge: &'a Judge<'a>,
    copies: OnceCell<BTreeMap<Pair, f64>>,
}

impl<'a> Likeness<'a> {
    pub fn new(judge: &'a Judge<'a>) -> Self {
        Self { judge, copies: OnceCell::new() }
    }

    /// Whether `own` should do as well as `other`, which has the same links. Where a virtual machine
    /// hides the paths, it takes copies to show that the other's is no shorter.
    pub fn should_match(&self, links: Links, own: &[u16], other: &[u16]) -> bool {
        let rates = || self.copy_rate(own).zip(self.copy_rate(other));
        links.via != Via::Unknown || rates().is_some_and(|(own, other)| own >= other * LIKE_COPIES)
    }

    /// Whether this pair's path is known, or its copies have been measured.
    pub fn is_comparable(&self, pair: &[u16]) -> bool {
        Links::of(self.judge, pair).via != Via::Unknown || self.copy_rate(pair).is_some()
    }

    fn copy_rate(&self, gpus: &[u16]) -> Option<f64> {
        let &[a, b] = gpus else { return None };
        let copies = self.copies.get_or_init(|| gpu_peer_copy::slowest_copies(self.judge));
        copies.get(&pair(a, b)).copied()
    }
}
