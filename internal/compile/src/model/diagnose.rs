//! Finds the cause in a failed program's output, which can be megabytes of IR or a traceback.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

const MAX_LINES: usize = 6;
const MAX_LINE_LENGTH: usize = 300;
/// The machine's troubles, which the compiler may report as an error at some line of the model.
const SYSTEM_ERRORS: [&str; 11] = [
    "No space left on device",
    "Disk quota exceeded",
    "File too large",
    "Input/output error",
    "Too many open files",
    "Permission denied",
    "No such file or directory",
    "Resource temporarily unavailable",
    "Cannot allocate memory",
    "out of memory",
    "std::bad_alloc",
];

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
    /// The compiler reported an error in this ONNX operator.
    Operator(String),
    /// It reported an error elsewhere.
    Compile,
    /// The linker failed.
    Link,
    /// The program gave no reason that is known here.
    #[serde(alias = "import")]
    Unknown,
}

impl Diagnosis {
    /// What a linker prints ahead of a fault in the code itself, so that it counts as a refusal.
    pub const LINKER_REFUSES: &str = "the device cannot run this code";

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
            Cause::Operator(which) => format!("cannot compile the operator {which} in {name:?}"),
            Cause::Compile => format!("cannot compile {name:?}"),
            Cause::Link => format!("cannot link {name:?}"),
            Cause::Unknown if status.success() => format!("wrote no output for {name:?}"),
            Cause::Unknown => match signal(status).filter(|_| status.signal().is_none()) {
                Some(signal) => format!("failed on {name:?} ({status}, which stands for {signal})"),
                None => format!("failed on {name:?} ({status})"),
            },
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
        (Cause::Unknown, &lines[start..])
    } else if let Some(end) = lines.iter().position(|line| line.starts_with("Linking failed")) {
        // The linker spoke just before, and the operator that the compiler then blames is any.
        (Cause::Link, &lines[end.saturating_sub(MAX_LINES)..end])
    } else if let Some(at) = lines.iter().position(|line| is_system_error(line)) {
        (Cause::Unknown, &lines[at..=at])
    } else if let Some(first) = lines.iter().position(|line| line.contains(": error: ")) {
        // Only the compiler's own line and the source line under it tell of this error.
        let name = lines[first..].iter().take(2).find_map(|line| operator(line));
        (name.map_or(Cause::Compile, |name| Cause::Operator(name.into())), &lines[first..=first])
    } else {
        (Cause::Unknown, lines)
    }
}

/// Whether the compiler's first complaint is surely about the IR that it read from `input`.
pub fn is_refusal(input: &Path, status: ExitStatus, printed: &[u8]) -> bool {
    let text = String::from_utf8_lossy(printed);
    let is_about_ir = |line: &str| {
        let Some((place, message)) = line.split_once(": error: ") else { return false };
        let is_in_input = place.starts_with(&format!("{}:", input.display()));
        // Serializing is the work of the linker and of temporary files.
        (is_in_input || place == "<unknown>:0") && !message.starts_with("failed to serialize")
    };
    let is_refusal = |line: &str| is_about_ir(line) || line.contains(Diagnosis::LINKER_REFUSES);
    let is_complaint = |line: &&str| {
        is_refusal(line)
            || ["error: ", "ERROR: ", "Linking failed"].iter().any(|s| line.contains(s))
    };
    status.code() == Some(1)
        && text.lines().find(is_complaint).is_some_and(is_refusal)
        && !text.lines().any(is_system_error)
}

/// Whether the program has met a bug of its own, and was not ended from outside.
pub fn is_crash(status: ExitStatus, printed: &[u8]) -> bool {
    let is_own_signal = match signal(status) {
        Some(Signal::SIGSEGV | Signal::SIGILL | Signal::SIGFPE | Signal::SIGTRAP) => true,
        // An assertion says what has failed, unless the disk has no room for that either.
        Some(Signal::SIGABRT) => !printed.is_empty(),
        _ => false,
    };
    is_own_signal && !String::from_utf8_lossy(printed).lines().any(is_system_error)
}

fn is_system_error(line: &str) -> bool {
    SYSTEM_ERRORS.iter().any(|words| line.contains(words))
}

/// That which ended the program. A shell passes it on as 128 + N, and a wheel's launcher as -N.
fn signal(status: ExitStatus) -> Option<Signal> {
    let passed_on = status.code().map(|code| if code < 192 { code - 128 } else { 256 - code });
    status.signal().or(passed_on)?.try_into().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(code: i32) -> ExitStatus {
        ExitStatus::from_raw(code << 8)
    }

    #[test]
    fn only_a_diagnostic_about_the_ir_is_a_refusal() {
        let linking = "Linking failed\n/m.mlir:2:1: error: failed to translate executables";
        for (printed, expected) in [
            ("/m.mlir:1:1: warning: old\n/m.mlir:3:1: error: failed to legalize operation", true),
            ("<unknown>:0: error: 'tensor.cast' op has the wrong type", true),
            (&format!("npu-link: {}: no sinh\n{linking}", Diagnosis::LINKER_REFUSES), true),
            (&format!("Killed\n{linking}"), false),
            ("", false),
            ("something that nobody has foreseen", false),
            ("iree-compile: error: unknown flag", false),
            ("/other.mlir:3:1: error: expected a module", false),
            ("/m.mlir:3:1: error: failed to serialize executable for target backend", false),
            ("<unknown>:0: error: could not open input file: Permission denied", false),
        ] {
            let found = is_refusal("/m.mlir".as_ref(), exit(1), printed.as_bytes());
            assert_eq!(found, expected, "{printed}");
        }
        assert!(!is_refusal("/m.mlir".as_ref(), exit(247), b"/m.mlir:3:1: error: no"));
    }

    #[test]
    fn a_crash_is_told_from_a_kill_through_any_launcher() {
        for (signal, printed, expected) in [
            (Signal::SIGSEGV, "", true),
            (Signal::SIGABRT, "Assertion `rank > 0' failed.", true),
            (Signal::SIGABRT, "LLVM ERROR: out of memory", false),
            (Signal::SIGABRT, "", false),
            (Signal::SIGKILL, "", false),
            (Signal::SIGINT, "", false),
        ] {
            let number = signal as i32;
            for status in [ExitStatus::from_raw(number), exit(128 + number), exit(256 - number)] {
                assert_eq!(is_crash(status, printed.as_bytes()), expected, "{status} {printed}");
            }
        }
    }
}
