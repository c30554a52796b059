//! Loading programs, and what they find when they start.

use libnpu::{Argument, Command, ErrorKind::*};
use muon::{Image, ImageKind, assemble};
use npu_tests::*;

const DOUBLE: &str = "lw t0, input(zero); add t0, t0, t0; sw t0, output(zero); tohost zero
    .data; input: .word 21; output: .word 0";

#[test]
fn variables_are_reached_by_name() {
    let rig = Rig::open();
    let program = rig.program(DOUBLE);
    let (input, output) = (program.symbol("input").unwrap(), program.symbol("output").unwrap());
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&output), [42]);
    rig.run(&[Command::copy(&output, &input), Command::dispatch(&program)]).unwrap();
    assert_eq!(words(&output), [84]);

    assert_refused(program.symbol("inptu"), NotFound, "the variables are input, output");
    assert_refused(program.memory(0x1000_2000, 1), InvalidArgument, "outside the program");
    assert_refused(program.memory(u64::MAX, usize::MAX), InvalidArgument, "outside the program");
}

#[test]
fn a_fused_file_runs_and_its_gaps_are_zeroed_memory() {
    let rig = Rig::open();
    let mut image = assemble(
        "lw t0, 0x10002000(zero); lw t1, 0x10004000(zero); add t0, t0, t1
        sw t0, 0x10003000(zero); tohost zero; .data; .word 5",
    )
    .unwrap();
    image.segments[1].address = 0x1000_4000;
    let program = rig.load(&Image { kind: ImageKind::Fused, ..image }.to_elf().unwrap()).unwrap();
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.memory(0x1000_3000, 4).unwrap()), [5]);
    assert_refused(program.symbol("input"), NotFound, "a fused file has none");
}

#[test]
fn every_lane_has_the_stack_and_the_argument_area_that_radiances_runtime_assumes() {
    let rig = Rig::open();
    let program = rig.program(
        "csrr t0, warps; li t1, .all; wspawn t0, t1
         .all: csrr t0, mhartid; li t1, 8208; mul t0, t0, t1; li sp, 0x7f000000; sub sp, sp, t0
         sw sp, -4(sp); sw sp, -8208(sp); lw t0, 0x0fff0000(zero); sw t0, -8(sp)
         lw t0, -8(sp); sw t0, seen(zero); addi t0, t0, -7; tohost t0; .data; seen: .word 0",
    );
    program.memory(0x0fff_0000, 4).unwrap().write(0, &[7]).unwrap();
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("seen").unwrap()), [7]);
}

#[test]
fn a_context_holds_one_fixed_program_at_a_time() {
    let rig = Rig::open();
    let file = assemble(DOUBLE).unwrap().to_elf().unwrap();
    let first = rig.load(&file).unwrap();
    rig.dispatch(&first, &[]).unwrap();
    assert_refused(rig.load(&file), AddressInUse, "drop the executable");
    drop(first);
    assert_eq!(words(&rig.load(&file).unwrap().symbol("output").unwrap()), [0]);

    assert_refused(rig.load(&file[..100]), BadExecutable, "truncated");
    assert_refused(rig.load(b"text"), BadExecutable, "not an ELF file");
}

#[test]
fn arguments_arrive_in_order_up_to_their_limit() {
    let rig = Rig::open();
    let program = rig.program(
        "beqz a0, .end; li t0, 0
         .next: add t1, a0, t0; lw t1, 0(t1); sw t1, seen(t0); addi t0, t0, 4; li t1, 1024; bne t0, t1, .next
         .end: tmc zero; .data; seen: .zero 1024",
    );
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("seen").unwrap()), [0; 256]);

    let values: Vec<_> = (0..=256).map(|index| u32::MAX - index).collect();
    let arguments: Vec<Argument> = values.iter().map(|&value| value.into()).collect();
    assert_refused(rig.dispatch(&program, &arguments), Exhausted, "limit of 256");
    rig.dispatch(&program, &arguments[..256]).unwrap();
    assert_eq!(words(&program.symbol("seen").unwrap()), values[..256]);
}

#[test]
fn a_program_may_rewrite_itself_and_run_its_data() {
    let rig = Rig::open();
    let results = rig.lanes(
        "call .patched; lw t0, .model(zero); lw t1, .model+4(zero); sw t0, .patched(zero); sw t1, .patched+4(zero)
         fence; fence.i; call .patched; j .done
         .model: addi a0, a0, 100
         .patched: addi a0, a0, 1; ret
         .done:",
    );
    assert_eq!(results, [101; 16]);
    rig.dispatch(&rig.program("j .there; .data; .there: tohost zero"), &[]).unwrap();
}
