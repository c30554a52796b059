//! Finds a QEMU that can attach the device.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::{Recipe, Root};
use crate::process::text_of;

const PROGRAM: &str = "qemu-system-x86_64";
const DEVICE: &str = "vfio-user-pci";
const RECIPE: Recipe = Recipe {
    name: "qemu",
    suites: &["trixie", "trixie-backports"],
    packages: &["qemu-system-x86"],
};

/// A QEMU that has `vfio-user-pci`.
pub struct Qemu(Source);

enum Source {
    Installed(PathBuf),
    Cached(Root),
}

impl Qemu {
    /// The `chosen` one, or else the system's if it will do, or else one from Debian.
    pub fn find(chosen: Option<&Path>) -> Result<Self> {
        let installed = Self(Source::Installed(chosen.unwrap_or(Path::new(PROGRAM)).to_owned()));
        match installed.check() {
            Err(_) if chosen.is_none() => {}
            outcome => return outcome.map(|()| installed),
        }
        let lacking = format!(
            "no {PROGRAM} with {DEVICE} (QEMU 10.1 or later) on PATH or from --qemu, and none to fetch"
        );
        Ok(Self(Source::Cached(RECIPE.unpacked().context(lacking)?)))
    }

    /// Distributions backport and leave out features, so the version says too little.
    fn check(&self) -> Result<()> {
        let devices = text_of(self.command().args(["-device", "help"]))?;
        ensure!(devices.contains(DEVICE), "this QEMU has no {DEVICE}; it came with version 10.1");
        Ok(())
    }

    pub(crate) fn command(&self) -> Command {
        match &self.0 {
            Source::Installed(program) => Command::new(program),
            Source::Cached(root) => {
                let mut command = root.command(PROGRAM);
                command.env("QEMU_MODULE_DIR", root.libraries().join("qemu"));
                for firmware in ["usr/share/qemu", "usr/share/seabios"] {
                    command.arg("-L").arg(root.0.join(firmware));
                }
                command
            }
        }
    }
}

/// Adds a path to QEMU options, in which a comma is written twice.
pub(crate) fn with_path(options: &str, path: &Path) -> OsString {
    let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([options.as_bytes(), b",path=", &pieces.join(&b",,"[..])].concat())
}
