//! `npu tune`.

mod choices;
mod file;
mod search;
mod tensors;
mod trial;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use compile::model::Function;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use self::choices::Choice;
use self::file::TunedFile;
use self::search::{Search, Verdict};
use self::trial::{Bench, OutOfTime};
use crate::compile::source::Source;
use crate::output::{self, duration, percent};
use crate::{Common, input, signals, with_parameter};

/// Each run is given about this long, within these numbers of calls.
const RUN_SECONDS: f64 = 1.0;
const CALLS: std::ops::RangeInclusive<u32> = 8..=200;

#[derive(clap::Args)]
#[command(after_help = "\
It needs a quiet machine. Ctrl-C ends the search early, and keeps the best so far.

Exit status: 0 whether or not anything was quicker, or 2 if the model does not compile or run.")]
pub struct Arguments {
    /// An .onnx or .mlir file, or a folder that has one of its own name
    model: PathBuf,
    /// The target file to write. One from an earlier run keeps its other models
    #[arg(short, long, value_name = "FILE.yaml", default_value = "tuned.yaml")]
    output: PathBuf,
    /// The time for all of it
    #[arg(long, value_name = "SECONDS", default_value = "600", allow_negative_numbers = true)]
    budget: String,
    /// Rank by the chip's estimated cycles and not by time, as timing=1 in the device's URI does
    #[arg(long)]
    timing: bool,
    /// The target to start from, as for `npu compile`
    #[arg(long, value_name = "NAME|FILE.yaml")]
    target: Option<PathBuf>,
    /// Its profile [default: the device's CLUSTERSxCORES, if it has that]
    #[arg(long, value_name = "PROFILE")]
    hw: Option<String>,
    /// Use the target's flags for quantized models
    #[arg(long)]
    quantized: bool,
    /// The function to time [default: the first]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// One for each argument, as for radiance-run-module [default: seeded values]
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    input: Vec<String>,
    /// How far a float of the output may be off, as a share of the largest
    #[arg(long, value_name = "SHARE", default_value_t = 1e-4, allow_negative_numbers = true)]
    tolerance: f64,
    /// Try these flags of iree-compile together, in place of the built-in choices. May be repeated
    #[arg(long = "try", value_name = "FLAGS", allow_hyphen_values = true)]
    choices: Vec<String>,
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { model, output: path, quantized, tolerance, .. } = arguments;
    let budget = input::seconds("--budget", &arguments.budget)?;
    let deadline = Instant::now() + budget;
    ensure!(
        (0.0..1.0).contains(tolerance),
        "--tolerance {tolerance}: give a share from 0 to below 1"
    );
    let source = Source::find(model, *quantized)?;
    let file = TunedFile::new(path, arguments.target.as_deref())?;
    trial::find_runner()?;
    // It is closed again, since a board may serve one client at a time.
    let (uri, name, capabilities) = common.open().map(|device| {
        (device.uri().to_owned(), output::device_name(&device), device.capabilities().clone())
    })?;
    let timed = with_parameter(&uri, "timing=1");
    let counts_cycles = arguments.timing || timed == uri;
    ensure!(
        !counts_cycles || capabilities.timing,
        "{name} cannot estimate cycles; use radiance://direct"
    );
    let uri = if counts_cycles { timed } else { uri };
    let (unit, describe): (_, fn(f64) -> String) = match counts_cycles {
        true => ("estimated_cycles", |cycles| format!("an estimated {cycles} cycles")),
        false => ("seconds", duration),
    };
    let geometry = capabilities.geometry;
    let hw = file.target.profile_for(arguments.hw.as_deref(), geometry.clusters, geometry.cores)?;
    let choices = match &arguments.choices[..] {
        [] => choices::built_in(),
        given => given.iter().map(|flags| parse_choice(flags)).collect::<Result<_>>()?,
    };

    let folder = tempfile::Builder::new()
        .prefix("npu-tune-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut bench = Bench {
        folder: std::path::absolute(folder.path())?,
        settings: source.settings(&file.target, hw.as_deref(), None)?,
        device: uri.clone(),
        function: Function::default(),
        inputs: arguments.input.clone(),
        calls: if counts_cycles { 1 } else { 2 },
        counts_cycles,
        is_interrupted: Arc::default(),
    };
    for signal in signals::that_end_us() {
        signal_hook::flag::register(signal, bench.is_interrupted.clone())?;
    }
    let bar =
        ProgressBar::new(choices.len() as u64 + 2).with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?);
    bar.enable_steady_tick(Duration::from_millis(500));

    bar.set_message("the target as it is");
    let too_little = |error: anyhow::Error| match error.is::<OutOfTime>() {
        true => anyhow!("stopped before the model had run once; the budget is {budget:?}"),
        false => error,
    };
    let original = prepare(&mut bench, &source, arguments.function.as_deref(), deadline)
        .map_err(too_little)?;
    let mut search = Search::start(&bench, original, deadline, *tolerance).map_err(too_little)?;
    let tried = try_each(&mut search, &choices, &bar);
    bar.set_message("the best beside the target as it is");
    // A second signal stops this too.
    bench.is_interrupted.store(false, Ordering::Relaxed);
    let had_winner = !search.flags.is_empty();
    let [before, after] = search.confirm()?;
    drop(bar);
    if had_winner && search.flags.is_empty() {
        eprintln!(
            "dropped: what was kept gained nothing when it was measured again; is the machine busy?"
        );
    }

    let (key, flags) = (source.name, search.flags);
    let mut lines = vec![format!("tried {} of {} choices on {name}", tried.len(), choices.len())];
    if flags.is_empty() {
        lines.push(format!(
            "none beats the target, whose call takes {}, so nothing is written",
            describe(before)
        ));
    } else {
        file.write(&key, &flags)?;
        let words = compile_words(arguments, path, hw.as_deref());
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        lines.extend([
            format!(
                "a call takes {} in place of {}, which is {} less",
                describe(after),
                describe(before),
                percent(1.0 - after / before)
            ),
            format!(
                "wrote {}, with {} for the models in folders called {key:?}",
                path.display(),
                flags.join(" ")
            ),
            format!(
                "use it with: npu compile {}",
                shlex::try_join(words.iter().map(|word| &**word))?
            ),
        ]);
    }
    if !common.json {
        return output::lines(lines).map(|()| ExitCode::SUCCESS);
    }
    output::json(&json!({
        "device": uri,
        "emulated": capabilities.emulated,
        "model": key,
        "hw": hw,
        format!("{unit}_before"): before,
        format!("{unit}_after"): after,
        "flags": flags,
        "output": (!flags.is_empty()).then(|| path.to_string_lossy()),
        "tried": tried,
        "untried": choices.len() - tried.len(),
    }))?;
    Ok(ExitCode::SUCCESS)
}

fn parse_choice(flags: &str) -> Result<Choice> {
    let words = shlex::split(flags).filter(|words| !words.is_empty());
    words.with_context(|| format!("--try {flags:?}: give flags as in a shell"))
}

fn compile_words(arguments: &Arguments, target: &Path, hw: Option<&str>) -> Vec<OsString> {
    let mut words = vec![OsString::from_iter(["--target=".as_ref(), target.as_os_str()])];
    words.extend(hw.map(|hw| format!("--hw={hw}").into()));
    words.extend(arguments.quantized.then(|| "--quantized".into()));
    words.extend(
        arguments.model.as_os_str().as_encoded_bytes().starts_with(b"-").then(|| "--".into()),
    );
    words.push(arguments.model.clone().into());
    words
}

/// Compiles the model with the target as it is, and works out how to run it. Gives that module.
fn prepare(
    bench: &mut Bench,
    source: &Source,
    wanted: Option<&str>,
    deadline: Instant,
) -> Result<PathBuf> {
    let module = bench.folder.join("original.vmfb");
    let functions = bench.compile_original(source, &module, deadline)?;
    let function =
        functions.iter().find(|function| wanted.is_none_or(|name| function.name == name));
    let names = || Vec::from_iter(functions.iter().map(|function| &function.name));
    bench.function =
        function.with_context(|| format!("no such function; the model has {:?}", names()))?.clone();

    let Function { name, inputs, outputs, .. } = &bench.function;
    ensure!(
        !outputs.is_empty(),
        "{name} has no result by which to tell a right candidate from a wrong one"
    );
    if bench.inputs.is_empty() {
        let make_up = |(tensor, index): (&String, u64)| {
            tensors::make_up(tensor, index, &bench.folder.join(format!("input{index}.bin")))
        };
        bench.inputs = inputs.iter().zip(0..).map(make_up).collect::<Result<_>>()?;
    }
    if !bench.counts_cycles {
        let seconds = bench.measure(&module, deadline)?.cost;
        bench.calls = ((RUN_SECONDS / seconds) as u32).clamp(*CALLS.start(), *CALLS.end());
    }
    Ok(module)
}

/// Says on standard error how each has fared, and gives the same as JSON.
fn try_each(search: &mut Search, choices: &[Choice], bar: &ProgressBar) -> Vec<Value> {
    let attempt = |choice: &Choice| {
        bar.inc(1);
        bar.set_message(choice.join(" "));
        let change = |share: f64| format!("{:+.1}%", 100.0 * (share - 1.0));
        let (verdict, detail) = match search.attempt(choice)? {
            Verdict::Kept(share) => ("kept", change(share)),
            Verdict::NoGain(share) => ("no gain", change(share)),
            Verdict::TooSlow => ("no gain", "stopped as far too slow".to_owned()),
            Verdict::Differs => ("rejected", "its output differs".to_owned()),
            Verdict::Failed(why) => ("failed", why),
        };
        bar.suspend(|| eprintln!("{verdict}: {} ({detail})", choice.join(" ")));
        Some(json!({ "flags": choice, "verdict": verdict, "detail": detail }))
    };
    let tried = choices.iter().map_while(attempt).collect();
    bar.inc(1);
    tried
}
