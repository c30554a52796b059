//! libnpu's counters as IREE's counter sets, sampled for each dispatch.

use std::time::Duration;

use iree_sys::*;
use libnpu::{Command, Counters, Figure};

use super::recorder::Recorder;
use crate::ffi::{slice, text};
use crate::outline::new_id;
use crate::status::{Result, status};

/// These mirror the macros `IREE_HAL_PROFILE_CONTENT_TYPE_*`.
const SETS: &str = "application/vnd.iree.hal.profile.counter-sets";
const COUNTERS: &str = "application/vnd.iree.hal.profile.counters";
const SAMPLES: &str = "application/vnd.iree.hal.profile.counter-samples";

/// IREE's values are whole numbers.
const RATIOS: [&str; 2] = ["lane_utilisation", "occupancy"];

pub struct CounterSet {
    id: u64,
    name: String,
    figures: Vec<Figure>,
}

/// Only a sample tells which counters a device has.
fn available(npu: &libnpu::Device) -> Result<Vec<Figure>> {
    let (queue, sample) = (npu.create_queue()?, npu.allocate(Counters::SIZE)?);
    queue.submit(&[], &[Command::sample(&sample)], &[])?;
    queue.wait_idle(Duration::MAX)?;
    Ok(Counters::read(&sample)?.figures().filter(|figure| !RATIOS.contains(&figure.name)).collect())
}

impl CounterSet {
    /// # Safety
    ///
    /// The selection must be valid.
    pub unsafe fn select(
        npu: &libnpu::Device,
        selection: &iree_hal_profile_counter_set_selection_t,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let (name, wanted): (_, Vec<_>) = unsafe {
            let wanted = slice(selection.counter_names, selection.counter_name_count);
            (text(selection.name), wanted.iter().map(|&name| text(name)).collect())
        };
        let available = available(npu)?;
        let figures = wanted.iter().map(|wanted| {
            available.iter().copied().find(|figure| figure.name == wanted).ok_or_else(|| {
                let names =
                    available.iter().map(|figure| figure.name).collect::<Vec<_>>().join(", ");
                status!(
                    IREE_STATUS_NOT_FOUND,
                    "the device has no counter {wanted:?}; it has {names}"
                )
            })
        });
        Ok(Self { id: new_id(), name: name.into_owned(), figures: figures.collect::<Result<_>>()? })
    }

    pub fn describe(&self, recorder: &Recorder) -> Result {
        let set = iree_hal_profile_counter_set_record_t {
            record_length: (size_of::<iree_hal_profile_counter_set_record_t>() + self.name.len())
                as u32,
            counter_set_id: self.id,
            counter_count: self.figures.len() as u32,
            sample_value_count: self.figures.len() as u32,
            name_length: self.name.len() as u32,
            ..Default::default()
        };
        // SAFETY: IREE's records have no padding.
        unsafe { recorder.write(SETS, &set, self.name.as_bytes()) }?;
        self.figures.iter().zip(0..).try_for_each(|(&Figure { name, estimate, .. }, ordinal)| {
            let remark =
                estimate.map(|formula| format!("estimated as {formula}")).unwrap_or_default();
            let counter = iree_hal_profile_counter_record_t {
                record_length: (size_of::<iree_hal_profile_counter_record_t>()
                    + name.len()
                    + remark.len()) as u32,
                flags: if estimate.is_none() { IREE_HAL_PROFILE_COUNTER_FLAG_RAW } else { 0 },
                unit: if name.ends_with("_bytes") {
                    IREE_HAL_PROFILE_COUNTER_UNIT_BYTES
                } else {
                    IREE_HAL_PROFILE_COUNTER_UNIT_COUNT
                },
                counter_set_id: self.id,
                counter_ordinal: ordinal,
                sample_value_offset: ordinal,
                sample_value_count: 1,
                name_length: name.len() as u32,
                description_length: remark.len() as u32,
                ..Default::default()
            };
            // SAFETY: as above.
            unsafe { recorder.write(COUNTERS, &counter, [name, &remark].concat().as_bytes()) }
        })
    }

    pub fn sample(
        &self,
        recorder: &Recorder,
        (dispatch, dispatch_event_id): (&iree_hal_local_profile_dispatch_event_info_t, u64),
        counters: &Counters,
    ) -> Result {
        let value = |wanted: &Figure| counters.figures().find(|figure| figure.name == wanted.name);
        let values =
            self.figures.iter().map(|wanted| value(wanted).map_or(0, |figure| figure.value as u64));
        let values: Vec<_> = values.flat_map(u64::to_ne_bytes).collect();
        let flag = |id: u64, flag| if id == 0 { 0 } else { flag };
        let sample = iree_hal_profile_counter_sample_record_t {
            record_length: (size_of::<iree_hal_profile_counter_sample_record_t>() + values.len())
                as u32,
            flags: IREE_HAL_PROFILE_COUNTER_SAMPLE_FLAG_DEVICE_TICK_RANGE
                | flag(dispatch_event_id, IREE_HAL_PROFILE_COUNTER_SAMPLE_FLAG_DISPATCH_EVENT)
                | flag(
                    dispatch.command_buffer_id,
                    IREE_HAL_PROFILE_COUNTER_SAMPLE_FLAG_COMMAND_OPERATION,
                ),
            scope: IREE_HAL_PROFILE_COUNTER_SAMPLE_SCOPE_DISPATCH,
            sample_id: new_id(),
            counter_set_id: self.id,
            dispatch_event_id,
            submission_id: dispatch.submission_id,
            command_buffer_id: dispatch.command_buffer_id,
            executable_id: dispatch.executable_id,
            stream_id: dispatch.scope.stream_id,
            start_tick: dispatch.start_tick,
            end_tick: dispatch.end_tick,
            command_index: dispatch.command_index,
            function_ordinal: dispatch.function_ordinal,
            queue_ordinal: dispatch.scope.queue_ordinal,
            sample_value_count: self.figures.len() as u32,
            ..Default::default()
        };
        // SAFETY: IREE's records have no padding.
        unsafe { recorder.write(SAMPLES, &sample, &values) }
    }
}
