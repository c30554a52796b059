//! The copy engine. Addresses are translated on the device's thread; the bytes move there too,
//! unless the cores need that thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use sequencer::{AccessError, Source, Transfer};
use uapi::hw::PAGE_SIZE;

use crate::Injection;
use crate::bus::Bus;
use crate::injection::Injections;
use crate::mmu::{Access, AddressSpace, Lease, pieces};
use crate::region::Span;

/// Below this size, waking the helper costs more than moving the bytes.
const HELPER_THRESHOLD: u64 = 64 << 10;
const PATTERN_BYTES: usize = size_of::<u64>();
const SLOW_PAGE: Duration = Duration::from_millis(4);

/// What both threads look at while they move bytes.
struct Supervisor {
    bus: Arc<Bus>,
    injections: Arc<Injections>,
    /// A command is waiting, and even a slow engine must not hold that up.
    hurry: AtomicBool,
}

impl Supervisor {
    fn before_page(&self, lease: Option<&Lease>) {
        if self.injections.has(Injection::SlowDma) && !self.hurry.load(Ordering::Relaxed) {
            std::thread::sleep(SLOW_PAGE);
        }
        if lease.is_some_and(Lease::has_ended) {
            self.bus.report_stray(format_args!(
                "by a transfer, after the device acknowledged an unmap"
            ));
        }
    }
}

/// A transfer as host memory, up to its first bad address.
#[derive(Default)]
struct Plan {
    /// Targets and their sources.
    copies: Vec<(Span, Span)>,
    /// Targets, and how far into the transfer each lies.
    fills: Vec<(Span, usize)>,
    pattern: u64,
    lease: Option<Lease>,
}

impl Plan {
    fn translate(
        &mut self,
        space: &mut AddressSpace,
        transfer: Transfer,
    ) -> Result<(), AccessError> {
        self.lease = Some(space.lease.clone());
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
    fn run(&mut self, supervisor: &Supervisor) {
        for (target, source) in self.copies.drain(..) {
            supervisor.before_page(self.lease.as_ref());
            target.copy_from(&source);
        }
        if !self.fills.is_empty() {
            let repeated = [self.pattern.to_le_bytes(); PAGE_SIZE as usize / PATTERN_BYTES + 1];
            for (target, offset) in self.fills.drain(..) {
                supervisor.before_page(self.lease.as_ref());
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
    supervisor: Arc<Supervisor>,
    to_helper: Sender<Plan>,
    from_helper: Receiver<Plan>,
}

impl CopyEngine {
    /// The helper thread ends once the engine is dropped.
    pub fn start(
        bus: Arc<Bus>,
        injections: Arc<Injections>,
    ) -> std::io::Result<(Self, JoinHandle<()>)> {
        let supervisor = Arc::new(Supervisor { bus, injections, hurry: AtomicBool::new(false) });
        let helpers = supervisor.clone();
        let (to_helper, plans) = channel::<Plan>();
        let (done, from_helper) = channel();
        let helper = std::thread::Builder::new().name("npu-copy".into()).spawn(move || {
            for mut plan in plans {
                plan.run(&helpers);
                let _ = done.send(plan);
            }
        })?;
        Ok((
            Self {
                plan: Some(Plan::default()),
                outcome: Ok(()),
                supervisor,
                to_helper,
                from_helper,
            },
            helper,
        ))
    }

    pub fn begin(&mut self, space: &mut AddressSpace, transfer: Transfer, cores_busy: bool) {
        self.wait();
        let mut plan = self.plan.take().unwrap_or_default();
        self.outcome = plan.translate(space, transfer);
        if (cores_busy && transfer.size >= HELPER_THRESHOLD) || self.is_slow() {
            match self.to_helper.send(plan) {
                Ok(()) => return,
                Err(refused) => plan = refused.0,
            }
        }
        plan.run(&self.supervisor);
        self.plan = Some(plan);
    }

    pub fn poll(&mut self, cores_busy: bool) -> Poll<Result<(), AccessError>> {
        if !cores_busy && !self.is_slow() {
            self.wait();
        } else if self.plan.is_none() {
            match self.from_helper.try_recv() {
                Err(TryRecvError::Empty) => return Poll::Pending,
                received => self.plan = Some(received.unwrap_or_default()),
            }
        }
        Poll::Ready(self.outcome)
    }

    fn is_slow(&self) -> bool {
        self.supervisor.injections.has(Injection::SlowDma)
    }

    /// Waits until no byte is moving.
    pub fn drain(&mut self) {
        if !self.supervisor.injections.has(Injection::EarlyAcknowledgement) {
            self.wait();
        }
    }

    fn wait(&mut self) {
        if self.plan.is_none() {
            self.supervisor.hurry.store(true, Ordering::Relaxed);
            self.plan = Some(self.from_helper.recv().unwrap_or_default());
            self.supervisor.hurry.store(false, Ordering::Relaxed);
        }
    }
}

impl Drop for CopyEngine {
    fn drop(&mut self) {
        self.wait();
    }
}
