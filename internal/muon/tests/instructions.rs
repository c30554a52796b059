//! Decoding, encoding, printing and assembling.

use npu_muon::chip::RESET_PC;
use npu_muon::{Instruction, assemble};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn first_word(source: &str) -> u64 {
    assemble(source).unwrap().segments[0].words().next().unwrap().1
}

/// Encodings as Radiance's own toolchain makes them.
#[test]
fn known_words_match_their_text() {
    for (word, text) in [
        (0x0fff_ffff_f000_0a13, "addi t0, zero, -1"),
        (0x00ff_fff0_0000_0237, "lui ra, 0xfffff"),
        (0x0001_0480_0000_0a17, "auipc t0, 0x1048"),
        (0x0003_fa80_0000_026f, "jal ra, 0x10003fa8"),
        (0x0000_0000_0060_1a67, "jalr a3, 0(t1)"),
        (0x0200_0070_00ba_1613, "srai a1, a1, 7"),
        (0x0000_fc10_0004_0a73, "csrrs t0, warps, zero"),
        (0x0001_ff00_31e4_0023, "sw gp, 0x1ff0(t5)"),
        (0x0fd0_0006_b092_005b, "barrier s1, t18"),
        (0x0000_0006_96ea_020b, "pred.n t21, t16"),
        (0x0020_05e1_416e_3243, "fmadd.h s9, s6, s4, s58"),
        (0x0600_0000_1222_1453, "fcvt.wu.s a0, a10, rtz"),
        (0x0200_0000_2220_4a53, "fcvt.s.h a13, a10, rne"),
        (0x02e0_0000_222e_4afb, "fnexp.h a13, a10"),
    ] {
        assert_eq!(Instruction::decode(word).unwrap().at(RESET_PC).to_string(), text);
        assert_eq!(first_word(text), word, "{text}");
    }
}

#[test]
fn what_the_chip_lacks_is_illegal() {
    let add = first_word("add a0, a1, a2");
    for (word, what) in [
        (0, "zero"),
        (add | 1 << 60, "a predicate"),
        (add | 0x80 << 9, "register 128 or above"),
        (add | 1 << 7, "an opcode extension"),
        (0x4_002f, "an atomic"),
        (0x4_0007, "a floating-point load"),
        (0x8_000b, "the retired barrier"),
        (0x2_00db, "nu.payload"),
        (first_word("fadd.s a0, a1, a2, rne") | 5 << 17, "rounding mode 5"),
        (first_word("fadd.s a0, a1, a2") | 1 << 52, "double precision"),
    ] {
        assert_eq!(Instruction::decode(word), None, "{what}");
    }
}

#[test]
fn mistakes_in_assembly_name_their_line() {
    for (source, message) in [
        ("nop\nfrob a0", "line 2: unknown instruction `frob`"),
        ("add a0, a1", "line 1: `add` does not take 2 operands"),
        ("li q0, 1", "line 1: `q0` is no register"),
        ("j nowhere", "line 1: `nowhere` is no number and no label"),
        ("a: nop; a: nop", "line 1: label `a` is defined twice"),
        ("slli a0, a0, 32", "line 1: an operand of `slli` is out of range"),
        ("li a0, 0x100000000", "line 1: `0x100000000` does not fit 32 bits"),
        (".zero 0x20000000", "line 1: the program is too large"),
    ] {
        assert_eq!(assemble(source).unwrap_err().to_string(), message);
    }
}

/// Words with a real opcode and mostly small fields, so that many are legal.
fn likely_instruction() -> impl Strategy<Value = Instruction> {
    let opcodes = vec![
        0x03_u64, 0x83, 0x0b, 0x0f, 0x13, 0x17, 0x23, 0xa3, 0x33, 0x37, 0x43, 0x47, 0x4b, 0x4f,
        0x53, 0x5b, 0x63, 0x67, 0x6f, 0x73, 0xfb,
    ];
    let kept_bits = vec![0x0fff_ffff_ffff_fe00_u64, 0x07e0_07f0_37fe_fe00, 0x0230_07f7_f7fe_fe00];
    (prop::sample::select(opcodes), prop::sample::select(kept_bits), any::<u64>())
        .prop_filter_map("illegal", |(opcode, kept, bits)| {
            Instruction::decode(bits & kept | opcode)
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn encoding_and_text_keep_an_instruction(instruction in likely_instruction()) {
        let word = instruction.encode().unwrap();
        prop_assert_eq!(Instruction::decode(word), Some(instruction));
        prop_assert_eq!(first_word(&instruction.at(RESET_PC).to_string()), word);
    }
}
