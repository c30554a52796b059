//! Turns a model into a package, with the pipeline of `npu compile` and a cache in front of it.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, mem};

use anyhow::{Context, Result, ensure};
use blake3::{Hash, Hasher};
use compile::model::{self, BUILT_IN_TARGET, Error, Plan};
use libnpu::Geometry;

use crate::cache::Cache;
use crate::options::Options;
use crate::ort::{Logger, ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING};
use crate::package::Package;
use crate::plan::Failure;

const COMPILER: &str = "iree-compile";
const LINKER: &str = "npu-link";
/// Otherwise dynamic sizes that must agree are taken to, and a mismatch gives a wrong answer.
const CHECK_SIZES: &str = "--iree-torch-use-strict-symbolic-shapes=false";

pub struct Compiler {
    /// For every subgraph.
    template: model::Options,
    /// The user's file, or else the built-in text.
    target: Option<PathBuf>,
    /// The model's key in that file.
    folder_name: PathBuf,
    /// Has seen all but the subgraph that a module depends on.
    hasher: Hasher,
    cache: Option<Cache>,
    logger: Logger,
}

/// The file of this library.
fn library() -> Result<PathBuf> {
    // SAFETY: it fills in the struct, whose name is a C string while the library is loaded.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        ensure!(
            libc::dladdr(library as *const _, &mut info) != 0,
            "cannot find the provider's own file"
        );
        Ok(Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()))
            .canonicalize()?)
    }
}

/// A wheel's programs are in `bin` of the environment that has it, even if that is not active.
fn find_programs(library: &Path) -> Result<PathBuf> {
    let environment = library.ancestors().skip(2).take(4).map(|folder| folder.join("bin"));
    let mut folders = environment.chain(compile::tools::installed_folders());
    folders.find(|folder| folder.join(COMPILER).is_file()).with_context(|| {
        format!("cannot find {COMPILER}; install iree-base-compiler, or use an EPContext model")
    })
}

impl Compiler {
    pub fn new(
        options: &Options,
        geometry: Geometry,
        model: Option<&Path>,
        logger: Logger,
    ) -> Result<Self> {
        let library = library()?;
        let programs = options.compiler.clone().map_or_else(|| find_programs(&library), Ok)?;
        let (linker, cache) = (library.with_file_name(LINKER), options.cache.clone().map(Cache));
        let (target, hw) = options.read_target(geometry)?;
        let folder = model
            .and_then(|model| model.canonicalize().ok()?.parent()?.file_name().map(PathBuf::from));
        let folder_name = folder.filter(|_| options.target.is_some()).unwrap_or("model".into());

        let mut hasher = Hasher::new();
        let linker_code = fs::read(&linker).with_context(|| format!("cannot read {linker:?}"))?;
        let settings =
            format!("{} {CHECK_SIZES} {hw:?} {folder_name:?}", env!("CARGO_PKG_VERSION"));
        for part in [
            [version(&programs.join(COMPILER), cache.as_ref())?, onnx_versions(&programs)].concat(),
            linker_code,
            target.text.into(),
            settings.into(),
        ] {
            hasher.update(blake3::hash(&part).as_bytes());
        }
        let extra_flags = vec![CHECK_SIZES.to_owned()];
        let template = model::Options {
            linker,
            hw,
            programs: Some(programs),
            extra_flags,
            ..Default::default()
        };
        Ok(Self { template, target: options.target.clone(), folder_name, hasher, cache, logger })
    }

    pub fn key(&self, onnx: &[u8]) -> Hash {
        self.hasher.clone().update(onnx).finalize()
    }

    pub fn package(&self, onnx: &[u8], key: Hash) -> Result<Package, Failure> {
        let warn = |error, outcome| {
            self.logger.say(ORT_LOGGING_LEVEL_WARNING, format_args!("{error:#}; {outcome}"))
        };
        let cached = self.cache.as_ref().map_or(Ok(None), |cache| cache.get(key));
        if let Ok(Some(package)) = cached.map_err(|error| warn(error, "compiling it again")) {
            return Ok(package);
        }
        self.logger.say(
            ORT_LOGGING_LEVEL_INFO,
            format_args!("compiling a subgraph of {} bytes", onnx.len()),
        );
        let package =
            self.compile(onnx).map_err(|error| Failure::Unable(format!("{error:#}")))??;
        if let Some(Err(error)) = self.cache.as_ref().map(|cache| cache.put(key, &package)) {
            warn(error, "the next session will compile it again");
        }
        Ok(package)
    }

    /// The inner error is for a failure that may pass, and so is not kept.
    fn compile(&self, onnx: &[u8]) -> Result<Result<Package, Failure>> {
        let scratch = tempfile::Builder::new()
            .prefix("npu-ort-")
            .tempdir()
            .context("cannot make a temporary folder")?;
        let folder = scratch.path().join("in").join(&self.folder_name);
        let (model, built_in) =
            (folder.join("subgraph.onnx"), scratch.path().join("radiance.yaml"));
        let staged = fs::create_dir_all(&folder).and_then(|()| fs::write(&model, onnx));
        staged
            .and_then(|()| fs::write(&built_in, BUILT_IN_TARGET))
            .with_context(|| format!("cannot write in {folder:?}"))?;

        let (target, output_dir) = (self.target.clone().or(Some(built_in)), Some(folder.clone()));
        let plan =
            Plan::new(&model::Options { model, target, output_dir, ..self.template.clone() })?;
        Ok(match plan.run(&mut |_| {}) {
            Ok(_) => Ok(Package::new(Ok(&fs::read(plan.output())?))?),
            Err(Error::Tool { summary, is_refusal, .. }) => {
                let summary = summary.replace(&format!("{}/", folder.display()), "");
                let why = Vec::from_iter(summary.lines().take(2).map(str::trim)).join(": ");
                if is_refusal { Ok(Package::new(Err(&why))?) } else { Err(Failure::Refused(why)) }
            }
            Err(error) => return Err(error.into()),
        })
    }
}

/// The importer runs on the `onnx` package of its environment, whose folder has the version.
fn onnx_versions(programs: &Path) -> Vec<u8> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let packages = entries(programs.join("../lib"))
        .flat_map(|python| entries(python.path().join("site-packages")));
    let names = packages.map(|package| package.file_name().into_encoded_bytes());
    BTreeSet::from_iter(names.filter(|name| name.starts_with(b"onnx-")))
        .into_iter()
        .flatten()
        .collect()
}

/// Asking takes longer than the rest of a warm start, so the cache has the answer for each file.
fn version(compiler: &Path, cache: Option<&Cache>) -> Result<Vec<u8>> {
    let file = compiler.metadata().with_context(|| format!("cannot find {compiler:?}"))?;
    let key = blake3::hash(
        format!("{compiler:?} {} {}.{}", file.len(), file.ctime(), file.ctime_nsec()).as_bytes(),
    );
    if let Some(known) = cache.and_then(|cache| Some(cache.get(key).ok()??.module().ok()?.to_vec()))
    {
        return Ok(known);
    }
    let output = Command::new(compiler)
        .arg("--version")
        .output()
        .with_context(|| format!("cannot run {compiler:?}"))?;
    ensure!(output.status.success(), "{compiler:?} --version has failed ({})", output.status);
    let package = Package::new(Ok(&output.stdout))?;
    // Whoever stores a module will say why that cannot be done.
    let _ = cache.map(|cache| cache.put(key, &package));
    Ok(output.stdout)
}
