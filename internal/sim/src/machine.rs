//! The hardware that the sequencer drives: the MMU, the cores and the copy engine.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{self, Ordering};
use std::task::Poll;

use sequencer::{AccessError, ContextId, DispatchStats, Launch, Position, Transfer};
use uapi::hw::{ContextDescriptor, FAULT_NONE, Fault, JOB_RUNNING, JOB_SERIAL_SHIFT};

use crate::Injection;
use crate::bus::Bus;
use crate::copy_engine::CopyEngine;
use crate::cores::Gpu;
use crate::mmu::{Access, AddressSpace};
use crate::region::Span;
use crate::registers::{CONTEXTS, Registers};

/// Indices in [`Registers::jobs`].
const CORES: usize = 0;
const COPY: usize = 1;
/// Requests for a recent time that go by one reading of the clock.
const USES_OF_A_READING: u32 = 128;

struct Context {
    space: AddressSpace,
    /// Bus address of its entry in the context table.
    descriptor: u64,
}

pub struct Machine {
    bus: Arc<Bus>,
    registers: Arc<Registers>,
    contexts: [Option<Context>; CONTEXTS],
    gpu: Gpu,
    /// Whose dispatch is running.
    dispatching: Option<ContextId>,
    /// Whose data the registers and the shared memory hold, unless that context has stopped.
    last_dispatcher: Option<ContextId>,
    copy_engine: CopyEngine,
    /// Whose transfer is running, and what it writes.
    transferring: Option<(ContextId, Range<u64>)>,
    /// The latest time that has been given out, and how often the clock has been spared since.
    latest: (u64, u32),
}

impl Machine {
    pub fn new(
        gpu: Gpu,
        bus: Arc<Bus>,
        registers: Arc<Registers>,
        copy_engine: CopyEngine,
    ) -> Self {
        Self {
            bus,
            registers,
            contexts: [const { None }; CONTEXTS],
            gpu,
            dispatching: None,
            last_dispatcher: None,
            copy_engine,
            transferring: None,
            latest: (0, 0),
        }
    }

    pub fn read_descriptor(&self, address: u64) -> Option<ContextDescriptor> {
        self.bus.find(address, size_of::<ContextDescriptor>())?.read_value(0)
    }

    pub fn add_context(&mut self, id: ContextId, descriptor: u64, page_table: u64) {
        let space = AddressSpace::new(self.bus.clone(), page_table);
        self.contexts[usize::from(id)] = Some(Context { space, descriptor });
    }

    pub fn remove_context(&mut self, id: ContextId) {
        self.invalidate(id);
        self.contexts[usize::from(id)] = None;
        self.last_dispatcher.take_if(|last| *last == id);
    }

    /// Frees what is worth keeping only while a context may come back.
    pub fn forget_context(&mut self, id: ContextId) {
        self.remove_context(id);
        self.gpu.forget(id);
    }

    /// Drops a context's cached translations, and with them every access in flight.
    pub fn invalidate(&mut self, id: ContextId) {
        if let Some(context) = &mut self.contexts[usize::from(id)] {
            self.copy_engine.drain();
            self.gpu.invalidate(id);
            context.space.flush();
        }
    }

    /// Whether the cores have been told to hang, and have a dispatch to hang in.
    pub fn is_stuck(&self) -> bool {
        self.dispatching.is_some() && self.registers.injections.has(Injection::HungEngine)
    }

    pub fn is_busy(&self) -> bool {
        self.dispatching.is_some() || self.transferring.is_some()
    }

    /// Whether it runs on a client's thread, which must neither translate nor start threads.
    pub fn set_borrowed(&mut self, is_borrowed: bool) {
        self.gpu.set_borrowed(is_borrowed);
    }

    fn end_transfer(&mut self) {
        if let Some((id, written)) = self.transferring.take() {
            self.gpu.note_write(id, written);
        }
        self.show_job(COPY, None);
    }

    /// Shows who has an engine now.
    fn show_job(&self, engine: usize, context: Option<ContextId>) {
        let register = &self.registers.jobs[engine];
        let serial =
            (register.load(Ordering::Relaxed) >> JOB_SERIAL_SHIFT) + u32::from(context.is_some());
        let holder = context.map_or(0, |context| JOB_RUNNING | u32::from(context));
        register.store(serial << JOB_SERIAL_SHIFT | holder, Ordering::Relaxed);
    }

    fn descriptor(&self, id: ContextId) -> Option<Span> {
        let address = self.contexts[usize::from(id)].as_ref()?.descriptor;
        self.bus.find(address, size_of::<ContextDescriptor>())
    }
}

/// The sequencer only names contexts that have been added, so the error is a formality.
fn space(
    contexts: &mut [Option<Context>],
    id: ContextId,
) -> Result<&mut AddressSpace, AccessError> {
    let context = contexts.get_mut(usize::from(id)).and_then(Option::as_mut);
    let missing = AccessError { kind: uapi::hw::FAULT_READ, address: 0 };
    context.map(|context| &mut context.space).ok_or(missing)
}

impl sequencer::Memory for Machine {
    fn read(&mut self, id: ContextId, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        space(&mut self.contexts, id)?.read(address, into)
    }

    fn write(&mut self, id: ContextId, address: u64, from: &[u8]) -> Result<(), AccessError> {
        self.gpu.note_write(id, address..address.saturating_add(from.len() as u64));
        space(&mut self.contexts, id)?.write(address, from)
    }

    fn load(&mut self, id: ContextId, address: u64) -> Result<u64, AccessError> {
        space(&mut self.contexts, id)?.access(address, Access::Read, Span::load)
    }

    fn store(&mut self, id: ContextId, address: u64, value: u64) -> Result<(), AccessError> {
        let value = self.registers.injections.garble(value);
        let store = |page: &Span, offset| page.store(offset, value);
        space(&mut self.contexts, id)?.access(address, Access::Control, store)
    }

    fn full_barrier(&mut self) {
        atomic::fence(Ordering::SeqCst);
    }
}

impl sequencer::Cores for Machine {
    const CAN_CHECK: bool = true;
    const CAN_TIME: bool = true;

    fn start_dispatch(&mut self, id: ContextId, launch: Launch) {
        if self.last_dispatcher.replace(id) != Some(id) {
            self.gpu.scrub();
        }
        self.gpu.start(id, launch);
        self.dispatching = Some(id);
        self.show_job(CORES, Some(id));
        // Only the holder of the machine writes it.
        let count = &self.registers.dispatches;
        count.store(
            count.load(Ordering::Relaxed).wrapping_add((!launch.resumes).into()),
            Ordering::Relaxed,
        );
    }

    fn poll_dispatch(&mut self) -> Poll<Result<DispatchStats, Fault>> {
        let Some(id) = self.dispatching else {
            return Poll::Ready(Ok(DispatchStats::default()));
        };
        if self.is_stuck() {
            return Poll::Pending;
        }
        self.gpu.shorten_slices(self.copy_engine.is_busy());
        let space = space(&mut self.contexts, id);
        let outcome = space
            .map_or_else(|error| Poll::Ready(Err(error.into())), |space| self.gpu.run_slice(space));
        if outcome.is_ready() {
            self.dispatching = None;
            self.show_job(CORES, None);
        }
        outcome
    }

    fn abort_dispatch(&mut self) -> Position {
        self.dispatching = None;
        self.show_job(CORES, None);
        self.registers.injections.remove(Injection::HungEngine);
        self.gpu.abort()
    }

    fn flush_code(&mut self) {
        self.gpu.expect_pause();
    }
}

impl sequencer::CopyEngine for Machine {
    fn start_transfer(&mut self, id: ContextId, transfer: Transfer) {
        if let Ok(space) = space(&mut self.contexts, id) {
            self.copy_engine.begin(space, transfer, self.dispatching.is_some());
        }
        self.transferring =
            Some((id, transfer.target..transfer.target.saturating_add(transfer.size)));
        self.show_job(COPY, Some(id));
    }

    fn poll_transfer(&mut self) -> Poll<Result<(), AccessError>> {
        let outcome = self.copy_engine.poll(self.dispatching.is_some());
        if outcome.is_ready() {
            self.end_transfer();
        }
        outcome
    }

    fn abort_transfer(&mut self) {
        self.copy_engine.drain();
        self.end_transfer();
    }
}

impl sequencer::Host for Machine {
    fn now(&mut self) -> u64 {
        let now = self.registers.now();
        self.latest = (now, 0);
        now
    }

    fn lately(&mut self) -> u64 {
        let (time, uses) = self.latest;
        self.latest = (time + 1, uses + 1);
        if uses < USES_OF_A_READING { time + 1 } else { self.now() }
    }

    fn record_fault(&mut self, id: ContextId, fault: &Fault) {
        const RECORD: usize = offset_of!(ContextDescriptor, fault);

        self.registers.faults.fetch_add((fault.kind != FAULT_NONE).into(), Ordering::Relaxed);
        if let Some(descriptor) = self.descriptor(id) {
            // The first word holds the kind, which makes the record valid. Clearing only that word
            // keeps a driver that is reading the old record from getting half of it.
            let words: [u64; size_of::<Fault>() / size_of::<u64>()] = zerocopy::transmute!(*fault);
            let written = if fault.kind == FAULT_NONE { 1 } else { words.len() };
            for (index, &word) in words[..written].iter().enumerate().rev() {
                descriptor.store(
                    RECORD + index * size_of::<u64>(),
                    self.registers.injections.garble(word),
                );
            }
        }
    }

    fn interrupt(&mut self, id: ContextId) {
        const EVENTS: usize = offset_of!(ContextDescriptor, events);

        if let Some(descriptor) = self.descriptor(id) {
            let events = descriptor.load(EVENTS).unwrap_or(0).wrapping_add(1);
            descriptor.store(EVENTS, self.registers.injections.garble(events));
        }
        self.registers.interrupt();
    }

    fn record_usage(&mut self, id: ContextId, engine_ns: [u64; 2]) {
        let fields = (offset_of!(ContextDescriptor, engine_ns)..).step_by(size_of::<u64>());
        if let Some(descriptor) = self.descriptor(id) {
            for (field, time) in fields.zip(engine_ns) {
                descriptor.store(field, self.registers.injections.garble(time));
            }
        }
    }
}
