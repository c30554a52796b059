//! The steps of a submission's life: it is submitted, perhaps held, started and retired.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

use iree_sys::IREE_STATUS_CANCELLED;

use super::backend::{Backend, Runner, Submission, Waking};
use super::flights::Flights;
use super::held::{Held, Obstacle};
use crate::status::{Result, Status, contain, guard_quietly, status};
use crate::sync::lock;

pub struct Scheduler<B: Backend> {
    pub backend: B,
    pub(super) state: Mutex<State<B>>,
    /// Wakes the service thread, unless that sleeps on the device.
    pub(super) alarm: Condvar,
}

pub(super) struct State<B: Backend> {
    pub held: Held<Submission<B>>,
    pub flights: Flights<B>,
    ledger: B::Ledger,
    /// One thread retires at a time, so that signals show in order.
    pub retirer: Option<ThreadId>,
    pub lost: Option<Status>,

    pub sleep: Sleep,
    /// The value of the backend's alarm.
    pub alarms: u64,
    /// A user's thread has waited on the device since the service thread last looked.
    pub has_waiter: bool,
    /// Once the device is released: what must outlive its submissions.
    pub stopping: Option<Box<dyn Send>>,
}

/// What the service thread is doing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Sleep {
    #[default]
    Awake,
    Idle,
    /// It will look again soon, so a new flight need not wake it. That keeps system calls and
    /// interrupts out of a loop that submits and waits.
    Dozing,
    OnDevice,
}

/// What came of trying to start a submission.
enum Attempt<B: Backend> {
    Started(B::Receipt),
    /// Its waits are met, and it is for the service thread to run.
    ForHost,
    Blocked(Obstacle),
    WaitFailed(Status),
}

fn cancelled() -> Status {
    status!(IREE_STATUS_CANCELLED, "the device was released while this work waited")
}

impl<B: Backend> Scheduler<B> {
    pub fn new(backend: B) -> Self {
        let state = State {
            held: Held::new(),
            flights: Flights::new(),
            ledger: B::Ledger::default(),
            retirer: None,
            lost: None,
            sleep: Sleep::Awake,
            alarms: 0,
            has_waiter: false,
            stopping: None,
        };
        Self { backend, state: Mutex::new(state), alarm: Condvar::new() }
    }

    /// Runs `body` under the lock, and so between submissions.
    pub fn with_ledger<T>(&self, body: impl FnOnce(&mut B::Ledger) -> T) -> T {
        body(&mut lock(&self.state).ledger)
    }

    /// After an error nothing is submitted, and the semaphores are as they were.
    pub fn submit(self: &Arc<Self>, mut submission: Submission<B>) -> Result {
        let mut state = lock(&self.state);
        self.backend.note_submitted(&state.ledger, &mut submission.job);
        match self.attempt(&mut state, &submission)? {
            Attempt::Started(receipt) => self.take_off(&mut state, submission, receipt),
            Attempt::WaitFailed(cause) => {
                drop(state);
                self.finish(submission, Err(cause));
            }
            Attempt::ForHost | Attempt::Blocked(_) => {
                drop(state);
                self.hold(submission)?;
            }
        }
        Ok(())
    }

    fn hold(self: &Arc<Self>, mut submission: Submission<B>) -> Result {
        self.backend.note_held(&mut submission.job);
        for wait in &submission.waits {
            let scheduler = Arc::downgrade(self);
            self.backend.watch(wait, move || {
                if let Some(scheduler) = scheduler.upgrade() {
                    scheduler.announce(&mut lock(&scheduler.state));
                }
            })?;
        }
        let mut state = lock(&self.state);
        state.held.add(submission);
        // Its obstacle may have gone while the lock was free.
        self.announce(&mut state);
        Ok(())
    }

    fn attempt(&self, state: &mut State<B>, submission: &Submission<B>) -> Result<Attempt<B>> {
        if let Some(cause) = &state.lost {
            return Err(cause.clone());
        }
        let is_for_ring = B::runner(&submission.job) == Runner::Ring;
        let (mut coming, mut is_blocked) = (Vec::new(), false);
        for wait in &submission.waits {
            match self.backend.is_reached(wait) {
                Err(cause) => return Ok(Attempt::WaitFailed(cause)),
                Ok(true) => {}
                Ok(false) if is_for_ring => match self.backend.as_coming(wait) {
                    Some(wait) => coming.push(wait),
                    None => is_blocked = true,
                },
                Ok(false) => is_blocked = true,
            }
        }
        if is_blocked {
            return Ok(Attempt::Blocked(Obstacle::Signal));
        }
        if !is_for_ring {
            return Ok(Attempt::ForHost);
        }
        if !self.backend.reserve(submission, state.is_busy())? {
            return Ok(Attempt::Blocked(Obstacle::Memory));
        }
        // A ring with no flight in it is about to have room, and no retirement will tell us.
        let will_retire = state.flights.has_any_in(submission.queue);
        let patience = if will_retire { Duration::ZERO } else { Duration::MAX };
        let receipt = self.backend.push(&mut state.ledger, submission, &coming, patience)?;
        Ok(receipt.map_or(Attempt::Blocked(Obstacle::Room), Attempt::Started))
    }

    fn take_off(&self, state: &mut State<B>, mut submission: Submission<B>, receipt: B::Receipt) {
        self.backend.note_pushed(submission.queue, &mut submission.job);
        submission.signals.iter().for_each(|signal| self.backend.promise(signal));
        let is_unwatched =
            !state.flights.has_any_in(submission.queue) && state.sleep != Sleep::Dozing;
        state.flights.add(submission, receipt);
        if !state.held.is_empty() {
            self.announce(state);
        } else if is_unwatched {
            self.wake(state);
        }
    }

    /// Makes one pass over the held submissions. Only the service thread does.
    pub(super) fn release_held(&self) {
        let mut state = lock(&self.state);
        state.held.begin_pass();
        while let Some(mut submission) = state.held.take_candidate() {
            let attempt = match B::runner(&submission.job) {
                Runner::User if state.stopping.is_some() => Err(cancelled()),
                _ => contain(|| self.attempt(&mut state, &submission)),
            };
            match attempt {
                Ok(Attempt::Started(receipt)) => self.take_off(&mut state, submission, receipt),
                Ok(Attempt::Blocked(obstacle)) => state.held.put_back(submission, obstacle),
                Ok(Attempt::ForHost) => {
                    drop(state);
                    let outcome = contain(|| self.backend.run_on_host(&mut submission));
                    self.finish(submission, outcome);
                    state = lock(&self.state);
                    state.held.note_news();
                }
                Ok(Attempt::WaitFailed(cause)) | Err(cause) => {
                    drop(state);
                    self.finish(submission, Err(cause));
                    state = lock(&self.state);
                }
            }
        }
    }

    /// Fails all that is still held, and then lets go of what had to outlive it.
    pub(super) fn cancel_held(&self, mut state: MutexGuard<State<B>>) {
        let held = state.held.take_all();
        let _kept = state.stopping.take();
        drop(state);
        held.into_iter().for_each(|submission| self.finish(submission, Err(cancelled())));
    }

    /// Has the caller `sleep` on the device and then retire, which saves going through the service
    /// thread.
    pub fn wait_in_person(&self, sleep: impl FnOnce() -> Waking) {
        lock(&self.state).has_waiter = true;
        if let Waking::Lost(cause) = sleep() {
            // Waiters keep the service thread dozing, so it may not find out by itself.
            let mut state = lock(&self.state);
            state.lost = Some(cause);
            self.announce(&mut state);
        }
        self.retire();
    }

    /// Finishes every flight that the device is done with, unless a thread is doing that already.
    pub fn retire(&self) {
        let mut state = lock(&self.state);
        if state.retirer.is_some() {
            return;
        }
        state.retirer = Some(thread::current().id());
        let mut has_retired = false;
        while let Some((submission, outcome)) = self.land(&mut state) {
            drop(state);
            guard_quietly(|| self.finish(submission, outcome));
            (state, has_retired) = (lock(&self.state), true);
        }
        state.retirer = None;
        if has_retired && !state.held.is_empty() {
            self.announce(&mut state);
        }
    }

    /// Returns once all that the device is done with is finished, by whichever thread.
    pub fn settle(&self) {
        let me = thread::current().id();
        self.retire();
        while lock(&self.state).retirer.is_some_and(|retirer| retirer != me) {
            thread::yield_now();
        }
    }

    /// Takes the oldest flight that is over. On a lost device they all are.
    fn land(&self, state: &mut State<B>) -> Option<(Submission<B>, Result)> {
        let State { flights, ledger, lost, .. } = state;
        let (flight, outcome) = flights
            .land(|receipt| self.backend.poll(ledger, receipt).or_else(|| lost.clone().map(Err)))?;
        if outcome.is_ok() {
            self.backend.recycle(ledger, flight.receipt);
        }
        Some((flight.submission, outcome))
    }

    /// Lets go of its resources, and then signals or fails its semaphores.
    fn finish(&self, submission: Submission<B>, outcome: Result) {
        self.backend.conclude(&submission, &outcome);
        let Submission { waits, signals, job, .. } = submission;
        let was_in_ring = outcome.is_ok() && B::runner(&job) == Runner::Ring;
        drop((job, waits));
        for signal in signals {
            if was_in_ring {
                self.backend.publish(&signal);
            } else {
                self.backend.resolve(&signal, &outcome);
            }
        }
    }

    /// Has the service thread look at the held submissions again.
    pub(super) fn announce(&self, state: &mut State<B>) {
        state.held.note_news();
        self.wake(state);
    }

    fn wake(&self, state: &mut State<B>) {
        match std::mem::take(&mut state.sleep) {
            Sleep::Awake => {}
            Sleep::Idle | Sleep::Dozing => self.alarm.notify_one(),
            Sleep::OnDevice => {
                state.alarms += 1;
                self.backend.raise_alarm(state.alarms);
            }
        }
    }
}

impl<B: Backend> State<B> {
    /// Whether a submission is in a ring, or is being retired.
    pub fn is_busy(&self) -> bool {
        self.retirer.is_some() || !self.flights.is_empty()
    }
}
