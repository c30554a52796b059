//! Finds the cause in a failed program's output, which can be megabytes of IR or a traceback.

use std::fmt;
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

const MAX_LINES: usize = 6;
const MAX_LINE_LENGTH: usize = 300;

/// What went wrong in one of IREE's programs. The cache stores it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The kind of failure.
    pub cause: Cause,
    /// One sentence for the user.
    pub heading: String,
    /// The few lines of the output that tell the most.
    pub details: Vec<String>,
    /// All of the output.
    #[serde(skip)]
    pub printed: Vec<u8>,
}

/// The kind of a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The importer raised an exception.
    Import,
    /// The compiler reported an error in this ONNX operator.
    Operator(String),
    /// It reported an error elsewhere.
    Compile,
    /// The linker failed.
    Link,
    /// The program gave no reason that is known here.
    Unknown,
}

impl Diagnosis {
    /// The program read `input`, which the user knows as `name`.
    pub(super) fn new(
        program: &Path,
        input: &Path,
        name: &Path,
        status: ExitStatus,
        printed: Vec<u8>,
    ) -> Self {
        let text = String::from_utf8_lossy(&printed);
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let (cause, details) = find_cause(&lines);
        let problem = match &cause {
            Cause::Import => format!("cannot import {name:?}"),
            Cause::Operator(which) => format!("cannot compile the operator {which} in {name:?}"),
            Cause::Compile => format!("cannot compile {name:?}"),
            Cause::Link => format!("cannot link {name:?}"),
            Cause::Unknown if status.success() => format!("wrote no output for {name:?}"),
            Cause::Unknown => format!("failed on {name:?} ({status})"),
        };
        let heading = format!("{} {problem}", program.file_name().unwrap_or_default().display());

        let path = input.display().to_string();
        let shorten = |line: &&str| {
            let line = line.replace(&format!("{path}:"), "line ");
            let line = line.replace(&path, &name.to_string_lossy());
            match line.char_indices().nth(MAX_LINE_LENGTH) {
                Some((end, _)) => format!("{}...", &line[..end]),
                None => line,
            }
        };
        let details = details.iter().take(MAX_LINES).map(shorten).collect();
        Self { cause, heading, details, printed }
    }

    /// The heading and the first of the details, in one line.
    pub fn brief(&self) -> String {
        let first = self.details.iter().take(1);
        first.fold(self.heading.clone(), |heading, line| format!("{heading}: {}", line.trim()))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.heading)?;
        self.details.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

/// With the lines that tell of it.
fn find_cause<'a>(lines: &'a [&'a str]) -> (Cause, &'a [&'a str]) {
    if let Some(start) = exception(lines) {
        (Cause::Import, &lines[start..])
    } else if let Some(end) = lines.iter().position(|line| line.starts_with("Linking failed")) {
        // The linker spoke just before, and the operator that the compiler then blames is any.
        (Cause::Link, &lines[end.saturating_sub(MAX_LINES)..end])
    } else if let Some(first) = lines.iter().position(|line| line.contains(": error: ")) {
        // Only the compiler's own line and the source line under it tell of this error.
        let name = lines[first..].iter().take(2).find_map(|line| operator(line));
        (name.map_or(Cause::Compile, |name| Cause::Operator(name.into())), &lines[first..=first])
    } else {
        (Cause::Unknown, lines)
    }
}

/// Both programs end with 1 on finding fault, but also after a mishap of the machine's.
pub fn is_refusal(status: ExitStatus, printed: &[u8]) -> bool {
    let mishaps = [
        "KeyboardInterrupt",
        "MemoryError",
        "OSError",
        "ImportError",
        "ModuleNotFoundError",
        "[Errno ",
        "No space left",
        "Disk quota",
        "Linking failed",
    ];
    let is_mentioned = |mishap: &&str| memchr::memmem::find(printed, mishap.as_bytes()).is_some();
    status.code() == Some(1) && !mishaps.iter().any(is_mentioned)
}

/// The line after the frames of Python's last traceback.
fn exception(lines: &[&str]) -> Option<usize> {
    let start = lines.iter().rposition(|line| line.starts_with("Traceback ("))? + 1;
    Some(start + lines[start..].iter().position(|line| !line.starts_with(' '))?)
}

/// The name in `"onnx.NAME"`.
fn operator(line: &str) -> Option<&str> {
    Some(line.split_once("\"onnx.")?.1.split_once('"')?.0)
}
