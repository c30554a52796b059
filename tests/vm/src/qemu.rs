//! Finds a QEMU that can attach the device.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::{Arch, Names};
use crate::debian::{Recipe, Root};
use crate::process::text_of;

const DEVICE: &str = "vfio-user-pci";

/// A QEMU that has `vfio-user-pci`.
pub struct Qemu(Source);

enum Source {
    Installed(PathBuf),
    Cached(Root, String),
}

impl Qemu {
    /// The `chosen` one, or else the system's if it will do, or else one from Debian.
    pub fn find(chosen: Option<&Path>, arch: Arch) -> Result<Self> {
        let Names { machine, debian, qemu_package, .. } = arch.names();
        let program = format!("qemu-system-{machine}");
        let installed = Self(Source::Installed(chosen.unwrap_or(program.as_ref()).to_owned()));
        match installed.check() {
            Err(_) if chosen.is_none() => {}
            outcome => return outcome.map(|()| installed),
        }
        let lacking = format!(
            "no {program} with {DEVICE} (QEMU 10.1 or later) on PATH or from --qemu, and none to fetch"
        );
        let recipe = Recipe {
            name: &format!("qemu-{debian}"),
            suites: &["trixie", "trixie-backports"],
            packages: &[qemu_package, "device-tree-compiler"],
        };
        Ok(Self(Source::Cached(recipe.unpacked().context(lacking)?, program)))
    }

    /// Another program from the same place.
    pub(crate) fn tool(&self, program: &str) -> Command {
        match &self.0 {
            Source::Installed(_) => Command::new(program),
            Source::Cached(root, _) => root.command(program),
        }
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
            Source::Cached(root, program) => {
                let mut command = root.command(program);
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
