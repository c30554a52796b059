//! Radiance as built, behind `radiance://kmod`: a thread of this process is its command processor.

mod cores;
mod machine;
mod memory;
mod watches;

use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use muon::chip::{INSTRUCTION_BYTES, RESET_PC};
use nix::errno::Errno;
use sequencer::{Activity, ContextId, Sequencer};
use uapi::hw::*;
use uapi::init;
use uapi::ioctl::{
    ContextStatus, Info, MAX_BUFFERS, MAX_WAIT_POINTS, MAX_WATCHES, MMAP_BARE_MEMORY, Point,
};

use self::cores::Cores;
use self::machine::Machine;
use self::memory::Memory;
use self::watches::Watches;
use super::{Placed, Placement, Transport, kmod};
use crate::error::errno_of;
use crate::memory::View;
use crate::{Error, ErrorKind, Result, lock};

const CONTEXT: ContextId = 0;

/// The end of a dispatch is seen late by at most this share of its time, or by the longest sleep.
const POLL_DIVISOR: u32 = 8;
const POLL_INTERVALS: Range<Duration> = Duration::from_micros(20)..Duration::from_millis(1);

/// How often the driver is asked whether it still has the device, and closed watches are forgotten.
const PROBE_PERIOD: Duration = Duration::from_millis(200);

/// A buffer's handle is the number of its first page.
fn address_of(handle: u32) -> u64 {
    u64::from(handle) << PAGE_SHIFT
}

struct State {
    sequencer: Sequencer,
    machine: Machine,
    watches: Watches,
    /// Waits that the timer had to end, because the sequencer's signal did not.
    late_wakeups: u64,
    has_queue: [bool; MAX_QUEUES],
    /// The sequencer has ended, or is to.
    is_closing: bool,
}

struct Shared {
    file: File,
    state: Mutex<State>,
    /// Threads that want the state, which a busy sequencer would otherwise never leave to them.
    callers: AtomicUsize,
}

impl Shared {
    fn serve(&self) {
        let mut probed_at = Instant::now();
        loop {
            while self.callers.load(Relaxed) != 0 {
                std::thread::yield_now();
            }
            let mut state = lock(&self.state);
            let State { sequencer, machine, watches, late_wakeups, is_closing, .. } = &mut *state;
            if *is_closing {
                return sequencer.stop_context(machine, CONTEXT);
            }
            if probed_at.elapsed() >= PROBE_PERIOD {
                probed_at = Instant::now();
                if kmod::query(&self.file).is_err() {
                    (*is_closing, machine.cores.are_gone) = (true, true);
                    return watches.end_all();
                }
                // A caller's thread may have left an interrupt for us, which is not lost.
                if !machine.needs_rescan {
                    *late_wakeups += watches.missed_device_signals() as u64;
                }
                watches.recheck();
            }
            let activity = sequencer.step(machine);
            if std::mem::take(&mut machine.needs_rescan) {
                watches.rescan();
            }
            let interval = machine.progressed_at.elapsed() / POLL_DIVISOR;
            drop(state);
            if activity == Activity::Asleep {
                std::thread::park_timeout(PROBE_PERIOD);
            } else if interval >= POLL_INTERVALS.start {
                std::thread::park_timeout(interval.min(POLL_INTERVALS.end));
            }
        }
    }
}

pub struct AsBuilt {
    info: Info,
    shared: Arc<Shared>,
    reset_word: Arc<Mutex<()>>,
    /// Only `drop` takes it.
    thread: Option<JoinHandle<()>>,
}

impl AsBuilt {
    pub fn open(file: File, mut info: Info) -> Result<Self> {
        let unmapped = |errno| Error::os("map the device", errno);
        let view = View::shared(&file, MMAP_BARE_MEMORY, ADDRESS_SPACE_SIZE as usize);
        let (view, reset_word) = (Arc::new(view.map_err(unmapped)?), Arc::<Mutex<()>>::default());
        let cores = Cores::map(&file, &info, view.clone(), reset_word.clone()).map_err(unmapped)?;
        // The last user may have left stores in their caches, which must not land in our buffers.
        cores.abort().map_err(|_| {
            let message = "the cores do not run: check their clock and reset, and that the device \
                           tree has the right memory-region, clusters and cores";
            Error::new(ErrorKind::DeviceLost, message)
        })?;

        let mut sequencer = Sequencer::new(Duration::ZERO);
        let descriptor = init!(ContextDescriptor { watchdog_ms: info.watchdog_ms });
        // It refuses only a context that it has already.
        let _ = sequencer.start_context(CONTEXT, &descriptor);
        let state = State {
            sequencer,
            machine: Machine::new(Memory::new(view), cores),
            watches: Watches::default(),
            late_wakeups: 0,
            has_queue: [false; MAX_QUEUES],
            is_closing: false,
        };
        let shared =
            Arc::new(Shared { file, state: Mutex::new(state), callers: AtomicUsize::new(0) });
        let (builder, its_own) = (std::thread::Builder::new(), shared.clone());
        let thread = builder.name("npu-sequencer".into()).spawn(move || its_own.serve());
        let thread = thread.map_err(|error| Error::os("start the sequencer", errno_of(error)))?;

        (info.max_queues, info.max_ring_entries) = (MAX_QUEUES as u32, MAX_RING_ENTRIES);
        (info.max_buffers, info.max_watches) = (MAX_BUFFERS, MAX_WATCHES);
        info.max_wait_points = MAX_WAIT_POINTS;
        Ok(Self { info, shared, reset_word, thread: Some(thread) })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.callers.fetch_add(1, Relaxed);
        let state = lock(&self.shared.state);
        self.shared.callers.fetch_sub(1, Relaxed);
        state
    }

    /// Runs something after which the sequencer may have work, or a wait may be over.
    fn change<T>(&self, run: impl FnOnce(&mut State) -> T) -> T {
        let outcome = run(&mut self.state());
        self.thread.iter().for_each(|handle| handle.thread().unpark());
        outcome
    }
}

impl Drop for AsBuilt {
    fn drop(&mut self) {
        self.change(|state| state.is_closing = true);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Transport for AsBuilt {
    fn info(&self) -> Info {
        self.info
    }

    unsafe fn create_buffer(
        &self,
        size: usize,
        placement: Placement,
    ) -> Result<(Placed, View), Errno> {
        let memory = &mut self.state().machine.memory;
        if memory.count() >= MAX_BUFFERS as usize {
            return Err(Errno::ENOBUFS);
        }
        let (address, view) = memory.create(size, placement)?;
        Ok((Placed { handle: (address >> PAGE_SHIFT) as u32, address, needs_sync: false }, view))
    }

    fn destroy_buffer(&self, handle: u32) -> Result<(), Errno> {
        self.change(|State { machine, watches, .. }| {
            watches.forget_buffer(handle);
            machine.memory.destroy(address_of(handle))
        })
    }

    fn exclude_device(&self, range: Range<u64>) -> Option<MutexGuard<'_, ()>> {
        let (start, end) = (RESET_PC.into(), (RESET_PC + INSTRUCTION_BYTES).into());
        (range.start < end && range.end > start).then(|| lock(&self.reset_word))
    }

    fn create_queue(&self, handle: u32, entries: u32) -> Result<u32, Errno> {
        self.change(|State { sequencer, machine, has_queue, .. }| {
            let queue = has_queue.iter().position(|&has| !has).ok_or(Errno::EDQUOT)?;
            let ring = init!(RingDescriptor { address: address_of(handle), entries });
            sequencer.start_queue(machine, CONTEXT, queue as u8, ring).or(Err(Errno::EINVAL))?;
            has_queue[queue] = true;
            Ok(queue as u32)
        })
    }

    fn destroy_queue(&self, queue: u32) -> Result<(), Errno> {
        self.change(|State { sequencer, machine, has_queue, .. }| {
            *has_queue.get_mut(queue as usize).ok_or(Errno::ENOENT)? = false;
            sequencer.stop_queue(machine, CONTEXT, queue as u8).or(Err(Errno::ENOENT))
        })
    }

    fn doorbell(&self, queue: u32) {
        self.change(|state| state.sequencer.doorbell(&mut state.machine, CONTEXT, queue as u8));
    }

    fn watch(&self, points: &[Point], flags: u32) -> Result<OwnedFd, Errno> {
        let State { watches, machine, is_closing, .. } = &mut *self.state();
        if *is_closing {
            return Err(Errno::ENODEV);
        }
        watches::add(watches, points, flags, |handle| machine.memory.buffer(address_of(handle)))
    }

    fn notify(&self) -> Result<(), Errno> {
        self.state().watches.rescan();
        Ok(())
    }

    fn status(&self) -> Result<ContextStatus, Errno> {
        // It fails once the driver has let go of the device.
        kmod::query(&self.shared.file)?;
        let state = self.state();
        Ok(init!(ContextStatus { fault: state.machine.fault, late_wakeups: state.late_wakeups }))
    }

    fn restart(&self) -> Result<(), Errno> {
        self.change(|state| state.sequencer.restart_context(&mut state.machine, CONTEXT))
            .or(Err(Errno::EIO))
    }

    fn read_register(&self, offset: u32) -> Result<u32, Errno> {
        self.state().machine.cores.read_register(offset).ok_or(Errno::ENXIO)
    }

    fn clock(&self) -> Result<u64, Errno> {
        Ok(crate::clock::now())
    }
}
