//! A package that is loaded on a device, with its weights.

use std::ptr::null;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hal_radiance::sys::*;

use super::device::instance;
use super::{Buffer, Device, HEAP, Handle, check, view};
use crate::graph::Element;
use crate::lock;
use crate::package::Package;
use crate::plan::FUNCTION;

/// A tensor at the start of a buffer.
pub struct Array {
    pub buffer: Buffer,
    pub shape: Vec<i64>,
    pub size: usize,
}

pub struct Module {
    /// Ahead of the package, whose bytes it uses. It runs one call at a time, as the cores do.
    context: Mutex<Handle<iree_vm_context_t>>,
    bytecode: Handle<iree_vm_module_t>,
    pub package: Package,
    pub device: Arc<Device>,
}

impl Module {
    pub fn load(device: &Arc<Device>, package: Package) -> Result<Self> {
        let (instance, bytes) = (instance()?, package.module().map_err(|why| anyhow!(why))?);
        let span = iree_const_byte_span_t { data: bytes.as_ptr(), data_length: bytes.len() };
        // SAFETY: constructors with their releases. The bytes stay in place, and outlive both.
        let (bytecode, context) = unsafe {
            let bytecode = Handle::new(iree_vm_module_release, |out| {
                iree_vm_bytecode_module_create(
                    instance,
                    0,
                    span,
                    iree_allocator_t::default(),
                    HEAP,
                    out,
                )
            })?;
            let mut modules = [device.hal.as_ptr(), bytecode.as_ptr()];
            let context = Handle::new(iree_vm_context_release, |out| {
                iree_vm_context_create_with_modules(
                    instance,
                    0,
                    modules.len(),
                    modules.as_mut_ptr(),
                    HEAP,
                    out,
                )
            });
            (bytecode, Mutex::new(device.watch(context)?))
        };
        Ok(Self { context, bytecode, package, device: device.clone() })
    }

    /// Returns once the device has finished.
    pub fn call(&self, arguments: &[(Element, Array)]) -> Result<Vec<Array>> {
        // SAFETY: the objects are live, the lists retain what is put in them, and the VM checks the
        // arguments against the function.
        unsafe {
            let list = || {
                Handle::new(iree_vm_list_release, |out| {
                    iree_vm_list_create(Default::default(), 8, HEAP, out)
                })
            };
            let (inputs, outputs, mut function) = (list()?, list()?, Default::default());
            check(iree_vm_list_resize(inputs.as_ptr(), arguments.len()))?;
            for (index, (element, array)) in arguments.iter().enumerate() {
                check(iree_vm_list_set_buffer_view_retain(
                    inputs.as_ptr(),
                    index,
                    array.view(*element)?.as_ptr(),
                ))?;
            }
            let linkage = IREE_VM_FUNCTION_LINKAGE_EXPORT;
            check(iree_vm_module_lookup_function_by_name(
                self.bytecode.as_ptr(),
                linkage,
                view(FUNCTION),
                &mut function,
            ))?;

            let context = lock(&self.context);
            self.device.watch(check(iree_vm_invoke(
                context.as_ptr(),
                function,
                0,
                null(),
                inputs.as_ptr(),
                outputs.as_ptr(),
                HEAP,
            )))?;
            drop(context);
            let views = (0..iree_vm_list_size(outputs.as_ptr()))
                .map(|index| iree_vm_list_get_buffer_view_assign(outputs.as_ptr(), index));
            views.map(|view| Array::of(view, &self.device)).collect()
        }
    }
}

impl Array {
    fn view(&self, element: Element) -> Result<Handle<iree_hal_buffer_view_t>> {
        let (element, bytes) = match element {
            Element::F32 => (IREE_HAL_ELEMENT_TYPE_FLOAT_32, 4),
            Element::F64 => (IREE_HAL_ELEMENT_TYPE_FLOAT_64, 8),
            Element::BOOL => (IREE_HAL_ELEMENT_TYPE_BOOL_8, 1),
            Element::I8 | Element::U8 => (IREE_HAL_ELEMENT_TYPE_INT_8, 1),
            Element::I16 => (IREE_HAL_ELEMENT_TYPE_INT_16, 2),
            Element::I32 => (IREE_HAL_ELEMENT_TYPE_INT_32, 4),
            Element::I64 => (IREE_HAL_ELEMENT_TYPE_INT_64, 8),
            other => bail!("{other} values are not supported"),
        };
        let shape: Vec<_> = self.shape.iter().map(|&size| size as usize).collect();
        ensure!(
            shape.iter().product::<usize>() * bytes == self.size,
            "a tensor does not have the size of its shape"
        );
        // SAFETY: a constructor with its release, which copies the shape and retains the buffer.
        unsafe {
            Handle::new(iree_hal_buffer_view_release, |out| {
                let (buffer, encoding) =
                    (self.buffer.handle.as_ptr(), IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR);
                iree_hal_buffer_view_create(
                    buffer,
                    shape.len(),
                    shape.as_ptr(),
                    element,
                    encoding,
                    HEAP,
                    out,
                )
            })
        }
    }

    /// # Safety
    ///
    /// `view` must be null or live.
    unsafe fn of(view: *mut iree_hal_buffer_view_t, device: &Arc<Device>) -> Result<Self> {
        ensure!(!view.is_null(), "the module has given something other than a tensor");
        // SAFETY: the caller vouches for it.
        unsafe {
            let buffer = std::ptr::NonNull::new(iree_hal_buffer_view_buffer(view))
                .context("a result has no buffer")?;
            iree_hal_buffer_retain(buffer.as_ptr());
            let shape = (0..iree_hal_buffer_view_shape_rank(view))
                .map(|axis| iree_hal_buffer_view_shape_dim(view, axis) as i64);
            Ok(Self {
                buffer: Buffer {
                    handle: Handle(buffer, iree_hal_buffer_release),
                    device: device.clone(),
                },
                shape: shape.collect(),
                size: iree_hal_buffer_view_byte_length(view),
            })
        }
    }
}
