//! A well-behaved client, for others to misbehave beside.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use libnpu::{BufferOptions, Command, Device, Dispatch, HostMemory};

use crate::{Finally, PATIENCE, eventually, noise};

/// Each lane of core 0 adds the second argument to its word of the first.
const ADD: &str = "csrr t0, mhartid; li t1, 16; bgeu t0, t1, .end
    lw t1, 0(a0); lw t2, 4(a0); slli t0, t0, 2; add t1, t1, t0; lw t0, 0(t1); add t0, t0, t2; sw t0, 0(t1)
    .end: tmc zero";

/// A context that can run a job with both engines and pinned memory again and again.
pub struct Client {
    device: Device,
    program: libnpu::Executable,
    queue: libnpu::Queue,
}

impl Client {
    /// Opens it.
    pub fn open(uri: &str) -> libnpu::Result<Self> {
        let device = Device::open(uri)?;
        let program = device.load(&muon::assemble(ADD).unwrap().to_elf().unwrap())?;
        Ok(Self { queue: device.create_queue()?, program, device })
    }

    /// Runs the job. A wrong result panics.
    pub fn job(&self, seed: u32) -> libnpu::Result<()> {
        let Self { device, program, queue } = self;
        let (input, done) = (noise(20_000, seed.into()), device.create_fence()?);
        let source = device.allocate(input.len())?;
        source.write(0, &input)?;
        let target = device.import(HostMemory::new(input.len())?, BufferOptions::new())?;
        let arguments = [(&target).into(), seed.into()];
        let commands = [
            Command::copy(&source, &target),
            Command::dispatch(Dispatch::new(program).arguments(&arguments)),
        ];
        queue.submit(&[], &commands, &[done.at(1)])?;
        done.wait(1, PATIENCE)?;

        let result = target.to_vec()?;
        let sums = input.as_chunks().0[..16]
            .iter()
            .flat_map(|&word| u32::from_le_bytes(word).wrapping_add(seed).to_le_bytes());
        assert!(
            result == sums.chain(input[64..].iter().copied()).collect::<Vec<_>>(),
            "job {seed} is wrong"
        );
        Ok(())
    }
}

/// Runs `disturb` while a client of `uri` runs jobs, every one of which must be right. Returns how
/// many it ran.
pub fn beside_a_steady_client(uri: &str, disturb: impl FnOnce()) -> u64 {
    let (client, jobs, is_over) =
        (Client::open(uri).unwrap(), AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                client.job(jobs.load(Ordering::Relaxed) as u32).unwrap();
                jobs.fetch_add(1, Ordering::Relaxed);
            }
        });
        let _stop = Finally(|| is_over.store(true, Ordering::Relaxed));
        disturb();
        let so_far = jobs.load(Ordering::Relaxed);
        eventually(|| jobs.load(Ordering::Relaxed) > so_far + 1 || worker.is_finished());
    });
    jobs.into_inner()
}
