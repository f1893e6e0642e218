//! What NVML and the kernel's files say of a node's GPUs. None of it makes a context, and what
//! cannot be read is left out. The same readers serve real, recorded and simulated nodes.

mod amdgpu;
mod build;
mod conditions;
mod discovery;
mod health;
mod library;
mod links;
pub mod recording;
mod table;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

pub use amdgpu::Amdgpu;
pub use discovery::Listing;
pub use nvml_wrapper_sys::bindings::field_id;
use rackqual_shared::linux::sysfs::Sysfs;
pub use table::{Answer, Function, Refusal, Table};

use self::library::Library;

#[derive(Clone)]
pub struct Management {
    pub table: Arc<dyn Table>,
    /// It holds `sys`, `proc` and `dev`.
    pub root: PathBuf,
}

/// One GPU's entries in the table.
#[derive(Clone, Copy)]
struct Managed<'a> {
    table: &'a dyn Table,
    address: &'a str,
}

impl Management {
    /// This machine's. The first call starts NVML, which may be slow.
    pub fn real() -> &'static Self {
        static REAL: LazyLock<Management> = LazyLock::new(|| Management {
            table: match (!crate::installed::is_amd()).then(Library::load) {
                None => Arc::new(Amdgpu::new("/".as_ref())),
                Some(Ok(library)) => Arc::new(library),
                Some(Err(refusal)) => Arc::new(refusal),
            },
            root: "/".into(),
        });
        &REAL
    }

    pub fn is_amd(&self) -> bool {
        self.table.amdgpu().is_some()
    }

    /// `None` unless the GPUs are AMD's.
    fn card<'a>(&'a self, address: &'a str) -> Option<amdgpu::Card<'a>> {
        Some(self.table.amdgpu()?.card(address))
    }

    fn sysfs(&self) -> Sysfs {
        Sysfs(self.root.join("sys"))
    }

    fn gpu<'a>(&'a self, address: &'a str) -> Managed<'a> {
        Managed { table: &*self.table, address }
    }

    fn of_system(&self, function: Function) -> Answer {
        self.table.call("", function)
    }
}

impl Managed<'_> {
    fn ask(self, function: Function) -> Answer {
        self.table.call(self.address, function)
    }

    fn number(self, function: Function) -> Option<u64> {
        self.ask(function).number()
    }

    fn field(self, id: u32) -> Answer {
        self.ask(Function::FieldValue(id, 0))
    }

    /// A sensor's reading, if it is from 1 to `most`.
    fn sane(self, function: Function, most: u16) -> Option<u16> {
        u16::try_from(self.number(function)?).ok().filter(|value| (1..=most).contains(value))
    }

    fn watts(self, function: Function) -> Option<u16> {
        let watts = self.number(function)?.saturating_add(500) / 1000;
        u16::try_from(watts).ok().filter(|watts| (1..=10_000).contains(watts))
    }
}
