//! Sets the compiler up as a session's options say, and puts its progress into the log.

use std::ffi::{CStr, OsStr};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use compile::model::{Compiler, Event, Monitor, Selection, Settings};
use compile::tools::Search;
use libnpu::Geometry;

use crate::interrupt::Watch;
use crate::options::Options;
use crate::ort::{Logger, ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING};

const LINKER: &str = "npu-link";

/// `model` is the file of the session's model, whose folder's name is its key in a target file.
pub fn create(options: &Options, geometry: Geometry, model: Option<&Path>) -> Result<Compiler> {
    let (library, (target, hw)) = (library()?, options.read_target(geometry)?);
    // A wheel's programs are in `bin` of the environment that has it, even if that is not active.
    let environment = library.ancestors().skip(2).take(4).map(|folder| folder.join("bin"));
    let programs =
        options.compiler.clone().map_or_else(|| Search::First(environment.collect()), Search::Only);
    let folder = model.and_then(|model| model.canonicalize().ok()?.parent().map(PathBuf::from));
    let name = folder.as_deref().and_then(Path::file_name).map(OsStr::to_string_lossy);
    let model = Some(name.as_deref().unwrap_or("model"));
    let settings = Settings {
        programs,
        linker: library.with_file_name(LINKER),
        target_flags: target.flags(Selection { hw: hw.as_deref(), model, quantization: None })?,
        extra_flags: Vec::new(),
        cache: options.cache.clone(),
        remembers_refusals: true,
        scratch: None,
    };
    Ok(Compiler::new(settings)?)
}

/// Whether [`create`] has failed because no compiler is installed.
pub fn is_missing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(compile::model::Error::Missing(_)))
}

/// The file of this library.
fn library() -> Result<PathBuf> {
    // SAFETY: it fills in the struct, whose name is a C string while the library is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(library as *const _, &mut info) != 0;
        ensure!(is_found, "cannot find the provider's own file");
        CStr::from_ptr(info.dli_fname)
    };
    Ok(Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize()?)
}

/// Logs the compilation of a subgraph, and ends it at Ctrl-C.
pub struct Progress<'a> {
    pub watch: &'a Watch,
    pub logger: Logger,
    pub bytes: usize,
}

impl Monitor for Progress<'_> {
    fn is_cancelled(&self) -> bool {
        self.watch.is_interrupted()
    }

    fn notify(&self, event: Event) {
        let (level, message) = match event {
            Event::Compiling { is_cached: false, .. } => {
                (ORT_LOGGING_LEVEL_INFO, format!("compiling a subgraph of {} bytes", self.bytes))
            }
            Event::StillCompiling(time) => {
                let message = format!("still compiling a subgraph, after {} s", time.as_secs());
                (ORT_LOGGING_LEVEL_WARNING, message)
            }
            Event::DamagedEntry(error) => {
                (ORT_LOGGING_LEVEL_WARNING, format!("{error}; compiling it again"))
            }
            Event::NotCached(error) => (
                ORT_LOGGING_LEVEL_WARNING,
                format!("{error}; the next session will compile it again"),
            ),
            Event::Uncacheable(flag) => {
                let message =
                    format!("the target's flag {flag:?} may use a file, so nothing is cached");
                (ORT_LOGGING_LEVEL_WARNING, message)
            }
            _ => return,
        };
        self.logger.say(level, format_args!("{message}"));
    }
}
