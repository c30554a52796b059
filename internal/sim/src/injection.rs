//! Faults that can be injected into the emulator, to test how a driver handles them.

use std::str::FromStr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// One way to misbehave. It lasts until it is cleared, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    /// No interrupt is sent.
    LostInterrupts,
    /// Each is sent a tenth of a second late.
    LateInterrupts,
    /// Interrupts come with no cause, a thousand a second.
    SpuriousInterrupts,
    /// The running or the next dispatch sticks, and the watchdog with it, until it is aborted.
    HungEngine,
    /// The device does nothing and ends no command, until it is reset.
    HungDevice,
    /// The same, but only a reset of the PCI function helps.
    DeadDevice,
    /// Copies and fills take four milliseconds a page.
    SlowDma,
    /// The device acknowledges an unmap without waiting for its copy engine.
    EarlyAcknowledgement,
    /// One in four of the words that it writes to fences, rings and descriptors is random.
    Garbage,
    /// It resets itself, once.
    Amnesia,
    /// It is off the bus: every read gives all ones, and there is no DMA.
    Vanished,
}

/// As the command line spells them.
const NAMES: [(&str, Injection); 11] = [
    ("lost-interrupts", Injection::LostInterrupts),
    ("late-interrupts", Injection::LateInterrupts),
    ("spurious-interrupts", Injection::SpuriousInterrupts),
    ("hung-engine", Injection::HungEngine),
    ("hung-device", Injection::HungDevice),
    ("dead-device", Injection::DeadDevice),
    ("slow-dma", Injection::SlowDma),
    ("early-acknowledgement", Injection::EarlyAcknowledgement),
    ("garbage", Injection::Garbage),
    ("amnesia", Injection::Amnesia),
    ("vanished", Injection::Vanished),
];

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|&(_, injection)| injection);
        found.ok_or_else(|| {
            format!("no fault {text:?}; choose from {}", NAMES.map(|(name, _)| name).join(", "))
        })
    }
}

/// Those that are in force.
#[derive(Default)]
pub(crate) struct Injections {
    active: AtomicU32,
    noise: AtomicU64,
}

impl Injections {
    #[inline]
    pub fn has(&self, injection: Injection) -> bool {
        self.active.load(Ordering::Relaxed) & 1 << injection as u32 != 0
    }

    #[cfg(feature = "server")]
    pub fn add(&self, injection: Injection) {
        self.active.fetch_or(1 << injection as u32, Ordering::Relaxed);
    }

    pub fn remove(&self, injection: Injection) {
        self.active.fetch_and(!(1 << injection as u32), Ordering::Relaxed);
    }

    #[cfg(feature = "server")]
    pub fn clear(&self) {
        self.active.store(0, Ordering::Relaxed);
    }

    /// What the device writes when it means `word`.
    #[inline]
    pub fn garble(&self, word: u64) -> u64 {
        if !self.has(Injection::Garbage) {
            return word;
        }
        let count = self.noise.fetch_add(1, Ordering::Relaxed) + 1;
        let noise =
            count.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(count | 1);
        if noise >> 20 & 3 == 0 { noise >> (noise >> 8 & 48) } else { word }
    }
}
