//! Buffers, placement and pinning.

use std::ptr::NonNull;

use libnpu::{BufferOptions, Command, ErrorKind::*, FaultKind, HostMemory};
use npu_tests::*;

#[test]
fn new_memory_is_zero_even_when_it_is_reused() {
    let rig = Rig::open();
    for size in [0, 1, 255, 4096, 32 << 10, (32 << 10) + 1, 3 << 20] {
        for _ in 0..2 {
            let (buffer, seen_by_device) =
                (rig.allocate(size).unwrap(), rig.buffer(&noise(size, 1)));
            assert_eq!((buffer.size(), buffer.address() % 256), (size, 0));
            rig.run(&[Command::copy(&buffer, &seen_by_device), Command::fill(&buffer, &[0xff])])
                .unwrap();
            assert!(seen_by_device.to_vec().unwrap().iter().all(|&byte| byte == 0), "{size}");
        }
    }
}

#[test]
fn many_small_buffers_do_not_overlap() {
    let rig = Rig::open();
    let buffers: Vec<_> =
        (0..3000).map(|index| rig.buffer(&noise(1 + index % 700, index as u64))).collect();
    for (index, buffer) in buffers.iter().enumerate() {
        assert_eq!(buffer.to_vec().unwrap(), noise(1 + index % 700, index as u64));
    }
}

#[test]
fn ranges_are_checked() {
    let rig = Rig::open();
    let buffer = rig.buffer(b"0123456789");
    let middle = buffer.slice(2..=5).unwrap();
    assert_eq!(
        (middle.to_vec().unwrap(), middle.address()),
        (b"2345".to_vec(), buffer.address() + 2)
    );

    assert_refused(middle.write(1, b"abcd"), InvalidArgument, "4 bytes at offset 1");
    assert_refused(buffer.read(usize::MAX, &mut [0; 2]), InvalidArgument, "buffer of 10");
    assert_refused(buffer.slice(11..), InvalidArgument, "offset 11");
    assert_refused(buffer.slice(..=usize::MAX), InvalidArgument, "do not fit");
    assert_eq!(buffer.to_vec().unwrap(), b"0123456789");
}

#[test]
fn a_chosen_address_is_taken_once_and_freed_again() {
    let rig = Rig::open();
    let at = |address, size| rig.allocate_with(size, BufferOptions::new().at(address));
    let first = at(0x5000, 0x2000).unwrap();
    assert_eq!(first.address(), 0x5000);
    assert_refused(at(0x6000, 1), AddressInUse, "0x6000");
    assert_refused(at(0x4000, 0x1001), AddressInUse, "0x4000");
    for (address, cause) in [
        (0, "page zero"),
        (0x5001, "multiple of 4096"),
        (0x7fff_f000, "below 2 GiB"),
        (!0xfff, "below 2 GiB"),
    ] {
        assert_refused(at(address, 0x2000), InvalidArgument, cause);
    }

    // The queue still holds it, but has no more use for it.
    rig.run(&[Command::fill(&first, &[1])]).unwrap();
    drop(first);
    assert_eq!(at(0x6000, 1).unwrap().to_vec().unwrap(), [0]);
}

#[test]
fn automatic_addresses_avoid_radiances_conventions_and_one_another() {
    let rig = Rig::open();
    let in_the_way = rig.allocate_with(1 << 20, BufferOptions::new().at(0x2010_0000)).unwrap();
    let mut buffers: Vec<_> = (0..8).map(|_| rig.allocate(256 << 10).unwrap()).collect();
    buffers.push(in_the_way);
    buffers.sort_by_key(|buffer| buffer.address());
    assert!(buffers[0].address() >= 0x2000_0000 && buffers[8].address() < 0x7e00_0000);
    assert!(
        buffers
            .windows(2)
            .all(|pair| pair[0].address() + (pair[0].size() as u64) < pair[1].address())
    );
}

#[test]
fn an_impossible_size_is_refused_with_the_limit() {
    let rig = Rig::open();
    let limit = rig.capabilities().limits.buffer_bytes;
    for size in [limit + 1, usize::MAX] {
        assert_refused(rig.allocate(size), Exhausted, &format!("limit of {limit}"));
    }
    assert_refused(HostMemory::new(usize::MAX), Exhausted, "out of memory");
}

#[test]
fn the_device_reads_a_read_only_buffer_but_cannot_write_it() {
    let rig = Rig::open();
    let weights = rig.allocate_with(4, BufferOptions::new().read_only()).unwrap();
    weights.write(0, &[1, 2, 3, 4]).unwrap();
    let copy = rig.allocate(4).unwrap();
    rig.run(&[Command::copy(&weights, &copy)]).unwrap();
    assert_eq!(copy.to_vec().unwrap(), [1, 2, 3, 4]);

    assert_refused(rig.run(&[Command::fill(&weights, &[0])]), InvalidArgument, "read-only");
    let program = rig.program("lw t0, 0(a0); lw t1, 0(t0); sw zero, 0(t0); fence; tmc zero");
    let outcome = rig.dispatch(&program, &[(&weights).into()]);
    let fault = outcome.err().map(|error| error.fault().unwrap().kind);
    // Without isolation only packets are checked, and a program can write any buffer.
    let expected = if rig.capabilities().isolation {
        (Some(FaultKind::ReadOnly(weights.address())), vec![1, 2, 3, 4])
    } else {
        (None, vec![0; 4])
    };
    assert_eq!((fault, weights.to_vec().unwrap()), expected);
}

fn host_memory(bytes: &[u8]) -> HostMemory {
    let mut memory = HostMemory::new(bytes.len()).unwrap();
    memory.copy_from_slice(bytes);
    memory
}

#[test]
fn pinned_memory_is_used_in_place_or_else_comes_back_whole() {
    let rig = Rig::open();
    // It takes an MMU, and a device that can reach this process's pages.
    let can_pin = rig.capabilities().isolation && !rig.uri().starts_with("radiance://rpc");
    assert_eq!(rig.capabilities().pinning, can_pin);
    let memory = host_memory(&noise(100_000, 1));
    let start = memory.as_ptr();

    let (memory, expected) = match rig.pin(memory, BufferOptions::new()) {
        Ok(pinned) => {
            assert!(rig.capabilities().pinning);
            let (earlier, later) = (rig.allocate(100_000).unwrap(), rig.buffer(&noise(100_000, 2)));
            rig.run(&[Command::copy(&pinned, &earlier), Command::copy(&later, &pinned)]).unwrap();
            assert_eq!(earlier.to_vec().unwrap(), noise(100_000, 1));

            let slice = pinned.slice(..1).unwrap();
            let pinned = pinned.release().unwrap_err();
            drop(slice);
            (pinned.release().unwrap().unwrap(), noise(100_000, 2))
        }
        Err(refused) => {
            assert_eq!((rig.capabilities().pinning, refused.error.kind()), (false, Unsupported));
            (refused.memory, noise(100_000, 1))
        }
    };
    assert_eq!((memory.as_ptr(), &memory[..]), (start, &expected[..]));
}

/// Untouched memory is the kernel's shared page of zeroes, which a pin must not settle for.
#[test]
fn the_device_sees_later_host_writes_to_untouched_memory_pinned_read_only() {
    let rig = Rig::open();
    let input =
        rig.import(HostMemory::new(9000).unwrap(), BufferOptions::new().read_only()).unwrap();
    input.write(0, &noise(9000, 5)).unwrap();
    let copy = rig.allocate(9000).unwrap();
    rig.run(&[Command::copy(&input, &copy)]).unwrap();
    assert!(copy.to_vec().unwrap() == noise(9000, 5));
}

#[test]
fn an_import_works_everywhere() {
    let rig = Rig::open();
    let options = BufferOptions::new().read_only().at(0x10_0000);
    let imported = rig.import(host_memory(&noise(5000, 3)), options).unwrap();
    assert_eq!((imported.address(), imported.is_read_only()), (0x10_0000, true));
    let copy = rig.allocate(5000).unwrap();
    rig.run(&[Command::copy(&imported, &copy)]).unwrap();
    assert_eq!(copy.to_vec().unwrap(), noise(5000, 3));

    let refused = rig.import(host_memory(b"kept"), options).unwrap_err();
    assert_eq!((refused.error.kind(), &refused.memory[..]), (AddressInUse, &b"kept"[..]));
}

#[test]
fn borrowed_memory_may_be_mapped_read_only() {
    let rig = Rig::open();
    let mut pages = memmap2::MmapMut::map_anon(64 << 10).unwrap();
    pages.copy_from_slice(&noise(64 << 10, 4));
    let pages = pages.make_read_only().unwrap();
    // SAFETY: the pages outlive the buffer, which is released below, and nothing writes them.
    let pin = |bytes: &[u8]| unsafe {
        rig.pin_borrowed(NonNull::from(bytes), BufferOptions::new().read_only())
    };

    assert_refused(pin(&pages[1..]), InvalidArgument, "whole pages");
    if !rig.capabilities().pinning {
        return assert_refused(pin(&pages), Unsupported, "cannot pin");
    }
    let (pinned, copy) = (pin(&pages).unwrap(), rig.allocate(pages.len()).unwrap());
    rig.run(&[Command::copy(&pinned, &copy)]).unwrap();
    assert_eq!(copy.to_vec().unwrap(), &pages[..]);
    assert_refused(pinned.write(0, &[1]), InvalidArgument, "read-only");
    assert!(pinned.release().unwrap().is_none());
}

#[test]
fn a_raw_pointer_sees_what_the_device_sees_after_a_sync() {
    let rig = Rig::open();
    let (source, target) = (rig.allocate(8).unwrap(), rig.allocate(8).unwrap());
    // SAFETY: the buffer is alive, aligned and idle.
    unsafe { source.as_ptr().unwrap().cast::<u64>().write(42) };
    source.sync_for_device().unwrap();
    rig.run(&[Command::copy(&source, &target)]).unwrap();
    target.sync_for_host().unwrap();
    // SAFETY: likewise.
    assert_eq!(unsafe { target.as_ptr().unwrap().cast::<u64>().read() }, 42);
}

#[test]
fn a_coherent_buffer_needs_no_sync() {
    let rig = Rig::open();
    let target = rig.allocate(8).unwrap();
    rig.run(&[Command::fill(&target, &[1])]).unwrap();
    // SAFETY: the buffer is alive, aligned and idle.
    let unsynced = unsafe { target.as_ptr().unwrap().cast::<[u8; 8]>().read() };
    if target.is_coherent() {
        assert_eq!(unsynced, [1; 8]);
    } else {
        assert!(rig.uri().starts_with("radiance://kmod"), "the emulator shares the host's caches");
    }
}

#[test]
fn objects_of_another_context_are_refused() {
    let ours = Rig::open();
    let Some(theirs) = Rig::another(ours.capabilities().limits) else { return };
    let (buffer, fence) = (theirs.allocate(1).unwrap(), theirs.create_fence().unwrap());
    let (program, commands) = (theirs.program("tmc zero"), theirs.recorder().finish().unwrap());
    for command in
        [Command::fill(&buffer, &[1]), Command::dispatch(&program), Command::call(&commands, &[])]
    {
        assert_refused(ours.run(&[command]), InvalidArgument, "another open device");
    }
    assert_refused(
        ours.queue.submit(&[], &[], &[fence.at(1)]),
        InvalidArgument,
        "another open device",
    );
    let (empty, surplus) = (ours.recorder().finish().unwrap(), ours.allocate(1).unwrap());
    assert_refused(ours.run(&[Command::call(&empty, &[&buffer])]), InvalidArgument, "another open");
    assert_refused(ours.run(&[Command::call(&empty, &[&surplus; 256])]), Exhausted, "limit of 255");
    assert_refused(ours.wait_all(&[fence.at(0)], MOMENT), InvalidArgument, "another open device");
}

#[test]
fn after_a_fork_the_childs_calls_fail_and_its_drops_do_nothing() {
    let rig = Rig::open();
    let imported = rig.import(host_memory(&[0; 10]), BufferOptions::new()).unwrap();
    let mut objects = Some((rig.create_fence().unwrap(), imported, rig));
    in_child(|| {
        let (fence, buffer, rig) = objects.take().unwrap();
        assert_refused(buffer.to_vec(), Forked, "open it again");
        assert_refused(fence.signal(1), Forked, "fork");
        assert_refused(fence.wait(1, PATIENCE), Forked, "fork");
        assert_refused(rig.allocate(1), Forked, "fork");
        assert_refused(rig.queue.submit(&[], &[], &[]), Forked, "fork");
        assert_refused(rig.queue.wait_idle(PATIENCE), Forked, "fork");
        let own = Rig::another(rig.capabilities().limits);
        drop((fence, buffer, rig));
        own.iter().for_each(Rig::check_works);
    });

    let (fence, buffer, rig) = objects.unwrap();
    buffer.write(5, &[9; 5]).unwrap();
    rig.run(&[Command::copy(&buffer.slice(5..).unwrap(), &buffer.slice(..5).unwrap())]).unwrap();
    assert_eq!((buffer.to_vec().unwrap(), fence.value().unwrap()), (vec![9; 10], 0));
}
