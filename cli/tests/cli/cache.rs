//! The cache as `npu compile` uses it, and the end of a compilation that is interrupted.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use crate::compile::{desk, python};
use crate::{Desk, Ran};

/// Says whether the cache had the module.
#[track_caller]
fn hits(desk: &Desk, words: &str) -> bool {
    let ran = desk.npu(&format!("compile {words} --output-dir out"));
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.errors.contains("(from the cache)")
}

fn write_model(desk: &Desk, weight: u32, is_external: bool) {
    let script = "import onnx, numpy, sys\n\
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: [\"\": 17]> \
            g (float[2] x) => (float[2] y) { y = Add(x, w) }')\n\
        weights = numpy.float32([sys.argv[1], 0])\n\
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, 'w'))\n\
        onnx.save(model, 'n.onnx', save_as_external_data=sys.argv[2] == 'true', \
            location='weights', size_threshold=0)";
    let _ = std::fs::remove_file(desk.path("weights"));
    python(desk, &["-c", script, &weight.to_string(), &is_external.to_string()]);
}

#[test]
fn a_second_compilation_writes_the_same_files_from_a_private_cache() {
    let desk = desk();
    write_model(&desk, 1, false);
    assert!(!hits(&desk, "n.onnx"));
    let outputs = || ["out/n.mlir", "out/n.vmfb"].map(|name| desk.read(name));
    let first = outputs();
    std::fs::remove_dir_all(desk.path("out")).unwrap();
    assert!(hits(&desk, "n.onnx"));
    assert!(outputs() == first);
    assert!(!hits(&desk, "n.onnx --iree-compile-arg=--iree-opt-level=O1"));
    assert!(!hits(&desk, "n.onnx --no-cache"));

    let folder = desk.npu("cache").succeeded().output;
    let entries = std::fs::read_dir(format!("{}/modules", folder.trim_end())).unwrap();
    let modes = entries.map(|entry| entry.unwrap().metadata().unwrap().permissions().mode() & 0o77);
    assert_eq!(Vec::from_iter(modes), [0; 2]);
}

#[test]
fn a_change_to_external_weights_is_noticed() {
    let desk = desk();
    let [first, second] = [1, 2].map(|weight| {
        write_model(&desk, weight, true);
        assert!(!hits(&desk, "n.onnx"));
        (desk.read("n.onnx"), desk.read("out/n.vmfb"))
    });
    assert!(first.0 == second.0 && first.1 != second.1);
}

#[test]
fn a_file_that_a_flag_writes_is_written_every_time() {
    let desk = desk();
    for _ in 0..2 {
        assert!(!hits(
            &desk,
            "m.mlir --iree-compile-arg=--iree-hal-dump-executable-sources-to=sources"
        ));
        std::fs::remove_dir_all(desk.path("sources")).unwrap();
    }
}

#[test]
fn a_signal_ends_the_compiler_too_and_leaves_nothing_behind() {
    let (desk, compiler) = (desk(), "build/host-vanilla-release/tools/iree-compile");
    desk.write(
        compiler,
        "#!/bin/sh\nflock lock sh -c \"kill -INT $PPID; sleep 0.2; kill $PPID; sleep 3600\"",
    );
    std::fs::set_permissions(desk.path(compiler), PermissionsExt::from_mode(0o755)).unwrap();
    desk.write("tmp/only", "");
    // The first signal is ignored, as in a script's background job.
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "trap '' INT; exec \"$0\" compile m.mlir --output-dir out --no-cache"]);
    command.arg(env!("CARGO_BIN_EXE_npu")).current_dir(&desk.0);
    let status = command.env("TMPDIR", desk.path("tmp")).output().unwrap().status;
    assert_eq!(status.signal(), Some(15));
    std::fs::File::open(desk.path("lock")).unwrap().lock().unwrap();
    let left =
        Ran::from(std::process::Command::new("ls").args(["-A", "out", "tmp"]).current_dir(&desk.0));
    assert_eq!(left.output, "out:\nm.mlir\n\ntmp:\nonly\n");
}
