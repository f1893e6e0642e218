//! Temperatures under load, which a reading after the load would miss.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rackqual_shared::wire::{Failure, Name, Observation};

use super::{Reporter, Result};
use crate::card::Card;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Thermometer<'a> {
    card: &'a Card,
    last: Instant,
    highest: BTreeMap<Name, f64>,
}

impl<'a> Thermometer<'a> {
    pub fn new(card: &'a Card) -> Self {
        Self { card, last: Instant::now(), highest: BTreeMap::new() }
    }

    /// Reports each new high, by whole degrees, and ends the load at a critical one.
    pub fn watch(&mut self, reporter: &mut Reporter) -> Result<()> {
        if self.last.elapsed() < INTERVAL {
            return Ok(());
        }
        self.last = Instant::now();
        for reading in self.card.temperatures() {
            let critical = reading.critical.is_some_and(|critical| reading.celsius >= critical);
            let highest = self.highest.entry(reading.sensor.clone()).or_insert(f64::MIN);
            if critical || reading.celsius >= *highest + 1.0 {
                *highest = reading.celsius;
                reporter.observe(Observation::Temperature(reading))?;
            }
            if critical {
                return Err(Failure::software("the load was stopped to let the card cool"));
            }
        }
        Ok(())
    }
}
