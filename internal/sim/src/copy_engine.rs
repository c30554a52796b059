//! The copy engine. Addresses are translated on the device's thread; the bytes move there too,
//! unless the cores need that thread.

use std::ops::Range;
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
use crate::mmu::{Access, AddressSpace, Lease};
use crate::region::Span;

/// Below this size, waking the worker costs more than moving the bytes.
const WORKER_THRESHOLD: u64 = 64 << 10;
/// The C library bypasses the caches for a long transfer, but here it sees only short pieces of one.
const STREAMING_THRESHOLD: u64 = 4 << 20;
const PATTERN_BYTES: usize = size_of::<u64>();
const SLOW_PAGE: Duration = Duration::from_millis(4);

/// What both threads read while they move bytes.
struct Shared {
    bus: Arc<Bus>,
    injections: Arc<Injections>,
    /// A command is waiting, and even a slow engine must not hold that up.
    skips_delay: AtomicBool,
}

impl Shared {
    fn before_piece(&self, lease: Option<&Lease>) {
        if self.injections.has(Injection::SlowDma) && !self.skips_delay.load(Ordering::Relaxed) {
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
    /// Targets, and their patterns.
    fills: Vec<(Span, u64)>,
    lease: Option<Lease>,
    /// What the transfers up to this one have written with no gap.
    contiguous: Range<u64>,
}

impl Plan {
    fn translate(
        &mut self,
        space: &mut AddressSpace,
        transfer: Transfer,
        largest_piece: usize,
    ) -> Result<(), AccessError> {
        self.lease = Some(space.lease.clone());
        if self.contiguous.end != transfer.target {
            self.contiguous.start = transfer.target;
        }
        self.contiguous.end = transfer.target.saturating_add(transfer.size);
        let mut done = 0;
        while done < transfer.size as usize {
            let at = |start: u64| start.saturating_add(done as u64);
            let most = (transfer.size as usize - done).min(largest_piece);
            done += match transfer.source {
                Source::Pattern(pattern) => {
                    let target = space.prefix(at(transfer.target), most, Access::Write)?;
                    let size = target.size();
                    self.fills
                        .push((target, pattern.rotate_right(8 * (done % PATTERN_BYTES) as u32)));
                    size
                }
                Source::Address(source) => {
                    // Short steps while the memory is in fragments, so that neither side is
                    // searched again and again.
                    let last = self.copies.last().map_or(most, |(target, _)| 4 * target.size());
                    let most = most.min(last.max(PAGE_SIZE as usize));
                    let source = space.prefix(at(source), most, Access::Read)?;
                    let target = space.prefix(at(transfer.target), source.size(), Access::Write)?;
                    let size = target.size();
                    self.copies.extend(source.part(0, size).map(|source| (target, source)));
                    size
                }
            };
        }
        Ok(())
    }

    /// Moves the bytes, and empties the plan for its next use.
    fn run(&mut self, shared: &Shared) {
        let is_long = self.contiguous.end - self.contiguous.start > STREAMING_THRESHOLD;
        let copy = if is_long { Span::stream_from } else { Span::copy_from };
        for (target, source) in self.copies.drain(..) {
            shared.before_piece(self.lease.as_ref());
            copy(&target, &source);
        }
        for (target, pattern) in self.fills.drain(..) {
            shared.before_piece(self.lease.as_ref());
            let pattern = pattern.to_le_bytes();
            let rest = if is_long { target.stream_pattern(pattern) } else { None };
            fill(&rest.unwrap_or(target), pattern);
        }
    }
}

fn fill(target: &Span, pattern: [u8; PATTERN_BYTES]) {
    if pattern == [pattern[0]; PATTERN_BYTES] {
        target.fill(pattern[0]);
        return;
    }
    let repeated = [pattern; PAGE_SIZE as usize / PATTERN_BYTES];
    let repeated = repeated.as_flattened();
    for offset in (0..target.size()).step_by(repeated.len()) {
        target.write(offset, &repeated[..repeated.len().min(target.size() - offset)]);
    }
}

pub struct CopyEngine {
    /// `None` while the worker has it.
    plan: Option<Plan>,
    outcome: Result<(), AccessError>,
    shared: Arc<Shared>,
    to_worker: Sender<Plan>,
    from_worker: Receiver<Plan>,
}

impl CopyEngine {
    /// The worker thread ends once the engine is dropped.
    pub fn start(
        bus: Arc<Bus>,
        injections: Arc<Injections>,
    ) -> std::io::Result<(Self, JoinHandle<()>)> {
        let shared = Arc::new(Shared { bus, injections, skips_delay: AtomicBool::new(false) });
        let workers_share = shared.clone();
        let (to_worker, plans) = channel::<Plan>();
        let (done, from_worker) = channel();
        let worker = std::thread::Builder::new().name("npu-copy".into()).spawn(move || {
            while let Some(mut plan) = crate::next_work(&plans) {
                plan.run(&workers_share);
                let _ = done.send(plan);
            }
        })?;
        Ok((
            Self { plan: Some(Plan::default()), outcome: Ok(()), shared, to_worker, from_worker },
            worker,
        ))
    }

    pub fn begin(&mut self, space: &mut AddressSpace, transfer: Transfer, cores_busy: bool) {
        self.wait();
        let mut plan = self.plan.take().unwrap_or_default();
        let largest_piece = if self.is_slow() { PAGE_SIZE as usize } else { usize::MAX };
        self.outcome = plan.translate(space, transfer, largest_piece);
        if (cores_busy && transfer.size >= WORKER_THRESHOLD) || self.is_slow() {
            match self.to_worker.send(plan) {
                Ok(()) => return,
                Err(refused) => plan = refused.0,
            }
        }
        plan.run(&self.shared);
        self.plan = Some(plan);
    }

    pub fn poll(&mut self, cores_busy: bool) -> Poll<Result<(), AccessError>> {
        if !cores_busy && !self.is_slow() {
            self.wait();
        } else if self.plan.is_none() {
            match self.from_worker.try_recv() {
                Err(TryRecvError::Empty) => return Poll::Pending,
                received => self.plan = Some(received.unwrap_or_default()),
            }
        }
        Poll::Ready(self.outcome)
    }

    /// Whether the worker has a transfer.
    pub fn is_busy(&self) -> bool {
        self.plan.is_none()
    }

    fn is_slow(&self) -> bool {
        self.shared.injections.has(Injection::SlowDma)
    }

    /// Waits until no byte is moving.
    pub fn drain(&mut self) {
        if !self.shared.injections.has(Injection::EarlyAcknowledgement) {
            self.wait();
        }
    }

    fn wait(&mut self) {
        if self.plan.is_none() {
            self.shared.skips_delay.store(true, Ordering::Relaxed);
            self.plan = Some(self.from_worker.recv().unwrap_or_default());
            self.shared.skips_delay.store(false, Ordering::Relaxed);
        }
    }
}

impl Drop for CopyEngine {
    fn drop(&mut self) {
        self.wait();
    }
}
