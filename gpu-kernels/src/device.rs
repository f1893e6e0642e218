//! The interface between checks and hardware. Real GPUs and the simulator both implement it.

use std::process::{Command, Stdio};

use rackqual_shared::linux::sysfs::Sysfs;
use rackqual_shared::wire::bus::Bus;
use rackqual_shared::wire::load::Conditions;
use rackqual_shared::wire::{
    Failure, GpuInfo, Host, HostBuffer, Link, Placement, Sign, Unavailable,
};

use crate::collective::{Found, Settings};
use crate::pattern::{CELL_BYTES, Pattern, Shape};
use crate::units::{Exercise, Marks, UnitTest};
use crate::{Loaded, Sharing, Slice};

pub type Result<T> = std::result::Result<T, Failure>;

pub trait Node {
    /// Creates no context, so it disturbs no GPU. The GPUs are in PCI order.
    fn discover(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable>;

    /// The same without starting CUDA, and so without a count of SMs.
    fn survey(&self) -> std::result::Result<(Host, Vec<GpuInfo>), Unavailable>;

    /// Every GPU that the node has, given those that were found.
    fn bus(&self, _usable: &[GpuInfo]) -> Bus {
        Bus::default()
    }

    /// Starts the library that passive readings come from, which may be slow the first time.
    fn start_management(&self) {}

    /// The readers of NVML, as they find a GPU at rest.
    fn readers(&self) -> crate::management::Management {
        crate::management::Management::real().clone()
    }

    /// Probes the health of a GPU and its PCIe path. `turn` counts the run's earlier readings.
    fn examine_gpu(&self, pci_address: &str, turn: u32) -> Vec<Sign>;

    /// Probes the health of the rest of the node, with the kernel's log from `from_line` on.
    fn examine_node(&self, from_line: u64, turn: u32) -> Vec<Sign>;

    fn sysfs(&self) -> Sysfs {
        Sysfs::default()
    }

    /// Probes the health of an RDMA port and its card.
    fn examine_port(&self, device: &str, port: u8, _turn: u32) -> Vec<Sign> {
        self.sysfs().port_signs(device, port)
    }

    /// What one of the node's own programs prints. `None` if it is not installed.
    fn output_of(&self, program: &str, arguments: &[&str]) -> Option<String> {
        let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().ok()?;
        Some(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn open(&self, uuid: &str, host_buffer: HostBuffer) -> Result<Box<dyn Gpu>>;
}

/// Every call returns with the device idle.
pub trait Gpu {
    fn info(&self) -> &GpuInfo;

    /// The pinned host memory that was asked for when the GPU was opened.
    fn host_buffer(&self) -> Span;

    fn host_placement(&self) -> Placement;

    /// Seconds since the GPU was opened.
    fn clock(&self) -> f64;

    fn free_bytes(&self) -> Result<u64>;

    fn allocate(&mut self, bytes: u64) -> Result<Span>;

    /// Frees everything from `allocate`.
    fn release_all(&mut self);

    /// Writes the start of `to`.
    fn upload(&mut self, to: Span, bytes: &[u8]) -> Result<()>;

    /// Host memory is read by the CPU, without crossing the link.
    fn download(&mut self, from: Span) -> Result<Vec<u8>>;

    /// Queues every lane behind one latch and then releases them together, so that the host is
    /// outside the timing. The operations of one lane run in order.
    fn run(&mut self, lanes: &[&[Op]]) -> Result<Vec<Vec<Outcome>>>;

    /// Runs `load` and reads the link's state meanwhile, since an idle link slows down.
    fn link_during(&mut self, load: &[Op]) -> Result<Option<Link>>;

    /// Runs the pointer chase once from each of its starts, each time on an SM that has not run it.
    fn chase(&mut self, chase: &Chase) -> Result<Vec<Turn>>;

    /// Finds the lower bound of every `u32` key in the sorted table, in many blocks on each queue.
    fn search(&mut self, table: Span, keys: Span, queues: usize) -> Result<Vec<Answers>>;

    /// Launches a kernel that only hands `token` back. Gives what came back, and the seconds taken.
    fn dispatch(&mut self, queue: usize, token: u32) -> Result<(u32, f64)>;

    /// Gives each block's start and end, in seconds on the GPU's clock since the first start.
    fn put(&mut self, puts: &Puts) -> Result<Vec<(f64, f64)>>;

    /// `None` if this GPU, or its cuBLAS, has no such load.
    fn stress(&mut self, slice: &Slice) -> Result<Option<Loaded>>;

    /// Those that this GPU and its driver can run. On a machine's first run, they must be compiled.
    fn unit_tests(&mut self) -> Result<Vec<&'static UnitTest>>;

    fn exercise(&mut self, exercise: &Exercise) -> Result<Marks>;

    /// Runs a kernel that does nothing for this long.
    fn stall(&mut self, time: std::time::Duration) -> Result<()>;

    /// A rank for collective operations, with buffers of its own.
    fn communicator(&mut self, settings: Settings) -> Found;

    /// Lets other processes have the memory that is kept between jobs.
    fn give_back_memory(&mut self);

    /// Memory of another GPU, until `release_all`. `None` if this GPU cannot reach it.
    fn allocate_on_peer(&mut self, uuid: &str, bytes: u64) -> Result<Option<Span>>;

    fn sharing(&mut self) -> &mut dyn Sharing;

    /// `None` if nothing is known of them.
    fn conditions(&self) -> Option<Conditions> {
        None
    }

    fn run_in_order(&mut self, ops: &[Op]) -> Result<Vec<Outcome>> {
        Ok(self.run(&[ops])?.concat())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Host,
    Device(usize),
    Peer,
    /// Memory that is shared between processes.
    Window(usize),
}

/// A range of bytes. Back ends refuse one that leaves its buffer or splits a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub buffer: Buffer,
    pub offset: u64,
    pub bytes: u64,
}

impl Span {
    pub fn whole(buffer: Buffer, bytes: u64) -> Self {
        Self { buffer, offset: 0, bytes }
    }

    pub fn part(self, offset: u64, bytes: u64) -> Self {
        Self { offset: self.offset + offset, bytes, ..self }
    }

    pub fn split_at(self, offset: u64) -> (Self, Self) {
        (self.part(0, offset), self.part(offset, self.bytes - offset))
    }

    /// The indices of these bytes in a buffer of `capacity` bytes, if there is one.
    pub fn within(self, capacity: Option<usize>) -> Result<std::ops::Range<usize>> {
        let range = || {
            let start = usize::try_from(self.offset).ok()?;
            let end = start.checked_add(usize::try_from(self.bytes).ok()?)?;
            let aligned = (self.offset | self.bytes).is_multiple_of(CELL_BYTES);
            (aligned && start < end && end <= capacity?).then_some(start..end)
        };
        range().ok_or_else(|| Failure::software(format_args!("{self:?} does not fit its buffer")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The driver's own copy: a copy engine across the link, its own kernel inside the GPU.
    Driver,
    Sm,
    Tma,
    /// A kernel's stores to a multicast group.
    Multicast,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: Span,
    /// As long as `from`.
    pub to: Span,
}

impl Transfer {
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        Self { from: self.from.part(offset, bytes), to: self.to.part(offset, bytes) }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Sweep(Sweep),
    Copy(Engine, Transfer),
    /// Two transfers of one length, made by alternate warps of one kernel.
    SplitWarp(Transfer, Transfer),
    /// The same as nvbandwidth makes them: each address is copied `Op::REPEATS` times in a row.
    RepeatedSplitWarp(Transfer, Transfer),
}

impl Op {
    pub const REPEATS: u32 = 16;

    pub fn fill(span: Span, pattern: Pattern) -> Self {
        Self::Sweep(Sweep { write: Some((pattern, Writes::All)), ..Sweep::over(span) })
    }

    pub fn compare(span: Span, pattern: Pattern) -> Self {
        Self::Sweep(Sweep { expect: Some(pattern), ..Sweep::over(span) })
    }
}

/// One traversal, in which each cell is compared and then written.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub span: Span,
    pub expect: Option<Pattern>,
    pub write: Option<(Pattern, Writes)>,
    pub descending: bool,
}

impl Sweep {
    pub fn over(span: Span) -> Self {
        Self { span, expect: None, write: None, descending: false }
    }
}

/// Which cells are written: see [`Pattern::is_marked`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    All,
    Marked,
    Unmarked,
}

/// Times are seconds since the latch opened.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub start: f64,
    pub end: f64,
    pub mismatch: Option<Mismatch>,
}

impl Outcome {
    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub words: u64,
    pub bits: u64,
    /// The index in the span of the lowest wrong word, and what it held.
    pub first_word: u64,
    pub observed: u64,
}

impl Mismatch {
    /// Compares on the CPU, with the word that `expected` gives for each index.
    pub fn find(bytes: &[u8], expected: impl Fn(u64) -> u64) -> Option<Self> {
        let mut mismatch = None;
        for (index, word) in (0..).zip(bytes.as_chunks().0) {
            let observed = u64::from_le_bytes(*word);
            let bits = observed ^ expected(index);
            if bits != 0 {
                let found =
                    mismatch.get_or_insert(Self { words: 0, bits: 0, first_word: index, observed });
                found.words += 1;
                found.bits |= bits;
            }
        }
        mismatch
    }
}

/// Every thread puts `windows` windows of `window` messages. After each window it waits for its
/// puts to complete, which NVSHMEM calls a quiet.
#[derive(Clone, Copy, Debug)]
pub struct Puts {
    /// A slot for every message: by window, then by place in the window, then by sender.
    pub slots: Span,
    pub key: u64,
    /// Where the first message stands in the stream of all messages. A multiple of a cell.
    pub first_byte: u64,
    /// 8, or a multiple of a cell.
    pub bytes: u32,
    pub window: u32,
    pub windows: u32,
    pub blocks: u32,
    pub threads: u32,
    /// For one sender of 8 bytes: each message is read back, in place of a quiet.
    pub echo: bool,
}

impl Puts {
    pub fn messages(&self) -> u64 {
        [self.window, self.windows, self.blocks, self.threads].map(u64::from).iter().product()
    }

    /// What the slots hold afterwards. Each word is its own place in the stream, so each message
    /// carries its sequence number.
    pub fn pattern(&self) -> Pattern {
        Pattern::from(Shape::Address { key: self.key }).skip(self.first_byte)
    }
}

pub struct Chase<'a> {
    /// The ring's nodes, whose count is a power of two. Each starts with the `u32` index of the next.
    pub ring: Span,
    pub starts: &'a [u32],
    /// A turn makes one more load than this, to end the last hop.
    pub hops: u32,
    /// Walk the path once before timing it, so that it is in the nearest L2 slice.
    pub warm: bool,
    pub by_tma: bool,
}

impl Chase<'_> {
    pub const NODE_BYTES: u64 = 128;
    pub const MAX_HOPS: u32 = 1024;
}

pub struct Turn {
    /// `None` if the launch reached no fresh SM.
    pub sm: Option<u32>,
    /// The sum of the indices read.
    pub sum: u64,
    pub hop_seconds: Vec<f64>,
}

/// One block's answers.
pub struct Answers {
    pub sm: u32,
    pub indices: Vec<u32>,
}
