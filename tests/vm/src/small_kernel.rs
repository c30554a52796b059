//! Builds small kernels from Debian's source.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::debian::{Recipe, Root, fingerprint};
use crate::process::capture;

/// A configuration.
pub struct Variant {
    pub(crate) name: &'static str,
    options: &'static str,
}

/// With KASAN, UBSAN, lockdep, kmemleak, DMA-API checks and fault injection.
pub const DEBUG: Variant =
    Variant { name: "debug", options: include_str!("../configs/debug.config") };
/// With nothing that the module can do without.
pub const MINIMAL: Variant =
    Variant { name: "minimal", options: include_str!("../configs/minimal.config") };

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
        "sparse",
        "tar",
    ],
};

impl Variant {
    /// Its toolchain, and the place within that of a tree with `bzImage` and what modules need.
    pub(crate) fn built(&self) -> Result<(Root, PathBuf)> {
        let options = [include_str!("../configs/base.config"), self.options].concat();
        let (root, name) = (RECIPE.unpacked()?, format!("linux-{}", fingerprint(&options)));
        let lock = File::create(root.0.join("lock"))?;
        lock.lock()?;
        if !root.0.join(&name).exists() {
            eprintln!("vm: building the {} kernel, which takes up to half an hour", self.name);
            // An interrupted build carries on from here.
            let work = root.0.join(format!("{name}.partial"));
            build(&root, &work, &options)?;
            fs::rename(work, root.0.join(&name))?;
        }
        Ok((root, Path::new("/").join(name)))
    }
}

fn build(root: &Root, work: &Path, options: &str) -> Result<()> {
    let run = |program, arguments: &[&str]| capture(root.enter(work, program).args(arguments));
    let make = |goals: &[&str]| run("make", &[&["-s"], goals].concat());
    fs::create_dir_all(work)?;
    if !work.join(".config").exists() {
        let archive = "/usr/src/linux-source-6.12.tar.xz";
        run("tar", &["-xf", archive, "--strip-components=1", "--no-same-owner"])?;
    }

    make(&["tinyconfig"])?;
    let tiny = fs::read_to_string(work.join(".config"))?;
    fs::write(work.join(".config"), tiny + options)?;
    make(&["olddefconfig"])?;
    let config = fs::read_to_string(work.join(".config"))?;
    let has = |line: &str| config.lines().any(|taken| taken == line);
    let is_unmet = |line: &&str| match line.strip_suffix(" is not set") {
        Some(option) => has(&format!("{}=y", option.trim_start_matches("# "))),
        None => line.starts_with("CONFIG_") && !has(line),
    };
    let unmet: Vec<_> = options.lines().filter(is_unmet).collect();
    ensure!(unmet.is_empty(), "the kernel's configuration does not take {}", unmet.join(", "));

    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    make(&[&format!("-j{jobs}"), "bzImage", "modules"])?;
    fs::rename(work.join("arch/x86/boot/bzImage"), work.join("bzImage"))?;
    make(&["clean"])?;
    for unneeded in ["Documentation", "drivers", "fs", "net", "sound"] {
        fs::remove_dir_all(work.join(unneeded))?;
    }
    Ok(())
}
