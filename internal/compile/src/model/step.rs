//! One run of one of IREE's programs.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::diagnose::{self, Diagnosis};
use super::error::{Error, Result, cannot};
use super::package::Package;
use super::request::{Event, Monitor};
use crate::process::{self, Ended};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// A temporary folder with fewer free bytes counts as full.
const LEAST_ROOM: usize = 1 << 20;

/// `PROGRAM INPUT -o OUTPUT FLAGS...`, which no shell sees.
#[derive(Clone)]
pub struct Step {
    pub program: PathBuf,
    pub flags: Vec<OsString>,
    pub variable: Option<(&'static str, PathBuf)>,
}

impl Step {
    /// The same, with more flags at the end.
    pub fn with(&self, flags: &[&str]) -> Self {
        let more = flags.iter().map(OsString::from);
        Self { flags: self.flags.iter().cloned().chain(more).collect(), ..self.clone() }
    }

    /// The last value that its flags give an option, in one word or in two.
    pub fn value_of(&self, option: &str) -> Option<&str> {
        let words = Vec::from_iter(self.flags.iter().map(|it| it.to_str().unwrap_or_default()));
        (0..words.len()).rev().find_map(|at| match words[at].strip_prefix(option)? {
            "" => words.get(at + 1).copied(),
            rest => rest.strip_prefix('='),
        })
    }

    /// Gives what the program wrote to `output`. Messages call the input `name`.
    pub fn run(
        &self,
        input: &Path,
        name: &Path,
        output: &Path,
        monitor: &dyn Monitor,
    ) -> Result<Package> {
        self.run_from(input, input, name, output, monitor)
    }

    /// The same for `phase`, which was made from `input` and has its locations.
    pub fn run_from(
        &self,
        phase: &Path,
        input: &Path,
        name: &Path,
        output: &Path,
        monitor: &dyn Monitor,
    ) -> Result<Package> {
        // Absolute, so that no program takes one for an option or a response file.
        let [phase, input, output] = [absolute(phase)?, absolute(input)?, absolute(output)?];
        let Ended { status, printed } = self.execute(&phase, &output, monitor)?;

        // A flag such as --help ends the program early, with success.
        if status.success() && output.metadata().is_ok_and(|file| file.len() > 0) {
            monitor.notify(Event::Printed(&String::from_utf8_lossy(&printed)));
            return Package::around_file(&output).map_err(cannot("read", &output));
        }
        let kind = if diagnose::is_refusal(&input, status, &printed) {
            Error::Refused
        } else if diagnose::is_crash(status, &printed) && !self.always_crashes(&output, monitor)? {
            Error::Crashed
        } else {
            Error::Failed
        };
        let mut diagnosis = Diagnosis::new(&self.program, &input, name, status, printed);
        // What it prints goes into a temporary file too, so it cannot be relied on to tell of this.
        let folder = std::env::temp_dir();
        if let Err(cause) = check_room() {
            diagnosis.details.push(format!("cannot write in {folder:?}: {cause}"));
        } else if diagnosis.printed.is_empty() && status.code() == Some(1) {
            diagnosis.details.push(format!("it printed nothing, so {folder:?} may be full"));
        }
        Err(kind(Box::new(diagnosis)))
    }

    fn execute(&self, input: &Path, output: &Path, monitor: &dyn Monitor) -> Result<Ended> {
        // The program's own temporary files have parts of the model, and it leaves them if it is killed.
        let temporary = private_folder(".npu-step-", &std::env::temp_dir())?;

        let mut command = Command::new(&self.program);
        command.args([input, Path::new("-o"), output]).args(&self.flags);
        command.env("TMPDIR", temporary.path()).envs(self.variable.clone());
        let (start, next) = (Instant::now(), Cell::new(HEARTBEAT));
        let ended = process::run(&mut command, &|| {
            if start.elapsed() >= next.get() {
                monitor.notify(Event::StillCompiling(next.replace(next.get() + HEARTBEAT)));
            }
            monitor.is_cancelled()
        });
        ended.map_err(cannot("run", &self.program))?.ok_or(Error::Cancelled)
    }

    /// Tries an empty input, in a file beside `output`.
    fn always_crashes(&self, output: &Path, monitor: &dyn Monitor) -> Result<bool> {
        let empty = output.with_file_name("empty");
        fs::write(&empty, "").map_err(cannot("write", &empty))?;
        let Ended { status, printed } = self.execute(&empty, output, monitor)?;
        Ok(diagnose::is_crash(status, &printed))
    }

    /// As a line for a shell.
    pub fn describe(&self, input: &Path, output: &Path) -> String {
        let variable =
            self.variable.iter().map(|(name, value)| format!("{name}={}", quote(value.as_ref())));
        let start = [&self.program, input, Path::new("-o"), output];
        let words = start.into_iter().map(Path::as_os_str).chain(self.flags.iter().map(|f| &**f));
        variable.chain(words.map(quote)).collect::<Vec<_>>().join(" ")
    }
}

/// For parts of a model, which other users may not read.
pub fn private_folder(prefix: &str, place: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(place).map_err(cannot("make a folder in", place))
}

fn check_room() -> io::Result<()> {
    tempfile::tempfile()?.write_all(&vec![1; LEAST_ROOM])
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(cannot("find", path))
}

/// One word for a shell.
pub fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    shlex::Quoter::new().allow_nul(true).quote(&word).unwrap_or_default().into_owned()
}
