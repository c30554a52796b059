//! The command processor of `docs/device.md`: it reads rings, runs their packets, shares the
//! engines among contexts and reports faults.
//!
//! It is a state machine with no thread and no lock of its own. Whoever owns a [`Sequencer`] calls
//! [`Sequencer::step`] and supplies the [`Hardware`], so the same code serves the emulator and
//! a host thread that stands in for a chip without a command processor. Everything that it reads
//! from memory is untrusted.
//!
//! Both of those owners also play the kernel module's part, for which they share [`Placement`] and
//! [`WatchTable`]. This crate is internal: its interface may change in any release.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod command;
mod context;
mod counters;
mod fence;
mod hardware;
mod placement;
mod queue;
mod sampling;
mod scheduler;
mod trace;
mod turns;
mod watch;

pub use hardware::*;
pub use placement::{Misplaced, Placement};
pub use scheduler::{Activity, Refused, Sequencer, TRANSFER_CHUNK};
pub use watch::{FenceMemory, Waiter, WatchError, WatchTable};
