//! Devices, DPA contexts and sync events. Each `unsafe` block trusts the caller's pointers to
//! outputs, as DOCA does.
#![expect(clippy::undocumented_unsafe_blocks, reason = "one reason, given above")]

use std::ffi::{CStr, c_char, c_uint, c_ulonglong};

use doca_sys::*;

use crate::device;
use crate::world::{Context, Event, WORLD, World, exports, give, in_state, switch, unused, valid};

const DEVICE_NAME: &CStr = c"mlx5_0";

#[unsafe(no_mangle)]
pub extern "C" fn doca_version_runtime() -> *const c_char {
    WORLD.with_borrow(|world| world.card.version.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn doca_error_get_name(error: doca_error) -> *const c_char {
    let name = match error {
        DOCA_SUCCESS => c"DOCA_SUCCESS",
        DOCA_ERROR_IN_USE => c"DOCA_ERROR_IN_USE",
        DOCA_ERROR_NOT_SUPPORTED => c"DOCA_ERROR_NOT_SUPPORTED",
        DOCA_ERROR_INVALID_VALUE => c"DOCA_ERROR_INVALID_VALUE",
        DOCA_ERROR_NO_MEMORY => c"DOCA_ERROR_NO_MEMORY",
        DOCA_ERROR_BAD_STATE => c"DOCA_ERROR_BAD_STATE",
        DOCA_ERROR_DRIVER => c"DOCA_ERROR_DRIVER",
        _ => c"DOCA_ERROR_UNKNOWN",
    };
    name.as_ptr()
}

fn listed(world: &World, info: *const doca_devinfo) -> crate::world::Result {
    valid(world.lists.any(|entry| entry.cast_const() == info))
}

exports! {
    fn doca_devinfo_create_list(world, list: *mut *mut *mut doca_devinfo, count: *mut u32) {
        let mut entry = Box::new(world.new_handle());
        let address = &raw mut *entry;
        unsafe { give(count, 1).and_then(|()| give(list, address)) }?;
        world.lists.0.insert(address.addr(), entry);
        Ok(())
    }

    fn doca_devinfo_destroy_list(world, list: *mut *mut doca_devinfo) {
        world.lists.remove(list)
    }

    fn doca_devinfo_get_ibdev_name(world, info: *const doca_devinfo, name: *mut c_char, size: u32) {
        listed(world, info)?;
        valid(!name.is_null() && size >= DOCA_DEVINFO_IBDEV_NAME_SIZE)?;
        unsafe { name.copy_from(DEVICE_NAME.as_ptr(), DEVICE_NAME.count_bytes() + 1) };
        Ok(())
    }

    fn doca_dpa_cap_is_supported(world, info: *const doca_devinfo) {
        listed(world, info)?;
        (world.card.units > 0).then_some(()).ok_or(DOCA_ERROR_NOT_SUPPORTED)
    }

    fn doca_dev_open(world, info: *mut doca_devinfo, dev: *mut *mut doca_dev) {
        listed(world, info)?;
        unsafe { world.create(dev, |world| &mut world.devs, ()) }
    }

    fn doca_dev_close(world, dev: *mut doca_dev) {
        unused(world.contexts.any(|context| context.dev == dev.addr()))?;
        unused(world.events.any(|event| event.subscriber == Some(dev.addr())))?;
        unused(world.net.uses(dev.addr()))?;
        world.devs.remove(dev)
    }

    fn doca_dpa_create(world, dev: *mut doca_dev, dpa: *mut *mut doca_dpa) {
        world.devs.get(dev)?;
        let context = Context { dev: dev.addr(), ..Context::default() };
        unsafe { world.create(dpa, |world| &mut world.contexts, context) }
    }

    fn doca_dpa_set_app(world, dpa: *mut doca_dpa, app: *mut doca_dpa_app) {
        let context = world.contexts.get(dpa)?;
        valid(!app.is_null())?;
        in_state(!context.started).map(|()| context.has_app = true)
    }

    fn doca_dpa_start(world, dpa: *mut doca_dpa) {
        let context = world.contexts.get(dpa)?;
        in_state(context.has_app)?;
        switch(&mut context.started, true)
    }

    fn doca_dpa_stop(world, dpa: *mut doca_dpa) {
        let id = dpa.addr();
        unused(world.threads.any(|thread| thread.dpa == id))?;
        unused(world.affinities.any(|affinity| affinity.dpa == id))?;
        unused(world.events.any(|event| event.publisher == Some(id)))?;
        unused(world.heap.values().any(|block| block.dpa == id))?;
        switch(&mut world.contexts.get(dpa)?.started, false)
    }

    fn doca_dpa_destroy(world, dpa: *mut doca_dpa) {
        in_state(!world.contexts.get(dpa)?.started)?;
        world.contexts.remove(dpa)
    }

    fn doca_dpa_get_kernel_max_run_time(world, dpa: *const doca_dpa, seconds: *mut c_ulonglong) {
        world.contexts.get(dpa)?;
        unsafe { give(seconds, world.card.watchdog_seconds) }
    }

    fn doca_dpa_get_total_num_eus_available(world, dpa: *mut doca_dpa, count: *mut c_uint) {
        world.working(dpa)?;
        unsafe { give(count, world.card.units) }
    }

    fn doca_dpa_peek_at_last_error(world, dpa: *const doca_dpa) {
        world.working(dpa).map(drop)
    }

    fn doca_sync_event_create(world, event: *mut *mut doca_sync_event) {
        unsafe { world.create(event, |world| &mut world.events, Event::default()) }
    }

    fn doca_sync_event_add_publisher_location_dpa(world, event: *mut doca_sync_event, dpa: *mut doca_dpa) {
        let dpa = world.working(dpa)?;
        let event = world.events.get(event)?;
        in_state(!event.started).map(|()| event.publisher = Some(dpa))
    }

    fn doca_sync_event_add_subscriber_location_cpu(world, event: *mut doca_sync_event, dev: *mut doca_dev) {
        world.devs.get(dev)?;
        let event = world.events.get(event)?;
        in_state(!event.started).map(|()| event.subscriber = Some(dev.addr()))
    }

    fn doca_sync_event_start(world, event: *mut doca_sync_event) {
        let event = world.events.get(event)?;
        in_state(event.publisher.is_some() && event.subscriber.is_some())?;
        switch(&mut event.started, true)
    }

    fn doca_sync_event_get_dpa_handle(world, event: *mut doca_sync_event, dpa: *mut doca_dpa, handle: *mut u64) {
        let found = world.events.get(event)?;
        valid(found.publisher == Some(dpa.addr()))?;
        in_state(found.started)?;
        unsafe { give(handle, event.addr() as u64) }
    }

    fn doca_sync_event_get(world, event: *mut doca_sync_event, value: *mut u64) {
        in_state(world.events.get(event)?.started)?;
        device::advance(world);
        unsafe { give(value, world.events.get(event)?.value) }
    }

    fn doca_sync_event_stop(world, event: *mut doca_sync_event) {
        switch(&mut world.events.get(event)?.started, false)
    }

    fn doca_sync_event_destroy(world, event: *mut doca_sync_event) {
        in_state(!world.events.get(event)?.started)?;
        world.events.remove(event)
    }
}
