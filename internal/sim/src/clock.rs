//! The device's one source of time.

use std::time::Instant;

/// What timestamps, the watchdog, turns and engine times go by.
pub trait Clock: Send + Sync {
    /// Nanoseconds since some fixed moment. It never goes back.
    fn now_ns(&self) -> u64;
}

/// The host's time since that instant.
impl Clock for Instant {
    fn now_ns(&self) -> u64 {
        self.elapsed().as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use uapi::hw::{REG_TIME_HI, REG_TIME_LO};

    use crate::{Config, Driver};

    impl super::Clock for AtomicU64 {
        fn now_ns(&self) -> u64 {
            self.load(Ordering::Relaxed)
        }
    }

    #[test]
    fn the_device_has_the_time_that_it_is_given() {
        let clock = Arc::new(AtomicU64::new(0));
        let session = Driver::start_with(Config::default(), clock.clone()).unwrap().open().unwrap();
        clock.store(7 << 32 | 9, Ordering::Relaxed);
        assert_eq!([REG_TIME_HI, REG_TIME_LO].map(|it| session.read_register(it)), [7, 9]);
        assert_eq!(session.clock(), 7 << 32 | 9);
    }
}
