//! Keeps ONNX Runtime's selection policies from choosing the emulator.
//!
//! A policy takes the first device of a type, and every type has a policy. A provider cannot tell
//! that from a choice by name. But devices are in order: first those whose vendor is their provider's,
//! and then by the provider's name. So an emulator has no vendor, and this provider, which takes no
//! node, has a name that comes just ahead. Real hardware, anyone's, comes ahead of both.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use super::Class;
use super::factory::{VENDOR, VERSION, constant};
use crate::ort::*;

/// The id and the name of a vendor that is no provider's.
pub const NO_VENDOR: (u32, &CStr) = (0, c"None");
const NAME: &CStr = c"RadianceDecoyExecutionProvider";

struct Factory;

impl Class for Factory {
    type Table = OrtEpFactory;
}

struct Provider;

impl Class for Provider {
    type Table = OrtEp;
}

pub fn factory() -> *mut OrtEpFactory {
    Factory.into_object(OrtEpFactory {
        ort_version_supported: ORT_API_VERSION,
        GetName: constant!(*const c_char, NAME.as_ptr()),
        GetVendor: constant!(*const c_char, VENDOR.as_ptr()),
        GetVendorId: constant!(u32, NO_VENDOR.0),
        GetVersion: constant!(*const c_char, VERSION.as_ptr().cast()),
        IsStreamAware: constant!(bool, false),
        GetSupportedDevices: Some(list_devices),
        CreateEp: Some(create_provider),
        ReleaseEp: Some(release_provider),
        CreateDataTransfer: Some(create_no_transfer),
        ..Default::default()
    })
}

unsafe extern "C" fn list_devices(
    this: *mut OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    _: usize,
    devices: *mut *mut OrtEpDevice,
    room: usize,
    count: *mut usize,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract. The hardware is never released.
    guard(|| unsafe {
        anyhow::ensure!(room > 0, "there is no room for a device");
        let hardware = get!(ep_api() => CreateHardwareDevice(
            OrtHardwareDeviceType_NPU, NO_VENDOR.0, 0, NO_VENDOR.1.as_ptr(), null()
        ))?;
        devices.write(get!(ep_api() => CreateEpDevice(this, hardware, null(), null()))?);
        count.write(1);
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    _: *mut OrtEpFactory,
    _: *const *const OrtHardwareDevice,
    _: *const *const OrtKeyValuePairs,
    _: usize,
    _: *const OrtSessionOptions,
    logger: *const OrtLogger,
    out: *mut *mut OrtEp,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract.
    guard(|| unsafe {
        let message = format_args!("there is no NPU; the emulator has to be chosen by name");
        Logger::new(logger).say(ORT_LOGGING_LEVEL_WARNING, message);
        out.write(Provider.into_object(OrtEp {
            ort_version_supported: ORT_API_VERSION,
            GetName: Some(name),
            GetCapability: Some(take_nothing),
            ..Default::default()
        }));
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_: *mut OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: the interface's contract.
    unsafe { Provider::release(provider) }
}

unsafe extern "C" fn create_no_transfer(
    _: *mut OrtEpFactory,
    out: *mut *mut OrtDataTransferImpl,
) -> *mut OrtStatus {
    // SAFETY: the interface's contract.
    unsafe { out.write(null_mut()) };
    null_mut()
}

extern "C" fn name(_: *const OrtEp) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn take_nothing(
    _: *mut OrtEp,
    _: *const OrtGraph,
    _: *mut OrtEpGraphSupportInfo,
) -> *mut OrtStatus {
    null_mut()
}
