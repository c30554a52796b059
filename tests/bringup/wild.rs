//! Random programs, which may do anything but upset the device.

use libnpu::{Command, Dispatch, ErrorKind};
use muon::{Instruction, Op, Space, assemble};
use npu_tests::*;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

const LIMIT: std::time::Duration = std::time::Duration::from_millis(2);

/// A legal word whose registers, addresses and targets are few enough to be of use to one another.
fn word(is_isolated: bool) -> impl Strategy<Value = u64> {
    let opcodes = [
        0x03_u64, 0x83, 0x0b, 0x13, 0x17, 0x23, 0xa3, 0x33, 0x37, 0x43, 0x53, 0x5b, 0x63, 0x6f,
        0x73, 0xfb,
    ];
    let immediate =
        prop::sample::select(vec![0, 1, 2, 8, 16, 0xcc0, 0x1_fffc, 0x8000_0000, u32::MAX]);
    (prop::sample::select(opcodes.to_vec()), any::<u64>(), immediate).prop_filter_map(
        "illegal",
        move |(opcode, bits, imm)| {
            let instruction = Instruction::decode(bits & 0x07e0_0030_303e_0600 | opcode)?;
            // On the chip, this could repoint a cluster at the host.
            if !is_isolated && matches!(instruction.op, Op::Store(Space::Shared, _)) {
                return None;
            }
            let imm = if matches!(instruction.op, Op::Jal | Op::Branch(_)) {
                (bits as i8 as u32) & !7
            } else {
                imm
            };
            Instruction { imm, ..instruction }.encode()
        },
    )
}

#[test]
fn a_random_program_ends_or_faults_and_the_device_goes_on() {
    let rig = Rig::open();
    let program = rig.load(&assemble("nop; .zero 512").unwrap().to_elf().unwrap()).unwrap();
    let code = program.memory(0x1000_0000, 512).unwrap();
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };

    let programs = prop::collection::vec(word(rig.capabilities().isolation), 64);
    let outcome = TestRunner::new(config).run(&programs, |words| {
        code.write(0, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())?;
        let dispatch = Dispatch::new(&program).timeout(LIMIT);
        if let Err(error) = rig.run(&[Command::dispatch(dispatch)]) {
            prop_assert_eq!(error.kind(), ErrorKind::Fault);
            if !rig.capabilities().fault_reports {
                assert_blind_watchdog(&error, LIMIT);
            }
            rig.restart()?;
        }
        Ok(())
    });
    outcome.unwrap();
    rig.check_works();
}
