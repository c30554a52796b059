//! Copies between the host and a device, or two devices.

use super::{Class, MEMORY};
use crate::memory;
use crate::ort::*;

pub struct Transfer {
    pub logger: Logger,
}

impl Class for Transfer {
    type Table = OrtDataTransferImpl;
}

impl Transfer {
    pub fn create(self) -> *mut OrtDataTransferImpl {
        self.into_object(OrtDataTransferImpl {
            ort_version_supported: ORT_API_VERSION,
            Release: Some(release),
            CanCopy: Some(can_copy),
            CopyTensors: Some(copy_tensors),
        })
    }
}

unsafe extern "C" fn release(this: *mut OrtDataTransferImpl) {
    // SAFETY: the interface's contract.
    unsafe { Transfer::release(this) }
}

unsafe extern "C" fn can_copy(
    _: *const OrtDataTransferImpl,
    source: *const OrtMemoryDevice,
    target: *const OrtMemoryDevice,
) -> bool {
    // SAFETY: the interface's contract.
    let sides = [source, target].map(|side| unsafe {
        (
            raw!(ep_api() => MemoryDevice_GetDeviceType(side)),
            raw!(ep_api() => MemoryDevice_GetVendorId(side)),
        )
    });
    sides.contains(&MEMORY)
        && sides.iter().all(|&side| side == MEMORY || side.0 == OrtMemoryInfoDeviceType_CPU)
}

unsafe extern "C" fn copy_tensors(
    this: *mut OrtDataTransferImpl,
    sources: *mut *const OrtValue,
    targets: *mut *mut OrtValue,
    _: *mut *mut OrtSyncStream,
    count: usize,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract.
    guard(|| unsafe {
        let mut pairs = slice(sources, count).iter().zip(slice(targets, count));
        pairs.try_for_each(|(&source, &target)| {
            let bytes = Tensor::of(source)?.bytes;
            memory::copy(bytes, Tensor::of(target)?.bytes)?;
            let message = format_args!("transferred a tensor of {} bytes", bytes.len());
            Transfer::of(this).logger.say(ORT_LOGGING_LEVEL_VERBOSE, message);
            Ok(())
        })
    })
}
