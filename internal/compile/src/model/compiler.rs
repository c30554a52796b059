//! The pipeline from a model to a module, with the cache in front of it.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use blake3::{Hash, Hasher};
use tempfile::TempDir;

use super::error::{Error, Result, cannot};
use super::package::{Package, PackageError};
use super::request::{Event, Format, Model, Monitor, Settings};
use super::step::{Step, absolute, quote};
use super::target::Target;
use super::toolchain::Program;
use super::{attribute, purity};
use crate::linker::HOST_LINKER;
use crate::staging;

/// Older ONNX is upgraded to this.
const OPSET: &str = "17";
const FORMAT: &str = "radiance-muon-elf";
const LINKER_FLAG: &str = "--iree-llvmcpu-embedded-linker-path";

/// Compiles any number of models with the same settings.
pub struct Compiler {
    settings: Settings,
    compile: Stage,
    /// Sought when it is first needed, since a build of IREE may have none.
    import: OnceLock<Stage>,
    /// The first flag that rules the cache out.
    impure_flag: Option<OsString>,
}

struct Stage {
    program: Program,
    step: Step,
    /// The digest of our linker, if it is used, and of the flags that do not name it.
    recipe: Hash,
    key: OnceLock<Hash>,
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Hash {
    let mut hasher = Hasher::new();
    parts.into_iter().for_each(|part| _ = hasher.update(blake3::hash(part).as_bytes()));
    hasher.finalize()
}

impl Stage {
    fn compiler(settings: &Settings) -> Result<Self> {
        let program = Program::find(&settings.programs, "iree-compile")?;
        let later = settings.extra_flags.iter().map(|flag| flag.to_string_lossy().into_owned());
        let (mut flags, later) = (settings.target_flags.clone(), Vec::from_iter(later));
        attribute::fold_settings(FORMAT, &mut flags, &later);
        let mut recipe = Hasher::new();
        recipe.update(format!("compile {flags:?} {:?}", settings.extra_flags).as_bytes());

        let mention = |text| flags.iter().chain(&later).any(|flag| flag.contains(text));
        let mut variable = None;
        if mention(FORMAT) && !mention(LINKER_FLAG) {
            let linker = absolute(&settings.linker)?;
            let code = File::open(&linker).and_then(|code| recipe.update_reader(code).map(drop));
            code.map_err(cannot("read", &linker))?;
            // IREE pastes this path into a shell command.
            flags.push(format!("{LINKER_FLAG}={}", quote(linker.as_ref())));
            if std::env::var_os(HOST_LINKER).is_none() {
                variable = program.lld().map(|lld| (HOST_LINKER, lld));
            }
        }
        let flags = flags.into_iter().map(OsString::from).chain(settings.extra_flags.clone());
        let step = Step { program: program.path.clone(), flags: flags.collect(), variable };
        Ok(Self { program, step, recipe: recipe.finalize(), key: OnceLock::new() })
    }

    fn importer(settings: &Settings) -> Result<Self> {
        let program = Program::find(&settings.programs, "iree-import-onnx")?;
        let flags = vec!["--opset-version".into(), OPSET.into()];
        let recipe = blake3::hash(format!("import {flags:?}").as_bytes());
        let step = Step { program: program.path.clone(), flags, variable: None };
        Ok(Self { program, step, recipe, key: OnceLock::new() })
    }

    /// Of all but the input that its output depends on.
    fn key(&self) -> &Hash {
        self.key.get_or_init(|| hash([self.recipe.as_bytes(), self.program.identity().as_bytes()]))
    }

    fn run(&self, model: &Model, settings: &Settings, monitor: &dyn Monitor) -> Result<Package> {
        let (scratch, name) = (scratch(settings)?, name_of(model));
        let input = model.file.map_or_else(|| scratch.path().join(name), Path::to_owned);
        if model.file.is_none() {
            fs::write(&input, model.bytes).map_err(cannot("write", &input))?;
        }
        announce(model, false, monitor);
        self.step.run(&input, name, &scratch.path().join("output"), monitor)
    }
}

impl Compiler {
    /// Finds `iree-compile`, and writes nothing.
    pub fn new(settings: Settings) -> Result<Self> {
        let built_in = Target::built_in()?;
        let all = settings.target_flags.iter().map(OsString::from);
        let mut all = all.chain(settings.extra_flags.iter().cloned());
        let impure_flag = all.find(|flag| !built_in.has_flag(flag) && !purity::is_pure_flag(flag));
        let compile = Stage::compiler(&settings)?;
        Ok(Self { settings, compile, import: OnceLock::new(), impure_flag })
    }

    /// The `iree-compile` that was found.
    pub fn program(&self) -> &Path {
        &self.compile.step.program
    }

    /// Gives the module, or whatever else the flags ask for.
    pub fn compile(&self, model: &Model, monitor: &dyn Monitor) -> Result<Package> {
        let Some(kept) = model.keep_mlir else {
            let make = || match model.format {
                Format::Mlir => self.compile.run(model, &self.settings, monitor),
                Format::Onnx => {
                    let mlir = self.importer()?.run(model, &self.settings, monitor)?;
                    self.compile.run(
                        &Model::new(mlir.as_ref(), Format::Mlir),
                        &self.settings,
                        monitor,
                    )
                }
            };
            let Some(flag) = &self.impure_flag else {
                return self.cached(|| self.key(model), model, monitor, make);
            };
            self.settings.cache.iter().for_each(|_| monitor.notify(Event::Uncacheable(flag)));
            return make();
        };
        // Both stages' results are wanted, so each has an entry of its own.
        let imported;
        let bytes = match model.format {
            Format::Mlir => model.bytes,
            Format::Onnx => {
                let importer = self.importer()?;
                let key = || Ok(hash([importer.key().as_bytes(), model.bytes]));
                imported = self
                    .cached(key, model, monitor, || importer.run(model, &self.settings, monitor))?;
                imported.as_ref()
            }
        };
        staging::write(kept, bytes).map_err(cannot("write", kept))?;
        self.compile(&Model { file: Some(kept), ..Model::new(bytes, Format::Mlir) }, monitor)
    }

    /// Equal keys mean equal modules, unless the model or a flag names a file that has changed.
    pub fn key(&self, model: &Model) -> Result<Hash> {
        let origin = match model.format {
            Format::Onnx => self.importer()?.key().as_bytes().to_vec(),
            // The module's debug information has this path.
            Format::Mlir => (model.file.map(absolute).transpose()?.unwrap_or_default())
                .into_os_string()
                .into_encoded_bytes(),
        };
        Ok(hash([self.compile.key().as_bytes(), &origin[..], model.bytes]))
    }

    /// A line for a shell that does the same as the stage that reads that format.
    pub fn describe(&self, format: Format, input: &Path, output: &Path) -> Result<String> {
        let stage = if format == Format::Onnx { self.importer()? } else { &self.compile };
        Ok(stage.step.describe(input, output))
    }

    fn importer(&self) -> Result<&Stage> {
        if let Some(known) = self.import.get() {
            return Ok(known);
        }
        let found = Stage::importer(&self.settings)?;
        Ok(self.import.get_or_init(|| found))
    }

    /// What the cache has for `model`, or else what `make` gives.
    fn cached(
        &self,
        key: impl FnOnce() -> Result<Hash>,
        model: &Model,
        monitor: &dyn Monitor,
        make: impl FnOnce() -> Result<Package>,
    ) -> Result<Package> {
        let cache = self.settings.cache.as_ref().filter(|_| purity::is_self_contained(model));
        let Some(cache) = cache else { return make() };
        let key = key()?;
        match cache.get(key) {
            Some(Ok(package)) => {
                announce(model, true, monitor);
                return Ok(package);
            }
            Some(Err(PackageError::Refusal(why))) if self.settings.remembers_refusals => {
                return Err(Error::Refused(why));
            }
            None | Some(Err(PackageError::Refusal(_))) => {}
            Some(Err(error)) => monitor.notify(Event::DamagedEntry(&error)),
        }

        let (outcome, refusal);
        outcome = make();
        let stored = match &outcome {
            Ok(package) => package.stored(),
            Err(Error::Refused(why)) if self.settings.remembers_refusals => {
                refusal = Package::refusal(why).map_err(cannot("write", &cache.0))?;
                &refusal
            }
            Err(_) => return outcome,
        };
        // The programs read the file, which may have changed.
        let is_same = |file| fs::read(file).is_ok_and(|now| now == model.bytes);
        if model.file.is_none_or(is_same)
            && let Err(error) = cache.put(key, stored)
        {
            monitor.notify(Event::NotCached(&error));
        }
        outcome
    }
}

fn name_of<'a>(model: &Model<'a>) -> &'a Path {
    let made_up = if model.format == Format::Onnx { "model.onnx" } else { "model.mlir" };
    model.file.unwrap_or(Path::new(made_up))
}

fn announce(model: &Model, is_cached: bool, monitor: &dyn Monitor) {
    let file = name_of(model);
    monitor.notify(match model.format {
        Format::Onnx => Event::Importing { file, is_cached },
        Format::Mlir => Event::Compiling { file, is_cached },
    });
}

/// It will have the model's weights, so it is private.
fn scratch(settings: &Settings) -> Result<TempDir> {
    let place = settings.scratch.clone().unwrap_or_else(std::env::temp_dir);
    let mut builder = tempfile::Builder::new();
    builder.prefix(".npu-compile-").permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(&place).map_err(cannot("make a folder in", &place))
}
