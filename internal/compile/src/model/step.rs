//! One run of one of IREE's programs.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::diagnose::{self, Diagnosis};
use super::error::{Error, Result, cannot};
use super::package::Package;
use super::request::{Event, Monitor};
use crate::process::{self, Ended};

/// `PROGRAM INPUT -o OUTPUT FLAGS...`, which no shell sees.
pub struct Step {
    pub program: PathBuf,
    pub flags: Vec<OsString>,
    pub variable: Option<(&'static str, PathBuf)>,
}

impl Step {
    /// Gives what the program wrote to `output`. Messages call the input `name`.
    pub fn run(
        &self,
        input: &Path,
        name: &Path,
        output: &Path,
        monitor: &dyn Monitor,
    ) -> Result<Package> {
        // Absolute, so that no program takes one for an option or a response file.
        let [input, output] = [absolute(input)?, absolute(output)?];
        let mut command = Command::new(&self.program);
        command.args([&input, Path::new("-o"), &output]).args(&self.flags);
        let ended = process::run(command.envs(self.variable.clone()), &|| monitor.is_cancelled());
        let Ended { status, printed } =
            ended.map_err(cannot("run", &self.program))?.ok_or(Error::Cancelled)?;

        // A flag such as --help ends the program early, with success.
        if status.success() && output.metadata().is_ok_and(|file| file.len() > 0) {
            monitor.notify(Event::Printed(&String::from_utf8_lossy(&printed)));
            return Package::around_file(&output).map_err(cannot("read", &output));
        }
        let is_refusal = diagnose::is_refusal(status, &printed);
        let diagnosis = Box::new(Diagnosis::new(&self.program, &input, name, status, printed));
        Err(if is_refusal { Error::Refused(diagnosis) } else { Error::Failed(diagnosis) })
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

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(cannot("find", path))
}

/// One word for a shell.
pub fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    shlex::Quoter::new().allow_nul(true).quote(&word).unwrap_or_default().into_owned()
}
