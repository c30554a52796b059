//! Programs for a guest that cannot run the host's.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::arch::{Arch, Names};
use crate::debian::Recipe;
use crate::tools_folder;

const PACKAGES: [&str; 6] =
    ["bash", "busybox-static", "coreutils", "dash", "libstdc++6", "util-linux"];

/// They take the place of the host's.
pub struct Userland {
    /// A small Debian, of which the guest gets `/usr`.
    pub(crate) root: PathBuf,
    /// The folder with its `npu`.
    pub(crate) tools: PathBuf,
}

impl Userland {
    /// Fetches Debian's part. The tools must be built already.
    pub fn find(arch: Arch) -> Result<Self> {
        let Names { debian, rust, .. } = arch.names();
        let tools = tools_folder()?.with_file_name(format!("{rust}-unknown-linux-gnu/release"));
        ensure!(tools.exists(), "{tools:?} is missing; scripts/vm builds it");
        let packages = PACKAGES.map(|name| arch.package(name));
        let (name, packages) =
            (&format!("userland-{debian}"), &packages.each_ref().map(String::as_str));
        Ok(Self { root: Recipe { name, suites: &["trixie"], packages }.unpacked()?.0, tools })
    }
}
