//! As many buffers as a context may have.

use std::time::Instant;

use memmap2::MmapMut;
use nix::errno::Errno;
use npu_tests::guest::{dma_checker, function, pinned_kib, set};
use npu_tests::raw::Node;
use uapi::init;
use uapi::ioctl::*;
use uapi::request::*;

use crate::{count, leaving_no_pins};

/// The times are for the reader: no test depends on one.
#[test]
fn a_context_holds_many_buffers_and_refuses_one_too_many() {
    // A suspended device is not told of an unmap, which would flatter the longer run.
    let _awake = set(function().join("power/control"), "on");
    // The DMA checker objects to two mappings of one page, and takes quadratic time over them. So
    // under it each buffer gets its own page, and that rules out as many as the limit allows.
    let is_checked = dma_checker().is_some();
    let few = if is_checked { 300 } else { count(300, 10_000) };
    let pages = if is_checked { 10 * few } else { 1 };
    let memory = MmapMut::map_anon(4096 * pages as usize).unwrap();
    let pin = |node: &Node, index: u64| {
        let pointer = memory.as_ptr() as u64 + 4096 * (index % pages);
        node.call(IOCTL_BUFFER_PIN, init!(BufferPin { pointer, size: 4096 }))
    };
    let cost = |buffers| {
        let (node, start) = (Node::open(), Instant::now());
        let handles: Vec<_> = (0..buffers).map(|index| pin(&node, index).unwrap().handle).collect();
        assert_eq!(pinned_kib(), 4 * buffers);
        handles.into_iter().for_each(|handle| node.destroy(handle));
        start.elapsed()
    };
    leaving_no_pins(|| {
        let (short, long) = (cost(few), cost(10 * few));
        println!(
            "making and destroying {few} buffers took {short:.1?}, and ten times as many {:.1} times that",
            long.div_duration_f64(short)
        );
        if is_checked {
            return;
        }

        let node = Node::open();
        let limit = node.call(IOCTL_INFO, Info::default()).unwrap().max_buffers;
        (1..limit).for_each(|_| _ = pin(&node, 0).unwrap());
        let last = pin(&node, 0).unwrap();
        assert_eq!(pin(&node, 0), Err(Errno::ENOBUFS));
        node.destroy(last.handle);
        pin(&node, 0).unwrap();
    });
}
