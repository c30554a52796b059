//! Owners that fork, and devices that go away.

use libnpu::{BufferOptions, Command, ErrorKind::*, HostMemory};
use nix::errno::Errno;
use npu_tests::guest::Removal;
use npu_tests::*;
use uapi::ioctl::*;
use uapi::request::*;

use npu_tests::raw::Node;

#[test]
fn an_inherited_file_is_of_no_use() {
    let node = Node::open();
    let buffer = node.create(4096, 0);
    let mapping = node.map(buffer.mmap_offset, 4096).unwrap();
    in_child(|| {
        assert_eq!(node.refusal(IOCTL_INFO, Info::default()), Some(Errno::EPERM));
        assert_eq!(node.map(buffer.mmap_offset, 4096).err(), Some(Errno::EPERM));
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("/dev/npu"));
    });
    assert_eq!((node.refusal(IOCTL_INFO, Info::default()), mapping[0]), (None, 0));
}

#[test]
fn a_removal_ends_waits_keeps_memory_readable_and_lets_the_device_come_back() {
    [Removal::Unbind, Removal::Unplug, Removal::Surprise].into_iter().for_each(remove_in_use);
}

#[test]
fn a_suspended_device_can_be_removed_too() {
    for removal in [Removal::Unbind, Removal::Unplug, Removal::Surprise] {
        let rig = guest::open();
        let buffer = rig.allocate(8).unwrap();
        std::fs::write(guest::function().join("power/autosuspend_delay_ms"), "20").unwrap();
        eventually(|| rig.status().unwrap().suspended);
        let gone = removal.start();
        rig.queue.submit(&[], &[Command::fill(&buffer, &[1])], &[]).unwrap();
        assert_refused(rig.queue.wait_idle(PATIENCE), DeviceLost, "gone");
        drop(gone);
        guest::open().check_works();
    }
}

fn remove_in_use(removal: Removal) {
    // On a slow guest the removal can outlast the watchdog, which would end the dispatch first.
    let _watchdog = guest::set("/sys/module/npu/parameters/watchdog_ms", 0);
    let (_memory, shared) = guest::dma_buf(4096);
    let rig = guest::open();
    let (data, pinned) = (
        rig.buffer(&noise(1 << 20, 1)),
        rig.pin(HostMemory::new(8192).unwrap(), BufferOptions::new()).unwrap(),
    );
    let (reached, pending) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    let imported = rig.import_dma_buf(&shared, BufferOptions::new()).unwrap();
    let program = rig.program(".spin: j .spin");
    rig.queue.submit(&[], &[Command::fill(&pinned, &[7])], &[reached.at(5)]).unwrap();
    rig.queue.submit(&[], &[Command::dispatch(&program)], &[pending.at(1)]).unwrap();
    reached.wait(5, PATIENCE).unwrap();
    let (watch, sleeping) = (rig.watch_all(&[pending.at(1)]).unwrap(), rig.create_queue().unwrap());

    let gone = std::thread::scope(|scope| {
        let waiter = scope.spawn(|| pending.wait(1, PATIENCE));
        std::thread::sleep(MOMENT);
        let gone = removal.start();
        assert_refused(waiter.join().unwrap(), DeviceLost, "the device is gone");
        gone
    });

    assert!(is_readable(&watch, PATIENCE));
    assert_refused(watch.is_reached(), DeviceLost, "gone");
    eventually(|| pending.wait(1, std::time::Duration::ZERO).unwrap_err().kind() == DeviceLost);
    assert_refused(rig.allocate(1 << 20), DeviceLost, "gone");
    // This rings a doorbell that is no longer there.
    sleeping.submit(&[], &[], &[pending.at(2)]).unwrap();
    assert_refused(sleeping.wait_idle(PATIENCE), DeviceLost, "gone");

    drop(gone);
    assert_eq!((reached.value().unwrap(), guest::pinned_kib()), (5, 0));
    assert!(imported.to_vec().unwrap() == [0; 4096]);
    // With no device to sync it, a buffer could only give stale bytes.
    match data.to_vec() {
        refused if !data.is_coherent() => assert_refused(refused, DeviceLost, "gone"),
        bytes => assert!(bytes.unwrap() == noise(1 << 20, 1)),
    }
    let fresh = guest::open();
    fresh.check_works();
    drop((watch, sleeping, program, data, imported, reached, pending, rig));
    assert_eq!(pinned.release().unwrap().unwrap()[..], [7; 8192]);
    fresh.check_works();
}
