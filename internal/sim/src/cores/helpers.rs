//! Threads that borrow cores for the length of a race-free dispatch.
//!
//! A helper owns nothing of a context between loans, so once every loan is back no access follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use uapi::hw::Fault;

use super::core::Core;
use super::runner::{Runner, Workspace};

/// How long a helper waits for the other cores at a barrier before it gives its own back.
const BARRIER_PATIENCE: Duration = Duration::from_micros(500);

pub struct Loan {
    pub helper: usize,
    pub cores: Vec<Core>,
    pub workspace: Box<Workspace>,
    pub fault: Option<Fault>,
}

struct Helper {
    loans: Sender<Loan>,
    thread: JoinHandle<()>,
}

pub struct Helpers {
    threshold: Option<u32>,
    started: Vec<Helper>,
    /// Loans that have not come back.
    pub lent: usize,
    is_recalling: Arc<AtomicBool>,
    give_back: Sender<Loan>,
    returns: Receiver<Loan>,
}

impl Helpers {
    pub fn new(threshold: Option<u32>) -> Self {
        let (give_back, returns) = channel();
        let is_recalling = Arc::default();
        Self { threshold, started: Vec::new(), lent: 0, is_recalling, give_back, returns }
    }

    /// Starts threads until there are `wanted`, and says how many of them the host allows.
    pub fn muster(&mut self, wanted: usize) -> usize {
        while self.started.len() < wanted {
            let (loans, inbox) = channel::<Loan>();
            let (give_back, is_recalling) = (self.give_back.clone(), self.is_recalling.clone());
            let threshold = self.threshold;
            let spawned = thread::Builder::new().name("npu-cores".into()).spawn(move || {
                let mut runner = Runner::new(threshold);
                while let Some(mut loan) = crate::next_work(&inbox) {
                    loan.fault = work(&mut runner, &mut loan, &is_recalling).err();
                    let _ = give_back.send(loan);
                }
            });
            let Ok(thread) = spawned else { return self.started.len() };
            self.started.push(Helper { loans, thread });
        }
        wanted
    }

    pub fn lend(&mut self, loan: Loan) {
        self.is_recalling.store(false, Ordering::Relaxed);
        self.lent += 1;
        if let Err(refused) = self.started[loan.helper].loans.send(loan) {
            let _ = self.give_back.send(refused.0);
        }
    }

    /// Asks for every loan back at the end of its slice.
    pub fn recall(&self) {
        self.is_recalling.store(true, Ordering::Relaxed);
    }

    /// Takes a loan that has come back, or does so within `patience`.
    pub fn collect(&mut self, patience: Duration) -> Option<Loan> {
        match self.returns.recv_timeout(patience) {
            Ok(loan) => {
                self.lent -= 1;
                Some(loan)
            }
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                let has_died = self.started.iter().any(|helper| helper.thread.is_finished());
                assert!(!has_died, "a thread of the device model has panicked");
                None
            }
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.recall();
        for Helper { loans, thread } in self.started.drain(..) {
            drop(loans);
            let _ = thread.join();
        }
    }
}

fn work(runner: &mut Runner, loan: &mut Loan, is_recalling: &AtomicBool) -> Result<(), Fault> {
    let is_wanted_back = || is_recalling.load(Ordering::Relaxed);
    while !is_wanted_back() {
        if runner.run_freely(&mut loan.cores, &mut loan.workspace)? {
            continue;
        }
        let since = Instant::now();
        while loan.cores.iter().all(|core| core.runnable() == 0) {
            let have_ended = loan.cores.iter().all(|core| core.live == 0);
            if have_ended || is_wanted_back() || since.elapsed() > BARRIER_PATIENCE {
                return Ok(());
            }
            thread::yield_now();
        }
    }
    Ok(())
}
