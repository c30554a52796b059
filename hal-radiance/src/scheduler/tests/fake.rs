//! A backend whose rings move only when a test says so.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use iree_sys::*;

use crate::affinity::QUEUES;
use crate::scheduler::backend::{Backend, Runner, Submission, Waking};
use crate::scheduler::lifecycle::Scheduler;
use crate::status::{Result, Status};
use crate::sync::lock;

/// Semaphores from this number on are another device's.
pub const FOREIGN: usize = 100;
pub const RING_SIZE: usize = 3;
/// Only a test that has hung waits this long.
const HANG: Duration = Duration::from_secs(120);

pub type Code = iree_status_code_t;
pub type Outcome = std::result::Result<(), Code>;
/// A semaphore and a value.
pub type Point = (usize, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ran(usize),
    Concluded(usize, Outcome),
    Dropped(usize),
    /// The host can see a semaphore's signal or failure.
    Shown(usize),
}

pub struct Job {
    name: usize,
    runner: Runner,
    /// How it ends if it runs.
    outcome: Outcome,
    is_refused: bool,
    needs_memory: bool,
    on_drop: Option<Box<dyn FnOnce() + Send>>,
    fake: Fake,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.fake.change(|world| world.events.push(Event::Dropped(self.name)));
        if let Some(callback) = self.on_drop.take() {
            callback();
        }
    }
}

/// Ways to vary a submission.
impl Submission<Fake> {
    pub fn on(self, queue: usize) -> Self {
        Self { queue, ..self }
    }

    pub fn after(self, semaphores: &[usize]) -> Self {
        Self { waits: semaphores.iter().map(|&semaphore| (semaphore, 1)).collect(), ..self }
    }

    pub fn run_by(mut self, runner: Runner) -> Self {
        self.job.runner = runner;
        self
    }

    pub fn failing(mut self, code: Code) -> Self {
        self.job.outcome = Err(code);
        self
    }

    pub fn refused(mut self) -> Self {
        self.job.is_refused = true;
        self
    }

    pub fn needing_memory(mut self) -> Self {
        self.job.needs_memory = true;
        self
    }

    pub fn on_drop(mut self, callback: impl FnOnce() + Send + 'static) -> Self {
        self.job.on_drop = Some(Box::new(callback));
        self
    }
}

#[derive(Clone, Copy, Default)]
struct Timeline {
    value: u64,
    failure: Option<Code>,
}

impl Timeline {
    fn apply(&mut self, value: u64, outcome: Outcome) {
        match outcome {
            Ok(()) => self.value = self.value.max(value),
            Err(code) => self.failure = self.failure.or(Some(code)),
        }
    }

    fn reaches(self, value: u64) -> Option<Outcome> {
        self.failure.map(Err).or((self.value >= value).then_some(Ok(())))
    }
}

#[derive(Default)]
struct Semaphore {
    on_host: Timeline,
    on_device: Timeline,
    promised: u64,
    watchers: Vec<(u64, Box<dyn FnOnce() + Send>)>,
}

struct Packet {
    name: usize,
    waits: Vec<Point>,
    signals: Vec<Point>,
    outcome: Outcome,
}

#[derive(Default)]
pub struct World {
    pub events: Vec<Event>,
    pub has_memory: bool,
    pub is_lost: bool,
    /// Whether the service thread is in `Backend::sleep`.
    pub has_sleeper: bool,
    /// How often it has gone in there.
    pub sleeps: usize,
    pub cannot_sleep: bool,
    /// The rings are full of packets whose flights are retired, and will have room with no news.
    pub is_draining: bool,
    /// How often a semaphore was read, or one of its watchers was looked at.
    pub readings: usize,
    /// The receipts that were taken back.
    pub recycled: Vec<usize>,
    semaphores: HashMap<usize, Semaphore>,
    rings: [VecDeque<Packet>; QUEUES],
    /// Of the jobs that have come out of a ring.
    outcomes: HashMap<usize, Outcome>,
    alarm: u64,
}

impl World {
    fn semaphore(&mut self, number: usize) -> &mut Semaphore {
        self.semaphores.entry(number).or_default()
    }

    pub fn ring(&self, queue: usize) -> Vec<usize> {
        self.rings[queue].iter().map(|packet| packet.name).collect()
    }

    /// What the host sees of the value 1.
    pub fn shown(&self, semaphore: usize) -> Option<Outcome> {
        self.semaphores.get(&semaphore)?.on_host.reaches(1)
    }

    /// Runs or skips the first packet of a ring, unless it has to wait.
    fn step(&mut self, queue: usize) -> Option<()> {
        let mut waits = Ok(());
        for (semaphore, value) in self.rings[queue].front()?.waits.clone() {
            if waits.is_ok() {
                waits = self.semaphore(semaphore).on_device.reaches(value)?;
            }
        }
        let packet = self.rings[queue].pop_front()?;
        if waits.is_ok() {
            self.events.push(Event::Ran(packet.name));
        }
        let outcome = waits.and(packet.outcome);
        self.outcomes.insert(packet.name, outcome);
        for (semaphore, value) in packet.signals {
            self.semaphore(semaphore).on_device.apply(value, outcome);
        }
        Some(())
    }
}

#[derive(Clone, Default)]
pub struct Fake(Arc<(Mutex<World>, Condvar)>);

impl Fake {
    pub fn with_scheduler() -> (Self, Arc<Scheduler<Self>>) {
        let fake = Self::default();
        (fake.clone(), Arc::new(Scheduler::new(fake)))
    }

    /// For the first ring. It waits for nothing, and signals the semaphore `name` to 1.
    pub fn job(&self, name: usize) -> Submission<Self> {
        let job = Job {
            name,
            runner: Runner::Ring,
            outcome: Ok(()),
            is_refused: false,
            needs_memory: false,
            on_drop: None,
            fake: self.clone(),
        };
        Submission { queue: 0, waits: Vec::new(), signals: vec![(name, 1)], job }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.0.0)
    }

    pub fn change<T>(&self, body: impl FnOnce(&mut World) -> T) -> T {
        let result = body(&mut self.world());
        self.0.1.notify_all();
        result
    }

    pub fn wait_until(&self, is_so: impl Fn(&World) -> bool) {
        let woken = self.0.1.wait_timeout_while(self.world(), HANG, |world| !is_so(world));
        assert!(!woken.unwrap().1.timed_out(), "the scheduler hangs");
    }

    pub fn ring(&self, queue: usize) -> Vec<usize> {
        self.world().ring(queue)
    }

    pub fn shown(&self, semaphore: usize) -> Option<Outcome> {
        self.world().shown(semaphore)
    }

    /// The jobs that have run, in order.
    pub fn ran(&self) -> Vec<usize> {
        let name = |event: &Event| if let Event::Ran(name) = *event { Some(name) } else { None };
        self.world().events.iter().filter_map(name).collect()
    }

    /// Says whether the ring moved.
    pub fn step(&self, queue: usize) -> bool {
        self.change(|world| world.step(queue)).is_some()
    }

    pub fn signal(&self, semaphore: usize) {
        self.resolve(&(semaphore, 1), &Ok(()));
    }

    pub fn fail(&self, semaphore: usize, code: Code) {
        self.resolve(&(semaphore, 1), &Err(Status::from_code(code)));
    }

    /// Calls the watchers that are due, with no lock held, as IREE does.
    fn call_watchers(&self, number: usize) {
        let due: Vec<_> = self.change(|world| {
            world.readings += world.semaphore(number).watchers.len();
            let Semaphore { on_host, watchers, .. } = world.semaphore(number);
            watchers.extract_if(.., |(value, _)| on_host.reaches(*value).is_some()).collect()
        });
        due.into_iter().for_each(|(_, wake)| wake());
    }

    fn show(&self, (semaphore, value): Point, outcome: Outcome) {
        self.change(|world| {
            world.semaphore(semaphore).on_host.apply(value, outcome);
            world.events.push(Event::Shown(semaphore));
        });
        self.call_watchers(semaphore);
    }
}

impl Backend for Fake {
    type Timepoint = Point;
    type RingWait<'a> = Point;
    type Job = Job;
    /// The job's name.
    type Receipt = usize;
    type Ledger = ();

    fn locate(point: &Point) -> Point {
        *point
    }

    fn progress(&self, &(semaphore, _): &Point) -> Result<u64> {
        let mut world = self.world();
        world.readings += 1;
        let Timeline { value, failure } = world.semaphore(semaphore).on_host;
        failure.map_or(Ok(value), |code| Err(Status::from_code(code)))
    }

    fn as_coming<'a>(&self, &(semaphore, value): &'a Point) -> Option<Self::RingWait<'a>> {
        let mut world = self.world();
        let Semaphore { promised, on_device, .. } = world.semaphore(semaphore);
        let is_coming = semaphore < FOREIGN && *promised >= value && on_device.failure.is_none();
        is_coming.then_some((semaphore, value))
    }

    fn watch(
        &self,
        &(semaphore, _): &Point,
        seen: u64,
        wake: impl FnOnce() + Send + 'static,
    ) -> Result {
        self.world().semaphore(semaphore).watchers.push((seen + 1, Box::new(wake)));
        self.call_watchers(semaphore);
        Ok(())
    }

    fn promise(&self, &(semaphore, value): &Point) -> bool {
        let mut world = self.world();
        let promised = &mut world.semaphore(semaphore).promised;
        *promised = value.max(*promised);
        semaphore < FOREIGN
    }

    fn publish(&self, signal: &Point) {
        self.show(*signal, Ok(()));
    }

    fn resolve(&self, &(semaphore, value): &Point, outcome: &Result) {
        let outcome = outcome.as_ref().copied().map_err(Status::code);
        self.world().semaphore(semaphore).on_device.apply(value, outcome);
        self.show((semaphore, value), outcome);
    }

    fn runner(job: &Job) -> Runner {
        job.runner
    }

    fn note_submitted(&self, (): &(), _: &mut Job) {}
    fn note_held(&self, _: &mut Job) {}
    fn note_pushed(&self, _: usize, _: &mut Job) {}

    fn conclude(&self, submission: &Submission<Self>, outcome: &Result) {
        let outcome = outcome.as_ref().copied().map_err(Status::code);
        self.change(|world| world.events.push(Event::Concluded(submission.job.name, outcome)));
    }

    fn recycle(&self, (): &mut (), name: usize) {
        self.world().recycled.push(name);
    }

    fn reserve(&self, submission: &Submission<Self>, is_busy: bool) -> Result<bool> {
        match !submission.job.needs_memory || self.world().has_memory {
            false if !is_busy => Err(Status::from_code(IREE_STATUS_RESOURCE_EXHAUSTED)),
            is_reserved => Ok(is_reserved),
        }
    }

    fn run_on_host(&self, Submission { job, .. }: &mut Submission<Self>) -> Result {
        self.change(|world| world.events.push(Event::Ran(job.name)));
        job.outcome.map_err(Status::from_code)
    }

    fn push(
        &self,
        (): &mut (),
        Submission { queue, signals, job, .. }: &Submission<Self>,
        waits: &[Point],
        patience: Duration,
    ) -> Result<Option<usize>> {
        if job.is_refused {
            return Err(Status::from_code(IREE_STATUS_INVALID_ARGUMENT));
        }
        if self.world().is_draining && patience < Duration::MAX {
            return Ok(None);
        }
        if self.ring(*queue).len() == RING_SIZE {
            assert!(patience.is_zero(), "the submitter would block under the lock");
            return Ok(None);
        }
        let waits = waits.to_vec();
        let signals = signals.iter().copied().filter(|signal| signal.0 < FOREIGN).collect();
        let packet = Packet { name: job.name, waits, signals, outcome: job.outcome };
        self.change(|world| world.rings[*queue].push_back(packet));
        Ok(Some(job.name))
    }

    fn poll(&self, (): &(), name: &usize) -> Option<Result> {
        Some(self.world().outcomes.get(name)?.map_err(Status::from_code))
    }

    fn sleep(&self, names: &[usize], alarm: u64, timeout: Duration) -> Waking {
        self.change(|world| (world.has_sleeper, world.sleeps) = (true, world.sleeps + 1));
        let woken = self.0.1.wait_timeout_while(self.world(), timeout, |world| {
            let has_outcome = names.iter().any(|name| world.outcomes.contains_key(name));
            !has_outcome && world.alarm < alarm && !world.is_lost && !world.cannot_sleep
        });
        let mut world = woken.unwrap().0;
        world.has_sleeper = false;
        match world.is_lost {
            true => Waking::Lost(Status::from_code(IREE_STATUS_UNAVAILABLE)),
            false if world.cannot_sleep => Waking::CannotSleep,
            false => Waking::Normal,
        }
    }

    fn raise_alarm(&self, alarm: u64) {
        self.change(|world| world.alarm = alarm);
    }
}

/// Plays the service thread, which looks at held submissions only when it has been told of news.
pub fn follow_news(scheduler: &Arc<Scheduler<Fake>>) {
    while lock(&scheduler.state).held.has_news() {
        scheduler.release_held();
    }
}

/// Plays the device and the service thread until nothing more happens.
pub fn run_to_rest(scheduler: &Arc<Scheduler<Fake>>) {
    loop {
        scheduler.retire();
        follow_news(scheduler);
        if !(0..QUEUES).any(|queue| scheduler.backend.step(queue)) {
            return;
        }
    }
}
