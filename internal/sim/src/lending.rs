//! Lends the command processor to a client that would otherwise wait for it.
//!
//! Two threads take longer to hand a small job to and fro than one takes to do it. So once a client
//! has offered to, the device's thread stands back for as long as clients keep doing the work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::lock;
use crate::registers::Registers;

/// How often the thread looks whether they still do. Work that nobody waits for may start up to twice
/// this late, once.
const PATIENCE: Duration = Duration::from_micros(200);

pub struct Lender<T> {
    processor: Mutex<T>,
    is_wanted: AtomicBool,
    was_used: AtomicBool,
}

impl<T> Lender<T> {
    pub fn new(processor: T) -> Self {
        Self { processor: Mutex::new(processor), is_wanted: false.into(), was_used: false.into() }
    }

    /// For the device's thread.
    pub fn own(&self) -> MutexGuard<'_, T> {
        lock(&self.processor)
    }

    /// Whether a client has asked since the last call.
    pub fn take_request(&self) -> bool {
        self.is_wanted.load(Relaxed) && self.is_wanted.swap(false, Relaxed)
    }

    /// Lets go until the clients stop using it, or the registers have work.
    pub fn stand_back<'a>(
        &'a self,
        own: MutexGuard<'a, T>,
        registers: &Registers,
    ) -> MutexGuard<'a, T> {
        drop(own);
        loop {
            registers.doze(PATIENCE);
            if !self.was_used.swap(false, Relaxed) || registers.has_work() {
                return self.own();
            }
        }
    }

    /// For a client. If it is not to be had now, it may be the next time.
    pub fn borrow(&self) -> Option<MutexGuard<'_, T>> {
        let borrowed = self.processor.try_lock().ok();
        let sign = if borrowed.is_some() { &self.was_used } else { &self.is_wanted };
        sign.store(true, Relaxed);
        borrowed
    }
}
