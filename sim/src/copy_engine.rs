//! The copy engine. Addresses are translated on the device's thread; the bytes move there too,
//! unless the cores need that thread.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::task::Poll;
use std::thread::JoinHandle;

use sequencer::{AccessError, Source, Transfer};
use uapi::hw::PAGE_SIZE;

use crate::mmu::{Access, AddressSpace, pieces};
use crate::region::Span;

/// Below this size, waking the helper costs more than moving the bytes.
const HELPER_THRESHOLD: u64 = 64 << 10;
const PATTERN_BYTES: usize = size_of::<u64>();

/// A transfer as host memory, up to its first bad address.
#[derive(Default)]
struct Plan {
    /// Targets and their sources.
    copies: Vec<(Span, Span)>,
    /// Targets, and how far into the transfer each lies.
    fills: Vec<(Span, usize)>,
    pattern: u64,
}

impl Plan {
    fn translate(
        &mut self,
        space: &mut AddressSpace,
        transfer: Transfer,
    ) -> Result<(), AccessError> {
        for (target, range) in pieces(transfer.target, transfer.size as usize) {
            match transfer.source {
                Source::Pattern(pattern) => {
                    self.pattern = pattern;
                    self.fills.push((space.span(target, range.len(), Access::Write)?, range.start));
                }
                Source::Address(start) => {
                    let start = start.saturating_add(range.start as u64);
                    for (source, part) in pieces(start, range.len()) {
                        let source = space.span(source, part.len(), Access::Read)?;
                        let target = target.saturating_add(part.start as u64);
                        self.copies.push((space.span(target, part.len(), Access::Write)?, source));
                    }
                }
            }
        }
        Ok(())
    }

    /// Moves the bytes, and empties the plan for its next use.
    fn run(&mut self) {
        for (target, source) in self.copies.drain(..) {
            target.copy_from(&source);
        }
        if !self.fills.is_empty() {
            let repeated = [self.pattern.to_le_bytes(); PAGE_SIZE as usize / PATTERN_BYTES + 1];
            for (target, offset) in self.fills.drain(..) {
                target
                    .write(0, &repeated.as_flattened()[offset % PATTERN_BYTES..][..target.size()]);
            }
        }
    }
}

pub struct CopyEngine {
    /// `None` while the helper has it.
    plan: Option<Plan>,
    outcome: Result<(), AccessError>,
    to_helper: Sender<Plan>,
    from_helper: Receiver<Plan>,
}

impl CopyEngine {
    /// The helper thread ends once the engine is dropped.
    pub fn start() -> std::io::Result<(Self, JoinHandle<()>)> {
        let (to_helper, plans) = channel::<Plan>();
        let (done, from_helper) = channel();
        let helper = std::thread::Builder::new().name("npu-copy".into()).spawn(move || {
            for mut plan in plans {
                plan.run();
                let _ = done.send(plan);
            }
        })?;
        Ok((Self { plan: Some(Plan::default()), outcome: Ok(()), to_helper, from_helper }, helper))
    }

    pub fn begin(&mut self, space: &mut AddressSpace, transfer: Transfer, cores_busy: bool) {
        let mut plan = self.plan.take().unwrap_or_default();
        self.outcome = plan.translate(space, transfer);
        if cores_busy && transfer.size >= HELPER_THRESHOLD {
            match self.to_helper.send(plan) {
                Ok(()) => return,
                Err(refused) => plan = refused.0,
            }
        }
        plan.run();
        self.plan = Some(plan);
    }

    pub fn poll(&mut self, cores_busy: bool) -> Poll<Result<(), AccessError>> {
        if !cores_busy {
            self.drain();
        } else if self.plan.is_none() {
            match self.from_helper.try_recv() {
                Err(TryRecvError::Empty) => return Poll::Pending,
                received => self.plan = Some(received.unwrap_or_default()),
            }
        }
        Poll::Ready(self.outcome)
    }

    /// Waits until no byte is moving.
    pub fn drain(&mut self) {
        self.plan.get_or_insert_with(|| self.from_helper.recv().unwrap_or_default());
    }
}

impl Drop for CopyEngine {
    fn drop(&mut self) {
        self.drain();
    }
}
