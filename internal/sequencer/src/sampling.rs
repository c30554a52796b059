//! The time of launches that end at once, which is less than it takes to read a clock twice.
//!
//! One of them is timed, and the next few are taken to have lasted as long.

/// How many go by the time of one.
const UNTIMED_LAUNCHES: u32 = 31;
/// How many are all timed after the host has asked for the queue's counters.
const OBSERVED_LAUNCHES: u32 = 4096;

#[derive(Default)]
pub struct Sampler {
    last_ns: u64,
    untimed_left: u32,
    observed_left: u32,
}

impl Sampler {
    /// The time that the next launch is taken to last, unless it is to be timed.
    pub fn next(&mut self) -> Option<u64> {
        self.untimed_left = self.untimed_left.checked_sub(1)?;
        Some(self.last_ns)
    }

    /// Notes a dispatch that was timed, with its time if it ended at once.
    pub fn observe(&mut self, short_ns: Option<u64>) {
        self.observed_left = self.observed_left.saturating_sub(1);
        let sample = short_ns.filter(|_| self.observed_left == 0);
        (self.last_ns, self.untimed_left) = sample.map_or((0, 0), |ns| (ns, UNTIMED_LAUNCHES));
    }

    pub fn suspend(&mut self) {
        (self.untimed_left, self.observed_left) = (0, OBSERVED_LAUNCHES);
    }
}
