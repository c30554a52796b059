//! `radiance-run-module` on modules from the real compiler. It needs `npu` and `iree-compile` on
//! PATH, and uses the device that `NPU_DEVICE` names.

mod long_dispatches;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// Two dispatches with a temporary between them, weights, and a size that is only known at run time.
const MODEL: &str = "
func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %weights = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %first : tensor<?x2xf32>
  %empty = tensor.empty(%rows) : tensor<?x2xf32>
  %zeroes = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x2xf32>) -> tensor<?x2xf32>
  %once = linalg.matmul ins(%x, %weights : tensor<?x2xf32>, tensor<2x2xf32>)
                        outs(%zeroes : tensor<?x2xf32>) -> tensor<?x2xf32>
  %twice = linalg.matmul ins(%once, %weights : tensor<?x2xf32>, tensor<2x2xf32>)
                         outs(%zeroes : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %twice : tensor<?x2xf32>
}";
const INPUT: &str = "--input=3x2xf32=1 0 0 1 1 1";
const ANSWER: &str = "3x2xf32=[7 10][15 22][22 32]";

fn compile(program: &str, arguments: &str) -> (TempDir, PathBuf) {
    compile_source(MODEL, program, arguments)
}

/// Runs a compiler in a folder with a model, and returns the module that it writes there.
fn compile_source(model: &str, program: &str, arguments: &str) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("model.mlir"), model).unwrap();
    let output =
        Command::new(program).args(arguments.split_whitespace()).current_dir(&folder).output();
    let output = output.unwrap_or_else(|error| panic!("put {program} on PATH: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let module = folder.path().join("model.vmfb");
    (folder, module)
}

fn tool(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_radiance-run-module")).args(arguments).output().unwrap()
}

fn run(module: &Path, flags: &str) -> Output {
    let module = format!("--module={}", module.display());
    tool(&[&[&*module, INPUT], &*flags.split_whitespace().collect::<Vec<_>>()].concat())
}

#[track_caller]
fn assert_ends(output: Output, code: i32, words: &str) {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{text}");
    assert!(text.contains(words), "no {words:?} in: {text}");
}

#[test]
fn a_module_runs_until_its_executable_is_damaged() {
    let (_folder, module) = compile("npu", "compile model.mlir --output-dir .");
    for flags in [
        "--device=radiance",
        "--device=radiance --module_mode=mmap",
        "--device=radiance --device_allocator=caching",
        "--device=radiance://direct?clusters=2&cores=1",
    ] {
        assert_ends(run(&module, flags), 0, ANSWER);
    }
    assert_ends(run(&module, "--device=radiance://direct?cors=1"), 1, "unknown parameter \"cors\"");
    assert_ends(run(&module, "--device=local-sync"), 1, "radiance-muon-elf");
    assert_ends(run(&module, ""), 1, "needs --device=radiance");

    let whole = fs::read(&module).unwrap();
    let start = whole.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
    let word = |at: usize| u32::from_le_bytes(*whole[start + at..].first_chunk().unwrap()) as usize;
    // From the file's header to the first segment's, and on to the middle of that segment.
    let code = word(word(28) + 4) + word(word(28) + 16) / 2;
    for (offset, cause) in [(0, "not an ELF"), (code, "checksum")] {
        let mut damaged = whole.clone();
        damaged[start + offset] ^= 1;
        fs::write(&module, damaged).unwrap();
        assert_ends(run(&module, "--device=radiance"), 1, cause);
    }
}

#[test]
fn a_module_for_the_host_runs_on_the_local_drivers_and_is_refused_by_ours() {
    let (_folder, module) = compile(
        "iree-compile",
        "model.mlir -o model.vmfb --iree-hal-target-device=local
         --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic",
    );
    assert_ends(run(&module, "--device=local-sync"), 0, ANSWER);
    assert_ends(run(&module, "--device=local-task"), 0, ANSWER);
    let refusal = run(&module, "--device=radiance");
    assert_ends(refusal.clone(), 1, "the format `embedded-elf-");
    assert_ends(refusal, 1, "is for another device; this one runs `radiance-muon-elf`");
}

#[test]
fn devices_are_listed_and_described() {
    assert_ends(tool(&["--list_devices=radiance"]), 0, "radiance://direct\n");
    assert_ends(tool(&["--dump_devices=radiance"]), 0, "1 clusters x 2 cores x 8 warps x 16 lanes");
}

#[test]
fn a_module_is_profiled_checked_and_repeated() {
    let (folder, module) = compile("npu", "compile model.mlir --output-dir .");
    assert_ends(run(&module, "--device=radiance://direct?check=1"), 0, ANSWER);
    assert_ends(run(&module, "--device=radiance --print_device_statistics"), 0, "main_dispatch_");
    let repeated = run(&module, "--device=radiance --repeat=3");
    assert_eq!(String::from_utf8_lossy(&repeated.stdout).matches("call took 0.").count(), 3);
    assert_ends(repeated, 0, ANSWER);
    assert_ends(run(&module, "--repeat=0"), 1, "a whole number from 1 on");

    let profile = folder.path().join("profile");
    let sample = |counter: &str| {
        let output = format!("--device_profiling_output={}", profile.display());
        let flags = "--device=radiance --device_profiling_mode=counters --device_profiling_counter";
        run(&module, &format!("{flags}={counter} {output}"))
    };
    assert_ends(sample("tlb_hits"), 0, ANSWER);
    let written = String::from_utf8_lossy(&fs::read(&profile).unwrap()).into_owned();
    assert!(written.contains("tlb_hitsestimated as ") && written.contains("counter-samples"));
    assert_ends(sample("cycles"), 1, "no counter \"cycles\"; it has dispatches, ");

    let mut npu = Command::new("npu");
    npu.args(["profile", env!("CARGO_BIN_EXE_radiance-run-module"), "--device=radiance", INPUT]);
    assert_ends(
        npu.arg("--module=model.vmfb").current_dir(&folder).output().unwrap(),
        0,
        "main_dispatch_",
    );
}

/// Slow unless constants are hoisted, and wrong if doubles are computed as floats.
const TUNABLE: &str = "
func.func @main(%z: tensor<4xf32>) -> (tensor<8x8xf32>, tensor<4xf32>) {
  %x = arith.constant dense<1.0> : tensor<8x16384xf32>
  %y = arith.constant dense<2.0> : tensor<16384x8xf32>
  %zeroes = arith.constant dense<0.0> : tensor<8x8xf32>
  %product = linalg.matmul ins(%x, %y : tensor<8x16384xf32>, tensor<16384x8xf32>)
                           outs(%zeroes : tensor<8x8xf32>) -> tensor<8x8xf32>
  %large = arith.constant dense<1.0e7> : tensor<4xf64>
  %wide = arith.extf %z : tensor<4xf32> to tensor<4xf64>
  %raised = arith.addf %wide, %large : tensor<4xf64>
  %lowered = arith.subf %raised, %large : tensor<4xf64>
  %same = arith.truncf %lowered : tensor<4xf64> to tensor<4xf32>
  return %product, %same : tensor<8x8xf32>, tensor<4xf32>
}";

#[test]
fn the_tuner_keeps_what_is_quicker_and_right() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let npu = |words: &str| {
        Command::new("npu").args(words.split(' ')).current_dir(&folder).output().unwrap()
    };
    fs::create_dir(path("m")).unwrap();
    fs::write(path("m/m.mlir"), TUNABLE).unwrap();
    let target = include_str!("../../internal/compile/targets/radiance.yaml");
    fs::write(
        path("slow.yaml"),
        format!("{target}models: {{m: [--iree-opt-const-expr-hoisting=false]}}"),
    )
    .unwrap();
    assert_ends(npu("tune m -o slow.yaml"), 2, "was not written by npu tune");
    assert_ends(npu("tune m --budget 0.01"), 2, "before the model had run once");

    // Nearly all of the work is on constants, so hoisting it wins by more than any noise.
    let tuned =
        npu("tune m --target slow.yaml --device radiance://direct?translate=0 --try=--nonsense \
         --try=--iree-input-demote-f64-to-f32=true --try=--iree-opt-const-expr-hoisting=true");
    for verdict in [
        "failed: --nonsense",
        "Unknown command line argument '--nonsense'",
        "rejected: --iree-input-demote",
        "kept: --iree-opt-const",
        "tried 3 of 3",
    ] {
        assert_ends(tuned.clone(), 0, verdict);
    }
    let written = fs::read_to_string(path("tuned.yaml")).unwrap();
    assert!(
        written.ends_with("models:\n  m:\n  - --iree-opt-const-expr-hoisting=true\n"),
        "{written}"
    );
    assert_ends(npu("compile m --target tuned.yaml --dry-run"), 0, "hoisting=true");

    // Hoisting only moves the product to the loading of the module, which must not count.
    let timed = npu(
        "tune m --target slow.yaml -o timed.yaml --timing --try=--iree-opt-const-expr-hoisting=true",
    );
    for verdict in ["an estimated", "kept: --iree-opt-const"] {
        assert_ends(timed.clone(), 0, verdict);
    }
}

#[test]
fn rows_that_do_not_fill_a_tile_stay_in_their_own_matrices() {
    // IREE would pack the ten rows of shares as if they were one matrix.
    const ATTENTION: &str = "
    func.func @main(%x: tensor<2x5x5xf32>, %v: tensor<2x5x4xf32>) -> tensor<2x5x4xf32> {
      %zero = arith.constant 0.0 : f32
      %room = tensor.empty() : tensor<2x5x5xf32>
      %rows = tensor.empty() : tensor<2x5xf32>
      %none = linalg.fill ins(%zero : f32) outs(%rows : tensor<2x5xf32>) -> tensor<2x5xf32>
      %sums = linalg.reduce { arith.addf } ins(%x : tensor<2x5x5xf32>) outs(%none : tensor<2x5xf32>)
                            dimensions = [2]
      %all = linalg.broadcast ins(%sums : tensor<2x5xf32>) outs(%room : tensor<2x5x5xf32>)
                              dimensions = [2]
      %shares = arith.divf %x, %all : tensor<2x5x5xf32>
      %empty = tensor.empty() : tensor<2x5x4xf32>
      %zeroes = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x5x4xf32>) -> tensor<2x5x4xf32>
      %y = linalg.batch_matmul ins(%shares, %v : tensor<2x5x5xf32>, tensor<2x5x4xf32>)
                               outs(%zeroes : tensor<2x5x4xf32>) -> tensor<2x5x4xf32>
      return %y : tensor<2x5x4xf32>
    }";
    let (_folder, module) = compile_source(ATTENTION, "npu", "compile model.mlir --output-dir .");
    let module = format!("--module={}", module.display());
    let inputs = ["--input=2x5x5xf32=1", "--input=2x5x4xf32=3", "--expected_output=2x5x4xf32=3"];
    assert_ends(tool(&[&["--device=radiance", &module], &inputs[..]].concat()), 0, "SUCCESS");
}

#[test]
fn an_array_is_the_same_however_it_is_saved_and_named() {
    let (folder, module) = compile("npu", "compile model.mlir --output-dir .");
    let saves = "import numpy as np
x = np.float32([[1, 0], [0, 1], [1, 1]])
for name, it in {'x.npy': x, 'X.NPY': x, 'bare': x, 'f.npy': np.asfortranarray(x.astype('>f4'))}.items():
    np.save(open(name, 'wb'), it)
x.tofile('raw')
np.tile(x, 2).tofile('long')";
    assert!(
        Command::new("python3")
            .args(["-c", saves])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let run = |input: &str, output: &str| {
        let mut tool = Command::new(env!("CARGO_BIN_EXE_radiance-run-module"));
        tool.args(["--device=radiance", &format!("--module={}", module.display()), output]);
        tool.arg(format!("--input={input}")).current_dir(&folder).output().unwrap()
    };
    for input in ["@x.npy", "3x2xf32=@x.npy", "@X.NPY", "3x2xf32=@bare", "@f.npy", "3x2xf32=@raw"] {
        assert_ends(run(input, "--output=-"), 0, ANSWER);
    }
    let (pipe, file) = (folder.path().join("pipe"), fs::read(folder.path().join("x.npy")).unwrap());
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::thread::spawn(move || fs::write(pipe, file));
    assert_ends(run("3x2xf32=@pipe", "--output=-"), 0, ANSWER);
    assert_ends(run("3x2xi4=@x.npy", "--output=-"), 1, "the type '<f4'");
    assert_ends(run("4x2xf32=@x.npy", "--output=-"), 1, "the shape [3, 2] and the type '<f4'");
    assert_ends(run("3x2xi32=@x.npy", "--output=-"), 1, "the type '<f4'");
    assert_ends(run("3x2xf32=@long", "--output=-"), 1, "48 bytes, and that shape has 24");
    assert_ends(run("@x.npy", "--output=@Y.NPY"), 0, "");
    assert!(fs::read(folder.path().join("Y.NPY")).unwrap().starts_with(b"\x93NUMPY"));
}
