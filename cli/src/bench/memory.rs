//! What it costs to have memory, and to move it.

use anyhow::{Context, Result, ensure};
use libnpu::{Buffer, BufferOptions, Command, ErrorKind, HostMemory};

use super::{Bench, Figure, Unit};
use crate::output;

const TRANSFER_SIZES: [usize; 4] = [4 << 10, 256 << 10, 4 << 20, 64 << 20];
const ALLOCATION_SIZES: [usize; 2] = [256, 1 << 20];
const PINNED_BYTES: usize = 1 << 20;

/// Such as `copy_4_kib_bytes_per_second`.
fn figure(action: &str, size: usize, unit: Unit, value: Option<f64>) -> Figure {
    let label = format!("{action} {}", output::size(size as u64));
    let suffix = if matches!(unit, Unit::Microseconds) { "us" } else { "bytes_per_second" };
    Figure::new(format!("{}_{suffix}", label.to_lowercase().replace(' ', "_")), label, unit, value)
}

/// A board, or a limit, may not allow that much memory.
fn unless_too_much<T>(outcome: libnpu::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Exhausted => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

pub fn two_buffers(bench: &Bench, size: usize) -> Result<Option<(Buffer, Buffer)>> {
    let allocate = || unless_too_much(bench.device.allocate(size));
    Ok(allocate()?.zip(allocate()?))
}

/// Each is submitted and awaited by itself, so the small ones show the latency.
pub fn transfers(bench: &mut Bench) -> Result<Vec<Figure>> {
    let (mut copies, mut fills) = (Vec::new(), Vec::new());
    for size in TRANSFER_SIZES {
        let mut rates = [None; 2];
        if let Some((source, target)) = two_buffers(bench, size)? {
            let commands = [Command::fill(&source, &[0xa5]), Command::copy(&source, &target)];
            for (rate, command) in rates.iter_mut().zip(commands) {
                *rate = Some(size as f64 / bench.sample(|bench| bench.run(&[command]))?.median());
            }
            ensure!(
                target.slice(size - 8..)?.to_vec()? == [0xa5; 8],
                "the device has copied wrongly; run npu selftest"
            );
        }
        fills.push(figure("fill", size, Unit::BytesPerSecond, rates[0]));
        copies.push(figure("copy", size, Unit::BytesPerSecond, rates[1]));
    }
    copies.append(&mut fills);
    Ok(copies)
}

/// Each figure includes giving the memory back.
pub fn allocation(bench: &mut Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for size in ALLOCATION_SIZES {
        let samples = bench.sample(|bench| Ok(bench.device.allocate(size).map(drop)?))?;
        figures.push(figure("allocate", size, Unit::Microseconds, Some(samples.median() * 1e6)));
    }
    figures.push(figure("pin", PINNED_BYTES, Unit::Microseconds, pinning(bench)?));
    Ok(figures)
}

fn pinning(bench: &mut Bench) -> Result<Option<f64>> {
    let mut memory = Some(HostMemory::new(PINNED_BYTES)?);
    memory.iter_mut().for_each(|memory| memory.fill(1));
    let mut pin_and_release = |bench: &mut Bench| -> Result<bool> {
        let lent = memory.take().context("pinned memory has not come back")?;
        let buffer =
            unless_too_much(bench.device.pin(lent, BufferOptions::new()).map_err(Into::into))?;
        memory = buffer.and_then(|buffer| buffer.release().ok()?);
        Ok(memory.is_some())
    };
    if !bench.device.capabilities().pinning || !pin_and_release(bench)? {
        return Ok(None);
    }
    Ok(Some(bench.sample(|bench| pin_and_release(bench).map(drop))?.median() * 1e6))
}
