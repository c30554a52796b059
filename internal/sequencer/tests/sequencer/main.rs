//! The rules of `docs/device.md` that need exact control of time and of interleaving.

mod bench;
mod launches;
mod power;
mod turns;
mod watches;

use std::mem::offset_of;

use bench::*;
use npu_sequencer::{Activity, Memory, Source, TRANSFER_CHUNK};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uapi::hw::*;
use uapi::init;
use uapi::packet::*;
use zerocopy::IntoBytes;

const SLEEP: u64 = offset_of!(Ring, sleep) as u64;
const TAIL: u64 = offset_of!(Ring, tail) as u64;
const HOST: u64 = offset_of!(Fence, host) as u64;
const WAKE_AT: u64 = offset_of!(Fence, wake_at) as u64;
const FIRST_FAULT: u64 = failed_value(FENCE_CAUSE_FAULT, 1);

#[test]
fn a_queue_needs_a_doorbell_only_once_it_has_flagged_sleep() {
    let mut bench = Bench::new();
    assert_eq!(bench.step(), Activity::Polling);
    bench.enqueue(0, 0, &[signal(FENCE, 1)]);
    bench.settle();
    assert_eq!((bench.word(0, FENCE), bench.word(0, SLEEP)), (1, 1));

    bench.enqueue(0, 0, &[signal(FENCE, 2)]);
    assert_eq!(bench.step(), Activity::Asleep);
    bench.sequencer.doorbell(&mut bench.hw, 0, 0);
    bench.settle();
    assert_eq!((bench.word(0, FENCE), bench.word(0, SLEEP)), (2, 3));
}

#[test]
fn a_write_that_races_with_falling_asleep_is_seen() {
    let mut bench = Bench::new();
    bench.enqueue(0, 0, &[signal(FENCE, 1)]);
    bench.hw.store(0, TAIL, 0).unwrap();
    bench.hw.racing_writes.push((TAIL, 1));
    bench.settle();
    assert_eq!(bench.word(0, FENCE), 1);

    bench.submit(0, 0, &[wait(FENCE, 5), signal(FENCE, 6)]);
    bench.hw.racing_writes.push((FENCE + HOST, 5));
    bench.settle();
    assert_eq!(bench.word(0, FENCE), 6);
}

#[test]
fn only_the_awaited_value_interrupts() {
    let mut bench = Bench::new();
    bench.hw.store(0, FENCE + WAKE_AT, 3).unwrap();
    bench.submit(0, 0, &[signal(FENCE, 1), signal(FENCE, 2)]);
    bench.settle();
    assert_eq!(bench.hw.interrupts, []);
    bench.submit(0, 0, &[signal(FENCE, 4)]);
    bench.settle();
    assert_eq!(bench.hw.interrupts, [0]);
}

#[test]
fn a_blocked_queue_sleeps_past_the_watchdog_and_another_queue_wakes_it() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[wait(FENCE, 1), dispatch(1), signal(FENCE, 2)]);
    bench.settle();
    bench.hw.time += 1000 * MS;
    bench.submit(0, 1, &[signal(FENCE, 1)]);
    bench.settle();
    assert_eq!((bench.word(0, FENCE), bench.hw.faults[0].kind), (2, FAULT_NONE));
}

#[test]
fn contexts_share_the_cores_by_time_used() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[dispatch(10); 3]);
    bench.submit(1, 0, &[dispatch(2); 10]);
    bench.settle();
    let order: Vec<_> = bench.hw.launches.iter().map(|(context, _)| *context).collect();
    assert_eq!(order, [0, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0]);
}

#[test]
fn a_large_copy_is_split_and_lets_another_context_in() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[copy(0x100, 0x100_0000, 2 * TRANSFER_CHUNK + 5)]);
    bench.submit(1, 0, &[copy(0x300, 0x400, 8)]);
    bench.settle();
    let seen: Vec<_> =
        bench.hw.transfers.iter().map(|(c, t)| (*c, t.target, t.source, t.size)).collect();
    let chunk = |n, size| {
        (0, 0x100 + n * TRANSFER_CHUNK, Source::Address(0x100_0000 + n * TRANSFER_CHUNK), size)
    };
    let other = (1, 0x300, Source::Address(0x400), 8);
    assert_eq!(seen, [chunk(0, TRANSFER_CHUNK), other, chunk(1, TRANSFER_CHUNK), chunk(2, 5)]);
}

#[test]
fn a_copy_runs_beside_another_queues_dispatch_but_not_its_own() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[dispatch(40), copy(0x100, 0x200, 8)]);
    bench.submit(0, 1, &[copy(0x300, 0x400, 8), signal(FENCE, 1)]);
    for _ in 0..5 {
        bench.step();
    }
    assert_eq!((bench.word(0, FENCE), bench.hw.transfers.len()), (1, 1));
}

#[test]
fn a_long_copy_goes_on_while_the_cores_are_polled() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[dispatch(40)]);
    bench.submit(0, 1, &[copy(0x100, 0x100_0000, 8 * TRANSFER_CHUNK)]);
    // Each step sees one piece end, and must have started the next.
    for started in 2..=8 {
        bench.step();
        assert_eq!(bench.hw.transfers.len(), started);
    }
}

#[test]
fn the_watchdog_fails_one_context_and_says_where_it_stood() {
    let mut bench = Bench::new();
    bench.submit(0, 1, &[dispatch(1000), signal(FENCE, 1)]);
    bench.submit(0, 0, &[wait(DATA, 1), signal(FENCE + 32, 1)]);
    bench.submit(1, 0, &[dispatch(1), signal(FENCE, 1)]);
    bench.settle();

    let value = WATCHDOG_MS.into();
    let expected = init!(Fault {
        kind: FAULT_WATCHDOG,
        serial: 1,
        value,
        pc: 0x1234,
        queue: 1,
        core: 1,
        warp: 2
    });
    assert_eq!(bench.hw.faults, [expected, Fault::default()]);
    assert_eq!([bench.word(0, FENCE), bench.word(0, FENCE + 32)], [FIRST_FAULT; 2]);
    assert_eq!(bench.word(1, FENCE), 1);
}

#[test]
fn a_restart_runs_nothing_that_was_submitted_before_it() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[Packet::default()]);
    bench.settle();
    bench.enqueue(0, 0, &[dispatch(1), signal(FENCE, 1)]);
    bench.sequencer.restart_context(&mut bench.hw, 0).unwrap();
    bench.submit(0, 0, &[signal(FENCE + 32, 1)]);
    bench.settle();
    assert_eq!([bench.word(0, FENCE), bench.word(0, FENCE + 32)], [FIRST_FAULT, 1]);
    assert_eq!((bench.hw.launches.len(), bench.hw.faults[0].kind), (0, FAULT_NONE));
}

#[test]
fn a_call_resolves_slots() {
    let mut bench = Bench::new();
    let body =
        [write_address(slot_address(0, 8), slot_address(1, 4)), copy(slot_address(1, 1), 7, 9)];
    bench.hw.write(0, DATA, body.as_bytes()).unwrap();
    bench.hw.write(0, DATA + 0x100, [0xa000_u64, 0xb000].as_bytes()).unwrap();
    bench.submit(0, 0, &[call(DATA, 2, DATA + 0x100, 2), signal(FENCE, 1)]);
    bench.settle();
    assert_eq!((bench.word(0, 0xa008), bench.hw.transfers[0].1.target), (0xb004, 0xb001));
    assert_eq!(bench.word(0, FENCE), 1);
}

#[test]
fn each_malformed_packet_faults_with_its_address() {
    let changed = |mut packet: Packet, change: fn(&mut Packet)| {
        change(&mut packet);
        packet
    };
    let in_ring = [
        changed(dispatch(1), |packet| packet.header.opcode = 99),
        changed(dispatch(1), |packet| packet.header.flags = 2),
        changed(dispatch(1), |packet| packet.header.count = 1),
        changed(dispatch(1), |packet| packet.body[2] = 2),
        changed(copy(0, 0, 0), |packet| packet.body[6] = 1),
        changed(write_address(DATA, 0), |packet| packet.header.count = 7),
        init!(Packet { header: Header::new(OP_WRITE, 49) }),
        dispatch(1 << 32),
        signal(FENCE + 8, 1),
        copy(slot_address(0, 0), 0, 1),
        call(DATA + 8, 1, 0, 0),
        call(DATA, 1, 4, 1),
    ];
    let in_call =
        [signal(FENCE, 1), wait(FENCE, 1), call(DATA, 1, 0, 0), copy(slot_address(1, 0), 0, 1)];
    let cases = in_ring.map(|packet| (packet, packet, ring_bytes(0)));
    let calls = in_call.map(|packet| (call(DATA, 1, FENCE, 1), packet, DATA));
    for (submitted, culprit, address) in cases.into_iter().chain(calls) {
        let mut bench = Bench::new();
        bench.hw.write(0, DATA, culprit.as_bytes()).unwrap();
        bench.submit(0, 0, &[submitted, signal(FENCE, 1)]);
        bench.settle();
        let Fault { kind, address: at, value, .. } = bench.hw.faults[0];
        assert_eq!((kind, at, value), (FAULT_PACKET, address, culprit.header.opcode.into()));
        assert_eq!(bench.word(0, FENCE), FIRST_FAULT, "{culprit:?}");
    }
}

#[test]
fn a_tail_out_of_range_halts_its_queue_until_it_is_mended() {
    let mut bench = Bench::new();
    bench.hw.store(0, TAIL, u64::from(ENTRIES) + 1).unwrap();
    bench.settle();
    assert_eq!(bench.hw.faults[0].kind, FAULT_RING);

    bench.hw.store(0, TAIL, 0).unwrap();
    bench.enqueue(0, 0, &[signal(DATA, 1)]);
    bench.sequencer.restart_context(&mut bench.hw, 0).unwrap();
    assert_eq!(bench.word(0, DATA), FIRST_FAULT);
    bench.submit(0, 0, &[signal(FENCE, 1)]);
    bench.settle();
    assert_eq!(bench.word(0, FENCE), 1);
}

fn wild_packet() -> impl Strategy<Value = Packet> {
    let word = prop_oneof![
        4 => Just(0),
        4 => (0..MEMORY / 32).prop_map(|index| index * 32),
        1 => (0..3_u16, 0..64_u32).prop_map(|(slot, offset)| slot_address(slot, offset)),
        1 => (0..64_u64).prop_map(|below| u64::MAX - below),
        1 => any::<u64>(),
    ];
    (0..13_u16, prop_oneof![3 => Just(0), 1 => 0..60_u32], [word.clone(), word.clone(), word])
        .prop_map(|(opcode, count, [a, b, c])| {
            init!(Packet { header: Header::new(opcode, count), body: [a, b, c, 0, 0, 0, 0] })
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn wild_packets_harm_no_other_context(packets in prop::collection::vec(wild_packet(), 1..20)) {
        let mut bench = Bench::new();
        bench.hw.write(0, DATA, packets.as_bytes()).unwrap();
        bench.submit(1, 0, &[dispatch(1), copy(1, 8, 3), signal(FENCE, 1)]);
        for packet in packets {
            bench.submit(0, 0, &[packet]);
            for _ in 0..8 {
                bench.step();
            }
            bench.sequencer.restart_context(&mut bench.hw, 0).unwrap();
        }
        bench.sequencer.stop_context(&mut bench.hw, 0);
        bench.settle();
        prop_assert_eq!((bench.word(1, FENCE), bench.hw.faults[1].kind), (1, FAULT_NONE));
    }
}
