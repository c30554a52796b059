//! The device node with no library in between.

#![expect(missing_docs, reason = "each is one call")]
#![allow(clippy::not_unsafe_ptr_arg_deref, reason = "bad pointers are what is tested")]

use std::fs::File;
use std::os::fd::AsRawFd;

use memmap2::{MmapMut, MmapOptions};
use nix::errno::Errno;
use uapi::init;
use uapi::ioctl::*;
use uapi::request::*;
use zerocopy::{FromBytes, IntoBytes};

pub struct Node(pub File);

impl Node {
    pub fn open() -> Self {
        Self(File::options().read(true).write(true).open("/dev/npu0").unwrap())
    }

    pub fn call_at(&self, request: u32, argument: *mut u8) -> Result<i32, Errno> {
        // SAFETY: the tests point it only at memory of their own, or at none.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request.into(), argument) })
    }

    pub fn call<T: FromBytes + IntoBytes>(
        &self,
        request: u32,
        mut argument: T,
    ) -> Result<T, Errno> {
        self.call_at(request, argument.as_mut_bytes().as_mut_ptr()).map(|_| argument)
    }

    pub fn refusal(&self, request: u32, argument: impl FromBytes + IntoBytes) -> Option<Errno> {
        self.call(request, argument).err()
    }

    pub fn create(&self, size: u64, flags: u32) -> BufferCreate {
        self.call(IOCTL_BUFFER_CREATE, init!(BufferCreate { size, flags })).unwrap()
    }

    pub fn destroy(&self, handle: u32) {
        self.call(IOCTL_BUFFER_DESTROY, init!(BufferDestroy { handle })).unwrap();
    }

    pub fn map(&self, offset: u64, size: usize) -> Result<MmapMut, Errno> {
        // SAFETY: the tests give the device no work that writes these mappings.
        unsafe { MmapOptions::new().offset(offset).len(size).map_mut(&self.0) }.map_err(errno)
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap())
}

/// A request number for an argument of another size.
pub fn resized(request: u32, size: usize) -> u32 {
    request & !(0x3fff << 16) | (size as u32) << 16
}

pub fn wait_for(point: &Point, deadline_ns: u64) -> FenceWait {
    init!(FenceWait { points: &raw const *point as u64, count: 1, deadline_ns })
}
