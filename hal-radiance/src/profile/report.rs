//! The events of one submission.

use iree_sys::*;
use libnpu::{Event, EventKind};

use super::counters::CounterSet;
use super::recorder::{Recorder, now, scope};
use crate::file::Direction;
use crate::operation::Operation;
use crate::outline::{ABSENT, Function, Outline};
use crate::status::Result;

/// What a profile needs to know of a submission.
pub struct Summary<'a> {
    pub queue: usize,
    pub wait_count: usize,
    pub signal_count: usize,
    pub operation: &'a Operation,
}

/// A submission's time on the host.
pub struct History {
    pub id: u64,
    pub submitted_at: u64,
    /// When it went into a ring, or began to run on the host.
    pub started_at: u64,
    pub was_held: bool,
}

pub struct Report<'a> {
    pub recorder: &'a Recorder,
    pub counter_sets: &'a [CounterSet],
    pub history: &'a History,
    pub submission: &'a Summary<'a>,
    pub status_code: iree_status_code_t,
}

impl Report<'_> {
    /// `events` are libnpu's for it.
    pub fn write(&self, events: &[Event]) -> Result {
        let own;
        let (command_buffer_id, commands) = match self.submission.operation {
            Operation::Execute(execution) if let Some((buffer, commands)) = execution.outline() => {
                self.recorder.describe_commands(buffer, commands)?;
                (buffer.command_buffer_id, commands)
            }
            Operation::Work(work) => {
                own = [work.outline()];
                (0, &own[..])
            }
            _ => (0, &[][..]),
        };
        self.whole(command_buffer_id, commands, events)?;

        let functions = commands
            .iter()
            .zip(0..)
            .filter_map(|(command, index)| Some((command.function()?, index)));
        let mut dispatches = events.iter().filter(|event| event.kind == EventKind::Dispatch);
        for (function, index) in functions {
            self.recorder.describe_function(function)?;
            if let Some(event) = dispatches.next() {
                let index = if command_buffer_id == 0 { ABSENT } else { index };
                self.dispatch(function, (command_buffer_id, index), event)?;
            }
        }
        Ok(())
    }

    fn whole(&self, command_buffer_id: u64, commands: &[Outline], events: &[Event]) -> Result {
        let Self { recorder, history, submission, status_code, .. } = *self;
        let ((type_, length), scope) = (classify(submission.operation), scope(submission.queue));
        let (submission_id, payload_length) = (history.id, length as u64);
        let operation_count = match submission.operation {
            Operation::Barrier | Operation::Execute(_) => commands.len() as u32,
            _ => 1,
        };
        recorder.add_submission(&iree_hal_local_profile_queue_event_info_t {
            type_,
            flags: if history.was_held {
                IREE_HAL_PROFILE_QUEUE_EVENT_FLAG_SOFTWARE_DEFERRED
            } else {
                0
            },
            dependency_strategy: match submission.wait_count {
                0 => IREE_HAL_PROFILE_QUEUE_DEPENDENCY_STRATEGY_NONE,
                _ if history.was_held => IREE_HAL_PROFILE_QUEUE_DEPENDENCY_STRATEGY_SOFTWARE_DEFER,
                _ => IREE_HAL_PROFILE_QUEUE_DEPENDENCY_STRATEGY_DEVICE_BARRIER,
            },
            scope,
            host_time_ns: history.submitted_at.cast_signed(),
            ready_host_time_ns: history.started_at.cast_signed(),
            submission_id,
            command_buffer_id,
            wait_count: submission.wait_count as u32,
            signal_count: submission.signal_count as u32,
            operation_count,
            payload_length,
            ..Default::default()
        })?;

        let (start, end) = match events.iter().find(|event| event.kind == EventKind::Submission) {
            Some(&Event { start_ns: start_tick, end_ns: end_tick, .. }) => {
                recorder.add_device_span(&iree_hal_local_profile_queue_device_event_info_t {
                    type_,
                    scope,
                    submission_id,
                    command_buffer_id,
                    operation_count,
                    payload_length,
                    start_tick,
                    end_tick,
                    ..Default::default()
                })?;
                (start_tick, end_tick)
            }
            None if submission.operation.is_for_host() => (history.started_at, now()),
            None => return Ok(()),
        };
        // A lone dispatch gets its span with the name of its function.
        if type_ != IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_DISPATCH {
            recorder.add_host_span(&iree_hal_local_profile_host_execution_event_info_t {
                type_,
                status_code,
                scope,
                submission_id,
                command_buffer_id,
                command_index: ABSENT,
                function_ordinal: ABSENT,
                start_host_time_ns: start.cast_signed(),
                end_host_time_ns: end.cast_signed(),
                payload_length,
                operation_count,
                ..Default::default()
            })?;
        }
        Ok(())
    }

    fn dispatch(
        &self,
        function: &Function,
        (command_buffer_id, command_index): (u64, u32),
        event: &Event,
    ) -> Result {
        let flags = |recorded, indirect| {
            (if command_buffer_id == 0 { 0 } else { recorded })
                | function.counts.map_or(indirect, |_| 0)
        };
        let dispatch = iree_hal_local_profile_dispatch_event_info_t {
            flags: flags(
                IREE_HAL_PROFILE_DISPATCH_EVENT_FLAG_COMMAND_BUFFER,
                IREE_HAL_PROFILE_DISPATCH_EVENT_FLAG_INDIRECT_PARAMETERS,
            ),
            scope: scope(self.submission.queue),
            submission_id: self.history.id,
            command_buffer_id,
            executable_id: function.executable_id,
            command_index,
            function_ordinal: function.kernel.ordinal() as u32,
            workgroup_count: function.counts.unwrap_or_default(),
            workgroup_size: function.kernel.workgroup_size().map(|size| size.max(1)),
            start_tick: event.start_ns,
            end_tick: event.end_ns,
        };
        self.recorder.add_host_span(&iree_hal_local_profile_host_execution_event_info_t {
            type_: IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_DISPATCH,
            flags: flags(
                IREE_HAL_PROFILE_HOST_EXECUTION_EVENT_FLAG_COMMAND_BUFFER,
                IREE_HAL_PROFILE_HOST_EXECUTION_EVENT_FLAG_INDIRECT_PARAMETERS,
            ),
            status_code: if event.is_finished { IREE_STATUS_OK } else { self.status_code },
            scope: dispatch.scope,
            submission_id: dispatch.submission_id,
            command_buffer_id,
            executable_id: dispatch.executable_id,
            command_index,
            function_ordinal: dispatch.function_ordinal,
            workgroup_count: dispatch.workgroup_count,
            workgroup_size: dispatch.workgroup_size,
            start_host_time_ns: event.start_ns.cast_signed(),
            end_host_time_ns: event.end_ns.cast_signed(),
            operation_count: 1,
            ..Default::default()
        })?;

        if !event.is_finished || !self.recorder.captures(function.kernel.name(), &dispatch) {
            return Ok(());
        }
        let id = self.recorder.add_dispatch(&dispatch)?;
        self.counter_sets
            .iter()
            .try_for_each(|set| set.sample(self.recorder, (&dispatch, id), &event.counters))
    }
}

/// Its type, and the bytes that it is about.
fn classify(operation: &Operation) -> (iree_hal_profile_queue_event_type_t, usize) {
    match operation {
        Operation::Work(work) => match work.outline() {
            Outline::Fill(length) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_FILL, length),
            Outline::Update(length) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_UPDATE, length),
            Outline::Copy(length) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_COPY, length),
            _ => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_DISPATCH, 0),
        },
        Operation::Barrier => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_BARRIER, 0),
        Operation::Execute(_) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_EXECUTE, 0),
        Operation::Alloca(alloca) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_ALLOCA, alloca.size),
        Operation::Dealloca(_) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_DEALLOCA, 0),
        Operation::HostCall(_) => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_HOST_CALL, 0),
        Operation::Transfer(transfer) => match transfer.direction {
            Direction::FromFile => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_READ, transfer.length),
            Direction::ToFile => (IREE_HAL_PROFILE_QUEUE_EVENT_TYPE_WRITE, transfer.length),
        },
    }
}
