//! A simulated GPU's operations, with the times that its platform would take.

mod peers;
mod shares;
mod units;

use rackqual_gpu::collective::{Found, Settings};
use rackqual_gpu::management::Management;
use rackqual_gpu::pattern::{Pattern, Shape};
use rackqual_gpu::units::{Exercise, Marks, UnitTest};
use rackqual_gpu::{
    Answers, Buffer, Chase, Engine, Gpu, Loaded, Mismatch, Op, Outcome, Puts, Result, Sharing,
    Slice, Span, Transfer, Turn, Unit, Wrong,
};
use rackqual_shared::wire::load::{Conditions, Load};
use rackqual_shared::wire::{Failure, GpuInfo, Link, Placement, clip};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::shares::Shares;
use self::units::Units;
use super::collective::SimulatedRank;
use super::load::Chip;
use super::memory::Memory;
use super::paths::End;
use super::{FaultKind, SimulatedNode, scale_model};

/// A launch's cost, scaled down like the buffers.
const LAUNCH_SECONDS: f64 = 2e-9;

pub struct SimulatedGpu {
    node: SimulatedNode,
    index: usize,
    /// How many GPUs are loading the one that this copies with.
    crowd: usize,
    info: GpuInfo,
    management: Management,
    /// By GPU.
    ends: Vec<End>,
    shares: Shares,
    /// Of the host link as it trained, in bytes a second.
    link_peak: f64,
    is_on_c2c: bool,
    faults: Vec<FaultKind>,
    memory: Memory,
    random: Pcg64Mcg,
    wrong_sm: Option<u32>,
    clock: f64,
    warm_ups: u32,
    crossings: u32,
    chip: Chip,
    units: Units,
}

impl SimulatedGpu {
    pub fn new(node: &SimulatedNode, index: usize, listed: GpuInfo) -> Self {
        let (management, board, faults) =
            (node.management(0, true), &node.platform.board, node.faults_on(index));
        let info = scale_model(&management.with_surroundings(listed));
        let mut random = Pcg64Mcg::seed_from_u64(node.seed_of(index));
        let sm = random.random_range(0..info.sm_count);
        let c2c = management.bus(std::slice::from_ref(&info)).setup_of(&info.pci_address).c2c;
        let c2c = c2c.and_then(|it| Some(f64::from(it.links_up) * f64::from(it.megabytes?) * 1e6));
        let pcie = management.current_link(&info.pci_address).map(Link::bytes_per_second);
        let watts = management.vitals(&info.pci_address).1.unwrap_or(u16::MAX);
        let pace = node.pace(index, None, FaultKind::SlowCompute);
        Self {
            wrong_sm: faults.contains(&FaultKind::WrongAnswer).then_some(sm),
            memory: Memory::new(&faults, &mut random),
            chip: Chip::new(board, info.sm_count, watts, sm, pace, &mut random),
            units: Units::new(&info, &faults, node.seed_of(index)),
            shares: Shares::new(board, node.seed_of(index)),
            link_peak: c2c.or(pcie).unwrap_or(board.host_link_peak()),
            is_on_c2c: c2c.is_some(),
            ends: node.ends(&management),
            management,
            crossings: 0,
            node: node.clone(),
            index,
            crowd: 1,
            info,
            faults,
            random,
            clock: 0.0,
            warm_ups: 0,
        }
    }

    fn has(&self, fault: FaultKind) -> bool {
        self.faults.contains(&fault)
    }

    fn pace(&self, fault: FaultKind) -> f64 {
        self.node.pace(self.index, None, fault)
    }

    fn launch(&self) {
        self.node.launch_on(self.index);
    }

    fn noisy(&mut self, seconds: f64, noise: f64) -> f64 {
        seconds * (1.0 + self.random.random_range(-noise..noise))
    }

    fn link_seconds(&mut self, bytes: u64, efficiency: f64) -> f64 {
        let dip = if self.has(FaultKind::LinkDip) && self.warm_ups == 1 { 0.45 } else { 1.0 };
        let rate = self.link_peak * efficiency * self.pace(FaultKind::SlowLink) * dip;
        self.crossings = self.crossings.wrapping_add(1);
        let delays = [
            (self.has(FaultKind::PcieReplays) && !self.is_on_c2c, 1.0 / 0.55),
            (self.has(FaultKind::LinkStalls) && self.crossings.is_multiple_of(20), 10.0),
            (self.has(FaultKind::HostBusy) && self.random.random_ratio(3, 4), 1.0 / 0.45),
            // The host has other things to do.
            (self.random.random_ratio(1, 100), 1.6),
        ];
        let delay: f64 = delays.iter().filter(|row| row.0).map(|row| row.1).product();
        self.noisy(bytes as f64 / rate * delay, 0.02)
    }

    fn memory_seconds(&mut self, traffic: u64, efficiency: f64) -> f64 {
        let share = if self.has(FaultKind::TenantArrives) { 0.5 } else { 1.0 };
        let health = self.pace(FaultKind::SlowHbm) * share;
        let rate = self.info.memory_peak().unwrap_or(1.0) * efficiency * health;
        self.noisy(traffic as f64 / rate, 0.002)
    }

    fn copy(&mut self, engine: Engine, transfer: Transfer) -> Result<()> {
        let mut bytes = self.memory.read(transfer.from)?.to_vec();
        if self.has(FaultKind::LinkCorrupt)
            && engine == Engine::Sm
            && transfer.from.buffer == Buffer::Host
        {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 0x10;
        }
        self.memory.write(transfer.to, &bytes)
    }

    fn execute(&mut self, op: Op, lanes: usize) -> Result<(f64, Option<Mismatch>)> {
        let both_ways = lanes > 1;
        let seconds = match op {
            Op::Sweep(sweep) => {
                let bytes = sweep.span.bytes;
                let seconds = match (sweep.expect, sweep.write) {
                    (Some(_), Some(_)) => self.memory_seconds(2 * bytes, self.shares.local_copy[1]),
                    (Some(_), None) => self.memory_seconds(bytes, self.shares.read),
                    (None, _) => self.memory_seconds(bytes, self.shares.write),
                };
                return Ok((seconds, self.memory.sweep(sweep)?));
            }
            Op::Copy(engine, transfer) if matches!(transfer.to.buffer, Buffer::Window(_)) => {
                self.peer_copy(engine, transfer, lanes)?
            }
            Op::Copy(engine, transfer) => {
                self.copy(engine, transfer)?;
                let (bytes, by, shares) =
                    (transfer.from.bytes, usize::from(engine != Engine::Driver), &self.shares);
                match (transfer.from.buffer, transfer.to.buffer, both_ways) {
                    (Buffer::Host, _, true) => self.link_seconds(bytes, shares.both_ways_to_gpu),
                    (Buffer::Host, _, false) => self.link_seconds(bytes, shares.to_gpu[by]),
                    (_, Buffer::Host, true) => self.link_seconds(bytes, shares.both_ways_to_host),
                    (_, Buffer::Host, false) => self.link_seconds(bytes, shares.to_host[by]),
                    _ => self.memory_seconds(2 * bytes, shares.local_copy[by]),
                }
            }
            Op::SplitWarp(even, odd) | Op::RepeatedSplitWarp(even, odd) => {
                self.copy(Engine::Sm, even)?;
                self.copy(Engine::Sm, odd)?;
                let repeats = if let Op::SplitWarp(..) = op { 1 } else { Op::REPEATS.into() };
                self.link_seconds(even.from.bytes * repeats, self.shares.both_ways_by_kernel)
            }
        };
        Ok((seconds, None))
    }
}

impl Gpu for SimulatedGpu {
    fn info(&self) -> &GpuInfo {
        &self.info
    }

    fn host_buffer(&self) -> Span {
        Span::whole(Buffer::Host, Memory::HOST_BYTES)
    }

    fn host_placement(&self) -> Placement {
        Placement {
            bytes: Memory::HOST_BYTES,
            cache_bytes: Some(Memory::HOST_BYTES / 3 * 2),
            node: self.info.numa_node.map(|node| (node, 1.0)),
        }
    }

    fn clock(&self) -> f64 {
        self.clock
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.memory.free_bytes())
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span> {
        self.memory.allocate(bytes)
    }

    fn release_all(&mut self) {
        self.memory.release_all();
    }

    fn upload(&mut self, to: Span, bytes: &[u8]) -> Result<()> {
        self.memory.write(to, bytes)
    }

    fn download(&mut self, from: Span) -> Result<Vec<u8>> {
        Ok(self.memory.read(from)?.to_vec())
    }

    fn run(&mut self, lanes: &[&[Op]]) -> Result<Vec<Vec<Outcome>>> {
        self.launch();
        let mut outcomes = vec![Vec::new(); lanes.len()];
        let mut longest: f64 = 0.0;
        for (lane, outcomes) in lanes.iter().zip(&mut outcomes) {
            let mut end = 0.0;
            for &op in *lane {
                let (seconds, mismatch) = self.execute(op, lanes.len())?;
                let start = end;
                end += LAUNCH_SECONDS + seconds;
                outcomes.push(Outcome { start, end, mismatch });
            }
            longest = longest.max(end);
        }
        self.clock += longest;
        Ok(outcomes)
    }

    fn link_during(&mut self, load: &[Op]) -> Result<Option<Link>> {
        self.warm_ups += 1;
        self.run_in_order(load)?;
        Ok(self.management.current_link(&self.info.pci_address))
    }

    fn chase(&mut self, chase: &Chase) -> Result<Vec<Turn>> {
        self.launch();
        let ring: Vec<[u32; 32]> = bytemuck::pod_collect_to_vec(&self.memory.read(chase.ring)?);
        let hop = match chase.ring.buffer {
            Buffer::Host => self.node.platform.board.host.latency_seconds,
            Buffer::Device(_) if chase.warm => 145e-9,
            Buffer::Device(_) => 340e-9,
            Buffer::Peer => 800e-9,
            Buffer::Window(_) => self.path_to(self.owner(chase.ring), 1)?.latency_seconds,
        };
        let turn = |(sm, &start): (u32, &u32)| {
            let next = |&node: &u32| Some(ring[node as usize % ring.len()][0]);
            let path =
                std::iter::successors(Some(start), next).skip(1).take(chase.hops as usize + 1);
            Turn {
                sm: Some(sm),
                sum: path.map(u64::from).sum::<u64>() ^ u64::from(self.wrong_sm == Some(sm)),
                hop_seconds: (0..chase.hops).map(|_| self.noisy(hop, 0.08)).collect(),
            }
        };
        Ok((0..).zip(chase.starts).map(turn).collect())
    }

    fn search(&mut self, table: Span, keys: Span, queues: usize) -> Result<Vec<Answers>> {
        self.launch();
        let table: Vec<u32> = bytemuck::pod_collect_to_vec(&self.memory.read(table)?);
        let keys: Vec<u32> = bytemuck::pod_collect_to_vec(&self.memory.read(keys)?);
        let lower_bound = |&key: &u32| {
            u32::try_from(table.partition_point(|&value| value < key)).unwrap_or(u32::MAX)
        };
        let right: Vec<u32> = keys.iter().map(lower_bound).collect();
        let block = |sm: u32| {
            let mut indices = right.clone();
            if self.wrong_sm == Some(sm) {
                indices.iter_mut().skip(7).step_by(61).for_each(|index| *index ^= 0x20);
            }
            Answers { sm, indices }
        };
        Ok((0..queues).flat_map(|_| 0..self.info.sm_count).map(block).collect())
    }

    fn put(&mut self, puts: &Puts) -> Result<Vec<(f64, f64)>> {
        self.launch();
        let lost =
            self.has(FaultKind::PutLost).then(|| self.random.random_range(0..puts.messages()));
        let (pattern, words) = (puts.pattern(), u64::from(puts.bytes / 8));
        let before: Vec<u64> = bytemuck::pod_collect_to_vec(&self.memory.read(puts.slots)?);
        let word = |(index, &old): (u64, &u64)| {
            if Some(index / words) == lost { old } else { pattern.word(index) }
        };
        let after: Vec<u64> = (0..).zip(&before).map(word).collect();
        self.memory.write(puts.slots, bytemuck::cast_slice(&after))?;

        let (quiet, flow) = match puts.slots.buffer {
            Buffer::Device(_) => (0.8e-6, self.memory_seconds(puts.slots.bytes, 0.9)),
            Buffer::Host => (1.5e-6, self.link_seconds(puts.slots.bytes, 0.8)),
            Buffer::Peer | Buffer::Window(_) => (2e-6, puts.slots.bytes as f64 / 350e9),
        };
        let seconds = flow
            + self.noisy(f64::from(puts.windows) * (quiet + f64::from(puts.window) * 4e-9), 0.02);
        self.clock += seconds;
        Ok(vec![(0.0, seconds); puts.blocks as usize])
    }

    /// It moves real bytes through each relay and reads one page, and works out the rest.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a count of bytes")]
    fn stress(&mut self, slice: &Slice) -> Result<Option<Loaded>> {
        const PAGE: u64 = 4096;
        let has_it = match slice.load {
            Load::PeakBf16 | Load::PeakFp8 => self.info.has_wgmma(),
            Load::Cublas => self.info.has_cublas(),
            Load::CublasFp8 => self.info.has_fp8(),
            _ => true,
        };
        if !has_it {
            return Ok(None);
        }
        self.launch();
        self.units.is_under_load = true;
        let mut loaded = self.chip.run(slice, self.info.sm_count, &self.faults, &mut self.random);
        for &[first, host, last] in slice.relays {
            self.copy(Engine::Driver, Transfer { from: first, to: host })?;
            self.copy(Engine::Sm, Transfer { from: host, to: last })?;
            loaded.link_bytes += (loaded.seconds / self.link_seconds(1, 0.6)) as u64;
        }
        let offset = self.random.random_range(0..slice.memory.bytes / PAGE) * PAGE;
        let pattern = Pattern::from(Shape::Random { key: slice.key }).skip(offset);
        let found = pattern.compare(&self.memory.read(slice.memory.part(offset, PAGE))?);
        let wrong = |found: Mismatch| Wrong {
            unit: Unit::Hbm,
            sm: Some(0),
            count: found.words,
            expected: 0.0,
            observed: found.bits.count_ones().into(),
        };
        loaded.wrong.extend(found.map(wrong));
        self.clock += loaded.seconds;
        Ok(Some(loaded))
    }

    fn unit_tests(&mut self) -> Result<Vec<&'static UnitTest>> {
        self.units.is_under_load = false;
        Ok(Units::tests_of(&self.info).collect())
    }

    fn exercise(&mut self, exercise: &Exercise) -> Result<Marks> {
        self.launch();
        Ok(self.units.run(exercise))
    }

    fn stall(&mut self, time: std::time::Duration) -> Result<()> {
        std::thread::sleep(time);
        Ok(())
    }

    fn sharing(&mut self) -> &mut dyn Sharing {
        self
    }

    fn conditions(&self) -> Option<Conditions> {
        Some(self.management.conditions(&self.info.pci_address))
    }

    fn communicator(&mut self, settings: Settings) -> Found {
        match settings.library.filter(|path| !std::path::Path::new(path).exists()) {
            Some(path) => Err(clip(format_args!("NCCL could not be loaded: there is no {path}"))),
            None => Ok(Box::new(SimulatedRank::new(&self.node, self.index, settings.ports.len()))),
        }
    }

    fn give_back_memory(&mut self) {
        self.memory.release_all();
    }

    fn allocate_on_peer(&mut self, uuid: &str, bytes: u64) -> Result<Option<Span>> {
        let gpus = self.node.cuda().map(|(_, gpus)| gpus).unwrap_or_default();
        let peer = gpus
            .iter()
            .find(|gpu| gpu.uuid == uuid)
            .and_then(|it| self.node.platform.number_of(&it.pci_address));
        // Its own worker has the one context that it allows.
        if peer.is_some_and(|peer| self.node.has(peer, FaultKind::ExclusiveProcess)) {
            return Err(Failure::software(
                "reaching a peer GPU: the device is busy or unavailable",
            ));
        }
        Ok(Some(Span::whole(Buffer::Peer, bytes)))
    }

    fn dispatch(&mut self, _queue: usize, token: u32) -> Result<(u32, f64)> {
        self.launch();
        Ok((token, self.noisy(9e-6, 0.2)))
    }
}
