//! Queue-ordered allocation. A buffer gets its memory when its alloca goes into a ring, and loses
//! it when its dealloca has come out.

use std::sync::Arc;

use iree_sys::*;

use crate::ffi::slice;
use crate::object::Ref;
use crate::pool::Axes;
use crate::status::{Result, Status, status};

pub struct Alloca {
    /// Ahead of `source`, which must outlive it.
    buffer: Ref<iree_hal_buffer_t>,
    source: Source,
    params: iree_hal_buffer_params_t,
    pub size: usize,
}

pub enum Source {
    Allocator(Ref<iree_hal_allocator_t>),
    Pool { pool: Ref<iree_hal_pool_t>, axes: Arc<Axes>, may_wait: bool },
}

impl Alloca {
    /// Makes a buffer with no memory yet.
    pub fn new(
        source: Source,
        placement: iree_hal_buffer_placement_t,
        params: iree_hal_buffer_params_t,
        size: usize,
        host: iree_allocator_t,
    ) -> Result<Self> {
        // SAFETY: it is a constructor, and takes only values.
        let buffer = unsafe {
            Ref::receive(|out| {
                iree_hal_local_transient_buffer_create(placement, params, size, size, host, out)
            })
        }?;
        Ok(Self { buffer, source, params, size })
    }

    pub fn buffer(&self) -> Ref<iree_hal_buffer_t> {
        self.buffer.clone()
    }

    /// Gives the buffer its memory, or returns false if that has to wait for some to be freed.
    pub fn commit(&self, queue: usize, is_device_busy: bool) -> Result<bool> {
        if self.buffer.has_memory() {
            return Ok(true);
        }
        let backing = match &self.source {
            Source::Allocator(allocator) => unless_short(self.allocate(allocator), is_device_busy)?,
            Source::Pool { pool, axes, may_wait } => {
                self.reserve(pool, axes, queue, *may_wait, is_device_busy)?
            }
        };
        let Some(backing) = backing else { return Ok(false) };
        // SAFETY: we hold both, and the first is transient and has no memory.
        unsafe {
            iree_hal_local_transient_buffer_stage_backing(self.buffer.as_ptr(), backing.as_ptr());
            iree_hal_local_transient_buffer_commit(self.buffer.as_ptr());
        }
        Ok(true)
    }

    fn allocate(&self, allocator: &Ref<iree_hal_allocator_t>) -> Result<Ref<iree_hal_buffer_t>> {
        let allocator = allocator.as_ptr();
        // SAFETY: it is a constructor, and we hold the allocator.
        unsafe {
            Ref::receive(|out| {
                iree_hal_allocator_allocate_buffer(allocator, self.params, self.size, out)
            })
        }
    }

    fn reserve(
        &self,
        pool: &Ref<iree_hal_pool_t>,
        axes: &Axes,
        queue: usize,
        may_wait: bool,
        is_device_busy: bool,
    ) -> Result<Option<Ref<iree_hal_buffer_t>>> {
        let (pool, frontier) = (pool.as_ptr(), axes.frontier(queue));
        let (mut reservation, mut info, mut result) = Default::default();
        // SAFETY: we hold the pool, the pointers are to locals, and the status is ours.
        let acquired = unsafe {
            Status::check(iree_hal_pool_acquire_reservation(
                pool,
                self.size,
                self.params.min_alignment.max(1),
                frontier.as_ptr(),
                IREE_HAL_POOL_RESERVE_FLAG_ALLOW_WAIT_FRONTIER,
                &mut reservation,
                &mut info,
                &mut result,
            ))
        };
        if unless_short(acquired, is_device_busy)?.is_none()
            || matches!(result, IREE_HAL_POOL_ACQUIRE_EXHAUSTED | IREE_HAL_POOL_ACQUIRE_OVER_BUDGET)
        {
            return Ok(None);
        }

        let last_use = info.wait_frontier;
        // SAFETY: a frontier's entries follow it, and this one lives as long as the reservation.
        let awaited = unsafe {
            last_use
                .as_ref()
                .map_or(&[][..], |header| slice(last_use.add(1).cast(), header.entry_count.into()))
        };
        let backing = if result == IREE_HAL_POOL_ACQUIRE_OK_NEEDS_WAIT && !may_wait {
            Err(status!(
                IREE_STATUS_RESOURCE_EXHAUSTED,
                "the pool's only {} bytes were last another queue's; allow that with \
                 IREE_HAL_ALLOCA_FLAG_ALLOW_POOL_WAIT_FRONTIER",
                self.size
            ))
        } else if awaited.iter().all(|entry| axes.has_reached(entry)) {
            // SAFETY: it is a constructor, and the reservation is from this pool.
            unsafe {
                Ref::receive(|out| {
                    iree_hal_pool_materialize_reservation(pool, self.params, &reservation, 0, out)
                })
            }
            .map(Some)
        } else {
            Ok(None)
        };
        // SAFETY: the reservation goes to exactly one owner.
        unsafe {
            match backing {
                Ok(Some(_)) => iree_hal_local_transient_buffer_attach_reservation(
                    self.buffer.as_ptr(),
                    pool,
                    &reservation,
                ),
                _ => iree_hal_pool_release_reservation(pool, &reservation, last_use),
            }
        }
        backing
    }
}

/// A lack of memory is no error while work in the rings may yet free some.
fn unless_short<T>(outcome: Result<T>, is_device_busy: bool) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == IREE_STATUS_RESOURCE_EXHAUSTED && is_device_busy => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub struct Dealloca {
    buffer: Ref<iree_hal_buffer_t>,
    axes: Option<Arc<Axes>>,
}

impl Dealloca {
    /// `None` if the buffer is not queue-ordered, and so lives until it is released.
    pub fn new(buffer: &Ref<iree_hal_buffer_t>, axes: Option<Arc<Axes>>) -> Result<Option<Self>> {
        buffer.is_transient().then(|| Ok(Self { buffer: buffer.allocation()?, axes })).transpose()
    }

    /// Takes the memory away, now that the queue has come this far.
    pub fn complete(&self, queue: usize) {
        let buffer = self.buffer.as_ptr();
        let frontier = self.axes.as_ref().map(|axes| {
            axes.advance(queue);
            axes.frontier(queue)
        });
        let frontier = frontier.as_ref().map_or(std::ptr::null(), |frontier| frontier.as_ptr());
        // SAFETY: we hold the buffer, which is transient. Both calls allow repetition.
        unsafe {
            iree_hal_local_transient_buffer_decommit(buffer);
            iree_hal_local_transient_buffer_release_reservation(buffer, frontier);
        }
    }
}
