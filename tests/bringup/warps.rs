//! Lanes, divergence, spawning and barriers.

use libnpu::{Command, Dispatch, FaultKind};
use npu_tests::*;

fn by_lane(value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..16).map(value).collect()
}

#[test]
fn the_mask_comes_from_the_leader_and_guards_writes() {
    let results = Rig::open().lanes("li t0, 0xfffc; tmc t0; csrr t0, lane; slli t0, t0, 4; ori t0, t0, 9; tmc t0; csrr a0, lane_mask");
    assert_eq!(results, by_lane(|lane| if [0, 3, 5].contains(&lane) { 0x29 } else { 0 }));
}

#[test]
fn a_split_runs_one_side_and_then_the_other() {
    let rig = Rig::open();
    // Each side appends its mask to a word in shared memory; the condition is bit 0 alone.
    let order = |split: &str| {
        rig.lanes(&format!(
            "sw.shared zero, 0(zero); csrr t0, lane; {split} t0
             lw.shared t1, 0(zero); slli t1, t1, 16; csrr t2, lane_mask; or t1, t1, t2; sw.shared t1, 0(zero)
             join; lw.shared a0, 0(zero)"
        ))
    };
    assert_eq!(order("split"), [0xaaaa_5555; 16]);
    assert_eq!(order("split.n"), [0x5555_aaaa; 16]);
}

#[test]
fn a_uniform_split_runs_once() {
    let results = Rig::open()
        .lanes("li t0, 1; split t0; split zero; split.n t0; addi a0, a0, 1; join; join; join");
    assert_eq!(results, [1; 16]);
}

#[test]
fn nested_branches_reconverge() {
    let results = Rig::open().lanes(
        "csrr s0, lane; sltiu t0, s0, 6; split.n t0; beqz t0, .high
           andi t1, s0, 1; split t1; bnez t1, .odd
             li a0, 10; j .inner
           .odd: li a0, 20
           .inner: join; j .outer
         .high: li a0, 30
         .outer: join; add a0, a0, s0",
    );
    assert_eq!(results, by_lane(|lane| lane + if lane >= 6 { 30 } else { 10 + 10 * (lane % 2) }));
}

#[test]
fn the_divergence_stack_is_eight_deep() {
    let rig = Rig::open();
    let nest = |depth| {
        format!(
            "csrr t0, lane; {} addi a0, a0, 1; {}",
            "split t0;".repeat(depth),
            "join;".repeat(depth)
        )
    };
    assert_eq!(rig.lanes(&nest(8)), [1; 16]);
    if let Some(fault) = rig.report_of(&format!("{} tmc zero", nest(9))) {
        assert_eq!((fault.kind, fault.location.unwrap().pc), (FaultKind::Divergence, 0x1000_0048));
    }
}

#[test]
fn a_predicate_runs_each_lanes_own_number_of_rounds() {
    let rig = Rig::open();
    for (test, pred) in [("sltu t1, a0, s0", "pred"), ("sltu t1, a0, s0; xori t1, t1, 1", "pred.n")]
    {
        let results = rig.lanes(&format!(
            "csrr s0, lane; addi s0, s0, 1; csrr s1, lane_mask
             .again: addi a0, a0, 1; {test}; {pred} t1, s1; bltu a0, s0, .again
             csrr t0, lane_mask; add a0, a0, t0"
        ));
        assert_eq!(results, by_lane(|lane| 0x1_0000 + lane));
    }
}

#[test]
fn a_plain_branch_moves_the_whole_warp_if_any_lane_takes_it() {
    let rig = Rig::open();
    assert_eq!(
        rig.lanes("csrr t0, lane; li t1, 15; beq t0, t1, .taken; li a0, 1; .taken:"),
        [0; 16]
    );
    let results = rig.lanes("csrr t0, lane; slli t0, t0, 3; jalr zero, .there(t0); .there: addi a0, a0, 1; addi a0, a0, 1");
    assert_eq!(results, [2; 16]);
}

#[test]
fn every_lane_knows_its_place() {
    let rig = Rig::open();
    let geometry = rig.capabilities().geometry;
    let program = rig.program(&format!(
        "csrr t0, warps; li t1, .all; wspawn t0, t1
         .all: csrr t0, cluster; csrr t1, cores; mul t0, t0, t1; csrr t1, core; add t0, t0, t1
         csrr t1, warps; mul t0, t0, t1; csrr t1, warp; add t0, t0, t1
         csrr t1, lanes; mul t0, t0, t1; csrr t1, lane; add t0, t0, t1
         csrr t1, mhartid; slli t1, t1, 2; addi t0, t0, 1; sw t0, places(t1); tmc zero
         .data; places: .zero {}",
        4 * geometry.total_lanes()
    ));
    rig.dispatch(&program, &[]).unwrap();
    assert!(
        words(&program.symbol("places").unwrap()).into_iter().eq(1..=geometry.total_lanes() as u32)
    );
}

#[test]
fn a_spawn_starts_only_idle_warps_and_their_registers_survive() {
    let results = Rig::open().lanes(
        "li s0, 3; li t1, .first; wspawn s0, t1; csrr s1, warp_mask
         li t1, .wrong; wspawn s0, t1; call .join_all
         li t1, .second; wspawn s0, t1; call .join_all
         lw.shared a0, 8(zero); slli a0, a0, 8; or a0, a0, s1; j .done
         .join_all: csrr t0, warp_mask; addi t0, t0, -1; bnez t0, .join_all; ret
         .first: li s2, 0x40; nop; nop; nop; nop; nop; nop; tmc zero
         .second: csrr t0, warp; add s2, s2, t0; slli t0, t0, 2; sw.shared s2, 0(t0); tmc zero
         .wrong: li t0, 1; tohost t0
         .done:",
    );
    assert_eq!(results, [0x4207; 16]);
}

#[test]
fn another_warp_can_restart_warp_zero() {
    let rig = Rig::open();
    let program = rig.program(
        "li t0, 2; li t1, .helper; wspawn t0, t1; tmc zero
         .helper: csrr t0, warp_mask; andi t0, t0, 1; bnez t0, .helper
         li t0, 1; li t1, .reborn; wspawn t0, t1; tmc zero
         .reborn: csrr t0, lane_mask; sw t0, mask(zero); tmc zero; .data; mask: .word 0",
    );
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("mask").unwrap()), [0xffff]);
}

/// In each round a different warp is slow to write its word, and all then read that word.
#[test]
fn barriers_hold_every_warp_of_a_cluster_and_can_be_reused() {
    let rig = Rig::open();
    let program = rig.program(
        "csrr t0, warps; li t1, .all; wspawn t0, t1
         .all: csrr s0, warps; csrr t0, cores; mul s0, s0, t0
         csrr s1, mhartid; srli s1, s1, 4; remu s1, s1, s0; li s2, 0
         .round: bne s1, s2, .meet
           li t0, 40; .delay: addi t0, t0, -1; bnez t0, .delay
           addi t0, s2, 1000; sw.shared t0, 0(zero)
         .meet: barrier s2, s0
           lw.shared t0, 0(zero); sub t0, t0, s2; addi t0, t0, -1000; bnez t0, .end
           li t1, 15; barrier t1, s0
           addi s2, s2, 1; bne s2, s0, .round
         sw s0, rounds(zero)
         .end: tohost t0; .data; rounds: .word 0",
    );
    rig.dispatch(&program, &[]).unwrap();

    let geometry = rig.capabilities().geometry;
    assert_eq!(words(&program.symbol("rounds").unwrap()), [geometry.cores * geometry.warps]);
}

#[test]
fn a_failing_verdict_from_any_warp_fails_the_run() {
    let rig = Rig::open();
    let last = rig.capabilities().geometry.total_lanes() / 16 - 1;
    let source = format!(
        "csrr t0, warps; li t1, .all; wspawn t0, t1
         .all: csrr t0, mhartid; srli t0, t0, 4; xori t0, t0, {last}; sltiu t0, t0, 1; tohost t0"
    );

    let fault = rig.fault_of(&source);
    assert_eq!((fault.kind, fault.location.unwrap().warp), (FaultKind::Verdict(1), 7));
}

#[test]
fn a_failing_verdict_ends_the_warps_that_wait_for_it_at_a_barrier() {
    let fault = Rig::open().fault_of(
        "li t0, 2; li t1, guilty; wspawn t0, t1; li t0, 7; barrier zero, t0; tmc zero
         guilty: li t0, 6; tmc t0; csrr t0, lane; tohost t0",
    );
    let at = fault.location.unwrap();
    assert_eq!(
        (fault.kind, at.symbol.as_deref(), at.lane),
        (FaultKind::Verdict(1), Some("guilty+0x18"), 1)
    );
}

#[test]
fn a_stopped_program_leaves_no_barrier_half_counted() {
    let rig = Rig::open();
    let stuck = rig.program(
        "csrr t0, core; bnez t0, .spin; li t0, 4; li t1, .all; wspawn t0, t1; .spin: j .spin
         .all: csrr t0, warp; addi t1, t0, 4; barrier t0, t1",
    );
    rig.run(&[Command::dispatch(Dispatch::new(&stuck).timeout(5 * MOMENT))]).unwrap_err();
    rig.restart().unwrap();
    drop(stuck);
    let alone = "li t1, 1; .next: barrier a0, t1; addi a0, a0, 1; sltiu t0, a0, 16; bnez t0, .next";
    assert_eq!(rig.lanes(alone), [16; 16]);
}

#[test]
fn a_program_with_radiances_runtime_gets_only_the_first_cluster() {
    let rig = Rig::open();
    let program = rig.program(
        "li sp, 0x7f000000; csrr t0, mhartid; csrr t0, cluster; slli t0, t0, 6; li t1, 1; sw t1, ran(t0)
         fence; tmc zero; .data; ran: .zero 256",
    );
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("ran").unwrap()), [&[1][..], &[0; 63]].concat());
}
