//! Compiles and runs one candidate. Each step is a process, so that it can be stopped.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::Deserialize;

const RUNNER: &str = "radiance-run-module";
const POLL: Duration = Duration::from_millis(20);

/// A step was stopped, at its deadline or by the user.
#[derive(Debug)]
pub struct OutOfTime;

impl std::fmt::Display for OutOfTime {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the time ran out")
    }
}

impl std::error::Error for OutOfTime {}

/// As `npu compile --json` has it.
#[derive(Clone, Default, Deserialize)]
pub struct Function {
    pub name: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

#[derive(Deserialize)]
struct Compiled {
    output: PathBuf,
    functions: Vec<Function>,
}

pub struct Measurement {
    /// Of the quickest call, which the rest of the machine has disturbed least.
    pub seconds: f64,
    pub outputs: Vec<Vec<u8>>,
}

pub struct Bench {
    pub folder: PathBuf,
    /// What `npu compile` always gets.
    pub compile: Vec<OsString>,
    pub device: String,
    pub function: Function,
    pub inputs: Vec<String>,
    /// In one run. The first ones pay for the model's translation of the code.
    pub calls: u32,
    pub is_interrupted: Arc<AtomicBool>,
}

/// Beside this program, or else on `PATH`.
pub fn find_runner() -> Result<PathBuf> {
    let beside = std::env::current_exe()
        .ok()
        .map(|npu| npu.with_file_name(RUNNER))
        .filter(|path| path.is_file());
    beside
        .or_else(|| compile::tools::on_path(RUNNER))
        .with_context(|| format!("cannot find {RUNNER} beside npu or on PATH"))
}

impl Bench {
    pub fn may_go_on(&self, deadline: Instant) -> bool {
        Instant::now() < deadline && !self.is_interrupted.load(Ordering::Relaxed)
    }

    /// Writes `module`, and gives its functions.
    pub fn compile(
        &self,
        flags: &[String],
        module: &Path,
        deadline: Instant,
    ) -> Result<Vec<Function>> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["compile", "--json", "--reuse-imported-mlir", "--output-dir"])
            .arg(self.folder.join("build"));
        command
            .args(flags.iter().map(|flag| format!("--iree-compile-arg={flag}")))
            .args(&self.compile);
        let Compiled { output, functions } =
            serde_json::from_str(&self.finish(&mut command, deadline)?)?;
        fs::rename(output, module)?;
        Ok(functions)
    }

    pub fn measure(&self, module: &Path, deadline: Instant) -> Result<Measurement> {
        let files = (0..self.function.outputs.len())
            .map(|index| self.folder.join(format!("output{index}.bin")));
        let mut command = Command::new(find_runner()?);
        command.env("NPU_DEVICE", &self.device).arg("--device=radiance");
        command
            .arg(format!("--module={}", module.display()))
            .arg(format!("--function={}", self.function.name));
        command.args(self.inputs.iter().map(|input| format!("--input={input}")));
        command.args(files.clone().map(|file| format!("--output=@{}", file.display())));
        let printed = self.finish(command.arg(format!("--repeat={}", self.calls)), deadline)?;

        let times = printed
            .lines()
            .filter_map(|line| line.strip_prefix("call took ")?.strip_suffix(" s")?.parse().ok());
        let seconds = times
            .min_by(f64::total_cmp)
            .with_context(|| format!("{RUNNER} has reported no time"))?;
        let take =
            |file: PathBuf| fs::read(&file).and_then(|bytes| fs::remove_file(file).map(|()| bytes));
        Ok(Measurement { seconds, outputs: files.map(take).collect::<Result<_, _>>()? })
    }

    /// Gives its standard output, or as the error what it has complained of.
    fn finish(&self, command: &mut Command, deadline: Instant) -> Result<String> {
        let [output, errors] = ["output.txt", "errors.txt"].map(|name| self.folder.join(name));
        command.stdin(Stdio::null()).stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let mut child = command
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if !self.may_go_on(deadline) {
                killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
                child.wait()?;
                bail!(OutOfTime);
            }
            std::thread::sleep(POLL);
        };
        let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if status.success() {
            return Ok(text(output)?);
        }
        // What comes before our own message is progress, and the log that it names is about to go.
        let errors = text(errors)?;
        let complaint = errors.split_once("npu: ").map_or(&*errors, |(_, rest)| rest);
        match complaint.split("\nall of the output").next().unwrap_or_default().trim() {
            "" => bail!("{:?} ended with {status}", command.get_program()),
            complaint => bail!("{complaint}"),
        }
    }
}
