//! What the sequencer drives, when it runs on the host.

use std::sync::atomic::{self, Ordering};
use std::task::Poll;
use std::time::Instant;

use muon::chip::{LANES, WARPS};
use muon::verdict::Record;

use sequencer::{AccessError, ContextId, DispatchStats, Launch, Position, Transfer};
use uapi::hw::{FAULT_HUNG, FAULT_MISALIGNED, FAULT_NO_CORE, FAULT_VERDICT, Fault};

use super::cores::{Cores, Unresponsive};
use super::memory::{Access, Memory};
use crate::memory::View;

/// As-built cores do not tell where they stand.
const UNKNOWN_POSITION: Position =
    Position { pc: 0, core: FAULT_NO_CORE, warp: 0, lane: 0, registers: [0; 4] };

pub struct Machine {
    pub memory: Memory,
    pub cores: Cores,
    pub fault: Fault,
    /// A fence that somebody awaits may have changed.
    pub needs_rescan: bool,
    /// When a queue last got anywhere.
    pub progressed_at: Instant,
    started: Result<(), Unresponsive>,
    transferred: Result<(), AccessError>,
}

impl Machine {
    pub fn new(memory: Memory, cores: Cores) -> Self {
        Self {
            memory,
            cores,
            fault: Fault::default(),
            needs_rescan: false,
            progressed_at: Instant::now(),
            started: Ok(()),

            transferred: Ok(()),
        }
    }

    fn failure(&self) -> Option<Fault> {
        let Record { verdict, pc, hart, registers } =
            self.cores.verdicts().find(|it| it.verdict != 0)?;
        let [core, warp, lane] =
            [hart as usize / LANES / WARPS, hart as usize / LANES % WARPS, hart as usize % LANES]
                .map(|it| it as u16);
        Some(Position { pc, core, warp, lane, registers }.fault(FAULT_VERDICT, verdict.into()))
    }

    fn word<T>(
        &self,
        address: u64,
        access: Access,
        run: impl FnOnce(&View, usize) -> Option<T>,
    ) -> Result<T, AccessError> {
        let (view, range) = self.memory.find(address, size_of::<u64>(), access)?;
        run(view, range.start).ok_or(AccessError { kind: FAULT_MISALIGNED, address })
    }
}

impl sequencer::Memory for Machine {
    fn read(&mut self, _: ContextId, address: u64, into: &mut [u8]) -> Result<(), AccessError> {
        self.memory.read(address, into)
    }

    fn write(&mut self, _: ContextId, address: u64, from: &[u8]) -> Result<(), AccessError> {
        self.memory.write(address, from)
    }

    fn load(&mut self, _: ContextId, address: u64) -> Result<u64, AccessError> {
        let value = self.word(address, Access::Read, View::load);
        atomic::fence(Ordering::Acquire);
        value
    }

    fn store(&mut self, _: ContextId, address: u64, value: u64) -> Result<(), AccessError> {
        self.progressed_at = Instant::now();
        atomic::fence(Ordering::Release);
        self.word(address, Access::Control, |view, offset| view.store(offset, value))
    }

    fn full_barrier(&mut self) {
        atomic::fence(Ordering::SeqCst);
    }
}

impl sequencer::Cores for Machine {
    const HAS_STATS: bool = false;

    fn start_dispatch(&mut self, _: ContextId, launch: Launch) {
        self.cores.forget_verdicts();
        self.started = self.cores.start(launch);
        self.progressed_at = Instant::now();
    }

    fn poll_dispatch(&mut self) -> Poll<Result<DispatchStats, Fault>> {
        let polled =
            if self.started.is_ok() { self.cores.poll() } else { Poll::Ready(self.started) };
        match polled {
            Poll::Ready(Ok(())) => {
                let passes = self.cores.verdicts().count() as u64;
                Poll::Ready(
                    self.failure().map_or(Ok(DispatchStats { passes, ..Default::default() }), Err),
                )
            }
            Poll::Ready(Err(Unresponsive)) => {
                Poll::Ready(Err(UNKNOWN_POSITION.fault(FAULT_HUNG, 0)))
            }
            // The other warps may be waiting for one that has failed.
            Poll::Pending if self.failure().is_some() => {
                let unknown = self.abort_dispatch().fault(FAULT_HUNG, 0);
                Poll::Ready(Err(self.failure().unwrap_or(unknown)))
            }
            Poll::Pending => Poll::Pending,
        }
    }

    fn abort_dispatch(&mut self) -> Position {
        if self.cores.abort().is_err() {
            log::error!("the cores do not answer after an abort");
        }
        UNKNOWN_POSITION
    }

    fn flush_code(&mut self) {
        self.cores.flush_code();
    }
}

impl sequencer::CopyEngine for Machine {
    fn start_transfer(&mut self, _: ContextId, transfer: Transfer) {
        self.transferred = self.memory.transfer(transfer);
        self.progressed_at = Instant::now();
    }

    fn poll_transfer(&mut self) -> Poll<Result<(), AccessError>> {
        Poll::Ready(self.transferred)
    }

    fn abort_transfer(&mut self) {}
}

impl sequencer::Host for Machine {
    fn now(&mut self) -> u64 {
        crate::clock::now()
    }

    fn record_fault(&mut self, _: ContextId, fault: &Fault) {
        self.fault = *fault;
    }

    fn interrupt(&mut self, _: ContextId) {
        self.needs_rescan = true;
    }
}
