//! Arguments, a dispatch and a signal in one packet.

use zerocopy::transmute;

use super::*;

/// A gap in the first ring. The scripted cores take as many milliseconds as their argument says.
const BLOCK: u32 = 32;
const WORDS: [u32; LAUNCH_WORDS] = [1, 2, 3, 4, 5, 6, 7, 8];

fn launch(argument: u32, fence: u64, value: u64) -> Packet {
    let header = Header::new(OP_LAUNCH, 5 << LAUNCH_SERIAL_SHIFT | LAUNCH_RACE_FREE);
    let fence = fence as u32;
    transmute!(init!(LaunchPacket { header, entry: 128, argument, fence, value, words: WORDS }))
}

#[test]
fn it_writes_its_words_runs_and_wakes_a_queue_that_waits() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[wait(FENCE, 3), signal(FENCE, 4)]);
    bench.settle();
    bench.submit(0, 1, &[launch(BLOCK, FENCE, 3)]);
    bench.settle();
    let [(0, started)] = bench.hw.launches[..] else { panic!("{:?}", bench.hw.launches) };
    assert_eq!((started.entry, started.race_free, started.code_serial), (128, true, Some(5)));
    assert_eq!((bench.word(0, FENCE), bench.word(0, ring(1))), (4, 1));
    assert_eq!(bench.word(0, u64::from(BLOCK) + 24), 8 << 32 | 7);
}

#[test]
fn the_host_may_have_written_code_during_a_wait() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[wait(FENCE, 0), launch(BLOCK, 0, 0), launch(BLOCK, 0, 0)]);
    bench.settle();
    assert_eq!(
        Vec::from_iter(bench.hw.launches.iter().map(|it| it.1.code_serial)),
        [None, Some(5)]
    );
}

#[test]
fn its_signal_fails_with_a_fault_or_a_failed_wait() {
    let mut bench = Bench::new();
    bench.submit(0, 0, &[launch(MEMORY as u32, FENCE, 1)]);
    let (failed, other) = (failed_value(FENCE_CAUSE_HOST, 7), FENCE + 64);
    bench.hw.store(1, other + HOST, failed).unwrap();
    bench.submit(1, 0, &[wait(other, 1), launch(BLOCK, FENCE, 1)]);
    bench.settle();
    assert_eq!([0, 1].map(|context| bench.word(context, FENCE)), [FIRST_FAULT, failed]);
    assert_eq!((bench.hw.faults[0].kind, bench.hw.launches.len()), (FAULT_WRITE, 0));
}

#[test]
fn it_is_malformed_with_a_bad_fence_or_in_a_call() {
    let mut in_call = Bench::new();
    in_call.hw.write(0, CODE, launch(BLOCK, 0, 0).as_bytes()).unwrap();
    let cases = [
        (in_call, call(CODE, 1, DATA, 0)),
        (Bench::new(), launch(BLOCK, FENCE + 8, 1)),
        (Bench::new(), launch(BLOCK, 0, 1)),
    ];
    for (mut bench, packet) in cases {
        bench.submit(0, 0, &[packet]);
        bench.settle();
        assert_eq!(
            (bench.hw.faults[0].kind, bench.hw.faults[0].value),
            (FAULT_PACKET, OP_LAUNCH.into())
        );
    }
}
