//! Each instruction of one warp, against values from the RISC-V and Muon specifications.

use std::fmt::Write;

use npu_tests::*;

const MIN: u32 = 0x8000_0000;
const ALL: u32 = u32::MAX;

/// Runs every case in one program: `a1`, `a2` and `a3` get the operands, and `a0` must get the result.
fn check(cases: &[(impl AsRef<str>, [u32; 3], u32)]) {
    let mut source = String::from("csrr t0, mhartid; li t1, 16; bgeu t0, t1, .end\n");
    for (index, (code, [a, b, c], _)) in cases.iter().enumerate() {
        let code = code.as_ref().replace('@', &format!(".case{index}"));
        writeln!(
            source,
            "li a0, 0; li a1, {a}; li a2, {b}; li a3, {c}; {code}; sw a0, results+{}(zero)",
            4 * index
        )
        .unwrap();
    }
    write!(source, ".end: tmc zero; .data; scratch: .zero 16; results: .zero {}", 4 * cases.len())
        .unwrap();

    let rig = Rig::open();
    let program = rig.program(&source);
    rig.dispatch(&program, &[]).unwrap();
    for ((code, operands, expected), got) in
        cases.iter().zip(words(&program.symbol("results").unwrap()))
    {
        assert!(
            got == *expected,
            "{} on {operands:x?} gave {got:#x}, not {expected:#x}",
            code.as_ref()
        );
    }
}

#[test]
fn integer_arithmetic() {
    let table = [
        ("add", ALL, 2, 1),
        ("sub", 0, 1, ALL),
        ("sll", 3, 63, MIN),
        ("srl", MIN, 36, 0x0800_0000),
        ("sra", MIN, 4, 0xf800_0000),
        ("slt", ALL, 0, 1),
        ("slt", 0, ALL, 0),
        ("sltu", ALL, 0, 0),
        ("sltu", 0, ALL, 1),
        ("xor", 0b1100, 0b1010, 0b0110),
        ("or", 0b1100, 0b1010, 0b1110),
        ("and", 0b1100, 0b1010, 0b1000),
        ("mul", 0x1_0001, 0x1_0001, 0x2_0001),
        ("mulh", ALL, ALL, 0),
        ("mulh", MIN, MIN, 0x4000_0000),
        ("mulhsu", ALL, ALL, ALL),
        ("mulhu", ALL, ALL, ALL - 1),
        ("div", -7_i32 as u32, 2, -3_i32 as u32),
        ("div", 5, 0, ALL),
        ("div", MIN, ALL, MIN),
        ("divu", ALL, 2, MIN - 1),
        ("divu", 5, 0, ALL),
        ("rem", -7_i32 as u32, 2, ALL),
        ("rem", 5, 0, 5),
        ("rem", MIN, ALL, 0),
        ("remu", ALL, 10, 5),
        ("remu", 5, 0, 5),
    ];
    check(&table.map(|(name, a, b, result)| (format!("{name} a0, a1, a2"), [a, b, 0], result)));
}

#[test]
fn immediates_are_whole_words() {
    check(&[
        ("addi a0, a1, 0x12345678", [1, 0, 0], 0x1234_5679),
        ("addi a0, a1, 0x800", [0; 3], 0x800),
        ("slti a0, a1, -1", [MIN, 0, 0], 1),
        ("sltiu a0, a1, -1", [MIN, 0, 0], 1),
        ("xori a0, a1, 0xff00ff00", [ALL, 0, 0], 0x00ff_00ff),
        ("ori a0, a1, 0x80000000", [1, 0, 0], MIN + 1),
        ("andi a0, a1, 0x0ff00000", [ALL, 0, 0], 0x0ff0_0000),
        ("slli a0, a1, 31", [3, 0, 0], MIN),
        ("srli a0, a1, 31", [MIN, 0, 0], 1),
        ("srai a0, a1, 31", [MIN, 0, 0], ALL),
        ("lui a0, 0xfffff", [0; 3], 0xffff_f000),
        ("@: auipc a0, 0x1001; li a1, @; sub a0, a0, a1", [0; 3], 0x1001),
        ("li zero, 5; mv a0, zero", [0; 3], 0),
        ("mv x127, a1; mv x32, a2; sub a0, t38, a8", [9, 4, 0], 5),
    ]);
}

#[test]
fn jumps_and_branches() {
    let mut cases = vec![
        ("jal a0, @b; @: nop; @b: li a1, @; sub a0, a0, a1".to_owned(), [0; 3], 0),
        (
            "li a0, @; jalr a0, 8(a0); @: li a2, 99; li a1, @; sub a0, a0, a1; add a0, a0, a2"
                .to_owned(),
            [0; 3],
            0,
        ),
        ("@: addi a0, a0, 2; addi a1, a1, -1; bnez a1, @".to_owned(), [5, 0, 0], 10),
    ];
    // Whether each is taken for (1, 1), (-1, 1) and (1, -1).
    for (name, taken) in [
        ("beq", [1, 0, 0]),
        ("bne", [0, 1, 1]),
        ("blt", [0, 1, 0]),
        ("bge", [1, 0, 1]),
        ("bltu", [0, 0, 1]),
        ("bgeu", [1, 1, 0]),
    ] {
        for (operands, taken) in [[1, 1, 0], [ALL, 1, 0], [1, ALL, 0]].into_iter().zip(taken) {
            cases.push((format!("li a0, 1; {name} a1, a2, @; li a0, 0; @:"), operands, taken));
        }
    }
    check(&cases);
}

#[test]
fn loads_and_stores_in_both_spaces() {
    let mut cases = Vec::new();
    for (space, base) in [("", "scratch"), (".shared", "0x1fff0"), (".shared", "0x80000")] {
        for (code, result) in [
            ("lw$ a0, 0(t0)", 0x8091_a2b3),
            ("lh$ a0, 2(t0)", 0xffff_8091),
            ("lhu$ a0, 2(t0)", 0x8091),
            ("lb$ a0, 1(t0)", 0xffff_ffa2),
            ("lbu$ a0, 1(t0)", 0xa2),
            ("sb$ a2, 3(t0); lw$ a0, 0(t0)", 0x4491_a2b3),
            ("sh$ a2, 0(t0); lw$ a0, 0(t0)", 0x8091_3344),
            ("addi t0, t0, 8; lw$ a0, -8(t0)", 0x8091_a2b3),
        ] {
            let code =
                format!("li t0, {base}; sw$ a1, 0(t0); fence; fence.s; {code}").replace('$', space);
            cases.push((code, [0x8091_a2b3, 0x1122_3344, 0], result));
        }
    }
    // The cache flush registers take any write.
    cases.push((
        "sw.shared a1, 0x80200(zero); sw.shared a1, 0x80300(zero)".to_owned(),
        [1, 0, 0],
        0,
    ));
    check(&cases);
}

/// Every number here is exact in bfloat16 too.
#[test]
fn floating_point_in_both_formats() {
    let mut cases = Vec::new();
    for (suffix, shift) in [("s", 0), ("h", 16)] {
        // A bfloat16 result is sign-extended, and an operand's top half is ignored.
        let bits = |value: f32| (value.to_bits() as i32 >> shift) as u32;
        let operands =
            [6.0, -1.5, 0.25].map(|value| bits(value) ^ (0x5a5a_0000 * u32::from(shift != 0)));
        for (code, result) in [
            ("fadd.$ a0, a1, a2", bits(4.5)),
            ("fsub.$ a0, a2, a1", bits(-7.5)),
            ("fmul.$ a0, a1, a2", bits(-9.0)),
            ("fdiv.$ a0, a1, a2", bits(-4.0)),
            ("fsqrt.$ a0, a3", bits(0.5)),
            ("fsqrt.$ a0, a2", bits(f32::from_bits(0x7fc0_0000))),
            ("fmadd.$ a0, a1, a2, a3", bits(-8.75)),
            ("fmsub.$ a0, a1, a2, a3", bits(-9.25)),
            ("fnmsub.$ a0, a1, a2, a3", bits(9.25)),
            ("fnmadd.$ a0, a1, a2, a3", bits(8.75)),
            ("fsgnj.$ a0, a1, a2", bits(-6.0)),
            ("fsgnjn.$ a0, a2, a2", bits(1.5)),
            ("fsgnjx.$ a0, a2, a1", bits(-1.5)),
            ("fmin.$ a0, a1, a2", bits(-1.5)),
            ("fmax.$ a0, a1, a2", bits(6.0)),
            ("feq.$ a0, a1, a1", 1),
            ("flt.$ a0, a1, a1", 0),
            ("flt.$ a0, a2, a1", 1),
            ("fle.$ a0, a1, a1", 1),
            ("fclass.$ a0, a2", 0b10),
            ("fcvt.w.$ a0, a2, rtz", ALL),
            ("fcvt.wu.$ a0, a1", 6),
            ("fcvt.wu.$ a0, a2", 0),
            ("li t0, -3; fcvt.$.w a0, t0", bits(-3.0)),
            ("li t0, 0x80000000; fcvt.$.wu a0, t0", bits(2_147_483_648.0)),
        ] {
            cases.push((code.replace('$', suffix), operands, result));
        }
    }
    check(&cases);
}

#[test]
fn bfloat16_conversions_and_exponentials() {
    check(&[
        ("fcvt.s.h a0, a1", [0x1234_bfc0, 0, 0], 0xbfc0_0000),
        ("fcvt.h.s a0, a1", [0xbf80_8000, 0, 0], 0xffff_bf80),
        ("fcvt.h.s a0, a1, rmm", [0xbf80_8000, 0, 0], 0xffff_bf81),
        ("fexp.h a0, a1", [0x3f80, 0, 0], 0x402e),
        ("fexp.h a0, a1, rtz", [0x3f80, 0, 0], 0x402d),
        ("fnexp.h a0, a1", [0x3f80, 0, 0], 0x3ebc),
        ("fexp.h a0, a1", [0x4300, 0, 0], 0x7f80),
        ("fnexp.h a0, a1", [0x7f80, 0, 0], 0),
    ]);
}

#[test]
fn rounding_modes_both_static_and_dynamic() {
    let mut cases = Vec::new();
    let modes = [("rne", 2, -2), ("rtz", 2, -2), ("rdn", 2, -3), ("rup", 3, -2), ("rmm", 3, -3)];
    for (number, (mode, up, down)) in modes.into_iter().enumerate() {
        for (value, result) in [(2.5_f32, up), (-2.5, down)] {
            let operands = [value.to_bits(), 0, 0];
            cases.push((format!("fcvt.w.s a0, a1, {mode}"), operands, result as u32));
            cases.push((
                format!("csrrwi zero, frm, {number}; fcvt.w.s a0, a1"),
                operands,
                result as u32,
            ));
        }
    }
    check(&cases);
}

#[test]
fn each_operation_replaces_the_flags_except_an_exponential() {
    let operands = [1.0, 3.0, f32::MAX].map(f32::to_bits);
    let cases = [
        ("fdiv.s t0, a1, a2", 0x01),
        ("li t0, 1; fdiv.s t0, t0, a2", 0x03),
        ("fmul.s t0, a3, a2", 0x05),
        ("fdiv.s t0, a1, zero", 0x08),
        ("fdiv.h t0, zero, zero", 0x10),
        ("fdiv.s t0, a1, zero; fadd.s t0, a1, a2", 0),
        ("fdiv.s t0, a1, zero; li t0, 0x3f80; fexp.h t0, t0", 0x08),
        ("csrr t0, lane; fcvt.s.w t0, t0; fdiv.s t0, a1, t0", 0x09),
    ];
    // The chip's divider raises none.
    let has_flags = Rig::open().capabilities().coherent_cores;
    let case = |(code, flags): (&str, u32)| {
        let flags = if has_flags || !code.contains("fdiv") { flags } else { 0 };
        (format!("csrw fflags, zero; {code}; csrr a0, fflags"), operands, flags)
    };
    check(&cases.map(case));
}

#[test]
fn control_and_status_registers() {
    check(&[
        ("csrw fcsr, a1; csrr a0, fcsr", [0x1234, 0, 0], 0x34),
        ("csrrci a0, fflags, 4", [0; 3], 0x14),
        ("csrrs a0, frm, a1; csrr a0, fcsr", [2, 0, 0], 0x70),
        ("csrrsi zero, fflags, 1; csrrc zero, frm, a1; csrr a0, fcsr", [1, 0, 0], 0x51),
        ("csrw 0x305, a1; csrr a0, 0x305", [77, 0, 0], 77),
        ("csrw warp, a1; csrr a0, warp", [77, 0, 0], 0),
        ("csrr a0, marchid", [0; 3], u32::from_be_bytes(*b"muon")),
        ("csrr t0, minstret; nop; csrr a0, minstret; sub a0, a0, t0", [0; 3], 2),
    ]);
}

#[test]
fn a_reserved_dynamic_rounding_mode_is_illegal_only_where_it_is_used() {
    let rig = Rig::open();
    let legal = "csrrwi zero, frm, 5; fmin.s a0, a0, a0; fadd.s a0, a0, a0, rne";
    assert_eq!(rig.lanes(&format!("{legal}; li a0, 1")), [1; 16]);
    if let Some(fault) = rig.report_of(&format!("{legal}; fadd.s a0, a0, a0; tmc zero")) {
        assert!(matches!(fault.kind, libnpu::FaultKind::IllegalInstruction(_)));
        assert_eq!(fault.location.unwrap().pc, 0x1000_0018);
    }
}
