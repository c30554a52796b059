//! A guest kernel, and the modules built for it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::{Arch, Names};
use crate::debian::{Recipe, Root, fingerprint};
use crate::process::capture;
use crate::series::Series;
use crate::small_kernel::Variant;
use crate::{checkout, cycles, tools_folder};

/// The module for a device with our front end.
pub(crate) const MODULE: &str = "npu.ko";
/// The module for Radiance as built.
pub(crate) const AS_BUILT_MODULE: &str = "npu-as-built.ko";

/// A kernel to boot and to build for.
pub struct Kernel {
    pub(crate) image: PathBuf,
    /// Its own modules, of which the guest needs a few unless they are built in.
    pub(crate) modules: Option<PathBuf>,
    /// The one that came with it.
    pub(crate) busybox: Option<PathBuf>,
    /// Any other may have checkers that make it ten times slower.
    pub(crate) is_debians: bool,
    pub(crate) arch: Arch,
    /// As in `uname -r`.
    pub release: String,
    /// Within `toolchain`, if there is one.
    headers: PathBuf,
    /// The compiler that built it; otherwise the host's is used.
    pub(crate) toolchain: Option<Root>,
}

impl Kernel {
    /// Debian's kernel of one of the [`SERIES`](crate::series::SERIES).
    pub fn debian(name: &str, arch: Arch) -> Result<Self> {
        let root = Series::find(name, arch)?.unpacked(arch)?;
        let releases = fs::read_dir(root.0.join("usr/lib/modules"))?.next();
        let release = releases
            .context("the kernel package has no modules")??
            .file_name()
            .to_string_lossy()
            .into_owned();
        let places = [
            format!("boot/vmlinuz-{release}"),
            format!("boot/vmlinux-{release}"),
            format!("usr/lib/modules/{release}/vmlinuz"),
        ];
        let image = places.into_iter().map(|place| root.0.join(place)).find(|file| file.exists());
        Ok(Self {
            arch,
            image: image.context("the kernel package has no image")?,
            modules: Some(root.0.join("usr/lib/modules").join(&release)),
            busybox: Some(root.0.join("usr/bin/busybox")),
            headers: format!("/usr/src/linux-headers-{release}").into(),
            is_debians: true,
            release,
            toolchain: Some(root),
        })
    }

    /// One that is built here from Debian's source.
    pub fn small(variant: &Variant) -> Result<Self> {
        let (root, tree) = variant.built()?;
        let name = tree.file_name().unwrap_or_default();
        Ok(Self {
            arch: Arch::X86_64,
            image: root.0.join(name).join("bzImage"),
            modules: None,
            is_debians: false,
            busybox: Some(root.0.join("usr/bin/busybox")),
            release: format!("6.12-{}-{}", variant.name, fingerprint(root.0.join(name))),
            headers: tree,
            toolchain: Some(root),
        })
    }

    /// A kernel that the user supplies. Its modules are looked for where it would install them.
    pub fn custom(
        image: &Path,
        headers: &Path,
        modules: Option<&Path>,
        arch: Arch,
    ) -> Result<Self> {
        File::open(image).with_context(|| format!("cannot read the kernel image {image:?}"))?;
        let defines = fs::read_to_string(headers.join("include/generated/utsrelease.h"));
        let release = defines.ok().and_then(|defines| Some(defines.split('"').nth(1)?.to_owned()));
        let release = release.with_context(|| {
            format!("{headers:?} is not a built kernel tree or a headers package")
        })?;
        if let Some(modules) = modules {
            ensure!(modules.is_dir(), "{modules:?} is not a folder of kernel modules");
        }
        let installed =
            Some(Path::new("/lib/modules").join(&release)).filter(|folder| folder.is_dir());
        Ok(Self {
            arch,
            image: image.to_owned(),
            is_debians: false,
            modules: modules.map(Path::to_owned).or(installed),
            busybox: None,
            headers: fs::canonicalize(headers)?,
            release,
            toolchain: None,
        })
    }

    /// Runs `make -C kmod` on a copy of the folder, and returns its warnings.
    fn make(&self, build: &Path, arguments: &[&str]) -> Result<String> {
        let mut make = match &self.toolchain {
            Some(root) => root.enter(build, "make"),
            None => Command::new("make"),
        };
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        make.current_dir(build).args(["-s", "-C", "kmod", &format!("-j{jobs}")]).args(arguments);
        if self.arch.is_foreign() {
            let Names { kbuild, machine, .. } = self.arch.names();
            make.args([format!("ARCH={kbuild}"), format!("CROSS_COMPILE={machine}-linux-gnu-")]);
        }
        // Distributions ship no vmlinux with their headers.
        make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
        Ok(capture(make.arg(format!("KDIR={}", self.headers.display())))?.1)
    }

    /// Builds our modules if their source has changed, and returns each one's name and contents.
    pub fn build_modules(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let build = tools_folder()?.join("kmod").join(&self.release);
        fs::create_dir_all(&build)?;
        let lock = File::create(build.join("lock"))?;
        lock.lock()?;

        let modules = [MODULE, AS_BUILT_MODULE].map(|name| (name, build.join("kmod").join(name)));
        if copy_sources(&checkout().join("kmod"), &build.join("kmod"))? {
            for (_, file) in &modules {
                let _ = fs::remove_file(file);
            }
        }
        // A tree of the user's own may have been rebuilt meanwhile, which only make can tell.
        if modules.iter().any(|(_, file)| !file.exists()) || self.toolchain.is_none() {
            eprintln!("vm: building the modules for Linux {}", self.release);
            eprint!("{}", self.make(&build, &[])?);
        }
        modules.into_iter().map(|(name, file)| Ok((name.to_owned(), fs::read(file)?))).collect()
    }

    /// Builds the modules afresh with extra warnings and sparse, and returns all that they report.
    /// It fails if their files depend on each other in a circle.
    pub fn lint_build(&self) -> Result<String> {
        let build = tempfile::tempdir()?;
        copy_sources(&checkout().join("kmod"), &build.path().join("kmod"))?;
        let sparse = if self.suits_sparse() { "C=1" } else { "C=0" };
        let warnings = self.make(build.path(), &["W=1", sparse])?;
        cycles::check(&build.path().join("kmod"))?;
        Ok(warnings)
    }

    /// Debian's sparse does not know the names of RISC-V's extensions, and is too old for Linux 7.
    pub fn suits_sparse(&self) -> bool {
        self.arch != Arch::Riscv64 && self.release.starts_with("6.")
    }
}

/// Runs the kernel's checkpatch on the modules' source, and fails if it has any complaint.
pub fn checkpatch() -> Result<()> {
    // Only the source package has the script.
    let packages =
        &["linux-source-6.12", "bubblewrap", "dash", "diffutils", "findutils", "perl", "tar"];
    let root = Recipe { name: "linux-source", suites: &["trixie"], packages }.unpacked()?;
    let scripts = root.0.join("checkpatch");
    if !scripts.exists() {
        let partial = tempfile::tempdir_in(&root.0)?;
        let mut tar = root.enter(partial.path(), "tar");
        tar.args(["-xf", "/usr/src/linux-source-6.12.tar.xz", "--strip-components=2"]);
        let files = ["checkpatch.pl", "const_structs.checkpatch", "spelling.txt"];
        tar.arg("--no-same-owner")
            .args(files.map(|file| format!("linux-source-6.12/scripts/{file}")));
        capture(&mut tar)?;
        fs::rename(partial.keep(), scripts)?;
    }

    let build = tempfile::tempdir()?;
    copy_sources(&checkout().join("kmod"), build.path())?;
    let script = "perl /checkpatch/checkpatch.pl $(find . -name '*.[ch]')";
    capture(root.enter(build.path(), "sh").args(["-c", script])).map(drop)
}

/// Copies the files that differ, so that make sees only real changes. Says whether any did.
fn copy_sources(from: &Path, to: &Path) -> Result<bool> {
    fs::create_dir_all(to)?;
    let mut changed = false;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (name, copy) =
            (entry.file_name().to_string_lossy().into_owned(), to.join(entry.file_name()));
        let is_source =
            ["Makefile", "Kbuild", ".c", ".h", ".conf"].iter().any(|end| name.ends_with(end));
        if entry.file_type()?.is_dir() {
            changed |= copy_sources(&entry.path(), &copy)?;
        } else if is_source && !name.ends_with(".mod.c") {
            let contents = fs::read(entry.path())?;
            if fs::read(&copy).ok().as_ref() != Some(&contents) {
                fs::write(copy, contents)?;
                changed = true;
            }
        }
    }
    Ok(changed)
}
