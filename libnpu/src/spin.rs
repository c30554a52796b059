//! How long a wait polls its fences before it sleeps, learnt from the waits before it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// About what a sleep and a wake-up cost on an idle machine.
const USUAL: Duration = Duration::from_micros(50);
/// In a virtual machine they can cost this much, and the device's own wake-up comes on top.
const LONGEST: Duration = Duration::from_millis(1);
/// Also how long to poll before we suspect that the emulator's thread needs our processor.
const SHORTEST: Duration = Duration::from_micros(10);
/// A yield that takes longer than this has run another thread.
const UNCONTENDED_YIELD: Duration = Duration::from_micros(3);
/// One that takes this long has lost a whole time slice, which a sleeper would have been spared.
const COSTLY_YIELD: Duration = Duration::from_micros(500);
/// Two of those within this many yields mean contention. One alone may be a hypervisor's doing.
const YIELDS_TO_FORGET: u32 = 16;
const WAITS_WITHOUT_YIELDING: u32 = 1000;
/// Reading the clock delays the next poll, and slows a hardware thread that shares our core.
const POLLS_BETWEEN_CLOCK_READINGS: u32 = 16;

/// Threads may race on these, since they are only hints.
pub struct Spin {
    /// The device is a thread on this machine.
    may_yield: bool,
    nanoseconds: AtomicU32,
    shares_processor: AtomicBool,
    yields_until_forgotten: AtomicU32,
    waits_until_yielding: AtomicU32,
}

impl Spin {
    pub fn new(may_yield: bool) -> Self {
        Self {
            may_yield,
            nanoseconds: AtomicU32::new(USUAL.as_nanos() as u32),
            shares_processor: AtomicBool::new(false),
            yields_until_forgotten: AtomicU32::new(0),
            waits_until_yielding: AtomicU32::new(0),
        }
    }

    /// Calls `poll` until it finds something, or until it is better to sleep.
    pub fn until<T>(
        &self,
        start: Instant,
        timeout: Duration,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut limit = Duration::from_nanos(self.nanoseconds.load(Relaxed).into()).min(timeout);
        let is_contended = count_down(&self.waits_until_yielding);
        let alone_for = if self.shares_processor.load(Relaxed) { Duration::ZERO } else { SHORTEST };
        if is_contended {
            limit = limit.min(SHORTEST);
        }
        loop {
            let elapsed = start.elapsed();
            if elapsed >= limit {
                return None;
            }
            let yields = self.may_yield && !is_contended && elapsed >= alone_for;
            if yields {
                std::thread::yield_now();
                let away = start.elapsed() - elapsed;
                self.shares_processor.store(away > UNCONTENDED_YIELD, Relaxed);
                let is_repeat = count_down(&self.yields_until_forgotten);
                if away > COSTLY_YIELD {
                    self.yields_until_forgotten.store(YIELDS_TO_FORGET, Relaxed);
                    self.waits_until_yielding
                        .store(u32::from(is_repeat) * WAITS_WITHOUT_YIELDING, Relaxed);
                }
            }
            for _ in 0..if yields { 1 } else { POLLS_BETWEEN_CLOCK_READINGS } {
                std::hint::spin_loop();
                if let Some(found) = poll() {
                    return Some(found);
                }
            }
        }
    }

    /// Learns from a wait that had to sleep, and took `total`.
    pub fn has_slept(&self, total: Duration) {
        let last = Duration::from_nanos(self.nanoseconds.load(Relaxed).into());
        let next = if total < LONGEST { 2 * total } else { last / 2 };
        self.nanoseconds.store(next.clamp(SHORTEST, LONGEST).as_nanos() as u32, Relaxed);
    }
}

/// Says whether it was above zero.
fn count_down(counter: &AtomicU32) -> bool {
    counter.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_waits_shorten_the_spin_and_a_short_one_lengthens_it() {
        let spin = Spin::new(false);
        // Whether it polls at all, for a wait that began 30 us ago; the best of many, since this
        // thread may be held up.
        let polls = || {
            (0..1000).any(|_| {
                spin.until(Instant::now() - Duration::from_micros(30), Duration::MAX, || Some(()))
                    .is_some()
            })
        };
        assert!(polls());
        (0..3).for_each(|_| spin.has_slept(Duration::from_millis(5)));
        assert!(!polls());
        spin.has_slept(Duration::from_micros(80));
        assert!(polls());
    }
}
