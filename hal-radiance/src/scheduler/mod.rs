//! Puts submissions into rings, and tells semaphores when they have come out.
//!
//! IREE lets a waiter be submitted ahead of its signaller, which would block a ring for good. So a
//! submission is *held* until each of its waits is met or is signalled by something in a ring. Then
//! it is *in flight*, until a thread *retires* it. In the usual case the submitter does the first
//! and the waiter the second, and the service thread has no part.
//!
//! Signalling a semaphore or dropping a submission can call back into here, so neither is ever done
//! under the lock.
//!
//! Rings, semaphores and the work itself are all behind [`Backend`].

mod backend;
mod flights;
mod held;
mod lifecycle;
mod service;
#[cfg(test)]
mod tests;

pub use self::backend::{Backend, Runner, Submission, Waking};
pub use self::held::SemaphoreId;
pub use self::lifecycle::Scheduler;
pub use self::service::Service;
