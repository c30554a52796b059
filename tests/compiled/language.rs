//! Ordinary C, as a program and as a kernel.

use libnpu::FaultKind;
use npu_tests::*;

use crate::{build, launch, try_build, word_buffer};

const SOURCES: [&str; 2] = [
    include_str!("language.c"),
    "int elsewhere = 42; int add_elsewhere(int x) { return x + elsewhere; }",
];

#[test]
fn every_code_model_and_level_of_optimisation_works() {
    let rig = Rig::open();
    for flags in [
        "-O0",
        "-O2",
        "-Oz",
        "-O3 -mrelax",
        "-O2 -fPIC",
        "-Os -fPIE -mrelax",
        "-O2 -mcmodel=medany",
        "-O1 -fno-function-sections -fno-data-sections -fPIC",
    ] {
        let program = rig.load(&try_build(&SOURCES, flags).unwrap()).unwrap();
        rig.dispatch(&program, &[]).unwrap_or_else(|error| panic!("{flags}: {error}"));

        // Each copy is at another address.
        let file = try_build(&SOURCES, &format!("{flags} -DAS_KERNEL")).unwrap();
        for kernels in [rig.load(&file).unwrap(), rig.load(&file).unwrap()] {
            let line = word_buffer(&rig, &[u32::MAX]);
            launch(&rig, &kernels, "kernel", [1, 1, 1], &[(&line).into()]).unwrap();
            assert_eq!(words(&line), [0], "{flags}");
        }
    }
}

#[test]
fn main_runs_once_on_one_lane() {
    let rig = Rig::open();
    let source =
        "volatile uint32_t seen[2]; int main(void) { seen[0]++; seen[1] = muon_active_lanes(); }";
    let program = rig.load(&build(source, "")).unwrap();
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("seen").unwrap()), [1, 1]);
}

#[test]
fn a_failure_is_a_verdict_that_names_its_function() {
    let rig = Rig::open();
    for (body, verdict, place) in [
        ("return 3;", 3, "muon_run_main"),
        ("return INT32_MIN;", 1 << 31, "muon_run_main"),
        ("__builtin_trap();", 134, "main.trap"),
        ("__builtin_debugtrap();", 134, "main.trap"),
        ("__builtin_unreachable();", 134, "main.trap"),
        ("abort();", 134, "abort.trap"),
    ] {
        let program = rig.load(&build(&format!("int main(void) {{ {body} }}"), "")).unwrap();
        let error = rig.dispatch(&program, &[]).unwrap_err();
        rig.restart().unwrap();
        assert_eq!(error.fault().unwrap().kind, FaultKind::Verdict(verdict), "{body}");
        assert!(error.to_string().contains(place), "{body}: {error}");
    }
}

#[test]
fn a_program_that_runs_out_of_stack_faults() {
    let rig = Rig::open();
    let source = "volatile int go = 1;
        int down(void) { volatile int pad[64]; pad[0] = 0; return go ? down() + pad[0] : 0; }
        int main(void) { return down(); }";
    let error = rig.dispatch(&rig.load(&build(source, "")).unwrap(), &[]).unwrap_err();
    assert_eq!(error.fault().unwrap().kind, FaultKind::StackOverrun);
    assert!(error.to_string().contains("<down"), "{error}");
}

#[test]
fn the_assemblers_own_references_within_a_section_are_widened() {
    // More than a megabyte lies between the jump and its target.
    let source = r#"int main(void) {
        int result, near, far;
        __asm__ volatile("lla %1, 1f; jalr zero, 0(%1); ebreak\n"
                         "1: jump 2f, %2; .fill 270000, 4, 0x00100073\n"
                         "2: li %0, 0" : "=&r"(result), "=&r"(near), "=&r"(far));
        return result;
    }"#;
    let rig = Rig::open();
    rig.dispatch(&rig.load(&build(source, "")).unwrap(), &[]).unwrap();
}
