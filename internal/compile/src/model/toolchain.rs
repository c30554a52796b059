//! One of IREE's programs, and what tells it apart from other version of itself.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::error::Result;
use crate::tools::{self, Search, Wheel};

const LIBRARY: &str = "libIREECompiler.so";

pub struct Program {
    pub path: PathBuf,
    wheel: Option<Wheel>,
}

impl Program {
    pub fn find(search: &Search, name: &'static str) -> Result<Self> {
        let path = search.find(name)?;
        Ok(Self { wheel: Wheel::behind(&path), path })
    }

    pub fn lld(&self) -> Option<PathBuf> {
        tools::iree_lld(&self.path, self.wheel.as_ref())
    }

    /// Changes whenever its results may. A wheel's is the same wherever that is installed.
    pub fn identity(&self) -> String {
        if let Some(Wheel { programs, version }) = &self.wheel {
            let size = programs.join(LIBRARY).metadata().map(|file| file.len());
            return format!("{version:?} {:?}", size.ok());
        }
        // Someone's own build changes without a change of version.
        let real = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let libraries = ["../lib", "../lib64"].map(|lib| real.with_file_name(lib).join(LIBRARY));
        let stamps = [&real].into_iter().chain(&libraries).filter_map(|file| {
            file.metadata().ok().map(|found| (file, found.len(), found.modified().ok()))
        });
        // And a script stays the same when the program that it calls is replaced.
        let version = Command::new(&self.path).arg("--version").stdin(Stdio::null()).output();
        format!("{:?} {:?}", Vec::from_iter(stamps), version.ok().map(|output| output.stdout))
    }
}
