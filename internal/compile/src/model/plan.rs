//! Turns options into paths and commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::source::Source;
use super::step::{Step, quote};
use super::target::Target;
use super::{Error, Options, Result, absolute, attribute};
use crate::linker::HOST_LINKER;
use crate::tools;

/// Older ONNX is upgraded to this.
const OPSET: &str = "17";
const FORMAT: &str = "radiance-muon-elf";
const LINKER_FLAG: &str = "--iree-llvmcpu-embedded-linker-path";
const TRACY_FLAGS: [&str; 3] = [
    "--iree-hal-executable-debug-level=3",
    "--iree-llvmcpu-link-embedded=false",
    "--iree-llvmcpu-debug-symbols=true",
];
/// What `--iree-hal-dump-executable-*-to` calls each, and its folder.
const ARTIFACTS: [(&str, &str); 5] = [
    ("sources", "sources"),
    ("files", "files"),
    ("binaries", "binaries"),
    ("configurations", "configs"),
    ("benchmarks", "benchmarks"),
];

/// A checked request.
pub struct Plan {
    /// The target's name.
    pub target: String,
    /// The profile in effect.
    pub hw: Option<String>,
    /// What the user should hear, though it stops nothing.
    pub warnings: Vec<String>,
    pub(super) folder: PathBuf,
    pub(super) log: PathBuf,
    pub(super) import: Import,
    pub(super) compile: Step,
    pub(super) benchmarks: Option<Benchmarks>,
}

/// How the MLIR gets into the output folder.
pub(super) enum Import {
    Onnx(Step),
    Copy(PathBuf),
    Present,
}

pub(super) struct Benchmarks {
    pub folder: PathBuf,
    pub flags: Vec<OsString>,
    pub archive: PathBuf,
}

impl Plan {
    /// Reads the target and finds the programs.
    pub fn new(options: &Options) -> Result<Self> {
        check_phase(options)?;
        let source = Source::find(&options.model, options.quantized)?;
        let target = Target::load(options.target.as_deref())?;
        let hw = target.profile(options.hw.as_deref())?;
        let warnings = target.warnings().collect();

        let base = &source.base;
        let label = hw.as_ref().map_or(target.name.clone(), |hw| format!("{}_{hw}", target.name));
        let folder = absolute(&options.output_dir.clone().unwrap_or_else(|| {
            Path::new("build/compiled_models").join(&source.name).join(format!("{label}_{base}"))
        }))?;
        let named = |ending: &str| folder.join(format!("{base}{ending}"));

        let mut build = options.build_dir.as_deref().unwrap_or(Path::new(tools::STOCK_BUILD));
        if build == tools::STOCK_BUILD && target.has_plugins() {
            build = Path::new(tools::PLUGIN_BUILD);
        }
        let find = |name| {
            options
                .programs
                .as_ref()
                .map_or_else(|| tools::iree(name, build), |all| Ok(all.join(name)))
        };
        let compiler = find("iree-compile")?;

        let mut flags = target.flags(hw.as_deref(), &source)?;
        flags.extend(TRACY_FLAGS.iter().filter(|_| options.tracy).map(|flag| flag.to_string()));
        attribute::fold_settings(FORMAT, &mut flags, &options.extra_flags);
        let mention = |text| flags.iter().chain(&options.extra_flags).any(|f| f.contains(text));
        let mut variable = None;
        if mention(FORMAT) && !mention(LINKER_FLAG) {
            // IREE pastes this path into a shell command.
            flags.push(format!("{LINKER_FLAG}={}", quote(absolute(&options.linker)?.as_ref())));
            if std::env::var_os(HOST_LINKER).is_none() {
                variable = tools::iree_lld(&compiler).map(|linker| (HOST_LINKER, linker));
            }
        }
        let with = |middle: Vec<OsString>| {
            let (first, last) = (flags.iter(), options.extra_flags.iter());
            first.map(OsString::from).chain(middle).chain(last.map(OsString::from)).collect()
        };

        let mlir = named(".mlir");
        let compile = Step {
            program: compiler,
            input: mlir.clone(),
            output: match &options.compile_to {
                Some(phase) => named(&format!("_{}.mlir", phase.replace('-', "_"))),
                None => named(".vmfb"),
            },
            flags: with(dump_flags(options, &folder, &named("_dispatch_graph.dot"))),
            variable,
        };
        let benchmarks = options.build_benchmarks.then(|| Benchmarks {
            folder: folder.join("benchmarks"),
            flags: with(Vec::new()),
            archive: named(&format!("_{label}_benchmarks.zip")),
        });
        let import = Import::new(&source, mlir, options.reuse_imported_mlir, || {
            Ok(find("iree-import-onnx")?)
        })?;
        let log = named("_error.log");
        Ok(Self { target: target.name, hw, warnings, folder, log, import, compile, benchmarks })
    }

    /// The file that [`run`](Self::run) makes.
    pub fn output(&self) -> &Path {
        &self.compile.output
    }

    /// What [`run`](Self::run) does to make it, as lines for a shell.
    pub fn commands(&self) -> Vec<String> {
        let import = match &self.import {
            Import::Onnx(step) => Some(step.describe()),
            Import::Copy(file) => {
                Some(format!("cp {} {}", quote(file.as_ref()), quote(self.compile.input.as_ref())))
            }
            Import::Present => None,
        };
        let create = format!("mkdir -p {}", quote(self.folder.as_ref()));
        [create].into_iter().chain(import).chain([self.compile.describe()]).collect()
    }
}

impl Import {
    fn new(
        source: &Source,
        mlir: PathBuf,
        reuse: bool,
        importer: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Self> {
        let existing = mlir.canonicalize().ok();
        Ok(if existing.is_some() && (reuse || existing == source.file.canonicalize().ok()) {
            Self::Present
        } else if source.is_onnx {
            Self::Onnx(Step {
                program: importer()?,
                input: source.file.clone(),
                output: mlir,
                flags: vec!["--opset-version".into(), OPSET.into()],
                variable: None,
            })
        } else {
            Self::Copy(source.file.clone())
        })
    }
}

fn check_phase(options: &Options) -> Result<()> {
    let is_name = |phase: &str| phase.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let problem = match &options.compile_to {
        Some(_) if options.build_benchmarks => {
            "--build-benchmarks needs a whole compilation, so it cannot go with --compile-to".into()
        }
        Some(phase) if !is_name(phase) => format!("{phase:?} is not a phase, such as flow or hal"),
        _ => return Ok(()),
    };
    Err(Error::Request(problem))
}

/// The flags that choose what is written.
fn dump_flags(options: &Options, folder: &Path, graph: &Path) -> Vec<OsString> {
    let flag = |name: &str, path: &Path| OsString::from_iter([name.as_ref(), path.as_os_str()]);
    let inside = |name| folder.join(name).join("");
    let mut flags = Vec::new();
    if options.dump_artifacts || options.build_benchmarks {
        flags.extend(ARTIFACTS.map(|(kind, name)| {
            flag(&format!("--iree-hal-dump-executable-{kind}-to="), &inside(name))
        }));
    }
    let phases = options.dump_phases_to.clone().or(options.dump_phases.then(|| inside("phases")));
    flags.extend(phases.map(|place| flag("--dump-compilation-phases-to=", &place)));
    flags.extend(options.compile_to.iter().map(|phase| format!("--compile-to={phase}").into()));
    if options.dump_graph {
        flags.push("--iree-flow-dump-dispatch-graph".into());
        flags.push(flag("--iree-flow-dump-dispatch-graph-output-file=", graph));
    }
    flags
}
