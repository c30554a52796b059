//! Rust values as IREE's objects, and counted references to any of those.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{NonNull, null_mut};

use iree_sys::*;

use crate::status::{Result, Status, guard_quietly, status};

/// A type of IREE's that has a reference count.
pub trait Counted {
    const RETAIN: unsafe extern "C" fn(*mut Self);
    const RELEASE: unsafe extern "C" fn(*mut Self);
}

macro_rules! counted {
    ($($type:ty: $retain:ident, $release:ident;)*) => {$(
        impl Counted for $type {
            const RETAIN: unsafe extern "C" fn(*mut Self) = $retain;
            const RELEASE: unsafe extern "C" fn(*mut Self) = $release;
        }
    )*};
}

counted! {
    iree_async_frontier_tracker_t:
        iree_async_frontier_tracker_retain, iree_async_frontier_tracker_release;
    iree_async_notification_t: iree_async_notification_retain, iree_async_notification_release;
    iree_async_proactor_pool_t: iree_async_proactor_pool_retain, iree_async_proactor_pool_release;
    iree_hal_allocator_t: iree_hal_allocator_retain, iree_hal_allocator_release;
    iree_hal_buffer_t: iree_hal_buffer_retain, iree_hal_buffer_release;
    iree_hal_channel_t: iree_hal_channel_retain, iree_hal_channel_release;
    iree_hal_channel_provider_t:
        iree_hal_channel_provider_retain, iree_hal_channel_provider_release;
    iree_hal_command_buffer_t: iree_hal_command_buffer_retain, iree_hal_command_buffer_release;
    iree_hal_device_t: iree_hal_device_retain, iree_hal_device_release;
    iree_hal_driver_t: iree_hal_driver_retain, iree_hal_driver_release;
    iree_hal_event_t: iree_hal_event_retain, iree_hal_event_release;
    iree_hal_executable_t: iree_hal_executable_retain, iree_hal_executable_release;
    iree_hal_executable_cache_t:
        iree_hal_executable_cache_retain, iree_hal_executable_cache_release;
    iree_hal_file_t: iree_hal_file_retain, iree_hal_file_release;
    iree_hal_pool_t: iree_hal_pool_retain, iree_hal_pool_release;
    iree_hal_profile_sink_t: iree_hal_profile_sink_retain, iree_hal_profile_sink_release;
    iree_hal_semaphore_t: iree_hal_semaphore_retain, iree_hal_semaphore_release;
    iree_hal_slab_provider_t: iree_hal_slab_provider_retain, iree_hal_slab_provider_release;
}

/// One reference to an object, ours or another driver's.
#[repr(transparent)]
pub struct Ref<H: Counted>(NonNull<H>);

// SAFETY: IREE's objects belong to no thread, and their counts are atomic.
unsafe impl<H: Counted> Send for Ref<H> {}
// SAFETY: as for `Send`.
unsafe impl<H: Counted> Sync for Ref<H> {}

impl<H: Counted> Ref<H> {
    /// # Safety
    ///
    /// `handle` must be null or a live object.
    pub unsafe fn retain(handle: *mut H) -> Option<Self> {
        NonNull::new(handle).map(|handle| Self::clone(&ManuallyDrop::new(Self(handle))))
    }

    /// [`Self::retain`], for an argument that must not be null.
    ///
    /// # Safety
    ///
    /// The same.
    pub unsafe fn require(handle: *mut H, name: &str) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        unsafe { Self::retain(handle) }
            .ok_or_else(|| status!(IREE_STATUS_INVALID_ARGUMENT, "the {name} is null"))
    }

    /// Calls one of IREE's constructors.
    ///
    /// # Safety
    ///
    /// `create` must return a status of its own and, if that is OK, have written a reference.
    pub unsafe fn receive(create: impl FnOnce(*mut *mut H) -> iree_status_t) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the caller vouches for it.
        unsafe { Status::check(create(&mut handle)) }?;
        NonNull::new(handle).map(Self).ok_or_else(|| Status::from_code(IREE_STATUS_INTERNAL))
    }

    pub fn as_ptr(&self) -> *mut H {
        self.0.as_ptr()
    }

    /// Hands the reference over to IREE.
    pub fn into_raw(self) -> *mut H {
        ManuallyDrop::new(self).as_ptr()
    }

    /// Our state, if the object is a `T`.
    pub fn downcast<T: Class<Handle = H>>(&self) -> Option<&T> {
        // SAFETY: we hold a reference.
        unsafe { T::downcast(self.as_ptr()) }
    }
}

impl<H: Counted> Clone for Ref<H> {
    fn clone(&self) -> Self {
        // SAFETY: we hold a reference.
        unsafe { H::RETAIN(self.as_ptr()) };
        Self(self.0)
    }
}

impl<H: Counted> Drop for Ref<H> {
    fn drop(&mut self) {
        // SAFETY: we hold a reference, and give it up.
        unsafe { H::RELEASE(self.as_ptr()) }
    }
}

#[repr(C)]
struct Object<T: Class> {
    /// IREE changes it as it likes.
    header: UnsafeCell<MaybeUninit<T::Header>>,
    state: T,
}

/// The state behind one of our vtables.
pub trait Class: Sized + Send + Sync {
    /// What IREE's functions take.
    type Handle: Counted;
    /// What IREE expects at the object's address. It starts like an `iree_hal_resource_t`.
    type Header;
    /// The address of a static, whose `destroy` frees the object with [`destroy`].
    const VTABLE: *const c_void;

    /// Makes an object whose header is zero but for its count and its vtable.
    fn into_object(self) -> Ref<Self::Handle> {
        const { assert!(size_of::<Self::Header>() >= size_of::<iree_hal_resource_t>()) };
        let object = Object { header: UnsafeCell::new(MaybeUninit::zeroed()), state: self };
        let object = NonNull::from(Box::leak(Box::new(object)));
        // SAFETY: the header is at the start, and has room for it.
        unsafe { object.cast().write(iree_hal_resource_t { ref_count: 1, vtable: Self::VTABLE }) };
        Ref(object.cast())
    }

    /// # Safety
    ///
    /// `handle` must come from [`Self::into_object`], and live for `'a`.
    unsafe fn of<'a>(handle: *const Self::Handle) -> &'a Self {
        // SAFETY: the caller vouches for it.
        unsafe { &(*handle.cast::<Object<Self>>()).state }
    }

    /// # Safety
    ///
    /// `handle` must be null or an object that lives for `'a`.
    unsafe fn downcast<'a>(handle: *const Self::Handle) -> Option<&'a Self> {
        let resource = handle.cast::<iree_hal_resource_t>();
        // SAFETY: every object starts with a resource, and only ours have our vtable.
        unsafe {
            (!handle.is_null() && (*resource).vtable == Self::VTABLE).then(|| Self::of(handle))
        }
    }
}

/// Implements [`Class`] with the static `VTABLE` of the calling file.
macro_rules! class {
    ($state:ty, $handle:ty) => {
        class!($state, $handle, iree_sys::iree_hal_resource_t);
    };
    ($state:ty, $handle:ty, $header:ty) => {
        impl $crate::object::Class for $state {
            type Handle = $handle;
            type Header = $header;
            const VTABLE: *const std::ffi::c_void = (&raw const VTABLE).cast();
        }
    };
}
pub(crate) use class;

/// # Safety
///
/// `handle` must come from [`Class::into_object`], and have no reference left.
pub unsafe extern "C" fn destroy<T: Class>(handle: *mut T::Handle) {
    // SAFETY: the caller vouches for it.
    guard_quietly(|| drop(unsafe { Box::from_raw(handle.cast::<Object<T>>()) }));
}
