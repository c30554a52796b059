//! Finds the compilers' programs.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Merlin's build folder for stock IREE.
pub const STOCK_BUILD: &str = "host-vanilla-release";
/// Merlin's build folder for IREE with its plugins.
pub const PLUGIN_BUILD: &str = "host-merlin-release";

/// One of IREE's programs is in none of the places that [`iree`] searches.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot find {name} on PATH or in {build:?}; \
     get it with: pip install 'iree-base-compiler[onnx]==3.13.0'"
)]
pub struct Missing {
    name: &'static str,
    build: PathBuf,
}

/// Looks in `build/BUILD` and Merlin's plugin build under the current folder, in the active Python
/// environment, on `PATH`, and last in the environment that this project's scripts install.
pub fn iree(name: &'static str, build: &Path) -> Result<PathBuf, Missing> {
    let builds = [build, Path::new(PLUGIN_BUILD)].map(|build| Path::new("build").join(build));
    let built = builds.iter().flat_map(|build| [build.join("tools"), build.join("install/bin")]);
    built
        .chain(installed_folders())
        .find_map(|folder| program(&folder.join(name)))
        .ok_or_else(|| Missing { name, build: builds[0].clone() })
}

/// Those places of [`iree`] that do not depend on the current folder.
pub fn installed_folders() -> impl Iterator<Item = PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let scripts = cache().map(|cache| cache.join("python/bin"));
    active.map(|prefix| prefix.join("bin")).chain(path_folders()).chain(scripts)
}

/// The first program of that name on `PATH`.
pub fn on_path(name: &str) -> Option<PathBuf> {
    path_folders().iter().find_map(|folder| program(&folder.join(name)))
}

fn path_folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// The `iree-lld` that belongs to an `iree-compile`.
pub fn iree_lld(compiler: &Path) -> Option<PathBuf> {
    let compiler = compiler.canonicalize().ok()?;
    program(&compiler.with_file_name("iree-lld")).or_else(|| {
        // A wheel puts only a launcher on PATH, and keeps its programs inside the package.
        const LOCATE: &str = "import importlib.util, os, sys\n\
            folders = importlib.util.find_spec('iree.compiler').submodule_search_locations\n\
            sys.stdout.buffer.write(os.fsencode(folders[0]))";
        let python = interpreter(&compiler).unwrap_or_else(|| compiler.with_file_name("python3"));
        // Python imports from the current folder, so leave the user's.
        let output = Command::new(python).args(["-c", LOCATE]).current_dir("/").output().ok()?;
        let package = PathBuf::from(OsString::from_vec(output.stdout));
        output.status.success().then(|| program(&package.join("_mlir_libs/iree-lld")))?
    })
}

/// The Python that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let word = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace).next()?;
    let path = PathBuf::from(OsString::from_vec(word.to_vec()));
    path.file_name()?.as_encoded_bytes().starts_with(b"python").then_some(path)
}

/// The absolute path, if it is that of a program.
fn program(path: &Path) -> Option<PathBuf> {
    let file = path.metadata().ok()?;
    let runs = file.is_file() && file.permissions().mode() & 0o111 != 0;
    runs.then(|| std::path::absolute(path).ok())?
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The same folder as in `scripts/python.sh`.
pub fn cache() -> Option<PathBuf> {
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("NPU_CACHE_DIR").or_else(|| Some(shared()?.join("npu")))
}
