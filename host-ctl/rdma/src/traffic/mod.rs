//! What passes between two connected ends: round trips, and then writes in both directions at once.
//!
//! An end writes a pass into a free slot of its partner's ring, flushes it, and signals that it has
//! landed. The partner compares it while later passes arrive, and signals that the slot is free.

mod meter;
mod patience;
mod ring;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rackqual_gpu::Mismatch;
use rackqual_gpu::pattern::WORD_BYTES;
use rackqual_model::fabric::trial::{Stall, Trial, TrialEnd};
use rackqual_model::stats::Sorted;
use rackqual_shared::wire::task::Awaits;
use rackqual_shared::wire::{Failure, Miscompare, clip};

use self::meter::Meter;
use self::patience::{Advice, DEAD_AFTER, Patience, STUCK_AFTER};
pub use self::ring::Ring;
use self::ring::{MESSAGES_IN_A_PASS, SLOTS};
use crate::memory::Piece;
use crate::port::QUEUE_DEPTH;
use crate::{Completion, Halt, Line, Memory, Port, Request, Result, Signal};

const STEP_EVERY: Duration = Duration::from_millis(100);
/// A round trip is over well within this, so that none is lengthened by a rest.
const SPIN_FOR: Duration = Duration::from_micros(50);

/// Passes, unless they say otherwise.
#[derive(Default)]
struct Counts {
    posted: u64,
    written_messages: u64,
    flushed: u64,
    /// Of ours, by the partner.
    compared: u64,
    /// Of the partner's.
    landed: u64,
    pongs: u32,
    signals_in_flight: u32,
    /// Something of ours has reached the far card.
    has_got_through: bool,
    is_partner_done: bool,
}

pub struct Traffic<'a, 'gpu> {
    port: &'a mut dyn Port,
    memory: &'a mut Memory<'gpu>,
    line: &'a mut dyn Line,
    end: &'a mut TrialEnd,
    ring: Ring,
    partners_key: u64,
    counts: Counts,
    outbox: VecDeque<Signal>,
    meter: Meter,
    patience: Patience,
    began: Instant,
    next_step: Duration,
}

impl<'a, 'gpu> Traffic<'a, 'gpu> {
    /// Both ends are connected, and their memories are as `Ring::at_first` has them.
    pub fn new(
        (port, memory): (&'a mut dyn Port, &'a mut Memory<'gpu>),
        line: &'a mut dyn Line,
        end: &'a mut TrialEnd,
        ring: Ring,
        partners_key: u64,
    ) -> Self {
        Self {
            port,
            memory,
            line,
            end,
            ring,
            partners_key,
            counts: Counts::default(),
            outbox: VecDeque::new(),
            meter: Meter::default(),
            patience: Patience::default(),
            began: Instant::now(),
            next_step: Duration::ZERO,
        }
    }

    /// Gives the seconds from the first write until the last comparison.
    pub fn run(mut self, trial: &Trial) -> Result<f64> {
        let outcome = self.ping(trial.pings).and_then(|()| self.load(trial.seconds));
        if outcome.is_err() {
            let _the_path_may_be_dead = self.port.post(Request::Signal(Signal::Quit));
        }
        outcome.map_err(|halt| match halt {
            Halt::Stalled(Stall::PathLost, words) => self.how_far_it_got(words),
            other => other,
        })
    }

    fn how_far_it_got(&self, words: String) -> Halt {
        let Counts { has_got_through, posted, written_messages, .. } = self.counts;
        let stall = match (has_got_through, posted, written_messages) {
            (false, ..) => Stall::NoPath,
            (true, 1.., 0) => Stall::LargeMessagesLost,
            _ => Stall::PathLost,
        };
        self.port.check_link().err().unwrap_or(Halt::Stalled(stall, words))
    }

    /// The first round trip is not timed. It waits for the partner to start, and proves the path.
    fn ping(&mut self, pings: u32) -> Result<()> {
        let mut halves = Vec::new();
        for sent in 0..=pings {
            let start = self.port.picoseconds();
            self.signal(Signal::Ping)?;
            while self.counts.pongs <= sent {
                self.take_turn("timing round trips", 0.0)?;
            }
            halves.push((self.port.picoseconds() - start) as f64 / 2e12);
        }
        self.end.latency = Sorted::new(halves.into_iter().skip(1)).map(|all| all.median());
        Ok(())
    }

    fn load(&mut self, seconds: f64) -> Result<f64> {
        const STEP: &str = "writing and comparing";
        let start = self.port.picoseconds();
        let elapsed = |port: &dyn Port| (port.picoseconds() - start) as f64 / 1e12;
        let most_passes = self.port.limits().load_bytes / self.ring.pass_bytes();
        loop {
            self.post_passes(most_passes)?;
            let done = elapsed(self.port) / seconds;
            if done >= 1.0 || self.counts.posted >= most_passes {
                break;
            }
            self.take_turn(STEP, done)?;
        }
        while self.counts.flushed < self.counts.posted {
            self.take_turn(STEP, 1.0)?;
        }
        self.signal(Signal::Done)?;
        while !self.is_over() {
            self.take_turn(STEP, 1.0)?;
        }
        self.end.send_rate = self.meter.rate();
        Ok(elapsed(self.port))
    }

    fn is_over(&self) -> bool {
        let Counts { is_partner_done, signals_in_flight, .. } = self.counts;
        is_partner_done && signals_in_flight == 0 && self.outbox.is_empty() && self.unread() == 0
    }

    fn is_writing(&self) -> bool {
        self.counts.written_messages < self.counts.posted * MESSAGES_IN_A_PASS
    }

    fn written_bytes(&self) -> u64 {
        self.counts.written_messages * self.ring.message_bytes
    }

    /// The bytes that have landed here, and have not been compared.
    fn unread(&self) -> u64 {
        self.counts.landed * self.ring.pass_bytes() - self.end.verified_bytes
    }

    fn post_passes(&mut self, most_passes: u64) -> Result<()> {
        let limit = self.counts.compared.min(self.counts.flushed) + SLOTS;
        // An idle card waits for a burst that is long enough to be timed well.
        if !self.is_writing() && limit - self.counts.posted < SLOTS / 2 {
            return Ok(());
        }
        let bytes = u32::try_from(self.ring.message_bytes).map_err(Failure::software)?;
        for pass in self.counts.posted..limit.min(most_passes) {
            self.meter.start(self.written_bytes(), self.port.picoseconds());
            let (source, slot) = (self.ring.source_of(pass), self.ring.slot_of(pass));
            self.counts.posted += 1;
            for at in (0..MESSAGES_IN_A_PASS).map(|message| message * u64::from(bytes)) {
                self.port.post(Request::Write { from: source + at, to: slot + at, bytes })?;
            }
            self.port.post(Request::Flush { at: slot + self.ring.pass_bytes() - WORD_BYTES })?;
            // A card in software does the work as it is posted, while the partner waits to hear from us.
            self.hear_all(self.began.elapsed())?;
            if !self.is_writing() {
                break;
            }
        }
        Ok(())
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        self.outbox.push_back(signal);
        self.send_signals()
    }

    fn send_signals(&mut self) -> Result<()> {
        while self.counts.signals_in_flight < QUEUE_DEPTH / 2
            && let Some(signal) = self.outbox.pop_front()
        {
            self.port.post(Request::Signal(signal))?;
            self.counts.signals_in_flight += 1;
        }
        Ok(())
    }

    /// Empties the completion queue, and then compares a little or waits a little.
    fn take_turn(&mut self, step: &str, done: f64) -> Result<()> {
        let now = self.began.elapsed();
        if now >= self.next_step {
            self.next_step = now + STEP_EVERY;
            // Nothing but a GPU can keep this loop from coming round.
            let awaits = if self.memory.is_on_gpu() { Awaits::Hardware } else { Awaits::Software };
            self.line.step(step, done, awaits)?;
        }
        self.hear_all(now)?;
        self.meter.look(self.written_bytes(), self.port.picoseconds(), self.is_writing());
        if self.unread() > 0 {
            self.compare()?;
            self.patience.advance(self.began.elapsed());
            return Ok(());
        }
        self.wait(now)
    }

    fn hear_all(&mut self, now: Duration) -> Result<()> {
        while let Some(completion) = self.port.poll(self.memory)? {
            self.hear(completion, now)?;
        }
        Ok(())
    }

    fn hear(&mut self, completion: Completion, now: Duration) -> Result<()> {
        let counts = &mut self.counts;
        counts.has_got_through |= !matches!(completion, Completion::Received(_));
        match completion {
            Completion::Probed => {
                self.patience.hear_probe(now);
                return Ok(());
            }
            Completion::Written => counts.written_messages += 1,
            Completion::Flushed => {
                counts.flushed += 1;
                self.outbox.push_back(Signal::Landed);
            }
            Completion::Signalled => {
                counts.signals_in_flight = counts.signals_in_flight.saturating_sub(1)
            }
            Completion::Received(Signal::Ping) => self.outbox.push_back(Signal::Pong),
            Completion::Received(Signal::Pong) => counts.pongs += 1,
            Completion::Received(Signal::Landed) => counts.landed += 1,
            Completion::Received(Signal::Compared) => counts.compared += 1,
            Completion::Received(Signal::Done) => counts.is_partner_done = true,
            Completion::Received(Signal::Quit) => {
                return Err(Halt::Stalled(Stall::PartnerAbsent, "the other end gave up".into()));
            }
        }
        self.patience.advance(now);
        self.send_signals()
    }

    fn wait(&mut self, now: Duration) -> Result<()> {
        let stalled = |stall, what: &str, time: Duration| {
            Err(Halt::Stalled(stall, format!("{what} for {} s", time.as_secs())))
        };
        match self.patience.advise(now) {
            Advice::Probe => self.port.post(Request::Probe),
            Advice::Dead => stalled(Stall::PathLost, "nothing was answered", DEAD_AFTER),
            Advice::Stuck if self.counts.flushed < self.counts.posted => {
                stalled(Stall::PathLost, "only small reads completed", STUCK_AFTER)
            }
            Advice::Stuck => stalled(Stall::PartnerAbsent, "the other end was silent", STUCK_AFTER),
            Advice::Wait => {
                if self.patience.idle_time(now) > SPIN_FOR {
                    self.port.rest();
                }
                Ok(())
            }
        }
    }

    /// The comparison starts only after the signal that follows the flush, so a GPU's kernel sees it all.
    fn compare(&mut self) -> Result<()> {
        let (pass_bytes, start) = (self.ring.pass_bytes(), self.end.verified_bytes);
        let stop = start + self.unread().min(self.memory.stride());
        let passes = start / pass_bytes..stop.div_ceil(pass_bytes);
        let piece = |pass: u64| {
            let (whole, first) = (self.ring.landed(pass, self.partners_key), pass * pass_bytes);
            let (from, to) = (start.saturating_sub(first), (stop - first).min(pass_bytes));
            Piece {
                offset: whole.offset + from,
                bytes: to - from,
                pattern: whole.pattern.skip(from),
            }
        };
        let pieces: Vec<Piece> = passes.clone().map(piece).collect();
        if let Some((index, found)) = self.memory.compare(&pieces)? {
            let step = format!("RDMA pass {}", passes.start + index as u64);
            self.end.wrong.get_or_insert(miscompare(&step, pieces[index], found));
        }
        self.end.verified_bytes = stop;
        (passes.start..stop / pass_bytes).try_for_each(|_| self.signal(Signal::Compared))
    }
}

pub fn miscompare(step: &str, piece: Piece, found: Mismatch) -> Miscompare {
    let origin = piece.pattern.index_of(found.observed).filter(|&at| at < piece.bytes / WORD_BYTES);
    Miscompare {
        step: clip(step),
        words: found.words,
        offset: piece.offset + found.first_word * WORD_BYTES,
        expected: piece.pattern.word(found.first_word),
        observed: found.observed,
        bits: found.bits,
        belongs_at: origin.map(|word| piece.offset + word * WORD_BYTES),
    }
}
