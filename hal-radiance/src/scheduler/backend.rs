//! What the scheduler needs of a device and its semaphores.

use std::time::Duration;

use super::held::SemaphoreId;
use crate::status::{Result, Status};

pub struct Submission<B: Backend> {
    pub queue: usize,
    pub waits: Vec<B::Timepoint>,
    pub signals: Vec<B::Timepoint>,
    pub job: B::Job,
}

/// Who does a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Ring,
    /// The service thread.
    Host,
    /// A user's function, on the service thread. It is given the device, so it cannot run once that
    /// is released.
    User,
}

/// How a sleep on the device ended.
pub enum Waking {
    Normal,
    Lost(Status),
    CannotSleep,
}

/// Only `watch`, `publish`, `resolve`, `run_on_host`, `conclude` and the drop of a job or of a
/// timepoint may call the scheduler: the others can be called under its lock.
pub trait Backend: Sized + Send + Sync + 'static {
    /// A value of a semaphore, which may be another device's.
    type Timepoint: Clone + Send;
    /// A timepoint in the form in which a ring waits for it.
    type RingWait<'a>;
    /// What a submission does. Dropping it lets go of its resources.
    type Job: Send;
    /// Tells when a submission has come out of its ring.
    type Receipt: Clone + Send;
    /// State of the backend's own that changes in step with submissions, under the scheduler's lock.
    type Ledger: Default + Send;

    /// Its semaphore and its value.
    fn locate(point: &Self::Timepoint) -> (SemaphoreId, u64);
    /// The value that the host has seen its semaphore reach; or the semaphore's failure.
    fn progress(&self, wait: &Self::Timepoint) -> Result<u64>;
    /// `Some` if a ring can wait for it, because of a [`Self::promise`].
    fn as_coming<'a>(&self, wait: &'a Self::Timepoint) -> Option<Self::RingWait<'a>>;
    /// Calls `wake` once [`Self::progress`] is no longer `seen`. That may be during this call.
    fn watch(
        &self,
        wait: &Self::Timepoint,
        seen: u64,
        wake: impl FnOnce() + Send + 'static,
    ) -> Result;
    /// Notes that the submission with this signal has gone into a ring, and says whether a ring
    /// can wait for it.
    fn promise(&self, signal: &Self::Timepoint) -> bool;
    /// Shows the host the signal of a submission that has come out of its ring and succeeded.
    fn publish(&self, signal: &Self::Timepoint);
    /// Signals it from the host, or fails it.
    fn resolve(&self, signal: &Self::Timepoint, outcome: &Result);

    fn runner(job: &Self::Job) -> Runner;
    /// This and the next two are for profiles.
    fn note_submitted(&self, ledger: &Self::Ledger, job: &mut Self::Job);
    fn note_held(&self, job: &mut Self::Job);
    fn note_pushed(&self, queue: usize, job: &mut Self::Job);
    /// Gets the memory that a job needs, or returns false if that has to wait. `is_busy` says that
    /// work in the rings may yet free some. It may be called again after it has succeeded.
    fn reserve(&self, submission: &Submission<Self>, is_busy: bool) -> Result<bool>;
    /// It takes out any signals that the outcome is not to decide.
    fn run_on_host(&self, submission: &mut Submission<Self>) -> Result;
    /// The last call for a submission that was accepted, whether it ran or not.
    fn conclude(&self, submission: &Submission<Self>, outcome: &Result);

    /// Puts it into its ring behind `waits`. `None` if the ring stays full.
    fn push(
        &self,
        ledger: &mut Self::Ledger,
        submission: &Submission<Self>,
        waits: &[Self::RingWait<'_>],
        patience: Duration,
    ) -> Result<Option<Self::Receipt>>;
    /// The outcome, once there is one.
    fn poll(&self, ledger: &Self::Ledger, receipt: &Self::Receipt) -> Option<Result>;
    /// Takes back the receipt of a submission that has succeeded.
    fn recycle(&self, ledger: &mut Self::Ledger, receipt: Self::Receipt);
    /// Sleeps until one of `receipts` has an outcome, or the alarm has been raised to `alarm`.
    fn sleep(&self, receipts: &[Self::Receipt], alarm: u64, timeout: Duration) -> Waking;
    fn raise_alarm(&self, alarm: u64);
}
