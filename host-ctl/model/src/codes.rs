//! The codes of findings, each with what it does to the verdict and what the operator should do next.
//!
//! These are the ones that several checks or the diagnosis use. A check can define more in its folder.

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

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub name: &'static str,
    pub effect: Effect,
    pub meaning: &'static str,
    pub action: &'static str,
    /// If it is not the one that `Code::cause` takes from the effect.
    pub cause: Option<&'static str>,
}

/// Defines a constant for each of a check's own codes, and `ALL`, which lists them.
#[macro_export]
macro_rules! own_codes {
    ($($constant:ident $name:literal $effect:ident $cause:literal $meaning:literal $action:literal)+) => {
        $(pub const $constant: $crate::codes::Code = $crate::codes::Code::Own(&$crate::codes::Definition {
            name: $name,
            effect: $crate::codes::Effect::$effect,
            meaning: $meaning,
            action: $action,
            cause: Some($cause),
        });)+

        pub const ALL: &[$crate::codes::Code] = &[$($constant),+];
    };
}

macro_rules! codes {
    ($($variant:ident $name:literal $effect:ident $meaning:literal $action:literal)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($variant,)+
            /// One that a check defines, and lists in its `Spec`.
            Own(&'static Definition),
        }

        impl Code {
            pub const COMMON: &[Code] = &[$(Self::$variant),+];

            fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &Definition {
                        name: $name,
                        effect: Effect::$effect,
                        meaning: $meaning,
                        action: $action,
                        cause: None,
                    },)+
                    Self::Own(definition) => definition,
                }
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
    LimitMissed "limit-missed" Fail "A metric with no limit of its own missed yours, or the baseline's"
        "Compare with a node that is known to be good, and check that the limit suits this hardware."
    GpuMissing "gpu-missing" Fail "There are fewer GPUs than the plan expects, or than the board has"
        "Compare lspci with nvidia-smi and check CUDA_VISIBLE_DEVICES; power-cycle, then reseat."
    GpuUnlisted "gpu-unlisted" Fail "A GPU is on the PCI bus, and the driver does not list it"
        "Read the kernel log's NVRM lines and check its power leads; power-cycle, then reseat it."
    FabricUnregistered "fabric-unregistered" Fail "A GPU has not joined the NVLink fabric, so jobs cannot start or use NVLink"
        "Start the Fabric Manager that matches the driver, and read its log; then reset the GPUs."
    WrongHardware "wrong-hardware" Fail "The hardware is not what the plan expects"
        "Check the node against its order, or correct the plan."
    BuildWrong "build-wrong" Fail "A part, its firmware or a setting is not what the plan pins"
        "Give the node the pinned part, version or setting, or correct the plan."
    EuDead "eu-dead" Fail "A DPA execution unit was woken and never ran"
        "Stop any other DPA program, power-cycle the card and run again; replace it if the unit stays dead."
    EuSlow "eu-slow" Fail "A DPA execution unit is far slower than its siblings"
        "Stop any other DPA program and run again; replace the card if the same unit stays slow."
    EuCorrupt "eu-corrupt" Fail "A DPA execution unit wrote wrong bytes or computed a wrong answer"
        "Take the DPU out of service at once: it corrupts results silently, and is an RMA candidate."
    EuMissing "eu-missing" Fail "The DPA has fewer execution units than the plan expects"
        "Check its partitions with dpaeumgmt, and its firmware version; otherwise replace the card."
    DpaHang "dpa-hang" Fail "Work on a DPU did not finish within the watchdog or the deadline"
        "Keep any doca_dpa_fatal dump and the card's kernel log, power-cycle it and run again; replace it if it hangs again."
    DpaFault "dpa-fault" Fail "The DPA reported a fatal error"
        "Keep the doca_dpa_fatal dump, power-cycle the card and run again; replace it if it recurs."
    ArmMiscompare "arm-miscompare" Fail "The memory of a DPU's Arm cores gave back wrong bits"
        "Take the DPU out of service; it is an RMA candidate."
    PcieErrors "pcie-errors" Fail "Uncorrected PCIe errors were counted during the run"
        "Reseat the card and its riser or cable; if they go on, swap slots to see what the fault follows."
    PortErrors "port-errors" Fail "A network port counted errors or went down during the run"
        "Clean and reseat the cable and modules at both ends; if it goes on, swap them, then the switch port."
    Overheating "overheating" Fail "A sensor has reached its critical temperature"
        "Stop using the card, and check the fans, the airflow and the heat sink."
    DpuMissing "dpu-missing" Fail "There are fewer DPUs than the plan expects"
        "Name each agent with --dpu, and compare with lspci; power-cycle, then reseat."
    PacketLoss "packet-loss" Fail "Messages that the NIC completed never reached the receiver"
        "Check the cable, the modules and each switch port on the path, and that both ports are on one network; then try another receiver."
    PacketCorrupt "packet-corrupt" Fail "Messages reached the receiver with wrong bytes"
        "Take the NIC out of service. Try another GPU and another receiver to see what the fault follows, and check IOMMU and ACS settings."
    PacketDuplicate "packet-duplicate" Fail "Frames reached the receiver more than once"
        "Look for a loop or a mirror on the path; if a direct cable shows it too, replace the NIC."
    CompletionLost "completion-lost" Fail "A send queue stopped completing its descriptors"
        "Look for mlx5 lines in the kernel log and for pause frames from the switch. If a CPU proxy works, check ACS between GPU and NIC."
    QueueError "queue-error" Fail "A send queue reported an error"
        "Look for mlx5 lines in the kernel log. For a local error check IOMMU and ACS settings, and for a remote one the path and its GIDs."
    PeerMiscompare "peer-miscompare" Fail "Data was lost or changed on its way to another GPU"
        "Take both GPUs out of service; check their NVLink counters, or IOMMU and ACS settings on a PCIe path."
    OffBus "off-bus" Fail "The GPU has fallen off the PCIe bus"
        "Restart the node. If it falls off again, reseat it and check its power leads; then it is an RMA candidate."
    EccUncorrectable "ecc-uncorrectable" Fail "The GPU's memory had an error that ECC could not correct"
        "Drain the node, reset the GPU and run gpu.memory; if it recurs, it is an RMA candidate."
    RemapPending "remap-pending" Fail "A bad row of memory is still in use, until the next reset"
        "Reset the GPU when it is idle, and run again. This alone is no ground for an RMA."
    RemapFailed "remap-failed" Fail "A bad row of memory could not be replaced"
        "Take the GPU out of service and run NVIDIA's Field Diagnostics; it is an RMA candidate."
    SramWornOut "sram-worn-out" Fail "The GPU's SRAM has had more errors than NVIDIA allows"
        "Take the GPU out of service and run NVIDIA's Field Diagnostics; it is an RMA candidate."
    RecoveryNeeded "recovery-needed" Fail "The driver asks for a reset or a restart"
        "Drain the node, do what the driver asks, and run again."
    XidError "xid-error" Fail "The kernel log has an error from a GPU or an NVSwitch"
        "Reset the GPUs, or restart the node; if it recurs, send nvidia-bug-report.sh's output to the vendor."
    NicError "nic-error" Fail "The kernel log has an error from a NIC"
        "Check the NIC's cooling, modules and firmware, and power-cycle it; replace it if it recurs."
    NvlinkDown "nvlink-down" Fail "Fewer NVLinks are up than the board has, than on the other GPUs, or than before"
        "Check Fabric Manager and reset the GPUs; if the links stay down, reseat the bridge or replace the baseboard."
    NvlinkSlow "nvlink-slow" Fail "Copies over NVLink are below their limit"
        "Check the NVLink error counters and Fabric Manager, and reset the GPUs; then reseat the bridge or replace the baseboard."
    PeerSlow "peer-slow" Fail "Copies between GPUs, over PCIe or an unknown path, are below their limit"
        "Compare nvidia-smi topo -m with a good node's, and check ACS and IOMMU settings; then reseat the card or the bridge."
    RailMissing "rail-missing" Fail "There are fewer RDMA ports than the plan expects, or than the board has"
        "Compare lspci with a good node's, and read the kernel log's mlx5 lines; power-cycle, then reseat the card. If the node is built that way, set expect.rails, to 0 if it uses no RDMA."
    PortDown "port-down" Fail "An RDMA port has no link"
        "Reseat the cable at both ends, and check that the switch port is enabled and a subnet manager runs; then swap the cable."
    PortSlow "port-slow" Fail "An RDMA port's link has trained to a lower rate than its like"
        "Check the switch port's speed, then clean and reseat the cable at both ends; if it stays slow, swap the cable."
    PortFlaps "port-flaps" Fail "An RDMA port's link keeps going down and coming back"
        "Clean and reseat the cable and modules at both ends; if it goes on, swap them, then the switch port."
    CableDegraded "cable-degraded" Fail "An RDMA port's cable damages or loses data"
        "Clean and reseat the cable and modules at both ends; if it goes on, swap them, then the switch port."
    NicSlow "nic-slow" Fail "RDMA through a port is slow, though its link looks right and counts no errors"
        "Check the card's PCIe link, firmware and temperature, and the switch port's settings; then reseat or replace the card."
    RdmaCorrupt "rdma-corrupt" Fail "RDMA delivered wrong bytes"
        "Take the node out of service. Run nic.loopback and gpu.memory to see whether it is the card or the GPU; the part is an RMA candidate."
    NoGpudirect "no-gpudirect" Fail "An RDMA card cannot reach its GPU's memory"
        "Load nvidia-peermem, or use NVIDIA's open kernel modules for dma-buf; then check that the IOMMU is in pass-through mode."
    CollectiveMiscompare "collective-miscompare" Fail "A collective operation gave a wrong element"
        "Take the node out of service at once, since it corrupts results silently. Run gpu.stress and gpu.peer-copy on the GPU."
    CollectiveHang "collective-hang" Fail "A collective operation did not finish"
        "Look for Xid lines in the kernel log, reset the GPU and run again; replace it if it hangs again."
    CollectiveSlow "collective-slow" Fail "Collective operations are below their limit"
        "Check the GPU's clocks and links, and the site's NCCL settings; NCCL_DEBUG=INFO shows the path that NCCL chose."
    ImportedMiscompare "imported-miscompare" Fail
        "The tool whose output was imported found wrong data"
        "Take the node out of service, and find the part with rackqual run."
    Outlier "outlier" Fail
        "A figure is well below that of like hardware in the fleet"
        "Run the node again when it is idle; if the same part stays low, compare its clocks, cooling and links with a good node's."
    PcieReplays "pcie-replays" Fail "The host link had to send many packets again"
        "Reseat the card and its riser or cable; if they go on, suspect the retimer, and swap slots."
    SwitchSlow "switch-slow" Fail "Every GPU under one PCIe switch has a slow host link"
        "Check that switch's uplink, cable and firmware. Leave the GPUs where they are."
    ThermalThrottle "thermal-throttle" Fail "The GPU lowered its clocks because of heat"
        "Check the fans or coolant, the airflow and the heat sink."
    PowerBrake "power-brake" Fail "The board or its power supply forced the GPU's clocks down"
        "Check the power supplies and the GPU's power leads."
    SlowCompute "slow-compute" Fail "The GPU computes more slowly than its limit"
        "Look for locked clocks with nvidia-smi, and reset the GPU; if it stays slow, it is an RMA candidate."
    ComputeFading "compute-fading" Fail "The GPU was slower at the end of the load than once it was warm"
        "Check its cooling and its power supply, against the temperatures and clocks in the report's timeline."
    PartVanished "part-vanished" Fail "A part that rackqual watch has seen is no longer there"
        "Read the kernel's log; power-cycle, then reseat the part. If it was taken out on purpose, use rackqual waive."
    PartUnread "part-unread" Inconclusive "Neither a part that rackqual watch has seen nor any of its kind could be read"
        "Check the driver, the tool or the BMC that reads it. If it was taken out on purpose, use rackqual waive."
    NoDriver "no-driver" Inconclusive "No usable NVIDIA driver was found"
        "Install a driver for CUDA 12 or later, or try rackqual with --simulate."
    NoGpu "no-gpu" Inconclusive "The driver sees no GPU"
        "Check nvidia-smi, CUDA_VISIBLE_DEVICES and the container's devices."
    GpuInUse "gpu-in-use" Inconclusive "Another process is using the GPU, so it was left alone or its rates say nothing"
        "Wait for the other work to end, or insist with --force."
    MigOn "mig-on" Inconclusive "MIG has cut the GPU into slices, so the whole of it cannot be tested"
        "Turn MIG off with nvidia-smi -mig 0. To read only its health, use the passive profile and set limits.mig_on to off."
    MemoryHeld "memory-held" Inconclusive "Too little of the GPU's memory could be had"
        "End whatever holds the GPU's memory and run again; to accept less, set limits.memory_covered."
    SmsUnreached "sms-unreached" Inconclusive "Some SMs were never given work"
        "Turn off any MPS limit on the GPU, and run again."
    WorkerDied "worker-died" Inconclusive "The process that drove the device ended unexpectedly"
        "Look in the kernel log for an out-of-memory kill or an Xid, and run again."
    WorkerStuck "worker-stuck" Inconclusive "The process that drove the GPU outlived SIGKILL"
        "The driver is stuck: drain the node and restart it."
    AgentNoAnswer "agent-no-answer" Inconclusive "Nothing answered at an agent's address"
        "Check that rackqual-agent listens there and that UDP gets through. If the Arm is off, use --dpu local."
    AgentUnknownKey "agent-unknown-key" Inconclusive "The controller or the agent does not trust the other's key"
        "Run rackqual agent enroll. If it worked before, first find out who reimaged, rotated or revoked."
    AgentVersion "agent-version" Inconclusive "The controller and the agent share no version of the protocol"
        "Upgrade the older of the two."
    AgentLost "agent-lost" Inconclusive "The link to an agent broke during the run"
        "Check the link, the agent's log and whether the card restarted, and run again."
    DpuBusy "dpu-busy" Inconclusive "Another controller is using the DPU or the agent"
        "Wait for the other run to end."
    DpaUnusable "dpa-unusable" Inconclusive "DOCA or the kernels could not be loaded"
        "Mend the cause that the message names; rackqual-agent doctor, on the agent's machine, tells when it is."
    EuUntested "eu-untested" Inconclusive "DOCA would start a thread on too few execution units"
        "Check the partitions with dpaeumgmt; to accept fewer, set limits.dpa_units_started."
    SignalsLost "signals-lost" Inconclusive "A DPU's counters vanished or were reset during the run"
        "Look in the card's kernel log for a firmware reset or a port that left the bus, and run again."
    DpuTwice "dpu-twice" Inconclusive "Two of the DPUs under test are one card"
        "Name each card once with --dpu."
    PortUnusable "port-unusable" Inconclusive "A port is unknown or down, or cannot send as asked"
        "Mend the cause that the message names, and run again."
    ReceiverOverrun "receiver-overrun" Inconclusive "rackqual's own sockets dropped frames in every try, however slow"
        "Free a CPU on the receiver, stop other traffic to its port, or lower net.send.rate."
    SlowByConfiguration "slow-by-configuration" Inconclusive "A figure is below its limit, and a setting explains it"
        "Mend the setting that the message names, and run again. Replace nothing yet."
    LinkUnsteady "link-unsteady" Inconclusive "Copies to or from the host are below their floor, and load on the host may be why"
        "Stop other load on the host's memory, other virtual machines' too, and run again. If there is none, reseat the card."
    HealthUnread "health-unread" Inconclusive "NVML gave none of a GPU's health signals"
        "Make NVML available: in a container, add the utility driver capability."
    PeerThroughHost "peer-through-host" Inconclusive "GPUs with NVLink cannot reach each other, so their traffic goes through the host"
        "Start Fabric Manager, or IMEX between nodes; check for MIG, and that a virtual machine was given the switches."
    RankMissing "rank-missing" Inconclusive "A rank of fabric.copy never came, or left"
        "Read that rank's own report. If it has none, check that it was started, that UDP gets through, and that it has the same key."
    Unjudged "unjudged" Inconclusive "No imported figure had anything to be judged against"
        "Give a --baseline, or limits with --set or --plan; or test the node with rackqual run."
    LimitUnmeasured "limit-unmeasured" Inconclusive "The plan limits a metric that was not measured"
        "Choose a profile or parameters that measure it, make its source readable, or remove the limit."
    LimitDoubted "limit-doubted" Inconclusive "A figure passed only by a limit that is under a tenth of the default"
        "Check the limit's unit. To leave the figure unjudged, set its limit to off."
    BuildUnread "build-unread" Inconclusive "Something that the plan pins could not be read"
        "Run as root and on the host itself, or take that line out of the plan."
    AmdDoubted "amd-doubted" Inconclusive "Every AMD GPU failed in the same way, which a mistake of rackqual's could explain"
        "Run rackqual doctor --record, and send the recording and this journal to rackqual's maintainers. Meanwhile test the node with AMD's own tools, such as rvs and TransferBench."
    SoftwareError "software-error" Inconclusive "The driver or the host refused an operation"
        "Mend the cause that the message names, and run again."
    NotFinished "not-finished" Inconclusive "A check or the run did not reach its end"
        "Run again."
    AmdUnproved "amd-unproved" Warn "rackqual has never run on a real AMD GPU"
        "Confirm a few nodes with AMD's acceptance tests, and send rackqual's maintainers a recording from rackqual doctor --record."
    GpuHidden "gpu-hidden" Warn "Some of the node's GPUs are hidden from rackqual, and were not tested"
        "Unset CUDA_VISIBLE_DEVICES, or give the job or the container every GPU; to require them, set expect.gpus."
    ClocksHeld "clocks-held" Warn "One reading found the GPU's clocks held down, which can last only a moment"
        "Run gpu.stress when the node is idle; if it keeps happening, check the cooling and the power."
    NumaRemote "numa-remote" Warn "Pinned memory is not on the GPU's NUMA node"
        "Let rackqual use that node's CPUs and memory; rates may be low until then."
    HostBufferCached "host-buffer-cached" Warn "The host buffer fits in the CPU's cache"
        "Use a larger buffer: this one cannot show a fault in host memory."
    PeakUnknown "peak-unknown" Warn "Rates have no limit, since the hardware's peak could not be read"
        "Give the link under [expect], or the rates under [limits], in a plan."
    LimitLax "limit-lax" Warn "A limit is under a tenth of the default"
        "Check the limit's unit: 85% is not 0.85%, and GB/s is not MB/s."
    NearFloor "near-floor" Warn "A figure is close to a loose floor, on hardware with no known healthy figure"
        "Compare with a good part of the same model, and keep its figures with rackqual baseline."
    LatencyHigh "latency-high" Warn "A GPU's memory or cache answers more slowly than its peers'"
        "Check its clocks with nvidia-smi, and run gpu.hbm and gpu.stress."
    ClockLow "clock-low" Warn "The GPU's clock stayed low under load, with no limit of power or heat"
        "Undo any lock on its clocks with nvidia-smi -rgc and -rac; if there is none, reset the GPU."
    BuildDiffers "build-differs" Warn "A part's firmware or setting differs from that of its like"
        "Bring it into line with the others. If the difference is meant, pin both values in the plan."
    Unchecked "unchecked" Warn "The plan expects something that none of the chosen checks can tell"
        "Run the quick or the standard profile to check it."
    DataUnverified "data-unverified" Warn "The imported output shows rates, and no check of the data"
        "Run nccl-tests with -c 1 or perftest with --data_validation, or test with rackqual itself."
    NoBaseline "no-baseline" Warn "The baseline has nothing for this hardware and method"
        "Make one from good nodes of this kind, tested in the same way."
    LinkUnread "link-unread" Warn "The link's width and speed could not be read under load"
        "Make NVML or sysfs available to rackqual."
    EuUnavailable "eu-unavailable" Warn "DOCA would start no thread on some execution units, so they were not tested"
        "None, if dpaeumgmt gives them to another partition; to require a count, set expect.dpa_units."
    PcieCorrected "pcie-corrected" Warn "Corrected PCIe errors were counted during the run"
        "Watch the count; if it keeps rising, reseat the card."
    SignalsUnread "signals-unread" Warn "Some of a card's counters or sensors could not be read"
        "Check that ethtool is installed, and that the kernel has PCIe error reporting and the mlx5 temperature driver."
    SiblingsFew "siblings-few" Warn "Too few execution units ran to tell whether one is slow"
        "Test at least three units."
    ArmMemoryShort "arm-memory-short" Warn "Under half of the Arm memory that was asked for could be had"
        "Stop the card's other services, or ask for less with dpu.health.memory."
    DpuUntested "dpu-untested" Warn "The host has BlueFields that were not tested"
        "Name each agent with --dpu, or give --dpu local; to require them, set expect.dpus."
    DpuElsewhere "dpu-elsewhere" Warn "A DPU under test is none of the host's BlueFields"
        "Check its address."
    ClockSkew "clock-skew" Warn "A DPU's clock is more than a minute from the controller's"
        "Set up NTP on the card. No result depends on its clock."
    KeyMoved "key-moved" Warn "An agent's key was pinned for another board"
        "The key was copied, perhaps in an image: delete it on this card, and enrol the card afresh."
    PacketReorder "packet-reorder" Warn "Frames of one queue reached the receiver out of order"
        "None, if the path spreads packets over several links; otherwise check bonding and the receiver's steering."
    PortCount "port-count" Warn "A port counted fewer frames than were received"
        "Check that traffic leaves and arrives by the ports that were named."
    TimeLimit "time-limit" Warn "The time limit came before all the frames that were asked for"
        "Allow more time with --duration."
    LinkStalls "link-stalls" Warn "Some copies across the host link were far slower than the rest"
        "Look for other load on the host's memory; if there is none, watch the replay count and reseat the card."
    EccEarlier "ecc-earlier" Warn "The GPU had uncorrectable errors before this run, and has not been reset since"
        "Reset the GPU when it is idle, and run gpu.memory."
    RowsRemapped "rows-remapped" Warn "Many rows of memory were replaced after corrected errors"
        "Run gpu.hbm, since such GPUs are often slow, and watch the count."
    NvlinkErrors "nvlink-errors" Warn "NVLink errors were counted during the run"
        "Watch the count; if it keeps rising, reset the GPUs and check the baseboard."
    XidWarning "xid-warning" Warn "The kernel log has a warning from a GPU or an NVSwitch"
        "Run the standard profile when the node is idle, and watch for a repeat."
    XidUnknown "xid-unknown" Warn "The kernel log has an Xid that the policy does not know"
        "Look it up in NVIDIA's Xid catalogue, and give it a response under [xid] in a plan."
    PortBlip "port-blip" Warn "A watched port lost its link once in a day, or counted a few errors"
        "None, if its switch was restarted or its cable moved. A second loss within a day is a failure."
    HistoryLost "history-lost" Warn "The state of rackqual watch was damaged, so it has started afresh"
        "Read its changes.log for failures that it has forgotten, and check the disk."
    NicWarning "nic-warning" Warn "The kernel log has a warning from a NIC"
        "Check the slot, power lead or cable that the line names."
    OutlierMild "outlier-mild" Warn
        "A figure is somewhat below that of like hardware in the fleet"
        "None yet; watch the same part in the next run."
    Waived "waived" Warn "A person has cleared a finding with rackqual waive"
        "None, if the reason holds. To withdraw it, take it out of the waivers file beside the journal."
    ClockWrong "clock-wrong" Warn "A run's date cannot be right, so its place among the node's runs is unknown"
        "Set the node's clock, and run again. Such a run clears nothing, and only a waiver clears what it found."
    RunsHot "runs-hot" Warn "Under load, the GPU reaches its thermal limit, or is far hotter than the others"
        "Check its fan or coolant line, and its heat sink."
    PowerLimitLow "power-limit-low" Warn "The GPU's power limit is below its default"
        "None, if that is the site's choice; otherwise restore it with nvidia-smi."
    Rebooted "rebooted" Warn "The node restarted during the run"
        "If nobody restarted it, treat it as a failure under load: read the BMC's event log and the last boot's kernel log."
    Resumed "resumed" Info "The run was stopped, and taken up again"
        "None."
    LogNotice "log-notice" Info "The kernel log has a line that is old, or usually an application's doing"
        "None, unless it keeps happening."
    ReceiverPaced "receiver-paced" Info "The receiver could not keep up, so delivery was proved at a lower rate"
        "None."
    NoPeerAccess "no-peer-access" Info "Two GPUs cannot reach each other's memory, so their traffic goes through the host"
        "None, if the node is built that way."
    ArmUntested "arm-untested" Info "The DPU was tested through its host, so its Arm cores were not"
        "None in NIC mode; in DPU mode, name the Arm's agent with --dpu."
    EuExcluded "eu-excluded" Info "Some execution units were left out on request"
        "None."
    PortLimit "port-limit" Info "A port, and not the GPU, limits the host link"
        "None, if the node is built that way; to require more, give the link under [expect] in a plan."
    Recovered "recovered" Info "A result was slow once, and within its limit when measured again"
        "None, unless it keeps happening."
}

impl Code {
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn effect(self) -> Effect {
        self.definition().effect
    }

    pub fn meaning(self) -> &'static str {
        self.definition().meaning
    }

    pub fn action(self) -> &'static str {
        self.definition().action
    }

    /// What has to change: the `hardware`, its `configuration`, or how the `test` is run.
    pub fn cause(self) -> &'static str {
        use Code::*;
        match self {
            Own(Definition { cause: Some(cause), .. }) => cause,
            WrongHardware | NoDriver | SmsUnreached | AgentUnknownKey | AgentVersion
            | DpaUnusable | EuUntested | EuUnavailable | PortUnusable | SlowByConfiguration
            | HealthUnread | NumaRemote | PowerLimitLow | ClockSkew | KeyMoved | PortLimit
            | NoPeerAccess | PeerThroughHost | ClockLow | FabricUnregistered | MigOn
            | NoGpudirect | BuildWrong | BuildDiffers => "configuration",
            PcieCorrected | PacketReorder | LinkStalls | EccEarlier | RowsRemapped
            | NvlinkErrors | XidWarning | XidUnknown | NicWarning | RunsHot | OutlierMild
            | Rebooted | NearFloor | LatencyHigh | ClocksHeld | PortBlip => "hardware",
            _ if self.effect() == Effect::Fail => "hardware",
            _ => "test",
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
