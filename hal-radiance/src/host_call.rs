//! The user's functions, called in queue order.

use iree_sys::*;

use crate::ffi::Opaque;
use crate::semaphore::Timepoint;
use crate::status::{Result, Status};

pub struct HostCall {
    call: Opaque<iree_hal_host_call_t>,
    arguments: [u64; 4],
    context: Opaque<iree_hal_host_call_context_t>,
    is_blocking: bool,
}

impl HostCall {
    /// # Safety
    ///
    /// `call` must be safe to make once, on any thread, for as long as `device` lives.
    pub unsafe fn new(
        device: *mut iree_hal_device_t,
        queue_affinity: iree_hal_queue_affinity_t,
        call: iree_hal_host_call_t,
        arguments: [u64; 4],
        flags: iree_hal_host_call_flags_t,
    ) -> Self {
        let context = iree_hal_host_call_context_t { device, queue_affinity, ..Default::default() };
        let is_blocking = flags & u64::from(IREE_HAL_HOST_CALL_FLAG_NON_BLOCKING) == 0;
        Self { call: Opaque(call), arguments, context: Opaque(context), is_blocking }
    }

    /// Makes the call, and leaves in `signals` those that its result decides.
    pub fn run(&self, signals: &mut Vec<Timepoint>) -> Result {
        if !self.is_blocking {
            signals.drain(..).for_each(|signal| signal.resolve(&Ok(())));
        }
        let (mut semaphores, mut values): (Vec<_>, Vec<_>) =
            signals.iter().map(|signal| (signal.semaphore.as_ptr(), signal.value)).unzip();
        let signal_semaphore_list = iree_hal_semaphore_list_t {
            count: signals.len(),
            semaphores: semaphores.as_mut_ptr(),
            payload_values: values.as_mut_ptr(),
        };
        let mut context = iree_hal_host_call_context_t { signal_semaphore_list, ..self.context.0 };
        let Some(function) = self.call.0.fn_ else { return Ok(()) };
        // SAFETY: `new` was promised this call, and the status is ours.
        let outcome = unsafe {
            Status::check(function(self.call.0.user_data, self.arguments.as_ptr(), &mut context))
        };
        if outcome.as_ref().is_err_and(|status| status.code() == IREE_STATUS_DEFERRED) {
            // The function will signal them itself.
            signals.clear();
        }
        outcome
    }
}
