//! The models. None waits: each lets its threads finish, and then asks whether anything was missed.

use std::rc::Rc;

use loom::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use loom::thread;
use uapi::hw::{FENCE_CAUSE_HOST, failed_value};
use uapi::init;
use uapi::packet::*;
use zerocopy::transmute;

use crate::barrier::{Barrier, check};
use crate::bench::{Device, Host};
use crate::driver::Owner;
use crate::memory::{CALLED, ENTRIES, FENCE, RING};

const BEFORE_TAIL: Barrier = ("libnpu/src/ring.rs", Release);
const AFTER_TAIL: Barrier = ("libnpu/src/ring.rs", SeqCst);
const AFTER_READING_FENCE: Barrier = ("libnpu/src/timeline.rs", Acquire);
const BEFORE_HOST_SIGNAL: Barrier = ("libnpu/src/timeline.rs", Release);
const AFTER_HOST_SIGNAL: Barrier = ("libnpu/src/timeline.rs", SeqCst);
const AFTER_SLEEP_FLAG: Barrier = ("sequencer/src/queue.rs", SeqCst);
const AFTER_DEVICE_SIGNAL: Barrier = ("sequencer/src/fence.rs", SeqCst);
const AFTER_EMULATOR_ARMS: Barrier = ("sim/src/driver/watches.rs", SeqCst);
const AFTER_AS_BUILT_ARMS: Barrier = ("transport/as_built/watches.rs", SeqCst);

/// Loom's words for a data race.
const RACE: &str = "Causality violation";
const DEVICE_SLEEPS: &str = "the device sleeps on work";
const HOST_SLEEPS: &str = "the host sleeps through a signal";

/// A packet that leaves `number` in the device's record.
fn mark(number: u64) -> Packet {
    transmute!(init!(WritePacket { header: Header::new(OP_WRITE, 1), target: number }))
}

fn on_fence(opcode: u16, value: u64) -> Packet {
    transmute!(init!(FencePacket { header: Header::new(opcode, 0), fence: FENCE as u64, value }))
}

/// Runs the device beside `host`, and afterwards lets it answer a doorbell that is left.
fn race<T>(mut device: Device, host: impl FnOnce() -> T) -> (Device, T) {
    let running = thread::spawn(move || {
        device.run();
        device
    });
    let outcome = host();
    let mut device = running.join().unwrap();
    device.run();
    (device, outcome)
}

#[test]
fn packets_are_visible_before_the_tail() {
    check(&[BEFORE_TAIL], RACE, || {
        let (host, device) = Device::start();
        let (device, ()) = race(device, || host.submit(&[mark(1), mark(2)]));
        assert_eq!(device.hw.written, [1, 2]);
    });
}

#[test]
fn a_slot_is_reused_only_after_the_head_has_passed_it() {
    check(&[AFTER_READING_FENCE], RACE, || {
        let (host, device) = Device::start();
        // The wait holds the device near the start of a full ring, which keeps the search small.
        let mut packets: Vec<_> = (0..ENTRIES.into()).map(mark).collect();
        packets[2] = on_fence(OP_WAIT, 1);
        host.submit(&packets);
        let (mut device, room) = race(device, || {
            let room = host.ring.head().value();
            host.submit(&(0..room).map(|index| mark(host.ring.tail() + index)).collect::<Vec<_>>());
            room
        });
        host.signal(1);
        device.run();
        let expected = (0..u64::from(ENTRIES) + room).filter(|&index| index != 2);
        assert_eq!(device.hw.written, expected.collect::<Vec<_>>());
    });
}

#[test]
fn a_submission_can_straddle_the_end_of_the_ring() {
    check(&[BEFORE_TAIL], RACE, || {
        let (host, mut device) = Device::start();
        host.submit(&[mark(0); ENTRIES as usize - 1]);
        device.sequencer.step(&mut device.hw);
        device.hw.written.clear();
        let (device, ()) = race(device, || host.submit(&[mark(1), mark(2)]));
        assert_eq!(device.hw.written, [1, 2]);
    });
}

#[test]
fn what_the_host_wrote_before_its_signal_is_visible_after_the_wait() {
    check(&[BEFORE_HOST_SIGNAL], RACE, || {
        let (host, device) = Device::start();
        let call = init!(CallPacket { header: Header::new(OP_CALL, 1), packets: CALLED as u64 });
        host.submit(&[on_fence(OP_WAIT, 1), transmute!(call)]);
        let (device, ()) = race(device, || {
            host.memory.packet(CALLED).set(mark(1));
            host.signal(1);
        });
        assert_eq!(device.hw.written, [1]);
    });
}

/// The second may find the flag that the first has answered, or a newer one.
#[test]
fn the_device_never_sleeps_on_a_submission() {
    check(&[AFTER_TAIL, AFTER_SLEEP_FLAG], DEVICE_SLEEPS, || {
        let (host, device) = Device::start();
        let (device, ()) = race(device, || (1..=2).for_each(|index| host.submit(&[mark(index)])));
        assert_eq!(device.hw.written, [1, 2], "{DEVICE_SLEEPS}");
    });
}

#[test]
fn the_device_never_sleeps_through_a_host_signal() {
    check(&[AFTER_HOST_SIGNAL, AFTER_SLEEP_FLAG], DEVICE_SLEEPS, || {
        let (host, device) = Device::start();
        host.submit(&[on_fence(OP_WAIT, 1), mark(1)]);
        let (device, ()) = race(device, || host.signal(1));
        assert_eq!(device.hw.written, [1], "{DEVICE_SLEEPS}");
    });
}

/// The signaller skips a queue that looks empty to it, and shares `answered` with the submitter.
#[test]
fn a_signal_may_race_with_the_submission_that_awaits_it() {
    check(&[AFTER_TAIL, AFTER_HOST_SIGNAL, AFTER_SLEEP_FLAG], DEVICE_SLEEPS, || {
        let (host, device) = Device::start();
        race(device, || {
            let signaller = host.clone();
            let signalling = thread::spawn(move || signaller.signal(1));
            host.submit(&[on_fence(OP_WAIT, 1)]);
            signalling.join().unwrap();
        });
        assert_eq!(host.ring.head().value(), 1, "{DEVICE_SLEEPS}");
    });
}

/// Tries to power off an idle device beside `host`, and gives the packets that run in the end.
fn race_with_parking(mut device: Device, host: impl FnOnce()) -> Vec<u64> {
    device.run();
    let parking = thread::spawn(move || {
        // Up to here a doorbell may be lost. From here on one has the driver resume the device.
        device.hw.host.take_doorbell();
        let is_parked = device.sequencer.is_idle(&mut device.hw);
        if is_parked {
            device.sequencer.power_off(&mut device.hw);
        }
        (device, is_parked)
    });
    host();
    let (mut device, is_parked) = parking.join().unwrap();
    if is_parked && device.hw.host.take_doorbell() {
        device.power_on();
    }
    device.run();
    device.hw.written
}

#[test]
fn the_device_never_stays_off_after_a_submission() {
    check(&[AFTER_TAIL, AFTER_SLEEP_FLAG], DEVICE_SLEEPS, || {
        let (host, device) = Device::start();
        let written = race_with_parking(device, || host.submit(&[mark(1)]));
        assert_eq!(written, [1], "{DEVICE_SLEEPS}");
    });
}

/// The first signal uses up the doorbell for the old flag, but does not unblock the queue.
#[test]
fn the_device_never_stays_off_after_a_host_signal() {
    check(&[AFTER_HOST_SIGNAL, AFTER_SLEEP_FLAG], DEVICE_SLEEPS, || {
        let (host, device) = Device::start();
        host.submit(&[on_fence(OP_WAIT, 2), mark(1)]);
        let written = race_with_parking(device, || (1..=2).for_each(|value| host.signal(value)));
        assert_eq!(written, [1], "{DEVICE_SLEEPS}");
    });
}

/// Runs a model of the host's sleep, in which the device signals, under both owners of the table.
fn check_device_signals(model: fn(Rc<Host>, Device)) {
    // The as-built transport's lock orders its sequencer's signals, so it needs neither barrier.
    check_under(Owner::Emulator, &[AFTER_EMULATOR_ARMS, AFTER_DEVICE_SIGNAL], model);
    check_under(Owner::AsBuilt, &[], model);
}

/// The same for one in which another thread of the host signals, which takes no lock for that.
fn check_host_signals(model: fn(Rc<Host>, Device)) {
    check_under(Owner::Emulator, &[AFTER_EMULATOR_ARMS, AFTER_HOST_SIGNAL], model);
    check_under(Owner::AsBuilt, &[AFTER_AS_BUILT_ARMS, AFTER_HOST_SIGNAL], model);
}

fn check_under(owner: Owner, needed: &[Barrier], model: fn(Rc<Host>, Device)) {
    check(needed, HOST_SLEEPS, move || {
        let (host, device) = Device::start_under(owner);
        model(host, device);
    });
}

/// Signals `value` from another thread, beside `action`.
fn race_with_signal<T>(host: &Rc<Host>, value: u64, action: impl FnOnce() -> T) -> T {
    let signaller = host.clone();
    let signalling = thread::spawn(move || signaller.signal(value));
    let outcome = action();
    signalling.join().unwrap();
    outcome
}

#[test]
fn the_host_never_sleeps_through_a_device_signal() {
    check_device_signals(|host, device| {
        host.submit(&[on_fence(OP_SIGNAL, 1)]);
        let (_, watch) = race(device, || host.watch(FENCE, 1));
        assert!(watch.has_ended(), "{HOST_SLEEPS}");
    });
}

#[test]
fn the_host_never_sleeps_through_room_in_the_ring() {
    check_device_signals(|host, device| {
        host.submit(&[mark(1), mark(2)]);
        let (_, watch) = race(device, || host.watch(RING, 2));
        assert!(watch.has_ended(), "{HOST_SLEEPS}");
    });
}

#[test]
fn the_host_never_sleeps_through_a_host_failure() {
    check_host_signals(|host, _| {
        let failure = failed_value(FENCE_CAUSE_HOST, 0);
        let watch = race_with_signal(&host, failure, || host.watch(FENCE, 1));
        assert!(watch.has_ended(), "{HOST_SLEEPS}");
    });
}

/// The point that is reached stays armed, for a failure alone.
#[test]
fn a_wait_for_all_never_sleeps_through_the_failure_of_a_fence_that_it_has_passed() {
    check_host_signals(|host, _| {
        host.signal(1);
        let failure = failed_value(FENCE_CAUSE_HOST, 0);
        let watch =
            race_with_signal(&host, failure, || host.driver.watch(&[(FENCE, 1), (RING, 1)]));
        assert!(watch.has_ended(), "{HOST_SLEEPS}");
    });
}

/// A new watch disarms the fence for a moment, under one that already sleeps.
#[test]
fn a_second_watch_costs_the_first_no_signal() {
    check_host_signals(|host, _| {
        let first = host.watch(FENCE, 1);
        let second = race_with_signal(&host, 1, || host.watch(FENCE, 2));
        assert!(first.has_ended(), "{HOST_SLEEPS}");
        assert!(!second.has_ended());
        host.signal(2);
        assert!(second.has_ended(), "{HOST_SLEEPS}");
    });
}

#[test]
fn forgetting_a_closed_watch_costs_another_no_signal() {
    check_host_signals(|host, _| {
        let kept = host.watch(FENCE, 2);
        drop(host.watch(FENCE, 1));
        race_with_signal(&host, 2, || host.driver.recheck());
        assert!(kept.has_ended(), "{HOST_SLEEPS}");
    });
}

/// The watch that the buffer takes with it disarms its other fence too.
#[test]
fn destroying_a_buffer_costs_another_watch_no_signal() {
    check_host_signals(|host, _| {
        let (kept, ended) = (host.watch(FENCE, 1), host.driver.watch(&[(FENCE, 2), (RING, 1)]));
        race_with_signal(&host, 1, || host.driver.destroy_buffer(RING));
        assert!(ended.has_ended());
        assert!(kept.has_ended(), "{HOST_SLEEPS}");
    });
}
