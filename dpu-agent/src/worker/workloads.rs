//! The table of workloads that an agent runs. A new workload is one row of it.

use rackqual_host::{Named, chassis, cpu, disk, memory};
use rackqual_shared::wire::agent::{MOST_WORKLOADS, Reason, Refusal, Workload};
use rackqual_shared::wire::net::AtGid;
use rackqual_shared::wire::task::{Envelope, Task};
use rackqual_shared::wire::{Failure, List, Work, clip};
use serde::de::DeserializeOwned;

use super::{Platform, Reporter, Result, arm, dpa, net, on_card, vet};

const TABLE: &[Row] = &[
    Row {
        name: "dpu_signals",
        version: 1,
        label: "signals",
        code: &Typed { vet: vet::anything, run: on_card::signals },
    },
    Row {
        name: "arm_memory",
        version: 1,
        label: "arm-memory",
        code: &Typed { vet: vet::arm_memory, run: on_card::memory },
    },
    Row {
        name: "dpa_copy",
        version: 1,
        label: "dpa.copy",
        code: &Typed {
            vet: vet::dpa,
            run: |platform, job, seed, reporter| {
                on_card::dpa(platform, job, dpa::COPY, seed, reporter)
            },
        },
    },
    Row {
        name: "dpa_compute",
        version: 1,
        label: "dpa.compute",
        code: &Typed {
            vet: vet::dpa,
            run: |platform, job, seed, reporter| {
                on_card::dpa(platform, job, dpa::COMPUTE, seed, reporter)
            },
        },
    },
    Row {
        name: "send",
        version: 1,
        label: "net.send",
        code: &Typed { vet: vet::send, run: net::send },
    },
    Row {
        name: "receive",
        version: 1,
        label: "net.send's receiver",
        code: &Typed { vet: vet::receive, run: net::receive },
    },
    Row {
        name: "writes",
        version: 1,
        label: "net.message-rate",
        code: &Typed {
            vet: vet::writes,
            run: |platform, job, seed, reporter| net::write(platform, job, None, seed, reporter),
        },
    },
    Row {
        name: "writes_at_gid",
        version: 1,
        label: "net.message-rate",
        code: &Typed {
            vet: |job: &AtGid<_>| vet::writes(&job.work),
            run: |platform, job, seed, reporter| {
                net::write(platform, &job.work, Some(job.gid_index), seed, reporter)
            },
        },
    },
    Row {
        name: "write_target",
        version: 1,
        label: "net.message-rate's target",
        code: &Typed {
            vet: vet::anything,
            run: |platform, port, seed, reporter| net::target(platform, port, None, seed, reporter),
        },
    },
    Row {
        name: "write_target_at_gid",
        version: 1,
        label: "net.message-rate's target",
        code: &Typed {
            vet: vet::anything,
            run: |platform, job: &AtGid<_>, seed, reporter| {
                net::target(platform, &job.work, Some(job.gid_index), seed, reporter)
            },
        },
    },
    Row {
        name: cpu::Test::NAME,
        version: 1,
        label: "host.cpu",
        code: &Typed {
            vet: vet::cpus,
            run: |platform, job, seed, reporter| arm::run(cpu::test, platform, job, seed, reporter),
        },
    },
    Row {
        name: disk::Test::NAME,
        version: 1,
        label: "host.disk",
        code: &Typed {
            vet: vet::disks,
            run: |platform, job, seed, reporter| {
                arm::run(disk::test, platform, job, seed, reporter)
            },
        },
    },
    Row {
        name: disk::Reading::NAME,
        version: 1,
        label: "disks",
        code: &Typed {
            vet: vet::anything,
            run: |platform, job, seed, reporter| {
                arm::run(disk::read, platform, job, seed, reporter)
            },
        },
    },
    Row {
        name: memory::Reading::NAME,
        version: 1,
        label: "dimms",
        code: &Typed {
            vet: vet::anything,
            run: |platform, job, seed, reporter| {
                arm::run(memory::read, platform, job, seed, reporter)
            },
        },
    },
    Row {
        name: chassis::Reading::NAME,
        version: 1,
        label: "host.chassis",
        code: &Typed {
            vet: vet::chassis,
            run: |platform, job, seed, reporter| {
                arm::run(chassis::read, platform, job, seed, reporter)
            },
        },
    },
];

const _: () = assert!(TABLE.len() <= MOST_WORKLOADS);

struct Row {
    /// Of the envelope that holds its parameters.
    name: &'static str,
    version: u16,
    /// What the agent's log and its recent steps call it.
    label: &'static str,
    code: &'static dyn Code,
}

/// A workload's functions, over parameters of type `P`.
struct Typed<P> {
    /// Called by the serving process, before it starts a worker.
    vet: fn(&P) -> vet::Result,
    /// Called by the worker, with the task's seed.
    run: fn(&Platform, &P, u64, &mut Reporter) -> Result<()>,
}

/// Hides `Typed`'s parameter type, so that all workloads fit in one table.
trait Code {
    fn vet(&self, work: &Envelope) -> vet::Result;

    fn run(&self, platform: &Platform, task: &Task, reporter: &mut Reporter) -> Result<()>;
}

impl<P: DeserializeOwned> Code for Typed<P> {
    fn vet(&self, work: &Envelope) -> vet::Result {
        (self.vet)(&work.unpack().map_err(|error| Reason::BAD_FRAME.because(error))?)
    }

    fn run(&self, platform: &Platform, task: &Task, reporter: &mut Reporter) -> Result<()> {
        (self.run)(platform, &task.work.unpack().map_err(Failure::software)?, task.seed, reporter)
    }
}

fn find(work: &Envelope) -> vet::Result<&'static Row> {
    let row = TABLE.iter().find(|row| work.name == row.name && work.version == row.version);
    row.ok_or_else(|| Reason::UNSUPPORTED.because("an agent does not run this work"))
}

pub fn list() -> List<Workload, MOST_WORKLOADS> {
    TABLE.iter().map(|row| Workload { name: clip(row.name), version: row.version }).collect()
}

/// The workloads that revision 1 can name, as a `Hello` gives them.
pub fn hello_bits() -> u64 {
    TABLE.iter().filter_map(|row| Work::bit_of(row.name, row.version)).fold(0, |all, bit| all | bit)
}

/// Gives the workload's label, if the agent can run it as asked.
pub fn vet(work: &Envelope) -> std::result::Result<&'static str, Refusal> {
    let row = find(work)?;
    row.code.vet(work).map(|()| row.label)
}

pub fn run(platform: &Platform, task: &Task, reporter: &mut Reporter) -> Result<()> {
    find(&task.work).map_err(Failure::software)?.code.run(platform, task, reporter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revision_1_is_offered_what_the_first_release_offered() {
        assert_eq!(hello_bits(), 0xf3c0);
    }

    #[test]
    fn no_two_rows_have_the_same_name_and_version() {
        let all = list();
        assert!(all.iter().enumerate().all(|(index, one)| !all[..index].contains(one)));
    }

    #[test]
    fn another_name_version_or_body_is_refused() {
        let refusal = |work| vet(&work).unwrap_err().code;
        let good = Envelope::from(&Work::DpuSignals);
        assert_eq!(vet(&good), Ok("signals"));
        assert_eq!(refusal(Envelope { version: 2, ..good.clone() }), Reason::UNSUPPORTED);
        assert_eq!(refusal(Envelope { name: clip("other"), ..good.clone() }), Reason::UNSUPPORTED);
        assert_eq!(refusal(Envelope { body: [0].into(), ..good }), Reason::BAD_FRAME);
    }
}
