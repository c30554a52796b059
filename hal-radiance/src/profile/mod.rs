//! IREE's profiles, made from libnpu's traces. A submission is reported as it is retired.

mod counters;
mod recorder;
mod report;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use iree_sys::*;
use libnpu::Event;

use self::counters::CounterSet;
use self::recorder::{Recorder, now};
pub use self::report::Summary;
use self::report::{History, Report};
use crate::affinity::QUEUES;
use crate::ffi::slice;
use crate::outline::new_id;
use crate::status::{Result, Status, status};
use crate::sync::lock;

const FAMILIES: u64 = (IREE_HAL_DEVICE_PROFILING_DATA_QUEUE_EVENTS
    | IREE_HAL_DEVICE_PROFILING_DATA_HOST_EXECUTION_EVENTS
    | IREE_HAL_DEVICE_PROFILING_DATA_DEVICE_QUEUE_EVENTS
    | IREE_HAL_DEVICE_PROFILING_DATA_DISPATCH_EVENTS
    | IREE_HAL_DEVICE_PROFILING_DATA_COUNTER_SAMPLES
    | IREE_HAL_DEVICE_PROFILING_DATA_EXECUTABLE_METADATA) as u64;

/// A profile. Submissions may outlive its end, and then find it empty.
pub struct Session(Mutex<Option<State>>);

struct State {
    recorder: Recorder,
    counter_sets: Vec<CounterSet>,
    /// Taken from each queue, for submissions that are yet to be retired.
    events: [VecDeque<Event>; QUEUES],
    /// The sink's, for the next flush.
    failure: Option<Status>,
}

impl Session {
    /// `None` if the options ask for nothing.
    ///
    /// # Safety
    ///
    /// The options and the allocator must be valid.
    pub unsafe fn begin(
        npu: &libnpu::Device,
        options: &iree_hal_device_profiling_options_t,
        host: iree_allocator_t,
    ) -> Result<Option<Self>> {
        if options.data_families & !FAMILIES != 0 {
            return Err(status!(
                IREE_STATUS_UNIMPLEMENTED,
                "the radiance driver profiles queue-events, host-execution, device-queue-events, \
                 dispatch-events, counters and executable-metadata, but not the families {:#x}",
                options.data_families & !FAMILIES
            ));
        }
        // SAFETY: the caller vouches for them.
        let counter_sets = unsafe {
            let selections = slice(options.counter_sets, options.counter_set_count).iter();
            selections
                .map(|selection| CounterSet::select(npu, selection))
                .collect::<Result<Vec<_>>>()?
        };

        // IREE's recorder has no counters. Ours refer to its events for dispatches.
        let mut options = iree_hal_device_profiling_options_t {
            counter_set_count: 0,
            counter_sets: std::ptr::null(),
            ..*options
        };
        if !counter_sets.is_empty() {
            options.data_families &= !u64::from(IREE_HAL_DEVICE_PROFILING_DATA_COUNTER_SAMPLES);
            options.data_families |= u64::from(IREE_HAL_DEVICE_PROFILING_DATA_DISPATCH_EVENTS);
        }
        // SAFETY: the caller vouches for them.
        let Some(recorder) = unsafe { Recorder::create(&options, host) }? else { return Ok(None) };
        recorder.correlate_clocks()?;
        counter_sets.iter().try_for_each(|set| set.describe(&recorder))?;
        let state = State { recorder, counter_sets, events: Default::default(), failure: None };
        Ok(Some(Self(Mutex::new(Some(state)))))
    }

    pub fn ticket(self: &Arc<Self>) -> Box<Ticket> {
        let submitted_at = now();
        let history =
            History { id: new_id(), submitted_at, started_at: submitted_at, was_held: false };
        Box::new(Ticket { session: self.clone(), history, number: None })
    }

    pub fn flush(&self) -> Result {
        lock(&self.0).as_mut().map_or(Ok(()), State::flush)
    }

    pub fn end(&self) -> Result {
        let Some(mut state) = lock(&self.0).take() else { return Ok(()) };
        state.flush().and(state.recorder.end())
    }
}

impl State {
    fn flush(&mut self) -> Result {
        self.recorder.correlate_clocks()?;
        self.recorder.flush()?;
        self.failure.take().map_or(Ok(()), Err)
    }
}

/// A submission's place in a profile.
pub struct Ticket {
    session: Arc<Session>,
    history: History,
    /// Among the submissions of that ring.
    number: Option<u64>,
}

impl Ticket {
    pub fn hold(&mut self) {
        self.history.was_held = true;
    }

    pub fn start(&mut self, number: Option<u64>) {
        self.number = number;
        if self.history.was_held {
            self.history.started_at = now();
        }
    }

    pub fn report(&self, submission: &Summary, queue: &libnpu::Queue, outcome: &Result) {
        // Taken even after the end, so that they do not pile up in the queue.
        let mut state = lock(&self.session.0);
        let taken = self.number.and_then(|_| queue.take_trace().ok()).unwrap_or_default();
        let Some(State { recorder, counter_sets, events, failure }) = &mut *state else { return };

        let waiting = &mut events[submission.queue];
        waiting.extend(taken);
        let due = std::iter::from_fn(|| {
            waiting.pop_front_if(|event| Some(event.submission) <= self.number)
        });
        let events: Vec<_> = due.filter(|event| Some(event.submission) == self.number).collect();
        let status_code = outcome.as_ref().map_or_else(Status::code, |()| IREE_STATUS_OK);
        let report =
            Report { recorder, counter_sets, history: &self.history, submission, status_code };
        if let Err(error) = report.write(&events) {
            failure.get_or_insert(error);
        }
    }
}
