//! Puts IREE's submissions into rings, and tells semaphores when they have come out.
//!
//! IREE lets a waiter be submitted ahead of its signaller, which would block a ring for good. So a
//! submission is *held* until each of its waits is met or is signalled by something in a ring. Then
//! it is *in flight*, until a thread *retires* it. In the usual case the submitter does the first
//! and the waiter the second, and the service thread has no part.
//!
//! Signalling a semaphore or dropping a submission can call back into here, so neither is ever done
//! under the lock.

mod profiling;
mod service;
mod submission;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use iree_sys::*;
use libnpu::{ErrorKind, Fence, Point};

pub use self::service::Service;
use self::service::Sleep;
pub use self::submission::{Operation, Submission};
use crate::lock;
use crate::object::Ref;
use crate::profile::Session;
use crate::status::{Result, Status, status};

pub const QUEUES: usize = 2;
const REMEMBERED_CAUSES: usize = 256;

pub struct Scheduler {
    pub npu: libnpu::Device,
    queues: [libnpu::Queue; QUEUES],
    state: Mutex<State>,
    /// The two ways to wake the service thread.
    alarm: Condvar,
    alarm_fence: Fence,
}

#[derive(Default)]
struct State {
    held: VecDeque<Submission>,
    in_flight: [VecDeque<Flight>; QUEUES],
    flights: u64,
    /// For new flights, each with the value that it has.
    spare_fences: Vec<(Fence, u64)>,
    /// Why the host failed the latest fences, by the code that the device passes on.
    causes: VecDeque<(u32, Status)>,
    /// One thread retires at a time, so that signals show in order.
    retirer: Option<ThreadId>,
    lost: Option<Status>,
    profile: Option<Arc<Session>>,

    sleep: Sleep,
    alarms: u64,
    /// Something has happened that may let a held submission go.
    has_news: bool,
    /// A user's thread has waited on a fence since the service thread last looked.
    has_waiter: bool,
    is_stopping: bool,
    /// The released device's. A caching allocator's buffers use it without holding it.
    allocator: Option<Ref<iree_hal_allocator_t>>,
}

struct Flight {
    submission: Submission,
    number: u64,
    /// Its own, since a failure sticks to a fence and a user can signal a semaphore's.
    done: (Fence, u64),
}

/// What came of trying to start a submission.
enum Attempt {
    Started((Fence, u64)),
    /// Its waits are met, and it is for the service thread to run.
    ForHost,
    /// It needs a signal, or room in its ring.
    Blocked,
    /// It needs memory, which may be freed without our hearing of it.
    Starved,
    WaitFailed(Status),
}

/// The first queue that `affinity` allows.
pub fn choose_queue(affinity: iree_hal_queue_affinity_t) -> Result<usize> {
    match affinity.trailing_zeros() as usize {
        _ if affinity == 0 => Ok(0),
        queue @ ..QUEUES => Ok(queue),
        _ => Err(status!(
            IREE_STATUS_INVALID_ARGUMENT,
            "the affinity {affinity:#x} allows none of the device's {QUEUES} queues"
        )),
    }
}

impl Scheduler {
    pub fn new(npu: libnpu::Device) -> Result<Self> {
        Ok(Self {
            queues: [npu.create_queue()?, npu.create_queue()?],
            state: Mutex::default(),
            alarm: Condvar::new(),
            alarm_fence: npu.create_fence()?,
            npu,
        })
    }

    /// After an error nothing is submitted, and the semaphores are as they were.
    pub fn submit(self: &Arc<Self>, mut submission: Submission) -> Result {
        let mut state = lock(&self.state);
        submission.ticket = state.profile.as_ref().map(Session::ticket);
        match self.attempt(&mut state, &submission) {
            Ok(Attempt::Started(done)) => self.take_off(&mut state, submission, done),
            Ok(Attempt::WaitFailed(cause)) => {
                drop(state);
                submission.finish(self, Err(cause));
            }
            Ok(Attempt::ForHost | Attempt::Blocked | Attempt::Starved) => {
                drop(state);
                submission.ticket.iter_mut().for_each(|ticket| ticket.was_held = true);
                submission.waits.iter().try_for_each(|wait| wait.notify(self))?;
                let mut state = lock(&self.state);
                state.held.push_back(submission);
                self.announce(&mut state);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn attempt(&self, state: &mut State, submission: &Submission) -> Result<Attempt> {
        if let Some(cause) = &state.lost {
            return Err(cause.clone());
        }
        let is_for_host = submission.operation.is_for_host();
        let (mut waits, mut is_blocked) = (Vec::new(), false);
        for wait in &submission.waits {
            match (wait.is_reached(), wait.native(self)) {
                (Err(cause), _) => return Ok(Attempt::WaitFailed(cause)),
                (Ok(true), _) => {}
                (Ok(false), Some(native)) if !is_for_host && native.is_coming(wait.value) => {
                    waits.push(native.fence.at(wait.value));
                }
                (Ok(false), _) => is_blocked = true,
            }
        }
        if is_blocked {
            return Ok(Attempt::Blocked);
        }
        if is_for_host {
            return Ok(Attempt::ForHost);
        }
        if let Operation::Alloca(alloca) = &submission.operation {
            let is_busy = state.retirer.is_some() || !state.is_idle();
            if !alloca.commit(submission.queue, is_busy)? {
                return Ok(Attempt::Starved);
            }
        }
        self.push(state, submission, &waits)
    }

    fn push(&self, state: &mut State, submission: &Submission, waits: &[Point]) -> Result<Attempt> {
        let (fence, value) = match state.spare_fences.pop() {
            Some(spare) => spare,
            None => (self.npu.create_fence()?, 0),
        };
        // Ours comes first, so that whoever sees one of the others can retire the flight.
        let mut signals = vec![fence.at(value + 1)];
        signals
            .extend(submission.native_signals(self).map(|(native, value)| native.fence.at(value)));

        // A ring with no flight in it is about to have room, and no retirement will tell us.
        let is_empty = state.in_flight[submission.queue].is_empty();
        let patience = if is_empty { Duration::MAX } else { Duration::ZERO };
        let queue = &self.queues[submission.queue];
        let outcome = submission.operation.encode(|commands| {
            match queue.submit_within(waits, commands, &signals, patience) {
                Err(error) if error.kind() == ErrorKind::Fault => {
                    self.npu.restart()?;
                    queue.submit_within(waits, commands, &signals, patience)
                }
                outcome => outcome,
            }
        });
        if outcome.is_err() {
            state.spare_fences.push((fence.clone(), value));
        }
        match outcome {
            Ok(()) => Ok(Attempt::Started((fence, value + 1))),
            Err(error) if error.code() == IREE_STATUS_DEADLINE_EXCEEDED => Ok(Attempt::Blocked),
            Err(error) => Err(error),
        }
    }

    fn take_off(&self, state: &mut State, mut submission: Submission, done: (Fence, u64)) {
        if let Some(ticket) = &mut submission.ticket {
            ticket.start(self.queues[submission.queue].submissions().ok());
        }
        for (native, value) in submission.native_signals(self) {
            native.submitted.fetch_max(value, Ordering::Relaxed);
        }
        state.flights += 1;
        let in_flight = &mut state.in_flight[submission.queue];
        in_flight.push_back(Flight { submission, number: state.flights, done });
        let is_unwatched = in_flight.len() == 1 && state.sleep != Sleep::Dozing;
        if !state.held.is_empty() {
            self.announce(state);
        } else if is_unwatched {
            self.wake(state);
        }
    }

    /// Has the service thread look at the held submissions again.
    pub fn reconsider(&self) {
        self.announce(&mut lock(&self.state));
    }

    fn announce(&self, state: &mut State) {
        state.has_news = true;
        self.wake(state);
    }

    /// Sleeps on the fence itself and then retires, which saves going through the service thread.
    /// The caller learns the outcome from its semaphore.
    pub fn wait_in_person(&self, fence: &Fence, value: u64, timeout: Duration) {
        lock(&self.state).has_waiter = true;
        if let Err(error) = fence.wait(value, timeout)
            && error.kind() == ErrorKind::DeviceLost
        {
            // Waiters keep the service thread dozing, so it may not find out by itself.
            let mut state = lock(&self.state);
            state.lost = Some(error.into());
            self.announce(&mut state);
        }
        self.retire();
    }

    /// Finishes every flight that the device is done with.
    pub fn retire(&self) {
        let mut state = lock(&self.state);
        if state.retirer.is_some() {
            return;
        }
        state.retirer = Some(thread::current().id());
        let mut has_retired = false;
        while let Some((submission, outcome)) = self.land(&mut state) {
            drop(state);
            crate::status::guard_quietly(|| submission.finish(self, outcome));
            (state, has_retired) = (lock(&self.state), true);
        }
        state.retirer = None;
        if has_retired && !state.held.is_empty() {
            self.announce(&mut state);
        }
    }

    /// Takes the oldest flight that is over.
    fn land(&self, state: &mut State) -> Option<(Submission, Result)> {
        let mut fronts: [_; QUEUES] = std::array::from_fn(|queue| state.in_flight[queue].front());
        // Newest first: if one is over, then so is any older one that it waited for.
        fronts.sort_by_key(|front| front.map(|flight| std::cmp::Reverse(flight.number)));
        let mut oldest = None;
        for Flight { submission, done: (fence, value), .. } in fronts.into_iter().flatten() {
            match fence.value() {
                Ok(reached) if reached >= *value => oldest = Some((submission.queue, Ok(()))),
                Ok(_) => {
                    if let Some(cause) = &state.lost {
                        oldest = Some((submission.queue, Err(cause.clone())));
                    }
                }
                Err(error) => oldest = Some((submission.queue, Err(self.explain(state, error)))),
            }
        }
        let (queue, outcome) = oldest?;
        let Flight { submission, done, .. } = state.in_flight[queue].pop_front()?;
        if outcome.is_ok() {
            state.spare_fences.push(done);
        }
        Some((submission, outcome))
    }

    /// The cause of a flight's failure. After a fault, this also gets the context going again, so
    /// that whoever hears of it finds a device that works.
    fn explain(&self, state: &State, error: libnpu::Error) -> Status {
        if error.kind() == ErrorKind::Fault
            && let Err(error) = self.npu.restart()
        {
            log::error!("cannot restart after a fault: {error}");
        }
        let known = state.causes.iter().find(|(code, _)| Some(*code) == error.failure_code());
        known.map_or_else(|| error.into(), |(_, cause)| cause.clone())
    }

    /// Makes the rings skip what waits for `fence`, and fail it with `cause`.
    pub fn fail_fence(&self, fence: &Fence, cause: Status) {
        let mut state = lock(&self.state);
        if fence.value().is_ok() {
            let code = state.causes.front().map_or(0, |(code, _)| code.wrapping_add(1));
            state.causes.truncate(REMEMBERED_CAUSES - 1);
            state.causes.push_front((code, cause));
            // It fails only if the device is lost, which fails the dependants as well.
            let _ = fence.fail(code);
        }
    }
}

impl State {
    fn is_idle(&self) -> bool {
        self.in_flight.iter().all(VecDeque::is_empty)
    }
}
