//! Muon programs in ELF files.

mod read;
#[cfg(feature = "write")]
mod write;

pub use read::file_size;
#[cfg(feature = "link")]
pub(crate) use read::machine_name;
pub(crate) use read::printable;

use crate::chip::{IMAGE, RESET_PC};
use crate::note;

/// Bytes in the largest file that the loader reads.
pub const MAX_FILE_SIZE: u64 = 512 << 20;

/// A fused file has the device's segments at their address on the chip's host bus.
const FUSED_OFFSET: u64 = 1 << 32;

const REMEDY: &str = "build it with `npu cc`, `npu compile` or Radiance's Muon toolchain";

/// Why a file is not a Muon program that can be loaded. Each message ends with the remedy.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ElfError {
    /// It has no ELF magic.
    #[error("not an ELF file; give a Muon program")]
    NotElf,
    /// It ends before its tables or segments do, or they make no sense.
    #[error("truncated or corrupt ELF file ({0}); copy or build it again")]
    Corrupt(String),
    /// It is longer than [`MAX_FILE_SIZE`].
    #[error(
        "the file is larger than the limit of {} MiB; strip it, or pass its data separately",
        MAX_FILE_SIZE >> 20
    )]
    FileTooLarge,
    /// It is for another processor.
    #[error("ELF file for {0}, not for Muon; {REMEDY}")]
    OtherMachine(String),
    /// It holds ordinary 32-bit RISC-V instructions.
    #[error("plain RV32 code, not Muon's 64-bit instructions; {REMEDY}")]
    PlainRv32,
    /// It is an RV64 program that carries nothing for the device.
    #[error("RV64 program with no device segments; give the fused or the GPU-only file")]
    NoDeviceSegments,
    /// It is an object file or a shared library.
    #[error("an object file or a shared library, not a linked executable; {REMEDY}")]
    NotExecutable,
    /// A later release linked it.
    #[error(
        "version {0} of the executable format, but this release reads up to version {latest}; \
         upgrade, or build the file again",
        latest = note::VERSION
    )]
    UnknownVersion(u32),
    /// It has no code at the reset address.
    #[error("linked at {0:#x}, but the cores start at {RESET_PC:#x}; link it there")]
    WrongAddress(u64),
    /// Its segments reach past the range for images.
    #[error(
        "the image ends at {0:#x}, past the limit of {limit} MiB from its start; make its \
         arrays smaller",
        limit = IMAGE.len() >> 20
    )]
    ImageTooLarge(u64),
}
