//! System suspend to RAM, which needs a guest with Linux 6.8 or later and `--test-threads=1`.

use libnpu::{Command, Dispatch, ErrorKind::*};
use npu_tests::guest::*;
use npu_tests::steady::Client;
use npu_tests::*;

/// Either the suspend or the periodic check finds a hung device. The last is from QEMU's firmware.
const WARNINGS: &[&str] =
    &["powering off failed", "command 0x1 failed", "Could not disable RealTimeClock"];

/// Sleeps until the clock wakes the machine.
fn suspend() {
    let suspends = field("/sys/power/suspend_stats/success", "");
    let _expected = expect(WARNINGS);
    std::fs::write("/sys/power/mem_sleep", "deep").unwrap();
    // The alarm must not ring before the machine is asleep, and a hung device takes five seconds.
    for alarm in ["0", "+10"] {
        std::fs::write("/sys/class/rtc/rtc0/wakealarm", alarm).unwrap();
    }
    std::fs::write("/sys/power/state", "mem").unwrap();
    assert_eq!(field("/sys/power/suspend_stats/success", ""), suspends + 1);
}

#[test]
fn idle_and_busy_queues_go_on_and_only_an_endless_dispatch_is_cut_off() {
    let _no_watchdog = set("/sys/module/npu/parameters/watchdog_ms", 0);
    let (idle, busy, endless) = (Client::open(URI).unwrap(), open(), open());
    idle.job(1).unwrap();

    // Each dispatch counts itself, so one that is skipped or run twice shows.
    let counter = busy.program(
        "csrr t0, mhartid; sltiu t0, t0, 1; tmc t0; lw t1, 0(a0); lw t0, 0(t1); addi t0, t0, 1; sw t0, 0(t1)
         li t0, 200000; .loop: addi t0, t0, -1; bne t0, zero, .loop; tmc zero",
    );
    let (count, counted, mut recorder) =
        (busy.allocate(4).unwrap(), busy.create_fence().unwrap(), busy.recorder());
    for _ in 0..500 {
        recorder
            .push(Command::dispatch(Dispatch::new(&counter).arguments(&[(&count).into()])))
            .unwrap();
    }
    busy.queue
        .submit(&[], &[Command::call(&recorder.finish().unwrap(), &[])], &[counted.at(1)])
        .unwrap();
    eventually(|| words(&count)[0] > 0);
    let (spin, never) = (endless.program("spin: j spin"), endless.create_fence().unwrap());
    endless.queue.submit(&[], &[Command::dispatch(&spin)], &[never.at(1)]).unwrap();
    std::thread::sleep(10 * MOMENT);
    assert!(words(&count)[0] < 500);

    suspend();
    assert_refused(
        never.wait(1, PATIENCE),
        Fault,
        "cut off by a system suspend, at pc 0x10000000 <spin>",
    );
    endless.restart().unwrap();
    endless.check_works();
    counted.wait(1, PATIENCE).unwrap();
    assert_eq!(words(&count), [500]);
    idle.job(2).unwrap();
}

#[test]
fn a_device_that_is_already_suspended_comes_back() {
    let client = Client::open(URI).unwrap();
    eventually(|| read(function().join("power/runtime_status")) == "suspended");
    suspend();
    client.job(1).unwrap();
}

#[test]
fn a_hung_device_does_not_keep_the_machine_awake() {
    let rig = open();
    let (never, _fault) = (rig.create_fence().unwrap(), inject("hung-device"));
    suspend();
    assert_refused(never.wait(1, PATIENCE), DeviceLost, "the device was reset");
    open().check_works();
}
