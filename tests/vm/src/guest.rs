//! One boot of a guest.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use crate::board::{Board, Bus};
use crate::devices::{self, Devices};
use crate::kernel::{AS_BUILT_MODULE, Kernel, MODULE};
use crate::process::Running;
use crate::qemu::{Qemu, with_path};
use crate::userland::Userland;
use crate::{console, device_tree, initramfs};

/// As for `timeout(1)`.
const TIMED_OUT: u8 = 124;
/// Several times what Debian's kernel takes under emulation on a slow host.
const BOOT_LIMIT: Duration = Duration::from_secs(90);
const POLL_PERIOD: Duration = Duration::from_millis(20);
const KERNEL_ARGUMENTS: &str = "console_msg_format=syslog panic=-1 oops=panic mitigations=off no_timer_check \
     printk.devkmsg=on";

/// The guest's shape, and what it runs.
#[derive(clap::Args)]
pub struct Settings {
    /// The machine.
    #[command(flatten)]
    pub board: Board,
    #[command(flatten)]
    devices: devices::Settings,
    /// More arguments for the kernel, such as swiotlb=force
    #[arg(long, value_name = "ARGUMENTS", default_value = "", hide_default_value = true)]
    append: String,
    /// Parameters for the module, such as watchdog_ms=60000
    #[arg(long, value_name = "PARAMETERS", default_value = "", hide_default_value = true)]
    module_options: String,
    /// Leave the module unloaded; it is /run/npu/npu.ko, or npu-as-built.ko beside that
    #[arg(long)]
    no_load: bool,
    /// End the guest after this long, with status 124
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Print the kernel's whole log at the end
    #[arg(long, short)]
    verbose: bool,
    /// What to run in the current folder [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// What a boot needs from the host.
pub struct Parts {
    /// The emulator.
    pub qemu: Qemu,
    /// The guest's kernel.
    pub kernel: Kernel,
    /// A static busybox, if the kernel came with none.
    pub busybox: Option<PathBuf>,
    /// The name and the contents of each of our modules.
    pub modules: Vec<(String, Vec<u8>)>,
    /// The folder with `npu`.
    pub tools: PathBuf,
    /// For a guest that cannot run the host's programs.
    pub userland: Option<Userland>,
}

impl Settings {
    fn is_interactive(&self) -> bool {
        self.command.is_empty() && io::stdin().is_terminal()
    }

    /// In the order of their devices, so that each node has its device's number.
    fn modules_to_load(&self) -> &'static [&'static str] {
        match (self.board.bus, self.devices.devices) {
            _ if self.no_load => &[],
            (Bus::AsBuilt, 1) => &[AS_BUILT_MODULE],
            (Bus::AsBuilt, _) => &[AS_BUILT_MODULE, MODULE],
            _ => &[MODULE],
        }
    }

    /// Boots, passes on the command's output, and returns its exit status.
    pub fn run(&self, parts: Parts) -> Result<u8> {
        let signal = Arc::new(AtomicUsize::new(0));
        for number in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
        }
        let folder = std::env::current_dir()?;
        ensure!(
            folder.parent().is_some(),
            "the guest may write the current folder, so it cannot be /"
        );
        let temporary = tempfile::Builder::new().prefix("npu-vm-").tempdir()?;
        let work = temporary.path();

        let mut streams = Streams::create(&work.join("control"))?;
        let mut qemu = self.qemu_command(&parts, &folder, work);
        let mut firmware = String::new();
        if self.board.bus != Bus::Pci {
            let (counts, tree) = ((self.devices.devices, self.devices.clusters), work.join("tree"));
            firmware = device_tree::write(&self.board, &parts.qemu, counts, &tree)?;
            qemu.arg("-dtb").arg(tree);
        }
        let mut devices =
            Devices::start(&self.devices, self.board.bus, &mut qemu, &parts.tools, work)?;
        let mut boot_limit = Some(BOOT_LIMIT * if parts.kernel.is_debians { 1 } else { 10 });
        self.write_initramfs(parts, firmware, &folder, work)?;

        let (mut qemu, start) = (Running::start(&mut qemu)?, Instant::now());
        let interrupted = loop {
            let has_ended = qemu.0.try_wait()?.is_some();
            match (streams.forward(), signal.load(Ordering::Relaxed)) {
                (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => {
                    break Some(128 + SIGPIPE as u8);
                }
                (forwarded, 0) => forwarded?,
                (_, number) => break Some(128 + number as u8),
            }
            devices.serve()?;
            let is_overdue = boot_limit.take_if(|limit| start.elapsed() > *limit).is_some();
            if has_ended || (is_overdue && !console::has_booted(&read_log(work, "console"))) {
                break None;
            }
            if let Some(limit) = self.timeout.filter(|&limit| start.elapsed().as_secs() >= limit) {
                eprintln!("vm: timed out after {limit} s");
                break Some(TIMED_OUT);
            }
            std::thread::sleep(POLL_PERIOD);
        };
        // A device that is cut off in the middle of its work does stray.
        let strays = if interrupted.is_none() { devices.check_strays() } else { Ok(()) };
        drop(qemu);
        self.conclude(work, interrupted).and_then(|status| strays.map(|()| status))
    }

    fn conclude(&self, work: &Path, interrupted: Option<u8>) -> Result<u8> {
        let (log, complaints) = (read_log(work, "console"), read_log(work, "qemu-errors"));
        if self.verbose {
            eprint!("{log}{complaints}");
        }
        let console::Verdict { status, warnings } = console::judge(&log);
        ensure!(warnings.is_empty(), "the guest's kernel warned:\n{}", warnings.join("\n"));
        match interrupted.or(status) {
            Some(status) => Ok(status),
            None if !console::has_booted(&log) => {
                let remedy = if self.board.kvm { "; try without --kvm" } else { "" };
                bail!("{complaints}{log}\nthe guest did not boot{remedy}")
            }
            None => bail!("the guest ended before its command did:\n{complaints}{log}"),
        }
    }

    fn qemu_command(&self, parts: &Parts, folder: &Path, work: &Path) -> Command {
        let mut qemu = parts.qemu.command();
        self.board.configure(&mut qemu);
        qemu.arg("-kernel").arg(&parts.kernel.image).arg("-initrd").arg(work.join("initramfs"));
        let level = if self.verbose { 8 } else { 5 };
        let (own, more) = (self.board.kernel_arguments(), &self.append);
        qemu.args(["-append", &format!("{own} {KERNEL_ARGUMENTS} loglevel={level} {more}")]);

        qemu.arg("-chardev")
            .arg(with_path("file,id=console", &work.join("console")))
            .args(["-serial", "chardev:console"]);
        if self.is_interactive() {
            self.board.add_terminal(&mut qemu);
        } else {
            qemu.stdin(Stdio::null());
        }
        if let Ok(complaints) = File::create(work.join("qemu-errors")) {
            qemu.stderr(complaints);
        }
        let control = work.join("control");
        let shares = [
            ("host", true, Path::new("/")),
            ("folder", false, folder),
            ("control", false, &control),
        ];
        self.board.add_shares(&mut qemu, &shares);
        qemu
    }

    fn write_initramfs(
        &self,
        parts: Parts,
        firmware: String,
        folder: &Path,
        work: &Path,
    ) -> Result<()> {
        let settings = [
            export("FOLDER", folder.as_os_str()),
            export("LOAD", self.modules_to_load().join(" ").as_ref()),
            export("MODULE_OPTIONS", self.module_options.as_ref()),
            export(
                "TERMINAL",
                if self.is_interactive() { self.board.terminal() } else { "" }.as_ref(),
            ),
            export(
                "USERLAND",
                parts.userland.as_ref().map_or("".as_ref(), |own| own.root.as_os_str()),
            ),
        ];
        let files = [
            ("settings", settings.concat()),
            ("command", self.script(&parts, folder)),
            ("firmware", firmware.into()),
            ("npu-host", include_bytes!("npu-host.sh").into()),
        ];
        let busybox = parts.userland.map(|own| own.root.join("usr/bin/busybox"));
        let busybox = parts.busybox.or(busybox).or(parts.kernel.busybox.clone());
        let busybox = busybox.context("give a static busybox with --busybox")?;
        let files = files.map(|(name, contents)| (name.to_owned(), contents));
        let files = files.into_iter().chain(parts.modules).collect();
        initramfs::write(&work.join("initramfs"), &busybox, &parts.kernel, files)
    }

    /// The shell script that becomes the command.
    fn script(&self, parts: &Parts, folder: &Path) -> Vec<u8> {
        let mut path =
            OsString::from(parts.userland.as_ref().map_or(&parts.tools, |own| &own.tools));
        path.extend([
            ":".into(),
            std::env::var_os("PATH")
                .filter(|_| parts.userland.is_none())
                .unwrap_or("/usr/bin".into()),
            ":/run/npu/bin".into(),
        ]);
        let mut script = [
            b"unset FOLDER LOAD MODULE_OPTIONS TERMINAL USERLAND\n".to_vec(),
            export("PATH", &path),
        ]
        .concat();
        for (name, value) in std::env::vars_os() {
            let name = name
                .to_str()
                .filter(|name| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'));
            let is_passed = |name: &&str| {
                ["HOME", "LANG", "TERM"].contains(name)
                    || name.starts_with("NPU_")
                    || name.starts_with("RUST_")
            };
            script.extend(
                name.filter(is_passed).map(|name| export(name, &value)).unwrap_or_default(),
            );
        }
        if let Some(root) = &parts.kernel.toolchain {
            script.extend(export("NPU_KERNEL_ROOT", root.0.as_os_str()));
        }
        // Through the host's `env`, since busybox's shell prefers its own programs to the PATH.
        script.extend([b"cd ", &*quote(folder.as_os_str()), b" && exec /usr/bin/env --"].concat());
        let shell = [OsString::from("sh")];
        for word in if self.command.is_empty() { &shell[..] } else { &self.command } {
            script.extend([b" ", &*quote(word)].concat());
        }
        script
    }
}

fn read_log(work: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(work.join(name)).unwrap_or_default()).into_owned()
}

/// One shell word that means exactly `text`.
fn quote(text: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = text.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &*pieces.join(&b"'\\''"[..]), b"'"].concat()
}

fn export(name: &str, value: &OsStr) -> Vec<u8> {
    [b"export ", name.as_bytes(), b"=", &quote(value), b"\n"].concat()
}

/// The command's input and output, as files that both sides follow. A write to a shared file is
/// done when it returns, so nothing is lost when the guest stops.
struct Streams {
    output: File,
    errors: File,
}

impl Streams {
    fn create(control: &Path) -> Result<Self> {
        fs::create_dir(control)?;
        let (mut input, ended) =
            (File::create(control.join("input"))?, control.join("input-ended"));
        std::thread::spawn(move || {
            // A terminal is the shell's, or else nobody's.
            if !io::stdin().is_terminal() {
                let _ = io::copy(&mut io::stdin(), &mut input);
            }
            let _ = File::create(ended);
        });
        let create =
            |name| File::create(control.join(name)).and_then(|_| File::open(control.join(name)));
        Ok(Self { output: create("output")?, errors: create("errors")? })
    }

    fn forward(&mut self) -> io::Result<()> {
        io::copy(&mut self.output, &mut io::stdout())?;
        io::stdout().flush()?;
        io::copy(&mut self.errors, &mut io::stderr()).map(drop)
    }
}
