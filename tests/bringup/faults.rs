//! What a bad program costs: its own queued work, and nothing else.

use std::time::Duration;

use libnpu::{Command, Dispatch, ErrorKind, FaultKind, FaultKind::*};
use npu_tests::*;

#[test]
fn each_fault_reports_its_cause_pc_and_symbol_and_the_next_job_works() {
    let rig = Rig::open();
    let cases: [(&str, FaultKind); 15] = [
        ("sw zero, 0x40(zero)", BadWrite(0x40)),
        ("sb zero, 0xff080000(zero)", BadWrite(0xff08_0000)),
        ("lw t0, 0x7ffffffc(zero)", BadRead(0x7fff_fffc)),
        ("lw t0, 0x10000002(zero)", Misaligned(0x1000_0002)),
        ("sh.shared zero, 1(zero)", Misaligned(1)),
        ("lw.shared t0, 0x20000(zero)", BadShared(0x2_0000)),
        ("sw.shared zero, 0x81000(zero)", BadShared(0x8_1000)),
        ("sw.shared zero, 0x84010(zero)", NoGemmini(0x8_4010)),
        ("sw.shared zero, 0x40000(zero)", NoGemmini(0x4_0000)),
        (".quad 0x4002f", IllegalInstruction(0x4_002f)),
        (".quad 0", IllegalInstruction(0)),
        ("csrr zero, 0x123", IllegalInstruction(0x1230_0004_0073)),
        ("join", Divergence),
        ("barrier zero, t2", Deadlock),
        ("tohost t2", Verdict(7)),
    ];
    for (culprit, kind) in cases {
        let fault =
            rig.fault_of(&format!("_start: li t2, 7; nop; guilty: nop; {culprit}; tmc zero"));
        let location = fault.location.unwrap();
        assert_eq!((fault.kind, location.pc), (kind, 0x1000_0018), "{culprit}");
        assert_eq!(location.symbol.as_deref(), Some("guilty+0x8"));
    }
}

#[test]
fn a_bad_jump_faults_where_it_lands() {
    let rig = Rig::open();
    assert_eq!(rig.fault_of("jalr zero, 0(zero)").kind, BadFetch(0));
    assert_eq!(rig.fault_of("j 0x10000004").kind, Misaligned(0x1000_0004));
}

#[test]
fn a_fault_names_its_core_warp_and_lane() {
    let rig = Rig::open();
    let culprit = rig.capabilities().geometry.total_lanes() - 20;
    let fault = rig.fault_of(&format!(
        "csrr t0, warps; li t1, all; wspawn t0, t1
         all: csrr t0, mhartid; xori t0, t0, {culprit}; sltu t0, zero, t0; slli t0, t0, 28; lw t0, 0(t0); tmc zero"
    ));
    let at = fault.location.as_ref().unwrap();
    assert_eq!((u64::from(at.core), at.warp, at.lane), (culprit / 128, 6, 12));
    let expected = format!(
        "read of unmapped address 0x0, at pc 0x10000038 <all+0x20> on core {}, warp 6",
        at.core
    );
    assert_eq!(fault.to_string(), expected);
}

#[test]
fn an_endless_loop_ends_at_its_timeout() {
    let rig = Rig::open();
    let program = rig.program("nop; spin: j spin");
    let error = rig.run(&[Command::dispatch(Dispatch::new(&program).timeout(MOMENT))]).unwrap_err();
    let fault = error.fault().unwrap();
    assert_eq!(fault.kind, Watchdog(MOMENT));
    assert_eq!(fault.location.as_ref().unwrap().symbol.as_deref(), Some("spin"));
    rig.restart().unwrap();
    rig.check_works();
}

#[test]
fn a_fault_fails_all_queued_work_and_a_restart_keeps_memory() {
    let rig = Rig::open();
    let (program, kept) = (rig.program("sw zero, 0(zero)"), rig.buffer(b"kept"));
    let [gate, never, first, second, third, elsewhere] =
        std::array::from_fn(|_| rig.create_fence().unwrap());
    let (other, overwrite) = (rig.create_queue().unwrap(), [Command::fill(&kept, &[0])]);
    rig.queue.submit(&[gate.at(1)], &[Command::dispatch(&program)], &[first.at(1)]).unwrap();
    rig.queue.submit(&[first.at(1)], &overwrite, &[second.at(1)]).unwrap();
    rig.queue.submit(&[], &overwrite, &[third.at(1)]).unwrap();
    other.submit(&[never.at(1)], &overwrite, &[elsewhere.at(1)]).unwrap();
    gate.signal(1).unwrap();

    let cause = "write to unmapped address 0x0";
    assert_refused(third.wait(1, PATIENCE), ErrorKind::Fault, cause);
    assert_refused(rig.queue.submit(&[], &overwrite, &[]), ErrorKind::Fault, cause);
    assert_refused(other.wait_idle(PATIENCE), ErrorKind::Fault, cause);
    assert_refused(rig.create_queue().unwrap().wait_idle(PATIENCE), ErrorKind::Fault, cause);
    assert_eq!(rig.status().unwrap().fault.unwrap().kind, BadWrite(0));

    rig.restart().unwrap();
    drop(program);
    assert_eq!(rig.status().unwrap().fault, None);
    // A later fault must not change what the old fences report.
    assert_eq!(rig.fault_of("join").kind, Divergence);
    for fence in [first, second, third, elsewhere] {
        assert_refused(fence.wait(1, Duration::ZERO), ErrorKind::Fault, cause);
    }
    assert_eq!((kept.to_vec().unwrap(), never.value().unwrap()), (b"kept".to_vec(), 0));
}

#[test]
fn restarting_a_healthy_context_disturbs_nothing() {
    let rig = Rig::open();
    let (gate, done) = (rig.create_fence().unwrap(), rig.create_fence().unwrap());
    rig.queue.submit(&[gate.at(1)], &[], &[done.at(1)]).unwrap();
    rig.restart().unwrap();
    gate.signal(1).unwrap();
    done.wait(1, PATIENCE).unwrap();
}

#[test]
fn an_unmap_takes_effect_in_the_middle_of_a_dispatch() {
    let rig = Rig::open();
    let (program, victim) = (
        rig.program("lw t0, 0(a0); .again: sw t0, 0(t0); j .again"),
        rig.allocate(1 << 16).unwrap(),
    );
    // As a plain number, so that the submission does not keep the buffer alive.
    let (address, done) = (victim.address(), rig.create_fence().unwrap());
    let arguments = [(address as u32).into()];
    rig.queue
        .submit(
            &[],
            &[Command::dispatch(Dispatch::new(&program).arguments(&arguments))],
            &[done.at(1)],
        )
        .unwrap();
    eventually(|| words(&victim)[0] != 0);
    drop(victim);
    assert_eq!(done.wait(1, PATIENCE).unwrap_err().fault().unwrap().kind, BadWrite(address));
}

#[test]
fn no_store_can_upset_a_ring_or_a_fence() {
    let rig = Rig::open();
    let (program, _fence) =
        (rig.program("lw t0, 0(a0); sw t0, 128(t0); tmc zero"), rig.create_fence().unwrap());
    // The driver has placed both below this.
    let pages = (0x2000_0000..rig.allocate(1 << 16).unwrap().address() as u32).step_by(4096);
    let mut protected = 0;
    for page in pages {
        if let Err(error) = rig.dispatch(&program, &[page.into()]) {
            protected +=
                usize::from(error.fault().unwrap().kind == ReadOnly(u64::from(page) + 128));
            rig.restart().unwrap();
        }
    }
    // A control block with 1024 packets, and a block of fences.
    assert_eq!(protected, 17 + 16);
    rig.check_works();
}

#[test]
fn running_off_the_end_of_a_large_buffer_faults() {
    let rig = Rig::open();
    let (program, buffer) = (
        rig.program("lw t0, 0(a0); sw zero, 0x10000(t0); tmc zero"),
        rig.allocate(1 << 16).unwrap(),
    );
    let _neighbour = rig.allocate(1 << 16).unwrap();
    let error = rig.dispatch(&program, &[(&buffer).into()]).unwrap_err();
    assert_eq!(error.fault().unwrap().kind, BadWrite(buffer.address() + (1 << 16)));
}
