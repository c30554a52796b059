//! Where the outputs of `npu compile` go, which is where Merlin puts them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::source::Source;

/// What `--iree-hal-dump-executable-*-to` calls each, and its folder.
const ARTIFACTS: [(&str, &str); 5] = [
    ("sources", "sources"),
    ("files", "files"),
    ("binaries", "binaries"),
    ("configurations", "configs"),
    ("benchmarks", "benchmarks"),
];

/// The options that choose what is written.
#[derive(clap::Args)]
pub struct Outputs {
    /// Where to write [default: build/compiled_models/FOLDER/TARGET_PROFILE_BASENAME]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Stop after a phase, such as flow or hal, and write MLIR
    #[arg(long, value_name = "PHASE")]
    compile_to: Option<String>,
    /// Write the executables' sources, configurations, binaries and benchmarks
    #[arg(long)]
    dump_artifacts: bool,
    /// Write the MLIR after each phase into phases/
    #[arg(long)]
    dump_phases: bool,
    /// Write the MLIR after each phase into DIR
    #[arg(long, value_name = "DIR")]
    dump_compilation_phases_to: Option<PathBuf>,
    /// Write the graph of dispatches, for Graphviz
    #[arg(long)]
    dump_graph: bool,
    /// Compile a benchmark of each dispatch, and zip them
    #[arg(long)]
    build_benchmarks: bool,
}

/// All are absolute.
pub struct Layout {
    pub folder: PathBuf,
    pub mlir: PathBuf,
    pub output: PathBuf,
    pub log: PathBuf,
    /// The archive of benchmarks, if one is asked for.
    pub archive: Option<PathBuf>,
    /// Those of `iree-compile` that make it write the rest.
    pub flags: Vec<OsString>,
}

impl Layout {
    /// `label` names the target and its profile.
    pub fn new(outputs: &Outputs, source: &Source, label: &str) -> Result<Self> {
        if let Some(phase) = &outputs.compile_to {
            ensure!(
                !outputs.build_benchmarks,
                "--build-benchmarks needs a whole compilation, so it cannot go with --compile-to"
            );
            let is_name = phase.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            ensure!(is_name, "{phase:?} is not a phase, such as flow or hal");
        }
        let base = &source.base;
        let folder = outputs.output_dir.clone().unwrap_or_else(|| {
            Path::new("build/compiled_models").join(&source.name).join(format!("{label}_{base}"))
        });
        let folder =
            std::path::absolute(&folder).with_context(|| format!("cannot find {folder:?}"))?;
        let named = |ending: &str| folder.join(format!("{base}{ending}"));
        Ok(Self {
            mlir: named(".mlir"),
            output: match &outputs.compile_to {
                Some(phase) => named(&format!("_{}.mlir", phase.replace('-', "_"))),
                None => named(".vmfb"),
            },
            log: named("_error.log"),
            archive: outputs.build_benchmarks.then(|| named(&format!("_{label}_benchmarks.zip"))),
            flags: outputs.flags(&folder, &named("_dispatch_graph.dot")),
            folder,
        })
    }
}

impl Outputs {
    fn flags(&self, folder: &Path, graph: &Path) -> Vec<OsString> {
        let flag = |name: &str, path: &Path| OsString::from_iter([name.as_ref(), path.as_os_str()]);
        let inside = |name| folder.join(name).join("");
        let mut flags = Vec::new();
        if self.dump_artifacts || self.build_benchmarks {
            flags.extend(ARTIFACTS.map(|(kind, name)| {
                flag(&format!("--iree-hal-dump-executable-{kind}-to="), &inside(name))
            }));
        }
        let phases =
            self.dump_compilation_phases_to.clone().or(self.dump_phases.then(|| inside("phases")));
        flags.extend(phases.map(|place| flag("--dump-compilation-phases-to=", &place)));
        flags.extend(self.compile_to.iter().map(|phase| format!("--compile-to={phase}").into()));
        if self.dump_graph {
            flags.push("--iree-flow-dump-dispatch-graph".into());
            flags.push(flag("--iree-flow-dump-dispatch-graph-output-file=", graph));
        }
        flags
    }
}
