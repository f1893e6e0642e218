//! One open GPU.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{fs, thread};

use cudarc::driver::CudaContext;
use rackqual_shared::wire::load::Conditions;
use rackqual_shared::wire::peers::{Handle, Wiring};
use rackqual_shared::wire::{Failure, GpuInfo, HostBuffer, Link, Placement};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::arena::{Arena, LARGE_PAGE_BYTES};
use super::batch::Batcher;
use super::communicator::Rank;
use super::kernels::{Kernels, MAX_SM_IDS, RawTurn, TurnOutput};
use super::memory::{Buffers, DeviceMemory, PinnedMemory, Windows, map_host_memory};
use super::stress::Stresser;
use crate::collective::nccl::Nccl;
use crate::collective::{Found, Settings};
use crate::cuda::cublas::Preload;
use crate::cuda::examiner::Examiner;
use crate::cuda::windows::has_multicast;
use crate::driver::{Context, Doing, Stream};
use crate::management::Management;
use crate::sysfs::{self, Sysfs};
use crate::units::{Exercise, Marks, UnitTest};
use crate::{
    Answers, Buffer, Chase, Exposed, Gpu, Joint, Loaded, Op, Outcome, Puts, Result, Sharing, Slice,
    Span, Turn,
};

const MINIMAL_HOST_BYTES: u64 = 2 << 20;
/// Below this, the slices that the buffer is timed in are too short to show a link's full rate.
const LEAST_COPY_BYTES: u64 = 384 << 20;

pub struct InstalledGpu {
    info: GpuInfo,
    context: Context,
    kernels: Kernels,
    streams: Vec<Stream>,
    buffers: Buffers,
    batcher: Batcher,
    echo: PinnedMemory,
    block_times: DeviceMemory,
    stresser: Option<Stresser>,
    /// It outlives the job, whose end must not wait for a slow disk.
    cublas: Option<Preload>,
    examiner: Option<Examiner>,
    /// The examiner's memory, until `release_all`.
    exam_room: Option<Span>,
    cache_bytes: Option<u64>,
    opened: Instant,
}

impl InstalledGpu {
    /// The thread and its host memory are placed on `numa_node`.
    pub fn open(
        ordinal: i32,
        info: GpuInfo,
        host_buffer: HostBuffer,
        numa_node: Option<u32>,
    ) -> Result<Self> {
        let sysfs = Sysfs::default();
        let cache_bytes = sysfs.last_level_cache_bytes();
        let host_bytes = match host_buffer {
            HostBuffer::Minimal => MINIMAL_HOST_BYTES,
            HostBuffer::BeyondCache => (cache_bytes.unwrap_or(0) / 4 * 5).max(LEAST_COPY_BYTES),
            HostBuffer::Bytes(bytes) => bytes.max(MINIMAL_HOST_BYTES),
        };
        if let Some(cpus) = numa_node.and_then(|node| sysfs.node_cpus(node)) {
            run_on(&cpus);
        }

        let mapping = thread::Builder::new()
            .spawn(move || map_host_memory(host_bytes.next_multiple_of(4096), numa_node))
            .map_err(Failure::software)?;
        let context = Context::new(ordinal, &info)?;
        let kernels = Kernels::load(&context, &info)?;
        let map = mapping.join().map_err(|_| Failure::software("mapping host memory failed"))??;
        Ok(Self {
            info,
            kernels,
            streams: vec![Stream::new(&context).doing("creating a stream")?],
            buffers: Buffers {
                host: PinnedMemory::new(&context, map)?,
                device: Arena::default(),
                peer: None,
                windows: Windows::default(),
            },
            batcher: Batcher::new(&context)?,
            echo: PinnedMemory::new(&context, map_host_memory(4096, None)?)?,
            block_times: DeviceMemory::new(&context, MAX_SM_IDS as u64 * 16)?,
            stresser: None,
            cublas: None,
            examiner: None,
            exam_room: None,
            cache_bytes,
            opened: Instant::now(),
            context,
        })
    }

    fn cuda(&self) -> Result<Arc<CudaContext>> {
        match &self.context {
            Context::Cuda(context) => Ok(context.clone()),
            Context::Hip(..) => {
                Err(Failure::software("an AMD GPU shares memory only within its host"))
            }
        }
    }

    fn need_streams(&mut self, count: usize) -> Result<()> {
        while self.streams.len() < count {
            self.streams.push(Stream::new(&self.context).doing("creating a stream")?);
        }
        Ok(())
    }

    fn start(&mut self, lanes: &[&[Op]]) -> Result<()> {
        self.need_streams(lanes.len())?;
        self.batcher.queue(&self.kernels, &self.buffers, &self.streams, lanes, None)?;
        self.batcher.open();
        Ok(())
    }

    fn window(&self, index: usize) -> Span {
        Span::whole(
            Buffer::Window(index),
            self.buffers.windows.region(index).map_or(0, |region| region.bytes()),
        )
    }

    /// Every byte is `fill` by the time that any stream can use it.
    fn scratch(&mut self, bytes: usize, fill: u8) -> Result<Span> {
        let span = self.allocate(bytes as u64)?;
        self.buffers.region(span)?.fill(fill, &self.streams[0])?;
        self.streams[0].synchronize().doing("clearing memory")?;
        Ok(span)
    }
}

/// Moves this thread beside the GPU, if the scheduler gave us any CPU there. That also places
/// memory where a container forbids `mbind`.
pub fn run_on(cpus: &[usize]) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut near = CpuSet::new();
    for &cpu in cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu)) {
        near.set(cpu);
    }
    let _refused_if_empty = sched_setaffinity(None, &near);
}

impl Gpu for InstalledGpu {
    fn info(&self) -> &GpuInfo {
        &self.info
    }

    fn host_buffer(&self) -> Span {
        Span::whole(Buffer::Host, self.buffers.host.region().bytes())
    }

    fn host_placement(&self) -> Placement {
        let maps = fs::read_to_string("/proc/self/numa_maps").unwrap_or_default();
        Placement {
            bytes: self.host_buffer().bytes,
            cache_bytes: self.cache_bytes,
            node: sysfs::main_node(&maps, self.buffers.host.bytes().as_ptr().addr()),
        }
    }

    fn clock(&self) -> f64 {
        self.opened.elapsed().as_secs_f64()
    }

    fn free_bytes(&self) -> Result<u64> {
        let free = self.context.free_bytes().doing("asking for free memory")?;
        Ok(free + self.buffers.device.idle_bytes())
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span> {
        Ok(Span::whole(Buffer::Device(self.buffers.device.allocate(&self.context, bytes)?), bytes))
    }

    fn release_all(&mut self) {
        (self.stresser, self.exam_room) = (None, None);
        self.buffers.windows = Windows::default();
        self.buffers.device.release_all();
        if let Some(peer) = self.buffers.peer.take() {
            // Freeing it makes the peer's context current.
            drop(peer);
            let _the_next_call_will_say = self.context.bind();
        }
    }

    fn stress(&mut self, slice: &Slice) -> Result<Option<Loaded>> {
        self.need_streams(1 + slice.relays.len())?;
        let stresser = match &mut self.stresser {
            Some(stresser) => stresser,
            none => none.insert(Stresser::new(&self.context, &self.info, slice.key)?),
        };
        if slice.cublas_follows && self.info.has_cublas() {
            self.cublas.get_or_insert_with(|| Preload::start(&self.context));
        }
        stresser.run(slice, &self.kernels, &self.buffers, &self.streams[..=slice.relays.len()])
    }

    fn unit_tests(&mut self) -> Result<Vec<&'static UnitTest>> {
        if !self.info.has_unit_tests() {
            return Ok(Vec::new());
        }
        let examiner = match &mut self.examiner {
            Some(examiner) => examiner,
            none => none.insert(Examiner::new(&self.context, &self.info)?),
        };
        let (tests, bytes) = (examiner.tests(), examiner.room());
        if self.exam_room.is_none() {
            self.exam_room = Some(self.allocate(bytes)?);
        }
        Ok(tests)
    }

    fn exercise(&mut self, exercise: &Exercise) -> Result<Marks> {
        let ready = self.examiner.as_mut().zip(self.exam_room);
        let (examiner, room) = ready.ok_or_else(|| Failure::software("no unit test is loaded"))?;
        examiner.run(exercise, self.buffers.region(room)?, &self.streams[0])
    }

    fn conditions(&self) -> Option<Conditions> {
        Some(Management::real().conditions(&self.info.pci_address))
    }

    fn stall(&mut self, time: std::time::Duration) -> Result<()> {
        self.echo.signal().store(0, Ordering::Release);
        self.kernels.latch(&self.streams[0], self.echo.region(), 1, time)?;
        self.streams[0].synchronize().doing("stalling")
    }

    fn sharing(&mut self) -> &mut dyn Sharing {
        self
    }

    fn communicator(&mut self, settings: Settings) -> Found {
        Ok(Box::new(Rank::new(
            Nccl::load(settings, self.info.is_amd())?,
            &self.context,
            &self.info,
        )))
    }

    fn give_back_memory(&mut self) {
        (self.buffers.device, self.exam_room) = (Arena::default(), None);
    }

    fn allocate_on_peer(&mut self, uuid: &str, bytes: u64) -> Result<Option<Span>> {
        self.buffers.peer = DeviceMemory::on_peer(&self.context, uuid, bytes)?;
        self.context.bind().doing("reaching a peer GPU")?;
        Ok(self.buffers.peer.is_some().then(|| Span::whole(Buffer::Peer, bytes)))
    }

    fn put(&mut self, puts: &Puts) -> Result<Vec<(f64, f64)>> {
        let times = self.block_times.region().part(0, u64::from(puts.blocks) * 16)?;
        self.kernels.put(&self.streams[0], self.buffers.region(puts.slots)?, puts, times)?;
        self.streams[0].synchronize().doing("putting messages")?;
        let times: Vec<[u64; 2]> = times.read()?;
        let origin = times.iter().map(|[start, _]| *start).min().unwrap_or(0);
        let seconds = |ticks: u64| self.kernels.seconds(ticks.saturating_sub(origin) as f64);
        Ok(times.iter().map(|&[start, end]| (seconds(start), seconds(end))).collect())
    }

    fn upload(&mut self, to: Span, bytes: &[u8]) -> Result<()> {
        let region = self.buffers.region(to)?.part(0, bytes.len() as u64)?;
        if to.buffer != Buffer::Host {
            return region.write(bytes, &self.streams[0]);
        }
        let host = self.buffers.host.bytes_mut();
        let start = to.within(Some(host.len()))?.start;
        host[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn download(&mut self, from: Span) -> Result<Vec<u8>> {
        if from.buffer != Buffer::Host {
            return self.buffers.region(from)?.read();
        }
        let host = self.buffers.host.bytes();
        Ok(host[from.within(Some(host.len()))?].to_vec())
    }

    fn run(&mut self, lanes: &[&[Op]]) -> Result<Vec<Vec<Outcome>>> {
        self.start(lanes)?;
        self.batcher.finish(lanes)
    }

    fn link_during(&mut self, load: &[Op]) -> Result<Option<Link>> {
        self.start(&[load])?;
        let link = Management::real().current_link(&self.info.pci_address);
        self.batcher.finish(&[load])?;
        Ok(link)
    }

    fn chase(&mut self, chase: &Chase) -> Result<Vec<Turn>> {
        let hops = chase.hops as usize;
        let sm_had_turn = self.scratch(MAX_SM_IDS * 4, 0)?;
        let turns = self.scratch(chase.starts.len() * size_of::<RawTurn>(), 0)?;
        let hop_cycles = self.scratch(chase.starts.len() * hops * 4, 0)?;
        let [ring, sm_had_turn, turns, hop_cycles] =
            [chase.ring, sm_had_turn, turns, hop_cycles].map(|span| self.buffers.region(span));
        let (ring, sm_had_turn, turns, hop_cycles) = (ring?, sm_had_turn?, turns?, hop_cycles?);
        let stream = &self.streams[0];
        for (index, &start) in chase.starts.iter().enumerate() {
            let out = TurnOutput {
                sm_had_turn,
                turn: turns.slot(index, size_of::<RawTurn>())?,
                hop_cycles: hop_cycles.slot(index, hops * 4)?,
            };
            self.kernels.chase(stream, ring, chase, start, &out)?;
        }
        stream.synchronize().doing("chasing pointers")?;

        let turns: Vec<RawTurn> = turns.read()?;
        let hop_cycles: Vec<u32> = hop_cycles.read()?;
        // The SM clock varies and the wall clock is coarse, so one is scaled by the other over
        // all turns.
        let total =
            |field: fn(&RawTurn) -> u64| turns.iter().map(|turn| field(turn) as f64).sum::<f64>();
        let cycle_seconds =
            self.kernels.seconds(total(|turn| turn.ticks)) / total(|turn| turn.cycles);
        let turn = |(raw, cycles): (&RawTurn, &[u32])| Turn {
            sm: (raw.claimed != 0).then_some(raw.sm),
            sum: raw.sum,
            hop_seconds: cycles.iter().map(|&count| f64::from(count) * cycle_seconds).collect(),
        };
        Ok(turns.iter().zip(hop_cycles.chunks(hops)).map(turn).collect())
    }

    fn search(&mut self, table: Span, keys: Span, queues: usize) -> Result<Vec<Answers>> {
        self.need_streams(queues)?;

        let row_words = usize::try_from(keys.bytes / 4 + 1).map_err(Failure::software)?;
        let rows =
            usize::try_from(self.kernels.blocks_to_reach_every_sm()).map_err(Failure::software)?;

        // All ones is neither an SM's number nor a result, so a row that was not written shows.
        let outputs = (0..queues)
            .map(|_| self.scratch(rows * row_words * 4, 0xff))
            .collect::<Result<Vec<_>>>()?;
        let (table, keys) = (self.buffers.region(table)?, self.buffers.region(keys)?);
        for (stream, &output) in self.streams.iter().zip(&outputs) {
            self.kernels.search(stream, table, keys, self.buffers.region(output)?)?;
        }
        self.context.synchronize().doing("searching")?;

        let mut answers = Vec::new();
        for output in outputs {
            let words: Vec<u32> = self.buffers.region(output)?.read()?;
            let row = |row: &[u32]| Answers { sm: row[0], indices: row[1..].to_vec() };
            answers.extend(words.chunks(row_words).map(row));
        }
        Ok(answers)
    }

    fn dispatch(&mut self, queue: usize, token: u32) -> Result<(u32, f64)> {
        self.need_streams(queue + 1)?;
        self.echo.signal().store(!token, Ordering::Release);
        let stream = &self.streams[queue];
        let start = Instant::now();
        self.kernels.echo(stream, self.echo.region(), token)?;
        stream.synchronize().doing("dispatching")?;
        let seconds = start.elapsed().as_secs_f64();
        Ok((self.echo.signal().load(Ordering::Acquire), seconds))
    }
}

impl Sharing for InstalledGpu {
    fn wiring(&self) -> Wiring {
        Wiring {
            multicast: self.cuda().is_ok_and(|context| has_multicast(&context)),
            ..Management::real().wiring(&self.info.pci_address)
        }
    }

    fn allocate_for_nic(&mut self, bytes: u64) -> Result<Exposed> {
        // A dma-buf is made of whole pages, and only a buffer this large begins on one.
        let span = self.allocate(bytes.next_multiple_of(LARGE_PAGE_BYTES))?;
        let address = self.buffers.region(span)?.address();
        let dma_buf =
            usize::try_from(span.bytes).ok().and_then(|it| self.context.dma_buf(address, it));
        Ok(Exposed { span, address, dma_buf })
    }

    fn share(&mut self, bytes: u64, across_hosts: bool) -> Result<(Span, Handle)> {
        let (index, handle) = match &self.context {
            Context::Hip(hip, _) if !across_hosts => {
                self.buffers.windows.hip.share(hip, &self.context, bytes)?
            }
            _ => {
                let context = self.cuda()?;
                self.buffers.windows.cuda.share(&context, bytes, across_hosts)?
            }
        };
        Ok((self.window(index), handle))
    }

    fn attach(&mut self, handle: &Handle) -> Result<Option<Span>> {
        let index = match &self.context {
            Context::Hip(hip, _) => self.buffers.windows.hip.attach(hip, &self.context, handle)?,
            Context::Cuda(context) => self.buffers.windows.cuda.attach(context, handle)?,
        };
        Ok(index.map(|index| self.window(index)))
    }

    fn create_group(&mut self, members: u32, across_hosts: bool) -> Result<Handle> {
        self.buffers.windows.cuda.create_group(members, across_hosts)
    }

    fn join_group(&mut self, handle: &Handle) -> Result<()> {
        let context = self.cuda()?;
        self.kernels.load_multicast(&self.context)?;
        self.buffers.windows.cuda.join_group(&context, handle)
    }

    fn bind_group(&mut self) -> Result<Span> {
        let context = self.cuda()?;
        self.buffers.windows.cuda.bind_group(&context).map(|index| self.window(index))
    }

    fn run_jointly(
        &mut self,
        lanes: &[&[Op]],
        joint: Joint,
        all_queued: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Vec<Vec<Outcome>>>> {
        self.need_streams(lanes.len())?;
        self.batcher.queue(&self.kernels, &self.buffers, &self.streams, lanes, Some(joint))?;
        let met = all_queued();
        self.batcher.open();
        let outcomes = self.batcher.finish(lanes)?;
        met.map(|()| (!self.batcher.expired()).then_some(outcomes))
    }
}
