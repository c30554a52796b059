//! `npu compile` with IREE's own programs, which must be installed. `targets.rs` needs none.

use std::process::Command;

use serde_json::json;

use crate::{Desk, Ran};

const DOUBLE: &str = "
    func.func @double(%a: tensor<4xf32>) -> tensor<4xf32> {
      %0 = arith.addf %a, %a : tensor<4xf32>
      return %0 : tensor<4xf32>
    }";
const HOST: &str = "generic: [--iree-hal-target-backends=llvm-cpu, --iree-llvmcpu-target-cpu=host]";

pub fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("m.mlir", DOUBLE);
    desk.write("t.yaml", HOST);
    desk
}

/// Runs the Python that the compiler came with.
pub fn python(desk: &Desk, words: &[&str]) {
    let compiler = compile::tools::Search::default().find("iree-compile").unwrap();
    let mut python = Command::new(compiler.canonicalize().unwrap().with_file_name("python3"));
    Ran::from(python.args(words).current_dir(&desk.0)).succeeded();
}

/// Writes `m.onnx` from ONNX's text syntax.
pub fn write_onnx(desk: &Desk, opsets: &str, graph: &str) {
    const SAVE: &str =
        "import onnx, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), 'm.onnx')";
    let text = format!("<ir_version: 7, opset_import: [{opsets}]> {graph}");
    python(desk, &["-c", SAVE, &text]);
}

#[track_caller]
pub fn compiled(desk: &Desk, words: &str) -> Ran {
    let ran = desk.npu(&format!("compile {words}"));
    assert_eq!(ran.status, 0, "{ran:?}");
    ran
}

pub fn files(desk: &Desk, folder: &str) -> Vec<String> {
    let entries = desk.path(folder).read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

#[test]
fn old_onnx_is_imported_and_its_signature_is_reported() {
    let desk = desk();
    let graph = "net (float[N, 4] x, int64[2] i) => (float[2, 4] y) { y = Gather(x, i) }";
    write_onnx(&desk, r#""": 11"#, graph);
    let ran = compiled(&desk, "m.onnx --target t.yaml --output-dir out");
    assert!(ran.output.ends_with("out/m.vmfb\nfunction net(?x4xf32, 2xi64) -> (2x4xf32)\n"));
    assert!(ran.errors.starts_with("importing ") && ran.errors.contains("\ncompiling m.mlir"));
    assert_eq!(files(&desk, "out"), ["m.mlir", "m.vmfb"]);
}

#[test]
fn a_name_in_capitals_and_old_line_ends_change_nothing() {
    let desk = desk();
    desk.write("M.MLIR", format!("// A comment.\n{DOUBLE}").replace('\n', "\r"));
    assert!(
        compiled(&desk, "M.MLIR --target t.yaml --output-dir out").output.contains("function ")
    );
    assert!(desk.path("out/M.vmfb").exists());
}

#[test]
fn the_built_in_target_links_muon_code_from_any_folder() {
    // The product is evaluated while compiling, which needs the host's linker too.
    const FOLDS: &str = "
        func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
          %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
          %0 = linalg.matmul ins(%w, %w : tensor<2x2xf32>, tensor<2x2xf32>)
                             outs(%w : tensor<2x2xf32>) -> tensor<2x2xf32>
          %1 = arith.addf %a, %0 : tensor<2x2xf32>
          return %1 : tensor<2x2xf32>
        }";
    let desk = Desk::new();
    desk.write("m.mlir", FOLDS);
    // IREE hands the linker's path to a shell.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let npu = folder.path().join("n p'u $HOME");
    std::fs::hard_link(env!("CARGO_BIN_EXE_npu"), &npu).unwrap();
    let mut command = Command::new(npu);
    command.args(["compile", "m.mlir", "--output-dir=out", "--dump-artifacts"]);
    let ran = Ran::from(command.current_dir(&desk.0));
    assert_eq!(ran.status, 0, "{ran:?}");

    let module = desk.read("out/m.vmfb");
    assert!(contains(&module, "radiance-muon-elf"));
    assert!(contains(&module, [8f32, 12., 18., 26.].map(f32::to_le_bytes).concat()));
    let binaries = files(&desk, "out/binaries");
    let listing = desk.npu(&format!("disasm out/binaries/{}", binaries[0])).succeeded();
    assert!(listing.output.contains("fadd.s"), "{listing:?}");
}

#[test]
fn a_link_failure_gives_the_linkers_reason() {
    let desk = desk();
    desk.write("ld.sh", "echo no such symbol >&2; exit 1");
    let mut command = desk.command("compile m.mlir --iree-compile-arg");
    let ran = Ran::from(command.arg("--iree-llvmcpu-embedded-linker-path=sh ld.sh"));
    assert!(ran.status == 2 && ran.errors.contains("m.mlir\"\n  no such symbol\n"), "{ran:?}");
}

#[test]
fn a_failure_names_the_operator_and_keeps_the_last_module() {
    let desk = desk();
    compiled(&desk, "m.mlir --target t.yaml --output-dir out");
    let module = desk.read("out/m.vmfb");
    let graph = "net (float[4] x) => (float[4] y) { y = acme.Frobnicate(x) }";
    write_onnx(&desk, r#""": 17, "acme": 1"#, graph);

    let ran = desk.npu("compile m.onnx --target t.yaml --output-dir out");
    assert!(ran.status == 2 && ran.errors.contains("node \"y\" (acme.Frobnicate)"), "{ran:?}");
    desk.write("other/m.mlir", "func.fun");
    assert_eq!(desk.npu("compile other/m.mlir --target t.yaml --output-dir out").status, 2);
    assert_eq!(desk.read("out/m.vmfb"), module);
    assert_eq!(files(&desk, "out"), ["m.mlir", "m.vmfb", "m_error.log"]);

    compiled(&desk, "m.mlir --target t.yaml --output-dir out");
    assert_eq!(files(&desk, "out"), ["m.mlir", "m.vmfb"]);
}

#[test]
fn other_failures_give_their_cause() {
    let desk = desk();
    desk.write("junk.onnx", "junk");
    desk.write("bad.mlir", "\nfunc.fun @f()");
    for (words, cause) in [
        ("junk.onnx", "not an ONNX model"),
        ("bad.mlir", "line 2:1: error"),
        ("m.mlir --iree-compile-arg --nonsense", "'--nonsense'"),
        ("m.mlir --iree-compile-arg --version", "wrote no output"),
    ] {
        let ran = desk.npu(&format!("compile {words} --target t.yaml --output-dir out"));
        assert!(ran.status == 2 && ran.errors.contains(cause), "{ran:?}");
        assert!(!ran.errors.contains("Traceback"), "{ran:?}");
    }
    assert!(files(&desk, "out").iter().all(|name| !name.ends_with(".vmfb")));
}

#[test]
fn dumps_and_benchmarks_are_where_merlin_puts_them() {
    let desk = desk();
    desk.write("out/benchmarks/stale.mlir", DOUBLE);
    let options = "--build-benchmarks --dump-phases --dump-graph --json";
    let report = compiled(&desk, &format!("m.mlir --target t.yaml --output-dir out {options}"));
    let function = json!({ "name": "double", "inputs": ["4xf32"], "outputs": ["4xf32"] });
    assert_eq!(report.json()["functions"], json!([function]));

    for folder in ["sources", "files", "binaries", "configs", "benchmarks/vmfb", "phases"] {
        assert!(!files(&desk, &format!("out/{folder}")).is_empty(), "{folder}");
    }
    assert!(contains(&desk.read("out/m_dispatch_graph.dot"), "digraph"));
    let archive = desk.read("out/m_t_benchmarks.zip");
    assert!(contains(&archive, "_benchmark.mlir") && contains(&archive, "_benchmark.vmfb"));
    assert!(!contains(&archive, "stale"));
}

#[test]
fn imported_mlir_is_reused_only_on_request() {
    let desk = desk();
    desk.write("out/m.mlir", DOUBLE.replace("double", "edited"));
    let words = "m.mlir --output-dir out --compile-to global-optimization";
    compiled(&desk, &format!("{words} --reuse-imported-mlir"));
    assert!(contains(&desk.read("out/m_global_optimization.mlir"), "@edited"));
    compiled(&desk, words);
    assert!(contains(&desk.read("out/m_global_optimization.mlir"), "@double"));
}

#[test]
fn names_stay_text() {
    let desk = desk();
    let name = "-é $(touch hit) 'a\";b";
    desk.write(&format!("{name}.mlir"), DOUBLE);
    let mut command = desk.command("compile --target t.yaml --output-dir . --");
    let ran = Ran::from(command.arg(format!("{name}.mlir")));
    assert_eq!(ran.status, 0, "{ran:?}");
    let [source, module] = ["mlir", "vmfb"].map(|extension| format!("{name}.{extension}"));
    assert_eq!(files(&desk, "."), [&*source, &module, "m.mlir", "t.yaml"]);
    assert_eq!(desk.read(&source), DOUBLE.as_bytes());
}

#[test]
fn an_import_replaces_no_source_beside_its_model() {
    let desk = desk();
    write_onnx(&desk, r#""": 17"#, "net (float[2] x) => (float[2] y) { y = Relu(x) }");
    desk.assert_refuses("compile m.onnx --output-dir .", &["would replace", "m.mlir"]);
    assert_eq!(desk.read("m.mlir"), DOUBLE.as_bytes());
    std::fs::remove_file(desk.path("m.mlir")).unwrap();
    for _ in 0..2 {
        compiled(&desk, "m.onnx --output-dir .");
    }
}

#[test]
fn doubles_stay_doubles_and_their_missing_functions_are_named() {
    let desk = desk();
    desk.write("m.mlir", DOUBLE.replace("f32", "f64"));
    compiled(&desk, "m.mlir --output-dir out");
    assert!(contains(&desk.read("out/m.vmfb"), "__adddf3"));
    for function in ["exp", "log"] {
        desk.write(
            "m.mlir",
            DOUBLE
                .replace("f32", "f64")
                .replace("arith.addf %a, %a", &format!("math.{function} %a")),
        );
        let ran = desk.npu("compile m.mlir --output-dir out");
        assert!(
            ran.status == 2 && ran.errors.contains(&format!("`{function}` is not defined")),
            "{ran:?}"
        );
    }
}
