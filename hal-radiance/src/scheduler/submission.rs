//! One of IREE's queue operations, with all that it needs kept alive.

use libnpu::Command;

use super::Scheduler;
use crate::command_buffer::Execution;
use crate::file::Transfer;
use crate::host_call::HostCall;
use crate::profile::Ticket;
use crate::semaphore::{Semaphore, Timepoint};
use crate::status::{Result, contain};
use crate::transient::{Alloca, Dealloca};
use crate::work::{Range, Work};

pub struct Submission {
    pub queue: usize,
    pub waits: Vec<Timepoint>,
    pub signals: Vec<Timepoint>,
    pub operation: Operation,
    /// If it is being profiled.
    pub ticket: Option<Box<Ticket>>,
}

pub enum Operation {
    Barrier,
    Work(Work),
    Execute(Execution),
    Alloca(Alloca),
    Dealloca(Dealloca),
    HostCall(HostCall),
    Transfer(Transfer),
}

impl Operation {
    pub fn is_for_host(&self) -> bool {
        matches!(self, Self::HostCall(_) | Self::Transfer(_))
    }

    /// Gives `submit` the device's part, if there is any.
    pub fn encode(&self, submit: impl FnOnce(&[Command]) -> libnpu::Result<()>) -> Result {
        match self {
            Self::Work(work) => work.encode(Range::direct, |command| submit(&[command])),
            Self::Execute(execution) => execution.encode(|command| submit(&[command])),
            _ => Ok(submit(&[])?),
        }
    }
}

impl Submission {
    /// Those of its signals that a ring can make.
    pub fn native_signals<'a>(
        &'a self,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = (&'a Semaphore, u64)> {
        self.signals.iter().filter_map(|signal| Some((signal.native(scheduler)?, signal.value)))
    }

    pub fn run_on_host(mut self, scheduler: &Scheduler) {
        self.ticket.iter_mut().for_each(|ticket| ticket.start(None));
        let outcome = contain(|| match &self.operation {
            Operation::HostCall(call) => call.run(&mut self.signals),
            Operation::Transfer(transfer) => transfer.run(),
            _ => Ok(()),
        });
        self.finish(scheduler, outcome);
    }

    /// Lets go of its resources, and then signals or fails its semaphores.
    pub fn finish(self, scheduler: &Scheduler, outcome: Result) {
        self.ticket
            .iter()
            .for_each(|ticket| ticket.report(&self, &scheduler.queues[self.queue], &outcome));
        let Self { queue, waits, signals, operation, .. } = self;
        if let (Operation::Dealloca(dealloca), Ok(())) = (&operation, &outcome) {
            dealloca.complete(queue);
        }
        let was_in_ring = outcome.is_ok() && !operation.is_for_host();
        drop((operation, waits));
        for signal in signals {
            match signal.native(scheduler) {
                Some(_) if was_in_ring => signal.publish(),
                _ => signal.resolve(&outcome),
            }
        }
    }
}
