//! IREE's profiling calls, in step with the submissions.

use std::sync::Arc;

use iree_sys::*;

use crate::profile::Session;
use crate::rings::Rings;
use crate::scheduler::Scheduler;
use crate::status::{Result, status};

/// `create` gives `None` if nothing is to be recorded.
pub fn begin(
    scheduler: &Scheduler<Rings>,
    create: impl FnOnce() -> Result<Option<Session>>,
) -> Result {
    if current(scheduler).is_some() {
        return Err(status!(IREE_STATUS_FAILED_PRECONDITION, "a profile has already begun"));
    }
    replace(scheduler, create()?.map(Arc::new));
    Ok(())
}

pub fn flush(scheduler: &Scheduler<Rings>) -> Result {
    scheduler.settle();
    current(scheduler).map_or(Ok(()), |session| session.flush())
}

/// IREE calls this even if it began nothing.
pub fn end(scheduler: &Scheduler<Rings>) -> Result {
    scheduler.settle();
    replace(scheduler, None).map_or(Ok(()), |session| session.end())
}

fn current(scheduler: &Scheduler<Rings>) -> Option<Arc<Session>> {
    scheduler.with_ledger(|ledger| ledger.profile.clone())
}

fn replace(scheduler: &Scheduler<Rings>, session: Option<Arc<Session>>) -> Option<Arc<Session>> {
    scheduler.with_ledger(|ledger| {
        scheduler.backend.set_tracing(session.is_some());
        std::mem::replace(&mut ledger.profile, session)
    })
}
