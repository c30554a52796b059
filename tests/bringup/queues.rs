//! Order, back-pressure and the lives of queues.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;
use std::time::Duration;

use libnpu::{Command, Dispatch, ErrorKind::*, QueueOptions};
use npu_tests::*;

const INCREMENT: &str = "csrr t0, mhartid; li t1, 16; bgeu t0, t1, .end; li t0, 1; tmc t0
    lw t0, 0(a0); lw t1, 0(t0); addi t1, t1, 1; sw t1, 0(t0); .end: tmc zero";

#[test]
fn a_full_queue_refuses_or_blocks_and_loses_nothing() {
    let rig = Rig::open();
    let queue = rig.create_queue_with(QueueOptions::new().packets(16)).unwrap();
    let (gate, done) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    queue.submit(&[gate.at(1)], &[], &[]).unwrap();
    for value in 1..=15 {
        queue.submit_within(&[], &[], &[done.at(value)], Duration::ZERO).unwrap();
    }
    assert_refused(queue.submit_within(&[], &[], &[done.at(99)], Duration::ZERO), Timeout, "full");
    assert_refused(
        queue.submit_within(&[], &[], &[done.at(99)], MOMENT),
        Timeout,
        "0 of 16 packets",
    );

    thread::scope(|scope| {
        let blocked = scope.spawn(|| queue.submit(&[], &[], &[done.at(16)]));
        thread::sleep(MOMENT);
        assert!(!blocked.is_finished());
        gate.signal(1).unwrap();
        blocked.join().unwrap().unwrap();
    });
    queue.wait_idle(PATIENCE).unwrap();
    assert_eq!(done.value().unwrap(), 16);
}

#[test]
fn threads_share_a_small_ring_through_many_wraps() {
    let rig = Rig::open();
    let queue = rig.create_queue_with(QueueOptions::new().packets(16)).unwrap();
    let (program, total) = (rig.program(INCREMENT), rig.allocate(4).unwrap());
    let arguments = [(&total).into()];
    let increment = [Command::dispatch(Dispatch::new(&program).arguments(&arguments))];
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..400).for_each(|_| queue.submit(&[], &increment, &[]).unwrap()));
        }
    });
    queue.wait_idle(PATIENCE).unwrap();
    assert_eq!(words(&total), [1200]);
}

/// The pauses straddle the moment at which the device goes to sleep, and the host's spinning.
#[test]
fn no_wake_up_is_lost_around_a_sleep() {
    let rig = Rig::open();
    let (gate, done) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    for round in 1..=300 {
        let pause = || thread::sleep(Duration::from_micros(round * 7 % 300));
        pause();
        rig.queue.submit(&[gate.at(round)], &[], &[done.at(round)]).unwrap();
        pause();
        gate.signal(round).unwrap();
        done.wait(round, PATIENCE).unwrap();
    }
    // The timer may win a race with an interrupt now and then, but must not be doing their job.
    assert!(rig.status().unwrap().late_wakeups < 10);
}

#[test]
fn a_submission_keeps_its_resources_alive() {
    let rig = Rig::open();
    let (gate, target) = (rig.create_fence().unwrap(), rig.allocate(1 << 20).unwrap());
    {
        let (source, unheard) = (rig.buffer(&noise(1 << 20, 1)), rig.create_fence().unwrap());
        let program = rig.program("tmc zero");
        let commands = [Command::copy(&source, &target), Command::dispatch(&program)];
        rig.queue.submit(&[gate.at(1)], &commands, &[unheard.at(7)]).unwrap();
    }
    let (_reuser, fence) = (rig.buffer(&noise(1 << 20, 2)), rig.create_fence().unwrap());
    gate.signal(1).unwrap();
    rig.queue.wait_idle(PATIENCE).unwrap();
    assert!(target.to_vec().unwrap() == noise(1 << 20, 1));
    assert_eq!(fence.value().unwrap(), 0);
}

/// The program ends only once the other queue's copy has given it the word that it spins on.
#[test]
fn a_copy_runs_while_another_queue_computes() {
    let rig = Rig::open();
    let program = rig.program(
        "lw t0, 0(a0); lw t1, 4(a0); sw t0, 0(t1)
         .spin: fence; lw t1, 0(t0); beqz t1, .spin; tmc zero",
    );
    let (source, target) = (rig.buffer(&[1; 1 << 18]), rig.allocate(1 << 18).unwrap());
    let (last_word, started) = (target.slice((1 << 18) - 4..).unwrap(), rig.allocate(4).unwrap());
    let arguments = [(&last_word).into(), (&started).into()];
    rig.queue
        .submit(&[], &[Command::dispatch(Dispatch::new(&program).arguments(&arguments))], &[])
        .unwrap();
    eventually(|| words(&started) != [0]);

    Rig::on(rig.device.clone()).run(&[Command::copy(&source, &target)]).unwrap();
    rig.queue.wait_idle(PATIENCE).unwrap();
}

#[test]
fn dropping_a_queue_cancels_its_work_and_spares_the_others() {
    let rig = Rig::open();
    let (program, untouched) = (rig.program(".spin: j .spin"), rig.allocate(1).unwrap());
    let (first, second) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    let doomed = rig.create_queue().unwrap();
    doomed
        .submit(
            &[],
            &[Command::dispatch(&program), Command::fill(&untouched, &[1])],
            &[first.at(1)],
        )
        .unwrap();
    rig.queue.submit(&[first.at(1)], &[], &[second.at(1)]).unwrap();
    thread::sleep(MOMENT);
    drop(doomed);

    assert_refused(first.wait(1, PATIENCE), Cancelled, "dropped");
    assert_refused(second.wait(1, PATIENCE), Cancelled, "dropped");
    assert_eq!(untouched.to_vec().unwrap(), [0]);
    rig.check_works();
}

#[test]
fn limits_are_named() {
    let rig = Rig::open();
    let limits = rig.capabilities().limits;
    let largest = rig.create_queue_with(QueueOptions::new().packets(limits.queue_packets)).unwrap();
    let too_large = QueueOptions::new().packets(limits.queue_packets + 1);
    assert_refused(rig.create_queue_with(too_large), Exhausted, "limit of 32768");

    let _rest: Vec<_> = (2..limits.queues).map(|_| rig.create_queue().unwrap()).collect();
    assert_refused(rig.create_queue(), Exhausted, "limit of 8 queues");
    drop(largest);
    Rig::on(rig.device.clone()).check_works();

    let target = rig.allocate(1 << 20).unwrap();
    assert_refused(rig.run(&[Command::write(&target, &[0; 1 << 20])]), Exhausted, "1024 packets");
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: our caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: our caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn submitting_allocates_nothing() {
    let rig = Rig::open();
    let (program, done) = (rig.program(INCREMENT), rig.create_fence().unwrap());
    let (total, copy) = (rig.allocate(4).unwrap(), rig.allocate(4).unwrap());
    let arguments = [(&total).into()];
    let commands = [
        Command::dispatch(Dispatch::new(&program).arguments(&arguments)),
        Command::copy(&total, &copy),
    ];

    let before = ALLOCATIONS.get();
    for value in 1..=200 {
        rig.queue.submit(&[done.at(value - 1)], &commands, &[done.at(value)]).unwrap();
    }
    assert!(before > 0 && ALLOCATIONS.get() == before);
    done.wait(200, PATIENCE).unwrap();
    assert_eq!(words(&copy), [200]);
}
