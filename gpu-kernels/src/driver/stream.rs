//! Queues of work, and the events that mark times in them.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::CUstream_flags;

use super::{Called, Context, Error};
use crate::hip::constants::hipStreamNonBlocking;

const _: () = assert!(CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == hipStreamNonBlocking);

pub struct Stream {
    pub(super) context: Context,
    pub(super) raw: usize,
}

pub struct Event {
    context: Context,
    raw: usize,
}

/// `false` if the work is still going.
fn is_done(answer: Called) -> Called<bool> {
    match answer {
        Err(Error { code: Error::NOT_READY, .. }) => Ok(false),
        answer => answer.map(|()| true),
    }
}

impl Stream {
    pub fn new(context: &Context) -> Called<Self> {
        let (mut raw, flags) = (0usize, hipStreamNonBlocking);
        // SAFETY: it writes one handle.
        unsafe { call!(context, cuStreamCreate, hipStreamCreateWithFlags, &raw mut raw, flags) }?;
        Ok(Self { context: context.clone(), raw })
    }

    /// For a library that queues work of its own.
    pub fn raw(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.raw)
    }

    pub fn synchronize(&self) -> Called {
        // SAFETY: the stream is live.
        unsafe { call!(&self.context, cuStreamSynchronize, hipStreamSynchronize, self.raw) }
    }

    pub fn is_idle(&self) -> Called<bool> {
        // SAFETY: the stream is live.
        is_done(unsafe { call!(&self.context, cuStreamQuery, hipStreamQuery, self.raw) })
    }

    pub fn wait(&self, event: &Event) -> Called {
        // SAFETY: both are live.
        unsafe {
            call!(&self.context, cuStreamWaitEvent, hipStreamWaitEvent, self.raw, event.raw, 0u32)
        }
    }

    /// An event that marks the end of all that is queued so far.
    pub fn mark(&self) -> Called<Event> {
        let event = Event::new(&self.context)?;
        event.record(self).map(|()| event)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and the driver lets its work end.
        let _going_anyway =
            unsafe { call!(&self.context, cuStreamDestroy_v2, hipStreamDestroy, self.raw) };
    }
}

impl Event {
    pub fn new(context: &Context) -> Called<Self> {
        let mut raw = 0usize;
        // SAFETY: it writes one handle.
        unsafe { call!(context, cuEventCreate, hipEventCreateWithFlags, &raw mut raw, 0u32) }?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn record(&self, stream: &Stream) -> Called {
        // SAFETY: both are live.
        unsafe { call!(&self.context, cuEventRecord, hipEventRecord, self.raw, stream.raw) }
    }

    pub fn is_complete(&self) -> Called<bool> {
        // SAFETY: the event is live.
        is_done(unsafe { call!(&self.context, cuEventQuery, hipEventQuery, self.raw) })
    }

    /// Waits for `end`, which must come after this event.
    pub fn seconds_until(&self, end: &Self) -> Called<f64> {
        let (mut milliseconds, context) = (0f32, &self.context);
        let into = &raw mut milliseconds;
        // SAFETY: both events are live, and it writes one number.
        unsafe {
            call!(context, cuEventSynchronize, hipEventSynchronize, end.raw)?;
            call!(context, cuEventElapsedTime, hipEventElapsedTime, into, self.raw, end.raw)?;
        }
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        let _going_anyway =
            unsafe { call!(&self.context, cuEventDestroy_v2, hipEventDestroy, self.raw) };
    }
}
