//! The rules of `npu_ioctl.h`.

use memmap2::{MmapMut, MmapOptions};
use nix::errno::Errno::{self, *};
use uapi::init;
use uapi::ioctl::*;
use uapi::request::*;

use npu_tests::guest;
use npu_tests::raw::*;

#[test]
fn structs_may_grow_but_not_shrink() {
    let node = Node::open();
    let longer = node.call(resized(IOCTL_INFO, 256), [0xff_u8; 256]).unwrap();
    assert_eq!(longer[..4], ABI_MAJOR.to_le_bytes());
    assert!(longer[size_of::<Info>()..].iter().all(|&byte| byte == 0));

    let notify = resized(IOCTL_FENCE_NOTIFY, 16);
    assert_eq!(node.refusal(notify, [0_u64, 0]), None);
    assert_eq!(node.refusal(notify | 3 << 30, [0_u64, 0]), None);
    assert_eq!(node.refusal(notify, [0_u64, 1]), Some(E2BIG));
    assert_eq!(node.refusal(resized(IOCTL_FENCE_NOTIFY, 4), 0_u32), Some(EINVAL));
}

#[test]
fn unknown_calls_and_bad_pointers_are_refused() {
    let node = Node::open();
    for request in [IOCTL_CONTEXT_RESTART + 1, IOCTL_INFO ^ 1 << 8, IOCTL_INFO ^ 3 << 30] {
        assert_eq!(node.refusal(request, [0_u8; 256]), Some(ENOTTY));
    }
    for request in [IOCTL_INFO, IOCTL_BUFFER_CREATE, IOCTL_FENCE_WAIT] {
        assert_eq!(node.call_at(request, std::ptr::null_mut()), Err(EFAULT));
    }
}

#[test]
fn buffer_arguments_are_checked() {
    let node = Node::open();
    let create = |size, address, flags, reserved| {
        node.refusal(IOCTL_BUFFER_CREATE, init!(BufferCreate { size, address, flags, reserved }))
    };
    assert_eq!(create(4096, 0x7fff_f000, BUFFER_FIXED, 0), None);
    assert_eq!(create(4096, 0x7fff_f000, BUFFER_FIXED, 0), Some(EEXIST));
    assert_eq!(create(0, 0, 0, 0), Some(EINVAL));
    assert_eq!(create(4097, 0, 0, 0), Some(EINVAL));
    assert_eq!(create(4096, 0, 16, 0), Some(EINVAL));
    assert_eq!(create(4096, 0, 0, 1), Some(EINVAL));
    assert_eq!(create(4096, 0x5000, 0, 0), Some(EINVAL));
    assert_eq!(create(4096, 0, BUFFER_FIXED, 0), Some(EINVAL));
    assert_eq!(create(8192, 0x7fff_f000, BUFFER_FIXED, 0), Some(EINVAL));
    assert_eq!(create(1 << 40, 0, 0, 0), Some(ENOSPC));
    assert_eq!(create(8 << 20, 0, BUFFER_COHERENT, 0), Some(EDQUOT));

    let handle = node.create(8192, 0).handle;
    let sync = |handle, direction, offset, size| {
        node.refusal(IOCTL_BUFFER_SYNC, init!(BufferSync { handle, direction, offset, size }))
    };
    assert_eq!(sync(handle, SYNC_FOR_HOST, 8191, 1), None);
    assert_eq!(sync(handle, 3, 0, 1), Some(EINVAL));
    assert_eq!(sync(handle, SYNC_FOR_DEVICE, 8191, 2), Some(EINVAL));
    assert_eq!(sync(handle, SYNC_FOR_DEVICE, 1, u64::MAX), Some(EINVAL));
    assert_eq!(sync(handle + 1, SYNC_FOR_HOST, 0, 1), Some(ENOENT));

    let destroy = |node: &Node| node.refusal(IOCTL_BUFFER_DESTROY, init!(BufferDestroy { handle }));
    assert_eq!(
        [destroy(&Node::open()), destroy(&node), destroy(&node)],
        [Some(ENOENT), None, Some(ENOENT)]
    );
}

#[test]
fn coherent_memory_is_rationed_until_it_is_unmapped() {
    let node = Node::open();
    let buffers: Vec<_> = (0..64).map(|_| node.create(1 << 20, BUFFER_COHERENT)).collect();
    let one_more = || {
        node.refusal(
            IOCTL_BUFFER_CREATE,
            init!(BufferCreate { size: 4096, flags: BUFFER_COHERENT }),
        )
    };
    assert_eq!(one_more(), Some(EDQUOT));

    let mut mapping = node.map(buffers[0].mmap_offset, 1 << 20).unwrap();
    mapping[77] = 1;
    node.call(IOCTL_BUFFER_DESTROY, init!(BufferDestroy { handle: buffers[0].handle })).unwrap();
    assert_eq!((one_more(), mapping[77]), (Some(EDQUOT), 1));
    drop(mapping);
    assert_eq!(one_more(), None);
}

#[test]
fn a_failed_pin_leaves_nothing_pinned() {
    let node = Node::open();
    let pin = |pointer: *const u8, size, flags| {
        node.refusal(IOCTL_BUFFER_PIN, init!(BufferPin { pointer: pointer as u64, size, flags }))
    };
    let pages = MmapMut::map_anon(8192).unwrap();
    // SAFETY: the page is ours, and is not touched again.
    let changed =
        unsafe { libc::mprotect(pages[4096..].as_ptr() as *mut _, 4096, libc::PROT_READ) };
    assert_eq!(changed, 0);

    assert_eq!(pin(pages.as_ptr(), 8192, 0), Some(EFAULT));
    assert_eq!(pin(std::ptr::null(), 4096, 0), Some(EFAULT));
    assert_eq!(pin(pages[1..].as_ptr(), 4096, 0), Some(EINVAL));
    assert_eq!(pin(pages.as_ptr(), 4096, BUFFER_COHERENT), Some(EINVAL));
    assert_eq!(guest::pinned_kib(), 0);
    assert_eq!(pin(pages.as_ptr(), 8192, BUFFER_READ_ONLY), None);
    assert_eq!(guest::pinned_kib(), 8);
    drop(node);
    assert_eq!(guest::pinned_kib(), 0);
}

#[test]
fn queue_arguments_are_checked() {
    let node = Node::open();
    let create =
        |handle, entries| node.call(IOCTL_QUEUE_CREATE, init!(QueueCreate { handle, entries }));
    let ring = node.create(4096, BUFFER_COHERENT).handle;
    for entries in [0, 8, 24, 64, 1 << 26] {
        assert_eq!(create(ring, entries), Err(EINVAL), "{entries}");
    }
    for flags in [0, BUFFER_COHERENT | BUFFER_READ_ONLY] {
        assert_eq!(create(node.create(4096, flags).handle, 16), Err(EINVAL));
    }
    assert_eq!(create(999, 16), Err(ENOENT));

    let queue = create(ring, 32).unwrap().queue;
    assert_eq!(create(ring, 32), Err(EBUSY));
    let free_ring = || node.refusal(IOCTL_BUFFER_DESTROY, init!(BufferDestroy { handle: ring }));
    let destroy = |queue| node.refusal(IOCTL_QUEUE_DESTROY, init!(QueueDestroy { queue }));
    assert_eq!(free_ring(), Some(EBUSY));
    assert_eq!(
        [destroy(u32::MAX), destroy(queue), destroy(queue)],
        [Some(ENOENT), None, Some(ENOENT)]
    );
    assert_eq!(free_ring(), None);
}

#[test]
fn wait_arguments_are_checked() {
    let node = Node::open();
    let (coherent, cached) =
        (node.create(4096, BUFFER_COHERENT).handle, node.create(4096, 0).handle);
    let wait = |handle, offset, change: fn(&mut FenceWait)| {
        let point = init!(Point { handle, offset });
        let mut request = wait_for(&point, 0);
        change(&mut request);
        node.refusal(IOCTL_FENCE_WAIT, request)
    };
    assert_eq!(wait(coherent, 4064, |_| {}), None);
    assert_eq!(wait(coherent, 4096, |_| {}), Some(EINVAL));
    assert_eq!(wait(coherent, 8, |_| {}), Some(EINVAL));
    assert_eq!(wait(cached, 0, |_| {}), Some(EINVAL));
    assert_eq!(wait(999, 0, |_| {}), Some(ENOENT));
    assert_eq!(wait(coherent, 0, |request| request.flags = 2), Some(EINVAL));
    assert_eq!(wait(coherent, 0, |request| request.count = 0), Some(EINVAL));
    assert_eq!(wait(coherent, 0, |request| request.count = 257), Some(EINVAL));
    assert_eq!(wait(coherent, 0, |request| request.points = 8), Some(EFAULT));
    assert_eq!(wait(coherent, 0, |request| request.deadline_ns = u64::MAX), Some(EINVAL));
}

#[test]
fn mappings_of_the_doorbell_are_rationed() {
    let node = Node::open();
    let mut mappings: Vec<_> = (0..64).map(|_| node.map(MMAP_DOORBELL, 4096).unwrap()).collect();
    assert_eq!(node.map(MMAP_DOORBELL, 4096).err(), Some(Errno::EDQUOT));
    mappings.pop();
    node.map(MMAP_DOORBELL, 4096).unwrap();
}

#[test]
fn mappings_are_checked() {
    let node = Node::open();
    let buffer = node.create(8192, 0);
    let refusal = |offset, size| node.map(offset, size).err();
    assert_eq!(refusal(buffer.mmap_offset, 8192), None);
    assert_eq!(refusal(buffer.mmap_offset, 8193), Some(EINVAL));
    assert_eq!(refusal(buffer.mmap_offset + 4096, 4096), Some(EINVAL));
    assert_eq!(refusal(MMAP_DOORBELL, 0x1_1000), Some(EINVAL));
    assert_eq!(refusal(MMAP_REGISTERS, 4096), Some(EACCES));
    // SAFETY: it must fail.
    let private =
        unsafe { MmapOptions::new().offset(buffer.mmap_offset).len(4096).map_copy(&node.0) };
    assert_eq!(private.map_err(errno).err(), Some(EINVAL));

    let registers =
        MmapOptions::new().offset(MMAP_REGISTERS).len(4096).map_raw_read_only(&node.0).unwrap();
    // SAFETY: the first register is mapped, and the protection must stay as it is.
    let (identity, upgraded) = unsafe {
        let start = registers.as_mut_ptr();
        (start.cast::<u32>().read_volatile(), libc::mprotect(start.cast(), 4096, libc::PROT_WRITE))
    };
    assert_eq!((identity, Errno::result(upgraded)), (uapi::hw::IDENTITY, Err(EACCES)));
}
