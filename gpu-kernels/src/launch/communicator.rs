//! One rank of NCCL or RCCL. Its laps follow each other on one stream, so that the host is outside the timing.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use rackqual_shared::wire::{Failure, GpuInfo};

use super::memory::{DeviceMemory, Region};
use crate::collective::nccl::{Nccl, State};
use crate::collective::{
    Communicator, ELEMENT_BYTES, Elements, Lap, LapOutcome, MOST_LAPS, Place, Progress, UniqueId,
    WrongElements,
};
use crate::driver::{Arguments, Context, Doing, Event, Grid, Kernel, Module, Stream};
use crate::{Result, hip};

const PTX: &str = include_str!("../../ptx/collective.ptx");
const BLOCKS: u64 = 4096;
const THREADS: u32 = 256;

/// A count, and the complement of the lowest wrong index above the bits that it held.
type RawWrong = [u64; 2];

pub struct Rank {
    nccl: Nccl,
    context: Context,
    gpu: GpuInfo,
    /// Once it has begun to join.
    track: Option<Track>,
}

struct Track {
    place: Place,
    stream: Stream,
    kernel: Kernel,
    input: DeviceMemory,
    output: DeviceMemory,
    /// One `RawWrong` a lap.
    wrong: DeviceMemory,
    waiting: VecDeque<Lap>,
    /// NCCL has been given its operation, and may not have put that on the stream yet.
    open: Option<Lap>,
    /// The start and the end of each operation, and then the end of the last comparison.
    marks: Vec<Event>,
}

impl Rank {
    pub fn new(nccl: Nccl, context: &Context, gpu: &GpuInfo) -> Self {
        Self { nccl, context: context.clone(), gpu: gpu.clone(), track: None }
    }
}

impl Track {
    fn new(context: &Context, gpu: &GpuInfo, place: Place) -> Result<Self> {
        let bytes = u64::from(place.count()) * ELEMENT_BYTES;
        let code = if gpu.is_amd() { hip::code_object(gpu)? } else { PTX.as_bytes() };
        Ok(Self {
            place,
            stream: Stream::new(context).doing("creating a stream")?,
            kernel: Module::load(context, code, "loading the kernels")?.kernel("elements")?,
            input: DeviceMemory::new(context, bytes)?,
            output: DeviceMemory::new(context, bytes)?,
            wrong: DeviceMemory::new(context, (MOST_LAPS * size_of::<RawWrong>()) as u64)?,
            waiting: VecDeque::new(),
            open: None,
            marks: Vec::new(),
        })
    }

    /// Compares if it is given a place for what is wrong, and otherwise writes.
    fn launch(&self, buffer: Region, elements: Elements, wrong: Option<Region>) -> Result<()> {
        let buffer = buffer.part(0, u64::from(elements.count) * ELEMENT_BYTES)?.address();
        let (wrong, config) = (wrong.map_or(0, Region::address), Grid::new(BLOCKS, THREADS)?);
        let arguments = Arguments::default().with(buffer).with(elements).with(wrong);
        // SAFETY: it touches `count` elements, and one `RawWrong`.
        unsafe { self.kernel.launch(&self.stream, config, arguments) }
    }

    fn mark(&mut self) -> Result<()> {
        self.marks.push(self.stream.mark().doing("queueing work")?);
        Ok(())
    }

    fn begin(&mut self, lap: Lap, nccl: &mut Nccl) -> Result<()> {
        self.launch(self.input.region(), self.place.input(&lap), None)?;
        self.mark()?;
        let ends = [&self.input, &self.output].map(|buffer| buffer.region().address());
        // SAFETY: it is ready, and the track is dropped only once NCCL has let go of it.
        unsafe { nccl.queue(lap.exchange, self.place, ends, self.stream.raw()) };
        self.open = Some(lap);
        Ok(())
    }

    fn end(&mut self, lap: &Lap) -> Result<()> {
        let index = self.marks.len() / 2;
        self.mark()?;
        let (output, wrong) =
            (self.output.region(), self.wrong.region().slot(index, size_of::<RawWrong>())?);
        if let Some(element) = lap.planted {
            output.slot(element as usize, size_of::<f32>())?.fill(0xff, &self.stream)?;
        }
        self.launch(output, self.place.output(lap), Some(wrong))?;
        if self.waiting.is_empty() { self.mark() } else { Ok(()) }
    }

    /// Once everything is on the stream.
    fn progress(&mut self) -> Result<Progress> {
        for (index, mark) in self.marks.iter().enumerate() {
            if !mark.is_complete().doing("running on the GPU")? {
                let is_a_start = index.is_multiple_of(2);
                return Ok(if is_a_start { Progress::Preparing } else { Progress::Exchanging });
            }
        }
        let marks = std::mem::take(&mut self.marks);
        let wrong: Vec<RawWrong> =
            if marks.is_empty() { Vec::new() } else { self.wrong.region().read()? };
        let outcome = |([start, end], [count, lowest]): (&[Event; 2], RawWrong)| {
            let [observed, first]: [u32; 2] = bytemuck::cast(!lowest);
            Ok(LapOutcome {
                seconds: start.seconds_until(end).doing("reading a time")?,
                wrong: (count > 0).then_some(WrongElements { count, first, observed }),
            })
        };
        marks
            .as_chunks()
            .0
            .iter()
            .zip(wrong)
            .map(outcome)
            .collect::<Result<_>>()
            .map(Progress::Done)
    }
}

fn joined(track: &mut Option<Track>) -> Result<&mut Track> {
    track.as_mut().ok_or_else(|| Failure::software("this rank has joined no group"))
}

impl Communicator for Rank {
    fn unique_id(&mut self) -> Result<UniqueId> {
        self.nccl.unique_id()
    }

    fn join(&mut self, id: &UniqueId, place: Place) -> Result<()> {
        if self.track.is_some() {
            return Err(Failure::software("this rank has joined a group already"));
        }
        // That makes the context current, too.
        self.track = Some(Track::new(&self.context, &self.gpu, place)?);
        self.nccl.join(id, place);
        Ok(())
    }

    fn start(&mut self, laps: &[Lap]) -> Result<()> {
        let track = joined(&mut self.track)?;
        track.waiting.extend(laps);
        track.wrong.region().fill(0, &track.stream)
    }

    fn poll(&mut self) -> Result<Progress> {
        let track = joined(&mut self.track)?;
        loop {
            match self.nccl.state()? {
                State::InProgress => return Ok(Progress::Connecting),
                State::Lost(words) => return Ok(Progress::Lost(words)),
                State::Ready => {}
            }
            if let Some(lap) = track.open.take() {
                track.end(&lap)?;
            }
            match track.waiting.pop_front() {
                Some(lap) => track.begin(lap, &mut self.nccl)?,
                None => return track.progress(),
            }
        }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _nccl_will_say = self.context.bind();
        if self.track.is_some() && !self.nccl.abort() {
            // NCCL may still use the buffers, which then last as long as the worker.
            std::mem::forget(self.track.take());
        }
    }
}
