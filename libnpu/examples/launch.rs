//! Launches one workgroup of a kernel whose only argument is a buffer, as in the checker's examples.
//!
//! ```sh
//! npu cc libnpu/examples/checker/race.c -o race.elf
//! NPU_DEVICE='radiance://direct?check=1' cargo run --release --example launch race.elf race
//! ```

use std::error::Error;
use std::time::Duration;

use libnpu::{Command, Device, Dispatch};

const BUFFER_BYTES: usize = 4096;

fn main() {
    if let Err(error) = run() {
        eprintln!("launch: {error}");
        std::process::exit(1);
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let [path, name] = <[_; 2]>::try_from(Vec::from_iter(std::env::args_os().skip(1)))
        .map_err(|_| "give the ELF file that `npu cc` wrote, and a kernel's name")?;
    let file = std::fs::read(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;

    let device = Device::open_default()?;
    let kernel = device.load(&file)?.kernel(&name.to_string_lossy())?;
    let buffer = device.allocate(BUFFER_BYTES)?;
    let arguments = [(&buffer).into()];
    let dispatch = Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments);

    let queue = device.create_queue()?;
    queue.submit(&[], &[Command::dispatch(dispatch)], &[])?;
    queue.wait_idle(Duration::from_secs(60))?;
    println!("{} has run to its end", kernel.name());
    Ok(())
}
