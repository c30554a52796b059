//! Submission with no system call.

use std::collections::BTreeMap;

use libnpu::{Command, Dispatch, QueueOptions};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use npu_tests::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use uapi::hw::REG_COUNT_DOORBELLS;

const SUBMISSIONS: u64 = 10_000;

/// From here on, any system call but the one to exit kills the process.
fn forbid_system_calls() {
    let allowed = BTreeMap::from([(libc::SYS_exit_group, vec![])]);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(allowed, SeccompAction::KillProcess, SeccompAction::Allow, architecture);
    // Leaked, since freeing memory may take a call.
    seccompiler::apply_filter(BpfProgram::try_from(filter.unwrap()).unwrap().leak()).unwrap();
}

fn exit(success: bool) -> ! {
    // SAFETY: dropping things would take system calls.
    unsafe { libc::_exit((!success).into()) }
}

#[test]
fn ten_thousand_submissions_make_no_system_call() {
    let observer = guest::open();
    let doorbells = observer.read_register(REG_COUNT_DOORBELLS).unwrap();
    in_child(|| {
        let rig = guest::open();
        // Three packets each, so the ring has room for all of them.
        let queue = rig.create_queue_with(QueueOptions::new().packets(30_000)).unwrap();
        let program = rig.program("lw t0, 0(a0); lw t1, total(zero); add t1, t1, t0; sw t1, total(zero); tmc zero; .data; total: .word 0");
        let (done, total) = (rig.create_fence().unwrap(), program.symbol("total").unwrap());
        // By then the queue sleeps, so the doorbell is part of the test.
        std::thread::sleep(MOMENT);

        forbid_system_calls();
        for value in 1..=SUBMISSIONS {
            let arguments = [(value as u32).into()];
            let dispatch = Dispatch::new(&program).arguments(&arguments);
            queue.submit(&[], &[Command::dispatch(dispatch)], &[done.at(value)]).unwrap();
        }
        while done.value().unwrap() < SUBMISSIONS {}
        // SAFETY: the word is mapped, and the device is done with it. A sync could be a system call.
        let sum = unsafe { total.as_ptr().unwrap().cast::<u32>().read_volatile() };
        exit(u64::from(sum) == SUBMISSIONS * (SUBMISSIONS + 1) / 2);
    });
    assert!(observer.read_register(REG_COUNT_DOORBELLS).unwrap() > doorbells);
}

#[test]
fn a_busy_queue_needs_less_than_a_doorbell_and_an_interrupt_in_a_hundred_jobs() {
    const JOBS: u64 = 1000;
    let rig = guest::open();
    let queue = rig.create_queue_with(QueueOptions::new().packets(4096)).unwrap();
    let done = rig.create_fence().unwrap();
    // The first job keeps the queue busy for as long as the guest takes to submit the others.
    let busy = rig.program(".spin: lw t0, go(zero); beqz t0, .spin; tmc zero; .data; go: .word 0");
    let counts = || {
        let doorbells = rig.read_register(REG_COUNT_DOORBELLS).unwrap();
        [doorbells.into(), rig.status().unwrap().interrupts]
    };

    let before = counts();
    for value in 1..=JOBS {
        queue.submit(&[], &[Command::dispatch(Dispatch::new(&busy))], &[done.at(value)]).unwrap();
    }
    busy.symbol("go").unwrap().write(0, &[1]).unwrap();
    done.wait(JOBS, PATIENCE).unwrap();
    for (before, after) in before.into_iter().zip(counts()) {
        assert!(after - before < JOBS / 100, "from {before} to {after}");
    }
}

#[test]
fn the_filter_does_catch_a_system_call() {
    let child = spawn(|| {
        let rig = guest::open();
        forbid_system_calls();
        exit(rig.status().is_ok());
    });
    assert!(matches!(waitpid(child, None).unwrap(), WaitStatus::Signaled(_, Signal::SIGSYS, _)));
}
