//! Loads executables. They are already machine code, so there is nothing to keep between loads.

use std::ffi::c_char;

use iree_sys::*;
use libnpu::EXECUTABLE_FORMAT;

use crate::executable::Executable;
use crate::ffi::{slice, text};
use crate::object::{Class, Ref, class, destroy};
use crate::status::{Result, answer, status};

type Handle = *mut iree_hal_executable_cache_t;

pub struct ExecutableCache(pub libnpu::Device);

class!(ExecutableCache, iree_hal_executable_cache_t);

fn mismatch(format: &str) -> String {
    format!(
        "code in the format `{format}` is for another device; this one runs `{EXECUTABLE_FORMAT}`, \
         which `npu compile` makes"
    )
}

impl ExecutableCache {
    /// Answers a module that is choosing among its executables. If it finds none, it only says
    /// that there is no device, so the cause is logged here.
    pub fn accepts(npu: &libnpu::Device, format: &str) -> bool {
        let is_supported = npu.supports_format(format);
        if !is_supported {
            log::warn!("{}", mismatch(format));
        }
        is_supported
    }

    fn prepare(
        &self,
        format: &str,
        data: &[u8],
        constants: &[u32],
    ) -> Result<Ref<iree_hal_executable_t>> {
        if !self.0.supports_format(format) {
            return Err(status!(IREE_STATUS_INCOMPATIBLE, "{}", mismatch(format)));
        }
        let loaded = self.0.load_with_constants(data, constants)?;
        if loaded.kernels().len() == 0 {
            return Err(status!(
                IREE_STATUS_INVALID_ARGUMENT,
                "the executable is a whole program with no kernels; start it with `npu run`"
            ));
        }
        Ok(Executable::create(loaded))
    }
}

unsafe extern "C" fn infer_format(
    _: Handle,
    _: iree_hal_executable_caching_mode_t,
    data: iree_const_byte_span_t,
    capacity: usize,
    out_format: *mut c_char,
    out_size: *mut usize,
) -> iree_status_t {
    let infer = || {
        // SAFETY: the vtable's contract.
        let file = libnpu::infer_format(unsafe { slice(data.data, data.data_length) })
            .map_err(|error| status!(IREE_STATUS_INCOMPATIBLE, "{error}"))?;
        let name = [file.format.as_bytes(), b"\0"].concat();
        if name.len() > capacity {
            let needed = name.len();
            return Err(status!(
                IREE_STATUS_OUT_OF_RANGE,
                "the format needs {needed} bytes, not {capacity}"
            ));
        }
        // SAFETY: the vtable's contract, and the name fits.
        unsafe { out_format.copy_from_nonoverlapping(name.as_ptr().cast(), name.len()) };
        Ok(file.size)
    };
    // SAFETY: the vtable's contract.
    unsafe { answer(out_size, infer) }
}

unsafe extern "C" fn can_prepare_format(
    this: Handle,
    _: iree_hal_executable_caching_mode_t,
    format: iree_string_view_t,
) -> bool {
    // SAFETY: the vtable's contract.
    unsafe { ExecutableCache::of(this).0.supports_format(&text(format)) }
}

unsafe extern "C" fn prepare_executable(
    this: Handle,
    params: *const iree_hal_executable_params_t,
    out: *mut *mut iree_hal_executable_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    unsafe {
        let iree_hal_executable_params_t {
            executable_format,
            executable_data: data,
            constants,
            constant_count,
            ..
        } = *params;
        let (data, constants) =
            (slice(data.data, data.data_length), slice(constants, constant_count));
        answer(out, || {
            ExecutableCache::of(this)
                .prepare(&text(executable_format), data, constants)
                .map(Ref::into_raw)
        })
    }
}

static VTABLE: iree_hal_executable_cache_vtable_t = iree_hal_executable_cache_vtable_t {
    destroy: Some(destroy::<ExecutableCache>),
    infer_format: Some(infer_format),
    can_prepare_format: Some(can_prepare_format),
    prepare_executable: Some(prepare_executable),
};
