//! Dispatches that pause.

use std::task::Poll;

use npu_sequencer::Memory;
use uapi::hw::*;
use uapi::init;
use uapi::packet::*;
use zerocopy::{IntoBytes, transmute};

use crate::bench::*;

const PLAN: u64 = DATA;
const PATCHES: u64 = DATA + 0x40;
const RUNNING: u64 = 7;

fn plan() -> PausePlan {
    init!(PausePlan {
        resume: RESUME,
        patches: PATCHES as u32,
        patch_count: 1,
        records: RECORD as u32,
        record_count: 2,
        record_stride: 0x100
    })
}

/// Context 0 has a dispatch that takes that long.
fn start(milliseconds: u64, timeout_ms: u32, advance: Advance) -> Bench {
    let mut bench = Bench::new();
    bench.hw.advance = advance;
    let patch = init!(Patch { address: CODE, running: RUNNING, pausing: PAUSING });
    bench.hw.write(0, PLAN, plan().as_bytes()).unwrap();
    bench.hw.write(0, PATCHES, patch.as_bytes()).unwrap();
    bench.hw.store(0, CODE, RUNNING).unwrap();
    let header = Header::new(OP_DISPATCH, 0);
    let packet =
        init!(DispatchPacket { header, argument: milliseconds, timeout_ms, pause_plan: PLAN });
    bench.submit(0, 0, &[transmute!(packet), signal(FENCE, 1)]);
    bench
}

fn until_it_ends(bench: &mut Bench) {
    while bench.word(0, FENCE) == 0 {
        bench.step();
    }
    assert_eq!(bench.word(0, CODE), RUNNING);
}

/// Until context 0 has paused, and context 1 has the cores.
fn until_displaced(bench: &mut Bench) {
    bench.step();
    bench.submit(1, 0, &[dispatch(3), signal(FENCE, 1)]);
    while bench.hw.launches.last().unwrap().0 == 0 {
        bench.step();
    }
}

#[test]
fn a_dispatch_lasts_for_as_long_as_its_progress_allows() {
    let watchdog = u64::from(WATCHDOG_MS);
    for (advance, watchdogs) in
        [(Advance::Workgroups, None), (Advance::Registers, Some(361)), (Advance::Nothing, Some(2))]
    {
        let mut bench = start(400 * watchdog, 0, advance);
        until_it_ends(&mut bench);
        let fault = bench.hw.faults[0];
        let expected = watchdogs.map_or((FAULT_NONE, 0), |_| (FAULT_WATCHDOG, 0x1234));
        assert_eq!((fault.kind, fault.pc), expected);
        assert_eq!(bench.hw.time / MS / watchdog, watchdogs.unwrap_or(400));
    }
}

#[test]
fn a_short_dispatch_is_left_alone_and_a_timeout_counts_every_turn() {
    let mut bench = start(6, 0, Advance::Workgroups);
    until_it_ends(&mut bench);
    assert_eq!(bench.hw.launches.len(), 1);

    let mut bench = start(1000, 120, Advance::Workgroups);
    until_it_ends(&mut bench);
    assert_eq!((bench.hw.faults[0].kind, bench.hw.faults[0].value), (FAULT_WATCHDOG, 120));
    assert!((120..122).contains(&(bench.hw.time / MS)));
}

#[test]
fn a_warp_that_paused_in_an_earlier_dispatch_does_not_go_on() {
    let mut bench = start(100, 0, Advance::Workgroups);
    bench.hw.store(0, RECORD + 0x100, 8).unwrap();
    until_displaced(&mut bench);
    assert_eq!([bench.word(0, RECORD) as u32, bench.word(0, RECORD + 0x100) as u32], [8, 0]);
}

#[test]
fn a_host_that_stands_still_costs_no_dispatch() {
    let mut bench = start(100, 0, Advance::Workgroups);
    bench.step();
    bench.hw.time += 10 * u64::from(WATCHDOG_MS) * MS;
    until_it_ends(&mut bench);
    assert_eq!(bench.word(0, FENCE), 1);
}

#[test]
fn another_context_runs_between_turns_and_another_queue_does_not() {
    let mut bench = start(100, 0, Advance::Workgroups);
    bench.step();
    bench.submit(0, 1, &[dispatch(2)]);
    until_displaced(&mut bench);
    bench.settle();
    assert_eq!([bench.word(0, FENCE), bench.word(1, FENCE)], [1, 1]);
    let arguments: Vec<_> = bench.hw.launches.iter().map(|(_, launch)| launch.argument).collect();
    assert!(matches!(arguments[..], [100, 3, 100, .., 100, 2]), "{arguments:?}");
}

#[test]
fn a_paused_dispatch_is_drained_or_else_lost_to_a_power_off() {
    for drains in [true, false] {
        let mut bench = start(100, 0, Advance::Workgroups);
        until_displaced(&mut bench);
        bench.submit(1, 1, &[dispatch(4)]);
        bench.step();
        while drains && bench.sequencer.drain(&mut bench.hw) == Poll::Pending {}
        assert!(bench.hw.launches.iter().all(|(_, launch)| launch.argument != 4));
        bench.sequencer.power_off(&mut bench.hw);
        bench.start();
        until_it_ends(&mut bench);
        assert_eq!(bench.hw.faults[0].kind, if drains { FAULT_NONE } else { FAULT_POWER_OFF });
    }
}

#[test]
fn a_bad_plan_is_a_fault() {
    type Damage = fn(&mut PausePlan);
    let cases: [(Damage, u32); 6] = [
        (|plan| plan.patch_count = MAX_PATCHES + 1, FAULT_PACKET),
        (|plan| plan.record_count = MAX_WARP_RECORDS + 1, FAULT_PACKET),
        (|plan| plan.reserved[1] = 1, FAULT_PACKET),
        (|plan| plan.patches = MEMORY as u32, FAULT_READ),
        (|plan| plan.patches += 8, FAULT_MISALIGNED),
        (|plan| plan.records = MEMORY as u32, FAULT_WRITE),
    ];
    for (damage, kind) in cases {
        let (mut bench, mut plan) = (start(100, 0, Advance::Workgroups), plan());
        damage(&mut plan);
        bench.hw.write(0, PLAN, plan.as_bytes()).unwrap();
        until_it_ends(&mut bench);
        assert_eq!(bench.hw.faults[0].kind, kind);
    }
}
