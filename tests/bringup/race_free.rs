//! A race-free dispatch may run by a quicker route, which must give what lockstep gives.

use std::time::Duration;

use libnpu::{Command, Counters, Dispatch, Executable, Fault, FaultKind};
use muon::{Image, Instruction, Note, Op, assemble};
use npu_tests::*;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use zerocopy::IntoBytes;

const BODY_WORDS: usize = 48;
/// The body works on x8 to x15, and x16 points to the state.
const REGISTERS: std::ops::Range<u8> = 8..16;
const STATE_WORDS: usize = 32;

fn race_free() -> Note {
    Note { isa: "muon".into(), race_free: true, ..Note::default() }
}

fn load(rig: &Rig, source: &str) -> Executable {
    let image = Image { note: Some(race_free()), ..assemble(source).unwrap() };
    rig.load(&image.to_elf().unwrap()).unwrap()
}

/// Loads the registers and `frm` from the state, runs the body, and stores them with the flags.
fn frame() -> Image {
    let each =
        |op: &str| REGISTERS.map(|r| format!("{op} x{r}, {}(x16);", 4 * r)).collect::<String>();
    let (load, store, body) = (each("lw"), each("sw"), "nop;".repeat(BODY_WORDS + 4));
    assemble(&format!(
        "csrr t0, mhartid; sltiu t0, t0, 1; tmc t0; csrr x17, minstret
         lw x16, 0(a0); lw t0, 0(x16); csrrw zero, frm, t0; {load}
         body: {body}
         {store} csrr t0, fflags; sw t0, 0(x16); csrr t0, minstret; sub t0, t0, x17; sw t0, 4(x16)
         fence; tmc zero"
    ))
    .unwrap()
}

fn instruction(may_fault: bool) -> impl Strategy<Value = u64> {
    let opcodes = vec![
        0x03_u64, 0x13, 0x17, 0x23, 0x33, 0x37, 0x43, 0x47, 0x4b, 0x4f, 0x53, 0x53, 0x53, 0x63,
        0x6f,
    ];
    let legal = move |(opcode, bits, registers): (u64, u64, [u8; 4])| {
        // Most words are illegal, so step through the functions from a random one.
        let word = |step: u64| {
            (bits.wrapping_add(step << 52 | step << 17)) & 0x07f0_00ff_300e_0000 | opcode
        };
        let old = (0..128).find_map(|step| Instruction::decode(word(step)))?;
        let [rd, rs1, rs2, rs3] = registers.map(|register| REGISTERS.start + register % 8);
        let new = Instruction { rd, rs1, rs2, rs3, ..old };
        // One access in sixty-four may be misaligned.
        let place = |width| {
            (bits as u32 % 128)
                & if may_fault && bits >> 8 & 63 == 0 { !0 } else { !(width as u32 - 1) }
        };
        match old.op {
            Op::Load(_, width, _) | Op::Store(_, width) => {
                Instruction { rs1: 16, imm: place(width), ..new }
            }
            Op::Branch(_) | Op::Jal => Instruction { imm: 8 + bits as u32 % 4 * 8, ..new },
            _ => new,
        }
        .encode()
    };
    (prop::sample::select(opcodes), any::<u64>(), any::<[u8; 4]>())
        .prop_filter_map("illegal", legal)
}

fn value() -> impl Strategy<Value = u32> {
    let edges = vec![
        0,
        1,
        u32::MAX,
        0x8000_0000,
        0x7f80_0000,
        0xff80_0000,
        0x7fa0_0001,
        0xffc1_2345,
        0x7f7f_ffff,
        0x0080_0000,
    ];
    prop_oneof![prop::sample::select(edges), any::<u32>(), (-9.0_f32..9.0).prop_map(f32::to_bits)]
}

/// A body, and the state from which it starts.
type Case = (Vec<u64>, Vec<u32>);

fn cases(may_fault: bool) -> Vec<Case> {
    let mut runner =
        TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() });
    let case = (
        prop::collection::vec(instruction(may_fault), BODY_WORDS),
        prop::collection::vec(value(), STATE_WORDS - 1),
        prop_oneof![3 => Just(0_u32), 1 => 0..5_u32],
    )
        .prop_map(|(code, values, rounding)| (code, [vec![rounding], values].concat()));
    (0..400).map(|_| case.new_tree(&mut runner).unwrap().current()).collect()
}

/// The state and the fault with which each case ends, in a context of their own.
fn outcomes(note: Option<Note>, cases: &[Case]) -> Vec<(Vec<u32>, Option<Fault>)> {
    let (rig, image) = (Rig::open(), Image { note, ..frame() });
    let program = rig.load(&image.to_elf().unwrap()).unwrap();
    let body = image.symbols.all().iter().find(|symbol| symbol.name == "body").unwrap();
    let body = program.memory(body.address.into(), 8 * BODY_WORDS).unwrap();
    let state = rig.allocate(4 * STATE_WORDS).unwrap();
    let run = |(code, start): &Case| {
        body.write(0, code.as_bytes()).unwrap();
        state.write(0, start.as_bytes()).unwrap();
        let outcome = rig.dispatch(&program, &[(&state).into()]);
        rig.restart().unwrap();
        (words(&state), outcome.err().map(|error| error.fault().cloned().unwrap()))
    };
    cases.iter().map(run).collect()
}

#[test]
fn random_programs_give_the_same_state_and_the_same_faults() {
    // A fault that is not reported would only hang the cores.
    let may_fault = Rig::open().capabilities().fault_reports;
    let cases = cases(may_fault);
    let [lockstep, race_free] = [None, Some(race_free())].map(|note| {
        let place = |fault: Option<Fault>| fault.map(|fault| (fault.kind, fault.location));
        outcomes(note, &cases).into_iter().map(move |(state, fault)| (state, place(fault)))
    });
    let mut has_faulted = false;
    for ((lockstep, race_free), case) in lockstep.zip(race_free).zip(&cases) {
        assert_eq!(lockstep, race_free, "{case:x?}");
        has_faulted |= lockstep.1.is_some();
    }
    assert_eq!(has_faulted, may_fault);
}

#[test]
fn a_hot_loop_is_counted_exactly_and_faults_at_the_end_of_its_buffer() {
    let rig = Rig::open();
    let program = load(
        &rig,
        "lw t1, 0(a0); lw t2, 4(a0)
         loop: addi t2, t2, -1; guilty: sw t2, 0(t1); addi t1, t1, 4; bnez t2, loop; tmc zero",
    );
    // A buffer this large has an unmapped page behind it.
    let (memory, counters) =
        (rig.allocate(1 << 20).unwrap(), rig.allocate(Counters::SIZE).unwrap());
    let run = |words: u32| {
        let arguments = [(&memory).into(), words.into()];
        rig.run(&[
            Command::dispatch(Dispatch::new(&program).arguments(&arguments)),
            Command::sample(&counters),
        ])
    };
    if !rig.capabilities().isolation {
        // The chip as built counts no instruction, and has no end of a buffer to fault at.
        run(1 << 10).unwrap();
        assert_eq!(Counters::read(&counters).unwrap().warp_instructions(), None);
        return assert!(
            words(&memory.slice(..4 << 10).unwrap()).into_iter().eq((0..1 << 10).rev())
        );
    }
    run(1 << 18).unwrap();
    let (geometry, counted) = (rig.capabilities().geometry, Counters::read(&counters).unwrap());
    let expected = u64::from(geometry.clusters * geometry.cores) * (3 + (4 << 18));
    assert_eq!(counted.warp_instructions(), Some(expected));
    assert_eq!(counted.lane_instructions(), Some(16 * expected));

    let fault = run(1 << 19).unwrap_err().fault().cloned().unwrap();
    assert_eq!(fault.kind, FaultKind::BadWrite(memory.address() + (1 << 20)));
    assert_eq!(fault.location.unwrap().symbol.as_deref(), Some("guilty"));
}

#[test]
fn the_watchdog_ends_a_hot_loop() {
    let rig = Rig::open();
    let program = load(&rig, "nop; spin: j spin");
    let dispatch = Dispatch::new(&program).timeout(Duration::from_millis(100));
    let error = rig.run(&[Command::dispatch(dispatch)]).unwrap_err();
    assert!(error.to_string().contains("100ms"), "{error}");
    assert_eq!(error.to_string().contains("<spin>"), rig.capabilities().fault_reports, "{error}");
}

#[test]
fn the_rounding_mode_of_the_thread_that_opens_a_device_does_not_reach_it() {
    unsafe extern "C" {
        safe fn fegetround() -> i32;
        fn fesetround(mode: i32) -> i32;
    }
    let open = || {
        // SAFETY: nothing that this thread computes depends on the mode.
        let set = |mode| unsafe { fesetround(mode) } == 0 && fegetround() == mode;
        // `FE_UPWARD`, on whichever of x86-64, arm64 and RISC-V this is.
        assert!([0x800, 0x40_0000, 3].into_iter().any(set));
        Rig::open()
    };
    let rig = std::thread::spawn(open).join().unwrap();
    // 1 plus 2^-30 is 1, unless it is rounded up.
    let program = load(
        &rig,
        "li t0, 0x3f800000; li t1, 0x30800000; li t2, 100000
         loop: fadd.s t0, t0, t1; addi t2, t2, -1; bnez t2, loop
         sw t0, sum(zero); fence; tmc zero; .data; sum: .word 0",
    );
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("sum").unwrap()), [1.0_f32.to_bits()]);
}
