//! What rackqual knows: the machine, the jobs that are run on it, what they observe, the journal that
//! records it all, and the findings that come of it. Nothing here starts a process, opens a socket or
//! loads a driver, and nothing here knows any particular check.

#![forbid(unsafe_code)]

pub mod barrier;
pub mod baseline;
pub mod build;
pub mod catalogue;
pub mod codes;
pub mod fabric;
pub mod job;
pub mod journal;
pub mod kernel_log;
pub mod machine;
pub mod metric;
pub mod names;
pub mod observations;
pub mod output;
pub mod pairs;
pub mod plan;
pub mod record;
pub mod results;
pub mod stats;
pub mod stop;
pub mod tool_log;
pub mod units;
pub mod waiver;
