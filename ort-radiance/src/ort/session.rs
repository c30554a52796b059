//! A session of our own on the CPU provider.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use anyhow::Result;
use compile::graph::Element;

use super::*;

pub struct Session(Owned<OrtSession>);

/// A tensor in the host's memory.
pub fn host_tensor(element: Element, shape: &[i64]) -> Result<Owned<OrtValue>> {
    // SAFETY: the allocator is static, and it copies the shape.
    let value = unsafe {
        let allocator = get!(GetAllocatorWithDefaultOptions())?;
        get!(CreateTensorAsOrtValue(allocator, shape.as_ptr(), shape.len(), element.0))?
    };
    // SAFETY: it is ours.
    Ok(unsafe { Owned::new(value, api().ReleaseValue) })
}

impl Session {
    /// Only for as long as the user's own session lives, which keeps the process's one environment.
    pub fn new(onnx: &[u8]) -> Result<Self> {
        // SAFETY: each is a constructor with its release, and the model is copied.
        unsafe {
            let environment = Owned::new(
                get!(CreateEnv(ORT_LOGGING_LEVEL_WARNING, c"".as_ptr()))?,
                api().ReleaseEnv,
            );
            let options = Owned::new(get!(CreateSessionOptions())?, api().ReleaseSessionOptions);
            // Its errors are passed on.
            call!(SetSessionLogSeverityLevel(options.as_ptr(), ORT_LOGGING_LEVEL_FATAL as _))?;
            let session = get!(CreateSessionFromArray(
                environment.as_ptr(),
                onnx.as_ptr().cast(),
                onnx.len(),
                options.as_ptr()
            ))?;
            Ok(Self(Owned::new(session, api().ReleaseSession)))
        }
    }

    /// `names` are those of the inputs, and then of the outputs that are wanted.
    pub fn run(
        &self,
        names: &[CString],
        inputs: &[Owned<OrtValue>],
    ) -> Result<Vec<Owned<OrtValue>>> {
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let (given, wanted) = names.split_at(inputs.len());
        let inputs: Vec<_> = inputs.iter().map(|value| value.as_ptr().cast_const()).collect();
        let mut outputs = vec![null_mut(); wanted.len()];
        // SAFETY: the arrays are as long as we say, and it makes the outputs.
        unsafe {
            call!(Run(
                self.0.as_ptr(),
                null(),
                given.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                wanted.as_ptr(),
                wanted.len(),
                outputs.as_mut_ptr()
            ))?;
            Ok(outputs.into_iter().map(|value| Owned::new(value, api().ReleaseValue)).collect())
        }
    }
}
