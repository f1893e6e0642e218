//! A GPU with one fault planted below the checks: in its real bytes, its kernels or its time.

use std::time::Duration;

use rackqual_gpu::collective::{Found, Settings};
use rackqual_gpu::pattern::CELL_BYTES;
use rackqual_gpu::units::{Exercise, Marks, Mutant, UnitTest};
use rackqual_gpu::{
    Answers, Buffer, Chase, Engine, Gpu, Loaded, Op, Outcome, Puts, Result, Sharing, Slice, Span,
    Sweep, Turn,
};
use rackqual_shared::wire::load::Conditions;
use rackqual_shared::wire::{GpuInfo, Link, Placement};

use super::rank::{PlantedRank, RankPlant};
use super::{FLIPPED_BIT, Places, Plant, SPOILED_MESSAGE};

/// Beyond the deadline that the self-test sets, and then it ends by itself.
const STALL: Duration = Duration::from_secs(4);
const SLOWDOWN: usize = 4;

pub struct Planted {
    gpu: Box<dyn Gpu>,
    /// Gone once it has been planted, if once is enough.
    plant: Option<Plant>,
    in_rank: Option<RankPlant>,
    places: Places,
    /// With the name of its unit test.
    pub mutant: Option<(&'static str, Mutant)>,
    /// How many results mutants have changed.
    pub mutations: u64,
}

impl Planted {
    pub fn new(gpu: Box<dyn Gpu>, plant: Option<Plant>) -> Self {
        let (places, test) =
            (Places::on(gpu.info()), plant.and_then(|it| it.unit_test(gpu.info())));
        let mutant = test.map(|test| (test.name, places.mutant()));
        Self { gpu, plant, in_rank: None, places, mutant, mutations: 0 }
    }

    pub fn over(gpu: Box<dyn Gpu>, plant: Option<Plant>) -> Box<dyn Gpu> {
        if plant.is_some() { Box::new(Self::new(gpu, plant)) } else { gpu }
    }

    /// For tests with several ranks, which the self-test does not have.
    pub fn as_a_rank(gpu: Box<dyn Gpu>, in_rank: Option<RankPlant>) -> Box<dyn Gpu> {
        Box::new(Self { in_rank, ..Self::new(gpu, None) })
    }

    fn take(&mut self, plant: Plant) -> bool {
        self.plant.take_if(|own| *own == plant).is_some()
    }

    fn flip(&mut self, span: Span, offset: u64, bits: u64) -> Result<()> {
        let cell = span.part(offset - offset % CELL_BYTES, CELL_BYTES);
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(&self.gpu.download(cell)?);
        words[usize::from(!offset.is_multiple_of(CELL_BYTES))] ^= bits;
        self.gpu.upload(cell, bytemuck::cast_slice(&words))
    }

    fn after_a_fill(&mut self, span: Span) -> Result<()> {
        if self.take(Plant::FlippedBit) {
            self.flip(span, self.places.word, FLIPPED_BIT)?;
        } else if self.take(Plant::SwappedPages) {
            let [low, high] = [self.places.page, self.places.other_page]
                .map(|offset| span.part(offset, self.places.page_bytes));
            let (from_low, from_high) = (self.gpu.download(low)?, self.gpu.download(high)?);
            self.gpu.upload(low, &from_high)?;
            self.gpu.upload(high, &from_low)?;
        }
        Ok(())
    }

    /// What is really run in its place.
    fn instead_of(&mut self, op: Op) -> Vec<Op> {
        match op {
            Op::Copy(Engine::Sm, transfer) if self.take(Plant::StaleBuffer) => {
                vec![Op::Copy(Engine::Sm, transfer.part(0, self.places.page_bytes))]
            }
            Op::Copy(Engine::Driver, transfer)
                if self.plant == Some(Plant::SlowedCopy) && transfer.to.buffer == Buffer::Host =>
            {
                vec![op; SLOWDOWN]
            }
            _ => vec![op],
        }
    }
}

impl Gpu for Planted {
    fn run(&mut self, lanes: &[&[Op]]) -> Result<Vec<Vec<Outcome>>> {
        let groups: Vec<Vec<Vec<Op>>> =
            lanes.iter().map(|lane| lane.iter().map(|&op| self.instead_of(op)).collect()).collect();
        let real: Vec<Vec<Op>> = groups.iter().map(|lane| lane.concat()).collect();
        let outcomes = self.gpu.run(&real.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        if let [[Op::Sweep(Sweep { span, write: Some(_), .. })]] = lanes {
            self.after_a_fill(*span)?;
        }
        let as_asked = |(groups, outcomes): (&Vec<Vec<Op>>, Vec<Outcome>)| {
            let mut outcomes = outcomes.into_iter();
            let as_one = |group: &Vec<Op>| {
                outcomes
                    .by_ref()
                    .take(group.len())
                    .reduce(|first, last| Outcome { start: first.start, ..last })
            };
            groups.iter().filter_map(as_one).collect()
        };
        Ok(groups.iter().zip(outcomes).map(as_asked).collect())
    }

    fn put(&mut self, puts: &Puts) -> Result<Vec<(f64, f64)>> {
        let times = self.gpu.put(puts)?;
        // A slot that was never written holds its poison, which is its message inverted.
        for (plant, bits) in [(Plant::LostMessage, u64::MAX), (Plant::CorruptMessage, FLIPPED_BIT)]
        {
            if self.take(plant) {
                self.flip(puts.slots, SPOILED_MESSAGE * u64::from(puts.bytes), bits)?;
            }
        }
        Ok(times)
    }

    fn stress(&mut self, slice: &Slice) -> Result<Option<Loaded>> {
        let planted = match self.plant {
            Some(Plant::WrongSm) => Some((self.places.wrong_sm, 1.0)),
            Some(Plant::Nan) => Some((self.places.nan_sm, f32::NAN)),
            _ => None,
        };
        self.gpu.stress(&Slice { planted, ..*slice })
    }

    fn exercise(&mut self, exercise: &Exercise) -> Result<Marks> {
        let own = self.mutant.filter(|(test, _)| *test == exercise.sheet.test.name);
        let marks = self.gpu.exercise(&Exercise { mutant: own.map(|it| it.1), ..*exercise })?;
        self.mutations += marks.mutations;
        Ok(marks)
    }

    fn search(&mut self, table: Span, keys: Span, queues: usize) -> Result<Vec<Answers>> {
        if self.take(Plant::StalledKernel) {
            self.gpu.stall(STALL)?;
        }
        self.gpu.search(table, keys, queues)
    }

    fn communicator(&mut self, settings: Settings) -> Found {
        let rank = self.gpu.communicator(settings)?;
        Ok(match self.in_rank {
            Some(plant) => Box::new(PlantedRank(rank, plant)),
            None => rank,
        })
    }

    fn unit_tests(&mut self) -> Result<Vec<&'static UnitTest>> {
        self.gpu.unit_tests()
    }

    fn info(&self) -> &GpuInfo {
        self.gpu.info()
    }

    fn host_buffer(&self) -> Span {
        self.gpu.host_buffer()
    }

    fn host_placement(&self) -> Placement {
        self.gpu.host_placement()
    }

    fn clock(&self) -> f64 {
        self.gpu.clock()
    }

    fn free_bytes(&self) -> Result<u64> {
        self.gpu.free_bytes()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span> {
        self.gpu.allocate(bytes)
    }

    fn release_all(&mut self) {
        self.gpu.release_all();
    }

    fn upload(&mut self, to: Span, bytes: &[u8]) -> Result<()> {
        self.gpu.upload(to, bytes)
    }

    fn download(&mut self, from: Span) -> Result<Vec<u8>> {
        self.gpu.download(from)
    }

    fn link_during(&mut self, load: &[Op]) -> Result<Option<Link>> {
        self.gpu.link_during(load)
    }

    fn chase(&mut self, chase: &Chase) -> Result<Vec<Turn>> {
        self.gpu.chase(chase)
    }

    fn dispatch(&mut self, queue: usize, token: u32) -> Result<(u32, f64)> {
        self.gpu.dispatch(queue, token)
    }

    fn stall(&mut self, time: Duration) -> Result<()> {
        self.gpu.stall(time)
    }

    fn sharing(&mut self) -> &mut dyn Sharing {
        self.gpu.sharing()
    }

    fn conditions(&self) -> Option<Conditions> {
        self.gpu.conditions()
    }

    fn give_back_memory(&mut self) {
        self.gpu.give_back_memory();
    }

    fn allocate_on_peer(&mut self, uuid: &str, bytes: u64) -> Result<Option<Span>> {
        self.gpu.allocate_on_peer(uuid, bytes)
    }
}
