//! Turns the records that the device writes for a traced submission into events.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use uapi::packet::Record;
use zerocopy::IntoBytes;

use crate::command::{Entry, Work};
use crate::context::Context;
use crate::memory::Storage;
use crate::profile::Profile;
use crate::{BufferOptions, Clock, Command, Counters, ErrorKind, Result, clock, lock};

/// Around a submission's steps.
const ENCLOSING_RECORDS: usize = 2;
/// For one submission.
const MAX_RECORDS: usize = 1 << 16;
/// A program that begins markers and never ends them loses the oldest.
const MAX_OPEN_MARKERS: usize = 1024;
/// Freeing a large buffer would empty the device's TLB, and so change what is measured.
const MAX_SPARE_RECORDS: usize = MAX_RECORDS;
const MAX_SPARE_BUFFERS: usize = 64;
const CLOCK_LIFE_NS: u64 = 1_000_000_000;

/// Something that a traced queue has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// What it was.
    pub kind: EventKind,
    /// The kernel's or the marker's name; otherwise `program`, `copy`, `fill` or `submission`.
    pub name: Arc<str>,
    /// The submission in which it ended, as [`Queue::submissions`](crate::Queue::submissions) counts.
    pub submission: u64,
    /// When the device began it, in nanoseconds on the host's `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    /// When it ended or, if it was cut short, when the host noticed that.
    pub end_ns: u64,
    /// Otherwise a fault or the end of its queue cut it short, and it has no counters.
    pub is_finished: bool,
    /// What the queue did in that time.
    pub counters: Counters,
}

/// What an [`Event`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A submission, from after its waits to before its signals.
    Submission,
    /// A dispatch, from when it got the cores.
    Dispatch,
    /// A copy, from when it got the copy engine. Others may have turns during a long one.
    Copy,
    /// A fill, likewise.
    Fill,
    /// The commands between a marker's beginning and its end.
    Marker,
}

/// Something for which the device writes a record.
#[derive(Clone)]
pub enum Step {
    Dispatch(Arc<str>),
    Copy,
    Fill,
    Begin(Arc<str>),
    End,
}

impl Step {
    pub fn append(steps: &mut Vec<Self>, command: &Command) {
        steps.push(match command.0 {
            Work::Dispatch(dispatch) => Self::Dispatch(match dispatch.entry {
                Entry::Kernel(kernel, _) => kernel.name().into(),
                Entry::Program(_) => "program".into(),
            }),
            Work::Copy { .. } => Self::Copy,
            Work::Fill { .. } => Self::Fill,
            Work::BeginMarker(name) => Self::Begin(name.into()),
            Work::EndMarker => Self::End,
            Work::Call { commands, .. } => {
                return steps.extend_from_slice(&commands.recorded.steps);
            }
            Work::Write { .. } | Work::Timestamp { .. } | Work::Sample { .. } => return,
        });
    }
}

/// Room for this many records.
struct Room(Storage, usize);

/// All that a submission needs to be traced.
pub struct Prepared {
    room: Room,
    steps: Vec<Step>,
    clock: Clock,
}

impl Prepared {
    pub fn address(&self) -> u64 {
        self.room.0.address()
    }

    pub fn records(&self) -> usize {
        self.steps.len() + ENCLOSING_RECORDS
    }
}

struct Pending {
    prepared: Prepared,
    number: u64,
    submitted_at: u64,
    /// The head at which the device has written its last record.
    done_at: u64,
    /// Its events are for [`Tracer::take`], and not only for a profile.
    is_wanted: bool,
}

/// A time on the host's clock, and the queue's counters then.
#[derive(Clone, Copy)]
struct Snapshot(u64, Counters);

#[derive(Default)]
struct State {
    pending: VecDeque<Pending>,
    spare: VecDeque<Room>,
    clock: Option<Clock>,
    /// One that was skipped has no moment.
    open_markers: VecDeque<(Arc<str>, Option<Snapshot>)>,
    /// The end of the latest event.
    latest: u64,
    events: Vec<Event>,
}

/// One queue's. Its lock nests within the queue's, and no memory is allocated on the device under it.
pub struct Tracer {
    /// Names the queue in a profile.
    pub id: u64,
    is_on: AtomicBool,
    is_wanted: AtomicBool,
    state: Mutex<State>,
}

impl Tracer {
    pub fn new(profile: Option<&Profile>) -> Self {
        let (id, is_on) = (profile.map_or(0, Profile::add_queue), profile.is_some().into());
        Self { id, is_on, is_wanted: false.into(), state: Mutex::default() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    pub fn set_wanted(&self, is_wanted: bool, profile: Option<&Profile>) {
        self.is_wanted.store(is_wanted, Ordering::Relaxed);
        self.is_on.store(is_wanted || profile.is_some(), Ordering::Relaxed);
    }

    /// `None` if there is no room for the records, which must not keep it from running.
    pub fn prepare(&self, context: &Context, commands: &[Command]) -> Result<Option<Prepared>> {
        let mut steps = Vec::new();
        commands.iter().for_each(|command| Step::append(&mut steps, command));
        let (records, mut state) = (steps.len() + ENCLOSING_RECORDS, lock(&self.state));
        if records > MAX_RECORDS {
            return Ok(None);
        }
        let clock = match state.clock {
            Some(known) if clock::now().saturating_sub(known.host_ns) < CLOCK_LIFE_NS => known,
            _ => *state.clock.insert(context.clock()?),
        };
        let size = records.next_power_of_two();
        let spare = state.spare.iter().position(|room| room.1 == size);
        let spare = spare.and_then(|index| state.spare.remove(index));
        drop(state);

        let room = match spare {
            Some(room) => {
                room.0.write(0, &vec![0; records * size_of::<Record>()]).map(|()| room)?
            }
            None => match context.allocate(size * size_of::<Record>(), BufferOptions::new()) {
                Err(error) if error.kind() == ErrorKind::Exhausted => return Ok(None),
                storage => Room(storage?, size),
            },
        };
        Ok(Some(Prepared { room, steps, clock }))
    }

    /// Comes just before the device is shown the submission.
    pub fn expect(&self, prepared: Prepared, number: u64, done_at: u64) {
        let (submitted_at, is_wanted) = (clock::now(), self.is_wanted.load(Ordering::Relaxed));
        lock(&self.state).pending.push_back(Pending {
            prepared,
            number,
            submitted_at,
            done_at,
            is_wanted,
        });
    }

    pub fn collect(&self, head: u64, profile: Option<&Profile>) {
        let mut state = lock(&self.state);
        while let Some(pending) = state.pending.pop_front_if(|pending| pending.done_at <= head) {
            let events = state.read(&pending);
            profile.iter().for_each(|profile| profile.events(self.id, &events));
            state.events.extend(events.into_iter().filter(|_| pending.is_wanted));
            state.keep(pending.prepared.room);
        }
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.state).events)
    }
}

impl State {
    /// The least recent make way.
    fn keep(&mut self, room: Room) {
        self.spare.push_front(room);
        let totals = self.spare.iter().scan(0, |total, room| {
            *total += room.1;
            (*total <= MAX_SPARE_RECORDS).then_some(())
        });
        self.spare.truncate(totals.take(MAX_SPARE_BUFFERS).count());
    }

    fn read(&mut self, Pending { prepared, number, submitted_at, .. }: &Pending) -> Vec<Event> {
        let mut records = vec![Record::default(); prepared.records()];
        // It fails only if the device is lost, and then nothing seems to have run.
        let _ = prepared.room.0.read(0, records.as_mut_bytes());

        // The clocks are only known to be near each other, but nothing runs before its time.
        let (noticed, on_host) = (clock::now(), |time| prepared.clock.on_host(time));
        let earliest = self.latest.max(*submitted_at);
        let shift = earliest.saturating_sub(on_host(records[0].start));
        let time = |time| (time != 0).then(|| on_host(time).saturating_add(shift).min(noticed));
        let mut records = records.iter().map(|record| {
            (
                time(record.start),
                time(record.end).map(|end| Snapshot(end, Counters(record.counters))),
            )
        });

        let mut events = Vec::with_capacity(prepared.steps.len() + 1);
        let mut add = |kind, name: &Arc<str>, from: Option<Snapshot>, to: Option<Snapshot>| {
            events.extend(from.map(|Snapshot(start_ns, before)| Event {
                kind,
                name: name.clone(),
                submission: *number,
                start_ns,
                end_ns: to.map_or(noticed, |to| to.0).max(start_ns),
                is_finished: to.is_some(),
                counters: to.map(|to| to.1.since(&before)).unwrap_or_default(),
            }));
        };
        let first = records.next().and_then(|(_, end)| end);
        let mut previous = first;
        for step in &prepared.steps {
            let (start, end) = records.next().unwrap_or_default();
            let from =
                start.zip(previous).map(|(start, Snapshot(_, before))| Snapshot(start, before));
            match step {
                Step::Dispatch(name) => add(EventKind::Dispatch, name, from, end),
                Step::Copy => add(EventKind::Copy, &"copy".into(), from, end),
                Step::Fill => add(EventKind::Fill, &"fill".into(), from, end),
                Step::Begin(name) => {
                    self.open_markers.truncate(MAX_OPEN_MARKERS - 1);
                    self.open_markers.push_front((name.clone(), end));
                }
                Step::End => {
                    if let Some((name, from)) = self.open_markers.pop_front() {
                        add(EventKind::Marker, &name, from, end);
                    }
                }
            }
            previous = end;
        }
        add(
            EventKind::Submission,
            &"submission".into(),
            first,
            records.next().and_then(|(_, end)| end),
        );
        let finished = events.iter().filter(|event| event.is_finished);
        self.latest = finished.map(|event| event.end_ns).fold(self.latest, u64::max);
        events
    }
}
