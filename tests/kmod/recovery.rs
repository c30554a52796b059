//! A device that misbehaves.

use std::time::Duration;

use libnpu::{Command, Device, ErrorKind::*, FaultKind};
use npu_tests::guest::*;
use npu_tests::steady::{Client, beside_a_steady_client};
use npu_tests::*;

/// The kernel keeps one dump for a device, so this makes room for the next.
fn discard_dumps() {
    let dumps = || {
        std::fs::read_dir("/sys/class/devcoredump")
            .unwrap()
            .flatten()
            .map(|entry| entry.path().join("data"))
    };
    eventually(|| {
        dumps().for_each(|data| drop(std::fs::write(data, "1")));
        !dumps().any(|data| data.exists())
    });
}

fn take_dump() -> String {
    eventually(|| !npu("dump").contains("holds no dump"));
    npu("dump")
}

/// Waits in the kernel, which a short job would not need to.
fn sleep_through_a_job(rig: &Rig) {
    let program =
        rig.program("li t0, 300000; .loop: addi t0, t0, -1; bne t0, zero, .loop; tmc zero");
    rig.dispatch(&program, &[]).unwrap();
}

#[test]
fn a_stuck_engine_costs_only_its_own_context() {
    discard_dumps();
    // Longer than the copy engine may take, so that its client could be blamed first.
    let _watchdog = set("/sys/module/npu/parameters/watchdog_ms", 4500);
    let (guilty, innocent, _expected) =
        (open(), Client::open(URI).unwrap(), expect(&["is stuck, aborting it"]));
    let (program, done) = (guilty.program("stuck: tmc zero"), guilty.create_fence().unwrap());
    let (copier, _slow, _fault) = (open(), inject("slow-dma"), inject("hung-engine"));
    copier
        .queue
        .submit(&[], &[Command::fill(&copier.allocate(2 << 20).unwrap(), &[1])], &[])
        .unwrap();
    guilty.queue.submit(&[], &[Command::dispatch(&program)], &[done.at(1)]).unwrap();
    eventually(|| {
        guilty.read_register(uapi::hw::REG_JOB_CORES).unwrap() & uapi::hw::JOB_RUNNING != 0
    });

    innocent.job(1).unwrap();
    copier.queue.wait_idle(PATIENCE).unwrap();
    let error = done.wait(1, PATIENCE).unwrap_err();
    assert!(
        error.fault().unwrap().kind == FaultKind::Hung && error.to_string().contains("<stuck>"),
        "{error}"
    );
    guilty.restart().unwrap();
    guilty.check_works();

    let dump = take_dump();
    let process = format!("context 0 of process {}", std::process::id());
    for part in [
        "context 0 was stuck",
        &process,
        "0 of 2 packets done, at dispatch 0x10000000",
        "context 1 of",
    ] {
        assert!(dump.contains(part), "{part}: {dump}");
    }
}

#[test]
fn a_hung_device_is_reset_and_every_context_is_told_so() {
    discard_dumps();
    let (rig, _expected) = (open(), expect(&["command 0x1 failed"]));
    let (finished, pending) = (rig.buffer(&noise(4096, 1)), rig.create_fence().unwrap());
    // A resume would reset it, and so cure it.
    let _awake = set(function().join("power/control"), "on");
    let _fault = inject("hung-device");
    rig.queue.submit(&[], &[Command::fill(&finished, &[0])], &[pending.at(1)]).unwrap();

    assert_refused(pending.wait(1, PATIENCE), DeviceLost, "the device was reset");
    assert_refused(rig.allocate(1 << 20), DeviceLost, "the device was reset");
    assert!(finished.to_vec().unwrap() == noise(4096, 1));
    open().check_works();
    assert!(take_dump().contains("ignored command 0x1\n"));
}

#[test]
fn a_device_that_forgets_its_state_is_found_out() {
    discard_dumps();
    let (rig, _expected) = (open(), expect(&["lost its state"]));
    let never = rig.create_fence().unwrap();
    let _awake = set(function().join("power/control"), "on");
    host("inject amnesia");
    assert_refused(never.wait(1, PATIENCE), DeviceLost, "the device was reset");
    open().check_works();
    assert!(take_dump().contains("lost its state"));
}

#[test]
fn a_device_that_cannot_be_reset_is_cut_off_until_the_bus_resets_it() {
    let (rig, _expected) = (open(), expect(&["command 0x1 failed", "reset failed"]));
    let never = rig.create_fence().unwrap();
    let _awake = set(function().join("power/control"), "on");
    host("inject dead-device");
    assert_refused(never.wait(1, PATIENCE), DeviceLost, "gone");
    assert_refused(Device::open(URI), DeviceLost, "gone");
    let is_bus_master = std::fs::read(function().join("config")).unwrap()[4] & 4 != 0;
    assert!(!is_bus_master);

    std::fs::write(function().join("reset"), "1").unwrap();
    assert_refused(rig.status(), DeviceLost, "the device was reset");
    open().check_works();
}

#[test]
fn a_reset_through_sysfs_ends_waits() {
    let rig = open();
    let (program, done) = (rig.program(".spin: j .spin"), rig.create_fence().unwrap());
    rig.queue.submit(&[], &[Command::dispatch(&program)], &[done.at(1)]).unwrap();
    std::fs::write(function().join("reset"), "1").unwrap();
    assert_refused(done.wait(1, PATIENCE), DeviceLost, "the device was reset");
    open().check_works();
}

#[test]
fn waits_outlive_lost_interrupts_and_interrupts_come_back() {
    let rig = open();
    let fault = inject("lost-interrupts");
    sleep_through_a_job(&rig);
    let status = rig.status().unwrap();
    assert_eq!((status.interrupts, status.late_wakeups), (0, 1));
    drop(fault);
    eventually(|| {
        sleep_through_a_job(&rig);
        rig.status().unwrap().interrupts > 1
    });
}

#[test]
fn late_and_spurious_interrupts_change_no_result_and_end_no_wait_early() {
    for fault in ["late-interrupts", "spurious-interrupts"] {
        let (rig, _fault) = (open(), inject(fault));
        beside_a_steady_client(URI, || {
            sleep_through_a_job(&rig);
            let never = rig.create_fence().unwrap();
            assert_refused(never.wait(1, 10 * MOMENT), Timeout, "packets done");
        });
        assert!(rig.status().unwrap().interrupts > 0, "{fault}");
    }
}

#[test]
fn garbage_from_the_device_upsets_neither_the_kernel_nor_the_library() {
    let fault = inject("garbage");
    let mut errors = 0;
    for _ in 0..30 {
        let rig = open();
        let (program, done) = (rig.program("lw t0, 0(zero)"), rig.create_fence().unwrap());
        for value in 1..5 {
            let brief = Duration::from_millis(5);
            let submitted = rig.queue.submit_within(
                &[],
                &[Command::dispatch(&program)],
                &[done.at(value)],
                brief,
            );
            let outcomes =
                [submitted, done.wait(value, brief), rig.queue.wait_idle(brief), rig.restart()];
            let is_garbled = |text: &String| {
                !text.contains("read of unmapped address 0x0, at pc 0x10000000 on core 0, warp 0")
            };
            errors += outcomes
                .iter()
                .filter_map(|outcome| outcome.as_ref().err())
                .map(ToString::to_string)
                .filter(is_garbled)
                .count();
        }
    }
    drop(fault);
    assert!(errors > 0);
    open().check_works();
}
