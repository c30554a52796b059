//! The crate on the emulator, mostly with modules that an earlier release compiled.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use compile::model::{Compiler, Format, Model, Package, PackageError, Selection, Settings, Target};
use npu_runtime::{Buffer, Device, Element, ErrorKind, Module, Result, SharedModules, Tensor};
use zerocopy::IntoBytes;

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released/1").join(name)
}

fn add_module() -> Vec<u8> {
    std::fs::read(released("add.vmfb")).unwrap()
}

fn compile(mlir: &str) -> Package {
    let target_flags = Target::built_in().unwrap().flags(Selection::default()).unwrap();
    let compiler = Compiler::new(Settings { target_flags, linker: npu(), ..Settings::default() });
    compiler.unwrap().compile(&Model::new(mlir.as_bytes(), Format::Mlir), &()).unwrap()
}

fn direct() -> Arc<Device> {
    Device::open("radiance://direct").unwrap()
}

fn floats(device: &Arc<Device>, shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_bytes(device, Element::F32, shape, values.as_bytes()).unwrap()
}

fn add(module: &Module) -> Result<Vec<u8>> {
    let arguments = [2_f32, 3.0].map(|value| {
        Tensor::from_bytes(module.device(), Element::F32, &[16], [value; 16].as_bytes())
    });
    module.call("add", &arguments.into_iter().collect::<Result<Vec<_>>>()?)?[0].to_vec()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.err().unwrap();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn a_module_runs_and_its_result_is_an_argument_too() {
    let device = direct();
    let module = Module::load(&device, add_module()).unwrap();
    let mut arguments =
        module.call("add", &[1., 2.].map(|x| floats(&device, &[16], &[x; 16]))).unwrap();
    arguments.push(floats(&device, &[16], &[4.; 16]));
    let sum = module.call("add", &arguments).unwrap().remove(0);
    drop((module, device, arguments));
    assert_eq!((sum.element(), sum.shape()), (Element::F32, &[16][..]));
    assert_eq!(sum.to_vec().unwrap(), [7_f32; 16].as_bytes());
}

#[test]
fn a_result_that_is_a_weight_outlives_its_module() {
    const MLIR: &str = r#"
        util.func public @main() -> !hal.buffer_view {
          %weights = util.buffer.constant <{alignment = 64 : index}> : !util.buffer = dense<7> : tensor<262144xi8>
          %zero = arith.constant 0 : index
          %size = arith.constant 262144 : index
          %any = arith.constant -1 : i64
          %device = hal.devices.get %zero : !hal.device
          %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
          %kind = hal.memory_type<"DeviceLocal"> : i32
          %usage = hal.buffer_usage<"Transfer|DispatchStorage|SharingImmutable"> : i32
          %ok, %buffer = hal.allocator.import<%allocator : !hal.allocator> source(%weights : !util.buffer)[%zero, %size]
              affinity(%any) type(%kind) usage(%usage) : i1, !hal.buffer
          %element = hal.element_type<i8> : i32
          %dense = hal.encoding_type<dense_row_major> : i32
          %view = hal.buffer_view.create buffer(%buffer : !hal.buffer)[%zero, %size] shape([%size])
              type(%element) encoding(%dense) : !hal.buffer_view
          util.return %view : !hal.buffer_view
        }"#;
    let module = Module::load(&direct(), compile(MLIR)).unwrap();
    let last = module.call("main", &[]).unwrap()[0].buffer().slice(262_143, 1).unwrap();
    let address = std::ptr::without_provenance(last.address().unwrap());
    assert!(module.bytes().as_ptr_range().contains(&address));
    drop(module);
    assert_eq!(Tensor::new(last, Element::I8, &[]).unwrap().to_vec().unwrap(), [7]);
}

#[test]
fn a_result_is_unshared_only_if_writing_to_it_changes_nothing_else() {
    const MLIR: &str = r#"
        !t = tensor<64xf32>
        util.global private @weight = dense<"0xWEIGHT"> : !t
        util.global private @derived : !t
        util.global private mutable @state = dense<1.0> : !t
        util.initializer {
          %weight = util.global.load @weight : !t
          %hidden = util.optimization_barrier %weight : !t
          %derived = arith.addf %hidden, %hidden : !t
          util.global.store %derived, @derived : !t
          util.return
        }
        util.func public @main(%x: !t) -> (!t, !t, !t, !t, !t, !t, !t, !t, !t) {
          %weight = util.global.load @weight : !t
          %derived = util.global.load @derived : !t
          %old = util.global.load @state : !t
          %new = arith.maximumf %old, %x : !t
          util.global.store %new, @state : !t
          %sum = arith.addf %x, %derived : !t
          %product = arith.mulf %x, %weight : !t
          %twice = arith.negf %x : !t
          util.return %sum, %product, %x, %weight, %derived, %old, %new, %twice, %twice
              : !t, !t, !t, !t, !t, !t, !t, !t, !t
        }"#;
    let weight = String::from_iter((0..64).map(|n| format!("0000{n:02X}40")));
    let module = Module::load(&direct(), compile(&MLIR.replace("WEIGHT", &weight))).unwrap();
    assert_eq!(module.arity("main").unwrap(), [1, 9]);
    // An earlier result, which lies in the same kind of memory as a new one.
    let first = module.call("main", &[floats(module.device(), &[64], &[2.; 64])]).unwrap();
    let arguments = Vec::from_iter(first.into_iter().take(1));
    let call = || module.call("main", &arguments).unwrap();
    let read = |all: &[Tensor]| Vec::from_iter(all.iter().map(|one| one.to_vec().unwrap()));
    call();

    let expected = read(&call());
    for index in 0..expected.len() {
        let (results, mut left) = (call(), expected.clone());
        let is_unshared = results[index].is_unshared(&arguments, &results);
        assert!(is_unshared || index > 1, "the new result {index} would be copied");
        if is_unshared {
            left[index] = [1e9_f32; 64].as_bytes().to_vec();
            results[index].buffer().write(&left[index]).unwrap();
        }
        assert!(read(&results) == left && read(&call()) == expected, "{index}");
    }
}

#[test]
fn entries_of_the_cache_open() {
    let device = direct();
    let module =
        Module::load(&device, Package::open(&released("module.radiance")).unwrap()).unwrap();
    let index = Tensor::from_bytes(&device, Element::I64, &[1], 1_i64.as_bytes()).unwrap();
    let rows = floats(&device, &[2, 4], &[0., 1., 2., 3., 4., 5., 6., 7.]);
    let gathered = module.call("main", &[rows, index]).unwrap();
    assert_eq!(gathered[0].to_vec().unwrap(), [4_f32, 5., 6., 7.].as_bytes());

    let Err(PackageError::Refusal(why)) = Package::open(&released("refusal.radiance")) else {
        panic!("it is no refusal")
    };
    assert!(why.brief().contains("the operator Tanh") && why.brief().ends_with("\"onnx.Tanh\""));
}

#[test]
fn bad_input_is_named_and_harms_nothing() {
    let (device, other) = (direct(), Device::open("radiance://direct?cores=1").unwrap());
    let module = Module::load(&device, add_module()).unwrap();
    let good = || floats(&device, &[16], &[0.; 16]);
    let integers = Tensor::from_bytes(&device, Element::I32, &[16], &[0; 64]).unwrap();
    for (function, arguments, words) in [
        ("sub", vec![], "no function \"sub\""),
        ("add", vec![good()], "mismatch"),
        ("add", vec![good(), floats(&device, &[2], &[0.; 2])], "shape"),
        ("add", vec![good(), integers], "element type"),
        ("add", vec![good(), floats(&other, &[16], &[0.; 16])], "another device"),
    ] {
        assert_fails(module.call(function, &arguments), ErrorKind::BadInput, words);
    }
    let small = || Buffer::allocate(&device, 4).unwrap();
    assert_fails(Tensor::new(small(), Element::I64, &[]), ErrorKind::BadInput, "needs 8 bytes");
    assert_fails(Tensor::new(small(), Element::I8, &[usize::MAX, 2]), ErrorKind::BadInput, "large");
    assert_fails(
        Tensor::from_bytes(&device, Element::F16, &[2], &[0]),
        ErrorKind::BadInput,
        "1 are",
    );
    assert_fails(small().write(&[0; 5]), ErrorKind::BadInput, "");
    assert_fails(Module::load(&device, vec![1; 100]), ErrorKind::BadInput, "");
    assert_fails(Device::open("radiance://direct?cors=1"), ErrorKind::BadInput, "cors");
    assert_eq!(add(&module).unwrap(), [5_f32; 16].as_bytes());
}

#[test]
fn a_module_for_another_device_is_unsupported() {
    let (mut bytes, format) = (add_module(), b"radiance-muon-elf");
    while let Some(at) = bytes.windows(format.len()).position(|window| window == format) {
        bytes[at] = b'R';
    }
    assert_fails(Module::load(&direct(), bytes), ErrorKind::Unsupported, "");
}

#[test]
fn a_module_that_finds_something_unavailable_loses_no_device() {
    const MLIR: &str = r#"
        util.func public @main() {
          %unavailable = arith.constant 14 : i32
          util.status.check_ok %unavailable, "no variant of the executable"
          util.return
        }"#;
    let device = direct();
    let module = Module::load(&device, compile(MLIR)).unwrap();
    assert_fails(module.call("main", &[]), ErrorKind::Unsupported, "no variant");
    assert!(Arc::ptr_eq(&device, &direct()));
}

#[test]
fn a_missing_device_and_a_full_one_have_their_kinds() {
    assert_fails(Device::open("radiance://rpc?socket=/nowhere"), ErrorKind::NoDevice, "nowhere");
    assert_fails(Buffer::allocate(&direct(), 3 << 30), ErrorKind::OutOfMemory, "");
}

/// The one that Cargo builds for the workspace's tests.
fn npu() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("npu")
}

fn serve(socket: &Path) -> std::process::Child {
    use std::io::BufRead;
    let npu = npu();
    let mut command = std::process::Command::new(&npu);
    command.args(["sim", "--socket"]).arg(socket).stdout(std::process::Stdio::piped());
    let mut server = command.spawn().unwrap_or_else(|error| panic!("build {npu:?}: {error}"));
    std::io::BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    server
}

#[test]
fn a_lost_device_is_reported_as_such_and_then_opens_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("npu.sock");
    let (uri, mut kept) = (format!("radiance://rpc?socket={}", socket.display()), Vec::new());
    for _ in 0..2 {
        let mut server = serve(&socket);
        let module = Device::open(&uri).and_then(|device| Module::load(&device, add_module()));
        let before = module.as_ref().map(add);
        server.kill().and_then(|()| server.wait()).unwrap();
        assert_eq!(before.unwrap().unwrap(), [5_f32; 16].as_bytes());
        assert_fails(add(module.as_ref().unwrap()), ErrorKind::DeviceLost, "");
        kept.push(module);
    }
}

#[test]
fn a_module_is_shared_only_while_it_lives_and_only_on_its_device() {
    let (shared, mut loads) = (SharedModules::new(), 0);
    let mut get = |device: &Arc<Device>, digest| {
        let load = || {
            loads += 1;
            Module::load(device, add_module())
        };
        (shared.get_or_load(device, [digest; 32], load).unwrap(), loads)
    };
    let (device, other) = (direct(), Device::open("radiance://direct?cores=1").unwrap());
    let (first, _) = get(&device, 0);
    assert_eq!([get(&device, 0).1, get(&device, 1).1, get(&other, 0).1], [1, 2, 3]);
    drop(first);
    assert_eq!(get(&device, 0).1, 4);
}
