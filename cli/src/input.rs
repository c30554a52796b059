//! Reads the user's files.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use muon::{ElfError, Image, MAX_FILE_SIZE};

/// A file's contents, or its size if that is known to be over the limit.
pub enum Contents {
    Whole(Vec<u8>),
    /// A pipe or a device has no size to tell.
    TooLong(Option<u64>),
}

/// Reads no more than it takes to find that a file is over `limit`.
pub fn read(path: &Path, limit: u64) -> Result<Contents> {
    let read = || -> std::io::Result<Contents> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > limit {
            return Ok(Contents::TooLong(Some(size)));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(limit + 1).read_to_end(&mut bytes)?;
        Ok(if bytes.len() as u64 > limit {
            Contents::TooLong(None)
        } else {
            Contents::Whole(bytes)
        })
    };
    read().with_context(|| format!("cannot read {path:?}"))
}

/// An ELF file, and the program in it.
pub fn read_program(path: &Path) -> Result<(Vec<u8>, Image)> {
    let parsed = match read(path, MAX_FILE_SIZE)? {
        Contents::Whole(file) => Image::parse(&file).map(|image| (file, image)),
        Contents::TooLong(_) => Err(ElfError::FileTooLarge),
    };
    parsed.map_err(|error| anyhow!("{path:?}: {error}"))
}

/// The value of an `option` that takes seconds. They fit 32 bits of milliseconds.
pub fn seconds(option: &str, text: &str) -> Result<Duration> {
    const LONGEST: f64 = (u32::MAX / 1000) as f64;
    let seconds = text.parse().ok().filter(|seconds| (0.001..=LONGEST).contains(seconds));
    let seconds = seconds
        .with_context(|| format!("{option} {text:?}: give seconds, from 0.001 to {LONGEST}"))?;
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}
