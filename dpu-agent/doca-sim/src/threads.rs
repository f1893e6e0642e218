//! Threads, their affinities and their completions. Each `unsafe` block trusts the caller's
//! pointers to outputs, as DOCA does.
#![expect(clippy::undocumented_unsafe_blocks, reason = "one reason, given above")]

use std::ffi::c_uint;

use doca_sys::{
    DOCA_ERROR_BAD_STATE, DOCA_ERROR_DRIVER, doca_dpa, doca_dpa_eu_affinity, doca_dpa_func_t,
    doca_dpa_notification_completion as doca_completion, doca_dpa_thread,
};

use crate::Fault;
use crate::world::{
    Affinity, Completion, Result, Thread, World, exports, give, in_state, switch, unused, valid,
};

fn unstarted(world: &mut World, thread: *mut doca_dpa_thread) -> Result<&mut Thread> {
    let thread = world.threads.get(thread)?;
    in_state(!thread.started)?;
    Ok(thread)
}

exports! {
    fn doca_dpa_eu_affinity_create(world, dpa: *mut doca_dpa, out: *mut *mut doca_dpa_eu_affinity) {
        let affinity = Affinity { dpa: world.working(dpa)?, unit: None };
        unsafe { world.create(out, |world| &mut world.affinities, affinity) }
    }

    fn doca_dpa_eu_affinity_set(world, affinity: *mut doca_dpa_eu_affinity, unit: c_uint) {
        valid(unit < world.card.units)?;
        world.affinities.get(affinity).map(|affinity| affinity.unit = Some(unit))
    }

    fn doca_dpa_eu_affinity_destroy(world, affinity: *mut doca_dpa_eu_affinity) {
        world.affinities.remove(affinity)
    }

    fn doca_dpa_thread_create(world, dpa: *mut doca_dpa, out: *mut *mut doca_dpa_thread) {
        let thread = Thread { dpa: world.working(dpa)?, ..Thread::default() };
        unsafe { world.create(out, |world| &mut world.threads, thread) }
    }

    fn doca_dpa_thread_set_affinity(world, thread: *mut doca_dpa_thread, affinity: *const doca_dpa_eu_affinity) {
        let &mut Affinity { dpa, unit } = world.affinities.get(affinity)?;
        let thread = unstarted(world, thread)?;
        valid(thread.dpa == dpa)?;
        unit.map(|unit| thread.unit = unit).ok_or(DOCA_ERROR_BAD_STATE)
    }

    fn doca_dpa_thread_set_func_arg(world, thread: *mut doca_dpa_thread, function: doca_dpa_func_t, _argument: u64) {
        valid(function.is_some())?;
        unstarted(world, thread).map(|thread| thread.function = function)
    }

    fn doca_dpa_thread_set_local_storage(world, thread: *mut doca_dpa_thread, address: u64) {
        let dpa = world.threads.get(thread)?.dpa;
        world.locate(dpa, address, 1)?;
        unstarted(world, thread).map(|thread| thread.storage = address)
    }

    fn doca_dpa_thread_start(world, thread: *mut doca_dpa_thread) {
        let thread = world.threads.get(thread)?;
        in_state(thread.function.is_some())?;
        if world.card.has(Fault::Refused, thread.unit) {
            return Err(DOCA_ERROR_DRIVER);
        }
        switch(&mut thread.started, true)
    }

    fn doca_dpa_thread_run(world, handle: *mut doca_dpa_thread) {
        let thread = world.threads.get(handle)?;
        let attached = |completion: &Completion| completion.thread == handle.addr() && completion.started;
        in_state(thread.started && world.completions.any(attached))?;
        switch(&mut thread.running, true)
    }

    fn doca_dpa_thread_stop(world, thread: *mut doca_dpa_thread) {
        let thread = world.threads.get(thread)?;
        thread.running = false;
        switch(&mut thread.started, false)
    }

    fn doca_dpa_thread_destroy(world, thread: *mut doca_dpa_thread) {
        unstarted(world, thread)?;
        unused(world.completions.any(|completion| completion.thread == thread.addr()))?;
        world.threads.remove(thread)
    }

    fn doca_dpa_notification_completion_create(world, dpa: *mut doca_dpa, thread: *mut doca_dpa_thread, out: *mut *mut doca_completion) {
        valid(world.working(dpa)? == world.threads.get(thread)?.dpa)?;
        let completion = Completion { thread: thread.addr(), started: false };
        unsafe { world.create(out, |world| &mut world.completions, completion) }
    }

    fn doca_dpa_notification_completion_start(world, completion: *mut doca_completion) {
        let completion = world.completions.get(completion)?;
        in_state(world.threads.0.get(&completion.thread).is_some_and(|thread| thread.started))?;
        switch(&mut completion.started, true)
    }

    fn doca_dpa_notification_completion_get_dpa_handle(world, completion: *mut doca_completion, out: *mut u64) {
        in_state(world.completions.get(completion)?.started)?;
        unsafe { give(out, completion.addr() as u64) }
    }

    fn doca_dpa_notification_completion_stop(world, completion: *mut doca_completion) {
        switch(&mut world.completions.get(completion)?.started, false)
    }

    fn doca_dpa_notification_completion_destroy(world, completion: *mut doca_completion) {
        in_state(!world.completions.get(completion)?.started)?;
        world.completions.remove(completion)
    }
}
