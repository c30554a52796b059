//! Who is charged for what, and what happens at each limit.

use std::fs;

use libnpu::{BufferOptions, Device, ErrorKind::*, HostMemory, QueueOptions};
use nix::sys::resource::{Resource, setrlimit};
use npu_tests::guest::*;
use npu_tests::raw::Node;
use npu_tests::*;
use uapi::ioctl::BUFFER_COHERENT;

#[test]
fn an_ordinary_user_runs_jobs_but_has_no_registers_and_limited_pins() {
    for limit in [64 << 10, 8 << 20] {
        as_user(1000, || {
            setrlimit(Resource::RLIMIT_MEMLOCK, limit as u64, limit as u64).unwrap();
            let rig = open();
            assert_eq!(rig.lanes("li a0, 5"), [5; 16]);
            assert_refused(rig.read_register(0), PermissionDenied, "CAP_SYS_RAWIO");

            let memory = |size| HostMemory::new(size).unwrap();
            let within = rig.pin(memory(limit - 16384), BufferOptions::new()).unwrap();
            let beyond = rig.pin(memory(32768), BufferOptions::new()).map_err(Into::into);
            assert_refused(
                beyond,
                Exhausted,
                &format!("cannot pin 32768 bytes: RLIMIT_MEMLOCK allows {limit}"),
            );
            let _copied = rig.import(memory(32768), BufferOptions::new()).unwrap();
            assert_eq!(pinned_kib() << 10, within.size() as u64);
            drop(within);
            assert_eq!(pinned_kib(), 0);
        });
    }
}

#[test]
fn one_user_cannot_take_every_context() {
    let _few = set("/sys/module/npu/parameters/contexts_per_user", 2);
    let _roots = [open(), open(), open()];
    as_user(1000, || {
        let mut open = vec![open(), open()];
        assert_refused(Device::open(URI), Exhausted, "at most 2, the limit");
        open.pop();
        Device::open(URI).unwrap();
    });
}

#[test]
fn the_drivers_memory_is_charged_to_the_cgroup() {
    const GROUP: &str = "/sys/fs/cgroup/test";
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    fs::create_dir(GROUP).unwrap();
    let _remove = Finally(|| fs::remove_dir(GROUP).unwrap());
    in_child(|| {
        fs::write(format!("{GROUP}/cgroup.procs"), "0").unwrap();
        let (node, charged) = (Node::open(), || field(format!("{GROUP}/memory.current"), "") >> 20);
        for flags in [0, BUFFER_COHERENT] {
            let before = charged();
            let buffers = [(); 16].map(|()| node.create(1 << 20, flags));
            assert!(charged() >= before + 15, "flags {flags}");
            buffers.iter().for_each(|buffer| node.destroy(buffer.handle));
            assert!(charged() <= before + 2, "flags {flags}");
        }
        let rig = open();
        fs::write(format!("{GROUP}/memory.max"), "32M").unwrap();
        assert_refused(rig.allocate(64 << 20), Exhausted, "cgroup is out of memory");
        rig.check_works();
    });
}

#[test]
fn each_limit_of_a_context_is_named() {
    let rig = open();
    assert_refused(rig.allocate(2 << 30), Exhausted, "limit of 1577050112");
    let _wall = rig.allocate_with(4096, BufferOptions::new().at(0x5000_0000)).unwrap();
    let mapping = HostMemory::new(4096).unwrap();
    assert_refused(
        rig.pin(mapping, BufferOptions::new().at(0x5000_0000)).map_err(Into::into),
        AddressInUse,
        "0x50000000",
    );
    let queues: Vec<_> = (1..8).map(|_| rig.create_queue().unwrap()).collect();
    assert_refused(rig.create_queue(), Exhausted, "limit of 8 queues");
    drop(queues);
    assert_refused(
        rig.create_queue_with(QueueOptions::new().packets(1 << 20)),
        Exhausted,
        "limit of 32768",
    );
}

#[test]
fn more_threads_than_may_sleep_can_still_wait() {
    let rig = open();
    let fence = rig.create_fence().unwrap();
    std::thread::scope(|scope| {
        let wait = || {
            std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(scope, || fence.wait(1, PATIENCE))
                .unwrap()
        };
        let waiters: Vec<_> = (0..rig.capabilities().limits.watches + 4).map(|_| wait()).collect();
        std::thread::sleep(10 * MOMENT);
        fence.signal(1).unwrap();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    });
}

#[test]
fn ten_thousand_buffers_need_no_descriptors() {
    in_child(|| {
        setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
        let rig = open();
        // Read-only buffers share no pages, so each is one to the kernel.
        let buffers: Vec<_> = (0..10_000)
            .map(|_| rig.allocate_with(4096, BufferOptions::new().read_only()).unwrap())
            .collect();
        let (last, copy) = (buffers.last().unwrap(), rig.allocate(4096).unwrap());
        last.write(0, &noise(4096, 1)).unwrap();
        rig.run(&[libnpu::Command::copy(last, &copy)]).unwrap();
        assert!(copy.to_vec().unwrap() == noise(4096, 1));
        // Closing the file frees them all at once.
        std::mem::forget(buffers);
    });
}
