//! Any memory, rings and commands for the command processor, on hardware that checks its contract.

#![no_main]
#![forbid(unsafe_code)]

use std::mem::offset_of;
use std::task::Poll;
use std::time::Duration;

use arbitrary::Arbitrary;
use sequencer::*;
use uapi::hw::{self, ContextDescriptor, Fault, Fence, Ring, RingDescriptor};
use uapi::init;
use uapi::packet::*;
use zerocopy::IntoBytes;

const CONTEXTS: usize = 2;
const QUEUES: u8 = 2;
const MEMORY_BYTES: usize = 0x2000;
const ENTRIES: u32 = hw::MIN_RING_ENTRIES;
/// Where fences and tables usually are. The rings come before.
const DATA: u64 = 0x1000;
/// The packets that a well-formed call runs.
const RECORDED: u64 = 0x1800;
const RECORDED_PACKETS: u8 = 4;
/// No larger ring fits the memory.
const MAX_PACKETS: usize = MEMORY_BYTES / PACKET_SIZE as usize;
/// For one call: each queue may go through a ring's worth of packets, at a few accesses each.
const MAX_ACCESSES: usize = CONTEXTS * QUEUES as usize * MAX_PACKETS * 16;
const LINGER: Duration = Duration::from_micros(200);

libfuzzer_sys::fuzz_target!(|actions: Vec<(bool, Action)>| {
    let mut bench = Bench { sequencer: Sequencer::new(LINGER), hw: Checked::default() };
    for at in 0..RECORDED_PACKETS {
        bench
            .act(0, Action::Record { at, packet: Draft::Dispatch { argument: Word::Slot(at, 0) } });
    }
    bench.start_all();
    for (context, action) in actions {
        bench.hw.accesses = 0;
        bench.act(context.into(), action);
    }
});

/// Mostly a number that means something, since raw ones would seldom get past the first check.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Small(u8),
    Data(u8),
    Near(u16),
    Slot(u8, u8),
    Chunks(u8),
    Failed(u8),
    Huge(u8),
    Any(u64),
}

impl Word {
    fn value(self) -> u64 {
        match self {
            Self::Small(value) => value.into(),
            Self::Data(index) => DATA + u64::from(index % 4) * PACKET_SIZE,
            Self::Near(address) => u64::from(address) % (MEMORY_BYTES as u64 + PACKET_SIZE),
            Self::Slot(slot, offset) => slot_address((slot % 8).into(), offset.into()),
            Self::Chunks(halves) => u64::from(halves % 8) * TRANSFER_CHUNK / 2,
            Self::Failed(code) => hw::FENCE_FAILED + u64::from(code),
            Self::Huge(below) => u64::MAX - u64::from(below),
            Self::Any(value) => value,
        }
    }
}

/// A packet. The first kinds are well formed, so that longer stories can happen.
#[derive(Arbitrary, Debug)]
enum Draft {
    Wait { fence: u8, value: u8 },
    Signal { fence: u8, value: u8 },
    Call { count: u8, bindings: u8 },
    Copy { target: Word, source: Word, size: Word },
    Dispatch { argument: Word },
    Launch { argument: u8, fence: u8, value: u8 },
    Any { opcode: u8, count: Option<Word>, fields: Vec<Word> },
}

impl Draft {
    fn packet(self, flags: u16) -> Packet {
        use Word::{Data, Small};
        let (opcode, count, fields) = match self {
            Self::Wait { fence, value } => (OP_WAIT, 0, vec![Data(fence), Small(value)]),
            Self::Signal { fence, value } => (OP_SIGNAL, 0, vec![Data(fence), Small(value)]),
            Self::Call { count, bindings } => {
                (OP_CALL, count.into(), vec![Word::Any(RECORDED), Data(bindings), Small(4)])
            }
            Self::Copy { target, source, size } => (OP_COPY, 0, vec![target, source, size]),
            Self::Dispatch { argument } => (OP_DISPATCH, 0, vec![Small(0), argument]),
            Self::Launch { argument, fence, value } => {
                let [argument, fence] =
                    [argument, fence].map(|it| Word::Any(Data(it).value() << 32));
                (OP_LAUNCH, 0, vec![argument, fence, Small(value)])
            }
            Self::Any { opcode, count, fields } => {
                (u16::from(opcode % 16), count.map_or(0, Word::value) as u32, fields)
            }
        };
        let mut packet = init!(Packet { header: init!(Header { opcode, flags, count }) });
        packet.body.iter_mut().zip(fields).for_each(|(field, word)| *field = word.value());
        packet
    }
}

#[derive(Arbitrary, Debug)]
enum Action {
    Submit {
        queue: bool,
        ends: bool,
        packet: Draft,
    },
    Record {
        at: u8,
        packet: Draft,
    },
    Store {
        at: Word,
        value: Word,
    },
    StoreInRing {
        queue: bool,
        field: u8,
        value: Word,
    },
    /// The host raises a fence just before the device's next barrier.
    SignalLate {
        fence: u8,
        value: Word,
    },
    /// Memory from here on is gone, or back.
    Unmap {
        from: Word,
    },
    Doorbell {
        queue: u8,
    },
    Step {
        microseconds: u16,
    },
    /// What the engines say from now on.
    Engines(Progress),
    StartContext {
        watchdog_ms: u8,
    },
    StopContext,
    RestartContext,
    AbortContext,
    StartQueue {
        queue: bool,
        elsewhere: Option<(Word, Word)>,
    },
    StopQueue {
        queue: bool,
    },
    Drain,
    PowerOff {
        only_if_idle: bool,
    },
}

#[derive(Arbitrary, Clone, Copy, Debug, Default)]
enum Progress {
    #[default]
    Done,
    Pending,
    Fault,
}

fn ring(queue: u8) -> u64 {
    u64::from(queue) * DATA / u64::from(QUEUES)
}

struct Bench {
    sequencer: Sequencer,
    hw: Checked,
}

impl Bench {
    fn start_all(&mut self) {
        for id in 0..CONTEXTS as ContextId {
            self.act(id, Action::StartContext { watchdog_ms: 10 });
            for queue in [false, true] {
                self.act(id, Action::StartQueue { queue, elsewhere: None });
            }
        }
    }

    fn act(&mut self, id: ContextId, action: Action) {
        let Self { sequencer, hw } = self;
        let context = &mut hw.contexts[usize::from(id)];
        let was_running = context.is_running;
        match action {
            Action::Submit { queue, ends, packet } => {
                let packet = packet.packet(if ends { PACKET_END } else { 0 });
                let ring = ring(queue.into());
                let at = ring + offset_of!(Ring, tail) as u64;
                let tail =
                    u64::from_le_bytes(*context.memory[at as usize..].first_chunk().unwrap());
                context.put(ring + hw::packet_offset(tail, ENTRIES), packet.as_bytes());
                context.put(at, tail.wrapping_add(1).as_bytes());
                sequencer.doorbell(hw, id, queue.into());
            }
            Action::Record { at, packet } => context.put(
                RECORDED + u64::from(at % RECORDED_PACKETS) * PACKET_SIZE,
                packet.packet(0).as_bytes(),
            ),
            Action::Store { at, value } => context.put(at.value(), value.value().as_bytes()),
            Action::StoreInRing { queue, field, value } => {
                let at = ring(queue.into()) + u64::from(field % 32) * size_of::<u64>() as u64;
                context.put(at, value.value().as_bytes());
            }
            Action::SignalLate { fence, value } => {
                let at = Word::Data(fence).value() + offset_of!(Fence, host) as u64;
                context.late_store = Some((at, value.value()));
            }
            Action::Unmap { from } => context.mapped = MEMORY_BYTES.min(from.value() as usize),
            Action::Doorbell { queue } => sequencer.doorbell(hw, id, queue),
            Action::Step { microseconds } => {
                hw.time += u64::from(microseconds) * 1000;
                if sequencer.step(hw) == Activity::Asleep {
                    self.check_asleep();
                }
            }
            Action::Engines(progress) => hw.progress = progress,
            Action::StartContext { watchdog_ms } => {
                context.is_running = true;
                let (watchdog_ms, fault) = (watchdog_ms.into(), context.fault);
                let descriptor = init!(ContextDescriptor { watchdog_ms, fault });
                assert_eq!(sequencer.start_context(id, &descriptor).is_err(), was_running);
            }
            Action::StopContext => {
                (context.is_running, context.queues) = (false, Default::default());
                sequencer.stop_context(hw, id);
                assert!(!hw.has_engine(id), "a stopped context keeps an engine");
            }
            Action::RestartContext => {
                assert_eq!(sequencer.restart_context(hw, id).is_ok(), was_running);
                assert!(!(was_running && hw.has_faulted(id)), "a restart leaves the fault");
            }
            Action::AbortContext => {
                let must_fault = hw.has_engine(id) || hw.has_faulted(id);
                sequencer.abort_context(hw, id);
                assert_eq!((hw.has_faulted(id), hw.has_engine(id)), (must_fault, false));
            }
            Action::StartQueue { queue, elsewhere } => {
                let index = usize::from(queue);
                let may_start = was_running && !context.queues[index];
                let (address, entries) = elsewhere
                    .map_or((ring(queue.into()), ENTRIES), |(at, n)| {
                        (at.value(), n.value() as u32)
                    });
                let ring = init!(RingDescriptor { address, entries });
                if sequencer.start_queue(hw, id, queue.into(), ring).is_ok() {
                    assert!(may_start && hw::is_ring_size(entries));
                    hw.contexts[usize::from(id)].queues[index] = true;
                }
            }
            Action::StopQueue { queue } => {
                let existed = std::mem::take(&mut context.queues[usize::from(queue)]);
                assert_eq!(sequencer.stop_queue(hw, id, queue.into()).is_ok(), existed);
            }
            Action::Drain => {
                let jobs = hw.jobs;
                assert!(sequencer.drain(hw).is_pending() || hw.cores.is_none());
                assert_eq!(hw.jobs, jobs, "a drain starts work");
            }
            Action::PowerOff { only_if_idle } => self.power_cycle(only_if_idle),
        }
    }

    fn check_asleep(&mut self) {
        assert_eq!((self.hw.cores, self.hw.copy_engine), (None, None), "asleep with work running");
        self.hw.accesses = 0;
        assert_eq!(self.sequencer.step(&mut self.hw), Activity::Asleep);
        assert_eq!(self.hw.accesses, 0, "it said that it sleeps, but a queue is awake");
    }

    fn power_cycle(&mut self, only_if_idle: bool) {
        if only_if_idle {
            if !self.sequencer.is_idle(&mut self.hw) {
                return;
            }
            self.check_asleep();
        }
        let (loses_a_dispatch, faults) = (self.hw.cores, self.hw.faults());
        self.sequencer.power_off(&mut self.hw);
        for id in 0..CONTEXTS as ContextId {
            let must_fault = faults[usize::from(id)] || loses_a_dispatch == Some(id);
            assert_eq!(self.hw.has_faulted(id), must_fault);
            let context = &mut self.hw.contexts[usize::from(id)];
            (context.is_running, context.queues) = (false, Default::default());
        }
        self.check_asleep();
        self.start_all();
    }
}

struct Context {
    memory: Vec<u8>,
    mapped: usize,
    is_running: bool,
    queues: [bool; QUEUES as usize],
    fault: Fault,
    late_store: Option<(u64, u64)>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            memory: vec![0; MEMORY_BYTES],
            mapped: MEMORY_BYTES,
            is_running: false,
            queues: Default::default(),
            fault: Fault::default(),
            late_store: None,
        }
    }
}

impl Context {
    /// A write by the host.
    fn put(&mut self, address: u64, bytes: &[u8]) {
        let target = self.memory.iter_mut().skip(address as usize);
        target.zip(bytes).for_each(|(target, byte)| *target = *byte);
    }
}

#[derive(Default)]
struct Checked {
    contexts: [Context; CONTEXTS],
    /// Who has each engine.
    cores: Option<ContextId>,
    copy_engine: Option<ContextId>,
    progress: Progress,
    jobs: usize,
    accesses: usize,
    time: u64,
}

impl Checked {
    fn running(&mut self, id: ContextId) -> &mut Context {
        let context = &mut self.contexts[usize::from(id)];
        assert!(context.is_running, "context {id} is stopped");
        context
    }

    fn has_engine(&self, id: ContextId) -> bool {
        [self.cores, self.copy_engine].contains(&Some(id))
    }

    fn faults(&self) -> [bool; CONTEXTS] {
        self.contexts.each_ref().map(|context| context.fault.kind != hw::FAULT_NONE)
    }

    fn has_faulted(&self, id: ContextId) -> bool {
        self.faults()[usize::from(id)]
    }

    fn bytes(
        &mut self,
        id: ContextId,
        address: u64,
        size: usize,
    ) -> Result<&mut [u8], AccessError> {
        self.accesses += 1;
        assert!(self.accesses <= MAX_ACCESSES, "one call does unbounded work");
        let Context { memory, mapped, .. } = self.running(id);
        let bytes = memory[..*mapped].get_mut(address as usize..);
        let bytes = bytes.and_then(|rest| rest.get_mut(..size));
        bytes.ok_or(AccessError { kind: hw::FAULT_READ, address })
    }

    fn start_job(&mut self, id: ContextId) {
        assert_eq!(self.running(id).fault.kind, hw::FAULT_NONE, "a faulted context starts work");
        self.jobs += 1;
    }
}

impl Progress {
    fn poll(self, engine: &mut Option<ContextId>) -> Poll<Result<(), AccessError>> {
        assert!(engine.is_some(), "an idle engine is polled");
        let outcome = match self {
            Self::Pending => return Poll::Pending,
            Self::Done => Ok(()),
            Self::Fault => Err(AccessError { kind: hw::FAULT_WRITE, address: 0 }),
        };
        *engine = None;
        Poll::Ready(outcome)
    }
}

impl Memory for Checked {
    fn read(&mut self, id: ContextId, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        self.bytes(id, address, into.len()).map(|bytes| into.copy_from_slice(bytes))
    }

    fn write(&mut self, id: ContextId, address: u64, from: &[u8]) -> Result<(), AccessError> {
        assert!(!self.has_faulted(id), "a faulted context runs a packet");
        self.bytes(id, address, from.len()).map(|bytes| bytes.copy_from_slice(from))
    }

    fn load(&mut self, id: ContextId, address: u64) -> Result<u64, AccessError> {
        assert!(address.is_multiple_of(8));
        let mut word = 0_u64;
        self.read(id, address, word.as_mut_bytes()).map(|()| word)
    }

    fn store(&mut self, id: ContextId, address: u64, value: u64) -> Result<(), AccessError> {
        assert!(address.is_multiple_of(8));
        self.bytes(id, address, 8).map(|bytes| bytes.copy_from_slice(value.as_bytes()))
    }

    fn full_barrier(&mut self) {
        for context in &mut self.contexts {
            if let Some((at, value)) = context.late_store.take() {
                context.put(at, value.as_bytes());
            }
        }
    }
}

impl Cores for Checked {
    fn start_dispatch(&mut self, id: ContextId, _: Launch) {
        self.start_job(id);
        assert_eq!(self.cores.replace(id), None, "the cores are busy");
    }

    fn poll_dispatch(&mut self) -> Poll<Result<DispatchStats, Fault>> {
        let stats = DispatchStats {
            warp_instructions: u64::MAX,
            lane_instructions: 1,
            passes: 1,
            ..DispatchStats::default()
        };
        self.progress.poll(&mut self.cores).map_ok(|()| stats).map_err(Fault::from)
    }

    fn abort_dispatch(&mut self) -> Position {
        self.cores = None;
        Position::default()
    }
}

impl CopyEngine for Checked {
    fn start_transfer(&mut self, id: ContextId, Transfer { target, source, size }: Transfer) {
        self.start_job(id);
        assert_eq!(self.copy_engine.replace(id), None, "the copy engine is busy");
        assert!(size <= TRANSFER_CHUNK);
        if let (Source::Address(source), ..hw::ADDRESS_SPACE_SIZE) = (source, target) {
            assert!(source.abs_diff(target) >= size, "the ranges overlap");
        }
    }

    fn poll_transfer(&mut self) -> Poll<Result<(), AccessError>> {
        self.progress.poll(&mut self.copy_engine)
    }

    fn abort_transfer(&mut self) {
        self.copy_engine = None;
    }
}

impl Host for Checked {
    fn now(&mut self) -> u64 {
        self.time
    }

    fn record_fault(&mut self, id: ContextId, fault: &Fault) {
        assert!(!self.has_engine(id), "a fault is recorded while its work still runs");
        let old = std::mem::replace(&mut self.running(id).fault, *fault);
        if fault.kind != hw::FAULT_NONE {
            assert_eq!((old.kind, old.serial + 1), (hw::FAULT_NONE, fault.serial));
        }
    }

    fn interrupt(&mut self, id: ContextId) {
        self.running(id);
    }
}
