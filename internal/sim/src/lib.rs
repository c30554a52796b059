//! An emulator of the device in `docs/device.md`: Radiance's cores behind our front end.
//!
//! The emulator runs on threads of its own and is reached only through registers, DMA and an
//! interrupt line. QEMU attaches to those over vfio-user. Where there is no kernel, [`Driver`]
//! plays its part, in the client's process or behind a socket. Nothing that a client or a guest
//! writes is trusted. This crate is internal: its interface may change in any release.

#[cfg_attr(not(feature = "server"), allow(dead_code))]
mod as_built;
mod bus;
mod clock;
mod config;
mod copy_engine;
mod cores;
mod device;
mod driver;
mod float_environment;
mod injection;
mod lending;
mod machine;
mod mmu;
mod region;
mod registers;
#[cfg(feature = "server")]
mod server;

use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use clock::Clock;
pub use config::{Config, ConfigError};
pub use driver::{Driver, Placed, Session};
pub use injection::Injection;
pub use region::Region;
#[cfg(feature = "server")]
pub use server::{Injector, InterruptKind, RpcServer, ServeError, VfioServer};

/// Ignores poisoning, so that one client's thread cannot take the others down with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A worker thread's next piece of work. That often comes sooner than a sleeper could wake.
fn next_work<T>(inbox: &Receiver<T>) -> Option<T> {
    const SPIN_PERIOD: Duration = Duration::from_micros(500);
    let start = Instant::now();
    while start.elapsed() < SPIN_PERIOD {
        match inbox.try_recv() {
            Err(TryRecvError::Empty) => std::thread::yield_now(),
            outcome => return outcome.ok(),
        }
    }
    inbox.recv().ok()
}
