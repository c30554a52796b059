//! `npu cc`, and `npu` as another compiler's linker.

use serde_json::json;

use crate::{Desk, Ran};

const KERNEL: &str =
    "#include <muon.h>\nMUON_KERNEL(2) void scale(float *x, float by) { *x *= by; }";

#[test]
fn a_main_becomes_a_program_whose_result_is_its_verdict() {
    let desk = Desk::new();
    desk.write("answer.h", "#define ANSWER (HALF * 2 + 1)");
    desk.write("-p.c", "#include <string.h>\n#include <answer.h>\nint given; int main(void) { return ANSWER - given; }");
    assert_eq!(desk.npu("cc -I . -DHALF=21 -O0 -Wall ./-p.c").succeeded().output, "");

    let ran = desk.npu("run ./-p.elf --json");
    assert_eq!((ran.status, &ran.json()["verdict"]), (1, &json!(43)));
    assert!(!ran.output.contains("error count"), "{ran:?}");
    desk.assert_refuses("run ./-p.elf --get given=-p.elf", &["would replace the program"]);
    desk.write("given", 43_u32.to_le_bytes());
    assert!(desk.npu("run ./-p.elf --set given=given").succeeded().output.starts_with("pass"));
}

#[test]
fn kernels_are_listed_with_their_needs() {
    let desk = Desk::new();
    desk.write("k.c", KERNEL);
    let text = desk.npu("cc k.c -o out").succeeded().output;
    assert!(text.starts_with("kernel scale(*x, by): 2 warps of 16 lanes, "), "{text}");
    let report = desk.npu("cc k.c -o again --json").succeeded().json();
    assert_eq!(report["kernels"][0]["parameters"][1], json!({ "name": "by", "kind": "constant" }));
    assert!(desk.read("out") == desk.read("again"));
    assert!(desk.npu("disasm out").succeeded().output.contains("scale:\n"));
    desk.assert_refuses("run out", &["`scale` is a kernel", "--grid"]);
}

#[test]
fn with_g_other_tools_find_the_lines() {
    let desk = Desk::new();
    desk.write("k.c", KERNEL);
    desk.npu("cc -g k.c").succeeded();
    let address = muon::Image::parse(&desk.read("k.elf")).unwrap().note.unwrap().exports[0].address;
    let mut tool = std::process::Command::new("addr2line");
    tool.args(["-f", "-s", &format!("{address:#x}"), "-e"]).arg(desk.path("k.elf"));
    assert_eq!(Ran::from(&mut tool).output, "scale\nk.c:2\n");
}

#[test]
fn a_failed_build_names_its_cause_and_harms_no_file() {
    let desk = Desk::new();
    for (name, text) in [
        ("k.c", KERNEL),
        ("empty.c", ""),
        ("bad.c", "int main( {"),
        ("text.o", "text"),
        ("out", "old"),
    ] {
        desk.write(name, text);
    }
    desk.assert_refuses("cc missing.c -o out", &["missing.c", "No such file"]);
    desk.assert_refuses("cc empty.c -o out", &["nothing to run"]);
    desk.assert_refuses("cc text.o -o out", &["text.o", "not an ELF"]);
    desk.assert_refuses("cc out -o other", &["not a .c"]);
    desk.assert_refuses("cc k.c -o nowhere/out", &["cannot write \"nowhere/out\""]);
    desk.assert_refuses("cc empty.c -o k.c", &["would replace a source"]);
    let ran = desk.npu("cc bad.c -o out");
    assert!(ran.status == 2 && ran.errors.contains("bad.c:1:"), "{ran:?}");
    assert_eq!((desk.read("out"), desk.read("k.c")), (b"old".into(), KERNEL.into()));

    let ran = Ran::from(desk.command("cc k.c").env("PATH", "/nowhere").env_remove("NPU_CLANG"));
    assert!(ran.status == 2 && ran.errors.contains("clang 17 or later"), "{ran:?}");
}

#[test]
fn as_a_linker_it_passes_other_processors_objects_on() {
    let desk = Desk::new();
    desk.write("host.o", std::fs::read("/bin/true").unwrap());
    let words = "-flavor gnu -o out.so --gc-sections host.o";
    let ran = Ran::from(desk.command(words).env("NPU_HOST_LINKER", "echo")).succeeded();
    assert_eq!(ran.output.trim(), words);
    assert_eq!(Ran::from(desk.command(words).env("NPU_HOST_LINKER", "false")).status, 1);
    assert!(desk.npu("-flavor gnu").errors.contains("usage"));
}
