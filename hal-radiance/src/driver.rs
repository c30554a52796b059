//! The driver: it lists devices and opens them.

use std::fmt::Write;

use iree_sys::*;

use crate::device::Device;
use crate::ffi::{slice, text, view};
use crate::object::{Class, Ref, class, destroy};
use crate::status::{Result, Status, answer, guard, status};

pub const SCHEME: &str = "radiance://";

pub struct Driver {
    pub identifier: String,
    /// What the default device is, if not libnpu's.
    pub default_uri: Option<String>,
}

class!(Driver, iree_hal_driver_t);

pub fn open(uri: Option<&str>) -> Result<libnpu::Device> {
    Ok(uri.map_or_else(libnpu::Device::open_default, libnpu::Device::open)?)
}

impl Driver {
    /// 0 is the default device, and the listed ones follow.
    fn uri_of(&self, id: iree_hal_device_id_t) -> Result<Option<String>> {
        let Some(index) = id.checked_sub(1) else { return Ok(self.default_uri.clone()) };
        match libnpu::list_devices().into_iter().nth(index) {
            Some(entry) => Ok(Some(entry.uri)),
            None => Err(status!(IREE_STATUS_NOT_FOUND, "no radiance device has the id {id}")),
        }
    }

    /// Puts together again the URI that IREE has taken apart.
    ///
    /// # Safety
    ///
    /// The strings of `params` must be valid.
    unsafe fn open(base: Option<String>, params: &[iree_string_pair_t]) -> Result<libnpu::Device> {
        let mut uri = base;
        for pair in params {
            // SAFETY: each union holds one view under two names, for which the caller vouches.
            let (key, value) =
                unsafe { (text(pair.__bindgen_anon_1.key), text(pair.__bindgen_anon_2.value)) };
            let uri = uri.get_or_insert_with(|| SCHEME.to_owned());
            let _ = write!(uri, "{}{key}={value}", if uri.contains('?') { '&' } else { '?' });
        }
        open(uri.as_deref())
    }

    fn describe(&self, id: iree_hal_device_id_t) -> Result<String> {
        let npu = open(self.uri_of(id)?.as_deref())?;
        let libnpu::Capabilities { hardware_version: (major, minor), geometry, limits, .. } =
            npu.capabilities();
        let libnpu::Geometry { clusters, cores, warps, lanes, shared_memory, .. } = geometry;
        let yes = |is_so| if is_so { "yes" } else { "no" };
        Ok(format!(
            "- uri: {}\n- hardware version: {major}.{minor}\n- emulated: {}\n\
             - geometry: {clusters} clusters x {cores} cores x {warps} warps x {lanes} lanes\n\
             - shared memory: {shared_memory} bytes a cluster\n- largest buffer: {} bytes\n\
             - imports with no copy: {}\n- executable format: {}\n",
            npu.uri(),
            yes(npu.capabilities().emulated),
            limits.buffer_bytes,
            yes(npu.capabilities().pinning),
            libnpu::EXECUTABLE_FORMAT,
        ))
    }
}

/// The list and its strings in one allocation, which IREE frees.
///
/// # Safety
///
/// `allocator` must be valid.
unsafe fn list_devices(
    allocator: iree_allocator_t,
) -> Result<(usize, *mut iree_hal_device_info_t)> {
    let entries = libnpu::list_devices();
    let table_size = entries.len() * size_of::<iree_hal_device_info_t>();
    let text_size: usize =
        entries.iter().map(|entry| entry.uri.len() + entry.description.len()).sum();
    let mut block = std::ptr::null_mut();
    // SAFETY: the caller vouches for the allocator, and the status is ours.
    unsafe {
        Status::check(iree_allocator_malloc(allocator, table_size + text_size + 1, &mut block))
    }?;

    let (table, mut next) =
        (block.cast::<iree_hal_device_info_t>(), block.cast::<u8>().wrapping_add(table_size));
    let mut store = |text: &str| {
        let stored = iree_string_view_t { data: next.cast(), size: text.len() };
        // SAFETY: the block has room for each string once.
        unsafe { next.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        next = next.wrapping_add(text.len());
        stored
    };
    for (index, entry) in entries.iter().enumerate() {
        let path = store(entry.uri.strip_prefix(SCHEME).unwrap_or(&entry.uri));
        let info =
            iree_hal_device_info_t { device_id: index + 1, path, name: store(&entry.description) };
        // SAFETY: the block starts with room for each entry.
        unsafe { table.add(index).write(info) };
    }
    Ok((entries.len(), table))
}

unsafe extern "C" fn query_available_devices(
    _: *mut iree_hal_driver_t,
    allocator: iree_allocator_t,
    count: *mut usize,
    infos: *mut *mut iree_hal_device_info_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    guard(|| unsafe { list_devices(allocator).map(|list| (*count, *infos) = list) })
}

unsafe extern "C" fn dump_device_info(
    this: *mut iree_hal_driver_t,
    id: iree_hal_device_id_t,
    builder: *mut iree_string_builder_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract, and the status is ours.
    guard(|| unsafe {
        // One device that this user cannot open should not end a listing of them all.
        let text = Driver::of(this).describe(id).unwrap_or_else(|error| format!("- {error}\n"));
        Status::check(iree_string_builder_append_string(builder, view(&text)))
    })
}

unsafe extern "C" fn create_device_by_id(
    this: *mut iree_hal_driver_t,
    id: iree_hal_device_id_t,
    count: usize,
    params: *const iree_string_pair_t,
    create_params: *const iree_hal_device_create_params_t,
    allocator: iree_allocator_t,
    out: *mut *mut iree_hal_device_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    unsafe {
        let this = Driver::of(this);
        answer(out, || {
            let npu = Driver::open(this.uri_of(id)?, slice(params, count))?;
            Device::create(&this.identifier, npu, create_params, allocator).map(Ref::into_raw)
        })
    }
}

unsafe extern "C" fn create_device_by_path(
    this: *mut iree_hal_driver_t,
    _name: iree_string_view_t,
    path: iree_string_view_t,
    count: usize,
    params: *const iree_string_pair_t,
    create_params: *const iree_hal_device_create_params_t,
    allocator: iree_allocator_t,
    out: *mut *mut iree_hal_device_t,
) -> iree_status_t {
    // SAFETY: the vtable's contract.
    unsafe {
        let this = Driver::of(this);
        answer(out, || {
            let base = match &*text(path) {
                "" => this.default_uri.clone(),
                path => Some(format!("{SCHEME}{path}")),
            };
            let npu = Driver::open(base, slice(params, count))?;
            Device::create(&this.identifier, npu, create_params, allocator).map(Ref::into_raw)
        })
    }
}

static VTABLE: iree_hal_driver_vtable_t = iree_hal_driver_vtable_t {
    destroy: Some(destroy::<Driver>),
    query_available_devices: Some(query_available_devices),
    dump_device_info: Some(dump_device_info),
    create_device_by_id: Some(create_device_by_id),
    create_device_by_path: Some(create_device_by_path),
};
