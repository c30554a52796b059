//! The device's clock, and the events of a traced queue.

use std::ffi::{c_char, c_void};

use libnpu::{EventKind, Queue};

use crate::counters::Counters;
use crate::device::Device;
use crate::error::{self, Status, guard};
use crate::handle::Shared;
use crate::pointer::{Out, SizedOut, c_string};

constants! {
    EVENT_SUBMISSION: u32 = 1;
    EVENT_DISPATCH: u32 = 2;
    EVENT_COPY: u32 = 3;
    EVENT_FILL: u32 = 4;
    EVENT_MARKER: u32 = 5;
}

structs! {
    Clock = npu_clock_t, first 32 bytes {
        struct_size: usize,
        device_ns: u64,
        host_ns: u64,
        error_ns: u64,
    }

    Event = npu_event_t, first 56 bytes {
        struct_size: usize,
        kind: u32,
        is_finished: u32,
        name: *const c_char,
        submission: u64,
        start_ns: u64,
        end_ns: u64,
        counters: *const Counters,
    }
}

#[unsafe(no_mangle)]
extern "C" fn npu_device_clock(device: Shared<Device>, clock: SizedOut<Clock>) -> Status {
    guard(|| {
        let libnpu::Clock { device_ns, host_ns, error_ns, .. } = device.device()?.clock()?;
        clock.set("clock", Clock { struct_size: 0, device_ns, host_ns, error_ns })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_submissions(queue: Shared<Queue>, count: Out<u64>) -> Status {
    guard(|| count.set("count", queue.get("queue")?.submissions()?))
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_set_tracing(queue: Shared<Queue>, is_on: bool) -> Status {
    guard(|| queue.get("queue").map(|queue| queue.set_tracing(is_on)))
}

type Visitor = extern "C" fn(*mut c_void, *const Event);

#[unsafe(no_mangle)]
extern "C" fn npu_queue_take_trace(
    queue: Shared<Queue>,
    visit: Option<Visitor>,
    user: *mut c_void,
) -> Status {
    guard(|| {
        let (queue, visit) =
            (queue.get("queue")?, visit.ok_or_else(|| error::invalid("`visit` is null"))?);
        for event in queue.take_trace()? {
            let kind = match event.kind {
                EventKind::Submission => EVENT_SUBMISSION,
                EventKind::Dispatch => EVENT_DISPATCH,
                EventKind::Copy => EVENT_COPY,
                EventKind::Fill => EVENT_FILL,
                EventKind::Marker => EVENT_MARKER,
                _ => continue,
            };
            let (name, counters) = (c_string(&event.name), Counters::from(&event.counters));
            let event = Event {
                struct_size: size_of::<Event>(),
                kind,
                is_finished: event.is_finished.into(),
                name: name.as_ptr(),
                submission: event.submission,
                start_ns: event.start_ns,
                end_ns: event.end_ns,
                counters: &counters,
            };
            visit(user, &event);
        }
        Ok(())
    })
}
