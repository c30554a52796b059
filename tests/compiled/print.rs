//! The device's `printf`.

use std::sync::{Arc, Mutex, mpsc};

use libnpu::FaultKind;
use npu_tests::*;

use crate::{build, launch};

/// With a function that takes what has been printed so far.
fn listening() -> (Rig, impl Fn() -> String) {
    let (rig, text) = (Rig::open(), Arc::new(Mutex::new(Vec::new())));
    let sink = text.clone();
    rig.set_printer(move |more| sink.lock().unwrap().extend(more)).unwrap();
    (rig, move || String::from_utf8(std::mem::take(&mut text.lock().unwrap())).unwrap())
}

#[test]
fn conversions_are_those_of_c() {
    let cases = [
        (r#""plain\n""#, "plain\n"),
        (r#""%s\n", "puts""#, "puts\n"),
        (r#""x""#, "x"),
        (r#""%d %u %#x %o %%", -7, -7, 255, 8"#, "-7 4294967289 0xff 10 %"),
        (r#""%hhd %hu %zu", (signed char)-1, (short)-1, sizeof(long)"#, "-1 65535 4"),
        (r#""%d %lld %llx", 1, -(1ll << 40), 0xabcdef0123ull"#, "1 -1099511627776 abcdef0123"),
        (r#""%f %.2e %g %+.1f", 1.5f, 12345.678, 1e-5, 0.25"#, "1.500000 1.23e+04 1e-05 +0.2"),
        (r#""[%5d|%-5d|%05d|%*d]", 1, 2, 3, -3, 4"#, "[    1|2    |00003|4  ]"),
        (r#""[%4s|%.2s|%.*s|%c]", "a", "bcd", 1, (char[]){'e'}, 'f'"#, "[   a|bc|e|f]"),
        (r#""%p", (void *)64"#, "0x40"),
        (r#""%s", "100%d""#, "100%d"),
    ];
    let calls: String =
        cases.iter().map(|(call, _)| format!("printf({call}); putchar('~');")).collect();
    let (rig, printed) = listening();
    for flags in ["-O0", "-O2"] {
        let source = format!("#include <stdio.h>\nint main(void) {{ {calls} }}");
        rig.dispatch(&rig.load(&build(&source, flags)).unwrap(), &[]).unwrap();
        assert_eq!(Vec::from_iter(printed().split_terminator('~')), cases.map(|(_, text)| text));
    }
}

#[test]
fn each_active_lane_prints_once_and_dispatches_keep_their_order() {
    let (rig, printed) = listening();
    let source = r#"MUON_KERNEL(2) void hello(uint32_t round) {
        MUON_IF (muon_lane_id() % 3 == 0)
            printf("%u: %u %u %2u\n", round, muon_workgroup_id(0), muon_warp_id(), muon_lane_id());
    }"#;
    let executable = rig.load(&build(source, "")).unwrap();
    let kernel = executable.kernel("hello").unwrap();
    let rounds = [0_u32, 1, 2].map(|round| [round.into()]);
    let dispatch = |round| libnpu::Dispatch::kernel(&kernel, [9, 1, 1]).arguments(round);
    rig.run(&rounds.each_ref().map(|round| libnpu::Command::dispatch(dispatch(round)))).unwrap();

    let text = printed();
    let mut lines: Vec<_> = text.lines().collect();
    assert!(lines.is_sorted_by_key(|line| &line[..1]), "{text}");
    lines.sort();
    let line = |n| format!("{}: {} {} {:2}", n / 108, n / 12 % 9, n / 6 % 2, n % 6 * 3);
    assert_eq!(lines, Vec::from_iter((0..3 * 9 * 2 * 6).map(line)));
}

const FLOOD: &str = r#"MUON_SCALAR_KERNEL(1) void flood(uint32_t count) {
    for (uint32_t line = 0; line < count; line++) printf("%u\n", line);
}"#;

#[test]
fn far_more_than_the_ring_holds_arrives_whole() {
    let (rig, printed) = listening();
    launch(&rig, &rig.load(&build(FLOOD, "")).unwrap(), "flood", [1, 1, 1], &[5000.into()])
        .unwrap();
    assert!(printed().lines().map(|line| line.parse()).eq((0..5000).map(Ok)));
}

#[test]
fn a_reader_that_is_stuck_costs_messages_and_not_the_dispatch() {
    let (rig, (release, gate), (sink, text)) =
        (Rig::open(), mpsc::channel::<()>(), mpsc::channel());
    rig.set_printer(move |more| (_, _) = (gate.recv(), sink.send(more.to_vec()))).unwrap();
    let (executable, done) = (rig.load(&build(FLOOD, "")).unwrap(), rig.allocate(1).unwrap());
    let (kernel, count) = (executable.kernel("flood").unwrap(), [5000.into()]);
    let flood =
        libnpu::Command::dispatch(libnpu::Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&count));
    rig.queue.submit(&[], &[flood, libnpu::Command::fill(&done, &[1])], &[]).unwrap();
    eventually(|| done.to_vec().unwrap() == [1]);
    // Only a call that shows work to be over waits for the printer.
    let never = rig.create_fence().unwrap();
    assert!(never.wait(1, MOMENT).is_err() && never.value().unwrap() == 0);
    drop(release);
    rig.queue.wait_idle(PATIENCE).unwrap();

    let text = String::from_utf8(text.try_iter().flatten().collect()).unwrap();
    let lost = text
        .lines()
        .filter_map(|line| line.strip_suffix(']')?.rsplit(' ').next()?.parse::<usize>().ok());
    let (lost, shown) =
        (lost.sum::<usize>(), text.lines().filter(|line| !line.starts_with('[')).count());
    assert!(lost > 0 && lost + shown == 5000, "{lost} + {shown}");
}

#[test]
fn a_long_message_is_cut_and_the_last_words_before_a_fault_arrive() {
    let (rig, printed) = listening();
    let source = r#"char text[2000];
        int main(void) {
            memset(text, 'a', sizeof text - 1);
            printf("<%s>", text);
            puts("last words");
            return *(volatile int *)64;
        }"#;
    let error = rig.dispatch(&rig.load(&build(source, "")).unwrap(), &[]).unwrap_err();
    let (text, fault) = (printed(), error.fault().unwrap());
    assert!(
        text.starts_with("<aaa") && text.ends_with("cut at 1024 bytes]\nlast words\n"),
        "{text}"
    );
    assert_eq!(fault.kind, FaultKind::BadRead(64));
    assert!(error.to_string().contains("0.c:7)"), "{error}");
}
