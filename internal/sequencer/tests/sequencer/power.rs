//! Powering off, and the driver's abort.

use npu_sequencer::Memory;
use uapi::hw::{FAULT_HUNG, FAULT_NONE, FAULT_POWER_OFF, FENCE_FAILED};
use zerocopy::IntoBytes;

use crate::bench::*;

fn power_cycle(bench: &mut Bench) {
    bench.sequencer.power_off(&mut bench.hw);
    bench.start();
}

#[test]
fn a_drain_at_any_step_changes_nothing_that_runs() {
    let outcome = |steps: Option<usize>| {
        let mut bench = Bench::new();
        let called = [dispatch(2), write_address(DATA + 512, 7), dispatch(3), dispatch(1)];
        bench.hw.write(0, DATA, called.as_bytes()).unwrap();
        bench.submit(
            0,
            0,
            &[dispatch(4), call(DATA, 4, 0, 0), call(DATA, 1, 0, 0), signal(FENCE, 1)],
        );
        if let Some(steps) = steps {
            (0..steps).for_each(|_| _ = bench.step());
            while bench.sequencer.drain(&mut bench.hw).is_pending() {}
            power_cycle(&mut bench);
        }
        bench.settle();
        (bench.word(0, FENCE), bench.word(0, DATA + 512), bench.hw.launches)
    };
    for steps in 0..20 {
        assert_eq!(outcome(Some(steps)), outcome(None), "{steps}");
    }
}

#[test]
fn a_skipped_submission_stays_skipped() {
    let mut bench = Bench::new();
    bench.hw.store(0, FENCE, FENCE_FAILED).unwrap();
    // A turn is 64 packets, and these use up most of one.
    bench.hw.write(0, DATA, [write_address(DATA - 8, 1); 61].as_bytes()).unwrap();
    bench.submit(
        0,
        0,
        &[call(DATA, 61, 0, 0), wait(FENCE, 1), dispatch(1), dispatch(1), signal(FENCE + 32, 1)],
    );
    bench.step();
    assert_eq!(bench.word(0, ring(0)), 3);
    power_cycle(&mut bench);
    bench.settle();
    assert_eq!((bench.word(0, FENCE + 32), bench.hw.launches.len()), (FENCE_FAILED, 0));
}

#[test]
fn only_the_dispatch_under_way_is_lost_to_an_abort_or_a_power_off() {
    type Cut = fn(&mut Bench);
    let abort: Cut =
        |bench| [1, 0].into_iter().for_each(|id| bench.sequencer.abort_context(&mut bench.hw, id));
    for (cut, kind) in [(abort, FAULT_HUNG), (power_cycle, FAULT_POWER_OFF)] {
        let mut bench = Bench::new();
        for context in 0..2 {
            bench.submit(context, 0, &[dispatch(9), signal(FENCE, 1)]);
        }
        bench.step();
        cut(&mut bench);
        bench.settle();
        assert_eq!(
            bench.hw.faults.map(|fault| (fault.kind, fault.pc)),
            [(kind, 0x1234), (FAULT_NONE, 0)]
        );
        assert!(bench.word(0, FENCE) > FENCE_FAILED && bench.word(1, FENCE) == 1);
    }
}

#[test]
fn a_submission_with_no_doorbell_keeps_the_device_on() {
    let mut bench = Bench::new();
    bench.settle();
    assert!(bench.sequencer.is_idle(&mut bench.hw));
    bench.enqueue(1, 1, &[signal(FENCE, 1)]);
    assert!(!bench.sequencer.is_idle(&mut bench.hw));
}

#[test]
fn a_flood_from_every_queue_of_one_context_holds_another_up_for_one_job() {
    let mut bench = Bench::new();
    bench.hw.write(0, DATA, [dispatch(1); 200].as_bytes()).unwrap();
    for queue in 0..2 {
        bench.submit(0, queue, &[call(DATA, 200, 0, 0); 4]);
    }
    (0..100).for_each(|_| _ = bench.step());
    bench.hw.launches.clear();
    bench.submit(1, 0, &[dispatch(1); 10]);
    bench.settle();
    let last = bench.hw.launches.iter().rposition(|(context, _)| *context == 1).unwrap();
    assert!(last <= 20 && bench.hw.launches.len() > 1000, "{last}");
}
