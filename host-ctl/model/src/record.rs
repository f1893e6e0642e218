//! A job's work and its observations, as values that any check can define.
//!
//! A check declares a `Kind` for each. The journal stores a record as JSON under the kind's name, and
//! the wire carries it in an envelope, so neither has a list of kinds to keep up.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rackqual_shared::wire::Sign;
use rackqual_shared::wire::task::Envelope;
use serde::de::DeserializeOwned;
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

/// Once released, a kind's layout never changes, since journals hold it. A new layout takes a new name.
const VERSION: u16 = 1;

/// What an observation says against the hardware, whatever the limits are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No other part can have caused it.
    OfThePart,
    /// The part at the other end, or the link between them, may have.
    OnAPath,
}

/// A kind of work or of observation, whose value is a `T`. Declare each as a `static`.
pub struct Kind<T> {
    pub name: &'static str,
    fault: fn(&T) -> Option<Fault>,
    metric: fn(&T) -> Option<&str>,
    signs: fn(&T) -> Vec<Sign>,
    is_reading: bool,
    predecessor: Option<&'static str>,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Kind<T> {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            fault: |_| None,
            metric: |_| None,
            signs: |_| Vec::new(),
            is_reading: false,
            predecessor: None,
        }
    }

    /// For an observation that can show a fault. Such a job is never forgotten or run again.
    pub const fn showing(self, fault: fn(&T) -> Option<Fault>) -> Self {
        Self { fault, ..self }
    }

    /// For an observation that gives figures of a metric, which its check must then have.
    pub const fn of_metric(self, metric: fn(&T) -> Option<&str>) -> Self {
        Self { metric, ..self }
    }

    /// For an observation of counters or of parts, which are then followed from reading to reading.
    pub const fn with_signs(self, signs: fn(&T) -> Vec<Sign>) -> Self {
        Self { signs, ..self }
    }

    /// For work that only reads counters. It is done afresh when a run is resumed.
    pub const fn only_reads(self) -> Self {
        Self { is_reading: true, ..self }
    }

    /// For work that takes the place of an older kind. A resumed run that has had that work is not given this.
    pub const fn succeeding<U>(self, older: &'static Kind<U>) -> Self {
        Self { predecessor: Some(older.name), ..self }
    }

    pub fn with(&'static self, value: T) -> Record {
        Record { schema: self, value: Arc::new(value) }
    }
}

/// A `Kind` without its type, for code that handles every kind alike.
pub trait Schema: Sync {
    fn name(&self) -> &'static str;
    fn read_json(&'static self, json: &str) -> Result<Record>;
    fn unpack(&'static self, envelope: &Envelope) -> Result<Record>;
    fn write_json(&self, value: &dyn Any) -> Result<Box<RawValue>>;
    fn pack(&self, value: &dyn Any) -> Result<Envelope>;
    fn fault(&self, value: &dyn Any) -> Option<Fault>;
    fn metric<'a>(&self, value: &'a dyn Any) -> Option<&'a str>;
    fn signs(&self, value: &dyn Any) -> Vec<Sign>;
    fn is_reading(&self) -> bool;
    fn predecessor(&self) -> Option<&'static str>;
}

fn typed<T: 'static>(value: &dyn Any) -> Result<&T> {
    value.downcast_ref().context("a record holds another kind's value")
}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Schema for Kind<T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn read_json(&'static self, json: &str) -> Result<Record> {
        Ok(self.with(serde_json::from_str(json)?))
    }

    fn unpack(&'static self, envelope: &Envelope) -> Result<Record> {
        let version = envelope.version;
        ensure!(version == VERSION, "this rackqual does not know version {version} of it");
        Ok(self.with(envelope.unpack()?))
    }

    fn write_json(&self, value: &dyn Any) -> Result<Box<RawValue>> {
        Ok(to_raw_value(typed::<T>(value)?)?)
    }

    fn pack(&self, value: &dyn Any) -> Result<Envelope> {
        Ok(Envelope::pack(self.name, VERSION, typed::<T>(value)?)?)
    }

    fn fault(&self, value: &dyn Any) -> Option<Fault> {
        (self.fault)(value.downcast_ref()?)
    }

    fn metric<'a>(&self, value: &'a dyn Any) -> Option<&'a str> {
        (self.metric)(value.downcast_ref()?)
    }

    fn signs(&self, value: &dyn Any) -> Vec<Sign> {
        value.downcast_ref().map(self.signs).unwrap_or_default()
    }

    fn is_reading(&self) -> bool {
        self.is_reading
    }

    fn predecessor(&self) -> Option<&'static str> {
        self.predecessor
    }
}

#[derive(Clone)]
pub struct Record {
    schema: &'static dyn Schema,
    value: Arc<dyn Any + Send + Sync>,
}

impl Record {
    pub fn name(&self) -> &'static str {
        self.schema.name()
    }

    pub fn is<T>(&self, kind: &'static Kind<T>) -> bool {
        std::ptr::addr_eq(self.schema, kind)
    }

    /// Its value, if it is of this kind.
    pub fn get<T>(&self, kind: &'static Kind<T>) -> Option<&T> {
        self.is(kind).then(|| self.value.downcast_ref())?
    }

    pub fn fault(&self) -> Option<Fault> {
        self.schema.fault(&*self.value)
    }

    /// The metric that it gives figures of.
    pub fn metric(&self) -> Option<&str> {
        self.schema.metric(&*self.value)
    }

    pub fn signs(&self) -> Vec<Sign> {
        self.schema.signs(&*self.value)
    }

    pub fn is_reading(&self) -> bool {
        self.schema.is_reading()
    }

    /// Whether this is the same work as was `done`, in the same layout or in a newer one.
    pub fn repeats(&self, done: &Self) -> bool {
        self.name() == done.name() || self.schema.predecessor() == Some(done.name())
    }

    pub fn pack(&self) -> Result<Envelope> {
        self.schema.pack(&*self.value).with_context(|| format!("cannot send `{}`", self.name()))
    }

    /// Whether a journal that held it could be read back. JSON has no NaN.
    pub fn survives_json(&self) -> bool {
        let json = self.schema.write_json(&*self.value);
        json.and_then(|json| self.schema.read_json(json.get())).is_ok()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// As `{"name": value}`, or as `"name"` alone for a kind that has no value.
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.schema.write_json(&*self.value).map_err(S::Error::custom)?;
        if json.get() == "null" {
            return serializer.serialize_str(self.name());
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(self.name(), &json)?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static HEAT: Kind<f64> =
        Kind::new("heat").showing(|&celsius| (celsius > 90.0).then_some(Fault::OfThePart));
    static COLD: Kind<f64> = Kind::new("cold");
    static IDLE: Kind<()> = Kind::new("idle");

    #[test]
    fn a_record_gives_its_value_only_to_its_own_kind() {
        let record = HEAT.with(95.0);
        assert_eq!((record.get(&HEAT), record.get(&COLD)), (Some(&95.0), None));
        assert_eq!((record.fault(), HEAT.with(60.0).fault()), (Some(Fault::OfThePart), None));
    }

    #[test]
    fn work_repeats_its_own_kind_and_the_one_that_it_succeeds() {
        static TIMED_IDLE: Kind<f64> = Kind::new("timed_idle").succeeding(&IDLE);
        let done = [TIMED_IDLE.with(2.0), IDLE.with(()), COLD.with(1.0)];
        assert_eq!(done.map(|it| TIMED_IDLE.with(1.0).repeats(&it)), [true, true, false]);
    }

    #[test]
    fn json_and_envelopes_carry_it_whole() {
        let json = serde_json::to_string(&[HEAT.with(95.0), IDLE.with(())]).unwrap();
        assert_eq!(json, r#"[{"heat":95.0},"idle"]"#);
        let envelope = HEAT.with(95.0).pack().unwrap();
        assert_eq!(HEAT.unpack(&envelope).unwrap().get(&HEAT), Some(&95.0));
        assert!(HEAT.unpack(&Envelope { version: 2, ..envelope }).is_err());
        assert!(HEAT.with(95.0).survives_json() && !HEAT.with(f64::NAN).survives_json());
    }
}
