//! Loads and launches the unit tests.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::mem::offset_of;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::result::function;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute as Setting};
use rackqual_shared::wire::{Failure, GpuInfo};

use super::inventory::load_driver;
use crate::Result;
use crate::driver::{
    Arguments, Context, Doing, Grid, Kernel as Function, Module as Loaded, Stream,
};
use crate::launch::kernels::MAX_SM_IDS;
use crate::launch::memory::Region;
use crate::pattern::CELL_BYTES;
use crate::units::modules::{MODULES, Module, kernel_name};
use crate::units::{
    Exercise, MUTATIONS, Marks, Memory, Method, Mutant, TESTS, Tally, UnitTest, VOTERS,
};

const LOADING: &str = "loading the unit tests";
const ACTION: &str = "testing a unit";
/// As in registers.cuh, of a thread's 256.
const REGISTERS_HELD: u64 = 236;
/// L1 and shared memory are one array. This much of it is never shared memory.
const ONLY_L1_BYTES: u64 = 28 << 10;
/// A cache that was asked to hold its whole size would miss, since addresses are hashed to its sets.
const L1_SHARE: u64 = 92;
const L2_SHARE: u64 = 92;
/// For the largest sheet and its ballots.
const TABLE_BYTES: u64 = 16 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RawExam {
    operands: u64,
    answers: u64,
    ballots: u64,
    tallies: u64,
    scratch: u64,
    key: u64,
    count: u32,
    answer_count: u32,
    repeats: u32,
    pulse_bit: u32,
}

const _: () = assert!(size_of::<RawExam>() == 64 && offset_of!(RawExam, count) == 48);

struct Kernel {
    function: Function,
    source: (&'static str, &'static str),
}

pub struct Examiner {
    context: Context,
    sm_count: u32,
    /// Of one block, and of one SM.
    shared_bytes: [u64; 2],
    l2_bytes: u64,
    kernels: BTreeMap<&'static str, Kernel>,
    /// The last that was asked for, with its test's name.
    mutated: Option<((&'static str, Mutant), Kernel)>,
}

fn narrow<T: TryFrom<u64, Error: std::fmt::Display>>(value: u64) -> Result<T> {
    T::try_from(value).map_err(Failure::software)
}

impl Examiner {
    /// On a machine's first run the driver compiles each module, so they are loaded side by side.
    pub fn new(context: &Context, gpu: &GpuInfo) -> Result<Self> {
        let Context::Cuda(device) = context else {
            return Err(Failure::software("the unit tests are written for CUDA"));
        };
        let cuda = load_driver().unwrap_or(0);
        let suitable = MODULES.iter().filter(|module| (module.suits)(gpu) && module.cuda <= cuda);
        let modules: Vec<(&Module, Arc<Loaded>)> = thread::scope(|scope| {
            let start = |module: &'static Module| {
                let load = move || Loaded::load(context, module.ptx.as_bytes(), LOADING);
                (module, thread::Builder::new().spawn_scoped(scope, load))
            };
            let finish = |(module, thread): (_, std::io::Result<thread::ScopedJoinHandle<_>>)| {
                let loaded = thread.map_err(Failure::software)?.join();
                Ok((module, loaded.unwrap_or_else(|_| Err(Failure::software(LOADING)))?))
            };
            Vec::from_iter(suitable.map(start)).into_iter().map(finish).collect::<Result<_>>()
        })?;
        let bytes =
            |which| device.attribute(which).doing(LOADING).map(|it| it.unsigned_abs().into());
        let mut examiner = Self {
            context: context.clone(),
            sm_count: gpu.sm_count,
            shared_bytes: [
                bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
                bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            ],
            l2_bytes: gpu.l2_bytes,
            kernels: BTreeMap::new(),
            mutated: None,
        };
        for test in TESTS.iter().filter(|test| (test.applies_to)(gpu)) {
            let found = modules.iter().find_map(|(it, loaded)| Some((it.source_of(test)?, loaded)));
            if let Some((source, module)) = found {
                examiner.kernels.insert(test.name, examiner.kernel(test, module, source)?);
            }
        }
        Ok(examiner)
    }

    fn kernel(
        &self,
        test: &UnitTest,
        module: &Arc<Loaded>,
        source: (&'static str, &'static str),
    ) -> Result<Kernel> {
        let function = module.kernel(&kernel_name(test))?;
        let (setting, value) = match test.method {
            Method::March(Memory::L1) => {
                (Setting::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 0)
            }
            _ => (Setting::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.shared_for(test)),
        };
        // SAFETY: the kernel is live.
        unsafe {
            function::set_function_attribute(function.raw()[0] as _, setting, narrow(value)?)
        }
        .doing(LOADING)?;
        Ok(Kernel { function, source })
    }

    pub fn tests(&self) -> Vec<&'static UnitTest> {
        TESTS.iter().filter(|test| self.kernels.contains_key(test.name)).collect()
    }

    /// The memory that `run` needs.
    pub fn room(&self) -> u64 {
        TABLE_BYTES + self.l2_bytes.max(self.blocks(2) * self.l1_bytes())
    }

    fn l1_bytes(&self) -> u64 {
        self.shared_bytes[1] + ONLY_L1_BYTES
    }

    /// One for each SM.
    fn blocks(&self, in_a_cluster: u32) -> u64 {
        self.sm_count.next_multiple_of(in_a_cluster).into()
    }

    fn shared_for(&self, test: &UnitTest) -> u64 {
        match test.method {
            Method::March(Memory::Shared | Memory::Copied | Memory::Neighbours) => {
                self.shared_bytes[0]
            }
            _ => 0,
        }
    }

    /// The bytes that a march covers, and those of the whole memory.
    fn extent(&self, memory: Memory, function: &Function) -> Result<[u64; 2]> {
        let ([block, sm], l1, l2) = (self.shared_bytes, self.l1_bytes(), self.l2_bytes);
        Ok(match memory {
            Memory::Registers => {
                // The driver's compiler may have put some of them in memory.
                let spilled = attribute(function, Setting::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
                [(REGISTERS_HELD * 4).saturating_sub(spilled.into()), 256 * 4]
            }
            Memory::Shared | Memory::Neighbours => [block, sm],
            // It leaves room for a barrier.
            Memory::Copied => [block - 128, sm],
            Memory::L1 => [l1 * L1_SHARE / 100 / 1024 * 1024, l1],
            Memory::L2 => [l2 * L2_SHARE / 100 / 1024 * 1024, l2],
        })
    }

    fn mutate(&mut self, test: &'static UnitTest, mutant: Mutant) -> Result<()> {
        if self.mutated.as_ref().is_some_and(|(last, _)| *last == (test.name, mutant)) {
            return Ok(());
        }
        let source = self.sound(test)?.source;
        let ptx =
            mutant.plant_in(source).ok_or_else(|| Failure::software("no such instruction"))?;
        let module = Loaded::load(&self.context, ptx.as_bytes(), LOADING)?;
        self.mutated = Some(((test.name, mutant), self.kernel(test, &module, source)?));
        Ok(())
    }

    fn sound(&self, test: &UnitTest) -> Result<&Kernel> {
        let absent = || Failure::software(format_args!("this GPU cannot run `{}`", test.name));
        self.kernels.get(test.name).ok_or_else(absent)
    }

    pub fn run(&mut self, exercise: &Exercise, room: Region, stream: &Stream) -> Result<Marks> {
        let Exercise { sheet, is_poll, pulse_seconds, mutant } = *exercise;
        let (test, began) = (sheet.test, Instant::now());
        mutant.map_or(Ok(()), |mutant| self.mutate(test, mutant))?;
        let mutated = self.mutated.as_ref().filter(|_| mutant.is_some()).map(|(_, kernel)| kernel);
        let kernel = mutated.map_or_else(|| self.sound(test), Ok)?;

        let answer_bytes = size_of_val(&*sheet.answers);
        let lengths = [
            MAX_SM_IDS * size_of::<Tally>(),
            size_of_val(&*sheet.operands),
            answer_bytes,
            answer_bytes * VOTERS * usize::from(is_poll),
        ];
        let (tables, mut next) = (room.part(0, TABLE_BYTES)?, 0);
        let [tallies, operands, answers, ballots] = lengths.map(|bytes| {
            next += bytes as u64;
            tables.part(next - bytes as u64, bytes as u64)
        });
        let (tallies, operands, answers, ballots) = (tallies?, operands?, answers?, ballots?);
        tallies.fill(0, stream)?;
        if answer_bytes > 0 {
            operands.write(bytemuck::cast_slice(&sheet.operands), stream)?;
            answers.write(bytemuck::cast_slice(&sheet.answers), stream)?;
        }
        if is_poll {
            ballots.fill(0, stream)?;
        }
        let scratch = room.part(TABLE_BYTES, self.room() - TABLE_BYTES)?;
        // This march writes by exchanges, so even its first pass reads.
        if matches!(test.method, Method::March(Memory::L2)) {
            scratch.fill(0, stream)?;
        }

        let (count, repeats, share) = match test.method {
            Method::Lanewise(_) => (sheet.cases, test.repeats, None),
            Method::Tiles(_) => (sheet.tiles(), test.repeats, None),
            Method::March(memory) => {
                let [tested, whole] = self.extent(memory, &kernel.function)?;
                let repeats = (test.repeats * sheet.cases).div_ceil(1024);
                (narrow(tested / CELL_BYTES)?, repeats, Some(tested as f64 / whole as f64))
            }
        };
        let exam = RawExam {
            operands: operands.address(),
            answers: answers.address(),
            ballots: if is_poll { ballots.address() } else { 0 },
            tallies: tallies.address(),
            scratch: scratch.address(),
            key: sheet.key,
            count,
            answer_count: narrow(sheet.answers.len() as u64)?,
            repeats: if is_poll { 1 } else { repeats },
            pulse_bit: pulse_seconds.map_or(0, bit_of_time),
        };
        let blocks = match test.method {
            Method::March(_) if is_poll => return Err(Failure::software("a march has no poll")),
            Method::March(Memory::Neighbours) => self.blocks(2),
            _ if is_poll => VOTERS as u64,
            _ => self.blocks(1),
        };
        // Each kernel's bound on its threads is also the number that it needs.
        let threads =
            attribute(&kernel.function, Setting::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        let config =
            Grid { shared_bytes: narrow(self.shared_for(test))?, ..Grid::new(blocks, threads)? };
        // SAFETY: the tables were measured above, and `room` has scratch memory for any march.
        unsafe { kernel.function.launch(stream, config, Arguments::default().with(exam)) }?;
        stream.synchronize().doing(ACTION)?;

        let ballots: Vec<u64> = if is_poll { ballots.read()? } else { Vec::new() };
        Ok(Marks {
            tallies: tallies.read()?,
            ballots: ballots.chunks(sheet.answers.len().max(1)).map(Vec::from).collect(),
            share,
            mutations: mutated
                .map_or(Ok(0), |kernel| take_mutations(&self.context, &kernel.function, stream))?,
            seconds: began.elapsed().as_secs_f64(),
        })
    }
}

/// The bit of a count of nanoseconds whose period is nearest to this.
fn bit_of_time(period_seconds: f64) -> u32 {
    let bits = (10..=26).map(|bit| 1u32 << bit);
    let distance = |&bit: &u32| (f64::from(bit) * 2e-9 / period_seconds).ln().abs();
    bits.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
}

fn attribute(kernel: &Function, which: Setting) -> Result<u32> {
    // SAFETY: the kernel is live.
    let value = unsafe { function::get_function_attribute(kernel.raw()[0] as _, which) };
    value.map(i32::unsigned_abs).doing(ACTION)
}

fn take_mutations(context: &Context, kernel: &Function, stream: &Stream) -> Result<u64> {
    let name = CString::new(MUTATIONS).map_err(Failure::software)?;
    let (mut address, mut bytes, module) = (0, 0, kernel.raw()[1]);
    // SAFETY: the module is live, and so its variable is too.
    let counter = unsafe {
        sys::cuModuleGetGlobal_v2(&raw mut address, &raw mut bytes, module as _, name.as_ptr())
            .result()
            .doing(ACTION)?;
        Region::mapped(context, address, bytes as u64)
    };
    let counts: Vec<u64> = counter.read()?;
    counter.fill(0, stream)?;
    stream.synchronize().doing(ACTION).map(|()| counts.iter().sum())
}
