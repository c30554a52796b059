//! An idle device suspends, and use resumes it.

use libnpu::{Command, Counters, Dispatch, ErrorKind::*};
use npu_tests::guest::*;
use npu_tests::steady::Client;
use npu_tests::*;

fn eager(milliseconds: u32) -> impl Drop {
    set(function().join("power/autosuspend_delay_ms"), milliseconds)
}

fn await_suspend() {
    eventually(|| read(function().join("power_state")) == "D3hot");
}

#[test]
fn the_drivers_own_checks_do_not_keep_it_awake() {
    // They come every half second.
    let (rig, _delay) = (open(), eager(1500));
    rig.check_works();
    await_suspend();
}

#[test]
fn a_suspend_that_was_refused_is_tried_again_even_with_no_delay() {
    let (rig, _eager) = (open(), eager(0));
    let spin = rig.program(".spin: j .spin");
    let dispatch = Command::dispatch(Dispatch::new(&spin).timeout(10 * MOMENT));
    rig.queue.submit(&[], &[dispatch], &[]).unwrap();
    await_suspend();
}

#[test]
fn only_work_wakes_the_device() {
    let (rig, _eager) = (open(), eager(20));
    await_suspend();
    let resumes = rig.status().unwrap().resumes;
    assert!(npu(&format!("info --device {URI}")).contains("suspended"));
    drop(rig.allocate(1 << 20).unwrap());
    assert_refused(rig.create_fence().unwrap().wait(1, 30 * MOMENT), Timeout, "asleep");
    let status = rig.status().unwrap();
    assert_eq!((status.suspended, status.resumes), (true, resumes));

    let _patient = eager(60_000);
    rig.check_works();
    let status = rig.status().unwrap();
    assert_eq!((status.suspended, status.resumes), (false, resumes + 1));
    assert!(npu(&format!("info --device {URI}")).contains("active"));
}

#[test]
fn blocked_work_counters_and_faults_live_through_it() {
    let (rig, faulted, _eager) = (open(), open(), eager(20));
    let (program, sample) = (rig.program("tmc zero"), rig.allocate(Counters::SIZE).unwrap());
    let (gate, done) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    rig.dispatch(&program, &[]).unwrap();
    rig.queue
        .submit(
            &[gate.at(1)],
            &[Command::dispatch(&program), Command::sample(&sample)],
            &[done.at(1)],
        )
        .unwrap();
    faulted.fault_of("lw t0, 4(zero)");
    faulted.dispatch(&faulted.program("lw t0, 8(zero)"), &[]).unwrap_err();

    await_suspend();
    gate.signal(1).unwrap();
    done.wait(1, PATIENCE).unwrap();
    assert_eq!(Counters::read(&sample).unwrap().dispatches(), Some(2));

    assert_refused(faulted.run(&[]), Fault, "address 0x8");
    faulted.restart().unwrap();
    await_suspend();
    assert!(faulted.fault_of("lw t0, 12(zero)").to_string().contains("address 0xc"));
}

#[test]
fn a_busy_device_stays_awake() {
    let rig = open();
    let (program, _eager) = (rig.program(".spin: j .spin"), eager(1));
    rig.queue.submit(&[], &[Command::dispatch(&program)], &[]).unwrap();
    let resumes = rig.status().unwrap().resumes;
    std::thread::sleep(10 * MOMENT);
    let status = rig.status().unwrap();
    assert_eq!((status.suspended, status.resumes, status.fault), (false, resumes, None));
}

#[test]
fn no_submission_is_lost_in_a_race_with_a_suspend() {
    let (observer, _eager) = (open(), eager(1));
    let before = observer.status().unwrap().resumes;
    std::thread::scope(|scope| {
        for thread in 0..2 {
            let observer = &observer;
            scope.spawn(move || {
                let (client, mut random) = (Client::open(URI).unwrap(), Random::new(thread));
                while observer.status().unwrap().resumes < before + 30 {
                    client.job(random.word() as u32).unwrap();
                    std::thread::sleep(std::time::Duration::from_micros(random.below(60_000)));
                }
            });
        }
    });
}
