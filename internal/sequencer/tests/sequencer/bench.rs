//! A sequencer on scripted hardware, whose clock moves only when a test says so.

use std::mem::offset_of;
use std::task::Poll;
use std::time::Duration;

use npu_sequencer::*;
use uapi::hw::{self, ContextDescriptor, Fault, Ring, RingDescriptor};
use uapi::init;
use uapi::packet::*;
use zerocopy::{IntoBytes, transmute};

pub const MEMORY: u64 = 0x1_0000;
pub const ENTRIES: u32 = 64;
pub const FENCE: u64 = 0x8000;
pub const DATA: u64 = 0x9000;
pub const LINGER_NS: u64 = 1000;
pub const WATCHDOG_MS: u32 = 50;
pub const MS: u64 = 1_000_000;

/// A dispatch pauses when it finds `PAUSING` at `CODE`, and goes on if it is started at `RESUME`.
pub const CODE: u64 = 0xa000;
pub const PAUSING: u64 = 0xbad;
pub const RESUME: u32 = 0x40;
pub const RECORD: u64 = 0xb000;

/// What changes from one of its pauses to the next.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Advance {
    #[default]
    Workgroups,
    Registers,
    Nothing,
}

pub fn ring(queue: u8) -> u64 {
    u64::from(queue) * 0x2000
}

#[derive(Default)]
pub struct Scripted {
    pub memory: [Vec<u8>; 2],
    pub time: u64,
    pub faults: [Fault; 2],
    pub interrupts: Vec<ContextId>,
    pub launches: Vec<(ContextId, Launch)>,
    pub transfers: Vec<(ContextId, Transfer)>,
    /// A dispatch takes as many polls, of a millisecond each, as its argument says.
    polls_left: u32,
    /// The same for the one that has paused.
    paused_polls: u32,
    pub advance: Advance,
    /// Words that the host writes into context 0 just before the next barrier.
    pub racing_writes: Vec<(u64, u64)>,
}

impl Scripted {
    fn bytes(
        &mut self,
        context: ContextId,
        address: u64,
        size: usize,
        kind: u32,
    ) -> Result<&mut [u8], AccessError> {
        let memory = self.memory[usize::from(context)].get_mut(address as usize..);
        memory.and_then(|rest| rest.get_mut(..size)).ok_or(AccessError { kind, address })
    }
}

impl Memory for Scripted {
    fn read(
        &mut self,
        context: ContextId,
        address: u64,
        into: &mut [u8],
    ) -> Result<(), AccessError> {
        into.copy_from_slice(self.bytes(context, address, into.len(), hw::FAULT_READ)?);
        Ok(())
    }

    fn write(&mut self, context: ContextId, address: u64, from: &[u8]) -> Result<(), AccessError> {
        self.bytes(context, address, from.len(), hw::FAULT_WRITE)?.copy_from_slice(from);
        Ok(())
    }

    fn load(&mut self, context: ContextId, address: u64) -> Result<u64, AccessError> {
        assert!(address.is_multiple_of(8));
        let mut word = 0_u64;
        self.read(context, address, word.as_mut_bytes()).map(|()| word)
    }

    fn store(&mut self, context: ContextId, address: u64, value: u64) -> Result<(), AccessError> {
        assert!(address.is_multiple_of(8));
        self.write(context, address, value.as_bytes())
    }

    fn full_barrier(&mut self) {
        for (address, value) in std::mem::take(&mut self.racing_writes) {
            self.store(0, address, value).unwrap();
        }
    }
}

impl Cores for Scripted {
    fn start_dispatch(&mut self, context: ContextId, launch: Launch) {
        assert_eq!(self.polls_left, 0, "the cores are busy");
        assert_eq!(launch.resumes, launch.entry == RESUME);
        self.polls_left = if launch.resumes { self.paused_polls } else { launch.argument.max(1) };
        if launch.resumes {
            self.write(context, RECORD, &[0; 4]).unwrap();
        }
        self.launches.push((context, launch));
    }

    fn poll_dispatch(&mut self) -> Poll<Result<DispatchStats, Fault>> {
        self.time += MS;
        self.polls_left -= 1;
        let (context, _) = *self.launches.last().unwrap();
        if self.polls_left != 0 && self.load(context, CODE) == Ok(PAUSING) {
            self.paused_polls = std::mem::take(&mut self.polls_left);
            let mut record = init!(WarpRecord { resume: 8 });
            match self.advance {
                Advance::Workgroups => record.workgroup[2] = self.paused_polls,
                Advance::Registers => record.registers[31] = self.paused_polls,
                Advance::Nothing => {}
            }
            self.write(context, RECORD, record.as_bytes()).unwrap();
        }
        if self.polls_left == 0 { Poll::Ready(Ok(DispatchStats::default())) } else { Poll::Pending }
    }

    fn abort_dispatch(&mut self) -> Position {
        assert_ne!(std::mem::take(&mut self.polls_left), 0, "the cores are idle");
        Position { pc: 0x1234, core: 1, warp: 2, ..Position::default() }
    }
}

impl CopyEngine for Scripted {
    fn start_transfer(&mut self, context: ContextId, transfer: Transfer) {
        self.transfers.push((context, transfer));
    }

    fn poll_transfer(&mut self) -> Poll<Result<(), AccessError>> {
        self.time += 10;
        Poll::Ready(Ok(()))
    }

    fn abort_transfer(&mut self) {}
}

impl Host for Scripted {
    fn now(&mut self) -> u64 {
        self.time
    }

    fn record_fault(&mut self, context: ContextId, fault: &Fault) {
        self.faults[usize::from(context)] = *fault;
    }

    fn interrupt(&mut self, context: ContextId) {
        self.interrupts.push(context);
    }
}

/// Two contexts with two queues each.
pub struct Bench {
    pub sequencer: Sequencer,
    pub hw: Scripted,
}

impl Bench {
    pub fn new() -> Self {
        let memory = [(); 2].map(|()| vec![0; MEMORY as usize]);
        let sequencer = Sequencer::new(Duration::from_nanos(LINGER_NS));
        let mut bench = Self { sequencer, hw: Scripted { memory, ..Scripted::default() } };
        bench.start();
        bench
    }

    /// Starts them all, from what is in memory.
    pub fn start(&mut self) {
        for (context, fault) in (0..).zip(self.hw.faults) {
            let descriptor = init!(ContextDescriptor { watchdog_ms: WATCHDOG_MS, fault });
            self.sequencer.start_context(context, &descriptor).unwrap();
            for queue in 0..2 {
                let descriptor = init!(RingDescriptor { address: ring(queue), entries: ENTRIES });
                self.sequencer.start_queue(&mut self.hw, context, queue, descriptor).unwrap();
            }
        }
    }

    pub fn word(&mut self, context: ContextId, address: u64) -> u64 {
        self.hw.load(context, address).unwrap()
    }

    /// Puts one submission into a ring, with no doorbell.
    pub fn enqueue(&mut self, context: ContextId, queue: u8, packets: &[Packet]) {
        let tail_address = ring(queue) + offset_of!(Ring, tail) as u64;
        let mut tail = self.word(context, tail_address);
        for (index, mut packet) in packets.iter().copied().enumerate() {
            packet.header.flags |= if index + 1 == packets.len() { PACKET_END } else { 0 };
            let address = ring(queue) + hw::packet_offset(tail, ENTRIES);
            self.hw.write(context, address, packet.as_bytes()).unwrap();
            tail = tail.wrapping_add(1);
        }
        self.hw.store(context, tail_address, tail).unwrap();
    }

    pub fn submit(&mut self, context: ContextId, queue: u8, packets: &[Packet]) {
        self.enqueue(context, queue, packets);
        self.sequencer.doorbell(&mut self.hw, context, queue);
    }

    pub fn step(&mut self) -> Activity {
        self.sequencer.step(&mut self.hw)
    }

    /// Steps until every queue sleeps.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            match self.step() {
                Activity::Asleep => return,
                Activity::Polling => self.hw.time += LINGER_NS,
                Activity::Working => {}
            }
        }
        panic!("the sequencer does not settle");
    }
}

fn fence_packet(opcode: u16, fence: u64, value: u64) -> Packet {
    transmute!(init!(FencePacket { header: Header::new(opcode, 0), fence, value }))
}

pub fn signal(fence: u64, value: u64) -> Packet {
    fence_packet(OP_SIGNAL, fence, value)
}

pub fn wait(fence: u64, value: u64) -> Packet {
    fence_packet(OP_WAIT, fence, value)
}

pub fn dispatch(milliseconds: u64) -> Packet {
    transmute!(init!(DispatchPacket {
        header: Header::new(OP_DISPATCH, 0),
        argument: milliseconds
    }))
}

pub fn copy(target: u64, source: u64, size: u64) -> Packet {
    transmute!(init!(CopyPacket { header: Header::new(OP_COPY, 0), target, source, size }))
}

pub fn write_address(target: u64, address: u64) -> Packet {
    let (header, addresses) = (Header::new(OP_WRITE_ADDRESSES, 1), [address, 0, 0, 0, 0, 0]);
    transmute!(init!(WriteAddressesPacket { header, target, addresses }))
}

pub fn call(packets: u64, count: u32, bindings: u64, binding_count: u64) -> Packet {
    let header = Header::new(OP_CALL, count);
    transmute!(init!(CallPacket { header, packets, bindings, binding_count }))
}
