//! Debian packages, unpacked into the cache with no installation and no privilege.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::{Running, text_of};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// Packages to unpack with all that they depend on.
#[derive(Hash)]
pub struct Recipe<'a> {
    pub name: &'a str,
    /// Where several have a package, the last wins.
    pub suites: &'a [&'a str],
    /// One for another architecture is `NAME:ARCHITECTURE`.
    pub packages: &'a [&'a str],
}

/// An unpacked [`Recipe`].
pub struct Root(pub PathBuf);

/// Part of a name in the cache, which changes with what is kept there.
pub fn fingerprint(contents: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    format!("{:08x}", hasher.finish() as u32)
}

fn cache_folder() -> Result<PathBuf> {
    compile::tools::cache().context("no home folder; set NPU_CACHE_DIR")
}

/// The mirror that this machine's apt uses for Debian's main archive.
fn mirror() -> Result<String> {
    if let Ok(mirror) = std::env::var("NPU_DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    ensure!(release.lines().any(|line| line == "ID=debian"), "this host is not Debian");
    let format = "$(RELEASE) $(COMPONENT) $(REPO_URI)";
    let sources = text_of(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        format,
    ]))?;
    let main_archive = sources.lines().find_map(|line| {
        let [suite, "main", uri] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let is_ours =
            release.lines().any(|line| line.strip_prefix("VERSION_CODENAME=") == Some(suite));
        let is_alias = ["oldstable", "stable", "testing", "unstable", "sid"].contains(&suite);
        // Other vendors name their suites after Debian's too.
        ((is_ours || is_alias) && (uri.ends_with("/debian/") || uri.starts_with("mirror")))
            .then_some(uri)
    });
    Ok(main_archive
        .context("apt has no source for Debian's main archive; set NPU_DEBIAN_MIRROR")?
        .to_owned())
}

impl Recipe<'_> {
    /// Downloads the packages, unless they are in the cache.
    pub fn unpacked(&self) -> Result<Root> {
        self.unpacked_with(|apt| apt.download(self.packages))
    }

    /// The same, for a caller that has other packages in mind if these cannot be had.
    pub fn unpacked_with(&self, download: impl FnOnce(&Apt) -> Result<()>) -> Result<Root> {
        let cache = cache_folder()?;
        let root = cache.join(format!("{}-{}", self.name, fingerprint(self)));
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}"))?;

        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        if !root.exists() {
            let mirror = mirror()?;
            ensure!(Path::new(KEYRING).exists(), "install debian-archive-keyring");
            eprintln!("vm: fetching {} into {}", self.name, cache.display());
            // Whatever an interrupted download has left here is simply started again.
            let work = cache.join("partial");
            let _ = fs::remove_dir_all(&work);
            download(&self.start_apt(&mirror, &work)?)?;
            unpack(&work.join("archives"), &work.join("root"))?;
            fs::rename(work.join("root"), &root)?;
            fs::remove_dir_all(&work)?;
        }
        Ok(Root(root))
    }

    /// Gives apt a state of its own in `work`, with the indexes of the suites.
    fn start_apt<'a>(&'a self, mirror: &str, work: &'a Path) -> Result<Apt<'a>> {
        for folder in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(work.join(folder))?;
        }
        let sources = self
            .suites
            .iter()
            .map(|suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"));
        fs::write(work.join("sources.list"), sources.collect::<String>())?;
        let foreign = self.packages.iter().find_map(|name| Some(name.split_once(':')?.1));
        fs::write(work.join("status"), foreign.map(pretend_compiler).unwrap_or_default())?;
        // The host's hooks would act on the host's own state.
        let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"];
        let no_hooks = hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat();
        let foreign = foreign.map(|arch| format!(",{arch}")).unwrap_or_default();
        fs::write(
            work.join("apt.conf"),
            format!("{no_hooks}APT::Architectures \"amd64{foreign}\";\n"),
        )?;

        let apt = Apt { work, suite: self.suites.last().unwrap_or(&"") };
        text_of(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }
}

/// apt, with a state of its own.
pub struct Apt<'a> {
    work: &'a Path,
    /// The one that it prefers.
    suite: &'a str,
}

impl Apt<'_> {
    fn command(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.arg("-c").arg(self.work.join("apt.conf")).args(["-q", "-o", "Acquire::Retries=3"]);
        for (setting, path) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "empty"),
            ("Etc::Preferences", "none"),
            ("Etc::PreferencesParts", "empty"),
            ("State", ""),
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", ""),
        ] {
            apt.arg("-o").arg(format!("Dir::{setting}={}", self.work.join(path).display()));
        }
        apt.arg("-o").arg(format!("APT::Default-Release={}", self.suite));
        apt
    }

    /// Fetches these and what they depend on, in place of whatever an earlier call has fetched.
    pub fn download(&self, packages: &[impl AsRef<OsStr>]) -> Result<()> {
        text_of(self.command("apt-get").arg("clean"))?;
        let install = ["install", "-y", "--download-only", "--no-install-recommends"];
        text_of(self.command("apt-get").args(install).args(packages)).map(drop)
    }

    /// The packages of the preferred suite whose whole names match the regular expression.
    pub fn names_matching(&self, expression: &str) -> Result<Vec<String>> {
        let pattern = format!("?narrow(?codename(^{}$),?name(\"^{expression}$\"))", self.suite);
        let records = text_of(self.command("apt-cache").args(["show", &pattern]))?;
        Ok(records
            .lines()
            .filter_map(|line| Some(line.strip_prefix("Package: ")?.into()))
            .collect())
    }
}

/// A kernel's headers ask for a compiler that runs on their own architecture, which is no use here.
fn pretend_compiler(arch: &str) -> String {
    format!(
        "Package: cross-compiler\nStatus: install ok installed\nVersion: 1\n\
         Architecture: {arch}\nProvides: gcc-14\n"
    )
}

fn unpack(archives: &Path, root: &Path) -> Result<()> {
    for merged in ["bin", "sbin", "lib", "lib64"] {
        fs::create_dir_all(root.join("usr").join(merged))?;
        symlink(Path::new("usr").join(merged), root.join(merged))?;
    }
    for entry in fs::read_dir(archives)? {
        let package = entry?.path();
        if package.extension().is_some_and(|extension| extension == "deb") {
            let mut reader = Running::start(
                Command::new("dpkg-deb").arg("--fsys-tarfile").arg(&package).stdout(Stdio::piped()),
            )?;
            let archive = reader.0.stdout.take().context("dpkg-deb has no output")?;
            let flags = [
                "-x",
                "--keep-directory-symlink",
                "--no-same-owner",
                "--exclude=./usr/share/doc",
                "-C",
            ];
            crate::process::capture(Command::new("tar").args(flags).arg(root).stdin(archive))?;
            ensure!(reader.0.wait()?.success(), "cannot unpack {package:?}");
        }
    }
    // What base-files and the packages' own scripts would have made.
    for mount_point in ["build", "dev", "proc", "tmp"] {
        fs::create_dir_all(root.join(mount_point))?;
    }
    Ok(symlink("mawk", root.join("usr/bin/awk"))?)
}

impl Root {
    /// Runs one of its programs on the host, with its own libraries.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.0.join(LIBRARIES).join("ld-linux-x86-64.so.2"));
        command
            .arg("--library-path")
            .arg(self.0.join(LIBRARIES))
            .arg(self.0.join("usr/bin").join(program));
        command
    }

    /// Runs `program` with this as its root, and `build` as its current folder.
    pub fn enter(&self, build: &Path, program: &str) -> Command {
        let mut command = self.command("bwrap");
        command.env_clear().env("PATH", "/usr/bin").env("HOME", "/tmp").env("LC_ALL", "C");
        command.arg("--ro-bind").arg(&self.0).arg("/").arg("--bind").arg(build).arg("/build");
        command.args(["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--unshare-pid"]);
        command.args(["--die-with-parent", "--chdir", "/build", program]);
        command
    }

    pub fn libraries(&self) -> PathBuf {
        self.0.join(LIBRARIES)
    }
}
