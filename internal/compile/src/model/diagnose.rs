//! Finds the cause in a failed program's output, which can be megabytes of IR or a traceback.

use std::path::Path;
use std::process::ExitStatus;

const MAX_LINES: usize = 6;
const MAX_LINE_LENGTH: usize = 300;

pub fn summary(program: &Path, input: &Path, status: ExitStatus, printed: &str) -> String {
    let program = program.file_name().unwrap_or_default().display();
    let lines: Vec<_> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    let (heading, details) = if let Some(start) = exception(&lines) {
        (format!("{program} cannot import {input:?}"), &lines[start..])
    } else if let Some(end) = lines.iter().position(|line| line.starts_with("Linking failed")) {
        // The linker spoke just before, and the operator that the compiler then blames is any.
        (format!("{program} cannot link {input:?}"), &lines[end.saturating_sub(MAX_LINES)..end])
    } else if let Some(first) = lines.iter().position(|line| line.contains(": error: ")) {
        // Only the compiler's own line and the source line under it tell of this error.
        let heading = match lines[first..].iter().take(2).find_map(|line| operator(line)) {
            Some(name) => format!("{program} cannot compile the operator {name} in {input:?}"),
            None => format!("{program} cannot compile {input:?}"),
        };
        (heading, &lines[first..=first])
    } else if status.success() {
        (format!("{program} wrote no output for {input:?}"), &lines[..])
    } else {
        (format!("{program} failed on {input:?} ({status})"), &lines[..])
    };
    let place = format!("{}:", input.display());
    details.iter().take(MAX_LINES).fold(heading, |text, line| {
        let line = line.replace(&place, "line ");
        match line.char_indices().nth(MAX_LINE_LENGTH) {
            Some((end, _)) => format!("{text}\n  {}...", &line[..end]),
            None => format!("{text}\n  {line}"),
        }
    })
}

/// Both programs end with 1 on finding fault, but also after a mishap of the machine's.
pub fn is_refusal(status: ExitStatus, printed: &str) -> bool {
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
    status.code() == Some(1) && !mishaps.iter().any(|mishap| printed.contains(mishap))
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
