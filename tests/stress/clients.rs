//! Clients that are killed, and devices that go, under load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use libnpu::{BufferOptions, Command, ErrorKind, HostMemory};
use npu_tests::guest::*;
use npu_tests::steady::{Client, beside_a_steady_client};
use npu_tests::*;

use crate::{count, leaving_no_pins, rounds};

const STAGES: u64 = 8;

/// Goes through a context's life, and ends up with work running, blocked and awaited.
fn victim(stage: &Progress) {
    stage.advance();
    let rig = open();
    stage.advance();
    let pinned = rig.pin(HostMemory::new(256 << 10).unwrap(), BufferOptions::new()).unwrap();
    stage.advance();
    let (allocated, never) = (rig.allocate(256 << 10).unwrap(), rig.create_fence().unwrap());
    stage.advance();
    let (copies, blocked) = (rig.create_queue().unwrap(), rig.create_queue().unwrap());
    blocked.submit(&[never.at(1)], &[Command::fill(&pinned, &[2])], &[never.at(2)]).unwrap();
    copies.submit(&[], &[Command::copy(&allocated, &pinned); 500], &[]).unwrap();
    let _watch = rig.watch_all(&[never.at(2)]).unwrap();
    stage.advance();
    drop((blocked, rig.allocate(64 << 10).unwrap()));
    stage.advance();
    let scribbler = rig.program("lw t1, 0(a0); .spin: sw t1, 0(t1); j .spin");
    stage.advance();
    let done = rig.create_fence().unwrap();
    let arguments = [(&pinned).into()];
    rig.queue
        .submit(
            &[],
            &[Command::dispatch(libnpu::Dispatch::new(&scribbler).arguments(&arguments))],
            &[done.at(1)],
        )
        .unwrap();
    stage.advance();
    let _ = done.wait(1, PATIENCE);
    std::thread::sleep(PATIENCE);
}

#[test]
fn clients_are_killed_at_random_points_beside_a_steady_one() {
    let (kills, mut random) = (count(30, 1000), Random::new(1));
    leaving_no_pins(|| {
        let jobs = beside_a_steady_client(URI, || {
            for _ in rounds(kills) {
                let (stage, wanted) = (Progress::new(), 1 + random.below(STAGES));
                let child = spawn(|| victim(&stage));
                eventually(|| stage.get() >= wanted);
                std::thread::sleep(Duration::from_micros(random.below(4000)));
                kill(child);
            }
        });
        println!("{kills} clients were killed beside {jobs} right results");
    });
}

/// Runs jobs on whatever device there is. Losing it is the only error allowed.
fn load(jobs: &AtomicU64, is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        let outcome = Client::open(URI).and_then(|client| {
            (0..20).try_for_each(|seed| client.job(seed).map(|()| _ = jobs.fetch_add(1, Relaxed)))
        });
        if let Err(error) = outcome {
            assert!(matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::NotFound), "{error}");
            std::thread::sleep(MOMENT);
        }
    }
}

fn cycle(removal: Removal, cycles: u64) {
    let (jobs, is_over, mut random) =
        (AtomicU64::new(0), AtomicBool::new(false), Random::new(cycles));
    leaving_no_pins(|| {
        std::thread::scope(|scope| {
            let _stop = Finally(|| is_over.store(true, Relaxed));
            for _ in 0..2 {
                scope.spawn(|| load(&jobs, &is_over));
            }
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let _ = std::fs::read("/sys/class/npu/npu0/max_contexts");
                    std::thread::sleep(Duration::from_millis(2));
                }
            });
            for _ in rounds(cycles) {
                let wanted = jobs.load(Relaxed) + 3 + random.below(10);
                eventually(|| jobs.load(Relaxed) >= wanted);
                let _gone = removal.start();
                std::thread::sleep(Duration::from_millis(random.below(700)));
            }
        });
    });
    println!("{cycles} cycles of {removal:?} beside {} right results", jobs.into_inner());
}

#[test]
fn the_driver_is_unbound_and_bound_under_load() {
    cycle(Removal::Unbind, count(3, 50));
}

#[test]
fn the_device_is_unplugged_and_plugged_under_load() {
    cycle(Removal::Unplug, count(1, 10));
    cycle(Removal::Surprise, count(1, 10));
}
