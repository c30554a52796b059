//! HAL devices. All in a process that name one URI share it, and so can share its memory.

use std::collections::HashMap;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use hal_radiance::Status;
use hal_radiance::sys::*;
use libnpu::Geometry;

use super::{HEAP, Handle, Module, check, view};
use crate::lock;

static OPEN: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

pub struct Device {
    /// As it was asked for, and as libnpu spells it.
    uris: [String; 2],
    pub geometry: Geometry,
    /// A forked child must open its own.
    pid: u32,
    is_lost: AtomicBool,
    modules: Mutex<HashMap<blake3::Hash, Arc<Mutex<Weak<Module>>>>>,
    /// The HAL as a module of the VM.
    pub(super) hal: Handle<iree_vm_module_t>,
    handle: Handle<iree_hal_device_t>,
}

/// IREE's types belong to one instance for as long as the process lives.
pub(super) fn instance() -> Result<*mut iree_vm_instance_t> {
    static INSTANCE: Mutex<Option<Handle<iree_vm_instance_t>>> = Mutex::new(None);
    let mut instance = lock(&INSTANCE);
    let handle = match instance.take() {
        Some(known) => known,
        // SAFETY: these are the calls with which IREE is set up, and they are made once.
        None => unsafe {
            let capacity = IREE_VM_TYPE_CAPACITY_DEFAULT as usize;
            let new = Handle::new(iree_vm_instance_release, |out| {
                iree_vm_instance_create(capacity, HEAP, out)
            })?;
            check(iree_hal_module_register_all_types(new.as_ptr()))?;
            hal_radiance::register(iree_hal_driver_registry_default())?;
            new
        },
    };
    Ok(instance.insert(handle).as_ptr())
}

impl Device {
    pub fn open(uri: &str) -> Result<Arc<Self>> {
        let mut open = lock(&OPEN);
        open.retain(|device| device.strong_count() > 0);
        let find = |uri: &str| {
            open.iter().filter_map(Weak::upgrade).find(|device| {
                let is_usable = device.pid == std::process::id() && !device.is_lost();
                is_usable && device.uris.iter().any(|own| own == uri)
            })
        };
        if let Some(known) = find(uri) {
            return Ok(known);
        }
        // It is closed again first, since a board may serve one client at a time.
        let (exact, geometry) = libnpu::Device::open(uri)
            .map(|npu| (npu.uri().to_owned(), npu.capabilities().geometry))?;
        if let Some(known) = find(&exact) {
            return Ok(known);
        }
        let (handle, hal) = create(&exact).with_context(|| format!("cannot open {exact}"))?;
        let (uris, pid, (is_lost, modules)) =
            ([uri.to_owned(), exact], std::process::id(), Default::default());
        let device = Arc::new(Self { uris, geometry, pid, is_lost, modules, hal, handle });
        open.push(Arc::downgrade(&device));
        Ok(device)
    }

    pub fn uri(&self) -> &str {
        &self.uris[1]
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    /// The module that some session has under that key, or is loading now; or else a new one.
    pub fn share<E>(
        &self,
        key: blake3::Hash,
        load: impl FnOnce() -> Result<Module, E>,
    ) -> Result<Arc<Module>, E> {
        let mut modules = lock(&self.modules);
        modules.retain(|_, slot| Arc::strong_count(slot) > 1 || lock(slot).strong_count() > 0);
        let slot = modules.entry(key).or_default().clone();
        drop(modules);

        let mut known = lock(&slot);
        let module = known.upgrade().map_or_else(|| load().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&module);
        Ok(module)
    }

    pub(super) fn allocator(&self) -> *mut iree_hal_allocator_t {
        // SAFETY: the device is live, and keeps its allocator.
        unsafe { iree_hal_device_allocator(self.handle.as_ptr()) }
    }

    /// After the loss of a device, the next session opens it afresh.
    pub(super) fn watch<T>(&self, outcome: Result<T>) -> Result<T> {
        let status = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Status>());
        if status.is_some_and(|status| status.code() == IREE_STATUS_UNAVAILABLE) {
            self.is_lost.store(true, Ordering::Relaxed);
        }
        outcome
    }
}

fn create(uri: &str) -> Result<(Handle<iree_hal_device_t>, Handle<iree_vm_module_t>)> {
    let instance = instance()?;
    // SAFETY: each is a constructor with its release, and each object retains those that it is given.
    unsafe {
        let pool = Handle::new(iree_async_proactor_pool_release, |out| {
            iree_async_proactor_pool_create(
                1,
                null(),
                iree_async_proactor_pool_options_default(),
                HEAP,
                out,
            )
        })?;
        let params =
            iree_hal_device_create_params_t { proactor_pool: pool.as_ptr(), ..Default::default() };
        let device = Handle::new(iree_hal_device_release, |out| {
            iree_hal_create_device(
                iree_hal_driver_registry_default(),
                view(uri),
                &params,
                HEAP,
                out,
            )
        })?;
        // IREE's defaults, which only its header has.
        let options = iree_async_frontier_tracker_options_t {
            axis_table_capacity: 256,
            session_epoch: 1,
            ..Default::default()
        };
        let tracker = Handle::new(iree_async_frontier_tracker_release, |out| {
            iree_async_frontier_tracker_create(options, HEAP, out)
        })?;
        let group = Handle::new(iree_hal_device_group_release, |out| {
            iree_hal_device_group_create_from_device(device.as_ptr(), tracker.as_ptr(), HEAP, out)
        })?;
        let hal = Handle::new(iree_vm_module_release, |out| {
            let (policy, sink) =
                (iree_hal_module_device_policy_default(), iree_hal_module_debug_sink_null());
            iree_hal_module_create(instance, policy, group.as_ptr(), 0, sink, HEAP, out)
        })?;
        Ok((device, hal))
    }
}
