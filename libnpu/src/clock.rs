//! The host's clock, and the device's beside it.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::context::Context;
use crate::{Device, Error, Result};

/// The quickest of these counts, since a thread can be held up at any point.
const READINGS: usize = 5;

/// One moment on two clocks, in nanoseconds. A chip's clock drifts, so take a new one now and then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clock {
    /// As [`Command::timestamp`](crate::Command::timestamp) writes it.
    pub device_ns: u64,
    /// On the host's `CLOCK_MONOTONIC`.
    pub host_ns: u64,
    /// How far off that may be, either way.
    pub error_ns: u64,
}

impl Clock {
    /// One of the device's timestamps, as the host's time.
    pub fn on_host(&self, timestamp: u64) -> u64 {
        timestamp.wrapping_sub(self.device_ns).wrapping_add(self.host_ns)
    }
}

/// Nanoseconds on `CLOCK_MONOTONIC`, which every kernel has.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

impl Context {
    pub fn clock(&self) -> Result<Clock> {
        let transport = self.link.transport()?;
        let read = || -> Result<Clock> {
            let before = now();
            let device_ns =
                transport.clock().map_err(|errno| Error::os("read the clock", errno))?;
            let error_ns = (now() - before).div_ceil(2);
            Ok(Clock { device_ns, host_ns: before + error_ns, error_ns })
        };
        (1..READINGS).try_fold(read()?, |best, _| {
            Ok(std::cmp::min_by_key(best, read()?, |reading| reading.error_ns))
        })
    }
}

/// Time.
impl Device {
    /// Reads the device's clock and the host's. This wakes a device that is powered off.
    pub fn clock(&self) -> Result<Clock> {
        self.context.clock()
    }
}
