//! The steps of a submission's life: it is submitted, perhaps held, started and retired.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

use iree_sys::IREE_STATUS_CANCELLED;

use super::backend::{Backend, Runner, Submission, Waking};
use super::flights::Flights;
use super::held::{Held, Need, Obstacle, SemaphoreId};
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
    pub fn submit(&self, mut submission: Submission<B>) -> Result {
        let mut state = lock(&self.state);
        self.backend.note_submitted(&state.ledger, &mut submission.job);
        match self.attempt(&mut state, &submission)? {
            Attempt::Started(receipt) => self.take_off(&mut state, submission, receipt),
            Attempt::WaitFailed(cause) => {
                drop(state);
                self.finish(submission, Err(cause));
            }
            Attempt::ForHost => self.hold(&mut state, submission, None),
            Attempt::Blocked(obstacle) => self.hold(&mut state, submission, Some(obstacle)),
        }
        Ok(())
    }

    fn hold(
        &self,
        state: &mut State<B>,
        mut submission: Submission<B>,
        obstacle: Option<Obstacle>,
    ) {
        self.backend.note_held(&mut submission.job);
        // A user's function is cancelled once the device is released, whatever it waits for.
        let obstacle = obstacle.filter(|_| state.stopping.is_none());
        let was_awaiting = (state.held.awaits_flights(), state.held.is_starved());
        state.held.add(submission, obstacle);
        // The service thread sleeps in another way for one that waits for flights or for memory.
        if state.held.has_news()
            || was_awaiting != (state.held.awaits_flights(), state.held.is_starved())
        {
            self.wake(state);
        }
    }

    fn attempt(&self, state: &mut State<B>, submission: &Submission<B>) -> Result<Attempt<B>> {
        if let Some(cause) = &state.lost {
            return Err(cause.clone());
        }
        let is_for_ring = B::runner(&submission.job) == Runner::Ring;
        let (mut coming, mut needs) = (Vec::new(), Vec::new());
        for wait in &submission.waits {
            let (semaphore, value) = B::locate(wait);
            match self.backend.progress(wait) {
                Err(cause) => return Ok(Attempt::WaitFailed(cause)),
                Ok(reached) if reached >= value => {}
                Ok(_) => {
                    let in_ring = self.backend.as_coming(wait).filter(|_| is_for_ring);
                    needs.push(Need {
                        semaphore,
                        value,
                        takes_promise: is_for_ring && in_ring.is_none(),
                    });
                    coming.extend(in_ring);
                }
            }
        }
        if needs.len() > coming.len() {
            return Ok(Attempt::Blocked(Obstacle::Signals(needs)));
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
        Ok(receipt.map_or(Attempt::Blocked(Obstacle::Room(submission.queue)), Attempt::Started))
    }

    fn take_off(&self, state: &mut State<B>, mut submission: Submission<B>, receipt: B::Receipt) {
        self.backend.note_pushed(submission.queue, &mut submission.job);
        for signal in submission.signals.iter().filter(|signal| self.backend.promise(signal)) {
            let (semaphore, value) = B::locate(signal);
            state.held.note_promise(semaphore, value);
        }
        let is_unwatched =
            !state.flights.has_any_in(submission.queue) && state.sleep != Sleep::Dozing;
        state.flights.add(submission, receipt);
        if is_unwatched || state.held.has_news() {
            self.wake(state);
        }
    }

    /// Makes one pass over the held submissions. Only the service thread does.
    pub(super) fn release_held(self: &Arc<Self>) {
        let mut state = self.follow_semaphores(lock(&self.state));
        state.held.note_memory();
        while let Some((number, mut submission)) = state.held.take_candidate() {
            let attempt = match B::runner(&submission.job) {
                Runner::User if state.stopping.is_some() => Err(cancelled()),
                _ => contain(|| self.attempt(&mut state, &submission)),
            };
            match attempt {
                Ok(Attempt::Started(receipt)) => self.take_off(&mut state, submission, receipt),
                Ok(Attempt::Blocked(obstacle)) => {
                    state.held.put_back(number, submission, Some(obstacle))
                }
                Ok(Attempt::ForHost) => {
                    drop(state);
                    let outcome = contain(|| self.backend.run_on_host(&mut submission));
                    self.finish(submission, outcome);
                    state = lock(&self.state);
                }
                Ok(Attempt::WaitFailed(cause)) | Err(cause) => {
                    drop(state);
                    self.finish(submission, Err(cause));
                    state = lock(&self.state);
                }
            }
        }
    }

    /// Reads each semaphore that has changed, and watches for its next change. It has one watch for
    /// all its waiters, since IREE walks through every watch at every signal.
    fn follow_semaphores<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State<B>>,
    ) -> MutexGuard<'a, State<B>> {
        let changed = Vec::from_iter(std::iter::from_fn(|| state.held.take_unwatched()));
        for semaphore in changed {
            let waits = state.held.waiter(semaphore).map_or(&[][..], |it| &it.waits);
            let Some(wait) = waits.iter().find(|it| B::locate(it).0 == semaphore).cloned() else {
                continue;
            };
            let seen = self.backend.progress(&wait).unwrap_or(u64::MAX);
            state.held.note_value(semaphore, seen);
            let is_wanted = state.held.waiter(semaphore).is_some();
            drop(state);

            let scheduler = Arc::downgrade(self);
            let wake =
                move || scheduler.upgrade().into_iter().for_each(|it| it.note_change(semaphore));
            if is_wanted && self.backend.watch(&wait, seen, wake).is_err() {
                // With no memory for a watch, the next pass looks again.
                self.note_change(semaphore);
            }
            drop(wait);
            state = lock(&self.state);
        }
        state
    }

    fn note_change(&self, semaphore: SemaphoreId) {
        let mut state = lock(&self.state);
        state.held.note_change(semaphore);
        if state.held.has_news() {
            self.wake(&mut state);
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
            self.announce_end(&mut state);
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
        if has_retired {
            state.held.note_memory();
        }
        if state.held.has_news() {
            self.wake(&mut state);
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
        let State { flights, ledger, lost, held, .. } = state;
        let (flight, outcome) = flights
            .land(|receipt| self.backend.poll(ledger, receipt).or_else(|| lost.clone().map(Err)))?;
        held.note_room(flight.submission.queue);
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

    /// Has the service thread look at every held submission again.
    pub(super) fn announce_end(&self, state: &mut State<B>) {
        state.held.note_end();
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
