//! The initializers that a session replaces with `AddInitializer`.
//!
//! A graph shows only the model's own values, and no function reads the session's. But a name cannot
//! be added twice, so trying that on a copy of the options tells whether it is there.

use std::collections::BTreeSet;
use std::ptr::null;

use anyhow::Result;

use super::*;

pub struct Overrides(Owned<OrtSessionOptions>);

/// # Safety
///
/// `options` must be live.
unsafe fn copy(options: *const OrtSessionOptions) -> Result<Owned<OrtSessionOptions>> {
    // SAFETY: a constructor with its release.
    unsafe { Ok(Owned::new(get!(CloneSessionOptions(options))?, api().ReleaseSessionOptions)) }
}

impl Overrides {
    /// # Safety
    ///
    /// `options` must be live.
    pub unsafe fn of(options: *const OrtSessionOptions) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        unsafe { copy(options) }.map(Self)
    }

    /// Those of `names` that the session has a value for.
    pub fn among<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<BTreeSet<&'a str>> {
        let (mut names, mut byte) = (BTreeSet::from_iter(names), 0_u8);
        // SAFETY: each is a constructor with its release, and outlives what refers to it.
        unsafe {
            let host = get!(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault))?;
            let host = Owned::new(host, api().ReleaseMemoryInfo);
            let (data, element) = ((&raw mut byte).cast(), ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
            let value =
                get!(CreateTensorWithDataAsOrtValue(host.as_ptr(), data, 1, null(), 0, element))?;
            let value = Owned::new(value, api().ReleaseValue);
            let options = copy(self.0.as_ptr())?;
            names.retain(|name| {
                call!(AddInitializer(options.as_ptr(), c_text(name).as_ptr(), value.as_ptr()))
                    .is_err()
            });
        }
        Ok(names)
    }
}
