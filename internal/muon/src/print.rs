//! The memory through which `printf` of `runtime/print.c` reaches the host.
//!
//! It starts with the 64-bit time at which the latest dispatch was started. From [`FIRST_RING`] on,
//! each warp of the device has a ring, so no atomics are needed. All positions count bytes, and wrap.
//!
//! A message is its size in 32 bits, that time, the format with its zero, and each argument behind
//! a tag. Nothing is aligned. One whose size is over [`MAX_MESSAGE`] has been cut to that.

/// The host and the device each write their own, since a core writes back whole lines.
const LINE: usize = crate::chip::LINE_BYTES as usize;

/// Where the rings start.
pub const FIRST_RING: usize = LINE;
/// Within a ring, the device's 64 bits: the end of its last message.
pub const HEAD: usize = 0;
/// Likewise: how many messages it has dropped.
pub const DROPPED: usize = 8;
/// The host's: the end of the last message that it has taken.
pub const TAIL: usize = LINE;
/// The messages.
pub const DATA: usize = 2 * LINE;
/// Room for them.
pub const DATA_BYTES: usize = 16 << 10;
/// From one ring to the next.
pub const RING_BYTES: usize = DATA + DATA_BYTES;

/// Bytes in front of a message's format.
pub const MESSAGE_HEADER: usize = 12;
/// Bytes in the longest message.
pub const MAX_MESSAGE: usize = 1024;

/// The tag of 32 bits.
pub const WORD: u8 = b'w';
/// Of 64 bits: an integer or a double.
pub const PAIR: u8 = b'p';
/// Of a string with its zero.
pub const TEXT: u8 = b't';
