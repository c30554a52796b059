//! The scheduler's part in IREE's profiling calls.

use std::sync::Arc;
use std::thread;

use iree_sys::*;

use super::Scheduler;
use crate::lock;
use crate::profile::Session;
use crate::status::{Result, status};

impl Scheduler {
    /// `create` gives `None` if nothing is to be recorded.
    pub fn begin_profile(&self, create: impl FnOnce() -> Result<Option<Session>>) -> Result {
        if lock(&self.state).profile.is_some() {
            return Err(status!(IREE_STATUS_FAILED_PRECONDITION, "a profile has already begun"));
        }
        self.set_profile(create()?.map(Arc::new));
        Ok(())
    }

    pub fn flush_profile(&self) -> Result {
        self.settle();
        let session = lock(&self.state).profile.clone();
        session.map_or(Ok(()), |session| session.flush())
    }

    /// IREE calls this even if it began nothing.
    pub fn end_profile(&self) -> Result {
        self.settle();
        self.set_profile(None).map_or(Ok(()), |session| session.end())
    }

    fn set_profile(&self, session: Option<Arc<Session>>) -> Option<Arc<Session>> {
        let mut state = lock(&self.state);
        self.queues.iter().for_each(|queue| queue.set_tracing(session.is_some()));
        std::mem::replace(&mut state.profile, session)
    }

    /// Returns once all that the device has finished is reported, by whichever thread.
    fn settle(&self) {
        let me = thread::current().id();
        self.retire();
        while lock(&self.state).retirer.is_some_and(|retirer| retirer != me) {
            thread::yield_now();
        }
    }
}
