//! A slice of sustained load, and what came of it.

use rackqual_shared::wire::load::{Load, Vitals};

use crate::Span;

/// What a stress kernel keeps busy, in the order of stress.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Tensor,
    Fp32,
    Fp64,
    Hbm,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Tensor, Self::Fp32, Self::Fp64, Self::Hbm];
}

#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub load: Load,
    /// The longest that the slice may take. A device may take a shorter one.
    pub seconds: f64,
    pub pulse_seconds: f64,
    /// Holds the pattern `Random` of `key`, before and after.
    pub memory: Span,
    pub key: u64,
    /// Data goes to and fro between each one's first and last span, by way of the host's in the
    /// middle. It starts in the first, and ends in the last.
    pub relays: &'a [[Span; 3]],
    /// For the self-test: an SM, and what it adds to a sum.
    pub planted: Option<(u32, f32)>,
    /// A load of cuBLAS's is to come, so its library may be started meanwhile.
    pub cublas_follows: bool,
}

#[derive(Debug, Default)]
pub struct Loaded {
    pub seconds: f64,
    /// For each `Unit`: operations, or for HBM bytes. All of it was checked.
    pub work: [f64; 4],
    pub link_bytes: u64,
    /// How many SMs took part.
    pub sms: usize,
    pub wrong: Vec<Wrong>,
    pub vitals: Vitals,
    pub watts_limit: Option<u16>,
}

impl Loaded {
    /// Floating-point operations of every kind.
    pub fn operations(&self) -> f64 {
        self.work[..Unit::Hbm as usize].iter().sum()
    }
}

#[derive(Debug)]
pub struct Wrong {
    pub unit: Unit,
    pub sm: Option<u32>,
    pub count: u64,
    /// This and `observed` are of the first wrong result. For HBM, they count the wrong bits.
    pub expected: f64,
    pub observed: f64,
}
