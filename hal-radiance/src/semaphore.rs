//! Timeline semaphores.
//!
//! Each is IREE's timeline on the host, and a fence for the rings. IREE's multi-waits read the
//! timeline without asking us, so the scheduler raises it when it retires a submission. By then the
//! submission has let go of its resources, as a waiter may expect.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicIsize, AtomicU64, Ordering};
use std::time::Duration;

use iree_sys::*;

use crate::ffi::{deadline, fixed, slice, time_until};
use crate::object::{Class, Ref, class};
use crate::status::{Result, Status, guard, guard_quietly, status};

/// What a semaphore asks of the device that made it.
pub trait Owner: Send + Sync {
    fn id(&self) -> OwnerId;
    fn create_fence(&self) -> Result<libnpu::Fence>;
    /// Shows the host the signals that the rings have made.
    fn catch_up(&self);
    /// Sleeps on the fence itself, and then catches up. The semaphore has the outcome.
    fn wait_for_fence(&self, fence: &libnpu::Fence, value: u64, timeout: Duration);
    /// Makes the rings skip what waits for `fence`, and fail it with `cause`.
    fn fail_fence(&self, fence: &libnpu::Fence, cause: Status);
}

/// Tells one device's semaphores from another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OwnerId(u64);

impl OwnerId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub struct Semaphore {
    pub fence: libnpu::Fence,
    /// The highest value that has gone into a ring.
    submitted: AtomicU64,
    owner: Arc<dyn Owner>,
}

/// The frontier has room for no entry: we attach none.
#[repr(C)]
pub struct Header {
    timeline: iree_async_semaphore_t,
    frontier: iree_async_frontier_t,
}

class!(Semaphore, iree_hal_semaphore_t, Header);

/// Higher values stand for failures.
fn check_value(value: u64) -> Result {
    if value > IREE_HAL_SEMAPHORE_MAX_VALUE.into() {
        return Err(status!(
            IREE_STATUS_OUT_OF_RANGE,
            "a semaphore's values end at {IREE_HAL_SEMAPHORE_MAX_VALUE}, so {value} is none"
        ));
    }
    Ok(())
}

impl Semaphore {
    /// # Safety
    ///
    /// `proactor` must outlive any use of the semaphore with external timepoints.
    pub unsafe fn create(
        owner: Arc<dyn Owner>,
        proactor: *mut iree_async_proactor_t,
        value: u64,
    ) -> Result<Ref<iree_hal_semaphore_t>> {
        check_value(value)?;
        let fence = owner.create_fence()?;
        fence.signal(value)?;
        let semaphore = Self { fence, submitted: AtomicU64::new(0), owner }.into_object();
        let (frontier, header) =
            (std::mem::offset_of!(Header, frontier), semaphore.as_ptr().cast());
        // SAFETY: the header is zeroed and has the frontier at that offset.
        unsafe {
            iree_async_semaphore_initialize(
                Self::VTABLE.cast(),
                proactor,
                value,
                frontier,
                0,
                header,
            )
        };
        Ok(semaphore)
    }

    pub fn belongs_to(&self, owner: OwnerId) -> bool {
        self.owner.id() == owner
    }

    pub fn note_submitted(&self, value: u64) {
        self.submitted.fetch_max(value, Ordering::Relaxed);
    }

    /// Whether a ring will bring the fence to `value` with no more help from the host.
    pub fn is_submitted(&self, value: u64) -> bool {
        self.submitted.load(Ordering::Relaxed) >= value
    }

    /// Whether another ring can wait for that. A fault that falls between two signals of a
    /// submission that has succeeded leaves the fence failed, and the semaphore sound.
    pub fn is_coming(&self, value: u64) -> bool {
        self.is_submitted(value) && self.fence.value().is_ok()
    }
}

/// The host's side of any driver's semaphore. Reading it calls no driver, and so takes no lock.
#[derive(Clone, Copy)]
struct Timeline<'a> {
    value: &'a AtomicI64,
    failure: &'a AtomicIsize,
}

impl Timeline<'_> {
    /// # Safety
    ///
    /// `semaphore` must outlive the result.
    unsafe fn of(semaphore: *mut iree_async_semaphore_t) -> Self {
        // SAFETY: IREE only ever accesses these fields atomically.
        unsafe {
            Self {
                value: AtomicI64::from_ptr((&raw mut (*semaphore).timeline_value).cast()),
                failure: AtomicIsize::from_ptr((&raw mut (*semaphore).failure_status).cast()),
            }
        }
    }

    fn value(self) -> u64 {
        self.value.load(Ordering::Acquire) as u64
    }

    fn check(self) -> Result {
        let failure =
            std::ptr::with_exposed_provenance_mut(self.failure.load(Ordering::Acquire) as usize);
        // SAFETY: the semaphore keeps its failure for good, and we only copy it.
        Result::clone(&ManuallyDrop::new(unsafe { Status::check(failure) }))
    }
}

/// A value of any driver's semaphore.
#[derive(Clone)]
pub struct Timepoint {
    pub semaphore: Ref<iree_hal_semaphore_t>,
    pub value: u64,
}

impl Timepoint {
    /// # Safety
    ///
    /// `list` must describe live semaphores.
    pub unsafe fn list(list: iree_hal_semaphore_list_t) -> Result<Vec<Self>> {
        // SAFETY: the caller vouches for it.
        let (semaphores, values) =
            unsafe { (slice(list.semaphores, list.count), slice(list.payload_values, list.count)) };
        let point = |(&semaphore, &value)| {
            check_value(value)?;
            // SAFETY: the caller vouches for it.
            Ok(Self { semaphore: unsafe { Ref::require(semaphore, "semaphore") }?, value })
        };
        semaphores.iter().zip(values).map(point).collect()
    }

    /// The semaphore, if the rings of `owner` can use it.
    pub fn native(&self, owner: OwnerId) -> Option<&Semaphore> {
        self.semaphore.downcast::<Semaphore>().filter(|semaphore| semaphore.belongs_to(owner))
    }

    /// The value that the host has seen the semaphore reach; or its failure.
    pub fn progress(&self) -> Result<u64> {
        // SAFETY: we hold the semaphore.
        let timeline = unsafe { Timeline::of(self.semaphore.as_ptr().cast()) };
        timeline.check().map(|()| timeline.value())
    }

    /// Calls `wake` once [`Self::progress`] is no longer `seen`. That may be during this call.
    pub fn watch<F: FnOnce() + Send + 'static>(&self, seen: u64, wake: F) -> Result {
        unsafe extern "C" fn call<F: FnOnce()>(wake: *mut c_void, status: iree_status_t) {
            // SAFETY: IREE calls this once, with the pointer from below and a status that is ours.
            let (wake, _) = unsafe { (Box::from_raw(wake.cast::<F>()), Status::check(status)) };
            guard_quietly(wake);
        }
        let wake = Box::into_raw(Box::new(wake)).cast();
        let (semaphore, never) = (
            self.semaphore.as_ptr().cast(),
            iree_timeout_t { type_: IREE_TIMEOUT_ABSOLUTE, nanos: i64::MAX },
        );
        // SAFETY: we hold the semaphore, and the status is ours.
        unsafe {
            Status::check(iree_async_semaphore_resolve(
                semaphore,
                seen.saturating_add(1),
                never,
                Some(call::<F>),
                wake,
            ))
        }
    }

    /// Signals it from the host, or fails it.
    pub fn resolve(&self, outcome: &Result) {
        let semaphore = self.semaphore.as_ptr();
        // SAFETY: we hold the semaphore, which takes the status that it fails with.
        unsafe {
            let signal = |()| {
                Status::check(iree_hal_semaphore_signal(semaphore, self.value, std::ptr::null()))
            };
            if let Err(cause) = outcome.clone().and_then(signal) {
                iree_hal_semaphore_fail(semaphore, cause.into_raw());
            }
        }
    }

    /// Shows the host a signal that a ring has made.
    pub fn publish(&self) {
        let semaphore = self.semaphore.as_ptr().cast();
        // SAFETY: we hold the semaphore. The status is ours, and only repeats an earlier failure.
        let _ = unsafe {
            Status::check(iree_async_semaphore_publish_untainted(
                semaphore,
                self.value,
                std::ptr::null(),
            ))
        };
    }
}

unsafe extern "C" fn destroy(this: *mut iree_async_semaphore_t) {
    // SAFETY: the vtable's contract, by which no reference is left.
    unsafe {
        iree_async_semaphore_deinitialize(this);
        crate::object::destroy::<Semaphore>(this.cast());
    }
}

unsafe extern "C" fn query(this: *mut iree_async_semaphore_t) -> u64 {
    // SAFETY: the vtable's contract.
    let (timeline, this) = unsafe { (Timeline::of(this), Semaphore::of(this.cast())) };
    if this.is_submitted(timeline.value() + 1) {
        guard_quietly(|| this.owner.catch_up());
    }
    match timeline.failure.load(Ordering::Acquire) {
        0 => timeline.value(),
        // `iree_hal_semaphore_query` gets the status back from this.
        failure => 1 << 63 | failure as u64,
    }
}

unsafe extern "C" fn signal(
    this: *mut iree_async_semaphore_t,
    value: u64,
    frontier: *const iree_async_frontier_t,
) -> iree_status_t {
    guard(|| {
        check_value(value)?;
        // SAFETY: the vtable's contract, and the status is ours.
        unsafe {
            Status::check(iree_async_semaphore_advance_timeline(this, value, frontier))?;
            // The timeline decides, so the host's waiters wake even if the device is lost.
            let _ = Semaphore::of(this.cast()).fence.signal(value);
            iree_async_semaphore_dispatch_timepoints(this, value);
        }
        Ok(())
    })
}

unsafe extern "C" fn on_fail(this: *mut iree_async_semaphore_t, _: iree_status_code_t) {
    // SAFETY: the vtable's contract.
    let (timeline, this) = unsafe { (Timeline::of(this), Semaphore::of(this.cast())) };
    guard_quietly(|| {
        if let Err(cause) = timeline.check() {
            this.owner.fail_fence(&this.fence, cause);
        }
    });
}

unsafe extern "C" fn wait(
    semaphore: *mut iree_hal_semaphore_t,
    value: u64,
    timeout: iree_timeout_t,
    flags: iree_async_wait_flags_t,
) -> iree_status_t {
    let (mut header, deadline) = (semaphore.cast(), deadline(timeout));
    // SAFETY: the vtable's contract.
    let (timeline, this) = unsafe { (Timeline::of(header), Semaphore::of(semaphore)) };
    guard(|| {
        if timeline.value() < value && this.is_submitted(value) {
            this.owner.wait_for_fence(&this.fence, value, time_until(deadline));
        }
        // SAFETY: the arrays have one element, for which it allocates nothing. The status is ours.
        let outcome = unsafe {
            let (all, no_allocator) = (IREE_ASYNC_WAIT_MODE_ALL as _, Default::default());
            Status::check(iree_async_semaphore_multi_wait(
                all,
                &mut header,
                &value,
                1,
                deadline,
                flags,
                no_allocator,
            ))
        };
        // That gives only the code of a failure.
        outcome.map_err(|code| timeline.check().err().unwrap_or(code))
    })
}

/// IREE itself imports and exports file descriptors, and asks us about the other kinds.
fn no_such_timepoint() -> Result {
    Err(status!(
        IREE_STATUS_UNIMPLEMENTED,
        "a radiance semaphore's external timepoints are of the type ASYNC_PRIMITIVE"
    ))
}

static VTABLE: iree_hal_semaphore_vtable_t = iree_hal_semaphore_vtable_t {
    async_: iree_async_semaphore_vtable_t {
        destroy: Some(destroy),
        query: Some(query),
        signal: Some(signal),
        on_fail: Some(on_fail),
    },
    wait: Some(wait),
    import_timepoint: fixed!(no_such_timepoint(); A B C D),
    export_timepoint: fixed!(no_such_timepoint(); A B C D E F),
};
