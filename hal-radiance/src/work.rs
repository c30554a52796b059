//! The commands that both a queue and a command buffer take, and how they become libnpu's.

use iree_sys::*;
use libnpu::{Command, Operand, Slot};

use crate::executable::Launch;
use crate::ffi::WHOLE_BUFFER;
use crate::object::Ref;
use crate::profile::Outline;
use crate::status::{Result, status};

/// Longer updates are staged in a buffer, since a packet carries only 48 bytes.
const MAX_INLINE_UPDATE: usize = 768;

/// An `iree_hal_buffer_ref_t` that keeps its buffer alive.
#[derive(Clone)]
pub struct Range {
    pub base: Base,
    pub offset: usize,
    pub length: usize,
}

#[derive(Clone)]
pub enum Base {
    Buffer(Ref<iree_hal_buffer_t>),
    /// An index into the binding table of each execution.
    Binding(usize),
}

/// A [`Range`] as the device sees it.
pub enum Place {
    Memory(libnpu::Buffer),
    Slot(Slot),
}

impl<'a> From<&'a Place> for Operand<'a> {
    fn from(place: &'a Place) -> Self {
        match place {
            Place::Memory(memory) => memory.into(),
            Place::Slot(slot) => (*slot).into(),
        }
    }
}

impl Range {
    /// # Safety
    ///
    /// `buffer` must be null or live.
    pub unsafe fn new(
        buffer: *mut iree_hal_buffer_t,
        offset: usize,
        length: usize,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let buffer = unsafe { Ref::require(buffer, "buffer") }?;
        let (_, length) = buffer.locate(offset, length)?;
        Ok(Self { base: Base::Buffer(buffer), offset, length })
    }

    /// # Safety
    ///
    /// Its buffer must be null or live.
    pub unsafe fn from_ref(range: &iree_hal_buffer_ref_t) -> Result<Self> {
        let iree_hal_buffer_ref_t { buffer, offset, length, .. } = *range;
        if buffer.is_null() {
            return Ok(Self { base: Base::Binding(range.buffer_slot() as usize), offset, length });
        }
        // SAFETY: the caller vouches for it.
        unsafe { Self::new(buffer, offset, length) }
    }

    pub fn first(self, length: usize) -> Result<Self> {
        if length > self.length {
            let size = self.length;
            return Err(status!(
                IREE_STATUS_OUT_OF_RANGE,
                "{length} bytes do not fit a range of {size}"
            ));
        }
        Ok(Self { length, ..self })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.base.is_same(&other.base) && (self.offset, self.length) == (other.offset, other.length)
    }

    /// Its memory, outside a command buffer.
    pub fn memory(&self) -> Result<libnpu::Buffer> {
        match &self.base {
            Base::Buffer(buffer) => buffer.memory(self.offset, self.length),
            Base::Binding(slot) => Err(status!(
                IREE_STATUS_INVALID_ARGUMENT,
                "a buffer is null, and slot {slot} only has a meaning in a command buffer"
            )),
        }
    }

    pub fn direct(&self) -> Result<Place> {
        self.memory().map(Place::Memory)
    }

    /// Only a kernel can do without knowing where a range ends.
    fn sized(&self) -> Result<&Self> {
        match self.base {
            Base::Binding(slot) if self.length == WHOLE_BUFFER => Err(status!(
                IREE_STATUS_INVALID_ARGUMENT,
                "a transfer on slot {slot} needs a length, not IREE_HAL_WHOLE_BUFFER"
            )),
            _ => Ok(self),
        }
    }
}

impl Base {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Buffer(one), Self::Buffer(other)) => one.as_ptr() == other.as_ptr(),
            (Self::Binding(one), Self::Binding(other)) => one == other,
            _ => false,
        }
    }
}

pub enum Work {
    Fill { target: Range, pattern: Vec<u8> },
    Write { target: Range, data: Vec<u8> },
    Upload { target: Range, staged: libnpu::Buffer },
    Copy { source: Range, target: Range },
    Dispatch(Launch),
}

impl Work {
    pub fn fill(target: Range, pattern: &[u8]) -> Result<Self> {
        let (length, width) = (target.sized()?.length, pattern.len());
        if !matches!(width, 1 | 2 | 4 | 8) || !length.is_multiple_of(width) {
            return Err(status!(
                IREE_STATUS_INVALID_ARGUMENT,
                "cannot fill {length} bytes with a pattern of {width}"
            ));
        }
        Ok(Self::Fill { target, pattern: pattern.to_vec() })
    }

    /// Copies the data now, as IREE requires.
    ///
    /// # Safety
    ///
    /// `source` must have as many bytes after `offset` as `target` has.
    pub unsafe fn update(
        npu: &libnpu::Device,
        source: *const std::ffi::c_void,
        offset: usize,
        target: Range,
    ) -> Result<Self> {
        let length = target.sized()?.length;
        // SAFETY: the caller vouches for it.
        let data = unsafe { crate::ffi::slice(source.cast::<u8>().wrapping_add(offset), length) };
        if length <= MAX_INLINE_UPDATE {
            return Ok(Self::Write { target, data: data.to_vec() });
        }
        let staged = npu.allocate(length)?;
        staged.write(0, data)?;
        Ok(Self::Upload { target, staged })
    }

    pub fn outline(&self) -> Outline {
        match self {
            Self::Fill { target, .. } => Outline::Fill(target.length),
            Self::Write { target, .. } | Self::Upload { target, .. } => {
                Outline::Update(target.length)
            }
            Self::Copy { target, .. } => Outline::Copy(target.length),
            Self::Dispatch(launch) => Outline::Dispatch(launch.outline()),
        }
    }

    /// Gives `sink` the command, with each range at the place that `locate` finds for it.
    pub fn encode(
        &self,
        mut locate: impl FnMut(&Range) -> Result<Place>,
        sink: impl FnOnce(Command) -> libnpu::Result<()>,
    ) -> Result {
        Ok(match self {
            Self::Fill { target, pattern } => sink(Command::fill(&locate(target)?, pattern)),
            Self::Write { target, data } => sink(Command::write(&locate(target)?, data)),
            Self::Upload { target, staged } => sink(Command::copy(staged, &locate(target)?)),
            Self::Copy { source, target } => {
                sink(Command::copy(&locate(source.sized()?)?, &locate(target.sized()?)?))
            }
            Self::Dispatch(launch) => return launch.encode(locate, sink),
        }?)
    }
}
