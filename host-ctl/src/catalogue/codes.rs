//! Every finding, with what it does to the verdict and what the operator should do next.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Info,
    Warn,
    /// Something could not be tested, so the node cannot pass.
    Inconclusive,
    Fail,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }

    pub fn severity(self) -> &'static str {
        if self == Self::Inconclusive { Self::Warn.name() } else { self.name() }
    }
}

macro_rules! codes {
    ($($variant:ident $name:literal $effect:ident $meaning:literal $action:literal)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code { $($variant),+ }

        impl Code {
            pub const ALL: &[Code] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub fn effect(self) -> Effect {
                match self { $(Self::$variant => Effect::$effect),+ }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning),+ }
            }

            pub fn action(self) -> &'static str {
                match self { $(Self::$variant => $action),+ }
            }
        }
    };
}

codes! {
    MemoryMiscompare "memory-miscompare" Fail "The GPU's memory gave back wrong bits"
        "Take the GPU out of service and check its ECC counts and row remaps; it is an RMA candidate."
    MemoryMisplaced "memory-misplaced" Fail "Data turned up at another address"
        "Take the GPU out of service: its addressing is faulty, and it is an RMA candidate."
    LinkMiscompare "link-miscompare" Fail "Data was changed on its way to or from the host"
        "Take the GPU out of service; check host memory, IOMMU and ACS settings, then reseat the card."
    WrongAnswer "wrong-answer" Fail "A kernel computed a wrong result"
        "Take the GPU out of service at once: it corrupts results silently, and is an RMA candidate."
    Hang "hang" Fail "Work did not finish within the deadline"
        "Look for Xid lines in the kernel log, reset the GPU and run again; replace it if it hangs again."
    DeviceFault "device-fault" Fail "The driver reported a hardware error during a check"
        "Look for Xid lines in the kernel log, reset the GPU and run again; replace it if it recurs."
    LinkNarrow "link-narrow" Fail "The host link has fewer lanes than it should"
        "Reseat the card and its riser or cable; if it stays narrow, swap slots to see what the fault follows."
    LinkDowngraded "link-downgraded" Fail "The host link runs at a lower PCIe generation than it should"
        "Check the slot's speed in the firmware settings, then reseat the card and its riser or cable."
    LinkSlow "link-slow" Fail "Copies to or from the host are below their limit"
        "Check for other load on host memory, then the PCIe replay counters; reseat the card."
    HbmSlow "hbm-slow" Fail "The GPU's memory is below its limit"
        "Check the memory's clock, temperature and corrected errors; if they are normal, replace the GPU."
    LimitMissed "limit-missed" Fail "A metric with no limit of its own missed one that you set"
        "Compare with a node that is known to be good, and check that the limit suits this hardware."
    GpuMissing "gpu-missing" Fail "There are fewer GPUs than the plan expects"
        "Compare lspci with nvidia-smi and check CUDA_VISIBLE_DEVICES; power-cycle, then reseat."
    WrongHardware "wrong-hardware" Fail "The hardware is not what the plan expects"
        "Check the node against its order, or correct the plan."
    NoDriver "no-driver" Inconclusive "No usable NVIDIA driver was found"
        "Install a driver for CUDA 12 or later, or try rackqual with --simulate."
    NoGpu "no-gpu" Inconclusive "The driver sees no GPU"
        "Check nvidia-smi, CUDA_VISIBLE_DEVICES and the container's devices."
    GpuInUse "gpu-in-use" Inconclusive "Another process is using the GPU, so it was left alone"
        "Wait for the other work to end, or insist with --force."
    MemoryHeld "memory-held" Inconclusive "Too little of the GPU's memory could be had"
        "End whatever holds the GPU's memory and run again; to accept less, set limits.memory_covered."
    SmsUnreached "sms-unreached" Inconclusive "Some SMs were never given work"
        "Turn off any MPS limit on the GPU, and run again."
    WorkerDied "worker-died" Inconclusive "The process that drove the GPU ended unexpectedly"
        "Look in the kernel log for an out-of-memory kill or an Xid, and run again."
    WorkerStuck "worker-stuck" Inconclusive "The process that drove the GPU outlived SIGKILL"
        "The driver is stuck: drain the node and restart it."
    SoftwareError "software-error" Inconclusive "The driver or the host refused an operation"
        "Mend the cause that the message names, and run again."
    NotFinished "not-finished" Inconclusive "A check or the run did not reach its end"
        "Run again."
    NumaRemote "numa-remote" Warn "Pinned memory is not on the GPU's NUMA node"
        "Let rackqual use that node's CPUs and memory; rates may be low until then."
    HostBufferCached "host-buffer-cached" Warn "The host buffer fits in the CPU's cache"
        "Use a larger buffer: this one cannot show a fault in host memory."
    PeakUnknown "peak-unknown" Warn "Rates have no limit, since the hardware's peak could not be read"
        "Give the link under [expect], or the rates under [limits], in a plan."
    LinkUnread "link-unread" Warn "The link's width and speed could not be read under load"
        "Make NVML or sysfs available to rackqual."
    PortLimit "port-limit" Info "A port, and not the GPU, limits the host link"
        "None, if the node is built that way; to require more, give the link under [expect] in a plan."
    Recovered "recovered" Info "A result was slow once, and within its limit when measured again"
        "None, unless it keeps happening."
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
