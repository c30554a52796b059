//! A user who takes all that it can leaves some for the next.

use libnpu::{BufferOptions, Device, ErrorKind::*, HostMemory};
use npu_tests::guest::*;
use npu_tests::raw::Node;
use npu_tests::*;
use uapi::init;
use uapi::ioctl::*;
use uapi::request::*;

const PIECE: usize = 4 << 20;

fn quotas(node: &Node) -> Quotas {
    node.call(IOCTL_QUOTAS, Quotas::default()).unwrap()
}

#[test]
fn memory_without_end_is_refused_with_the_limit() {
    let _small = set("/sys/module/npu/parameters/memory_percent_per_user", 10);
    let greedy = hold_as(1000, || {
        let (rigs, mut all) = ([open(), open()], Vec::new());
        let refusal =
            rigs.iter().cycle().find_map(|rig| rig.allocate(PIECE).map(|it| all.push(it)).err());
        let Quota { used, limit, .. } = quotas(&Node::open()).memory;
        assert_refused::<()>(Err(refusal.unwrap()), Exhausted, &format!("its limit is {limit}"));
        let tenth = (field("/proc/meminfo", "MemTotal:") << 10) / 10;
        assert!(
            limit.abs_diff(tenth) < 1 << 20 && limit - used < 2 * PIECE as u64,
            "{used} {limit}"
        );
        let pin = rigs[0].pin(HostMemory::new(2 * PIECE).unwrap(), BufferOptions::new());
        assert_refused(pin.map_err(Into::into), Exhausted, "memory_percent_per_user");
        (rigs, all)
    });
    selftest_as(1001);
    drop(greedy);
}

#[test]
fn a_buffer_is_charged_until_its_last_page_is_unmapped() {
    as_user(1000, || {
        let node = Node::open();
        for flags in [0, BUFFER_COHERENT] {
            let buffer = node.create(PIECE as u64, flags);
            let (page, used) =
                (node.map(buffer.mmap_offset, 4096).unwrap(), quotas(&node).memory.used);
            node.destroy(buffer.handle);
            assert_eq!(quotas(&node).memory.used, used);
            drop(page);
            assert_eq!(quotas(&node).memory.used, used - PIECE as u64);
        }
        let before = quotas(&node).memory.used;
        let everything = init!(BufferCreate { size: 1500 << 20 });
        assert_eq!(node.refusal(IOCTL_BUFFER_CREATE, everything), Some(nix::errno::Errno::EDQUOT));
        assert_eq!(quotas(&node).memory.used, before);
    });
    as_user(1000, || assert_eq!(quotas(&Node::open()).memory.used, 0));
}

#[test]
fn what_a_buffer_keeps_from_being_freed_is_charged_with_it() {
    const HUGE: usize = 2 << 20;
    as_user(1000, || {
        let (rig, node) = (open(), Node::open());
        let used = || quotas(&node).memory.used as usize;
        node.create(4096, 0);
        let before = used();
        node.create(33 * 4096, BUFFER_COHERENT);
        assert_eq!(used() - before, 64 * 4096);

        let mut memory = memmap2::MmapMut::map_anon(2 * HUGE).unwrap();
        // A kernel that has no huge pages refuses the advice, and the pin then keeps one small page.
        let kept = if memory.advise(memmap2::Advice::HugePage).is_ok() { HUGE } else { 4096 };
        memory.fill(1);
        let (start, before) = (memory.as_ptr().align_offset(HUGE), used());
        // SAFETY: nothing else uses the memory, which outlives the buffer.
        let pin = unsafe {
            rig.pin_borrowed((&mut memory[start..][..4096]).into(), BufferOptions::new())
        };
        assert!(pin.is_ok() && used() - before >= kept, "{}", used() - before);
    });
}

#[test]
fn pins_count_across_the_processes_of_a_user() {
    let pin = |rig: &Rig| rig.pin(HostMemory::new(6 << 20).unwrap(), BufferOptions::new());
    let first = hold_as(1000, || pin(&open()).unwrap());
    as_user(1000, || assert_refused(pin(&open()).map_err(Into::into), Exhausted, "allows 8388608"));
    as_user(1001, || drop(pin(&open()).unwrap()));
    drop(first);
    as_user(1000, || drop(pin(&open()).unwrap()));
}

#[test]
fn each_user_takes_half_of_the_contexts_that_are_left() {
    let greedy = [(1000, 32), (1001, 16), (1002, 8)].map(|(user, share)| {
        hold_as(user, move || {
            let all = Vec::from_iter((0..share).map(|_| Node::open()));
            assert_refused(Device::open(URI), Exhausted, "its share of the contexts");
            all
        })
    });
    selftest_as(1003);
    drop(greedy);
}
