//! Descriptions of work. They only borrow, and are checked when they are submitted or recorded.

use std::time::Duration;

use crate::{Buffer, CommandBuffer, Executable, Kernel};

/// One piece of work for a queue or a [`Recorder`](crate::Recorder).
#[derive(Clone, Copy, Debug)]
pub struct Command<'a>(pub(crate) Work<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work<'a> {
    Copy { source: Operand<'a>, target: Operand<'a> },
    Fill { target: Operand<'a>, pattern: &'a [u8] },
    Write { target: Operand<'a>, data: &'a [u8] },
    Dispatch(Dispatch<'a>),
    Call { commands: &'a CommandBuffer, bindings: &'a [&'a Buffer] },
    Timestamp { target: Operand<'a> },
    Sample { target: Operand<'a> },
    BeginMarker(&'a str),
    EndMarker,
}

impl<'a> Command<'a> {
    /// Copies between two ranges of the same size, which must not overlap.
    pub fn copy(source: impl Into<Operand<'a>>, target: impl Into<Operand<'a>>) -> Self {
        Self(Work::Copy { source: source.into(), target: target.into() })
    }

    /// Repeats a `pattern` of 1, 2, 4 or 8 bytes over all of `target`.
    pub fn fill(target: impl Into<Operand<'a>>, pattern: &'a [u8]) -> Self {
        Self(Work::Fill { target: target.into(), pattern })
    }

    /// Writes `data`, which travels with the command, to the start of `target`.
    pub fn write(target: impl Into<Operand<'a>>, data: &'a [u8]) -> Self {
        Self(Work::Write { target: target.into(), data })
    }

    /// Runs a kernel or a program until all its warps have ended.
    pub fn dispatch(dispatch: impl Into<Dispatch<'a>>) -> Self {
        Self(Work::Dispatch(dispatch.into()))
    }

    /// Runs recorded commands, with `bindings[n]` for their [`Slot`] `n`. It cannot be recorded.
    pub fn call(commands: &'a CommandBuffer, bindings: &'a [&'a Buffer]) -> Self {
        Self(Work::Call { commands, bindings })
    }

    /// Writes the device's clock to the start of `target`, as 64 little-endian bits of nanoseconds.
    /// A [`Clock`](crate::Clock) gives that as the host's time.
    pub fn timestamp(target: impl Into<Operand<'a>>) -> Self {
        Self(Work::Timestamp { target: target.into() })
    }

    /// Writes the queue's [`Counters`](crate::Counters) to the start of `target`.
    pub fn sample(target: impl Into<Operand<'a>>) -> Self {
        Self(Work::Sample { target: target.into() })
    }

    /// Starts a span of commands that a [trace](crate::Queue::set_tracing) shows under a `name` of
    /// up to 255 bytes. Spans nest, and may end in a later submission to the same queue.
    pub fn begin_marker(name: &'a str) -> Self {
        Self(Work::BeginMarker(name))
    }

    /// Ends the queue's innermost span, if it has one.
    pub fn end_marker() -> Self {
        Self(Work::EndMarker)
    }
}

/// A range of a buffer that is only chosen when a [`CommandBuffer`] is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub(crate) index: usize,
    pub(crate) offset: usize,
    pub(crate) size: usize,
}

impl Slot {
    /// `size` bytes at `offset` in binding number `index`.
    pub fn new(index: usize, offset: usize, size: usize) -> Self {
        Self { index, offset, size }
    }
}

/// The memory that a command works on: a `&Buffer` or a [`Slot`].
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a>(pub(crate) Place<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place<'a> {
    Buffer(&'a Buffer),
    Slot(Slot),
}

impl Operand<'_> {
    pub(crate) fn size(self) -> usize {
        match self.0 {
            Place::Buffer(buffer) => buffer.size(),
            Place::Slot(slot) => slot.size,
        }
    }

    /// As far as is known: a slot's binding is not.
    pub(crate) fn is_aligned(self, bytes: u64) -> bool {
        match self.0 {
            Place::Buffer(buffer) => buffer.address().is_multiple_of(bytes),
            Place::Slot(slot) => (slot.offset as u64).is_multiple_of(bytes),
        }
    }
}

impl<'a> From<&'a Buffer> for Operand<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Place::Buffer(buffer))
    }
}

impl From<Slot> for Operand<'_> {
    fn from(slot: Slot) -> Self {
        Self(Place::Slot(slot))
    }
}

/// One 32-bit word for a kernel or a program: a number, or the address of a `&Buffer` or a [`Slot`].
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a>(pub(crate) Word<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Word<'a> {
    Value(u32),
    AddressOf(Operand<'a>),
}

impl From<u32> for Argument<'_> {
    fn from(value: u32) -> Self {
        Self(Word::Value(value))
    }
}

impl From<i32> for Argument<'_> {
    fn from(value: i32) -> Self {
        value.cast_unsigned().into()
    }
}

impl From<f32> for Argument<'_> {
    fn from(value: f32) -> Self {
        value.to_bits().into()
    }
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Word::AddressOf(buffer.into()))
    }
}

impl From<Slot> for Argument<'_> {
    fn from(slot: Slot) -> Self {
        Self(Word::AddressOf(slot.into()))
    }
}

/// How many workgroups run a kernel, in three dimensions. A `[u32; 3]` converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Grid<'a>(pub(crate) Extent<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Extent<'a> {
    Direct([u32; 3]),
    Indirect(Operand<'a>),
}

impl<'a> Grid<'a> {
    /// Three little-endian words, which the device reads as the dispatch starts. They must not
    /// change until it ends. Counts past the [`Limits`](crate::Limits) are a fault.
    pub fn indirect(counts: impl Into<Operand<'a>>) -> Self {
        Self(Extent::Indirect(counts.into()))
    }
}

impl From<[u32; 3]> for Grid<'_> {
    fn from(counts: [u32; 3]) -> Self {
        Self(Extent::Direct(counts))
    }
}

/// How to run a kernel or a program. A plain `&Executable` converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch<'a> {
    pub(crate) entry: Entry<'a>,
    pub(crate) arguments: &'a [Argument<'a>],
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Entry<'a> {
    Program(&'a Executable),
    Kernel(&'a Kernel, Grid<'a>),
}

impl<'a> Dispatch<'a> {
    /// Starts warp 0 of every core at a program's first instruction, with all lanes on.
    pub fn new(executable: &'a Executable) -> Self {
        Self { entry: Entry::Program(executable), arguments: &[], timeout: None }
    }

    /// Runs a kernel once for each workgroup of `grid`, in no particular order.
    pub fn kernel(kernel: &'a Kernel, grid: impl Into<Grid<'a>>) -> Self {
        Self { entry: Entry::Kernel(kernel, grid.into()), arguments: &[], timeout: None }
    }

    /// A kernel takes one for each of its parameters. A program takes any, and gets their address
    /// in `a0`, which is 0 if there are none.
    #[must_use]
    pub fn arguments(self, arguments: &'a [Argument<'a>]) -> Self {
        Self { arguments, ..self }
    }

    /// Faults if it has the cores for longer, in all its turns. The device's watchdog applies as well.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

impl<'a> From<&'a Executable> for Dispatch<'a> {
    fn from(executable: &'a Executable) -> Self {
        Self::new(executable)
    }
}
