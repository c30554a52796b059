//! Programs in device memory.

use std::fmt;
use std::sync::Arc;

use muon::chip::{ARGUMENTS, RESET_PC, STACK_BYTES, STACK_TOP};
use muon::{Image, ImageKind, Symbols};
use uapi::hw::PAGE_SIZE;

use crate::context::Context;
use crate::{Buffer, BufferOptions, Device, Error, ErrorKind, Result};

/// How many names an error offers in place of an unknown one.
const SUGGESTIONS: usize = 12;

/// A program that is loaded and ready for [`Command::dispatch`](crate::Command::dispatch).
///
/// Its variables keep their values from one dispatch to the next.
#[derive(Clone)]
pub struct Executable {
    pub(crate) program: Arc<Program>,
}

pub struct Program {
    kind: ImageKind,
    symbols: Symbols,
    /// Radiance's argument area, then the image with its gaps.
    memory: Buffer,
    _stacks: Buffer,
}

impl Program {
    pub fn describe(&self, address: u64) -> Option<String> {
        address
            .checked_sub(self.memory.address())
            .filter(|&offset| offset < self.memory.size() as u64)?;
        self.symbols.describe(address.try_into().ok()?)
    }
}

/// Executables.
impl Device {
    /// Loads one of Radiance's ELF files, GPU-only or fused.
    ///
    /// Those are all linked at the same address, so a context holds one at a time: another fails
    /// with [`ErrorKind::AddressInUse`] until the first, and each buffer from it, is dropped.
    pub fn load(&self, file: &[u8]) -> Result<Executable> {
        let image = Image::parse(file)
            .map_err(|error| Error::new(ErrorKind::BadExecutable, error.to_string()))?;

        // A fused file does not say where its zeroed variables are, so the gaps are mapped too.
        let memory = self.allocate_pages(ARGUMENTS.start.into(), image.extent().end.into())?;
        for segment in &image.segments {
            memory.write((segment.address - ARGUMENTS.start) as usize, &segment.data)?;
        }
        let stack_bytes =
            self.capabilities().geometry.total_lanes().saturating_mul(STACK_BYTES.into());
        let _stacks = self
            .allocate_pages(u64::from(STACK_TOP).saturating_sub(stack_bytes), STACK_TOP.into())?;

        let program =
            Arc::new(Program { kind: image.kind, symbols: image.symbols, memory, _stacks });
        self.context.add_program(&program);
        Ok(Executable { program })
    }

    fn allocate_pages(&self, start: u64, end: u64) -> Result<Buffer> {
        let (start, end) = (start / PAGE_SIZE * PAGE_SIZE, end.next_multiple_of(PAGE_SIZE));
        self.allocate_with((end - start) as usize, BufferOptions::new().at(start)).map_err(|error| {
            if error.kind() != ErrorKind::AddressInUse {
                return error;
            }
            let message = format!(
                "the program needs {start:#x} to {end:#x}; drop the executable or buffer that is there"
            );
            Error::new(ErrorKind::AddressInUse, message)
        })
    }
}

impl Executable {
    pub(crate) fn context(&self) -> &Context {
        &self.program.memory.context
    }

    pub(crate) fn entry(&self) -> u64 {
        RESET_PC.into()
    }

    /// The memory of the variable called `name`.
    pub fn symbol(&self, name: &str) -> Result<Buffer> {
        let mut matches = self.program.symbols.all().iter().filter(|symbol| symbol.name == name);
        let symbol = matches.next().ok_or_else(|| self.unknown_symbol(name))?;
        let address = symbol.address;
        if let Some(other) = matches.find(|other| other.address != address) {
            let other = other.address;
            return Err(Error::invalid(format!(
                "symbol {name:?} is at both {address:#x} and {other:#x}; give an address and a size"
            )));
        }
        if symbol.size == 0 {
            return Err(Error::invalid(format!(
                "symbol {name:?} has no size; give its address, {address:#x}, and a size"
            )));
        }
        self.memory(address.into(), symbol.size as usize)
    }

    fn unknown_symbol(&self, name: &str) -> Error {
        let variables = self.program.symbols.variables();
        let mut names: Vec<_> =
            variables.take(SUGGESTIONS + 1).map(|symbol| symbol.name.as_str()).collect();
        if let Some(one_too_many) = names.get_mut(SUGGESTIONS) {
            *one_too_many = "and more";
        }
        let remedy = match self.program.kind {
            ImageKind::Fused => {
                "a fused file has none, so use the GPU-only file or an address".to_owned()
            }
            ImageKind::GpuOnly if names.is_empty() => {
                "the file names no variables; was it stripped?".to_owned()
            }
            ImageKind::GpuOnly => format!("the variables are {}", names.join(", ")),
        };
        Error::new(ErrorKind::NotFound, format!("no symbol {name:?}: {remedy}"))
    }

    /// `size` bytes of the program's image, or of Radiance's argument area below it.
    pub fn memory(&self, address: u64, size: usize) -> Result<Buffer> {
        let memory = &self.program.memory;
        let (start, end) = (memory.address(), memory.address() + memory.size() as u64);
        let offset = address.checked_sub(start).map(|offset| offset as usize);
        offset.and_then(|offset| memory.slice(offset..offset.saturating_add(size)).ok()).ok_or_else(|| {
            Error::invalid(format!(
                "{size} bytes at {address:#x} are outside the program, which has {start:#x} to {end:#x}"
            ))
        })
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Executable({:?})", self.program.memory)
    }
}
