//! The submissions that cannot start yet. This file alone decides which are tried again, and when.
//!
//! Each is filed under what it lacks, so that news costs only as much as it concerns.

use std::collections::{BTreeSet, HashMap};

use crate::affinity::QUEUES;

/// Tells one semaphore from another, for as long as a submission holds it.
pub type SemaphoreId = usize;
/// Older submissions have lower ones.
pub type Number = u64;

/// A wait that the host has not seen met.
#[derive(Clone, Copy)]
pub struct Need {
    pub semaphore: SemaphoreId,
    pub value: u64,
    /// It is enough that the signal goes into a ring.
    pub takes_promise: bool,
}

/// Why a submission cannot start.
pub enum Obstacle {
    /// One of these waits is not even coming. The failure of any ends the submission.
    Signals(Vec<Need>),
    /// That queue's ring is full.
    Room(usize),
    /// Memory is short. It may be freed without our hearing of it.
    Memory,
}

/// Those that wait for one semaphore, by value.
#[derive(Default)]
struct Line {
    until_promised: BTreeSet<(u64, Number)>,
    until_shown: BTreeSet<(u64, Number)>,
}

impl Line {
    fn set(&mut self, need: &Need) -> &mut BTreeSet<(u64, Number)> {
        if need.takes_promise { &mut self.until_promised } else { &mut self.until_shown }
    }

    fn first(&self) -> Option<Number> {
        Some(self.until_promised.first().or(self.until_shown.first())?.1)
    }
}

/// A *pass* offers those that are due, oldest first. Others may be added during a pass, but only
/// one thread makes passes.
pub struct Held<T> {
    /// Without the one that is on offer.
    all: HashMap<Number, (T, Vec<Need>)>,
    count: Number,
    lines: HashMap<SemaphoreId, Line>,
    /// The semaphores that have changed or are new, and so have no watch.
    unwatched: BTreeSet<SemaphoreId>,
    /// How many waits need the signal itself.
    unshown: usize,
    due: BTreeSet<Number>,
    for_room: [BTreeSet<Number>; QUEUES],
    may_have_room: [bool; QUEUES],
    for_memory: Vec<Number>,
}

impl<T> Held<T> {
    pub fn new() -> Self {
        Self {
            all: HashMap::new(),
            count: 0,
            lines: HashMap::new(),
            unwatched: BTreeSet::new(),
            unshown: 0,
            due: BTreeSet::new(),
            for_room: Default::default(),
            may_have_room: [false; QUEUES],
            for_memory: Vec::new(),
        }
    }

    /// With no obstacle, it is due at once.
    pub fn add(&mut self, submission: T, obstacle: Option<Obstacle>) {
        self.count += 1;
        self.put_back(self.count, submission, obstacle);
    }

    pub fn put_back(&mut self, number: Number, submission: T, obstacle: Option<Obstacle>) {
        let mut needs = Vec::new();
        match obstacle {
            None => _ = self.due.insert(number),
            Some(Obstacle::Memory) => self.for_memory.push(number),
            Some(Obstacle::Room(queue)) => {
                self.for_room[queue].insert(number);
                self.may_have_room[queue] = false;
            }
            Some(Obstacle::Signals(all)) => needs = all,
        }
        for need in &needs {
            let line = self.lines.entry(need.semaphore).or_insert_with(|| {
                self.unwatched.insert(need.semaphore);
                Line::default()
            });
            let is_new = line.set(need).insert((need.value, number));
            self.unshown += usize::from(is_new && !need.takes_promise);
        }
        self.all.insert(number, (submission, needs));
    }

    /// Takes out the next one to try.
    pub fn take_candidate(&mut self) -> Option<(Number, T)> {
        let open = self.for_room.iter_mut().zip(self.may_have_room).filter(|(_, may)| *may);
        let sets = open.map(|(set, _)| set).chain([&mut self.due]).filter(|set| !set.is_empty());
        let number = sets.min_by_key(|set| set.first().copied())?.pop_first()?;
        Some((number, self.all.remove(&number)?.0))
    }

    /// Takes it out of every line, and makes it due.
    fn release(&mut self, number: Number) {
        let needs = self.all.get_mut(&number).map(|(_, needs)| std::mem::take(needs));
        for need in needs.unwrap_or_default() {
            let Some(line) = self.lines.get_mut(&need.semaphore) else { continue };
            let was_there = line.set(&need).remove(&(need.value, number));
            self.unshown -= usize::from(was_there && !need.takes_promise);
            if line.first().is_none() {
                self.lines.remove(&need.semaphore);
                self.unwatched.remove(&need.semaphore);
            }
        }
        self.due.insert(number);
    }

    fn release_up_to(&mut self, reached: Need) {
        while let Some(line) = self.lines.get_mut(&reached.semaphore)
            && let Some(&(value, number)) = line.set(&reached).first()
            && value <= reached.value
        {
            self.release(number);
        }
    }

    /// A signal has gone into a ring.
    pub fn note_promise(&mut self, semaphore: SemaphoreId, value: u64) {
        self.release_up_to(Need { semaphore, value, takes_promise: true });
    }

    /// The host has seen that value. For a failure it is `u64::MAX`.
    pub fn note_value(&mut self, semaphore: SemaphoreId, value: u64) {
        for takes_promise in [true, false] {
            self.release_up_to(Need { semaphore, value, takes_promise });
        }
    }

    /// A semaphore's watch has ended.
    pub fn note_change(&mut self, semaphore: SemaphoreId) {
        self.unwatched.extend(self.lines.contains_key(&semaphore).then_some(semaphore));
    }

    /// A flight has come out of that queue's ring.
    pub fn note_room(&mut self, queue: usize) {
        self.may_have_room[queue] = true;
    }

    /// Has those that lacked memory try again.
    pub fn note_memory(&mut self) {
        self.due.extend(self.for_memory.drain(..));
    }

    /// The device is lost or released, which concerns them all.
    pub fn note_end(&mut self) {
        self.for_room.iter_mut().for_each(BTreeSet::clear);
        self.for_memory.clear();
        Vec::from_iter(self.all.keys().copied()).into_iter().for_each(|it| self.release(it));
    }

    /// Gives a semaphore for the caller to read and then, if it is still wanted, to watch.
    pub fn take_unwatched(&mut self) -> Option<SemaphoreId> {
        self.unwatched.pop_first()
    }

    /// One of those that wait for it.
    pub fn waiter(&self, semaphore: SemaphoreId) -> Option<&T> {
        Some(&self.all.get(&self.lines.get(&semaphore)?.first()?)?.0)
    }

    /// Whether a pass has anything to do.
    pub fn has_news(&self) -> bool {
        let mut queues = self.for_room.iter().zip(self.may_have_room);
        !self.due.is_empty()
            || !self.unwatched.is_empty()
            || queues.any(|(waiting, may)| may && !waiting.is_empty())
    }

    /// Whether one lacks memory, so that a pass is due now and then even with no news.
    pub fn is_starved(&self) -> bool {
        !self.for_memory.is_empty()
    }

    /// Whether one may be waiting for a flight to be retired.
    pub fn awaits_flights(&self) -> bool {
        self.unshown > 0 || self.is_starved() || self.for_room.iter().any(|it| !it.is_empty())
    }

    /// Oldest first.
    pub fn take_all(&mut self) -> Vec<T> {
        self.note_end();
        std::iter::from_fn(|| Some(self.take_candidate()?.1)).collect()
    }
}
