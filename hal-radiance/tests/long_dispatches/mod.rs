//! IREE's dispatches that outlast the watchdog.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use libnpu::{Device, Dispatch, ErrorKind};

use crate::{ANSWER, MODEL, assert_ends, compile_source, run, tool};

const NPU_COMPILE: &str = "compile model.mlir --output-dir .";
const WATCHDOG: Duration = Duration::from_millis(400);

/// One workgroup, which takes that many steps of a random number generator. With 0 as their size it
/// never ends.
const STEPS: &str = "
func.func @main(%in: tensor<2xi64>) -> tensor<i32> {
  %result = flow.dispatch.workgroups(%in) : (tensor<2xi64>) -> tensor<i32> =
      (%source: !iree_tensor_ext.dispatch.tensor<readonly:tensor<2xi64>>,
       %target: !iree_tensor_ext.dispatch.tensor<writeonly:tensor<i32>>) {
    %both = iree_tensor_ext.dispatch.tensor.load %source, offsets = [0], sizes = [2], strides = [1]
        : !iree_tensor_ext.dispatch.tensor<readonly:tensor<2xi64>> -> tensor<2xi64>
    %first = arith.constant 0 : index
    %second = arith.constant 1 : index
    %count = tensor.extract %both[%first] : tensor<2xi64>
    %size = tensor.extract %both[%second] : tensor<2xi64>
    %zero = arith.constant 0 : i64
    %seed = arith.constant 1 : i32
    %factor = arith.constant 1664525 : i32
    %last:2 = scf.while (%done = %zero, %x = %seed) : (i64, i32) -> (i64, i32) {
      %more = arith.cmpi ult, %done, %count : i64
      scf.condition(%more) %done, %x : i64, i32
    } do {
    ^bb0(%done: i64, %x: i32):
      %next = arith.addi %done, %size : i64
      %step = arith.trunci %size : i64 to i32
      %product = arith.muli %x, %factor : i32
      %sum = arith.addi %product, %step : i32
      scf.yield %next, %sum : i64, i32
    }
    %empty = tensor.empty() : tensor<i32>
    %out = tensor.insert %last#1 into %empty[] : tensor<i32>
    iree_tensor_ext.dispatch.tensor.store %out, %target, offsets = [], sizes = [], strides = []
        : tensor<i32> -> !iree_tensor_ext.dispatch.tensor<writeonly:tensor<i32>>
    flow.return
  } count() -> (index, index, index) {
    %one = arith.constant 1 : index
    flow.return %one, %one, %one : index, index, index
  }
  return %result : tensor<i32>
}";

/// A matrix product, which goes to the micro-kernel, and a softmax. No two rows are alike.
const ATTENTION: &str = "
#all = affine_map<(i, j) -> (i, j)>
func.func @main(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %first : tensor<?x256xf32>
  %empty = tensor.empty(%rows) : tensor<?x256xf32>
  %varied = linalg.generic {indexing_maps = [#all, #all], iterator_types = [\"parallel\", \"parallel\"]}
      ins(%x : tensor<?x256xf32>) outs(%empty : tensor<?x256xf32>) {
  ^bb0(%scale: f32, %out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %mixed = arith.xori %i, %j : index
    %whole = arith.index_cast %mixed : index to i32
    %float = arith.sitofp %whole : i32 to f32
    %wave = math.sin %float : f32
    %scaled = arith.mulf %wave, %scale : f32
    linalg.yield %scaled : f32
  } -> tensor<?x256xf32>
  %weights = tensor.extract_slice %varied[0, 0] [256, 256] [1, 1] : tensor<?x256xf32> to tensor<256x256xf32>
  %zeroes = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x256xf32>) -> tensor<?x256xf32>
  %scores = linalg.matmul ins(%varied, %weights : tensor<?x256xf32>, tensor<256x256xf32>)
                          outs(%zeroes : tensor<?x256xf32>) -> tensor<?x256xf32>
  %shares = linalg.softmax dimension(1) ins(%scores : tensor<?x256xf32>)
                                        outs(%empty : tensor<?x256xf32>) -> tensor<?x256xf32>
  return %shares : tensor<?x256xf32>
}";

fn call(module: &Path, watchdog: Duration, settings: &str, flags: &[&str]) -> Output {
    let device =
        format!("--device=radiance://direct?watchdog_ms={}&{settings}", watchdog.as_millis());
    tool(&[&[&*format!("--module={}", module.display()), &device, "--repeat=1"], flags].concat())
}

/// Doubles the size of a job until its call takes several of the watchdog's times.
fn grow(mut size: u64, job: impl Fn(u64) -> Output) {
    loop {
        let text = String::from_utf8(job(size).stdout).unwrap();
        let seconds = text.split("call took ").nth(1).and_then(|rest| rest.split(' ').next());
        if seconds.unwrap().parse::<f64>().unwrap() > 3.0 * WATCHDOG.as_secs_f64() {
            return;
        }
        size *= 2;
    }
}

#[test]
fn one_long_workgroup_is_not_hung() {
    let (_folder, module) = compile_source(STEPS, "npu", NPU_COMPILE);
    for (settings, least) in
        [("threads=2", 1 << 26), ("translate=0", 1 << 23), ("check=1", 1 << 20)]
    {
        grow(least, |count| {
            let expected = (0..count).fold(1_i32, |x, _| x.wrapping_mul(1_664_525).wrapping_add(1));
            let output = call(&module, WATCHDOG, settings, &[&format!("--input=2xi64={count} 1")]);
            assert_ends(output.clone(), 0, &format!("i32={expected}\n"));
            output
        });
    }
}

#[test]
fn a_loop_that_gets_nowhere_is_hung() {
    let (_folder, module) = compile_source(STEPS, "npu", NPU_COMPILE);
    // With this factor, no register changes either.
    let (_other, still) = compile_source(&STEPS.replace("1664525", "1"), "npu", NPU_COMPILE);
    let output = call(&still, WATCHDOG, "threads=2", &["--input=2xi64=1 0"]);
    assert_ends(output.clone(), 1, "still running after 400ms");
    assert_ends(output, 1, "main_dispatch_0");

    // One that keeps changing its registers gets 360 of the watchdog's times.
    let output = call(&module, Duration::from_millis(10), "translate=0", &["--input=2xi64=1 0"]);
    assert_ends(output, 1, "still running after 10ms");
}

#[test]
fn pauses_change_no_bit_of_a_large_grids_result() {
    let (folder, module) = compile_source(ATTENTION, "npu", NPU_COMPILE);
    let result = |rows, watchdog, settings| {
        let path = folder.path().join("result.bin");
        let flags =
            [format!("--input={rows}x256xf32=0.25"), format!("--output=@{}", path.display())];
        let output = call(&module, watchdog, settings, &[&flags[0], &flags[1]]);
        assert_ends(output.clone(), 0, "call took");
        (std::fs::read(path).unwrap(), output)
    };
    for settings in ["translate=0&clusters=2", "check=1"] {
        grow(256, |rows| {
            let (paused, output) = result(rows, WATCHDOG, settings);
            assert!(paused == result(rows, Duration::ZERO, "threads=2").0, "{settings}");
            output
        });
    }
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_model_runs_while_another_clients_one_workgroup_does() {
    let (folder, long) = compile_source(STEPS, "npu", NPU_COMPILE);
    let (_other, short) = compile_source(MODEL, "npu", NPU_COMPILE);
    let socket = folder.path().join("npu.sock");
    let mut npu = Command::new("npu");
    let mut server =
        Server(npu.args(["sim", "--socket"]).arg(&socket).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let uri = format!("radiance://rpc?socket={}", socket.display());

    // Through libnpu, which can tell when the long dispatch has got the cores.
    let bytes = std::fs::read(long).unwrap();
    let file = &bytes[bytes.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap()..];
    let device = Device::open(&uri).unwrap();
    let kernel =
        device.load(&file[..muon::file_size(file).unwrap()]).unwrap().kernel_at(0).unwrap();
    let (input, output) = (device.allocate(64).unwrap(), device.allocate(64).unwrap());
    input.write(0, [u64::MAX, 1].map(u64::to_le_bytes).as_flattened()).unwrap();
    let (queue, fence) = (device.create_queue().unwrap(), device.create_fence().unwrap());
    let arguments = [(&input).into(), (&output).into()];
    let dispatch = Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments);
    queue.submit(&[], &[], &[fence.at(1)]).unwrap();
    queue.submit(&[], &[libnpu::Command::dispatch(dispatch)], &[fence.at(2)]).unwrap();
    fence.wait(1, Duration::from_secs(60)).unwrap();

    assert_ends(run(&short, &format!("--device={uri}")), 0, ANSWER);
    assert_eq!(fence.wait(2, Duration::ZERO).unwrap_err().kind(), ErrorKind::Timeout);
    drop(server);
}
