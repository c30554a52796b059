//! As many buffers as a context may have.

use std::time::Instant;

use memmap2::MmapMut;
use nix::errno::Errno;
use npu_tests::guest::{function, set};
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
    let page = MmapMut::map_anon(4096).unwrap();
    let pin = |node: &Node| {
        node.call(IOCTL_BUFFER_PIN, init!(BufferPin { pointer: page.as_ptr() as u64, size: 4096 }))
    };
    let cost = |buffers| {
        let (node, start) = (Node::open(), Instant::now());
        let handles: Vec<_> = (0..buffers).map(|_| pin(&node).unwrap().handle).collect();
        handles.into_iter().for_each(|handle| node.destroy(handle));
        start.elapsed()
    };
    leaving_no_pins(|| {
        let few = count(300, 10_000);
        let (short, long) = (cost(few), cost(10 * few));
        println!(
            "making and destroying {few} buffers took {short:.1?}, and ten times as many {:.1} times that",
            long.div_duration_f64(short)
        );

        let node = Node::open();
        let limit = node.call(IOCTL_INFO, Info::default()).unwrap().max_buffers;
        (1..limit).for_each(|_| _ = pin(&node).unwrap());
        let last = pin(&node).unwrap();
        assert_eq!(pin(&node), Err(Errno::ENOBUFS));
        node.destroy(last.handle);
        pin(&node).unwrap();
    });
}
