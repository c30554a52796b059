//! The device's queues, and how an affinity chooses among them.

use iree_sys::*;

use crate::status::{Result, status};

pub const QUEUES: usize = 2;

/// The first queue that `affinity` allows.
pub fn choose_queue(affinity: iree_hal_queue_affinity_t) -> Result<usize> {
    match affinity.trailing_zeros() as usize {
        _ if affinity == 0 => Ok(0),
        queue @ ..QUEUES => Ok(queue),
        _ => Err(status!(
            IREE_STATUS_INVALID_ARGUMENT,
            "the affinity {affinity:#x} allows none of the device's {QUEUES} queues"
        )),
    }
}
