//! What buffers say of their caches, on a device whose memory needs syncs.
//!
//! A scoped mapping is synced by the driver. So `HOST_COHERENT` matters only to a caller that keeps
//! a pointer, and that one gets coherent memory or a refusal. Other buffers just do not claim it.

use iree_sys::*;

/// Of coherent memory, on such a device.
pub const MAX_BUFFER_BYTES: usize = libnpu::Device::MAX_COHERENT_BYTES;

pub fn is_asked_for(params: &iree_hal_buffer_params_t) -> bool {
    params.type_ & IREE_HAL_MEMORY_TYPE_HOST_COHERENT != 0
}

/// For memory that the driver allocates.
pub fn is_relied_on(params: &iree_hal_buffer_params_t) -> bool {
    let lasting = IREE_HAL_BUFFER_USAGE_MAPPING_PERSISTENT | IREE_HAL_BUFFER_USAGE_SHARING_EXPORT;
    is_asked_for(params) && params.usage & lasting != 0
}

pub fn honest(type_: iree_hal_memory_type_t, is_coherent: bool) -> iree_hal_memory_type_t {
    if is_coherent { type_ } else { type_ & !IREE_HAL_MEMORY_TYPE_HOST_COHERENT }
}

/// What an allocation with `params` will be like.
pub fn foresee(
    params: iree_hal_buffer_params_t,
    is_device_coherent: bool,
) -> iree_hal_buffer_params_t {
    let type_ = honest(params.type_, is_device_coherent || is_relied_on(&params));
    iree_hal_buffer_params_t { type_, ..params }
}
