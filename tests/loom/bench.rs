//! A host and a device around one ring and one fence.

use std::mem::offset_of;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, Ordering};
use sequencer::{
    AccessError, Activity, ContextId, DispatchStats, Launch, Position, Sequencer, Transfer,
};
use uapi::hw::{ContextDescriptor, Fault, RingDescriptor};
use uapi::init;
use uapi::packet::Packet;
use zerocopy::IntoBytes;

use crate::barrier;
use crate::driver::{Driver, Owner, Watch};
use crate::memory::{DESCRIPTOR, ENTRIES, FENCE, Memory, PACKETS, RING, Span, Storage};
use crate::ring::Ring;
use crate::timeline::Timeline;
use crate::transport::Transport;

/// The library and the driver.
pub struct Host {
    pub memory: Rc<Memory>,
    pub ring: Ring,
    fence: Storage,
    pub driver: Driver,
    /// It orders nothing, like a write to a register.
    doorbell: AtomicBool,
}

impl Transport for Host {
    fn doorbell(&self, _queue: u32) {
        // Loom orders plain stores too loosely against the device's swap.
        self.doorbell.swap(true, Ordering::Relaxed);
    }
}

impl Host {
    pub fn submit(&self, packets: &[Packet]) {
        self.ring.push(packets, self);
    }

    /// The steps of `Fence::signal`.
    pub fn signal(&self, value: u64) {
        let has_sleeper = Timeline(&self.fence).publish(value);
        self.ring.wake_if_blocked(self);
        if has_sleeper {
            self.driver.notify();
        }
    }

    /// Awaits `value` on the timeline at `address`.
    pub fn watch(&self, address: usize, value: u64) -> Watch {
        self.driver.watch(&[(address, value)])
    }

    pub fn take_doorbell(&self) -> bool {
        self.doorbell.swap(false, Ordering::Relaxed)
    }
}

pub struct Device {
    pub sequencer: Sequencer,
    pub hw: Hardware,
}

impl Device {
    /// With its queue awake, and ready to sleep as soon as that stalls.
    pub fn start() -> (Rc<Host>, Self) {
        Self::start_under(Owner::Emulator)
    }

    pub fn start_under(owner: Owner) -> (Rc<Host>, Self) {
        let memory = Memory::new();
        let host = Rc::new(Host {
            ring: Ring::new(Storage(memory.clone(), RING), ENTRIES, 0),
            fence: Storage(memory.clone(), FENCE),
            driver: Driver::new(owner, memory.clone()),
            doorbell: AtomicBool::new(false),
            memory: memory.clone(),
        });
        let hw =
            Hardware { host: host.clone(), memory: Span(memory, 0), events: 0, written: vec![] };
        let mut device = Self { sequencer: Sequencer::new(Duration::ZERO), hw };
        device.power_on();
        (host, device)
    }

    pub fn power_on(&mut self) {
        let ring = init!(RingDescriptor { address: RING as u64, entries: ENTRIES });
        self.sequencer.start_context(0, &ContextDescriptor::default()).unwrap();
        self.sequencer.start_queue(&mut self.hw, 0, 0, ring).unwrap();
    }

    /// The as-built transport holds one lock over the sequencer and the table, and rescans between
    /// steps instead of taking interrupts.
    fn step(&mut self) -> Activity {
        let (host, events) = (self.hw.host.clone(), self.hw.events);
        let watches = host.driver.lock_for_step();
        let activity = self.sequencer.step(&mut self.hw);
        if let Some(mut watches) = watches.filter(|_| self.hw.events != events) {
            watches.rescan();
        }
        activity
    }

    /// Returns when it is asleep with no doorbell pending. It has no timer to fall back on.
    pub fn run(&mut self) {
        loop {
            while self.step() != Activity::Asleep {}
            if !self.hw.host.take_doorbell() {
                return;
            }
            self.sequencer.doorbell(&mut self.hw, 0, 0);
        }
    }
}

/// It has no engines, and its clock stands still.
pub struct Hardware {
    pub host: Rc<Host>,
    memory: Span,
    events: u64,
    /// The target of each inline write, which tells the packets apart.
    pub written: Vec<u64>,
}

impl sequencer::Memory for Hardware {
    fn read(&mut self, _: ContextId, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        // The only other read is of the saved counters, which the host never touches.
        if address as usize >= PACKETS {
            into.copy_from_slice(self.memory.0.packet(address as usize).get().as_bytes());
        }
        Ok(())
    }

    fn write(&mut self, _: ContextId, address: u64, _: &[u8]) -> Result<(), AccessError> {
        self.written.push(address);
        Ok(())
    }

    fn load(&mut self, _: ContextId, address: u64) -> Result<u64, AccessError> {
        Ok(self.memory.load(address as usize).unwrap())
    }

    fn store(&mut self, _: ContextId, address: u64, value: u64) -> Result<(), AccessError> {
        self.memory.store(address as usize, value);
        Ok(())
    }

    #[track_caller]
    fn full_barrier(&mut self) {
        barrier::full();
    }
}

impl sequencer::Host for Hardware {
    fn now(&mut self) -> u64 {
        0
    }

    fn record_fault(&mut self, _: ContextId, fault: &Fault) {
        panic!("{fault:?}");
    }

    fn interrupt(&mut self, _: ContextId) {
        self.events += 1;
        self.memory.store(DESCRIPTOR + offset_of!(ContextDescriptor, events), self.events);
        self.host.driver.interrupt();
    }
}

impl sequencer::Cores for Hardware {
    fn start_dispatch(&mut self, _: ContextId, _: Launch) {
        unreachable!()
    }

    fn poll_dispatch(&mut self) -> Poll<Result<DispatchStats, Fault>> {
        unreachable!()
    }

    fn abort_dispatch(&mut self) -> Position {
        unreachable!()
    }
}

impl sequencer::CopyEngine for Hardware {
    fn start_transfer(&mut self, _: ContextId, _: Transfer) {
        unreachable!()
    }

    fn poll_transfer(&mut self) -> Poll<Result<(), AccessError>> {
        unreachable!()
    }

    fn abort_transfer(&mut self) {
        unreachable!()
    }
}
