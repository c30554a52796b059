//! The records of a traced submission.

use core::mem::offset_of;

use uapi::packet::{Counters, Record};
use zerocopy::IntoBytes;

use crate::hardware::{AccessError, ContextId, Hardware};

/// The room that is left for them. With none, nothing is written.
#[derive(Clone, Copy, Default)]
pub struct Trace {
    pub next: u64,
    pub left: u64,
}

impl Trace {
    /// Writes the first part of the next record, so that work which never ends shows too.
    #[inline]
    pub fn begin(&self, hw: &mut impl Hardware, context: ContextId) -> Result<(), AccessError> {
        if self.left == 0 {
            return Ok(());
        }
        let now = hw.now();
        hw.write(context, self.next, now.as_bytes())
    }

    /// Writes the rest.
    #[inline]
    pub fn end(
        &mut self,
        hw: &mut impl Hardware,
        context: ContextId,
        counters: &Counters,
    ) -> Result<(), AccessError> {
        if self.left == 0 {
            return Ok(());
        }
        let (now, at) = (hw.now(), |offset: usize| self.next.saturating_add(offset as u64));
        hw.write(context, at(offset_of!(Record, counters)), counters.as_bytes())?;
        hw.write(context, at(offset_of!(Record, end)), now.as_bytes())?;
        *self = Self { next: at(size_of::<Record>()), left: self.left - 1 };
        Ok(())
    }
}
