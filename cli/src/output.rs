//! Standard output.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};

/// Prints lines. A reader that has left, as `head` does, is no error.
pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    let written = lines.into_iter().try_for_each(|line| writeln!(output, "{line}"));
    match written.and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

pub fn json(report: &serde_json::Value) -> Result<()> {
    lines([format!("{report:#}")])
}

/// A device's URI, with a note that keeps a model's results from passing for a chip's.
pub fn device_name(device: &libnpu::Device) -> String {
    format!("{}{}", device.uri(), if device.capabilities().emulated { " (emulated)" } else { "" })
}

/// A number of bytes, in the largest unit that divides it.
pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} bytes"),
    }
}

/// Such as "1 cluster" or "2 clusters".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
