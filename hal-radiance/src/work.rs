//! The commands that both a queue and a command buffer take, and how they become libnpu's.

use iree_sys::*;
use libnpu::Command;

use crate::executable::Launch;
use crate::outline::Outline;
use crate::range::{Place, Range};
use crate::status::{Result, status};

/// Longer updates are staged in a buffer, since a packet carries only 48 bytes.
const MAX_INLINE_UPDATE: usize = 768;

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
