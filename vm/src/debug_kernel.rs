//! Builds a small kernel with the kernel's own checkers, from Debian's source.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::debian::{Recipe, Root, fingerprint};
use crate::process::capture;

const CONFIG: &str = include_str!("../debug.config");
const RECIPE: Recipe = Recipe {
    name: "linux-debug",
    suites: &["trixie"],
    packages: &[
        "linux-source-6.12",
        "bc",
        "bison",
        "bubblewrap",
        "busybox-static",
        "coreutils",
        "dash",
        "diffutils",
        "findutils",
        "flex",
        "gcc",
        "grep",
        "gzip",
        "libc6-dev",
        "libelf-dev",
        "make",
        "mawk",
        "perl",
        "sed",
        "tar",
    ],
};

/// Its toolchain, and the place within that of a tree with `bzImage` and what modules need.
pub fn built() -> Result<(Root, PathBuf)> {
    let (root, name) = (RECIPE.unpacked()?, format!("linux-{}", fingerprint(CONFIG)));
    let lock = File::create(root.0.join("lock"))?;
    lock.lock()?;
    if !root.0.join(&name).exists() {
        eprintln!(
            "vm: building the debug kernel, which takes about half an hour of processor time"
        );
        // An interrupted build carries on from here.
        let work = root.0.join("partial");
        build(&root, &work)?;
        fs::rename(work, root.0.join(&name))?;
    }
    Ok((root, Path::new("/").join(name)))
}

fn build(root: &Root, work: &Path) -> Result<()> {
    let run = |program, arguments: &[&str]| capture(root.enter(work, program).args(arguments));
    let make = |goals: &[&str]| run("make", &[&["-s"], goals].concat());
    fs::create_dir_all(work)?;
    if !work.join(".config").exists() {
        let archive = "/usr/src/linux-source-6.12.tar.xz";
        run("tar", &["-xf", archive, "--strip-components=1", "--no-same-owner"])?;
    }

    make(&["tinyconfig"])?;
    let tiny = fs::read_to_string(work.join(".config"))?;
    fs::write(work.join(".config"), tiny + CONFIG)?;
    make(&["olddefconfig"])?;
    let config = fs::read_to_string(work.join(".config"))?;
    let wanted = CONFIG.lines().filter(|line| line.starts_with("CONFIG_"));
    let missing: Vec<_> =
        wanted.filter(|line| !config.lines().any(|taken| taken == *line)).collect();
    ensure!(missing.is_empty(), "the debug kernel's configuration lacks {}", missing.join(", "));

    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    make(&[&format!("-j{jobs}"), "bzImage", "modules"])?;
    fs::rename(work.join("arch/x86/boot/bzImage"), work.join("bzImage"))?;
    make(&["clean"])?;
    for unneeded in ["Documentation", "drivers", "fs", "net", "sound"] {
        fs::remove_dir_all(work.join(unneeded))?;
    }
    Ok(())
}
