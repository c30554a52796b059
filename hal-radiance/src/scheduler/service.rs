//! The service thread: it starts held submissions, runs the host's operations, and retires the
//! flights that nobody else does.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iree_sys::*;
use libnpu::ErrorKind;

use super::{Attempt, Scheduler, State};
use crate::lock;
use crate::status::{Result, contain, status};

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

/// Dropping it lets the flights finish, and cancels what is still held.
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
}

impl Drop for Service {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // A forked child has no such thread, and the lock may be held for good.
            return std::mem::forget(self.thread.take());
        }
        lock(&self.scheduler.state).is_stopping = true;
        self.scheduler.reconsider();
        // A host call may release the device, and a thread cannot wait for itself.
        if let Some(thread) =
            self.thread.take_if(|thread| thread.thread().id() != thread::current().id())
        {
            let _ = thread.join();
        }
    }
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
            if state.is_stopping && state.is_idle() {
                let held = std::mem::take(&mut state.held);
                drop(state);
                let cause = status!(
                    IREE_STATUS_CANCELLED,
                    "the device was released while this work waited"
                );
                held.into_iter().for_each(|submission| submission.finish(self, Err(cause.clone())));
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
            match contain(|| self.attempt(&mut state, &submission)) {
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
        if has_waiter || state.is_retiring || (is_starved && state.is_idle()) {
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
