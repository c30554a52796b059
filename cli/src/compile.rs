//! `npu compile`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use compile::model::{Event, Options, Plan};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::{Common, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// An .onnx or .mlir file, or a folder that has one of its own name
    model: PathBuf,
    /// A target file, or the NAME of models/NAME.yaml [default: radiance, which is built in]
    #[arg(long, value_name = "NAME|FILE.yaml")]
    target: Option<PathBuf>,
    /// A profile of the target. For radiance it is CLUSTERSxCORES, and the default is 1x2
    #[arg(long, value_name = "PROFILE")]
    hw: Option<String>,
    /// Where to write [default: build/compiled_models/FOLDER/TARGET_PROFILE_BASENAME]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Use the target's flags for quantized models, as .q. in the file's name does
    #[arg(long)]
    quantized: bool,
    /// Look for IREE's programs in build/DIR first [default: host-vanilla-release]
    #[arg(long, value_name = "DIR")]
    build_dir: Option<PathBuf>,
    /// Stop after a phase, such as flow or hal, and write MLIR
    #[arg(long, value_name = "PHASE")]
    compile_to: Option<String>,
    /// Pass a flag to iree-compile, after all others. May be repeated
    #[arg(long, visible_alias = "compilation-custom-arg", value_name = "FLAG")]
    #[arg(allow_hyphen_values = true)]
    iree_compile_arg: Vec<String>,
    /// Keep the MLIR that an earlier run left in the output folder
    #[arg(long)]
    reuse_imported_mlir: bool,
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
    /// Add debug information for the Tracy profiler
    #[arg(long)]
    tracy: bool,
    /// Print the commands, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn main(common: &Common, arguments: Arguments) -> Result<ExitCode> {
    let plan = Plan::new(&Options {
        programs: None,
        model: arguments.model,
        linker: std::env::current_exe().context("cannot find npu itself, which is the linker")?,
        target: arguments.target,
        hw: arguments.hw,
        output_dir: arguments.output_dir,
        build_dir: arguments.build_dir,
        quantized: arguments.quantized,
        reuse_imported_mlir: arguments.reuse_imported_mlir,
        compile_to: arguments.compile_to,
        dump_phases_to: arguments.dump_compilation_phases_to,
        dump_phases: arguments.dump_phases,
        dump_artifacts: arguments.dump_artifacts,
        dump_graph: arguments.dump_graph,
        build_benchmarks: arguments.build_benchmarks,
        tracy: arguments.tracy,
        extra_flags: arguments.iree_compile_arg,
    })?;
    for warning in &plan.warnings {
        eprintln!("npu: warning: {warning}");
    }

    let mut summary =
        json!({ "target": plan.target, "hw": plan.hw, "output": plan.output().to_string_lossy() });
    let mut lines = Vec::new();
    if arguments.dry_run {
        lines = plan.commands();
        summary["commands"] = json!(lines);
    } else {
        let report = with_progress(&plan)?;
        let written = [plan.output()].into_iter().chain(report.benchmarks.as_deref());
        lines.extend(written.map(|file| format!("wrote {}", file.display())));
        lines.extend(report.functions.iter().map(|function| format!("function {function}")));
        summary["benchmarks"] = json!(report.benchmarks.as_ref().map(|zip| zip.to_string_lossy()));
        summary["functions"] = Value::from_iter(report.functions.iter().map(|function| {
            json!({ "name": function.name, "inputs": function.inputs, "outputs": function.outputs })
        }));
    }
    if common.json { output::json(&summary) } else { output::lines(lines) }?;
    Ok(ExitCode::SUCCESS)
}

/// Runs the plan with a line for each step and, on a terminal, a clock under them.
fn with_progress(plan: &Plan) -> Result<compile::model::Report> {
    let style = ProgressStyle::with_template("{spinner} {elapsed}")?;
    let clock = ProgressBar::new_spinner().with_style(style);
    clock.enable_steady_tick(Duration::from_millis(100));
    let target = plan.hw.iter().fold(plan.target.clone(), |name, hw| format!("{name} {hw}"));
    let outcome = plan.run(&mut |event| {
        clock.suspend(|| match event {
            Event::Importing(file) => eprintln!("importing {}", file.display()),
            Event::Compiling { file, compiler } => {
                let name = file.file_name().unwrap_or_default();
                eprintln!("compiling {} for {target} with {}", name.display(), compiler.display());
            }
            Event::Printed(text) => eprint!("{text}"),
            Event::Skipped(error) => eprintln!("npu: warning: {error}"),
        })
    });
    clock.finish_and_clear();
    Ok(outcome?)
}
