//! The estimate of the chip's cycles.

use libnpu::{Argument, Command, Counters, Device, Dispatch};
use npu_tests::*;

use crate::{build, word_buffer};

fn timed() -> Rig {
    Rig::on(Device::open("radiance://direct?timing=1").unwrap())
}

fn measure(rig: &Rig, dispatch: Dispatch) -> Counters {
    let samples = [(); 2].map(|()| rig.allocate(Counters::SIZE).unwrap());
    let [before, after] = samples.each_ref().map(Command::sample);
    rig.run(&[before, Command::dispatch(dispatch), after]).unwrap();
    let [before, after] = samples.map(|sample| Counters::read(&sample).unwrap());
    after.since(&before)
}

fn figure(counters: &Counters, name: &str) -> u64 {
    let figure = counters.figures().find(|it| it.name == format!("estimated_{name}")).unwrap();
    assert!(figure.estimate.is_some());
    figure.value as u64
}

/// What 1,000 more rounds of `body` add, on one warp. `s0` has each lane's number, and `s1` a buffer.
fn thousand_rounds(body: &str) -> impl Fn(&str) -> u64 + use<> {
    let [few, many] = [100, 1100].map(|rounds| {
        let rig = timed();
        let program = rig.program(&format!(
            "csrr t0, core; bnez t0, .end; csrr s0, lane; lw s1, 0(a0); li s2, {rounds}
             .again: {body}; addi s2, s2, -1; bnez s2, .again; .end: tmc zero"
        ));
        let buffer = rig.allocate(2 << 20).unwrap();
        measure(&rig, Dispatch::new(&program).arguments(&[(&buffer).into()]))
    });
    move |name| figure(&many, name) - figure(&few, name)
}

#[test]
fn stream_and_spatter_are_within_three_tenths_of_the_rtl() {
    let rig = timed();
    let kernels = rig.load(&build(include_str!("published.c"), "")).unwrap();
    let [a, b, out] = [(); 3].map(|()| rig.allocate(4 << 20).unwrap());
    let [outer, inner] = [(); 2].map(|()| word_buffer(&rig, &Vec::from_iter(0..256)));
    let stream = [(&a).into(), (&b).into(), (&out).into(), (1 << 20).into(), 2_f32.into()];
    let mut small = stream;
    small[3] = 256.into();
    let spatter = [&a, &out, &outer, &inner].map(Argument::from);
    for (name, arguments, published) in [
        ("copy", &stream[..], 3_970_659),
        ("scale", &stream, 3_971_774),
        ("add", &stream, 7_485_262),
        ("triad", &stream, 7_750_785),
        ("copy", &small, 9085),
        ("scale", &small, 8434),
        ("add", &small, 8793),
        ("triad", &small, 9045),
        ("gather", &spatter, 842_623),
        ("multigather", &spatter, 945_962),
        ("scatter", &spatter, 1_247_066),
        ("multiscatter", &spatter, 1_360_268),
        ("gather_scatter", &spatter, 2_158_179),
    ] {
        let kernel = kernels.kernel(name).unwrap();
        let counters = measure(&rig, Dispatch::kernel(&kernel, [8, 1, 1]).arguments(arguments));
        let ratio = counters.estimated_cycles().unwrap() as f64 / f64::from(published);
        println!("{name}: {ratio:.2}");
        assert!((0.7..=1.3).contains(&ratio), "{name}: {ratio}");
    }
}

#[test]
fn the_estimate_is_the_same_in_every_run_and_only_a_timed_device_has_one() {
    let file = build(include_str!("published.c"), "");
    let runs = |rig: Rig| {
        let (kernel, data) =
            (rig.load(&file).unwrap().kernel("copy").unwrap(), rig.allocate(1 << 16).unwrap());
        let (from, to) = (data.slice(..8192).unwrap(), data.slice(8192..).unwrap());
        let arguments = [(&from).into(), 0.into(), (&to).into(), 2048.into(), 0.into()];
        [(); 2].map(|()| {
            measure(&rig, Dispatch::kernel(&kernel, [50, 1, 1]).arguments(&arguments))
                .estimated_cycles()
        })
    };
    let [first, _] = runs(timed());
    assert!(first.is_some() && runs(timed()) == [first; 2]);
    assert_eq!(runs(Rig::on(Device::open("radiance://direct").unwrap())), [None; 2]);
}

#[test]
fn a_lone_warp_takes_the_published_13_cycles_for_a_loop_of_three() {
    let plain = thousand_rounds("addi t0, s0, 1");
    assert_eq!((plain("cycles"), plain("control_stalls"), plain("code_misses")), (13_000, 8000, 0));
    assert!(thousand_rounds("mul t0, t0, s0")("arithmetic_stalls") > 20_000);
    assert_eq!(thousand_rounds("fmadd.s t0, t1, t1, t1")("flops"), 32_000);
}

#[test]
fn lanes_in_one_line_make_one_request_and_lanes_in_one_bank_take_turns() {
    let load =
        |shift| thousand_rounds(&format!("slli t0, s0, {shift}; add t0, t0, s1; lw t1, 0(t0)"));
    let (together, apart, in_one_set) = (load(2), load(6), load(12));
    assert_eq!([together("l0_hits"), apart("l0_hits"), in_one_set("l0_hits")], [1000, 16_000, 0]);
    assert!(together("cycles") < apart("cycles") && apart("cycles") < in_one_set("cycles"));

    let streaming = thousand_rounds("lw t1, 0(s1); addi s1, s1, 64");
    assert_eq!([streaming("l2_misses"), streaming("dram_bytes")], [2000, 64_000]);
    assert!(streaming("global_stalls") > streaming("cycles") / 10 * 9);

    for (shift, conflicts) in [(2, 0), (3, 1000), (6, 15_000)] {
        let shared = thousand_rounds(&format!("slli t0, s0, {shift}; lw.shared t1, 0(t0)"));
        assert_eq!(shared("bank_conflicts"), conflicts);
    }
    assert_eq!(thousand_rounds("lw.shared t1, 0(zero)")("bank_conflicts"), 0);
}
