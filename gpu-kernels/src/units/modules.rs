//! The PTX of the unit tests. A module has the kernels that are new to its architecture.

use rackqual_shared::wire::GpuInfo;

use super::UnitTest;

pub struct Module {
    pub ptx: &'static str,
    /// The oldest version of CUDA whose driver can read it.
    pub cuda: u32,
    pub suits: fn(&GpuInfo) -> bool,
}

pub static MODULES: [Module; 5] = [
    Module { ptx: include_str!("../../ptx/units_70.ptx"), cuda: 12_000, suits: |_| true },
    Module { ptx: include_str!("../../ptx/units_80.ptx"), cuda: 12_000, suits: GpuInfo::has_bf16 },
    Module { ptx: include_str!("../../ptx/units_90.ptx"), cuda: 12_000, suits: GpuInfo::has_tma },
    Module {
        ptx: include_str!("../../ptx/units_90a.ptx"),
        cuda: 12_000,
        suits: GpuInfo::has_wgmma,
    },
    Module {
        ptx: include_str!("../../ptx/units_89.ptx"),
        cuda: 12_040,
        suits: |gpu| gpu.has_fp8() && !gpu.has_wgmma(),
    },
];

const ENTRY: &str = ".visible .entry ";

pub fn kernel_name(test: &UnitTest) -> String {
    test.name.replace('-', "_")
}

impl Module {
    /// What every kernel needs, and then the test's own kernel, if it is here.
    pub fn source_of(&self, test: &UnitTest) -> Option<(&'static str, &'static str)> {
        let own = &self.ptx[self.ptx.find(&format!("{ENTRY}{}(", kernel_name(test)))?..];
        let length = own[1..].find(ENTRY).map_or(own.len(), |next| next + 1);
        Some((&self.ptx[..self.ptx.find(ENTRY)?], &own[..length]))
    }
}
