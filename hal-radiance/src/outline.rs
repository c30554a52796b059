//! What a profile says about a command, whenever it runs.

use std::sync::atomic::{AtomicU64, Ordering};

use iree_sys::*;
use libnpu::Kernel;

use crate::object::Ref;

/// For an ordinal or an index.
pub const ABSENT: u32 = u32::MAX;

/// An id that is not 0, and that nothing else in the process has.
pub fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A command. Transfers have their lengths.
pub enum Outline {
    Barrier,
    Marker,
    Fill(usize),
    Update(usize),
    Copy(usize),
    Dispatch(Function),
}

/// What a dispatch runs.
pub struct Function {
    pub executable: Ref<iree_hal_executable_t>,
    pub executable_id: u64,
    pub kernel: Kernel,
    /// Of workgroups, unless the device reads them from a buffer.
    pub counts: Option<[u32; 3]>,
}

impl Outline {
    pub fn function(&self) -> Option<&Function> {
        if let Self::Dispatch(function) = self { Some(function) } else { None }
    }

    fn length(&self) -> usize {
        match *self {
            Self::Fill(length) | Self::Update(length) | Self::Copy(length) => length,
            _ => 0,
        }
    }

    pub fn record(
        &self,
        command_buffer_id: u64,
        command_index: u32,
    ) -> iree_hal_profile_command_operation_record_t {
        let function = self.function();
        let is_indirect = function.is_some_and(|function| function.counts.is_none());
        iree_hal_profile_command_operation_record_t {
            record_length: size_of::<iree_hal_profile_command_operation_record_t>() as u32,
            type_: match self {
                Self::Barrier => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_BARRIER,
                Self::Marker => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_PROFILE_MARKER,
                Self::Fill(_) => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_FILL,
                Self::Update(_) => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_UPDATE,
                Self::Copy(_) => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_COPY,
                Self::Dispatch(_) => IREE_HAL_PROFILE_COMMAND_OPERATION_TYPE_DISPATCH,
            },
            flags: if is_indirect {
                IREE_HAL_PROFILE_COMMAND_OPERATION_FLAG_INDIRECT_PARAMETERS
            } else {
                0
            },
            command_index,
            command_buffer_id,
            executable_id: function.map_or(0, |function| function.executable_id),
            function_ordinal: function.map_or(ABSENT, |function| function.kernel.ordinal() as u32),
            binding_count: function.map_or(0, |function| function.kernel.bindings() as u32),
            workgroup_count: function.and_then(|function| function.counts).unwrap_or_default(),
            workgroup_size: function.map_or([0; 3], |function| function.kernel.workgroup_size()),
            length: self.length() as u64,
            block_ordinal: ABSENT,
            block_command_ordinal: ABSENT,
            source_ordinal: ABSENT,
            target_ordinal: ABSENT,
            target_block_ordinal: ABSENT,
            alternate_block_ordinal: ABSENT,
            ..Default::default()
        }
    }
}
