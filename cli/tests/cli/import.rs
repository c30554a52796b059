//! ONNX files as users save them, and the MLIR and the weights that they become.

use std::process::Command;

use crate::compile::{compiled, desk, files, python, write_onnx};
use crate::{Desk, Ran};

/// `y = x @ w + b`, saved by the Python statements in `save`.
fn write_dense(desk: &Desk, save: &str) {
    const BUILD: &str = "import onnx, numpy\n\
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: [\"\": 17]> \
            g (float[1, 64] x) => (float[1, 64] y) <float b = {1}> { p = MatMul(x, w) y = Add(p, b) }')\n\
        weights = numpy.arange(64 * 64, dtype=numpy.float32).reshape(64, 64)\n\
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, 'w'))\n";
    python(desk, &["-c", &format!("{BUILD}{save}")]);
}

fn imported(desk: &Desk, model: &str) -> [Vec<u8>; 2] {
    desk.npu(&format!("import {model} -o i.mlir")).succeeded();
    ["i.mlir", "i_weights.safetensors"].map(|name| desk.read(name))
}

#[test]
fn every_way_to_save_a_model_gives_the_same_import() {
    let desk = desk();
    write_dense(
        &desk,
        "onnx.save(model, 'plain.onnx')\n\
         nodes = list(model.graph.node)[::-1]; del model.graph.node[:]; model.graph.node.extend(nodes)\n\
         model.graph.node.append(onnx.helper.make_node('Unused', ['x'], ['z']))\n\
         onnx.save(model, 'unsorted.onnx')\n\
         model.graph.initializer[1].CopyFrom(onnx.helper.make_tensor('w', 1, [64, 64], weights.ravel()))\n\
         onnx.save(model, 'typed.onnx')\n\
         onnx.save(onnx.load('plain.onnx'), 'external.onnx', save_as_external_data=True, location='w.bin')",
    );
    let plain = imported(&desk, "plain.onnx");
    for other in ["unsorted.onnx", "typed.onnx", "external.onnx"] {
        assert!(imported(&desk, other) == plain, "{other}");
    }

    desk.write("cut.onnx", &desk.read("plain.onnx")[..1000]);
    desk.assert_refuses("import cut.onnx -o i.mlir", &["cut short"]);
    desk.write("lfs.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
    desk.assert_refuses("import lfs.onnx -o i.mlir", &["Git LFS"]);
    desk.write("w.bin", "short");
    desk.assert_refuses("import external.onnx -o i.mlir", &["w.bin", "ends at byte 16384"]);
}

#[test]
fn a_function_is_inlined_with_its_attributes() {
    let desk = desk();
    let opsets = r#""": 17, "own": 1"#;
    write_onnx(
        &desk,
        opsets,
        &format!(
            "g (float[2, 3] x) => (float[1, 3] y) {{ y = own.Total<along = [0]>(x) }}
             <domain: \"own\", opset_import: [{opsets}]>
             Total <along> (a) => (b) {{ b = ReduceMax<axes: ints = @along>(a) }}"
        ),
    );
    let ran = compiled(&desk, "m.onnx --output-dir out --iree-compile-arg=--iree-input-type=onnx");
    assert!(ran.output.ends_with("function g(2x3xf32) -> (1x3xf32)\n"), "{ran:?}");
}

#[test]
fn weights_lie_beside_the_mlir_and_within_the_module() {
    let desk = desk();
    write_dense(&desk, "onnx.save(model, 'n.onnx')");
    compiled(&desk, "n.onnx --output-dir out");
    assert_eq!(files(&desk, "out"), ["n.mlir", "n.vmfb", "n_weights.safetensors"]);
    assert!(desk.read("out/n.mlir").len() < 4096);
    let row = Vec::from_iter((64..128_u8).flat_map(|it| f32::from(it).to_le_bytes()));
    let has_weights = |file| desk.read(file).windows(row.len()).any(|window| window == row);
    assert!(has_weights("out/n.vmfb"));

    compiled(&desk, "out/n.mlir --output-dir again");
    assert!(has_weights("again/n.vmfb"));
    let script = desk.npu("compile n.onnx --output-dir dry --dry-run").succeeded().output;
    Ran::from(Command::new("sh").args(["-ec", &script]).current_dir(&desk.0)).succeeded();
    assert!(has_weights("dry/n.vmfb"));

    std::fs::remove_file(desk.path("out/n_weights.safetensors")).unwrap();
    desk.assert_refuses("compile out/n.mlir --output-dir again", &["n_weights.safetensors"]);
}

#[test]
fn weights_that_cannot_fit_are_refused_before_they_are_read() {
    let desk = desk();
    write_dense(
        &desk,
        "w = model.graph.initializer[1]; w.dims[:] = [64, 1 << 24]\n\
         onnx.external_data_helper.set_external_data(w, 'absent.bin'); w.ClearField('raw_data')\n\
         open('n.onnx', 'wb').write(model.SerializeToString())",
    );
    let ran = desk.npu("compile n.onnx --output-dir out");
    assert!(ran.errors.contains("need 4294967300 bytes, and the device has 2147483648"), "{ran:?}");
}
