//! What dispatches cost.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use libnpu::{Argument, Buffer, Command, Counters, Dispatch};
use muon::chip::LANES;
use nix::time::{ClockId, clock_gettime};
use uapi::hw::REG_COUNT_DOORBELLS;

use super::memory::two_buffers;
use super::{Bench, Figure, Samples, TIMEOUT, Unit, system_calls};

/// Jobs between waits: the most, unless a device would take longer than [`LONGEST_BURST`] over them.
const BURSTS: RangeInclusive<u32> = 16..=5000;
const LONGEST_BURST: Duration = Duration::from_secs(1);
const WARP_BYTES: usize = LANES * size_of::<f32>();
/// About how long a long dispatch should take.
const LONG: Duration = Duration::from_millis(50);
const COPY_BYTES: usize = 16 << 20;

/// Gives `measure` a job that adds two vectors in one workgroup, and checks the sum afterwards.
fn with_small_job<T>(
    bench: &mut Bench,
    measure: impl FnOnce(&mut Bench, &[Command]) -> Result<T>,
) -> Result<T> {
    let vector = |value: f32| -> Result<Buffer> {
        let buffer = bench.device.allocate(WARP_BYTES)?;
        buffer.write(0, &value.to_le_bytes().repeat(LANES))?;
        Ok(buffer)
    };
    let (kernel, buffers) =
        (bench.kernels.kernel("add")?, [vector(1.0)?, vector(2.0)?, vector(0.0)?]);
    let arguments = buffers.each_ref().map(Argument::from);
    let measured = measure(
        bench,
        &[Command::dispatch(Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments))],
    )?;
    ensure!(
        buffers[2].to_vec()? == 3.0_f32.to_le_bytes().repeat(LANES),
        "the device has added wrongly; run npu selftest"
    );
    Ok(measured)
}

pub fn round_trip(bench: &mut Bench) -> Result<Vec<Figure>> {
    let samples = with_small_job(bench, |bench, job| bench.sample(|bench| bench.run(job)))?;
    Ok(vec![
        Figure::new(
            "round_trip_median_us",
            "dispatch and wait, median",
            Unit::Microseconds,
            samples.median() * 1e6,
        ),
        Figure::new(
            "round_trip_p99_us",
            "dispatch and wait, 99th percentile",
            Unit::Microseconds,
            samples.percentile(99) * 1e6,
        ),
    ])
}

/// The host's part alone. The ring has room for all of a burst, so no submission waits.
pub fn submission(bench: &mut Bench) -> Result<Vec<Figure>> {
    let (jobs, mut seconds) = (*BURSTS.start(), Vec::new());
    with_small_job(bench, |bench, job| {
        bench.sample(|bench| {
            let start = Instant::now();
            (0..jobs).try_for_each(|_| bench.submit(job))?;
            seconds.push(start.elapsed().as_secs_f64() / f64::from(jobs));
            bench.wait()
        })
    })?;
    let microseconds = Samples::of(seconds).median() * 1e6;
    Ok(vec![Figure::new(
        "submit_us",
        "one submission, on the host",
        Unit::Microseconds,
        microseconds,
    )])
}

pub fn pipelined(bench: &mut Bench) -> Result<Vec<Figure>> {
    with_small_job(bench, |bench, job| {
        let run = |bench: &mut Bench, jobs| {
            (0..jobs).try_for_each(|_| bench.submit(job))?;
            bench.wait()
        };
        let (least, most) = BURSTS.into_inner();
        let trial = bench.sample(|bench| run(bench, least))?.median();
        let size = (f64::from(least) * LONGEST_BURST.as_secs_f64() / trial) as u32;
        let size = size.clamp(least, most);
        let burst = |bench: &mut Bench| run(bench, size);
        // Only a privileged process may read a kernel device's registers.
        let counts = |bench: &Bench| -> Result<_> {
            let doorbells = bench.device.read_register(REG_COUNT_DOORBELLS).ok();
            Ok((bench.submitted, doorbells, bench.device.status()?.interrupts))
        };
        let before = counts(bench)?;
        let samples = bench.sample(burst)?;
        let after = counts(bench)?;
        let jobs = (after.0 - before.0) as f64;
        let doorbells = after
            .1
            .zip(before.1)
            .map(|(after, before)| f64::from(after.wrapping_sub(before)) / jobs);
        let calls =
            system_calls::count(|| burst(bench))?.map(|calls| calls as f64 / f64::from(size));
        Ok(vec![
            Figure::new(
                "dispatches_per_second",
                "pipelined dispatches",
                Unit::PerSecond,
                f64::from(size) / samples.median(),
            ),
            Figure::new("system_calls_per_job", "  system calls", Unit::PerJob, calls),
            Figure::new("doorbells_per_job", "  doorbells", Unit::PerJob, doorbells),
            Figure::new(
                "interrupts_per_job",
                "  interrupts",
                Unit::PerJob,
                (after.2 - before.2) as f64 / jobs,
            ),
        ])
    })
}

/// Gives `measure` a job of that many workgroups that takes about [`LONG`].
fn with_long_job<T>(
    bench: &mut Bench,
    groups: u32,
    measure: impl FnOnce(&mut Bench, Command) -> Result<T>,
) -> Result<T> {
    let (kernel, values) =
        (bench.kernels.kernel("churn")?, bench.device.allocate(groups as usize * WARP_BYTES)?);
    let mut rounds = 256_u32;
    loop {
        let arguments = [(&values).into(), rounds.into()];
        let job =
            Command::dispatch(Dispatch::kernel(&kernel, [groups, 1, 1]).arguments(&arguments));
        let start = Instant::now();
        bench.run(&[job])?;
        match rounds.checked_mul(2) {
            Some(more) if start.elapsed() < LONG.min(bench.time) => rounds = more,
            _ => return measure(bench, job),
        }
    }
}

pub fn long_kernel(bench: &mut Bench) -> Result<Vec<Figure>> {
    let warps = (bench.device.capabilities().geometry.total_lanes() / LANES as u64) as u32;
    let rate = with_long_job(bench, warps, |bench, job| {
        let counters =
            [bench.device.allocate(Counters::SIZE)?, bench.device.allocate(Counters::SIZE)?];
        let commands = [Command::sample(&counters[0]), job, Command::sample(&counters[1])];
        let seconds = bench.sample(|bench| bench.run(&commands))?.median();
        let [before, after] = [Counters::read(&counters[0])?, Counters::read(&counters[1])?];
        Ok(after
            .warp_instructions()
            .zip(before.warp_instructions())
            .map(|(after, before)| (after - before) as f64 / seconds))
    })?;
    Ok(vec![Figure::new(
        "warp_instructions_per_second",
        "16-lane instructions, all cores",
        Unit::PerSecond,
        rate,
    )])
}

/// One workgroup, and so one core, beside copies that take as long by themselves.
pub fn beside_copies(bench: &mut Bench) -> Result<Vec<Figure>> {
    let report = |speedup: Option<f64>| {
        vec![Figure::new("overlap_speedup", "copying beside computing", Unit::Times, speedup)]
    };
    let Some((source, target)) = two_buffers(bench, COPY_BYTES)? else { return Ok(report(None)) };
    let (other, copy) = (bench.device.create_queue()?, Command::copy(&source, &target));
    bench.run(&[Command::fill(&source, &[1])])?;
    let speedup = with_long_job(bench, 1, |bench, job| {
        let computing = bench.sample(|bench| bench.run(&[job]))?.median();
        let copying = bench.sample(|bench| bench.run(&[copy]))?.median();
        let copies = vec![copy; ((computing / copying).round() as usize).clamp(1, 500)];
        // In pairs, since a shared host changes its pace from one moment to the next.
        let mut speedups = Vec::new();
        bench.sample(|bench| {
            let start = Instant::now();
            bench.submit(&copies)?;
            bench.run(&[job])?;
            let in_turn = start.elapsed();
            bench.submit(&[job])?;
            other.submit_within(&[], &copies, &[], TIMEOUT)?;
            other.wait_idle(TIMEOUT)?;
            bench.wait()?;
            speedups.push(in_turn.div_duration_f64(start.elapsed() - in_turn));
            Ok(())
        })?;
        Ok(Samples::of(speedups).median())
    })?;
    Ok(report(Some(speedup)))
}

/// Counts this process alone, which includes the emulator only on `direct`.
pub fn idle(bench: &mut Bench) -> Result<Vec<Figure>> {
    let used = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    bench.run(&[])?;
    let (before, start) = (used()?, Instant::now());
    std::thread::sleep(4 * bench.time);
    let share = (used()? - before).div_duration_f64(start.elapsed());
    Ok(vec![Figure::new("idle_share_of_a_core", "this process while idle", Unit::OfACore, share)])
}
