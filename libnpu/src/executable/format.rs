//! What can be learnt about an executable from its bytes, with no device.

use muon::{ElfError, Export, Image};

use crate::{Capabilities, Device, Error, ErrorKind, Result};

/// The name of the format that [`Device::load`] reads.
pub const EXECUTABLE_FORMAT: &str = muon::FORMAT;

/// What [`infer_format`] finds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutableFile {
    /// For [`Device::supports_format`].
    pub format: &'static str,
    /// Its length in bytes.
    pub size: usize,
    /// The instruction set that it needs, like [`Capabilities::isa`]. Radiance's files do not say.
    pub isa: Option<String>,
    /// By ordinal. A program with one entry point has none.
    pub kernels: Vec<KernelInfo>,
}

/// How a kernel is called and what it needs, which is the same on every device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelInfo {
    pub(super) export: Export,
    ordinal: usize,
    parameters: Vec<Parameter>,
}

/// One 32-bit argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// As in the C source. IREE's have none.
    pub name: String,
    /// What a dispatch must give for it.
    pub kind: ParameterKind,
}

/// What a dispatch must give for a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParameterKind {
    /// A `&Buffer` or a [`Slot`](crate::Slot), or 0 for a null pointer.
    Binding,
    /// A `u32`, an `i32` or an `f32`.
    Constant,
}

impl From<ElfError> for Error {
    fn from(error: ElfError) -> Self {
        Self::new(ErrorKind::BadExecutable, error.to_string())
    }
}

/// Checks the executable with which `bytes` start, and describes it. Other bytes may follow it.
pub fn infer_format(bytes: &[u8]) -> Result<ExecutableFile> {
    let size = muon::file_size(bytes)?;
    let note = Image::parse(&bytes[..size])?.note;
    let (isa, exports) = note.map(|note| (note.isa, note.exports)).unzip();
    let kernels = KernelInfo::all(exports.unwrap_or_default());
    Ok(ExecutableFile { format: EXECUTABLE_FORMAT, size, isa, kernels })
}

/// The instruction set of all these devices, which can then load the same executables.
///
/// If they differ, that is an [`ErrorKind::Unsupported`].
pub fn common_isa<'a>(devices: impl IntoIterator<Item = &'a Capabilities>) -> Result<String> {
    let mut names = devices.into_iter().map(Capabilities::isa).enumerate();
    let (_, first) = names.next().ok_or(Error::invalid("no devices were given"))?;
    match names.find(|(_, name)| *name != first) {
        None => Ok(first),
        Some((index, other)) => {
            let message = format!("device 0 runs {first}, but device {index} runs {other}");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

/// Refuses an executable that needs an extension which the device lacks.
pub(super) fn check_isa(needed: &str, device: &Capabilities) -> Result<()> {
    let offered = device.isa();
    if needed.split('+').all(|part| offered.split('+').any(|offered| offered == part)) {
        return Ok(());
    }
    let message = format!("the executable is built for {needed}, but the device runs {offered}");
    Err(Error::new(ErrorKind::BadExecutable, message))
}

impl Device {
    /// Whether [`Device::load`] reads executables of this format.
    pub fn supports_format(&self, format: &str) -> bool {
        format == EXECUTABLE_FORMAT
    }
}

impl KernelInfo {
    pub(super) fn all(exports: Vec<Export>) -> Vec<Self> {
        let parameter = |parameter: &muon::Parameter| Parameter {
            name: parameter.name.clone(),
            kind: if parameter.is_binding {
                ParameterKind::Binding
            } else {
                ParameterKind::Constant
            },
        };
        let info = |(ordinal, export): (usize, Export)| {
            let parameters = export.parameters.iter().map(parameter).collect();
            Self { export, ordinal, parameters }
        };
        exports.into_iter().enumerate().map(info).collect()
    }

    /// The name of its function.
    pub fn name(&self) -> &str {
        &self.export.name
    }

    /// Its place among the executable's kernels.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// In the order of a dispatch's arguments. IREE's kernels list their bindings first.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// How many parameters are bindings.
    pub fn bindings(&self) -> usize {
        self.export.bindings()
    }

    /// How many parameters are constants.
    pub fn constants(&self) -> usize {
        self.export.constants()
    }

    /// The size of a workgroup as the source sees it: for C, its lanes.
    pub fn workgroup_size(&self) -> [u32; 3] {
        self.export.workgroup_size
    }

    /// Warps in a workgroup.
    pub fn warps(&self) -> u32 {
        self.export.warps
    }

    /// Registers that each warp takes from its core.
    pub fn registers(&self) -> u32 {
        self.export.registers
    }

    /// Bytes of stack for each lane.
    pub fn stack_bytes(&self) -> u32 {
        self.export.stack_bytes
    }

    /// Bytes of shared memory for each workgroup.
    pub fn shared_bytes(&self) -> u32 {
        self.export.shared_bytes
    }
}
