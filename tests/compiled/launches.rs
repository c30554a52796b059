//! Small dispatches, which take one packet and which a waiting thread may run itself.

use std::time::Duration;

use libnpu::{Argument, Command, Dispatch, ErrorKind};
use npu_tests::*;

use crate::{build, launch};

/// More than it takes for code to be translated.
const HOT: u32 = 300;
const TIMEOUT: Duration = Duration::from_secs(60);

fn adding(amount: u32) -> Vec<u8> {
    build(&format!("MUON_KERNEL(1) void add(uint32_t *x) {{ x[muon_lane_id()] += {amount}; }}"), "")
}

#[test]
fn every_number_of_arguments_arrives() {
    let rig = Rig::open();
    for count in [1, 2, 3, 14, 15, 63] {
        let parameters = String::from_iter((0..count).map(|at| format!(", uint32_t a{at}")));
        let stores = String::from_iter((0..count).map(|at| format!("out[{at}] = a{at};")));
        let source = format!("MUON_KERNEL(1) void f(uint32_t *out{parameters}) {{ {stores} }}");
        let (executable, out) =
            (rig.load(&build(&source, "")).unwrap(), rig.allocate(4 * count).unwrap());
        let values = Vec::from_iter((0..count as u32).map(|at| !at));
        let arguments = Vec::from_iter(
            [(&out).into()].into_iter().chain(values.iter().copied().map(Argument::from)),
        );
        launch(&rig, &executable, "f", [1, 1, 1], &arguments).unwrap();
        assert_eq!(words(&out), values);
    }
}

#[test]
fn code_that_takes_the_place_of_hot_code_runs_in_its_place() {
    let rig = Rig::open();
    let (sums, mut addresses) = (rig.allocate(64).unwrap(), Vec::new());
    for amount in [1, 1000] {
        let executable = rig.load(&adding(amount)).unwrap();
        addresses.push(executable.kernel("add").unwrap().occupancy().unwrap().address);
        (0..HOT)
            .for_each(|_| launch(&rig, &executable, "add", [1, 1, 1], &[(&sums).into()]).unwrap());
        rig.queue.wait_idle(TIMEOUT).unwrap();
    }
    assert_eq!(words(&sums), [1001 * HOT; 16], "at {addresses:x?}");
}

#[test]
fn hot_code_follows_what_its_user_writes_there() {
    let rig = Rig::open();
    let ([first, second], sums) =
        ([1, 1000].map(|it| rig.load(&adding(it)).unwrap()), rig.allocate(64).unwrap());
    let run = || {
        (0..HOT).for_each(|_| launch(&rig, &first, "add", [1, 1, 1], &[(&sums).into()]).unwrap())
    };
    run();
    let code = first.symbol("add").unwrap();
    run();
    code.write(0, &second.symbol("add").unwrap().to_vec().unwrap()).unwrap();
    run();
    assert_eq!(words(&sums), [1002 * HOT; 16]);
}

#[test]
fn work_goes_on_when_nobody_waits_and_an_idle_queue_has_signalled() {
    let rig = Rig::open();
    let (kernel, sums) =
        (rig.load(&adding(1)).unwrap().kernel_at(0).unwrap(), rig.allocate(64).unwrap());
    let (arguments, fence) = ([(&sums).into()], rig.create_fence().unwrap());
    let job = [Command::dispatch(Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments))];
    for round in 1..=HOT {
        rig.queue.submit(&[], &job, &[fence.at(round.into())]).unwrap();
        match round % 50 {
            0 => eventually(|| fence.value().unwrap() == u64::from(round)),
            _ => rig.queue.wait_idle(TIMEOUT).unwrap(),
        }
        assert_eq!((fence.value().unwrap(), words(&sums)[0]), (round.into(), round));
    }
}

#[test]
fn a_fault_on_a_waiting_thread_does_not_hold_up_one_that_frees_memory() {
    let rig = Rig::open();
    let (executable, sums) = (rig.load(&adding(1)).unwrap(), rig.allocate(64).unwrap());
    let add = |sums: Argument| launch(&rig, &executable, "add", [1, 1, 1], &[sums]);
    std::thread::scope(|threads| {
        let device = &rig.device;
        let freeing =
            threads.spawn(|| (0..HOT).for_each(|_| drop(device.allocate(1 << 20).unwrap())));
        while !freeing.is_finished() {
            (0..4).for_each(|_| add((&sums).into()).unwrap());
            assert_eq!(add(0_u32.into()).unwrap_err().kind(), ErrorKind::Fault);
            rig.restart().unwrap();
        }
    });
}

#[test]
fn a_callers_rounding_mode_and_flags_are_its_own() {
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
        safe fn feclearexcept(flags: i32) -> i32;
        safe fn fetestexcept(flags: i32) -> i32;
    }
    let (invalid, toward_zero) = match std::env::consts::ARCH {
        "x86_64" => (1, 0xc00),
        "aarch64" => (1, 0xc0_0000),
        _ => (0x10, 1),
    };
    let source = "MUON_KERNEL(1) void f(float (*y)[16], float a, float b) {
        y[0][muon_lane_id()] = a / b, y[1][muon_lane_id()] = (a - a) / (b - b); }";
    let rig = Rig::open();
    let (executable, y) = (rig.load(&build(source, "")).unwrap(), rig.allocate(128).unwrap());
    let arguments = [(&y).into(), 1_f32.to_bits().into(), 3_f32.to_bits().into()];
    for mode in [0, toward_zero] {
        assert_eq!((fesetround(mode), feclearexcept(invalid)), (0, 0));
        let results = Vec::from_iter((0..HOT).map(|_| {
            launch(&rig, &executable, "f", [1, 1, 1], &arguments).unwrap();
            words(&y)[0]
        }));
        let raised = fetestexcept(invalid);
        fesetround(0);
        assert_eq!((results, raised), (vec![0x3eaa_aaab; HOT as usize], 0));
    }
}
