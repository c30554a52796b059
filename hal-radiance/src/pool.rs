//! What IREE's memory pools need of a device: slabs of its memory, and an axis for each queue.

use std::ffi::c_void;
use std::sync::Mutex;

use iree_sys::*;

use crate::affinity::QUEUES;
use crate::allocator::{MEMORY_TYPE, USAGE, complete};
use crate::buffer::Buffer;
use crate::coherence;
use crate::object::{Class, Ref, class, destroy};
use crate::origin::Origin;
use crate::status::{Result, Status, answer, guard_quietly, status};
use crate::sync::lock;

/// Where the queue's number is in an axis.
const QUEUE_SHIFT: u32 = 24;

/// An `iree_async_frontier_t` of one entry.
#[repr(C)]
pub struct Frontier {
    header: iree_async_frontier_t,
    entry: iree_async_frontier_entry_t,
}

impl Frontier {
    pub fn as_ptr(&self) -> *const iree_async_frontier_t {
        std::ptr::from_ref(self).cast()
    }
}

/// The queues' places in a device group. A queue's epoch counts the deallocas that it has done.
pub struct Axes {
    tracker: Ref<iree_async_frontier_tracker_t>,
    /// The axis and the epoch of each.
    queues: Vec<(iree_async_axis_t, Mutex<u64>)>,
}

impl Axes {
    pub fn register(
        tracker: Ref<iree_async_frontier_tracker_t>,
        base: iree_async_axis_t,
    ) -> Result<Self> {
        let mut axes = Self { tracker, queues: Vec::new() };
        for axis in (0..QUEUES as u64).map(|queue| base | queue << QUEUE_SHIFT) {
            let (tracker, no_semaphore) = (axes.tracker.as_ptr(), std::ptr::null_mut());
            // SAFETY: we hold the tracker, and the status is ours.
            unsafe {
                Status::check(iree_async_frontier_tracker_register_axis(
                    tracker,
                    axis,
                    no_semaphore,
                ))
            }?;
            axes.queues.push((axis, Mutex::new(0)));
        }
        Ok(axes)
    }

    /// Where a queue stands.
    pub fn frontier(&self, queue: usize) -> Frontier {
        let (axis, epoch) = &self.queues[queue];
        Frontier {
            header: iree_async_frontier_t { entry_count: 1, ..Default::default() },
            entry: iree_async_frontier_entry_t { axis: *axis, epoch: *lock(epoch) },
        }
    }

    pub fn advance(&self, queue: usize) {
        let (axis, epoch) = &self.queues[queue];
        // The tracker calls its waiters, which may submit, so the lock must be free by then.
        let reached = {
            let mut epoch = lock(epoch);
            *epoch += 1;
            *epoch
        };
        // SAFETY: we hold the tracker.
        unsafe { iree_async_frontier_tracker_advance(self.tracker.as_ptr(), *axis, reached) };
    }

    pub fn has_reached(&self, entry: &iree_async_frontier_entry_t) -> bool {
        // SAFETY: we hold the tracker.
        unsafe { query_epoch(self.tracker.as_ptr().cast(), entry.axis, entry.epoch) }
    }

    pub fn epoch_query(&self) -> iree_hal_pool_epoch_query_t {
        iree_hal_pool_epoch_query_t {
            fn_: Some(query_epoch),
            user_data: self.tracker.as_ptr().cast(),
        }
    }
}

impl Drop for Axes {
    fn drop(&mut self) {
        for (axis, _) in &self.queues {
            let cause = Status::from_code(IREE_STATUS_CANCELLED).into_raw();
            // SAFETY: we hold the tracker, which takes the status.
            unsafe { iree_async_frontier_tracker_retire_axis(self.tracker.as_ptr(), *axis, cause) };
        }
    }
}

unsafe extern "C" fn query_epoch(
    tracker: *mut c_void,
    axis: iree_async_axis_t,
    epoch: u64,
) -> bool {
    // SAFETY: a pool must not outlive the device group, which holds the tracker.
    unsafe { iree_async_frontier_tracker_query_epoch(tracker.cast(), axis, epoch) }
}

/// A slab's handle is the address of a boxed [`libnpu::Buffer`].
pub struct SlabProvider {
    pub npu: libnpu::Device,
    pub is_coherent: bool,
}

class!(SlabProvider, iree_hal_slab_provider_t, iree_hal_slab_provider_t);

fn memory_of(slab: &iree_hal_slab_t) -> *mut libnpu::Buffer {
    std::ptr::with_exposed_provenance_mut(slab.provider_handle as usize)
}

unsafe extern "C" fn acquire_slab(
    this: *mut iree_hal_slab_provider_t,
    length: usize,
    out: *mut iree_hal_slab_t,
) -> iree_status_t {
    let acquire = |this: &SlabProvider| {
        let memory = this.npu.allocate(length)?;
        let base_ptr = memory.as_ptr()?.as_ptr().cast();
        let provider_handle = Box::into_raw(Box::new(memory)).expose_provenance() as u64;
        Ok(iree_hal_slab_t { base_ptr, length, provider_handle })
    };
    // SAFETY: the vtable's contract.
    unsafe { answer(out, || acquire(SlabProvider::of(this))) }
}

unsafe extern "C" fn release_slab(_: *mut iree_hal_slab_provider_t, slab: *const iree_hal_slab_t) {
    // SAFETY: the vtable's contract, by which the slab is ours and is released once.
    guard_quietly(|| drop(unsafe { Box::from_raw(memory_of(&*slab)) }));
}

unsafe extern "C" fn wrap_buffer(
    _: *mut iree_hal_slab_provider_t,
    slab: *const iree_hal_slab_t,
    offset: usize,
    size: usize,
    params: iree_hal_buffer_params_t,
    callback: iree_hal_buffer_release_callback_t,
    out: *mut *mut iree_hal_buffer_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract, by which the slab is ours and the callback is for the release.
    unsafe {
        answer(out, || {
            let memory = (*memory_of(&*slab)).slice(offset..offset.saturating_add(size))?;
            if coherence::is_relied_on(&params) && !memory.is_coherent() {
                return Err(status!(
                    IREE_STATUS_UNIMPLEMENTED,
                    "this device's pools have no HOST_COHERENT memory to keep mapped"
                ));
            }
            let buffer =
                Buffer::create(memory, Origin::Shared, &complete(params), std::ptr::null_mut());
            Buffer::on_release(&buffer, callback);
            Ok(buffer.into_raw())
        })
    }
}

extern "C" fn nothing<A>(_: *mut iree_hal_slab_provider_t, _: A) {}

extern "C" fn query_stats(
    _: *const iree_hal_slab_provider_t,
    _: *mut iree_hal_slab_provider_visited_set_t,
    _: *mut iree_hal_slab_provider_stats_t,
) {
}

unsafe extern "C" fn query_properties(
    this: *const iree_hal_slab_provider_t,
    memory_type: *mut iree_hal_memory_type_t,
    usage: *mut iree_hal_buffer_usage_t,
) {
    // SAFETY: the vtable's contract.
    unsafe {
        (*memory_type, *usage) =
            (coherence::honest(MEMORY_TYPE, SlabProvider::of(this).is_coherent), USAGE)
    }
}

static VTABLE: iree_hal_slab_provider_vtable_t = iree_hal_slab_provider_vtable_t {
    destroy: Some(destroy::<SlabProvider>),
    acquire_slab: Some(acquire_slab),
    release_slab: Some(release_slab),
    wrap_buffer: Some(wrap_buffer),
    // Device memory is resident from the start, and there is no cache to trim or to report on.
    prefault: Some(nothing),
    trim: Some(nothing),
    query_stats: Some(query_stats),
    query_properties: Some(query_properties),
};
