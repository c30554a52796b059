//! One context: its queues and its fault.

use alloc::vec::Vec;

use uapi::hw::{ContextDescriptor, FAULT_NONE, FENCE_CAUSE_FAULT, Fault, failed_value};
use uapi::init;

use crate::hardware::{ContextId, Hardware};
use crate::queue::{Queue, Step};
use crate::scheduler::Activity;

/// Packets that one queue may run before the others get their turn.
const TURN_PACKETS: usize = 64;

pub struct Context {
    pub id: ContextId,
    pub watchdog_ms: u32,
    pub queues: Vec<Queue>,
    /// Each engine's clock as of this context's last use of it.
    pub used: [u64; 2],
    /// How long it has had each engine.
    pub engine_ns: [u64; 2],
    /// As last published.
    published_ns: [u64; 2],
    faults: u32,
    /// While it is faulted, the value that its signals write.
    failure: Option<u64>,
}

impl Context {
    /// Takes up the context where its descriptor says that it stands.
    pub fn new(id: ContextId, descriptor: &ContextDescriptor) -> Self {
        let ContextDescriptor { watchdog_ms, engine_ns, fault, .. } = *descriptor;
        let Fault { kind, serial: faults, .. } = fault;
        let failure = (kind != FAULT_NONE).then(|| failed_value(FENCE_CAUSE_FAULT, faults));
        let (queues, published_ns) = (Vec::new(), engine_ns);
        Self { id, watchdog_ms, queues, used: [0; 2], engine_ns, published_ns, faults, failure }
    }

    /// `running_ns` is for the jobs that have not been charged yet.
    pub fn publish_usage(&mut self, hw: &mut impl Hardware, running_ns: [u64; 2]) {
        let total = [0, 1].map(|engine| self.engine_ns[engine].wrapping_add(running_ns[engine]));
        if core::mem::replace(&mut self.published_ns, total) != total {
            hw.record_usage(self.id, total);
        }
    }

    pub fn queue(&mut self, id: u8) -> Option<&mut Queue> {
        self.queues.iter_mut().find(|queue| queue.id == id)
    }

    /// The queue whose dispatch has paused. No other may start one, since they can share stacks.
    pub fn paused_queue(&self) -> Option<u8> {
        self.queues.iter().find(|queue| queue.turns.has_paused()).map(|queue| queue.id)
    }

    pub fn add_queue(&mut self, hw: &mut impl Hardware, mut queue: Queue) {
        queue.report_failure(hw, self.failure);
        self.queues.push(queue);
    }

    /// Gives each queue that is awake a turn. One that has been stalled for `linger` nanoseconds
    /// goes to sleep. A fault comes with its queue, and the caller must pass it to [`Self::fail`].
    pub fn serve(
        &mut self,
        hw: &mut impl Hardware,
        now: u64,
        linger: u64,
    ) -> Result<Activity, (u8, Fault)> {
        let mut activity = Activity::Asleep;
        let mut signalled = false;
        for queue in self.queues.iter_mut().filter(|queue| queue.is_awake()) {
            let mut turn = Turn { queue, failure: self.failure, now, signalled: &mut signalled };
            activity = activity.max(turn.take(hw, linger).map_err(|fault| (turn.queue.id, fault))?);
        }
        if signalled {
            self.wake_blocked(hw);
        }
        Ok(activity)
    }

    /// The device's own signals need no doorbell.
    pub fn wake_blocked(&mut self, hw: &mut impl Hardware) {
        for queue in self.queues.iter_mut().filter(|queue| !queue.is_empty()) {
            queue.wake(hw);
        }
    }

    /// Records a fault, after which the queues skip their packets. The engines must have stopped.
    pub fn fail(&mut self, hw: &mut impl Hardware, queue: u8, mut fault: Fault) {
        if self.failure.is_none() {
            self.faults = self.faults.wrapping_add(1);
            self.failure = Some(failed_value(FENCE_CAUSE_FAULT, self.faults));
            (fault.serial, fault.queue) = (self.faults, queue.into());
            // The record goes first, so whoever sees a failed fence can look up its cause.
            hw.record_fault(self.id, &fault);
            hw.interrupt(self.id);
        }
        for queue in &mut self.queues {
            queue.abandon();
            queue.report_failure(hw, self.failure);
            queue.wake(hw);
        }
    }

    pub fn restart(&mut self, hw: &mut impl Hardware) {
        let Some(failure) = self.failure.take() else {
            return;
        };
        for queue in &mut self.queues {
            queue.discard_all(hw, failure);
            queue.report_failure(hw, None);
            queue.wake(hw);
        }
        hw.record_fault(self.id, &init!(Fault { serial: self.faults }));
    }

    /// The value with which a queue that is stopped now fails its signals.
    pub fn failure_or(&self, otherwise: u64) -> u64 {
        self.failure.unwrap_or(otherwise)
    }
}

struct Turn<'a> {
    queue: &'a mut Queue,
    failure: Option<u64>,
    now: u64,
    signalled: &'a mut bool,
}

impl Turn<'_> {
    fn take(&mut self, hw: &mut impl Hardware, linger: u64) -> Result<Activity, Fault> {
        match self.step(hw)? {
            Step::Stalled => self.rest(hw, linger),
            Step::NeedsEngine => Ok(Activity::Working),
            Step::Advanced | Step::Signalled => {
                self.queue.active_at = self.now;
                for _ in 1..TURN_PACKETS {
                    if matches!(self.step(hw)?, Step::Stalled | Step::NeedsEngine) {
                        break;
                    }
                }
                Ok(Activity::Working)
            }
        }
    }

    fn rest(&mut self, hw: &mut impl Hardware, linger: u64) -> Result<Activity, Fault> {
        if self.now.saturating_sub(self.queue.active_at) < linger {
            return Ok(Activity::Polling);
        }
        self.queue.announce_sleep(hw);
        if self.step(hw)? == Step::Stalled {
            return Ok(Activity::Asleep);
        }
        self.queue.wake(hw);
        Ok(Activity::Working)
    }

    fn step(&mut self, hw: &mut impl Hardware) -> Result<Step, Fault> {
        let step = self.queue.step(hw, self.failure)?;
        *self.signalled |= step == Step::Signalled;
        Ok(step)
    }
}
