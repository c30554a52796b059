//! The platform front end, in a guest with `--bus platform --devices 2`. Only the first device has a
//! clock and a reset line.

use std::fs;

use libnpu::{BufferOptions, Device, ErrorKind::*, HostMemory};
use npu_tests::guest::*;
use npu_tests::steady::Client;
use npu_tests::*;

fn clock_users() -> String {
    read("/sys/kernel/debug/clk/npu-clock/clk_enable_count")
}

#[test]
fn the_clock_runs_only_while_the_device_is_awake() {
    let (client, rig) = (Client::open(URI).unwrap(), open());
    let _quick = set(function().join("power/autosuspend_delay_ms"), 50);
    for seed in 0..3 {
        eventually(|| rig.status().unwrap().suspended && clock_users() == "0");
        let _awake = set(function().join("power/control"), "on");
        client.job(seed).unwrap();
        assert_eq!(clock_users(), "1");
    }
    eventually(|| clock_users() == "0");
    client.job(3).unwrap();
}

#[test]
fn an_unbind_ends_waits_and_stops_the_clock_whether_it_was_awake_or_not() {
    for control in ["on", "auto"] {
        let rig = open();
        let (never, kept) = (rig.create_fence().unwrap(), rig.buffer(b"kept"));
        fs::write(function().join("power/control"), control).unwrap();
        eventually(|| rig.status().unwrap().suspended == (control == "auto"));

        let unbound = Removal::Unbind.start();
        assert_refused(never.wait(1, PATIENCE), DeviceLost, "gone");
        assert_eq!((kept.to_vec().unwrap(), clock_users()), (b"kept".to_vec(), "0".into()));
        drop(unbound);
        let rig = open();
        rig.check_works();
        eventually(|| rig.status().unwrap().suspended);
    }
}

/// Kills a device that has a page pinned, and says whether the page came back.
fn page_returns_from_dead_device(index: u32) -> bool {
    let uri = format!("radiance://kmod/{index}");
    let node = fs::canonicalize(format!("/sys/class/npu/npu{index}/device")).unwrap();
    fs::write(node.join("power/control"), "on").unwrap();
    let (rig, before) = (Rig::on(Device::open(&uri).unwrap()), pinned_kib());
    let pinned = rig.pin(HostMemory::new(1).unwrap(), BufferOptions::new()).unwrap();

    let never = rig.create_fence().unwrap();
    host_of(index, "inject dead-device");
    assert_refused(never.wait(1, PATIENCE), DeviceLost, "gone");
    let has_returned = match pinned.release() {
        Ok(memory) => memory.is_some(),
        Err(kept) => {
            assert_refused(kept.release().unwrap_err().to_vec(), DeviceLost, "never reuse it");
            false
        }
    };
    drop((never, rig));
    assert_eq!(pinned_kib() == before, has_returned);
    has_returned
}

#[test]
fn a_dead_device_is_stopped_by_its_reset_line_and_works_again_after_a_rebind() {
    let _expected = expect(&["command 0x1 failed", "reset failed"]);
    assert!(page_returns_from_dead_device(0));
    drop(Removal::Unbind.start());
    open().check_works();
}

#[test]
fn memory_of_a_dead_device_with_no_reset_line_is_never_reused() {
    let _expected = expect(&["command 0x1 failed", "reset failed", "cannot be stopped"]);
    assert!(!page_returns_from_dead_device(1));
}
