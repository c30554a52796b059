//! The exports of a file or of a loaded executable.

use std::ffi::{CString, c_char};

use libnpu::{KernelInfo, ParameterKind};

use crate::error::{self, ERROR_NOT_FOUND, Failure, Result, Status, guard};
use crate::handle::{Exclusive, Kind, Object, Shared};
use crate::pointer::{SizedOut, c_string};

constants! {
    PARAMETER_BINDING: u64 = 1;
    PARAMETER_CONSTANT: u64 = 2;
}

structs! {
    Info = npu_kernel_info_t, first 88 bytes {
        struct_size: usize,
        name: *const c_char,
        ordinal: usize,
        parameters: usize,
        bindings: usize,
        constants: usize,
        workgroup_size: [u32; 3],
        warps: u32,
        registers: usize,
        stack_bytes: usize,
        shared_bytes: usize,
    }

    Parameter = npu_parameter_info_t, first 24 bytes {
        struct_size: usize,
        name: *const c_char,
        kind: u64,
    }

    Occupancy = npu_occupancy_t, first 32 bytes {
        struct_size: usize,
        address: u64,
        workgroups: usize,
        argument_offset: usize,
    }
}

pub struct Kernel {
    info: KernelInfo,
    loaded: Option<libnpu::Kernel>,
    name: CString,
    parameter_names: Vec<CString>,
}

impl Object for Kernel {
    const KIND: Kind = Kind::Kernel;
}

impl Kernel {
    pub fn of_file(info: &KernelInfo) -> Self {
        let parameter_names = info.parameters().iter().map(|each| c_string(&each.name)).collect();
        Self { info: info.clone(), loaded: None, name: c_string(info.name()), parameter_names }
    }

    pub fn loaded(&self) -> Result<&libnpu::Kernel> {
        let unloaded =
            || error::invalid("`kernel` is from a file; take it from a loaded executable");
        self.loaded.as_ref().ok_or_else(unloaded)
    }
}

impl From<libnpu::Kernel> for Kernel {
    fn from(loaded: libnpu::Kernel) -> Self {
        let described = Self::of_file(&loaded);
        Self { loaded: Some(loaded), ..described }
    }
}

#[unsafe(no_mangle)]
extern "C" fn npu_kernel_destroy(kernel: Exclusive<Kernel>) {
    kernel.destroy();
}

#[unsafe(no_mangle)]
extern "C" fn npu_kernel_describe(kernel: Shared<Kernel>, info: SizedOut<Info>) -> Status {
    guard(|| {
        let Kernel { info: known, name, .. } = kernel.get("kernel")?;
        let found = Info {
            struct_size: 0,
            name: name.as_ptr(),
            ordinal: known.ordinal(),
            parameters: known.parameters().len(),
            bindings: known.bindings(),
            constants: known.constants(),
            workgroup_size: known.workgroup_size(),
            warps: known.warps(),
            registers: known.registers() as usize,
            stack_bytes: known.stack_bytes() as usize,
            shared_bytes: known.shared_bytes() as usize,
        };
        info.set("info", found)
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_kernel_parameter(
    kernel: Shared<Kernel>,
    index: usize,
    info: SizedOut<Parameter>,
) -> Status {
    guard(|| {
        let Kernel { info: known, parameter_names: names, .. } = kernel.get("kernel")?;
        let Some((parameter, name)) = known.parameters().get(index).zip(names.get(index)) else {
            let message = format!("no parameter {index}: the kernel has {}", names.len());
            return Err(Failure::own(ERROR_NOT_FOUND, message));
        };
        let is_binding = parameter.kind == ParameterKind::Binding;
        let kind = if is_binding { PARAMETER_BINDING } else { PARAMETER_CONSTANT };
        info.set("info", Parameter { struct_size: 0, name: name.as_ptr(), kind })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_kernel_occupancy(
    kernel: Shared<Kernel>,
    occupancy: SizedOut<Occupancy>,
) -> Status {
    guard(|| {
        let libnpu::Occupancy { address, workgroups, argument_offset, .. } =
            kernel.get("kernel")?.loaded()?.occupancy()?;
        let workgroups = workgroups as usize;
        occupancy
            .set("occupancy", Occupancy { struct_size: 0, address, workgroups, argument_offset })
    })
}
