//! Copies, fills and inline writes.

use libnpu::{Command, ErrorKind::*, Slot};
use npu_tests::*;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

#[test]
fn a_copy_longer_than_the_engines_chunk_arrives_whole() {
    let rig = Rig::open();
    let data = noise((5 << 20) + 3, 1);
    let source = rig.buffer(&data);
    // The emulator has another routine for a long copy to the start of a cache line.
    for (from, to) in [(0, 1), (7, 64)] {
        let size = data.len() - from;
        let target = rig.allocate(to + size + 1).unwrap();
        let parts = (source.slice(from..).unwrap(), target.slice(to..to + size).unwrap());
        rig.run(&[Command::copy(&parts.0, &parts.1)]).unwrap();
        assert!(target.to_vec().unwrap() == [&vec![0; to], &data[from..], &[0]].concat());
    }
}

#[test]
fn a_long_fill_keeps_its_phase_and_its_bounds() {
    let rig = Rig::open();
    let (size, pattern) = ((5 << 20) + 5, [1, 2, 3, 4, 5, 6, 7, 8]);
    let filled: Vec<u8> = pattern.into_iter().cycle().take(size).collect();
    // The emulator has another routine for a long fill from the start of a cache line.
    for start in [3, 64] {
        let target = rig.allocate(start + size + 1).unwrap();
        rig.run(&[Command::fill(&target.slice(start..start + size).unwrap(), &pattern)]).unwrap();
        assert!(target.to_vec().unwrap() == [&vec![0; start], &filled[..], &[0]].concat());
    }
}

#[test]
fn random_transfers_match_the_same_on_the_host() {
    const HALF: usize = 20_000;
    let rig = Rig::open();
    let transfer =
        (0..3_u8, 0..HALF / 2, 0..HALF / 2, prop_oneof![0..20_usize, 0..HALF / 2], any::<bool>());
    let config = ProptestConfig {
        cases: 30,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };

    let outcome =
        TestRunner::new(config).run(&prop::collection::vec(transfer, 1..20), |transfers| {
            let mut expected = noise(2 * HALF, 1);
            let buffer = rig.buffer(&expected);
            for (kind, from, to, size, upwards) in transfers {
                let (from, to) = if upwards { (from, to + HALF) } else { (from + HALF, to) };
                let (source, target) =
                    (buffer.slice(from..from + size)?, buffer.slice(to..to + size)?);
                let data = noise(size.max(8), from as u64);
                let (command, result) = match kind {
                    0 => (Command::copy(&source, &target), expected[from..from + size].to_vec()),
                    1 => (
                        Command::fill(&target, &data[..1 << (from % 4)]),
                        data[..1 << (from % 4)].repeat(size),
                    ),
                    _ => (Command::write(&target, &data[..size]), data.clone()),
                };
                rig.queue.submit(&[], &[command], &[])?;
                expected[to..to + size].copy_from_slice(&result[..size]);
            }
            rig.queue.wait_idle(PATIENCE)?;
            prop_assert!(buffer.to_vec()? == expected);
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn a_bad_command_refuses_its_whole_submission() {
    let rig = Rig::open();
    let buffer = rig.allocate(16).unwrap();
    let (low, middle) = (buffer.slice(..8).unwrap(), buffer.slice(7..15).unwrap());
    for (command, cause) in [
        (Command::copy(&buffer, &low), "cannot copy 16 bytes to 8"),
        (Command::copy(&low, &middle), "overlap"),
        (Command::fill(&buffer, &[1, 2, 3]), "not 3"),
        (Command::fill(&buffer, &[]), "not 0"),
        (Command::write(&low, &[0; 9]), "9 bytes do not fit"),
        (Command::sample(&buffer), "256 bytes do not fit"),
        (Command::fill(Slot::new(0, 0, 1), &[1]), "in a command buffer"),
    ] {
        assert_refused(rig.run(&[Command::fill(&buffer, &[1]), command]), InvalidArgument, cause);
    }
    rig.run(&[]).unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [0; 16]);
}
