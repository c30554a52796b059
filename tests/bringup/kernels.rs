//! Whole bfloat16 kernels on every lane of a cluster, against a floating-point reference.

use half::bf16;
use npu_tests::*;

const COUNT: usize = 2048;
/// Starts every warp of cluster 0, with its first byte offset in `s0` and the stride in `s1`. A cache
/// line has the results of two warps of one core.
const START: &str = "csrr t0, cluster; bnez t0, .end; csrr t0, warps; li t1, .all; wspawn t0, t1
    .all: csrr s0, mhartid; slli s0, s0, 1; csrr s2, warps; csrr t0, cores; mul s2, s2, t0; slli s1, s2, 5
    li s3, 4096";

fn inputs(seed: u64) -> Vec<bf16> {
    noise(COUNT, seed)
        .into_iter()
        .map(|byte| bf16::from_f32((f32::from(byte) - 128.0) / 37.0))
        .collect()
}

fn relative_error(body: &str, a: &[bf16], b: &[bf16], reference: impl Iterator<Item = f64>) -> f64 {
    let rig = Rig::open();
    let program = rig.program(&format!(
        "{START}\n{body}\n.end: tmc zero; .data; a: .zero 4096; b: .zero 4096; c: .zero 4096"
    ));
    for (name, values) in [("a", a), ("b", b)] {
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        program.symbol(name).unwrap().write(0, &bytes).unwrap();
    }
    rig.dispatch(&program, &[]).unwrap();
    let results = reference::values(&program.symbol("c").unwrap().to_vec().unwrap());
    reference::relative_error(&results, &reference.collect::<Vec<_>>())
}

#[test]
fn swiglu() {
    let body = "li s4, 0x3f80
        .next: lh t0, a(s0); fnexp.h t1, t0; fadd.h t1, t1, s4; fdiv.h t0, t0, t1
        lh t1, b(s0); fmul.h t0, t0, t1; sh t0, c(s0); add s0, s0, s1; bltu s0, s3, .next";
    let (a, b) = (inputs(1), inputs(2));
    let reference = a.iter().zip(&b).map(|(a, b)| reference::swiglu(a.to_f64(), b.to_f64()));
    assert!(relative_error(body, &a, &b, reference) < 0.01);
}

#[test]
fn softmax() {
    let body = "mv s4, s0; li s5, 0
        .sum: lh t0, a(s4); fexp.h t0, t0; sh t0, c(s4); fcvt.s.h t0, t0; fadd.s s5, s5, t0
          add s4, s4, s1; bltu s4, s3, .sum
        slli s6, s0, 1; sw.shared s5, 0(s6); mv s7, s1
        .halve: barrier zero, s2; sltu t0, s6, s7; split t0; beqz t0, .idle
          add t1, s6, s7; lw.shared t1, 0(t1); fadd.s s5, s5, t1; sw.shared s5, 0(s6)
          .idle: join; srli s7, s7, 1; li t0, 4; bgeu s7, t0, .halve
        barrier zero, s2; lw.shared s5, 0(zero)
        .scale: lh t0, c(s0); fcvt.s.h t0, t0; fdiv.s t0, t0, s5; fcvt.h.s t0, t0; sh t0, c(s0)
          add s0, s0, s1; bltu s0, s3, .scale";
    let a = inputs(3);
    let reference = reference::softmax(&a.iter().map(|value| value.to_f64()).collect::<Vec<_>>());
    assert!(relative_error(body, &a, &[], reference.into_iter()) < 0.01);
}
