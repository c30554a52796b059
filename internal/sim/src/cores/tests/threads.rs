//! Dispatches whose cores run on several threads.

use super::*;

fn rig(way: Way, threads: u32) -> Rig {
    Rig::new(way, Config { clusters: 2, cores: 2, threads, ..Config::default() })
}

/// Core 1 of cluster 1 does `last` at the end, and the others `rest`.
fn after_long_work(last: &str, rest: &str) -> String {
    format!(
        "li t1, 100000; loop: addi t1, t1, -1; bnez t1, loop
         csrr t0, core; csrr t1, cluster; and t0, t0, t1; bnez t0, last; {rest}; last: {last}"
    )
}

#[test]
fn barriers_order_shared_memory_across_threads() {
    // Each round, a core does some work, publishes a number, and takes its neighbour's.
    let source = "csrr s0, core; slli s0, s0, 6; csrr t0, lane; slli t0, t0, 2; add s0, s0, t0
        xori s1, s0, 64; csrr s2, mhartid; li s3, 300; li s4, 2
        round: andi t1, s3, 7; slli t1, t1, 10; addi t1, t1, 1
        work: addi t1, t1, -1; bnez t1, work
        sw.shared s2, 0(s0); barrier zero, s4; lw.shared t2, 0(s1); barrier zero, s4
        slli t3, s2, 1; add s2, t3, t2; xor s2, s2, s3; addi s3, s3, -1; bnez s3, round
        csrr t0, mhartid; slli t0, t0, 2; add t0, t0, a0; sw s2, 0(t0); tmc zero";
    let reference = rig(Way::Reference, 1).run(source);
    assert!(reference.outcome.is_ok());
    for (way, threads) in [(Way::Quick, 2), (Way::Translated(5), 3), (Way::Translated(5), 4)] {
        let mut rig = rig(way, threads);
        assert_eq!(reference.difference(&rig.run(source)), None);
        assert_eq!(rig.gpu.workspaces[0].len(), threads as usize);
    }
}

#[test]
fn a_fault_or_a_deadlock_on_any_thread_ends_the_dispatch() {
    let mut rig = rig(Way::Translated(5), 4);
    let fault = rig.run(&after_long_work("sw zero, 4(zero)", "spin: j spin")).outcome.unwrap_err();
    assert_eq!((fault.kind, fault.core, fault.address), (FAULT_WRITE, 3, 4));
    let fault = rig.run(&after_long_work("spin: j spin", "lw t0, 8(zero)")).outcome.unwrap_err();
    assert_eq!((fault.kind, fault.address), (FAULT_READ, 8));

    let stuck = "li t0, 3; barrier zero, t0";
    let fault = rig.run(&after_long_work("tmc zero", stuck)).outcome.unwrap_err();
    assert_eq!((fault.kind, fault.core), (FAULT_DEADLOCK, 0));
    assert!(rig.run(&after_long_work("tmc zero", "tmc zero")).outcome.is_ok());
}

#[test]
fn no_thread_writes_after_an_invalidation_or_an_abort() {
    let counting = "li t0, 1; tmc t0; csrr t0, mhartid; srli t0, t0, 5; add a0, a0, t0
        loop: addi t1, t1, 1; sw t1, 0(a0); j loop";
    for is_abort in [false, true] {
        let mut rig = rig(Way::Translated(5), 4);
        rig.load(counting);
        rig.start();
        let counts = |rig: &Rig| [0, 1, 2, 3].map(|core| rig.word(core));
        while counts(&rig).iter().any(|&count| count < 1_000_000) {
            assert!(rig.gpu.run_slice(&rig.space).is_pending());
        }
        assert_eq!(rig.gpu.workers.assigned, 3);

        rig.map(DATA, 0);
        if is_abort {
            rig.gpu.abort();
        } else {
            rig.gpu.invalidate(0);
        }
        let last = counts(&rig);
        if !is_abort {
            assert_eq!(rig.finish().unwrap_err().kind, FAULT_WRITE);
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(counts(&rig), last);
    }
}

#[test]
fn a_warp_stays_at_its_fault_when_its_worker_is_preempted() {
    let mut rig = rig(Way::Translated(5), 4);
    // Core 0, which goes to a worker first, marks the way to its fault and past it.
    rig.load(
        "li t1, 100000; loop: addi t1, t1, -1; bnez t1, loop
         csrr t0, core; csrr t1, cluster; or t0, t0, t1; spin: bnez t0, spin
         sw a0, 0(a0); sw zero, 4(zero); sw a0, 4(a0); tmc zero",
    );
    rig.start();
    while rig.gpu.workers.assigned == 0 {
        assert!(rig.gpu.run_slice(&rig.space).is_pending());
    }
    while rig.word(0) == 0 {
        std::thread::yield_now();
    }
    rig.gpu.invalidate(0);
    assert_eq!((rig.finish().unwrap_err().kind, rig.word(1)), (FAULT_WRITE, 0));
}

#[test]
fn no_slice_translates_twice() {
    let mut rig = Rig::one_core(Way::Translated(3));
    let calls = "split zero; join; div t2, t2, t1;".repeat(40);
    rig.load(&format!("li t1, 4; loop: {calls} addi t1, t1, -1; bnez t1, loop; tmc zero"));
    rig.start();
    let mut regions = 0;
    while rig.gpu.run_slice(&rig.space).is_pending() {
        assert!(rig.regions() <= regions + 1);
        regions = rig.regions();
    }
    assert!(regions >= 40);
}
