//! The allocator of a device's memory, for one session or for all.

use std::ffi::c_void;
use std::panic::catch_unwind;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::Class;
use crate::memory;
use crate::ort::*;

/// It holds no device, since ONNX Runtime makes one as soon as the library is registered.
pub struct Allocator {
    pub uri: String,
    pub info: &'static OrtMemoryInfo,
    pub logger: Logger,
}

impl Class for Allocator {
    type Table = OrtAllocator;
}

impl Allocator {
    pub fn create(self) -> *mut OrtAllocator {
        self.into_object(OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(allocate),
            Free: Some(free),
            Info: Some(info),
            ..Default::default()
        })
    }
}

unsafe extern "C" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
    // SAFETY: the interface's contract.
    let Allocator { uri, logger, .. } = unsafe { Allocator::of(this) };
    match catch_unwind(|| (size != 0).then(|| memory::allocate(uri, size))) {
        Ok(Some(Ok(address))) => return with_exposed_provenance_mut(address),
        Ok(Some(Err(error))) => logger.say(
            ORT_LOGGING_LEVEL_ERROR,
            format_args!("cannot allocate {size} bytes on {uri}: {error:#}"),
        ),
        _ => {}
    }
    null_mut()
}

extern "C" fn free(_: *mut OrtAllocator, block: *mut c_void) {
    let _ = catch_unwind(|| memory::free(block.addr()));
}

unsafe extern "C" fn info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: the interface's contract.
    unsafe { Allocator::of(this) }.info
}
