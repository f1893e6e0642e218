//! The faults that a simulated device can have.

use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rackqual_gpu::management::Function;
use rackqual_model::catalogue::Subject;
use rackqual_model::fabric::LinkLayer;
use rackqual_model::names::{dpu_label, gpu_label, nic_label, rail_label};
use rackqual_model::{names, units};

use super::{MOST_GPUS, SimulatedNode, host};

/// The index of a fault that is on every GPU, or every rail.
const ALL: usize = usize::MAX;
const MOST_LEAVES: usize = 4096;

pub(crate) fn leaf_label(index: usize) -> String {
    format!("leaf{index}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FaultKind {
    /// One bit of one word of memory is stored inverted (fail)
    BitFlip,
    /// Writes to two pages of memory land in each other's place (fail)
    PageSwap,
    /// The host link looks right and carries 45% of its rate (fail)
    SlowLink,
    /// The host link trains to half its lanes, or has half its C2C links (fail)
    NarrowLink,
    /// Memory runs at 55% of its rate (fail)
    SlowHbm,
    /// One SM gives wrong answers (fail)
    WrongAnswer,
    /// One lane of one kind of unit, on one SM, has a stuck bit (fail)
    UnitWrong,
    /// The same, but only once the GPU is under load (fail)
    UnitMarginal,
    /// One bit of a register, of shared memory or of a cache is stuck (fail)
    SramStuck,
    /// Every SM gives the same result, which is not the host's (inconclusive)
    UnitsUnlikeHost,
    /// Kernels never finish (fail)
    Hang,
    /// The GPU's worker process dies at its first kernel (inconclusive)
    WorkerCrash,
    /// 90% of memory is taken, and no process is listed (inconclusive)
    MemoryHeld,
    /// Kernels read a wrong bit from host memory (fail)
    LinkCorrupt,
    /// The host link is slow for a moment, then recovers (pass)
    LinkDip,
    /// Another process is using the GPU (inconclusive)
    InUse,
    /// The driver cannot create a context (inconclusive)
    NoContext,
    /// One put of each round is never stored (fail)
    PutLost,
    /// The driver still lists the GPU, and cannot reach it (fail)
    OffBus,
    /// The driver never answers a question about it (fail)
    DriverStuck,
    /// Memory has errors that ECC cannot correct (fail)
    EccUncorrectable,
    /// A bad row is waiting for a reset (fail)
    RemapPending,
    /// A bad row could not be replaced (fail)
    RemapFailed,
    /// Under load it comes within 3 °C of where a load stops, and loses 30% of its clock (fail)
    ThermalThrottle,
    /// The host link sends many packets again, and carries 55% of its rate (fail)
    PcieReplays,
    /// It computes at 35% of its rate, with no reason given (fail)
    SlowCompute,
    /// One SM gives wrong sums, but only under load (fail)
    WrongUnderLoad,
    /// One copy in 20 across the host link takes ten times as long (pass, with a warning)
    LinkStalls,
    /// Other load on the host's memory slows three copies in four to 45% (inconclusive)
    HostBusy,
    /// Under load it passes the temperature at which a load stops (fail)
    Overheat,
    /// Under load its thermal margin runs out, and it keeps its clock (pass, with a warning)
    AtThermalLimit,
    /// It loses a quarter of its rate after 3 s of load (fail)
    ComputeFade,
    /// Its power limit is set to half, and it computes more slowly (inconclusive)
    PowerCapped,
    /// Its clocks are locked at 60% (inconclusive)
    ClocksLocked,
    /// Another process starts on it once the run has begun, and takes half its time (inconclusive)
    TenantArrives,
    /// NVML gives none of its ECC or NVLink error counts (pass, with a warning)
    CountersHidden,
    /// ECC is turned off (pass, with a warning)
    EccOff,
    /// It failed at boot, so it is on the bus and unknown to the driver (fail)
    GpuUnlisted,
    /// A cgroup keeps it from rackqual (pass, with a warning)
    GpuHidden,
    /// MIG has cut it into slices (inconclusive)
    MigOn,
    /// Only one process at a time may use it (pass)
    ExclusiveProcess,
    /// Fabric Manager could not register it. On all, Fabric Manager is down and CUDA cannot start (fail)
    FabricUnregistered,
    /// The fabric gives it less than its full bandwidth (fail)
    FabricDegraded,
    /// One of its NVLinks counts errors under load (pass, with a warning)
    NvlinkErrors,
    /// One of its NVLinks is down (fail)
    NvlinkDown,
    /// Its links to other GPUs look right and carry 45% of their rate (fail)
    PeerSlow,
    /// It cannot reach other GPUs' memory (inconclusive, if it has NVLink)
    NoPeerAccess,
    /// Copies between the two have a wrong bit (fail)
    PeerCorrupt,
    /// Copies between the two run at 45% of their rate (fail)
    PairSlow,
    /// One execution unit takes two and a half times as long (fail)
    EuSlow,
    /// One execution unit never runs (fail)
    EuDead,
    /// One execution unit gets a bit wrong (fail)
    EuCorrupt,
    /// DPA kernels never finish (fail)
    DpaHang,
    /// The agent dies when the DPA is first woken (inconclusive)
    AgentLost,
    /// One message in 1000 leaves the port and never arrives (fail)
    PacketLoss,
    /// One message in 1000 has a wrong bit (fail)
    PacketCorrupt,
    /// One frame in 1000 arrives twice (fail)
    PacketDuplicate,
    /// The NIC stops completing descriptors (fail)
    CompletionLost,
    /// A send queue stops with a protection error (fail)
    QueueError,
    /// One frame in 1000 arrives after the next (pass, with a warning)
    PacketReorder,
    /// The receiver has no room for a third of the frames in the first try (pass)
    ReceiverSlow,
    /// Both ports have a link, and nothing passes between them (inconclusive)
    NoPath,
    /// One bit of one word is read back inverted, and EDAC counts it (fail)
    DimmFlip,
    /// Its slot is empty (fail)
    DimmMissing,
    /// Its vector unit gets one bit wrong (fail)
    CoreWrong,
    /// It runs at a quarter of its clock (fail)
    CoreSlow,
    /// It is past its rated life, and has few spare blocks (fail)
    DiskWorn,
    /// The driver has given it up (fail)
    DiskDead,
    /// It reads at 3% of its rate (fail)
    DiskSlow,
    /// Each read has a wrong bit (fail)
    DiskCorrupt,
    /// Its file system has met an error, and turned read-only (fail)
    DiskReadOnly,
    /// It stands still, and the fans are no longer redundant (fail)
    FanFailed,
    /// It has lost its input, and the supplies are no longer redundant (fail)
    PsuLost,
    /// The 12 V rail is under its critical limit (fail)
    VoltageLow,
    /// The BMC has logged an uncorrected machine check (fail)
    MachineCheck,
    /// The board's battery is low (pass, with a warning)
    BatteryLow,
    /// The BMC never answers (pass, with a warning)
    BmcSilent,
    /// One element of its result from a collective operation is wrong (fail)
    CollectiveWrong,
    /// It never enters a collective operation (fail)
    CollectiveHang,
    /// Every collective operation that it takes part in runs at 60% of its rate (fail)
    Straggler,
    /// The port has no link (fail)
    PortDown,
    /// The card has left the bus (fail)
    NicLost,
    /// The card's PCIe link trains to half its lanes (fail)
    NicNarrow,
    /// The RoCE port has lost its address (fail)
    GidMissing,
    /// The link trains to half its rate (fail)
    PortSlow,
    /// The link goes down and comes back under load (fail)
    PortFlaps,
    /// The cable damages bits, and carries 80% of its rate (fail)
    CableDegraded,
    /// The link looks right, and the card moves 70% of its rate (fail)
    NicSlow,
    /// Data that the card writes to memory has a wrong bit (fail)
    RdmaCorrupt,
    /// The card cannot register GPU memory (fail)
    NoGpudirect,
    /// ACS sends the card's traffic with its GPU through the CPU, at 40% of its rate (fail)
    AcsOn,
    /// Its firmware is older than the others' (pass, with a warning; fail under a plan that pins it)
    OldFirmware,
    /// The same on a GPU, under the same name.
    #[value(skip)]
    OldVbios,
    /// The two cables are plugged into each other's leaf (fail, in fleet fabric)
    RailsSwapped,
    /// The leaf's uplinks carry 60% of their rate (fail, in fleet fabric)
    UplinkDegraded,
}

impl FaultKind {
    pub fn subject(self) -> Subject {
        match self {
            Self::EuSlow | Self::EuDead | Self::EuCorrupt | Self::DpaHang | Self::AgentLost => {
                Subject::Dpu
            }
            Self::PortDown
            | Self::NicLost
            | Self::NicNarrow
            | Self::GidMissing
            | Self::PortSlow
            | Self::PortFlaps
            | Self::CableDegraded
            | Self::NicSlow
            | Self::RdmaCorrupt
            | Self::NoGpudirect
            | Self::AcsOn
            | Self::OldFirmware
            | Self::RailsSwapped
            | Self::UplinkDegraded => Subject::Rail,
            _ if host::faults::parts(self).is_some() => Subject::Node,
            _ if super::nic::cable_fault(self).is_some() => Subject::Nic,
            _ => Subject::Gpu,
        }
    }

    fn usual_loss(self) -> Option<f64> {
        match self {
            Self::SlowLink | Self::PeerSlow | Self::PairSlow => Some(0.55),
            Self::SlowHbm => Some(0.45),
            Self::SlowCompute => Some(0.65),
            Self::Straggler | Self::UplinkDegraded => Some(0.4),
            Self::CableDegraded => Some(0.2),
            Self::NicSlow => Some(0.3),
            Self::AcsOn => Some(0.6),
            Self::CoreSlow => Some(0.75),
            Self::DiskSlow => Some(0.97),
            _ => None,
        }
    }

    fn is_on_a_pair(self) -> bool {
        matches!(self, Self::PeerCorrupt | Self::PairSlow | Self::RailsSwapped)
    }

    fn devices(self) -> Vec<String> {
        match self.subject() {
            _ if self == Self::UplinkDegraded => (0..MOST_LEAVES).map(leaf_label).collect(),
            Subject::Rail => (0..MOST_GPUS).map(rail_label).collect(),
            Subject::Gpu => (0..MOST_GPUS).map(gpu_label).collect(),
            Subject::Dpu => vec![dpu_label(0)],
            Subject::Nic => vec![nic_label(0)],
            Subject::Node => host::faults::parts(self).unwrap_or_default().0,
        }
    }

    /// Every kind's name, what it goes on, and its description.
    pub fn described() -> impl Iterator<Item = (String, &'static str, String)> {
        Self::value_variants().iter().filter_map(|kind| {
            let value = kind.to_possible_value()?;
            let on = match kind.subject() {
                Subject::Gpu if kind.is_on_a_pair() => "a pair, as gpu2:gpu5",
                Subject::Gpu => "a GPU",
                Subject::Node => host::faults::parts(*kind)?.1,
                Subject::Dpu => "dpu0",
                Subject::Nic => "nic0",
                Subject::Rail if kind.is_on_a_pair() => "a pair, as rail2:rail5",
                Subject::Rail if *kind == Self::UplinkDegraded => "a leaf",
                Subject::Rail if *kind == Self::OldFirmware => "a GPU or a rail",
                Subject::Rail => "a rail",
            };
            Some((value.get_name().to_owned(), on, value.get_help()?.to_string()))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// Among the devices of the kind that it is for.
    pub index: usize,
    /// The higher of a pair.
    pub other: Option<usize>,
    /// The share of its rate that a slow part loses, if not the kind's usual.
    pub loss: Option<f64>,
}

impl Fault {
    pub fn parse(text: &str) -> Result<Self> {
        let (kind, device) =
            text.split_once('@').context("a fault is KIND@DEVICE, such as bit-flip@gpu0")?;
        let kinds: Vec<String> = FaultKind::described().map(|(name, ..)| name).collect();
        let kind = FaultKind::value_variants()[names::position("fault kind", kind, &kinds)?];
        let is_on_a_gpu = kind == FaultKind::OldFirmware && names::plain(device).starts_with('g');
        let kind = if is_on_a_gpu { FaultKind::OldVbios } else { kind };
        let (device, loss) =
            device.split_once('=').map_or((device, None), |(device, loss)| (device, Some(loss)));
        let loss = loss.map(units::share).transpose()?;
        ensure!(
            loss.is_none() || kind.usual_loss().is_some(),
            "only a fault of slowness has a strength"
        );
        ensure!(loss.is_none_or(|loss| loss <= 0.99), "a slow part loses at most 99%");
        let find = |device| names::position("device for this fault", device, &kind.devices());
        if !kind.is_on_a_pair() {
            let may_be_on_all = matches!(kind.subject(), Subject::Gpu | Subject::Rail);
            if may_be_on_all && names::plain(device) == "all" {
                return Ok(Self { kind, index: ALL, other: None, loss });
            }
            return Ok(Self { kind, index: find(device)?, other: None, loss });
        }
        let (a, b) =
            device.split_once(':').context("this fault is on a pair, such as gpu2:gpu5")?;
        let (a, b) = (find(a)?, find(b)?);
        ensure!(a != b, "a pair is two different parts");
        Ok(Self { kind, index: a.min(b), other: Some(a.max(b)), loss })
    }

    /// The share of its rate that the part keeps.
    pub fn pace(&self) -> f64 {
        1.0 - self.loss.or(self.kind.usual_loss()).unwrap_or(0.0)
    }

    pub(crate) fn is_on_all(&self) -> bool {
        self.index == ALL
    }

    pub(crate) fn is_on(&self, index: usize, other: Option<usize>) -> bool {
        (self.index == index || self.is_on_all()) && self.other == other
    }

    /// Refuses a fault that this node, which has none yet, cannot have.
    pub(crate) fn fits(&self, node: &SimulatedNode) -> Result<()> {
        use FaultKind::*;
        match self.kind.subject() {
            Subject::Gpu => {}
            Subject::Rail if self.kind == OldFirmware && self.is_on_all() => {}
            Subject::Rail => return self.fits_a_rail(node),
            _ => return Ok(()),
        }
        let (addresses, management) = (&node.platform.addresses, node.idle());
        let highest = if self.is_on_all() { 0 } else { self.other.unwrap_or(self.index) };
        let address = addresses.get(highest).with_context(|| {
            format!(
                "{self}: the simulated node has no {}, since its GPUs number {}",
                gpu_label(highest),
                addresses.len()
            )
        })?;
        let wiring = management.wiring(address);
        let answers = |function| management.table.call(address, function).refusal().is_none();
        let (fits, lack) = match self.kind {
            NvlinkDown | NvlinkErrors => (wiring.links_up() > 0, "no NVLink"),
            FabricUnregistered | FabricDegraded if wiring.to_switch == 0 => (false, "no NVSwitch"),
            FabricUnregistered if self.is_on_all() => (true, ""),
            FabricUnregistered | FabricDegraded => (
                answers(Function::GpuFabricInfo),
                "no fabric state for each GPU; try fabric-unregistered@all",
            ),
            AtThermalLimit => (answers(Function::MarginTemperature), "no thermal margin"),
            MigOn => (answers(Function::MigMode), "no MIG"),
            UnitWrong | UnitMarginal | SramStuck | UnitsUnlikeHost => {
                (!management.is_amd(), "no unit tests")
            }
            ExclusiveProcess => (!management.is_amd(), "no compute mode"),
            PeerSlow | NoPeerAccess => (addresses.len() > 1, "no second GPU"),
            _ => (true, ""),
        };
        ensure!(fits, "{self}: the simulated node has {lack}");
        Ok(())
    }

    fn fits_a_rail(&self, node: &SimulatedNode) -> Result<()> {
        ensure!(
            !matches!(self.kind, FaultKind::RailsSwapped | FaultKind::UplinkDegraded),
            "{self}: one node cannot show this fault; give it to fleet fabric"
        );
        let (rails, index) = (node.rails(), if self.is_on_all() { 0 } else { self.index });
        ensure!(
            rails.get(index).is_some_and(|rail| rail.absence.is_none()),
            "{self}: the simulated node has no {}, since its rails number {}",
            rail_label(index),
            rails.iter().filter(|rail| rail.absence.is_none()).count()
        );
        ensure!(
            self.kind != FaultKind::GidMissing || rails[index].link_layer == LinkLayer::Ethernet,
            "{self}: the simulated node's rails are InfiniBand; try --set simulate.platform=hgx-h20"
        );
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named =
            if self.kind == FaultKind::OldVbios { FaultKind::OldFirmware } else { self.kind };
        let kind = named.to_possible_value().ok_or(fmt::Error)?;
        let devices = self.kind.devices();
        write!(f, "{}@{}", kind.get_name(), devices.get(self.index).map_or("all", String::as_str))?;
        self.other.map_or(Ok(()), |other| write!(f, ":{}", devices[other]))?;
        self.loss.map_or(Ok(()), |loss| write!(f, "={loss}"))
    }
}
