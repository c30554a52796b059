//! One run of one of IREE's programs, and files that appear whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Error, Result, cannot, diagnose};
use crate::staging;

/// `PROGRAM INPUT -o OUTPUT FLAGS...`, which no shell sees.
#[derive(Clone)]
pub struct Step {
    pub program: PathBuf,
    pub input: PathBuf,
    pub output: PathBuf,
    pub flags: Vec<OsString>,
    pub variable: Option<(&'static str, PathBuf)>,
}

impl Step {
    /// Returns what the program printed. If it fails, that goes to `log`, and the output that an
    /// earlier run made is kept.
    pub fn run(&self, log: &Path) -> Result<String> {
        replace(&self.output, |staged| {
            // A file, because a pipe would need a thread for each stream to keep their order.
            let run = || {
                let mut printed = tempfile::tempfile_in(folder_of(staged))?;
                let status = Command::new(&self.program)
                    .args([&self.input, Path::new("-o"), staged])
                    .args(&self.flags)
                    .envs(self.variable.clone())
                    .stdin(Stdio::null())
                    .stdout(printed.try_clone()?)
                    .stderr(printed.try_clone()?)
                    .status()?;
                let mut bytes = Vec::new();
                printed.rewind()?;
                printed.read_to_end(&mut bytes)?;
                Ok((status, bytes))
            };
            let (status, printed) = run().map_err(cannot("run", &self.program))?;
            let text = String::from_utf8_lossy(&printed);
            // A flag such as --help ends the program early, with success.
            if status.success() && staged.metadata().is_ok_and(|file| file.len() > 0) {
                return Ok(text.into_owned());
            }
            std::fs::write(log, &printed).map_err(cannot("write", log))?;
            let summary = diagnose::summary(&self.program, &self.input, status, &text);
            Err(Error::Tool {
                summary,
                log: log.to_owned(),
                is_refusal: diagnose::is_refusal(status, &text),
            })
        })
    }

    /// As a line for a shell.
    pub fn describe(&self) -> String {
        let variable =
            self.variable.iter().map(|(name, value)| format!("{name}={}", quote(value.as_ref())));
        let start = [&self.program, &self.input, Path::new("-o"), &self.output];
        let words = start.into_iter().map(Path::as_os_str).chain(self.flags.iter().map(|f| &**f));
        variable.chain(words.map(quote)).collect::<Vec<_>>().join(" ")
    }
}

/// One word for a shell.
pub fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    shlex::Quoter::new().allow_nul(true).quote(&word).unwrap_or_default().into_owned()
}

/// Has `write` fill a new file, which takes the place of `path` only if that succeeds.
pub fn replace<T>(path: &Path, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let staged = staging::beside(path).map_err(cannot("write", path))?;
    let value = write(&staged)?;
    staged.persist(path).map_err(|failure| cannot("write", path)(failure.error))?;
    Ok(value)
}

/// Copies the contents alone: a read-only source must not make a read-only output.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut source = File::open(from).map_err(cannot("read", from))?;
    replace(to, |staged| {
        let copied = File::create(staged).and_then(|mut to| std::io::copy(&mut source, &mut to));
        copied.map(drop).map_err(cannot("write", to))
    })
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
