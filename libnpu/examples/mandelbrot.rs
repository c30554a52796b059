//! Draws the Mandelbrot set on the default device, and checks every pixel against the host.

use std::error::Error;
use std::time::Duration;

use libnpu::{Argument, Command, Counters, Device, Dispatch};

/// The product is a multiple of the 256 lanes of a cluster.
const WIDTH: u32 = 64;
const HEIGHT: u32 = 24;
const LIMIT: u32 = 60;
/// Left, top, and the steps from one pixel to the next.
const VIEW: [f32; 4] = [-2.1, -1.15, 0.044, 0.1];

fn iterations_on_host(pixel: u32) -> u8 {
    let [left, top, x_step, y_step] = VIEW;
    let real = ((pixel % WIDTH) as f32).mul_add(x_step, left);
    let imaginary = ((pixel / WIDTH) as f32).mul_add(y_step, top);
    let (mut x, mut y) = (0_f32, 0_f32);
    let escapes = |_: &u32| {
        (x, y) = ((-y).mul_add(y, x.mul_add(x, real)), (x + x).mul_add(y, imaginary));
        y.mul_add(y, x * x) >= 4.0
    };
    (1..LIMIT).find(escapes).unwrap_or(LIMIT) as u8
}

fn shade(iterations: u8) -> char {
    let shades = b"   ..::--==++**";
    if u32::from(iterations) == LIMIT {
        '@'
    } else {
        shades.get(usize::from(iterations)).map_or('#', |&shade| shade.into())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::open_default()?;
    let program = device.load(&muon::assemble(include_str!("mandelbrot.s"))?.to_elf()?)?;
    let picture = device.allocate((WIDTH * HEIGHT) as usize)?;
    let sample = device.allocate(Counters::SIZE)?;

    let mut arguments = vec![Argument::from(&picture)];
    arguments.extend([WIDTH * HEIGHT, WIDTH, LIMIT].map(Argument::from));
    arguments.extend(VIEW.map(f32::to_bits).map(Argument::from));
    let draw = Command::dispatch(Dispatch::new(&program).arguments(&arguments));

    let (queue, done) = (device.create_queue()?, device.create_fence()?);
    queue.submit(&[], &[draw, Command::sample(&sample)], &[done.at(1)])?;
    done.wait(1, Duration::from_secs(60))?;

    let pixels = picture.to_vec()?;
    for row in pixels.chunks(WIDTH as usize) {
        println!("{}", row.iter().copied().map(shade).collect::<String>().trim_end());
    }
    if !pixels.into_iter().eq((0..WIDTH * HEIGHT).map(iterations_on_host)) {
        return Err("the device's picture differs from the host's".into());
    }
    let kind = if device.capabilities().emulated { "the emulated device" } else { "the device" };
    println!("Drawn by {kind} {}; every pixel matches the host's.", device.uri());
    let counters = Counters::read(&sample)?;
    if let Some((warps, lanes)) = counters.warp_instructions().zip(counters.lane_instructions()) {
        println!(
            "{warps} warp instructions, with {:.1} of 16 lanes active.",
            lanes as f64 / warps as f64
        );
    }
    Ok(())
}
