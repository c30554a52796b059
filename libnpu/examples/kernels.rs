//! Launches two C kernels on the default device, and checks them against the host.
//!
//! ```sh
//! npu cc libnpu/examples/vector_add.c libnpu/examples/matmul.c -o kernels.elf
//! cargo run --release --example kernels kernels.elf
//! ```

use std::error::Error;
use std::time::Duration;

use libnpu::{Argument, Buffer, Command, Device, Dispatch, Executable, Kernel};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Lanes in a warp, and so the side of a tile.
const LANES: u32 = 16;

fn main() {
    if let Err(error) = run() {
        eprintln!("kernels: {error}");
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or("give the ELF file that `npu cc` wrote")?;
    let device = Device::open_default()?;
    let executable = device.load(&std::fs::read(path)?)?;
    vector_add(&device, &executable)?;
    matmul(&device, &executable)
}

fn vector_add(device: &Device, executable: &Executable) -> Result<()> {
    let count = 1000;
    let (a, b) = (numbers(count, 7), numbers(count, 11));
    let (a_buffer, b_buffer) = (upload(device, &a)?, upload(device, &b)?);
    let sum = device.allocate(a_buffer.size())?;

    let kernel = executable.kernel("vector_add")?;
    let arguments = [(&a_buffer).into(), (&b_buffer).into(), (&sum).into(), count.into()];
    launch(device, &kernel, [count.div_ceil(LANES), 1, 1], &arguments)?;
    check(&kernel, &sum, a.iter().zip(&b).map(|(a, b)| a + b))
}

fn matmul(device: &Device, executable: &Executable) -> Result<()> {
    let (m, k, n) = (50, 70, 90);
    let (a, b) = (numbers(m * k, 7), numbers(k * n, 11));
    let (a_buffer, b_buffer) = (upload(device, &a)?, upload(device, &b)?);
    let product = device.allocate((m * n) as usize * size_of::<f32>())?;

    let kernel = executable.kernel("matmul")?;
    let arguments =
        [(&a_buffer).into(), (&b_buffer).into(), (&product).into(), m.into(), k.into(), n.into()];
    launch(device, &kernel, [n.div_ceil(LANES), m.div_ceil(LANES), 1], &arguments)?;
    let element = |at| {
        (0..k).map(|step| a[(at / n * k + step) as usize] * b[(step * n + at % n) as usize]).sum()
    };
    check(&kernel, &product, (0..m * n).map(element))
}

fn launch(device: &Device, kernel: &Kernel, grid: [u32; 3], arguments: &[Argument]) -> Result<()> {
    let (queue, done) = (device.create_queue()?, device.create_fence()?);
    let dispatch = Dispatch::kernel(kernel, grid).arguments(arguments);
    queue.submit(&[], &[Command::dispatch(dispatch)], &[done.at(1)])?;
    Ok(done.wait(1, Duration::from_secs(60))?)
}

/// Small whole numbers, so that no order of summing them rounds.
fn numbers(count: u32, period: u32) -> Vec<f32> {
    (0..count).map(|index| (index * index % period) as f32 - 3.0).collect()
}

fn upload(device: &Device, values: &[f32]) -> Result<Buffer> {
    let buffer = device.allocate(size_of_val(values))?;
    buffer.write(0, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())?;
    Ok(buffer)
}

fn check(kernel: &Kernel, results: &Buffer, expected: impl Iterator<Item = f32>) -> Result<()> {
    let bytes = results.to_vec()?;
    let results = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    let (name, count, at_once) = (kernel.name(), results.len(), kernel.occupancy()?.workgroups);
    if !results.eq(expected) {
        return Err(format!("{name} differs from the host").into());
    }
    println!("{name}: all {count} results match the host's; {at_once} workgroups ran at once");
    Ok(())
}
