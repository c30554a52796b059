//! Timeline fences, from the host and from the device.

use std::thread;
use std::time::{Duration, Instant};

use libnpu::{Command, ErrorKind::*, Fence};
use npu_tests::*;

fn fences<const N: usize>(rig: &Rig) -> [Fence; N] {
    std::array::from_fn(|_| rig.create_fence().unwrap())
}

#[test]
fn a_value_never_decreases_whoever_signals() {
    let rig = Rig::open();
    let [fence] = fences(&rig);
    let on_device =
        |value| rig.queue.submit(&[], &[], &[fence.at(value)]).and_then(|()| rig.run(&[])).unwrap();
    fence.wait(0, Duration::ZERO).unwrap();
    fence.signal(5).unwrap();
    on_device(3);
    fence.signal(4).unwrap();
    assert_eq!(fence.value().unwrap(), 5);
    on_device(9);
    on_device(8);
    fence.signal(6).unwrap();
    assert_eq!(fence.value().unwrap(), 9);

    fence.signal(Fence::MAX_VALUE).unwrap();
    assert_refused(fence.signal(Fence::MAX_VALUE + 1), InvalidArgument, "2^63");
    assert_refused(rig.queue.submit(&[fence.at(u64::MAX)], &[], &[]), InvalidArgument, "2^63");
}

#[test]
fn a_wait_times_out_with_the_state_of_the_rings() {
    let rig = Rig::open();
    let [gate, done] = fences(&rig);
    rig.queue.submit(&[gate.at(1)], &[], &[done.at(1)]).unwrap();
    assert_refused(done.wait(1, Duration::ZERO), Timeout, "not done");

    let start = Instant::now();
    assert_refused(done.wait(1, MOMENT), Timeout, "with 0 of 2 packets done");
    assert!(start.elapsed() >= MOMENT);
    gate.signal(1).unwrap();
    done.wait(1, Duration::MAX).unwrap();
}

#[test]
fn a_device_wait_may_come_before_its_signal_is_submitted() {
    let rig = Rig::open();
    let (other, [ready, done]) = (rig.create_queue().unwrap(), fences(&rig));
    let (source, target) = (rig.allocate(4).unwrap(), rig.allocate(4).unwrap());
    rig.queue.submit(&[ready.at(1)], &[Command::copy(&source, &target)], &[done.at(1)]).unwrap();
    assert_refused(done.wait(1, MOMENT), Timeout, "timed out");

    other.submit(&[], &[Command::fill(&source, &[7])], &[ready.at(1)]).unwrap();
    done.wait(1, PATIENCE).unwrap();
    assert_eq!(target.to_vec().unwrap(), [7; 4]);
}

#[test]
fn an_early_value_is_reached_while_a_later_one_is_blocked() {
    let rig = Rig::open();
    let [gate, done] = fences(&rig);
    rig.queue.submit(&[gate.at(1)], &[], &[done.at(1)]).unwrap();
    rig.queue.submit(&[gate.at(2)], &[], &[done.at(2)]).unwrap();
    thread::scope(|scope| {
        let late = scope.spawn(|| done.wait(2, PATIENCE));
        let early = scope.spawn(|| done.wait(1, PATIENCE));
        thread::sleep(MOMENT);
        gate.signal(1).unwrap();
        early.join().unwrap().unwrap();
        assert!(!late.is_finished());
        gate.signal(2).unwrap();
        late.join().unwrap().unwrap();
    });
}

/// A watch is armed on return, so only the signal's own wake-up can end it this soon.
#[test]
fn a_host_signal_wakes_a_sleeper_without_the_timer() {
    let rig = Rig::open();
    let [fence] = fences(&rig);
    let watches = [1, 2, 3].map(|value| rig.watch_all(&[fence.at(value)]).unwrap());
    for value in 1..=3 {
        fence.signal(value).unwrap();
        let ready = watches.each_ref().map(|watch| is_readable(watch, Duration::ZERO));
        assert_eq!(ready, [1, 2, 3].map(|awaited| awaited <= value));
    }
}

#[test]
fn a_device_signal_interrupts_only_for_a_sleeper() {
    let rig = Rig::open();
    let [fence] = fences(&rig);
    let watch = rig.watch_all(&[fence.at(101)]).unwrap();
    for value in 1..=100 {
        rig.queue.submit(&[], &[], &[fence.at(value)]).unwrap();
    }
    eventually(|| fence.value().unwrap() == 100);
    assert!(!is_readable(&watch, MOMENT) && !watch.is_reached().unwrap());
    assert_eq!(rig.status().unwrap().interrupts, 0);

    rig.queue.submit(&[], &[], &[fence.at(101)]).unwrap();
    assert!(is_readable(&watch, PATIENCE) && watch.is_reached().unwrap());
    // A device with no interrupt is polled.
    eventually(|| rig.status().unwrap().interrupts == u64::from(rig.capabilities().interrupts));
}

#[test]
fn any_and_all() {
    let rig = Rig::open();
    let [first, second] = fences(&rig);
    let points = [first.at(1), second.at(1)];
    let (any, all) = (rig.watch_any(&points).unwrap(), rig.watch_all(&points).unwrap());
    assert_refused(rig.wait_any(&points, MOMENT), Timeout, "timed out");

    thread::scope(|scope| {
        let sleeper = scope.spawn(|| rig.wait_any(&points, PATIENCE));
        thread::sleep(MOMENT);
        rig.queue.submit(&[], &[], &[second.at(1)]).unwrap();
        assert_eq!(sleeper.join().unwrap().unwrap(), 1);
    });
    assert!(is_readable(&any, PATIENCE) && !is_readable(&all, MOMENT));
    assert_refused(rig.wait_all(&points, MOMENT), Timeout, "at value 0 of 1");

    first.signal(1).unwrap();
    rig.wait_all(&points, PATIENCE).unwrap();
    assert!(is_readable(&all, PATIENCE));
}

#[test]
fn a_failure_sticks_and_reaches_every_dependant() {
    let rig = Rig::open();
    let [gate, next, last] = fences(&rig);
    let skipped = rig.allocate(1).unwrap();
    rig.queue.submit(&[gate.at(1)], &[Command::fill(&skipped, &[1])], &[next.at(1)]).unwrap();
    rig.queue.submit(&[next.at(1)], &[], &[last.at(1)]).unwrap();
    thread::sleep(MOMENT);
    gate.fail(42).unwrap();
    gate.fail(43).unwrap();

    for fence in [&last, &next, &gate] {
        assert_eq!(fence.wait(1, PATIENCE).unwrap_err().failure_code(), Some(42));
        assert_refused(fence.signal(5), Failed, "code 42");
        assert_refused(fence.value(), Failed, "code 42");
    }
    assert_eq!(skipped.to_vec().unwrap(), [0]);
    rig.check_works();
}

#[test]
fn a_wait_for_all_ends_when_a_fence_that_was_reached_fails() {
    let rig = Rig::open();
    let [reached, never] = fences(&rig);
    reached.signal(1).unwrap();
    let watch = rig.watch_all(&[reached.at(1), never.at(1)]).unwrap();
    reached.fail(7).unwrap();
    assert!(is_readable(&watch, Duration::ZERO));
    assert_refused(watch.is_reached(), Failed, "code 7");
}

#[test]
fn limits_are_named() {
    let rig = Rig::open();
    let ([fence], limits) = (fences(&rig), rig.capabilities().limits);
    assert_refused(rig.wait_all(&[], MOMENT), InvalidArgument, "at least one");
    assert_refused(
        rig.wait_any(&vec![fence.at(1); limits.wait_points], MOMENT),
        Timeout,
        "timed out",
    );
    assert_refused(
        rig.wait_any(&vec![fence.at(1); limits.wait_points + 1], MOMENT),
        Exhausted,
        "limit of 256",
    );

    // A forked child of another test may briefly keep a closed watch open.
    let mut watches = Vec::new();
    eventually(|| {
        watches.extend(rig.watch_all(&[fence.at(1)]));
        watches.len() == limits.watches
    });
    assert_refused(rig.watch_all(&[fence.at(1)]), Exhausted, "limit of 256 watches");
    watches.pop();
    eventually(|| {
        watches.extend(rig.watch_all(&[fence.at(1)]));
        watches.len() == limits.watches
    });

    // Only the kernel module counts one that has ended and is still open.
    fence.signal(1).unwrap();
    assert!(watches.iter().all(|watch| is_readable(watch, PATIENCE)));
    let another = rig.watch_all(&[fence.at(2)]);
    if rig.uri().starts_with("radiance://kmod") && rig.capabilities().interrupts {
        assert_refused(another, Exhausted, "limit of 256 watches");
    } else {
        another.unwrap();
    }
}
