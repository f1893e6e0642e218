//! A simulated rank of collective operations. Each writes its real input to a file that the group
//! shares, and works its own output out from everyone's. The ranks may be on different simulated nodes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};
use rackqual_gpu::Result;
use rackqual_gpu::collective::{
    Communicator, ELEMENT_BYTES, Exchange, Lap, LapOutcome, MOST_LAPS, Place, Progress, UniqueId,
};
use rackqual_gpu::lending::{Lender, borrow};
use rackqual_shared::wire::Failure;
use rackqual_shared::wire::peers::Handle;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::paths::End;
use crate::{FaultKind, SimulatedNode};

/// What a ring carries through one 400G port, in bytes a second.
const PORT_RATE: f64 = 47e9;
/// With fewer ranks, the switch's adders gain nothing over a ring.
const LEAST_FOR_A_BOARD: usize = 5;
/// Of a ring's all-reduce: what two ranks reach, and what the other operations do.
const OF_A_PAIR: f64 = 0.93;
const OF_OTHER_OPERATIONS: f64 = 0.96;
const WRONG_BIT: u32 = 1 << 9;

/// What a rank tells the others of itself.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Card {
    node: u32,
    gpu: u32,
    pace: f64,
    is_wrong: u64,
}

/// The file has a byte for each rank, which changes once it has written a batch. Then come the
/// cards, and then each rank's inputs.
pub struct SimulatedRank {
    node: SimulatedNode,
    gpu: usize,
    ends: Vec<End>,
    ports: usize,
    random: Pcg64Mcg,
    lender: Option<Lender>,
    file: Option<File>,
    place: Place,
    /// Joining counts as the first.
    batch: u8,
    laps: Vec<Lap>,
}

impl SimulatedRank {
    pub fn new(node: &SimulatedNode, gpu: usize, ports: usize) -> Self {
        Self {
            node: node.clone(),
            gpu,
            ends: node.ends(&node.management(0, true)),
            ports,
            random: Pcg64Mcg::seed_from_u64(node.seed_of(gpu).rotate_left(32)),
            lender: None,
            file: None,
            place: Place::default(),
            batch: 0,
            laps: Vec::new(),
        }
    }

    fn file(&self) -> Result<&File> {
        self.file.as_ref().ok_or_else(|| Failure::software("this rank has joined no group"))
    }

    fn write<T: Pod>(&self, offset: u64, values: &[T]) -> Result<()> {
        self.file()?.write_all_at(bytemuck::cast_slice(values), offset).map_err(Failure::software)
    }

    /// What nobody has written yet is zero.
    fn read<T: Pod>(&self, offset: u64, count: u32) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count as usize];
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.file()?.read_at(bytes, offset).map_err(Failure::software)?;
        Ok(values)
    }

    fn card_offset(&self, rank: u32) -> u64 {
        u64::from(self.place.ranks) + u64::from(rank) * size_of::<Card>() as u64
    }

    fn input_offset(&self, rank: u32, lap: usize) -> u64 {
        let buffer = u64::from(rank) * MOST_LAPS as u64 + lap as u64;
        self.card_offset(self.place.ranks) + buffer * u64::from(self.place.count()) * ELEMENT_BYTES
    }

    fn end_batch(&mut self) -> Result<()> {
        self.batch = self.batch.wrapping_add(1);
        self.write(self.place.rank.into(), &[self.batch])
    }

    fn is_stuck(&self) -> bool {
        !self.laps.is_empty() && self.node.has(self.gpu, FaultKind::CollectiveHang)
    }

    fn output(&self, index: usize, lap: &Lap, cards: &[Card]) -> Result<Vec<f32>> {
        let (Place { rank, piece, .. }, exchange) = (self.place, lap.exchange);
        let (first, count) = match exchange {
            Exchange::AllReduce => (0, self.place.count()),
            Exchange::AllGather => (0, piece),
            Exchange::ReduceScatter | Exchange::AllToAll => (rank * piece, piece),
        };
        let flip = |element: &mut f32| *element = f32::from_bits(element.to_bits() ^ WRONG_BIT);
        let mut output: Vec<f32> = Vec::new();
        for (sender, card) in (0..).zip(cards) {
            let offset = self.input_offset(sender, index) + u64::from(first) * ELEMENT_BYTES;
            let mut theirs: Vec<f32> = self.read(offset, count)?;
            // A ring need not use the path between any two.
            let is_direct = exchange == Exchange::AllToAll && card.node == self.node.batch;
            if is_direct
                && self.node.has_between(self.gpu, card.gpu as usize, FaultKind::PeerCorrupt)
            {
                flip(&mut theirs[0]);
            }
            if exchange.adds() && sender > 0 {
                output.iter_mut().zip(theirs).for_each(|(sum, term)| *sum += term);
            } else {
                output.extend(theirs);
            }
        }
        // In an all-reduce, each rank finishes one piece and hands it to all.
        for (owner, _) in (0..).zip(cards).filter(|(_, card)| card.is_wrong != 0) {
            match exchange {
                Exchange::AllReduce => flip(&mut output[(owner * piece + piece / 2) as usize]),
                _ if owner == rank => flip(&mut output[piece as usize / 2]),
                _ => {}
            }
        }
        if let Some(element) = lap.planted.and_then(|at| output.get_mut(at as usize)) {
            *element = f32::from_bits(u32::MAX);
        }
        Ok(output)
    }

    /// The bus bandwidth of the slowest hop that this rank's node knows of.
    fn rate(&self, exchange: Exchange, cards: &[Card]) -> f64 {
        let rates = &self.node.platform.board.peer;
        let share = match (exchange, cards.len()) {
            (Exchange::AllReduce, LEAST_FOR_A_BOARD..) => rates.all_reduce,
            (Exchange::AllReduce, 2) => rates.all_reduce.min(rates.kernel * OF_A_PAIR),
            (Exchange::AllReduce, _) => rates.all_reduce.min(rates.kernel),
            _ => rates.all_reduce.min(rates.kernel) * OF_OTHER_OPERATIONS,
        };
        let hop = |from: &Card, to: &Card| {
            if from.node != to.node {
                return Some(PORT_RATE * self.ports.max(1) as f64);
            }
            let (a, b) = (from.gpu as usize, to.gpu as usize);
            let path = self.node.path(&self.ends, (a, 1), (b, 1));
            let path = path.filter(|_| from.node == self.node.batch)?;
            let beside = cards.iter().filter(|card| card.node == from.node).count() - 1;
            let share =
                share * if self.ends[a].is_in_a_mesh() { beside.max(1) as f64 } else { 1.0 };
            Some(match self.node.is_cut_off(a) || self.node.is_cut_off(b) {
                true => path.bytes_per_second.min(rates.through_host[1] * 1e9),
                false => path.bytes_per_second * if path.is_nvlink { share } else { rates.kernel },
            })
        };
        let distances = if exchange == Exchange::AllToAll { 1..cards.len() } else { 1..2 };
        let hops = distances.flat_map(|by| cards.iter().zip(cards.iter().cycle().skip(by)));
        let slowest = hops.filter_map(|(from, to)| hop(from, to)).fold(f64::MAX, f64::min);
        slowest * cards.iter().map(|card| card.pace).fold(1.0, f64::min)
    }

    fn finish(&mut self, index: usize, lap: &Lap, cards: &[Card]) -> Result<LapOutcome> {
        let Place { ranks, piece, .. } = self.place;
        let passes = if lap.exchange == Exchange::AllReduce { 2 } else { 1 };
        let bytes = u64::from(piece * (ranks - 1)) * ELEMENT_BYTES * passes;
        let noise = self.random.random_range(0.995..1.005);
        Ok(LapOutcome {
            seconds: bytes as f64 / self.rate(lap.exchange, cards) * noise,
            wrong: self.place.output(lap).compare(&self.output(index, lap, cards)?),
        })
    }
}

impl Communicator for SimulatedRank {
    fn unique_id(&mut self) -> Result<UniqueId> {
        let file = memfd_create("collective", MemfdFlags::CLOEXEC).map_err(Failure::software)?;
        let mut id = [0; _];
        if let Handle::Descriptor(name) = &self.lender.insert(Lender::new(file)?).handle {
            id[..name.len()].copy_from_slice(name.as_bytes());
        }
        Ok(id)
    }

    fn join(&mut self, id: &UniqueId, place: Place) -> Result<()> {
        let file = borrow(String::from_utf8_lossy(id).trim_end_matches('\0'))?;
        (self.file, self.place) = (Some(file.into()), place);
        let card = Card {
            node: self.node.batch,
            gpu: u32::try_from(self.gpu).map_err(Failure::software)?,
            pace: self.node.pace(self.gpu, None, FaultKind::Straggler),
            is_wrong: self.node.has(self.gpu, FaultKind::CollectiveWrong).into(),
        };
        self.write(self.card_offset(place.rank), &[card])?;
        self.end_batch()
    }

    fn start(&mut self, laps: &[Lap]) -> Result<()> {
        self.node.launch_on(self.gpu);
        self.laps = laps.into();
        if self.is_stuck() {
            return Ok(());
        }
        for (index, lap) in laps.iter().enumerate() {
            self.write(self.input_offset(self.place.rank, index), &self.place.input(lap).all())?;
        }
        self.end_batch()
    }

    fn poll(&mut self) -> Result<Progress> {
        if self.is_stuck() {
            return Ok(Progress::Preparing);
        }
        if self.read::<u8>(0, self.place.ranks)?.iter().any(|&theirs| theirs != self.batch) {
            return Ok(if self.laps.is_empty() {
                Progress::Connecting
            } else {
                Progress::Exchanging
            });
        }
        let cards = self.read(self.card_offset(0), self.place.ranks)?;
        let laps = std::mem::take(&mut self.laps);
        let outcomes = laps.iter().enumerate().map(|(index, lap)| self.finish(index, lap, &cards));
        outcomes.collect::<Result<_>>().map(Progress::Done)
    }
}
