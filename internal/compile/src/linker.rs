//! The program that `iree-compile` calls as its linker, with the command line of `lld`, and as the
//! filter of its executables.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use muon::link::{self, LinkError, Object};
use muon::{ElfError, Image, MAX_FILE_SIZE};

use crate::tools::{self, Search, Wheel};
use crate::{dispatch, staging};

/// Names the `lld` that gets objects for other processors.
pub(crate) const HOST_LINKER: &str = "NPU_HOST_LINKER";

/// Why nothing was linked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot {0} {1:?}: {2}")]
    File(&'static str, PathBuf, io::Error),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Elf(#[from] ElfError),
    #[error("usage as a linker: npu -flavor gnu -o OUTPUT OBJECT.o...")]
    Usage,
    #[error(
        "an object for the host needs iree-lld or ld.lld; put one on PATH, or set {HOST_LINKER}"
    )]
    NoHostLinker,
}

/// Whether a program's arguments are meant for a linker.
pub fn is_invocation(arguments: &[OsString]) -> bool {
    arguments.first().is_some_and(|first| first == "-flavor" || first == dispatch::ARGUMENT)
}

/// Links RV32 objects for the device. The compiler also links code that it runs itself, to fold
/// constants, and that goes on to a real `lld`.
pub fn run(arguments: &[OsString]) -> Result<ExitCode, Error> {
    if arguments == [dispatch::ARGUMENT] {
        dispatch::run().map_err(|error| Error::File("filter", "/dev/stdin".into(), error))?;
        return Ok(ExitCode::SUCCESS);
    }
    let output = &arguments.windows(2).find(|pair| pair[0] == "-o").ok_or(Error::Usage)?[1];
    let paths = arguments.iter().filter(|&word| word != output).map(Path::new);
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "o"));
    let objects = paths.map(|path| Ok((path.display().to_string(), read(path)?)));
    let objects: Vec<_> = objects.collect::<Result<_, Error>>()?;

    if link::is_rv32(&objects.first().ok_or(Error::Usage)?.1) {
        write(&objects, link::Options::default(), false, Path::new(output))?;
        return Ok(ExitCode::SUCCESS);
    }
    let named = env::var_os(HOST_LINKER).map(PathBuf::from);
    let beside_compiler = || {
        let compiler = Search::default().find("iree-compile").ok()?;
        tools::iree_lld(&compiler, Wheel::behind(&compiler).as_ref())
    };
    let on_path = || ["iree-lld", "ld.lld"].map(Path::new).into_iter().find_map(tools::program);
    let linker = named.or_else(beside_compiler).or_else(on_path).ok_or(Error::NoHostLinker)?;
    let status = Command::new(&linker).args(arguments).status();
    let status = status.map_err(|error| Error::File("run", linker, error))?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Reads no more than it takes for the linker to find a file too large.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let outcome =
        fs::File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes));
    outcome.map(|_| bytes).map_err(|error| Error::File("read", path.into(), error))
}

/// Links objects, each with the name that messages give it, into a file.
pub(crate) fn write(
    objects: &[(String, Vec<u8>)],
    options: link::Options,
    keeps_dwarf: bool,
    output: &Path,
) -> Result<Image, Error> {
    let objects: Vec<_> = objects.iter().map(|(name, bytes)| Object { name, bytes }).collect();
    let image = link::link(&objects, options)?;
    let dwarf = if keeps_dwarf { link::debug_sections(&image)? } else { Vec::new() };
    replace(output, &image.to_elf_with(&dwarf)?)
        .map_err(|error| Error::File("write", output.into(), error))?;
    Ok(image)
}

/// A link or a device, such as `/dev/null`, is written through.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, contents);
    }
    staging::write(path, contents)
}
