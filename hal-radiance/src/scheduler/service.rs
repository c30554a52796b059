//! The service thread: it starts held submissions, runs the host's operations, and retires the
//! flights that nobody else does.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iree_sys::*;
use libnpu::ErrorKind;

use super::{Attempt, Operation, Scheduler, State};
use crate::lock;
use crate::object::Ref;
use crate::status::{Result, Status, contain, status};

/// How long a flight may go unretired while users' threads are doing that themselves, and how often
/// a starved alloca is tried again.
const DOZE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sleep {
    #[default]
    Awake,
    Idle,
    /// It will look again soon, so a new flight need not wake it. That keeps system calls and
    /// interrupts out of a loop that submits and waits.
    Dozing,
    OnFences,
}

pub struct Service {
    scheduler: Arc<Scheduler>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Service {
    pub fn start(scheduler: &Arc<Scheduler>) -> Result<Self> {
        let shared = scheduler.clone();
        let thread =
            thread::Builder::new().name("radiance-hal".into()).spawn(move || shared.serve());
        let thread = thread.map_err(|error| {
            status!(IREE_STATUS_RESOURCE_EXHAUSTED, "cannot start the service thread: {error}")
        })?;
        Ok(Self { scheduler: scheduler.clone(), thread: Some(thread), process: std::process::id() })
    }

    /// Lets the flights finish, with `allocator` alive, and cancels what is still held.
    pub fn stop(&mut self, allocator: Option<Ref<iree_hal_allocator_t>>) {
        if self.process != std::process::id() {
            // A forked child has no such thread, and the lock may be held for good.
            return std::mem::forget(self.thread.take());
        }
        let mut state = lock(&self.scheduler.state);
        (state.is_stopping, state.allocator) = (true, allocator);
        self.scheduler.announce(&mut state);
        // One of our callbacks may release the device, and then the work is waiting for this thread.
        let me = thread::current().id();
        let is_retiring = state.retirer == Some(me);
        drop(state);
        if let Some(thread) = self.thread.take_if(|it| !is_retiring && it.thread().id() != me) {
            let _ = thread.join();
        }
    }
}

fn cancelled() -> Status {
    status!(IREE_STATUS_CANCELLED, "the device was released while this work waited")
}

impl Scheduler {
    pub(super) fn wake(&self, state: &mut State) {
        match std::mem::take(&mut state.sleep) {
            Sleep::Awake => {}
            Sleep::Idle | Sleep::Dozing => self.alarm.notify_one(),
            Sleep::OnFences => {
                state.alarms += 1;
                // It fails only if the device is lost, which wakes the thread too.
                let _ = self.alarm_fence.signal(state.alarms);
            }
        }
    }

    fn serve(&self) {
        loop {
            self.retire();
            let is_starved = self.release_held();
            let mut state = lock(&self.state);
            if state.has_news {
                continue;
            }
            if state.is_stopping && state.is_idle() && state.retirer.is_none() {
                let (held, _allocator) = (std::mem::take(&mut state.held), state.allocator.take());
                drop(state);
                held.into_iter().for_each(|submission| submission.finish(self, Err(cancelled())));
                return;
            }
            self.sleep(state, is_starved);
        }
    }

    /// Tries each held submission once, and says whether one lacks memory.
    fn release_held(&self) -> bool {
        let mut state = lock(&self.state);
        state.has_news = false;
        let (mut index, mut is_starved) = (0, false);
        // Only this thread takes any out, so the index holds while the lock is let go.
        while let Some(submission) = state.held.remove(index) {
            let attempt = match submission.operation {
                // It would be given a device that is gone.
                Operation::HostCall(_) if state.is_stopping => Err(cancelled()),
                _ => contain(|| self.attempt(&mut state, &submission)),
            };
            match attempt {
                Ok(Attempt::Started(done)) => self.take_off(&mut state, submission, done),
                Ok(attempt @ (Attempt::Blocked | Attempt::Starved)) => {
                    is_starved |= matches!(attempt, Attempt::Starved);
                    state.held.insert(index, submission);
                    index += 1;
                }
                Ok(Attempt::ForHost) => {
                    drop(state);
                    submission.run_on_host(self);
                    state = lock(&self.state);
                    state.has_news = true;
                }
                Ok(Attempt::WaitFailed(cause)) | Err(cause) => {
                    drop(state);
                    submission.finish(self, Err(cause));
                    state = lock(&self.state);
                }
            }
        }
        is_starved
    }

    fn sleep(&self, mut state: MutexGuard<State>, is_starved: bool) {
        let has_waiter = std::mem::take(&mut state.has_waiter) && state.held.is_empty();
        if has_waiter || state.retirer.is_some() || (is_starved && state.is_idle()) {
            return self.doze(state);
        }
        if state.is_idle() {
            state.sleep = Sleep::Idle;
            self.alarm.wait(state).unwrap_or_else(PoisonError::into_inner).sleep = Sleep::Awake;
            return;
        }

        let fronts = state.in_flight.iter().filter_map(|flights| flights.front());
        let mut awaited: Vec<_> = fronts.map(|flight| flight.done.clone()).collect();
        awaited.push((self.alarm_fence.clone(), state.alarms + 1));
        state.sleep = Sleep::OnFences;
        drop(state);
        let points: Vec<_> = awaited.iter().map(|(fence, value)| fence.at(*value)).collect();
        let outcome = self.npu.wait_any(&points, if is_starved { DOZE } else { Duration::MAX });

        let mut state = lock(&self.state);
        state.sleep = Sleep::Awake;
        let Err(error) = outcome else { return };
        match error.kind() {
            // The flight has the news.
            ErrorKind::Fault | ErrorKind::Failed | ErrorKind::Timeout => {}
            ErrorKind::DeviceLost => state.lost = Some(error.into()),
            // With no way to sleep on a fence, poll.
            _ => self.doze(state),
        }
    }

    fn doze(&self, mut state: MutexGuard<State>) {
        if !state.has_news {
            state.sleep = Sleep::Dozing;
            let woken = self.alarm.wait_timeout(state, DOZE);
            woken.unwrap_or_else(PoisonError::into_inner).0.sleep = Sleep::Awake;
        }
    }
}
