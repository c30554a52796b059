//! The watch table, on one thread. The races with a signaller are in `tests/loom`.

use std::cell::Cell;
use std::mem::offset_of;
use std::rc::Rc;

use npu_sequencer::{FenceMemory, Waiter, WatchError, WatchTable};
use uapi::hw::{FENCE_FAILED, Fence};
use uapi::init;
use uapi::ioctl::{BUFFER_COHERENT, MAX_WAIT_POINTS, MAX_WATCHES, Point, WAIT_ANY};

const FENCE_BYTES: usize = size_of::<Fence>();

/// A fence, as a handle and an offset.
type Place = (u32, usize);

const FIRST: Place = (0, 0);
const SECOND: Place = (0, FENCE_BYTES);
const IN_OTHER_BUFFER: Place = (1, 0);
const CACHED_BUFFER: u32 = 2;

/// Room for two fences.
#[derive(Clone, Default)]
struct Buffer(Rc<[Cell<u64>; 2 * FENCE_BYTES / 8]>);

impl FenceMemory for Buffer {
    fn size(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn load(&self, offset: usize) -> u64 {
        self.0[offset / 8].get()
    }

    fn store(&self, offset: usize, value: u64) {
        self.0[offset / 8].set(value);
    }

    fn full_barrier() {}
}

/// The table and the client each have one clone, and see when the other is dropped.
#[derive(Clone, Debug, Default)]
struct Descriptor(Rc<()>);

impl Descriptor {
    fn has_ended(&self) -> bool {
        self.is_closed()
    }
}

impl Waiter for Descriptor {
    fn is_closed(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }
}

#[derive(Default)]
struct Context {
    table: WatchTable<Buffer, Descriptor>,
    buffers: [Buffer; 3],
}

impl Context {
    fn watch(&mut self, points: &[(Place, u64)], flags: u32) -> Result<Descriptor, WatchError> {
        let point =
            |&((handle, offset), value)| init!(Point { handle, offset: offset as u32, value });
        let find = |handle| {
            let flags = if handle == CACHED_BUFFER { 0 } else { BUFFER_COHERENT };
            Some((self.buffers.get(handle as usize)?.clone(), flags))
        };
        let (points, descriptor) =
            (Vec::from_iter(points.iter().map(point)), Descriptor::default());
        self.table.add(&points, flags, find, descriptor.clone()).map(|()| descriptor)
    }

    fn watch_all(&mut self, points: &[(Place, u64)]) -> Descriptor {
        self.watch(points, 0).unwrap()
    }

    fn write(&self, (handle, offset): Place, field: usize, value: u64) {
        self.buffers[handle as usize].store(offset + field, value);
    }

    fn threshold(&self, (handle, offset): Place) -> u64 {
        self.buffers[handle as usize].load(offset + offset_of!(Fence, wake_at))
    }

    /// As the device does it: the driver hears only of a value that reaches the threshold.
    fn signal(&mut self, place: Place, value: u64) {
        self.write(place, offset_of!(Fence, device), value);
        if (1..=value).contains(&self.threshold(place)) {
            self.table.rescan();
        }
    }
}

#[test]
fn a_fence_is_armed_at_the_lowest_awaited_value_and_disarmed_after_the_last() {
    let mut context = Context::default();
    let watches = [7, 3, 5].map(|value| context.watch_all(&[(FIRST, value)]));
    for (value, threshold, ended) in
        [(2, 3, [false, false, false]), (3, 5, [false, true, false]), (9, 0, [true, true, true])]
    {
        context.signal(FIRST, value);
        assert_eq!(context.threshold(FIRST), threshold);
        assert_eq!(watches.each_ref().map(Descriptor::has_ended), ended);
    }
}

#[test]
fn a_point_that_either_word_has_reached_ends_its_watch_at_once() {
    let mut context = Context::default();
    context.write(FIRST, offset_of!(Fence, device), 4);
    context.write(SECOND, offset_of!(Fence, host), 4);
    for point in [(FIRST, 4), (SECOND, 4), (IN_OTHER_BUFFER, 0)] {
        assert!(context.watch_all(&[point]).has_ended());
        assert_eq!(context.threshold(point.0), 0);
    }
}

#[test]
fn any_needs_one_point_and_all_needs_each() {
    let (mut context, points) = (Context::default(), [(FIRST, 1), (SECOND, 1)]);
    let (any, all) = (context.watch(&points, WAIT_ANY).unwrap(), context.watch_all(&points));
    assert!(!any.has_ended());
    context.signal(SECOND, 1);
    assert!(any.has_ended() && !all.has_ended());
    context.signal(FIRST, 1);
    assert!(all.has_ended());
}

#[test]
fn a_fence_that_is_reached_stays_armed_for_its_failure() {
    let mut context = Context::default();
    let watch = context.watch_all(&[(FIRST, 1), (SECOND, 1)]);
    context.signal(FIRST, 1);
    assert_eq!((context.threshold(FIRST), watch.has_ended()), (FENCE_FAILED, false));
    context.signal(FIRST, FENCE_FAILED + 1);
    assert_eq!((context.threshold(SECOND), watch.has_ended()), (0, true));
}

#[test]
fn a_failure_ends_a_watch_for_any_value() {
    let mut context = Context::default();
    let watch = context.watch_all(&[(FIRST, u64::MAX)]);
    context.signal(FIRST, FENCE_FAILED);
    assert!(watch.has_ended());
}

#[test]
fn a_bad_request_gets_the_modules_error_and_arms_nothing() {
    let mut context = Context::default();
    let most = vec![(SECOND, 1); MAX_WAIT_POINTS as usize];
    for (bad, error) in [
        ((3, 0), WatchError::NoBuffer),
        ((CACHED_BUFFER, 0), WatchError::Invalid),
        ((0, 8), WatchError::Invalid),
        ((0, 2 * FENCE_BYTES), WatchError::Invalid),
        ((0, u32::MAX as usize + 1 - FENCE_BYTES), WatchError::Invalid),
    ] {
        assert_eq!(context.watch(&[(FIRST, 1), (bad, 1)], 0).unwrap_err(), error, "{bad:?}");
    }
    let too_many = [&most[..], &[(FIRST, 1)]].concat();
    for (points, flags) in [(&[][..], 0), (&too_many, 0), (&[(FIRST, 1)], WAIT_ANY << 1)] {
        assert_eq!(context.watch(points, flags).unwrap_err(), WatchError::Invalid);
    }
    assert!(!context.watch_all(&most).has_ended());
    assert_eq!(context.threshold(FIRST), 0);
}

#[test]
fn a_watch_counts_against_the_limit_until_it_is_closed_or_ends() {
    let mut context = Context::default();
    let mut watches = Vec::from_iter((0..MAX_WATCHES).map(|_| context.watch_all(&[(FIRST, 1)])));
    assert_eq!(context.watch(&[(SECOND, 1)], 0).unwrap_err(), WatchError::TooMany);
    watches.pop();
    watches.push(context.watch_all(&[(FIRST, 1)]));
    assert_eq!(context.watch(&[(SECOND, 1)], 0).unwrap_err(), WatchError::TooMany);

    context.signal(FIRST, 1);
    assert!(watches.iter().all(Descriptor::has_ended));
    watches.extend((0..MAX_WATCHES).map(|_| context.watch_all(&[(SECOND, 1)])));
    assert_eq!(context.watch(&[(SECOND, 1)], 0).unwrap_err(), WatchError::TooMany);
}

#[test]
fn a_recheck_disarms_for_closed_watches_and_counts_only_lost_signals() {
    let mut context = Context::default();
    let (kept, late) = (context.watch_all(&[(FIRST, 5)]), context.watch_all(&[(SECOND, 1)]));
    drop(context.watch_all(&[(FIRST, 1), (IN_OTHER_BUFFER, 1)]));
    context.write(SECOND, offset_of!(Fence, device), 1);
    assert_eq!(context.table.recheck(), 1);
    assert!(late.has_ended() && !kept.has_ended());
    assert_eq!([FIRST, IN_OTHER_BUFFER].map(|place| context.threshold(place)), [5, 0]);
}

#[test]
fn a_host_signal_that_is_on_its_way_is_not_a_missed_device_signal() {
    let mut context = Context::default();
    let _watches = [&[(FIRST, 1)][..], &[(SECOND, 1)], &[(FIRST, 1), (SECOND, 1)]]
        .map(|points| context.watch_all(points));
    context.write(FIRST, offset_of!(Fence, host), 1);
    assert_eq!(context.table.missed_device_signals(), 0);
    context.write(SECOND, offset_of!(Fence, device), 1);
    assert_eq!(context.table.missed_device_signals(), 1);
    assert_eq!((context.table.recheck(), context.table.missed_device_signals()), (3, 0));
}

#[test]
fn a_buffer_takes_its_own_watches_with_it_and_is_let_go() {
    let mut context = Context::default();
    let kept = context.watch_all(&[(FIRST, 5)]);
    let ended = context.watch_all(&[(FIRST, 1), (IN_OTHER_BUFFER, 1)]);
    context.table.forget_buffer(IN_OTHER_BUFFER.0);
    assert!(ended.has_ended() && !kept.has_ended());
    assert_eq!(context.threshold(FIRST), 5);
    assert_eq!(Rc::strong_count(&context.buffers[1].0), 1);

    context.table.end_all();
    assert!(kept.has_ended());
    assert_eq!(context.threshold(FIRST), 0);
}
