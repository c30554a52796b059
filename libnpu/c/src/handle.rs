//! Opaque handles. Each pointer is null, or one that this library has made and not yet freed.

use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::error::{self, Result, guard_quietly};
use crate::pointer::{Out, check};

#[derive(Clone, Copy)]
pub enum Kind {
    Device,
    Buffer,
    Fence,
    Watch,
    File,
    Executable,
    Kernel,
    Queue,
    Recorder,
    CommandBuffer,
}

impl Kind {
    fn tag(self) -> u64 {
        u64::from_le_bytes(*b"\0libnpu\xff") | self as u64
    }

    fn name(self) -> &'static str {
        match self {
            Self::Device => "a device",
            Self::Buffer => "a buffer",
            Self::Fence => "a fence",
            Self::Watch => "a watch",
            Self::File => "a file",
            Self::Executable => "an executable",
            Self::Kernel => "a kernel",
            Self::Queue => "a queue",
            Self::Recorder => "a recorder",
            Self::CommandBuffer => "a command buffer",
        }
    }
}

pub trait Object: Send + Sync {
    /// No two types share one.
    const KIND: Kind;
}

#[repr(C)]
pub struct Handle<T> {
    tag: u64,
    /// `None` only while it is being ended.
    object: Option<T>,
}

fn check_kind<T: Object>(pointer: *const Handle<T>, name: &str) -> Result<()> {
    check(pointer, name)?;
    // SAFETY: every handle starts with its tag.
    if unsafe { pointer.cast::<u64>().read() } != T::KIND.tag() {
        return Err(error::invalid(format!("`{name}` is not {}", T::KIND.name())));
    }
    Ok(())
}

fn ended(name: &str) -> error::Failure {
    error::invalid(format!("`{name}` has been released"))
}

/// A handle that other threads may be using too.
#[repr(transparent)]
pub struct Shared<'a, T>(*const Handle<T>, PhantomData<&'a T>);

impl<T> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<'_, T> {}

impl<'a, T: Object> Shared<'a, T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self, name: &str) -> Result<&'a T> {
        check_kind(self.0, name)?;
        // SAFETY: it is a live handle of this type.
        unsafe { &(*self.0).object }.as_ref().ok_or_else(|| ended(name))
    }
}

/// One that this call has to itself.
#[repr(transparent)]
pub struct Exclusive<T>(*mut Handle<T>);

impl<T: Object> Exclusive<T> {
    fn slot(&mut self, name: &str) -> Result<&mut Option<T>> {
        check_kind(self.0, name)?;
        // SAFETY: it is a live handle of this type, which no other call is using.
        Ok(unsafe { &mut (*self.0).object })
    }

    pub fn get(&mut self, name: &str) -> Result<&mut T> {
        self.slot(name)?.as_mut().ok_or_else(|| ended(name))
    }

    /// Frees the handle, unless `end` gives the object back.
    pub fn try_end(
        mut self,
        name: &str,
        end: impl FnOnce(T) -> Result<(), (T, error::Failure)>,
    ) -> Result<()> {
        let slot = self.slot(name)?;
        if let Some(Err((object, failure))) = slot.take().map(end) {
            *slot = Some(object);
            return Err(failure);
        }
        // SAFETY: it came from `Box::into_raw`, and the caller gives it up.
        drop(unsafe { Box::from_raw(self.0) });
        Ok(())
    }

    /// A handle of another kind is left alone.
    pub fn destroy(self) {
        if !self.0.is_null() {
            guard_quietly(|| {
                self.try_end("handle", |object| {
                    drop(object);
                    Ok(())
                })
            });
        }
    }
}

/// Where a new handle goes.
#[repr(transparent)]
pub struct Created<T>(Out<*mut Handle<T>>);

impl<T: Object> Created<T> {
    /// The place is checked and cleared before `make` runs.
    pub fn with(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.0.set(name, null_mut())?;
        let handle = Box::new(Handle { tag: T::KIND.tag(), object: Some(make()?) });
        self.0.set(name, Box::into_raw(handle))
    }
}
