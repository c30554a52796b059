//! IREE's own recorder, which buffers events and writes them to the user's sink.
//!
//! Each SAFETY comment here relies on the recorder being live, and on IREE copying what it is shown.

use std::cell::Cell;
use std::ptr::{NonNull, null_mut};

use iree_sys::*;

use crate::affinity::QUEUES;
use crate::ffi::{Opaque, view};
use crate::object::Ref;
use crate::outline::{ABSENT, Function, Outline, new_id};
use crate::status::{Result, Status};

const NAME: &str = "radiance";
/// Its rings hold 4,096 each, and some of them drop what does not fit.
const EVENTS_PER_FLUSH: u32 = 2048;
const NANOSECONDS: u64 = 1_000_000_000;

pub struct Recorder {
    handle: Opaque<NonNull<iree_hal_local_profile_recorder_t>>,
    sink: Ref<iree_hal_profile_sink_t>,
    session_id: u64,
    unflushed: Cell<u32>,
}

/// The clock of libnpu's events, too. So a tick of the device is a nanosecond of this.
pub fn now() -> u64 {
    // SAFETY: it only reads the clock.
    unsafe { iree_time_now() }.cast_unsigned()
}

pub fn scope(queue: usize) -> iree_hal_local_profile_queue_scope_t {
    iree_hal_local_profile_queue_scope_t {
        physical_device_ordinal: 0,
        queue_ordinal: queue as u32,
        stream_id: queue as u64,
    }
}

impl Recorder {
    /// `None` if the options ask for nothing.
    ///
    /// # Safety
    ///
    /// The options and the allocator must be valid.
    pub unsafe fn create(
        options: &iree_hal_device_profiling_options_t,
        host: iree_allocator_t,
    ) -> Result<Option<Self>> {
        let device = iree_hal_profile_device_record_t {
            record_length: size_of::<iree_hal_profile_device_record_t>() as u32,
            queue_count: QUEUES as u32,
            ..Default::default()
        };
        let queues: [_; QUEUES] = std::array::from_fn(|queue| iree_hal_profile_queue_record_t {
            record_length: size_of::<iree_hal_profile_queue_record_t>() as u32,
            queue_ordinal: scope(queue).queue_ordinal,
            stream_id: scope(queue).stream_id,
            ..Default::default()
        });
        let ours = iree_hal_local_profile_recorder_options_t {
            name: view(NAME),
            session_id: new_id(),
            device_record_count: 1,
            device_records: &device,
            queue_record_count: QUEUES,
            queue_records: queues.as_ptr(),
            producer_data_families: (IREE_HAL_DEVICE_PROFILING_DATA_DISPATCH_EVENTS
                | IREE_HAL_DEVICE_PROFILING_DATA_DEVICE_QUEUE_EVENTS)
                .into(),
            ..Default::default()
        };
        let mut handle = null_mut();
        // SAFETY: the caller vouches for its arguments, and the status is ours.
        let sink = unsafe {
            Status::check(iree_hal_local_profile_recorder_create(
                &ours,
                options,
                host,
                &mut handle,
            ))?;
            Ref::retain(options.sink)
        };
        let both = NonNull::new(handle).map(Opaque).zip(sink);
        Ok(both.map(|(handle, sink)| Self {
            handle,
            sink,
            session_id: ours.session_id,
            unflushed: 0.into(),
        }))
    }

    fn raw(&self) -> *mut iree_hal_local_profile_recorder_t {
        self.handle.0.as_ptr()
    }

    /// Whether the capture filter lets a dispatch through.
    pub fn captures(
        &self,
        name: &str,
        event: &iree_hal_local_profile_dispatch_event_info_t,
    ) -> bool {
        // SAFETY: it keeps its options, and their pattern, for as long as it lives.
        let (filter, has_name) = unsafe {
            let filter = (*iree_hal_local_profile_recorder_options(self.raw())).capture_filter;
            (filter, iree_string_view_match_pattern(view(name), filter.executable_function_pattern))
        };
        let conditions = [
            (IREE_HAL_PROFILE_CAPTURE_FILTER_FLAG_EXECUTABLE_FUNCTION_PATTERN, has_name),
            (
                IREE_HAL_PROFILE_CAPTURE_FILTER_FLAG_COMMAND_BUFFER_ID,
                filter.command_buffer_id == event.command_buffer_id,
            ),
            (
                IREE_HAL_PROFILE_CAPTURE_FILTER_FLAG_COMMAND_INDEX,
                event.command_buffer_id != 0 && filter.command_index == event.command_index,
            ),
            (
                IREE_HAL_PROFILE_CAPTURE_FILTER_FLAG_PHYSICAL_DEVICE_ORDINAL,
                filter.physical_device_ordinal == 0,
            ),
            (
                IREE_HAL_PROFILE_CAPTURE_FILTER_FLAG_QUEUE_ORDINAL,
                filter.queue_ordinal == event.scope.queue_ordinal,
            ),
        ];
        conditions.into_iter().all(|(flag, holds)| holds || filter.flags & flag == 0)
    }

    /// It does so once for each executable.
    pub fn describe_function(
        &self,
        Function { executable, executable_id, .. }: &Function,
    ) -> Result {
        // SAFETY: see above; the status is ours.
        unsafe {
            Status::check(iree_hal_local_profile_recorder_record_executable_with_id(
                self.raw(),
                executable.as_ptr(),
                *executable_id,
            ))
        }
    }

    /// Likewise once.
    pub fn describe_commands(
        &self,
        buffer: &iree_hal_profile_command_buffer_record_t,
        commands: &[Outline],
    ) -> Result {
        let records = commands
            .iter()
            .zip(0..)
            .map(|(command, index)| command.record(buffer.command_buffer_id, index));
        let records: Vec<_> = records.collect();
        // SAFETY: see above; the status is ours.
        unsafe {
            Status::check(iree_hal_local_profile_recorder_record_command_buffer(
                self.raw(),
                buffer,
                records.len(),
                records.as_ptr(),
            ))
        }
    }

    /// Gives the event's id, or 0 if such events are not wanted.
    pub fn add_dispatch(
        &self,
        event: &iree_hal_local_profile_dispatch_event_info_t,
    ) -> Result<u64> {
        let mut id = 0;
        // SAFETY: see above; the status is ours.
        unsafe {
            Status::check(iree_hal_local_profile_recorder_append_dispatch_event(
                self.raw(),
                event,
                &mut id,
            ))
        }
        .map(|()| id)
    }

    pub fn add_submission(&self, event: &iree_hal_local_profile_queue_event_info_t) -> Result {
        // SAFETY: see above.
        unsafe {
            iree_hal_local_profile_recorder_append_queue_event(self.raw(), event, null_mut())
        };
        self.flush_if_due()
    }

    pub fn add_device_span(
        &self,
        event: &iree_hal_local_profile_queue_device_event_info_t,
    ) -> Result {
        // SAFETY: see above; the status is ours.
        unsafe {
            Status::check(iree_hal_local_profile_recorder_append_queue_device_event(
                self.raw(),
                event,
                null_mut(),
            ))
        }
    }

    pub fn add_host_span(
        &self,
        event: &iree_hal_local_profile_host_execution_event_info_t,
    ) -> Result {
        // SAFETY: see above.
        unsafe {
            iree_hal_local_profile_recorder_append_host_execution_event(
                self.raw(),
                event,
                null_mut(),
            )
        };
        self.flush_if_due()
    }

    pub fn correlate_clocks(&self) -> Result {
        let time = now();
        let record = iree_hal_profile_clock_correlation_record_t {
            record_length: size_of::<iree_hal_profile_clock_correlation_record_t>() as u32,
            flags: IREE_HAL_PROFILE_CLOCK_CORRELATION_FLAG_DEVICE_TICK
                | IREE_HAL_PROFILE_CLOCK_CORRELATION_FLAG_HOST_CPU_TIMESTAMP
                | IREE_HAL_PROFILE_CLOCK_CORRELATION_FLAG_HOST_SYSTEM_TIMESTAMP
                | IREE_HAL_PROFILE_CLOCK_CORRELATION_FLAG_HOST_TIME_BRACKET,
            sample_id: new_id(),
            device_tick: time,
            host_cpu_timestamp_ns: time,
            host_system_timestamp: time,
            host_system_frequency_hz: NANOSECONDS,
            host_time_begin_ns: time.cast_signed(),
            host_time_end_ns: time.cast_signed(),
            ..Default::default()
        };
        // SAFETY: see above; the status is ours.
        unsafe {
            Status::check(iree_hal_local_profile_recorder_write_clock_correlations(
                self.raw(),
                1,
                &record,
            ))
        }
    }

    /// Writes one record of a kind that the recorder does not know, with the bytes that follow it.
    ///
    /// # Safety
    ///
    /// `T` must have no padding.
    pub unsafe fn write<T>(&self, content_type: &str, record: &T, tail: &[u8]) -> Result {
        let metadata = iree_hal_profile_chunk_metadata_t {
            content_type: view(content_type),
            name: view(NAME),
            session_id: self.session_id,
            queue_ordinal: ABSENT,
            ..Default::default()
        };
        // SAFETY: all of its bytes are initialised, as the caller says.
        let head = unsafe {
            std::slice::from_raw_parts(std::ptr::from_ref(record).cast(), size_of::<T>())
        };
        let bytes = [head, tail].concat();
        let span = iree_const_byte_span_t { data: bytes.as_ptr(), data_length: bytes.len() };
        // SAFETY: the sink is live, and the status is ours.
        unsafe {
            Status::check(iree_hal_profile_sink_write(self.sink.as_ptr(), &metadata, 1, &span))
        }
    }

    fn flush_if_due(&self) -> Result {
        self.unflushed.update(|count| count + 1);
        if self.unflushed.get() < EVENTS_PER_FLUSH { Ok(()) } else { self.flush() }
    }

    pub fn flush(&self) -> Result {
        self.unflushed.set(0);
        // SAFETY: see above; the status is ours.
        unsafe { Status::check(iree_hal_local_profile_recorder_flush(self.raw())) }
    }

    /// A second call does nothing.
    pub fn end(&self) -> Result {
        // SAFETY: see above; the status is ours.
        unsafe { Status::check(iree_hal_local_profile_recorder_end(self.raw())) }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.end();
        // SAFETY: it is ours, and this is its last use.
        unsafe { iree_hal_local_profile_recorder_destroy(self.raw()) }
    }
}
