//! A fault gives its cause, its lane, its line and its callers.

use std::sync::{Arc, Mutex};

use libnpu::{Fault, FaultKind};
use npu_tests::*;

use crate::{build, launch};

/// Of the kernel `test`, at each level of optimisation. Its argument points to a 9.
fn faults(rig: &Rig, source: &str) -> Vec<Fault> {
    let fault = |level| {
        let (executable, nine) =
            (rig.load(&build(source, level)).unwrap(), rig.buffer(&[9, 0, 0, 0]));
        let error = launch(rig, &executable, "test", [1; 3], &[(&nine).into()]).unwrap_err();
        rig.restart().unwrap();
        error.fault().unwrap().clone()
    };
    ["-O0", "-O2", "-O2 -mrelax -fPIC"].map(fault).into()
}

/// Each function with its line, from the fault's own, and then the lane. Sources start at line 2.
fn place(fault: &Fault) -> String {
    let location = fault.location.as_ref().unwrap();
    let callers = location.callers.iter().map(|it| (Some(&it.function), &it.source));
    let frames = [(location.function.as_ref(), &location.source)].into_iter().chain(callers);
    let line = |source: &Option<String>| {
        source.as_ref().map_or(String::new(), |it| it[it.rfind(':').unwrap()..].into())
    };
    let frames = frames.map(|(function, source)| format!("{}{} ", function.unwrap(), line(source)));
    format!("{}lane {}", String::from_iter(frames), location.lane)
}

#[test]
fn callers_are_found_through_inlining_pointers_and_frames_of_any_size() {
    let source = "static inline void store(volatile int *place) { *place = 1; }
        __attribute__((noinline)) int inner(int n) { volatile int own[n]; own[0] = 0; store(muon_lane_id() == (unsigned)n ? 0 : own); return own[0]; }
        int outer(int n) { return inner(n) + 1; }
        int other(int n) { return n; }
        int (*pointers[])(int) = {other, outer};
        MUON_KERNEL(1) void test(int *n) {
            *n = pointers[muon_lane_id() % 2](*n) + 1;
        }";
    for fault in faults(&Rig::open(), source) {
        assert_eq!(fault.kind, FaultKind::BadWrite(0));
        assert_eq!(place(&fault), "store:2 inner:3 outer:4 muon_call_pointer test:8 lane 9");
        assert!(fault.to_string().contains("lane 9, called from inner ("), "{fault}");
    }
}

#[test]
fn a_stack_overrun_names_its_function_and_spares_the_other_lanes() {
    let recursion = "int down(volatile int *n) { volatile int pad[99]; pad[0] = *n; return muon_lane_id() == 5 ? down(pad) + pad[0] : 0; }
        MUON_KERNEL(1) void test(int *n) { *n = down(n); }";
    let rig = Rig::open();
    for fault in faults(&rig, recursion) {
        assert_eq!(fault.kind, FaultKind::StackOverrun);
        assert!(
            place(&fault).starts_with("down:2 down:2") && place(&fault).ends_with("lane 5"),
            "{fault}"
        );
    }
    for size in ["*n << 16", "-*n << 12"] {
        let source = format!(
            "MUON_KERNEL(1) void test(unsigned *n) {{
                volatile char *room = __builtin_alloca(muon_lane_id() == 3 ? {size} : 1); *room = 1;
            }}"
        );
        for fault in faults(&rig, &source) {
            assert_eq!(
                (fault.kind, place(&fault)),
                (FaultKind::StackOverrun, "test:3 lane 3".into())
            );
        }
    }
}

#[test]
fn a_barrier_that_only_some_lanes_reach_says_where() {
    let early_return = "MUON_KERNEL(1) void test(unsigned *n) {
            if (muon_lane_id() < *n) return;
            muon_barrier();
        }";
    let in_a_callee = "__attribute__((noinline)) void wait(void) { muon_barrier(); }
        MUON_KERNEL(1) void test(volatile unsigned *n) {
            for (unsigned round = 0; round < muon_lane_id() + *n; round++) wait();
        }";
    for (source, expected) in
        [(early_return, "test:4 lane 9"), (in_a_callee, "wait:2 test:4 lane 1")]
    {
        for fault in faults(&Rig::open(), source) {
            assert_eq!((fault.kind, place(&fault)), (FaultKind::PartialBarrier, expected.into()));
        }
    }
}

#[test]
fn one_lanes_null_pointer_to_a_function() {
    let source = "void idle(void) {}
        void (*pointers[2])(void) = {idle};
        MUON_KERNEL(1) void test(unsigned *n) { pointers[muon_lane_id() == *n](); muon_fence(); }";
    for fault in faults(&Rig::open(), source) {
        assert_eq!(
            (fault.kind, place(&fault)),
            (FaultKind::BadPointer, "muon_call_pointer test:4 lane 9".into())
        );
    }
}

#[test]
fn a_failed_assertion_prints_once_and_names_the_first_lane() {
    let source = "#include <assert.h>
        MUON_KERNEL(1) void test(unsigned *n) {
            assert(*n > 0);
            assert(muon_lane_id() % 12 < *n);
        }";
    let (rig, printed) = (Rig::open(), Arc::new(Mutex::new(Vec::new())));
    let sink = printed.clone();
    rig.set_printer(move |text| sink.lock().unwrap().extend(text)).unwrap();
    let faults = faults(&rig, source);
    for fault in &faults {
        assert_eq!(
            (fault.kind, place(fault)),
            (FaultKind::Verdict(134), "muon_fail_assertion test:5 lane 9".into())
        );
    }
    let printed = String::from_utf8(printed.lock().unwrap().clone()).unwrap();
    assert_eq!(
        printed.matches("0.c:5: assertion failed: muon_lane_id() % 12 < *n\n").count(),
        faults.len()
    );
}
