//! How `npu run` ends, and which files it refuses.

use muon::{Image, ImageKind, Segment};
use serde_json::json;

use crate::Desk;

#[test]
fn each_ending_has_its_words_and_its_status() {
    for (code, status, result, detail) in [
        ("tohost zero", 0, "pass", "finished after 4 warp instructions"),
        ("tmc zero", 0, "no verdict", "finished after 4 warp instructions"),
        (
            "tohost a1",
            1,
            "fail",
            "failing verdict 7, at pc 0x10000008 <main> on core 0, warp 0, lane 0 (case or error count 3)",
        ),
        (
            "sw a1, 64(zero)",
            1,
            "fault",
            "write to unmapped address 0x40, at pc 0x10000008 <main> on core 0, warp 0, lane 0",
        ),
        (
            ".quad 0x2f",
            1,
            "fault",
            "illegal instruction 0x000000000000002f, at pc 0x10000008 <main> on core 0, warp 0, lane 0",
        ),
        (
            "j main",
            1,
            "timeout",
            "still running after 500ms, at pc 0x10000008 <main> on core 0, warp 0, lane 0",
        ),
    ] {
        let desk = Desk::with_program(&format!("li a1, 7; main: {code}"));
        let ran = desk.npu("run program --timeout 0.5");
        assert_eq!(
            (ran.status, ran.output),
            (status, format!("{result} on radiance://direct (emulated): {detail}\n"))
        );

        let report = desk.npu("run program --timeout 0.5 --json").json();
        assert_eq!((&report["result"], &report["detail"]), (&json!(result), &json!(detail)));
        assert_eq!(
            report["location"]["symbol"],
            if status == 0 { json!(null) } else { json!("main") }
        );
    }
}

#[test]
fn a_finding_fails_only_a_checked_run() {
    let desk = Desk::with_program("csrr t0, lane; main: bnez t0, .end; .end: tohost zero");
    desk.npu("run program").succeeded();
    let ran = desk.npu("run program --check");
    let finding =
        "lanes disagree on a plain branch, at pc 0x10000008 <main> on core 0, warp 0, lane 1";
    let summary = "findings on radiance://direct?check=1 (emulated): the checker has a finding";
    assert_eq!((ran.status, ran.output), (1, format!("{summary}\n  {finding}\n")));
    let findings = &desk.npu("run program --check --json").json()["findings"];
    assert_eq!((&findings[0]["kind"], &findings[0]["detail"]), (&json!("branch"), &json!(finding)));

    let report = Desk::with_program("lw t0, 1(zero)").npu("run program --check --json").json();
    assert_eq!(report["findings"][0]["kind"], "misaligned");
    Desk::with_program("tohost zero").npu("run program --check").succeeded();
}

#[test]
fn what_a_program_prints_comes_first_or_goes_into_the_report() {
    let desk = Desk::new();
    desk.write("p.c", "#include <stdio.h>\nint main(void) {\nprintf(\"\\\"%d\\n\", 42);\nreturn *(volatile int *)8; }");
    desk.npu("cc p.c").succeeded();
    assert!(desk.npu("run p.elf").output.starts_with("\"42\nfault on"));
    let report = desk.npu("run p.elf --json").json();
    assert_eq!(
        (&report["printed"], &report["location"]["source"]),
        (&json!("\"42\n"), &json!("p.c:4"))
    );
}

#[test]
fn a_failure_on_another_geometry_comes_with_a_hint() {
    let desk = Desk::with_program("join");
    assert_eq!(desk.npu("run program").errors, "");
    assert!(
        desk.npu("run program --device radiance://direct?cores=1")
            .errors
            .contains("clusters of 2 cores")
    );
}

#[test]
fn a_long_timeout_raises_the_embedded_emulators_watchdog() {
    let report = Desk::with_program("tohost zero")
        .npu("run program --timeout 600 --json")
        .succeeded()
        .json();
    assert_eq!(report["device"], "radiance://direct?watchdog_ms=600000");
}

#[test]
fn a_fused_file_is_reached_by_address_and_may_be_given_more_memory() {
    let desk = Desk::new();
    let image =
        muon::assemble("lw t0, x(zero); sw t0, 0x40000004(zero); tohost zero; .data; x: .word 0")
            .unwrap();
    desk.write("fused", Image { kind: ImageKind::Fused, ..image }.to_elf().unwrap());
    desk.write("in", b"abcd");
    assert_eq!(desk.npu("run fused").status, 1);
    desk.npu("run fused --map 0x40000000+8 --set 0x10001000+4=in --get 0x40000004+4=out")
        .succeeded();
    assert_eq!(desk.read("out"), b"abcd");
    desk.assert_refuses("run fused --set x=in", &["a fused file has none"]);
    desk.assert_refuses("run fused --map 0x10000000+8", &["--map", "overlaps"]);
}

#[test]
fn each_bad_file_gets_one_line_with_the_remedy() {
    let desk = Desk::with_program("tohost zero; .data; .word 0");
    let image = Image::parse(&desk.read("program")).unwrap();
    let with_segment =
        |segment| Image { segments: vec![segment], ..image.clone() }.to_elf().unwrap();

    desk.write("truncated", &desk.read("program")[..5000]);
    desk.write(
        "rv32",
        with_segment(Segment::new(0x1_0000, [0x13, 5, 0, 0, 0x67, 0x80, 0, 0].into(), true)),
    );
    let mut x86 = desk.read("program");
    x86[18] = 62;
    desk.write("x86", x86);
    desk.write(
        "bloated",
        with_segment(Segment { memory_size: 1 << 30, ..image.segments[0].clone() }),
    );
    std::fs::File::create(desk.path("huge")).unwrap().set_len(1 << 40).unwrap();
    desk.write("empty", "");

    for (file, parts) in [
        ("truncated", ["truncated or corrupt", "copy or build it again"]),
        ("rv32", ["plain RV32", "Muon toolchain"]),
        ("x86", ["x86-64", "Muon toolchain"]),
        ("bloated", ["limit of 256 MiB", "smaller"]),
        ("huge", ["limit of 512 MiB", "strip it"]),
        ("empty", ["not an ELF file", "give a Muon program"]),
        ("missing", ["cannot read", "No such file"]),
        (".", ["cannot read", "directory"]),
    ] {
        for command in ["run", "disasm"] {
            desk.assert_refuses(
                &format!("{command} {file}"),
                &[&format!("{file:?}"), parts[0], parts[1]],
            );
        }
    }
}

#[test]
fn each_bad_option_gets_one_line_and_harms_no_file() {
    let desk = Desk::with_program("tohost zero; .data; first: .word 0; second: .half 0, 0, 0");
    desk.write("precious", "three");
    for (options, parts) in [
        ("--get frist=precious", ["no symbol \"frist\"", "first, second"]),
        ("--set first=precious", ["5 bytes", "\"first\" has 4 bytes"]),
        ("--set first=/dev/zero", ["too many bytes", "\"first\" has 4 bytes"]),
        ("--set first=missing", ["cannot read", "missing"]),
        ("--set first", ["--set \"first\"", "SYMBOL=FILE"]),
        ("--get first:f33=precious", ["unknown type", "bf16"]),
        ("--get second:f32=new.npy", ["6 bytes", "no whole number of f32"]),
        ("--get 0x10=precious", ["ADDRESS+BYTES", "such as"]),
        ("--get 0x10+4=precious", ["outside the program", "0xfff0000"]),
        (
            "--get first=precious --get second=new --get first=no/folder",
            ["cannot write", "no/folder"],
        ),
        ("--get first=precious --get second=precious", ["precious", "twice"]),
        ("--timeout 0", ["--timeout", "give seconds"]),
        ("--timeout -1", ["--timeout", "give seconds"]),
        ("--timeout nan", ["--timeout", "give seconds"]),
    ] {
        desk.assert_refuses(&format!("run program {options}"), &parts);
    }
    assert!(desk.read("precious") == b"three" && !desk.path("new").exists());
}

#[test]
fn a_stopped_server_keeps_nobody_past_a_deadline() {
    use std::time::Duration;

    use libnpu::ErrorKind::Timeout;

    let desk = Desk::with_program("tmc zero");
    let server = desk.serve("sim --socket npu.sock");
    let signal = |name| {
        let pid = server.0.id().to_string();
        assert!(
            std::process::Command::new("sh")
                .args(["-c", "kill -$0 $1", name, &pid])
                .status()
                .unwrap()
                .success()
        );
    };
    let device = desk.connect();
    let fence = device.create_fence().unwrap();
    signal("STOP");
    // A wait that outlasted its deadline would give the server up, and report a lost device.
    for milliseconds in [0, 200, 0, 200] {
        assert_eq!(fence.wait(1, Duration::from_millis(milliseconds)).unwrap_err().kind(), Timeout);
    }
    let ran = desk.npu("run program --timeout 1 --device radiance://rpc?socket=npu.sock");
    assert!(ran.status == 1 && ran.errors.contains("has not answered for 2s"), "{ran:?}");

    signal("CONT");
    device.create_queue().unwrap().submit(&[], &[], &[fence.at(0)]).unwrap();
    fence.signal(1).unwrap();
    fence.wait(1, Duration::MAX).unwrap();
}
