//! The guest's initial file system.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufWriter, Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cpio::NewcBuilder;

use crate::kernel::Kernel;
use crate::process::capture;

/// For the host's files and a terminal. One that the kernel has no file for is taken to be built in.
const NEEDED_MODULES: [&str; 6] =
    ["virtio_pci", "virtio_mmio", "virtio_console", "9pnet_virtio", "9p", "overlay"];
const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

/// Writes an archive with the init script, busybox, some of the kernel's modules and these `files`.
pub fn write(
    path: &Path,
    busybox: &Path,
    kernel: &Kernel,
    mut files: Vec<(String, Vec<u8>)>,
) -> Result<()> {
    files.push(("init".into(), include_bytes!("init.sh").into()));
    files.push((
        "bin/busybox".into(),
        fs::read(busybox).with_context(|| format!("cannot read {busybox:?}"))?,
    ));

    // One for another architecture cannot unpack modules here.
    let hosts = if kernel.arch.is_foreign() { "busybox".as_ref() } else { busybox };
    let busybox = kernel.busybox.as_deref().unwrap_or(hosts);
    let mut loader =
        Loader { busybox, available: HashMap::new(), seen: HashSet::new(), ordered: Vec::new() };
    if let Some(modules) = &kernel.modules {
        loader.index(modules)?;
    }
    NEEDED_MODULES.into_iter().try_for_each(|name| loader.add(name))?;
    files.extend(
        loader
            .ordered
            .into_iter()
            .enumerate()
            .map(|(n, module)| (format!("modules/{n:02}.ko"), module)),
    );

    let folders = ["bin", "modules"].map(|name| (name.to_owned(), FOLDER, Vec::new()));
    let entries = folders
        .into_iter()
        .chain(files.into_iter().map(|(name, contents)| (name, PROGRAM, contents)));
    let entries = entries
        .map(|(name, mode, contents)| (NewcBuilder::new(&name).mode(mode), Cursor::new(contents)));
    Ok(cpio::write_cpio(entries, BufWriter::new(File::create(path)?))?.flush()?)
}

/// Puts modules in an order in which they load. An unpacked package has no `modules.dep`.
struct Loader<'a> {
    busybox: &'a Path,
    available: HashMap<String, PathBuf>,
    seen: HashSet<String>,
    ordered: Vec<Vec<u8>>,
}

impl Loader<'_> {
    fn index(&mut self, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                self.index(&entry.path())?;
            } else if let Some((name, "" | ".xz" | ".gz" | ".zst")) =
                entry.file_name().to_string_lossy().split_once(".ko")
            {
                self.available.insert(name.replace('-', "_"), entry.path());
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str) -> Result<()> {
        let name = name.replace('-', "_");
        let Some(path) = self.available.get(&name).filter(|_| self.seen.insert(name.clone()))
        else {
            return Ok(());
        };
        let module = match path.extension().and_then(|extension| extension.to_str()) {
            Some("xz") => capture(Command::new(self.busybox).arg("xzcat").arg(path))?.0,
            Some("gz") => capture(Command::new(self.busybox).arg("zcat").arg(path))?.0,
            Some("zst") => capture(Command::new("zstd").arg("-dc").arg(path))?.0,
            _ => fs::read(path)?,
        };
        let needs = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for need in String::from_utf8_lossy(needs.unwrap_or_default()).split(',') {
            self.add(need)?;
        }
        self.ordered.push(module);
        Ok(())
    }
}
