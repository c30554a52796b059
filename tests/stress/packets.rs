//! Random contents of a ring.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use memmap2::MmapRaw;
use npu_tests::guest::*;
use npu_tests::raw::Node;
use npu_tests::steady::beside_a_steady_client;
use npu_tests::*;
use uapi::hw::*;
use uapi::init;
use uapi::ioctl::*;
use uapi::packet::*;
use uapi::request::*;

use crate::count;

const ENTRIES: u32 = 64;
const BATCH: u64 = 32;
const DATA_BYTES: u64 = 16 << 10;

/// A buffer as words that the device may change at any time.
struct Words(MmapRaw, BufferCreate);

impl Words {
    fn new(node: &Node, size: u64, flags: u32) -> Self {
        let buffer = node.create(size, BUFFER_COHERENT | flags);
        Self(node.map(buffer.mmap_offset, size as usize).unwrap().into(), buffer)
    }

    fn at(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + 8 <= self.0.len() && offset.is_multiple_of(8));
        // SAFETY: it is aligned and within the mapping, and only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    fn write(&self, offset: usize, words: &[u64]) {
        words
            .iter()
            .enumerate()
            .for_each(|(index, &word)| self.at(offset + 8 * index).store(word, SeqCst));
    }
}

/// Mostly a packet that runs. `constant` holds a program, and then packets to call.
fn packet(random: &mut Random, data: u64, constant: u64) -> [u64; 8] {
    let header = |opcode: u16, count: u64| u64::from(opcode) | count << 32;
    let (low, high) = (data + random.below(4096), data + 8192 + random.below(4096));
    let (fence, size, any) = (data + 32 * random.below(8), random.below(4096), random.word());
    let fields: &[u64] = &match random.below(12) {
        0 => [header(OP_NOP, 0), 0, 0, 0],
        1 => [header(OP_COPY, 0), high, low, size],
        2 => [header(OP_FILL, 0), low, any >> 1 & 0x7f7f_7f7f_7f7f_7f7f, size],
        3 => [header(OP_WRITE, 1 + size % 8), high, any & 0xff, 0],
        4 => [header(OP_WRITE_ADDRESSES, 1), high & !3, low, 0],
        5 => [header(OP_DISPATCH, 0), constant, low, any & 1 | 5 << 32],
        6 => [header(OP_SIGNAL, 0), fence, any >> 1, 0],
        7 => [header(OP_WAIT, 0), constant + 2048, 0, 0],
        8 => [header(OP_TIMESTAMP, 0), high & !7, 0, 0],
        9 => [header(OP_SAMPLE, 0), high & !7, 0, 0],
        10 => [header(OP_LAUNCH, any & 3), constant | high << 32, fence << 32, any >> 1],
        _ => [header(OP_CALL, size % 4), constant + 64, data, 2],
    };
    let mut packet = std::array::from_fn(|index| fields.get(index).copied().unwrap_or(0));
    packet[0] |= (any >> 8 & 1) << 16;
    let word = random.below(5) as usize;
    match random.below(200) {
        0 => packet[word] ^= 1 << random.below(64),
        1 => {
            packet[word] =
                [constant, 0, ADDRESS_SPACE_SIZE - 1, u64::MAX, low + 1][random.below(5) as usize]
        }
        2 => packet = packet.map(|_| random.word()),
        _ => {}
    }
    packet
}

#[test]
fn random_packets_fault_or_run_and_write_only_what_they_may() {
    let (node, mut random) = (Node::open(), Random::new(1));
    let (data, constant) =
        (Words::new(&node, DATA_BYTES, 0), Words::new(&node, 4096, BUFFER_READ_ONLY));
    let end = muon::assemble("tmc zero").unwrap().segments[0].words().next().unwrap().1;
    constant.write(0, &[end]);
    for index in 1..4 {
        constant.write(64 * index, &[OP_FILL.into(), data.1.address + 12288, 7, 100]);
    }
    let snapshot =
        || (0..4096).step_by(8).map(|offset| constant.at(offset).load(SeqCst)).collect::<Vec<_>>();
    let (before, doorbell) = (snapshot(), MmapRaw::from(node.map(MMAP_DOORBELL, 4096).unwrap()));

    let (mut decoded, mut kinds) = (0, BTreeSet::new());
    let ring = Words::new(&node, 8192, BUFFER_CONTROL);
    let start_queue = || {
        node.call(
            IOCTL_QUEUE_CREATE,
            init!(QueueCreate { handle: ring.1.handle, entries: ENTRIES }),
        )
        .unwrap()
    };
    let [head, sleep, failure, tail] = [
        offset_of!(Ring, head),
        offset_of!(Ring, sleep),
        offset_of!(Ring, failure),
        offset_of!(Ring, tail),
    ]
    .map(|field| ring.at(field));
    start_queue();
    let jobs = beside_a_steady_client(URI, || {
        while decoded < count(20_000, 1_000_000) {
            let (first, start) = (tail.load(SeqCst), Instant::now());
            for index in first..first + BATCH {
                ring.write(
                    packet_offset(index, ENTRIES) as usize,
                    &packet(&mut random, data.1.address, constant.1.address),
                );
            }
            tail.store(first + BATCH, SeqCst);
            if sleep.load(SeqCst) % 2 == 1 {
                // SAFETY: the window is mapped, and the device takes any value.
                unsafe { doorbell.as_mut_ptr().cast::<u32>().write_volatile(0) };
            }
            while head.load(SeqCst) != first + BATCH {
                std::thread::yield_now();
                // It may wait for a value that never comes.
                if start.elapsed() > 10 * MOMENT {
                    node.call(IOCTL_QUEUE_DESTROY, QueueDestroy::default()).unwrap();
                    assert_eq!(head.load(SeqCst), first + BATCH);
                    start_queue();
                }
            }
            // What follows a fault is skipped, and where it was is not always known.
            if failure.load(SeqCst) == 0 && start.elapsed() <= 10 * MOMENT {
                decoded += BATCH;
            } else {
                kinds.insert(
                    node.call(IOCTL_CONTEXT_STATUS, ContextStatus::default()).unwrap().fault.kind,
                );
                node.call(IOCTL_CONTEXT_RESTART, Action::default()).unwrap();
            }
        }
    });
    println!(
        "{decoded} random packets ran, with faults of the kinds {kinds:?}, beside {jobs} right results"
    );
    assert!(snapshot() == before);
    assert!(kinds.is_superset(&[FAULT_WRITE, FAULT_READ_ONLY, FAULT_PACKET].into()), "{kinds:?}");
}
