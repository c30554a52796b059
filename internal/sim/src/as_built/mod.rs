//! Radiance as built: the cores behind a reset register, with no front end.
//!
//! The chip reports nothing, so neither does this. A verdict only ends its warp, and after a fault
//! the cores never finish. Both go to the log.

mod cache;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use muon::chip::RESET_PC;
use muon::chip::shared::{FIRST_FLUSH_REGISTER, FLUSH_REGISTER_BYTES};
use sequencer::Launch;
use uapi::hw::*;

pub use self::cache::Cache;
use crate::bus::Bus;
use crate::cores::{Gpu, reset_float_environment};
use crate::mmu::AddressSpace;
use crate::{Config, ConfigError, lock};

/// Where the control registers lie, counted from the first cluster as on the chip.
const CONTROL: u32 = 0x100_0000;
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
    cache: Arc<Cache>,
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
        let (cache, busy) = (Arc::new(Cache::new(bus.clone())), Arc::<AtomicU32>::default());
        let runner = Runner {
            gpu: Gpu::new(config)?,
            space: AddressSpace::behind(cache.clone()),
            busy: busy.clone(),
            all_caches: (1 << (2 * config.clusters * config.cores)) - 1,
            caches_flushed: 0,
            state: State::Still,
        };
        std::thread::Builder::new().name("npu-device".into()).spawn(move || runner.run(&inbox))?;
        Ok(Self { bus, cache, config, events, busy, is_held: Mutex::new(true) })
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
            self.cache.base.store(value, Ordering::Relaxed);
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
    gpu: Gpu,
    space: AddressSpace,
    busy: Arc<AtomicU32>,
    all_caches: u32,
    /// A bit for each flush register that has been written. The one cache waits for all.
    caches_flushed: u32,
    state: State,
}

impl Runner {
    fn run(mut self, inbox: &Receiver<Event>) {
        reset_float_environment();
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
                self.gpu.start(0, Launch { entry: RESET_PC, argument: !0, ..Launch::default() });
                (self.state, self.caches_flushed) = (State::Running, 0);
                self.busy.store(self.gpu.busy_cores(), Ordering::Release);
            }
            Event::Flush(cache) => {
                self.caches_flushed |= 1 << cache;
                if self.caches_flushed == self.all_caches {
                    self.flush();
                }
            }
            Event::Marker(_) => {}
        }
    }

    fn run_slice(&mut self) {
        match self.gpu.run_slice(&self.space) {
            Poll::Pending => {}
            Poll::Ready(Ok(_)) => self.state = State::Flushing,
            Poll::Ready(Err(Fault { kind: FAULT_VERDICT, value, core, warp, .. })) => {
                log::warn!("core {core}, warp {warp} ends with the failing verdict {value}");
                self.gpu.end_warp(core, warp);
            }
            Poll::Ready(Err(Fault { kind, address, pc, core, .. })) => {
                log::warn!("core {core} hangs at pc {pc:#x}: fault {kind}, address {address:#x}");
                self.state = State::Still;
            }
        }
        self.busy.store(self.gpu.busy_cores(), Ordering::Release);
    }

    fn finish_flush(&mut self) {
        if self.state == State::Flushing {
            self.state = State::Still;
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.caches_flushed = 0;
        self.gpu.invalidate(0);
        self.space.fence();
    }
}
