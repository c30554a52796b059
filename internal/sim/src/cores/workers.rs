//! Worker threads, which run some of the cores during a race-free dispatch.
//!
//! A worker owns nothing of a context between jobs, so once every job is back no access follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use uapi::hw::Fault;

use super::core::Core;
use super::runner::{Runner, Workspace};
use super::translator::Policy;

/// How long a worker waits for the other cores at a barrier before it gives its own back.
const BARRIER_TIMEOUT: Duration = Duration::from_micros(500);

pub struct Job {
    pub worker: usize,
    pub cores: Vec<Core>,
    pub workspace: Box<Workspace>,
    pub fault: Option<Fault>,
}

struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

pub struct WorkerPool {
    policy: Option<Policy>,
    started: Vec<Worker>,
    /// Jobs that have not come back.
    pub assigned: usize,
    is_preempting: Arc<AtomicBool>,
    give_back: Sender<Job>,
    returns: Receiver<Job>,
}

impl WorkerPool {
    pub fn new(policy: Option<Policy>) -> Self {
        let (give_back, returns) = channel();
        let is_preempting = Arc::default();
        Self { policy, started: Vec::new(), assigned: 0, is_preempting, give_back, returns }
    }

    /// Starts threads until there are `wanted`, and says how many of them the host allows.
    pub fn spawn_up_to(&mut self, wanted: usize) -> usize {
        while self.started.len() < wanted {
            let (jobs, inbox) = channel::<Job>();
            let (give_back, is_preempting) = (self.give_back.clone(), self.is_preempting.clone());
            let policy = self.policy;
            let spawned = thread::Builder::new().name("npu-cores".into()).spawn(move || {
                let mut runner = Runner::new(policy);
                while let Some(mut job) = crate::next_work(&inbox) {
                    job.fault = work(&mut runner, &mut job, &is_preempting).err();
                    let _ = give_back.send(job);
                }
            });
            let Ok(thread) = spawned else { return self.started.len() };
            self.started.push(Worker { jobs, thread });
        }
        wanted
    }

    pub fn assign(&mut self, job: Job) {
        self.is_preempting.store(false, Ordering::Relaxed);
        self.assigned += 1;
        if let Err(refused) = self.started[job.worker].jobs.send(job) {
            let _ = self.give_back.send(refused.0);
        }
    }

    /// Asks for every job back at the end of its slice.
    pub fn preempt(&self) {
        self.is_preempting.store(true, Ordering::Relaxed);
    }

    /// Takes a job that has come back, or does so within `timeout`.
    pub fn collect(&mut self, timeout: Duration) -> Option<Job> {
        match self.returns.recv_timeout(timeout) {
            Ok(job) => {
                self.assigned -= 1;
                Some(job)
            }
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                let has_died = self.started.iter().any(|worker| worker.thread.is_finished());
                assert!(!has_died, "a thread of the emulator has panicked");
                None
            }
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.preempt();
        for Worker { jobs, thread } in self.started.drain(..) {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

fn work(runner: &mut Runner, job: &mut Job, is_preempting: &AtomicBool) -> Result<(), Fault> {
    let is_preempted = || is_preempting.load(Ordering::Relaxed);
    while !is_preempted() {
        if runner.run_freely(&mut job.cores, &mut job.workspace)? {
            continue;
        }
        let since = Instant::now();
        while job.cores.iter().all(|core| core.runnable() == 0) {
            let have_ended = job.cores.iter().all(|core| core.live == 0);
            if have_ended || is_preempted() || since.elapsed() > BARRIER_TIMEOUT {
                return Ok(());
            }
            thread::yield_now();
        }
    }
    Ok(())
}
