//! One of IREE's programs, and what tells it apart from other versions of itself.

use std::path::PathBuf;

use super::error::Result;
use crate::tools::{self, Search, Wheel};

/// Where a build or an installation of IREE has the compiler's code, from its programs' folder.
const LIBRARIES: [&str; 2] = ["../lib/libIREECompiler.so", "../lib64/libIREECompiler.so"];

pub struct Program {
    pub path: PathBuf,
    /// Changes whenever its results may.
    pub identity: String,
    pub lld: Option<PathBuf>,
}

impl Program {
    pub fn find(search: &Search, name: &'static str) -> Result<Self> {
        let path = search.find(name)?;
        let wheel = Wheel::behind(&path);
        let identity = match &wheel {
            Some(wheel) => format!("{:?}", wheel.versions),
            // Someone's own build changes without a change of version.
            None => {
                let real = path.canonicalize().unwrap_or_else(|_| path.clone());
                let files = LIBRARIES.map(|library| real.with_file_name(library));
                let stamps = [&real].into_iter().chain(&files).filter_map(|file| {
                    file.metadata().ok().map(|found| (file, found.len(), found.modified().ok()))
                });
                format!("{:?}", Vec::from_iter(stamps))
            }
        };
        Ok(Self { lld: tools::iree_lld(&path, wheel.as_ref()), path, identity })
    }
}
