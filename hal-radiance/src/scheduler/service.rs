//! The service thread: it starts held submissions, runs the host's operations, and retires the
//! flights that nobody else does.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use iree_sys::IREE_STATUS_RESOURCE_EXHAUSTED;

use super::backend::{Backend, Waking};
use super::lifecycle::{Scheduler, Sleep, State};
use crate::status::{Result, status};
use crate::sync::lock;

/// How long a flight may go unretired while users' threads are doing that themselves, and how often
/// a starved alloca is tried again.
const DOZE: Duration = Duration::from_millis(1);

pub struct Service<B: Backend> {
    scheduler: Arc<Scheduler<B>>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl<B: Backend> Service<B> {
    pub fn start(scheduler: &Arc<Scheduler<B>>) -> Result<Self> {
        let shared = scheduler.clone();
        let thread =
            thread::Builder::new().name("radiance-hal".into()).spawn(move || serve(&shared));
        let thread = thread.map_err(|error| {
            status!(IREE_STATUS_RESOURCE_EXHAUSTED, "cannot start the service thread: {error}")
        })?;
        Ok(Self { scheduler: scheduler.clone(), thread: Some(thread), process: std::process::id() })
    }

    /// Lets the flights finish and cancels what is still held, with `kept` alive until then.
    pub fn stop(&mut self, kept: impl Send + 'static) {
        if self.process != std::process::id() {
            // A forked child has no such thread, and the lock may be held for good.
            return std::mem::forget(self.thread.take());
        }
        let mut state = lock(&self.scheduler.state);
        state.stopping = Some(Box::new(kept));
        self.scheduler.announce_end(&mut state);
        // One of our callbacks may release the device, and then the work is waiting for this thread.
        let me = thread::current().id();
        let is_retiring = state.retirer == Some(me);
        drop(state);
        if let Some(thread) = self.thread.take_if(|it| !is_retiring && it.thread().id() != me) {
            let _ = thread.join();
        }
    }
}

fn serve<B: Backend>(scheduler: &Arc<Scheduler<B>>) {
    loop {
        scheduler.retire();
        scheduler.release_held();
        let state = lock(&scheduler.state);
        if state.held.has_news() {
            continue;
        }
        if state.stopping.is_some() && !state.is_busy() {
            return scheduler.cancel_held(state);
        }
        sleep(scheduler, state);
    }
}

fn sleep<B: Backend>(scheduler: &Scheduler<B>, mut state: MutexGuard<State<B>>) {
    let has_waiter = std::mem::take(&mut state.has_waiter) && !state.held.awaits_flights();
    let (is_starved, is_idle) = (state.held.is_starved(), state.flights.is_empty());
    if has_waiter || state.retirer.is_some() || (is_starved && is_idle) {
        return doze(scheduler, state);
    }
    if is_idle {
        state.sleep = Sleep::Idle;
        scheduler.alarm.wait(state).unwrap_or_else(PoisonError::into_inner).sleep = Sleep::Awake;
        return;
    }

    let (receipts, alarm) = (state.flights.next_receipts(), state.alarms + 1);
    state.sleep = Sleep::OnDevice;
    drop(state);
    let timeout = if is_starved { DOZE } else { Duration::MAX };
    let waking = scheduler.backend.sleep(&receipts, alarm, timeout);

    let mut state = lock(&scheduler.state);
    state.sleep = Sleep::Awake;
    match waking {
        Waking::Normal => {}
        Waking::Lost(cause) => {
            state.lost = Some(cause);
            state.held.note_end();
        }
        Waking::CannotSleep => doze(scheduler, state),
    }
}

fn doze<B: Backend>(scheduler: &Scheduler<B>, mut state: MutexGuard<State<B>>) {
    if !state.held.has_news() {
        state.sleep = Sleep::Dozing;
        let woken = scheduler.alarm.wait_timeout(state, DOZE);
        woken.unwrap_or_else(PoisonError::into_inner).0.sleep = Sleep::Awake;
    }
}
