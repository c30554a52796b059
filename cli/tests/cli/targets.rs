//! What `npu compile` makes of target files and options, as `--dry-run` shows it.

use std::os::unix::fs::PermissionsExt;

use crate::{Desk, Ran};

const TARGET: &str = "\
# A comment with an é.
version: 1
default_hw: A
models:
  net: [--model]
quantized_fp8: [--fp8]
quantized: [--quantized]
targets:
  A: [--a]
  128:
plugin_flags: [--plugin]
generic:
  - --generic=1,2
  - --a
";

/// Has `models/t.yaml`, a model, and empty programs in Merlin's two builds.
fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("models/t.yaml", TARGET);
    desk.write("net/m.mlir", "module {}");
    install(&desk, "build/host-vanilla-release/tools");
    install(&desk, "build/host-merlin-release/install/bin");
    desk
}

fn install(desk: &Desk, folder: &str) {
    for name in ["iree-compile", "iree-lld"] {
        let file = format!("{folder}/{name}");
        desk.write(&file, "");
        std::fs::set_permissions(desk.path(&file), PermissionsExt::from_mode(0o755)).unwrap();
    }
}

/// Runs where only the desk's programs can be found, and leaves the desk's path out.
fn dry_run(desk: &Desk, words: &str) -> Ran {
    let mut command = desk.command(&format!("compile --dry-run {words}"));
    command
        .env_clear()
        .env("PATH", "path")
        .env("VIRTUAL_ENV", "venv")
        .env("NPU_CACHE_DIR", "cache");
    let ran = Ran::from(&mut command);
    let root = format!("{}/", desk.0.path().canonicalize().unwrap().display());
    Ran { output: ran.output.replace(&root, ""), ..ran }
}

/// The words of the last command.
#[track_caller]
fn command(desk: &Desk, words: &str) -> Vec<String> {
    shlex::split(dry_run(desk, words).succeeded().output.lines().last().unwrap()).unwrap()
}

#[track_caller]
fn flags(desk: &Desk, words: &str) -> String {
    command(desk, words)[4..].join(" ")
}

#[test]
fn flags_merge_in_merlins_order() {
    let desk = desk();
    desk.write("net/m.q.FP8.mlir", "module {}");
    desk.write("net/m.q.int4.mlir", "module {}");
    for (words, end) in [
        ("m.mlir", "--a --model"),
        ("m.mlir --hw 128", "--model"),
        ("m.mlir --quantized", "--a --quantized --model"),
        ("m.q.FP8.mlir", "--a --fp8 --model"),
        ("m.q.int4.mlir", "--a --quantized --model"),
        (
            "m.mlir --compilation-custom-arg --x --compile-to flow --iree-compile-arg=--y",
            "--a --model --compile-to=flow --x --y",
        ),
        (
            "m.mlir --dump-phases --dump-compilation-phases-to p --tracy",
            "--a --model --iree-hal-executable-debug-level=3 --iree-llvmcpu-link-embedded=false \
             --iree-llvmcpu-debug-symbols=true --dump-compilation-phases-to=p",
        ),
    ] {
        let found = flags(&desk, &format!("net/{words} --target t"));
        assert_eq!(found, format!("--generic=1,2 --a --plugin {end}"));
    }
}

#[test]
fn a_folder_prefers_onnx_and_a_dry_run_writes_nothing() {
    let desk = desk();
    desk.write("net/net.q.int8.mlir", "module {}");
    desk.write("net/net.q.int8.onnx", "model");
    let output = dry_run(&desk, "net --target t --quantized").succeeded().output;
    let stem = "build/compiled_models/net/t_A_net.q.int8/net.q.int8";
    assert!(output.contains(&format!("net/net.q.int8.onnx -o {stem}.mlir\n")));
    assert!(output.contains(&format!("iree-compile {stem}.mlir -o {stem}.vmfb ")), "{output}");
    assert!(!desk.path("build/compiled_models").exists());
}

#[test]
fn programs_are_found_in_order() {
    let desk = desk();
    desk.write("plain.yaml", "generic: []");
    let compiler = |words| command(&desk, &format!("net/m.mlir --target {words}")).remove(0);
    assert_eq!(compiler("plain.yaml"), "build/host-vanilla-release/tools/iree-compile");
    assert_eq!(compiler("t"), "build/host-merlin-release/install/bin/iree-compile");

    let places = [
        "build/mine/tools",
        "build/mine/install/bin",
        "build/host-merlin-release/tools",
        "build/host-merlin-release/install/bin",
        "venv/bin",
        "path",
        "cache/python/bin",
    ];
    places.iter().for_each(|place| install(&desk, place));
    for place in places {
        assert_eq!(compiler("t --build-dir mine"), format!("{place}/iree-compile"));
        std::fs::remove_dir_all(desk.path(place)).unwrap();
    }
    let ran = dry_run(&desk, "net/m.mlir --build-dir mine");
    assert!(ran.status == 2 && ran.errors.contains("iree-compile"), "{ran:?}");
    assert!(ran.errors.contains("pip install 'iree-base-compiler"), "{ran:?}");
}

#[test]
fn the_built_in_target_has_every_geometry_and_links_with_npu() {
    let desk = desk();
    for (clusters, cores) in (1..=4).flat_map(|clusters| [(clusters, 1), (clusters, 2)]) {
        let words = command(&desk, &format!("net/m.mlir --hw {clusters}x{cores}"));
        let warps = clusters * cores * 8;
        assert!(words.contains(&format!("--iree-llvmcpu-number-of-threads={warps}")));
    }
    let words = command(&desk, "net/m.mlir");
    assert_eq!(words[0], "NPU_HOST_LINKER=build/host-vanilla-release/tools/iree-lld");
    assert_eq!(words[4], "build/compiled_models/net/radiance_1x2_m/m.vmfb");
    let linker =
        words.iter().find_map(|it| it.strip_prefix("--iree-llvmcpu-embedded-linker-path="));
    let npu = std::fs::canonicalize(env!("CARGO_BIN_EXE_npu")).unwrap();
    assert_eq!(shlex::split(linker.unwrap()).unwrap(), [npu.to_str().unwrap()]);
}

#[test]
fn files_from_windows_mean_the_same() {
    let desk = desk();
    let expected = flags(&desk, "net/m.mlir --target t");
    let text = TARGET.replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = text.chars().map(|character| character as u8).collect();
    for bytes in [marked.into_bytes(), utf16, latin1] {
        desk.write("W.YML", bytes);
        assert_eq!(flags(&desk, "net/m.mlir --target W.YML"), expected);
    }
}

#[test]
fn a_key_of_the_users_own_is_only_a_warning() {
    let desk = desk();
    desk.write("u.yaml", "shared: &flags [--x]\ngeneric: *flags");
    let ran = dry_run(&desk, "net/m.mlir --target u.yaml --hw any");
    assert!(ran.status == 0 && ran.output.ends_with("u_any_m/m.vmfb --x\n"), "{ran:?}");
    assert!(ran.errors.contains("ignoring the unknown key \"shared\""), "{ran:?}");
}

#[test]
fn bad_target_files_are_refused_with_the_cause() {
    let desk = desk();
    for (text, cause) in [
        (&b"generik: [--a]"[..], "\"generik\"; did you mean \"generic\""),
        (b"quantised_int8: []", "did you mean \"quantized_int8\""),
        (b"version: 2\ngeneric: {new: form}", "version 2"),
        (b"default_hw: A\ngeneric: --a", "line 2"),
        (b"targets: {A: [], B: []}", "give --hw, from A, B"),
        (b"generic: [--caf\xe9]", "UTF-8"),
        (b"", "empty"),
        (&[b'#'; (1 << 20) + 1], "1 MiB"),
    ] {
        desk.write("u.yaml", text);
        desk.assert_refuses("compile net/m.mlir --target u.yaml", &["u.yaml", cause]);
    }
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let desk = desk();
    desk.write("empty.onnx", "");
    for (words, cause) in [
        ("net/m.mlir --hw 5x1", "\"5x1\"; choose from 1x1, 1x2"),
        ("net/m.mlir --target nope", "models/nope.yaml"),
        ("net/m.mlir --target empty.onnx", "write ./ before it"),
        ("net/m.mlir --compile-to ../x", "not a phase"),
        ("net/m.mlir --compile-to hal --build-benchmarks", "--compile-to"),
        ("net/m.mlir --output-dir empty.onnx", "cannot create"),
        ("net", "net.onnx"),
        ("absent.onnx", "absent.onnx"),
        ("empty.onnx", "is empty"),
        ("models/t.yaml", "not an .onnx or .mlir file"),
    ] {
        desk.assert_refuses(&format!("compile {words}"), &[cause]);
    }
    assert!(!desk.path("build/compiled_models").exists());
}
