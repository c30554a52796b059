//! Files that earlier releases wrote still open. `tests/released/README.md` lists them.

use std::time::Duration;

use libnpu::{Command, Device, Dispatch};
use zerocopy::IntoBytes;

use crate::{Desk, Ran};

fn desk_with(name: &str) -> Desk {
    let (desk, folder) = (Desk::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/1"));
    desk.write(name, std::fs::read(format!("{folder}/{name}")).unwrap());
    desk
}

#[test]
fn an_executable_runs() {
    let device = Device::open("radiance://direct").unwrap();
    let executable = device.load(&desk_with("kernels.elf").read("kernels.elf")).unwrap();
    let kernel = executable.kernel("vector_add").unwrap();
    let [a, b, sum] = [[1_f32, 2., 3.], [10., 20., 30.], [0.; 3]].map(|values| {
        let buffer = device.allocate(size_of_val(&values)).unwrap();
        buffer.write(0, values.as_bytes()).map(|()| buffer).unwrap()
    });
    let arguments = [(&a).into(), (&b).into(), (&sum).into(), 3_u32.into()];
    let dispatch = Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments);
    let queue = device.create_queue().unwrap();
    queue.submit(&[], &[Command::dispatch(dispatch)], &[]).unwrap();
    queue.wait_idle(Duration::from_secs(60)).unwrap();
    let mut found = [0_f32; 3];
    sum.read(0, found.as_mut_bytes()).unwrap();
    assert_eq!(found, [11., 22., 33.]);
}

#[test]
fn a_tuned_target_file_compiles_with_its_flags() {
    let desk = desk_with("tuned.yaml");
    desk.write("product/product.mlir", include_str!("../../../hal-radiance/examples/add.mlir"));
    let words = "compile product --target tuned.yaml --hw 2x2 --output-dir out";
    let commands = desk.npu(&format!("{words} --dry-run")).succeeded().output;
    assert!(commands.contains("threads=32") && commands.contains("hoisting=true"), "{commands}");
    let ran = desk.npu(words);
    assert!(ran.output.ends_with("function add(16xf32, 16xf32) -> (16xf32)\n"), "{ran:?}");
}

#[test]
fn a_crash_dump_is_decoded() {
    let text = desk_with("crash.dump").npu("dump crash.dump").succeeded().output;
    for part in ["context 0 was stuck", "(npu)", "at dispatch 0x"] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn a_profile_log_is_summed_up() {
    let desk = desk_with("profile.jsonl");
    let mut command = desk.command("profile -- sh -c");
    let text = Ran::from(command.arg("cp profile.jsonl \"$NPU_PROFILE\"")).succeeded().output;
    assert!(text.contains("add_dispatch_0_elementwise_16_f32") && text.contains("359"), "{text}");
}
