//! The table of NVML's functions. The real library fills it, and so do amdgpu's files, a recording and the simulator.

use std::fmt;

use nvml_wrapper_sys::bindings as sys;
use serde::{Deserialize, Serialize};

/// Each is named after its function in nvml.h. Recordings hold these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    DriverVersion,
    CudaDriverVersion,
    Count,
    /// Gives the address of the GPU with this index.
    HandleByIndex(u32),
    /// Gives nothing, if the GPU is there.
    HandleByPciBusId,
    Name,
    Uuid,
    Serial,
    VbiosVersion,
    InforomImageVersion,
    BoardPartNumber,
    GspFirmwareVersion,
    /// Whether it is on, and whether it is by default.
    GspFirmwareMode,
    PersistenceMode,
    /// The total.
    Bar1MemoryInfo,
    MinorNumber,
    /// Major and minor.
    CudaComputeCapability,
    /// Total and used.
    MemoryInfo,
    ComputeRunningProcesses,
    ComputeMode,
    MigMode,
    VirtualizationMode,
    Temperature,
    /// In two's complement.
    MarginTemperature,
    PowerUsage,
    EnforcedPowerLimit,
    PowerManagementDefaultLimit,
    ClockInfo,
    MaxClockInfo,
    CurrentClocksThrottleReasons,
    CurrPcieLinkGeneration,
    CurrPcieLinkWidth,
    MaxPcieLinkGeneration,
    MaxPcieLinkWidth,
    /// Whether the threshold is exceeded.
    SramEccErrorStatus,
    /// Whether a channel, and whether a TPC, is waiting for its repair.
    RepairStatus,
    UnrepairableMemoryFlag,
    /// State, status, clique, health mask, health summary, and the two halves of the cluster's UUID.
    GpuFabricInfo,
    /// These three take a link's number.
    NvLinkState(u32),
    NvLinkRemoteDeviceType(u32),
    NvLinkRemotePciInfo(u32),
    /// A field's id, and the number of the link if it is of one.
    FieldValue(u32, u32),
    /// The Xids since the last call. The first call starts listening.
    EventSetWait,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an answer is a list of numbers, a text, or an error")]
pub enum Answer {
    Numbers(Vec<u64>),
    Text(String),
    Refused { error: Refusal },
}

/// One of NVML's return codes, other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal(pub u32);

pub trait Table: Send + Sync {
    /// `gpu` is empty for a function of the system.
    fn call(&self, gpu: &str, function: Function) -> Answer;

    /// An answer for each field and link.
    fn fields(&self, gpu: &str, fields: &[(u32, u32)]) -> Vec<Answer> {
        fields.iter().map(|&(id, link)| self.call(gpu, Function::FieldValue(id, link))).collect()
    }

    /// The reader of amdgpu's files, if that is what answers.
    fn amdgpu(&self) -> Option<&super::Amdgpu> {
        None
    }
}

impl Refusal {
    pub const INVALID_ARGUMENT: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT);
    pub const NOT_SUPPORTED: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED);
    pub const NO_PERMISSION: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION);
    pub const NOT_FOUND: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_NOT_FOUND);
    pub const INSUFFICIENT_POWER: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_POWER);
    pub const DRIVER_NOT_LOADED: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED);
    pub const TIMEOUT: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_TIMEOUT);
    pub const IRQ_ISSUE: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_IRQ_ISSUE);
    pub const NO_LIBRARY: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_LIBRARY_NOT_FOUND);
    pub const NO_FUNCTION: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND);
    pub const LOST: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST);
    pub const RESET_REQUIRED: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED);
    pub const MISMATCH: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH);
    pub const UNKNOWN: Self = Self(sys::nvmlReturn_enum_NVML_ERROR_UNKNOWN);
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NOT_SUPPORTED => "it is not supported",
            Self::NO_PERMISSION => "this user has no permission",
            Self::DRIVER_NOT_LOADED => "the driver is not loaded",
            Self::NO_LIBRARY => "libnvidia-ml.so.1 could not be loaded",
            Self::LOST => "the GPU is lost",
            Self::MISMATCH => "the library and the kernel's driver are of different versions",
            Self(code) => return write!(f, "it gave error {code}"),
        })
    }
}

impl From<Refusal> for Answer {
    fn from(error: Refusal) -> Self {
        Self::Refused { error }
    }
}

impl From<u64> for Answer {
    fn from(number: u64) -> Self {
        Self::Numbers(vec![number])
    }
}

impl From<&str> for Answer {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Answer {
    pub fn refusal(&self) -> Option<Refusal> {
        if let Self::Refused { error } = self { Some(*error) } else { None }
    }

    pub fn numbers(&self) -> Option<&[u64]> {
        if let Self::Numbers(numbers) = self { Some(numbers) } else { None }
    }

    /// The first. All ones is how some drivers say that they do not know.
    pub fn number(&self) -> Option<u64> {
        self.numbers()?.first().copied().filter(|&it| it != u64::MAX && it != u32::MAX.into())
    }

    pub fn small(&self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub fn text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}
