//! One warp, on every class of lane mask.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

const AVX2: Way = Way::Narrow(BackEnd::Avx2);
const CRANELIFT: Way = Way::Narrow(BackEnd::Cranelift);
const MASKS: [u16; 5] = [0x0001, 0x0400, 0xffff, 0x5a5a, 0xff00];
const MODES: [&str; 6] = ["", ", rne", ", rtz", ", rdn", ", rup", ", rmm"];
const INTEGER: [&str; 18] = [
    "add", "sub", "sll", "slt", "sltu", "xor", "srl", "sra", "or", "and", "mul", "mulh", "mulhsu",
    "mulhu", "div", "divu", "rem", "remu",
];
const IMMEDIATE: [&str; 6] = ["addi", "slti", "sltiu", "xori", "ori", "andi"];
const SHIFTS: [&str; 3] = ["slli", "srli", "srai"];
/// Names, operands, and whether there is a rounding mode.
const FLOAT: [(&[&str], usize, bool); 5] = [
    (&["fadd.$", "fsub.$", "fmul.$", "fdiv.$"], 2, true),
    (&["fmadd.$", "fmsub.$", "fnmsub.$", "fnmadd.$"], 3, true),
    (&["fsqrt.$", "fcvt.w.$", "fcvt.wu.$", "fcvt.$.w", "fcvt.$.wu"], 1, true),
    (&["fsgnj.$", "fsgnjn.$", "fsgnjx.$", "fmin.$", "fmax.$", "feq.$", "flt.$", "fle.$"], 2, false),
    (&["fclass.$"], 1, false),
];
/// Zeros, ones, infinities, NaNs of each kind, the ends of each range, and ties.
const EDGES: [u32; 28] = [
    0,
    1,
    31,
    33,
    0x0080_0000,
    0x007f_ffff,
    0x0100_0001,
    0x3eff_ffff,
    0x3f00_0000,
    0x3f80_0000,
    0x3fc0_0000,
    0x4020_0000,
    0x4aff_ffff,
    0x4b00_0001,
    0x4f00_0000,
    0x4f80_0000,
    0x7f7f_ffff,
    0x7f80_0000,
    0x7fa0_0001,
    0x7fff_ffff,
    0x8000_0000,
    0x8000_0081,
    0xbf00_0000,
    0xc020_0000,
    0xcf00_0001,
    0xff80_0000,
    0xffc1_2345,
    0xffff_ffff,
];

fn float_line(name: &str, format: &str, rd: u8, sources: &[u8], mode: &str) -> String {
    let sources: String = sources.iter().map(|source| format!(", x{source}")).collect();
    format!("{} x{rd}{sources}{mode}", name.replace('$', format))
}

#[test]
fn every_operation_agrees_on_every_pair_of_edge_values() {
    let mut lines: Vec<_> = INTEGER.map(|name| format!("{name} x11, x12, x13")).into();
    for (names, operands, rounds) in FLOAT {
        for (name, mode) in names.iter().flat_map(|name| MODES.map(|mode| (name, mode))) {
            if rounds || mode.is_empty() {
                lines.push(float_line(name, "s", 11, &[12, 13, 14][..operands], mode));
            }
        }
    }
    // The second operation's flags tell whether the first has left a signalling NaN.
    let chained =
        ["fmin", "fmax", "fadd"].map(|name| format!("{name}.s x11, x12, x13; fadd.s x11, x11, x0"));
    lines.extend(chained);
    // Three tables of operands, and then room for the results and the flags.
    let (pairs, table) = (EDGES.len() * EDGES.len(), PAGE / 4);
    let operand = |index: usize| {
        let (a, b) = (index % table / EDGES.len(), index % table % EDGES.len());
        EDGES[[a, b, 3 * a + 5 * b, 0][index / table % 4] % EDGES.len()]
    };
    let mut rigs = [Way::Reference, Way::Translated(1), Way::Translated(2), AVX2, CRANELIFT]
        .map(Rig::one_core);
    for line in lines {
        for (mask, stride) in [(0x0001, 4), (0xffff, 64), (0x7ffe, 64)] {
            let source = format!(
                "csrr t0, lane; slli t0, t0, 2; add a0, a0, t0; li t0, {mask}; tmc t0; li t1, {}
                 loop: lw x12, 0(a0); lw x13, 4096(a0); lw x14, 8192(a0); {line}
                 sw x11, 12288(a0); csrr t0, fflags; sw t0, 16384(a0)
                 addi a0, a0, {stride}; addi t1, t1, -1; bnez t1, loop; tmc zero",
                4 * pairs / stride
            );
            let [reference, others @ ..] = rigs.each_mut().map(|rig| {
                rig.fill_data((0..).map(operand));
                rig.run(&source)
            });
            assert!(reference.outcome.is_ok(), "{line}");
            for other in others {
                assert_eq!(reference.difference(&other), None, "{line} on lanes {mask:#x}");
            }
        }
    }
    assert!(rigs[1].regions() > 100);
}

/// Programs work on x8 to x15.
fn register() -> impl Strategy<Value = u8> {
    prop_oneof![15 => 8..16_u8, 1 => Just(0)]
}

fn value() -> impl Strategy<Value = u32> {
    prop_oneof![select(EDGES.to_vec()), any::<u32>(), (-9.0_f32..9.0).prop_map(f32::to_bits)]
}

fn arithmetic() -> impl Strategy<Value = String> {
    let registers = || prop::array::uniform4(register());
    let format = prop_oneof![7 => Just("s"), 1 => Just("h")];
    let mode = prop_oneof![3 => Just(""), 1 => select(MODES.to_vec())];
    let csrs =
        vec!["fflags", "lane", "lane_mask", "warp", "cores", "minstret", "mcycle", "mhartid"];
    prop_oneof![
        6 => (select(INTEGER.to_vec()), registers())
            .prop_map(|(name, [rd, a, b, _])| format!("{name} x{rd}, x{a}, x{b}")),
        3 => (select(IMMEDIATE.to_vec()), registers(), value())
            .prop_map(|(name, [rd, a, ..], value)| format!("{name} x{rd}, x{a}, {value}")),
        1 => (select(SHIFTS.to_vec()), registers(), 0..32)
            .prop_map(|(name, [rd, a, ..], amount)| format!("{name} x{rd}, x{a}, {amount}")),
        1 => (select(vec!["lui", "auipc"]), register(), value())
            .prop_map(|(name, rd, value)| format!("{name} x{rd}, {value}")),
        12 => (select(FLOAT.to_vec()), any::<usize>(), format, registers(), mode).prop_map(
            |((names, operands, rounds), name, format, [rd, sources @ ..], mode)| {
                let mode = if rounds { mode } else { "" };
                float_line(names[name % names.len()], format, rd, &sources[..operands], mode)
            }
        ),
        2 => (register(), select(csrs)).prop_map(|(rd, csr)| format!("csrr x{rd}, {csr}")),
    ]
}

/// x16 to x19 point to global memory and x20 to shared memory, each with its own lane pattern.
fn access() -> impl Strategy<Value = String> {
    let kinds = vec![
        ("lw", 4),
        ("lw", 4),
        ("sw", 4),
        ("sw", 4),
        ("lh", 2),
        ("lhu", 2),
        ("sh", 2),
        ("lb", 1),
        ("lbu", 1),
        ("sb", 1),
    ];
    let offset = prop_oneof![3 => -8..8, 1 => -300..300];
    (select(kinds), register(), 16..21_u8, offset, 0..400).prop_map(
        |((name, width), value, base, offset, luck)| {
            let space = if base == 20 { ".shared" } else { "" };
            let offset = offset * width + i32::from(luck == 0);
            match luck % 16 {
                // An address that depends on data, and one that keeps its root.
                1 => format!(
                    "andi x22, x9, 60; add x22, x22, x{base}; {name}{space} x{value}, {offset}(x22)"
                ),
                2 => format!("addi x22, x{base}, 24; {name}{space} x{value}, {offset}(x22)"),
                _ => format!("{name}{space} x{value}, {offset}(x{base})"),
            }
        },
    )
}

/// `@` stands for a label of the piece's own.
fn piece() -> impl Strategy<Value = String> {
    let plain = || prop_oneof![2 => arithmetic(), 1 => access()];
    let branches = vec!["beq", "bne", "blt", "bge", "bltu", "bgeu"];
    prop_oneof![
        60 => plain(),
        5 => (select(branches), register(), register(), plain())
            .prop_map(|(name, a, b, skipped)| format!("{name} x{a}, x{b}, @; {skipped}; @:")),
        2 => (plain(), plain())
            .prop_map(|(a, b)| format!("li x23, 3; @: {a}; {b}; addi x23, x23, -1; bnez x23, @")),
        2 => (register(), plain()).prop_map(|(condition, body)| format!("split x{condition}; {body}; join")),
        4 => (select(vec!["pred", "pred.n"]), register(), plain(), plain()).prop_map(|(name, condition, a, b)| {
            format!("csrr x25, lane_mask; {name} x{condition}, x25; {a}; {b}; csrr x26, lane_mask; tmc x26; tmc x25")
        }),
        // Any lanes that are on may stay on, or else none does.
        2 => (register(), plain(), 0..40).prop_map(|(lanes, body, luck)| {
            let first = if luck == 0 { "zero" } else { "x25" };
            format!("csrr x25, lane_mask; and x26, x25, x{lanes}; bnez x26, @; mv x26, {first}; @: tmc x26; {body}; tmc x25")
        }),
        2 => Just("call routine".to_owned()),
        // These take the host's registers from the others.
        1 => Just((32..60).map(|r| format!("add x{r}, x{r}, x{r};").repeat(3)).collect()),
        1 => select(vec!["fence", "fence.i", "fence.s", "csrw fflags, x9"]).prop_map(str::to_owned),
        1 => (0..5, plain()).prop_map(|(mode, body)| format!("csrrwi zero, frm, {mode}; {body}; csrw frm, zero")),
        // The routine's first instruction gets another immediate.
        1 => Just("andi x22, x21, 2; li x24, routine; sb x22, 5(x24)".to_owned()),
    ]
}

fn program() -> impl Strategy<Value = String> {
    // Most start where they will cross a page, and some run off the end of what they may touch.
    let start = prop_oneof![12 => select(vec![0x0900, 0x0f00, 0x3f00, 0x4f80]), 1 => select(vec![0x6b00, 0x7b00])];
    let shared = prop_oneof![12 => Just(0x1000), 1 => Just(shared::MEMORY_BYTES - 0x200)];
    let body = prop::collection::vec(piece(), 1..40);
    (select(MASKS.to_vec()), start, shared, body).prop_map(|(mask, start, shared, body)| {
        let numbered =
            body.iter().enumerate().map(|(index, piece)| piece.replace('@', &format!(".{index}")));
        let body = numbered.collect::<Vec<_>>().join("\n");
        let values: String = (8..16).map(|r| format!("lw x{r}, {}(x17);", 64 * r)).collect();
        let advance: String = (16..21).map(|r| format!("addi x{r}, x{r}, 68;")).collect();
        format!(
            "csrr t0, lane; slli t0, t0, 2; addi x16, a0, {start}; add x17, x16, t0
             andi t1, t0, 12; add x18, x16, t1; li t1, -7; mul t1, t1, t0; add x19, x16, t1
             addi x20, t0, {shared}; {values} li t0, {mask}; tmc t0; li x21, 12
             loop: {body}
             {advance} addi x21, x21, -1; bnez x21, loop; tmc zero
             routine: addi x8, x8, 1; fadd.s x10, x10, x11; ret"
        )
    })
}

#[test]
fn random_programs_leave_the_same_state_and_the_same_faults() {
    let cases = if std::env::var_os("NPU_THOROUGH").is_some() { 20_000 } else { 500 };
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let ways = [Way::Reference, Way::Quick, Way::Translated(2), AVX2, CRANELIFT];
    // The rigs last, so each program also finds the translations of those before it.
    let rigs = std::cell::RefCell::new((ways.map(Rig::one_core), [0, 0]));
    let inputs = (program(), prop::collection::vec(value(), 61));
    let outcome = TestRunner::new(config).run(&inputs, |(source, values)| {
        let (rigs, [ended, faulted]) = &mut *rigs.borrow_mut();
        let [reference, others @ ..] = rigs.each_mut().map(|rig| {
            rig.fill_data(values.iter().copied().cycle());
            rig.run(&source)
        });
        *if reference.outcome.is_ok() { ended } else { faulted } += 1;
        for (other, way) in others.iter().zip(&ways[1..]) {
            prop_assert_eq!(reference.difference(other), None, "{:?}", way);
        }
        Ok(())
    });
    outcome.unwrap();
    let (rigs, [ended, faulted]) = rigs.into_inner();
    assert!(ended > cases / 2 && faulted > cases / 50, "{ended} ended and {faulted} faulted");
    assert!(rigs[2].regions() > 0);
}

#[test]
fn a_loop_that_rewrites_itself_runs_the_new_instruction_at_once() {
    // Halfway through, the store turns from data to the word that follows it.
    let source = "li t0, 1; tmc t0; li t1, 1000; li t3, other; lw t2, 0(t3); mv t3, a0
        loop: sw t2, 0(t3)
        patched: addi s0, s0, 1
        li t4, 500; bne t1, t4, .same; li t3, patched
        .same: addi t1, t1, -1; bnez t1, loop; tmc zero
        other: addi s1, s1, 1";
    let mut rig = Rig::one_core(Way::Translated(10));
    let state = rig.run(source);
    assert_eq!([state.registers[8][0], state.registers[9][0]], [501, 499]);
    assert!(rig.regions() >= 2);
}

#[test]
fn a_spinning_warp_follows_a_change_that_the_host_makes_to_its_code() {
    let mut rig = Rig::one_core(Way::Translated(10));
    rig.load("loop: j loop");
    rig.start();
    assert!((0..10).all(|_| rig.gpu.run_slice(&rig.space).is_pending()));
    assert_eq!((rig.regions(), rig.gpu.abort().pc), (1, RESET_PC));
    rig.memory.write(CODE, &muon::assemble("tmc zero").unwrap().segments[0].data).unwrap();
    assert!((0..20).any(|_| rig.gpu.run_slice(&rig.space).is_ready()));
}

#[test]
fn a_launch_compares_code_only_after_a_new_serial_or_a_write_of_the_devices() {
    let mut rig = Rig::one_core(Way::Translated(1));
    let mut value_after = |value: u32, serial, written: std::ops::Range<u32>| {
        rig.load(&format!("li s0, {value}; tmc zero"));
        rig.gpu.note_write(0, written.start.into()..written.end.into());
        let code_serial = Some(serial);
        rig.gpu.start(
            0,
            Launch { entry: RESET_PC, race_free: true, code_serial, ..Launch::default() },
        );
        rig.finish().unwrap();
        rig.gpu.cores[0].warps[0].get(8, 0)
    };
    let (elsewhere, in_code) = (DATA..DATA + 4, RESET_PC - 4..RESET_PC + 4);
    assert_eq!([1, 1, 2].map(|value| value_after(value, 7, elsewhere.clone())), [1; 3]);
    assert_eq!([3, 3].map(|value| value_after(value, 8, elsewhere.clone())), [3, 3]);
    assert_eq!(value_after(4, 8, in_code), 4);
}

#[test]
fn a_patch_that_ends_a_turn_takes_effect_and_costs_no_translation() {
    let mut rig = Rig::one_core(Way::Translated(10));
    for _ in 0..3 {
        rig.load("loop: j loop");
        rig.start();
        assert!((0..10).all(|_| rig.gpu.run_slice(&rig.space).is_pending()));
        rig.load("tmc zero");
        rig.gpu.expect_pause();
        assert!((0..2).any(|_| rig.gpu.run_slice(&rig.space).is_ready()));
    }
    assert_eq!(rig.regions(), 1);
}

#[test]
fn lanes_that_part_and_gather_from_anywhere_stay_in_translated_code() {
    let source = "csrr s0, lane; li s1, -1; li t1, 20000
        loop: mul t0, s0, t1; srli t2, t0, 3; andi t0, t0, 4092; add t0, t0, a0; lw t3, 0(t0)
        pred t2, s1; add t3, t3, s0; sw t3, 4096(t0); tmc s1
        addi t1, t1, -1; bnez t1, loop; tmc zero";
    let [interpreted, translated] = [Way::Quick, Way::Translated(10)].map(|way| {
        let mut rig = Rig::one_core(way);
        rig.load(source);
        rig.start();
        (0..).take_while(|_| rig.gpu.run_slice(&rig.space).is_pending()).count()
    });
    // A slice is so much effort, and an interpreted instruction costs 30 times a translated one.
    assert!(translated * 15 < interpreted, "{translated} slices against {interpreted}");
}

#[test]
fn cold_code_is_not_translated() {
    let mut rig = Rig::one_core(Way::Translated(super::super::HOT));
    let counting =
        |rounds| format!("li t1, {rounds}; loop: addi t1, t1, -1; bnez t1, loop; tmc zero");
    rig.run(&counting(20));
    assert_eq!(rig.regions(), 0);
    rig.run(&counting(1000));
    assert_eq!(rig.regions(), 1);
}
