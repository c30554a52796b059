//! Standard output.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};

/// Prints lines. A reader that has left, as `head` does, is no error.
pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    is_read(lines).map(drop)
}

/// The same, and says whether the reader is still there.
pub fn is_read(lines: impl IntoIterator<Item = impl Display>) -> Result<bool> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    let written = lines.into_iter().try_for_each(|line| writeln!(output, "{line}"));
    match written.and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).context("cannot write the output"),
    }
}

pub fn json(report: &serde_json::Value) -> Result<()> {
    lines([format!("{report:#}")])
}

/// A device's URI, with a note that keeps an emulator's results from passing for a chip's.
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

/// A time, with three digits or more.
pub fn duration(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{:.2} us", seconds * 1e6),
    }
}

/// A large number, with a decimal prefix.
pub fn rounded(number: f64) -> String {
    match [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')]
        .into_iter()
        .find(|(unit, _)| number >= *unit)
    {
        Some((unit, prefix)) => format!("{:.1}{prefix}", number / unit),
        None => format!("{number:.0}"),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Text from elsewhere, made harmless to a terminal.
pub fn printable(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().collect() } else { String::from(letter) }
    };
    text.chars().map(escape).collect()
}

/// Columns that line up on the right, except for the last. A cell with no value has a dash.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [Option<String>; N]>,
) -> Vec<String> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| cell.map_or("-".to_owned(), |text| printable(&text))));
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .filter(|_| column + 1 < N)
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:>width$}"))
            .collect::<Vec<_>>()
            .join("  ")
    };
    rows.iter().map(line).collect()
}
