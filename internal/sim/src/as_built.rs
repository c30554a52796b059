//! Radiance as built: the cores behind a reset register, with no front end.
//!
//! The chip reports nothing, so neither does this. A verdict only ends its warp, and after a fault
//! the cores never finish.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use muon::chip::shared::{FIRST_FLUSH_REGISTER, FLUSH_REGISTER_BYTES};

use uapi::hw::*;

use crate::bus::Bus;
use crate::cores::{AsBuiltCores, Dram};
use crate::float_environment;
use crate::{Config, ConfigError, lock};

/// Where the control registers lie, counted from the first cluster as on the chip.
const CONTROL: u32 = 0x100_0000;
/// Where the host sees the device's address 0, after power-on.
const MEMORY_START: u64 = 0x1_0000_0000;
/// Bytes in a window with both.
pub const WINDOW_BYTES: u32 = 2 * CONTROL;
/// How long the flush that a finish starts takes, unless the cores start again and wait for it.
const FLUSH_DELAY: Duration = Duration::from_millis(100);

enum Event {
    Hold,
    Release,
    /// Of the cache with this index among all.
    Flush(u32),
    /// Answered by dropping it, when all before it has taken effect.
    Marker(#[expect(dead_code, reason = "only its drop matters")] SyncSender<()>),
}

pub struct Chip {
    pub bus: Arc<Bus>,
    /// The chip has one for each cluster, and here the last to be written counts.
    base: Arc<AtomicU64>,
    config: Config,
    events: SyncSender<Event>,
    /// A bit for each core that has a live warp.
    busy: Arc<AtomicU32>,
    is_held: Mutex<bool>,
}

impl Chip {
    pub fn start(config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        let (bus, (events, inbox)) = (Arc::new(Bus::new(u64::BITS)), sync_channel(64));
        let (base, busy) = (Arc::new(AtomicU64::new(MEMORY_START)), Arc::<AtomicU32>::default());
        let runner = Runner {
            cores: AsBuiltCores::new(config)?,
            bus: bus.clone(),
            base: base.clone(),
            busy: busy.clone(),
            state: State::Still,
        };
        std::thread::Builder::new().name("npu-device".into()).spawn(move || runner.run(&inbox))?;
        Ok(Self { bus, base, config, events, busy, is_held: Mutex::new(true) })
    }

    pub fn read(&self, offset: u32) -> u32 {
        let busy = self.busy.load(Ordering::Acquire);
        let cores = self.config.clusters * self.config.cores;
        match offset.wrapping_sub(CONTROL) {
            BARE_REG_FINISHED => u32::from(busy == 0),
            register => match register.wrapping_sub(BARE_REG_CORE_FINISHED) / 4 {
                core if core < cores => !busy >> core & 1,
                _ => 0,
            },
        }
    }

    pub fn write(&self, offset: u32, value: u32) {
        let (cluster, within) = (offset / BARE_CLUSTER_SIZE, offset % BARE_CLUSTER_SIZE);
        let (caches, place) = (2 * self.config.cores, within.wrapping_sub(FIRST_FLUSH_REGISTER));
        let cache = place / FLUSH_REGISTER_BYTES;
        if offset == CONTROL + BARE_REG_HOLD {
            self.hold(value != 0);
        } else if cluster < self.config.clusters && cache < caches {
            self.send(Event::Flush(cluster * caches + cache));
        }
    }

    /// Only the base of a cluster's addresses is this wide.
    pub fn write_wide(&self, offset: u64, value: u64) {
        let (cluster, within) =
            (offset as u32 / BARE_CLUSTER_SIZE, offset as u32 % BARE_CLUSTER_SIZE);
        if cluster < self.config.clusters && within == BARE_CLUSTER_BASE {
            self.base.store(value, Ordering::Relaxed);
        }
    }

    pub fn hold(&self, is_held: bool) {
        if std::mem::replace(&mut *lock(&self.is_held), is_held) != is_held {
            self.send(if is_held { Event::Hold } else { Event::Release });
        }
    }

    /// Returns when it has taken effect, which is within one slice of the cores' work.
    fn send(&self, event: Event) {
        let (marker, passed) = sync_channel(0);
        let _ = [event, Event::Marker(marker)].map(|event| self.events.send(event).is_ok());
        let _ = passed.recv();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Held, finished or stuck.
    Still,
    Running,
    /// Finished, with results that are not yet in memory.
    Flushing,
}

struct Runner {
    cores: AsBuiltCores,
    bus: Arc<Bus>,
    base: Arc<AtomicU64>,
    busy: Arc<AtomicU32>,
    state: State,
}

impl Runner {
    fn run(mut self, inbox: &Receiver<Event>) {
        float_environment::reset();
        loop {
            let timeout = match self.state {
                State::Still => Duration::MAX,
                State::Running => Duration::ZERO,
                State::Flushing => FLUSH_DELAY,
            };
            match inbox.recv_timeout(timeout) {
                Ok(event) => self.handle(&event),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(_) if self.state == State::Running => self.run_slice(),
                Err(_) => self.finish_flush(),
            }
        }
    }

    fn handle(&mut self, event: &Event) {
        match *event {
            Event::Hold => {
                if self.state == State::Running {
                    self.state = State::Still;
                }
                self.busy.store(0, Ordering::Release);
            }
            Event::Release => {
                self.finish_flush();
                self.cores.start();
                self.state = State::Running;
                self.busy.store(self.cores.busy(), Ordering::Release);
            }
            Event::Flush(cache) => self.cores.flush(cache as usize),
            Event::Marker(_) => {}
        }
    }

    fn run_slice(&mut self) {
        let dram = Dram { bus: &self.bus, base: self.base.load(Ordering::Relaxed) };
        self.state = match self.cores.run_slice(dram) {
            Poll::Pending => State::Running,
            Poll::Ready(Ok(())) if self.cores.busy() == 0 => State::Flushing,
            Poll::Ready(Ok(())) => {
                log::warn!("the cores hang, since every live warp waits");
                State::Still
            }
            Poll::Ready(Err(Fault { kind, address, pc, core, .. })) => {
                log::warn!("core {core} hangs at pc {pc:#x}: fault {kind}, address {address:#x}");
                State::Still
            }
        };
        self.busy.store(self.cores.busy(), Ordering::Release);
    }

    fn finish_flush(&mut self) {
        if self.state == State::Flushing {
            self.state = State::Still;
            self.cores.flush_all();
        }
    }
}
