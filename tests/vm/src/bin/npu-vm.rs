//! The program behind `scripts/vm`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use npu_vm::guest::{Parts, Settings};
use npu_vm::kernel::Kernel;
use npu_vm::qemu::Qemu;
use npu_vm::series::{SERIES, Series};
use npu_vm::userland::Userland;
use npu_vm::{small_kernel, tools_folder};

/// As for `env(1)`: the failure is ours, not the command's.
const BROKEN: u8 = 125;

/// Boot a guest with the device attached and the module loaded, and run a command in it.
///
/// The guest sees the host's files, and can change only the current folder. It has no network.
/// The exit status is the command's, or 125 if the guest failed or its kernel warned.
#[derive(Parser)]
#[command(name = "scripts/vm", bin_name = "scripts/vm", args_override_self = true)]
struct Arguments {
    /// Debian's kernel to boot. 6.1 is for x86_64, and 6.12-16k is for arm64 with 16 KiB pages
    #[arg(long, value_name = "SERIES", default_value = SERIES[0].name, conflicts_with = "kernel_image")]
    #[arg(value_parser = PossibleValuesParser::new(SERIES.map(|series| series.name)))]
    kernel: String,
    /// Boot a kernel with KASAN, UBSAN, lockdep, kmemleak, DMA checks and fault injection
    #[arg(long, conflicts_with_all = ["kernel", "kernel_image"])]
    debug_kernel: bool,
    /// Boot a kernel with no dma-buf, hwmon, power management, crash dumps or MMU notifiers
    #[arg(long, conflicts_with_all = ["kernel", "kernel_image", "debug_kernel"])]
    minimal_kernel: bool,
    /// Boot this kernel instead; it needs 9p over virtio, and overlayfs
    #[arg(long, value_name = "FILE", requires_all = ["kernel_headers", "busybox"])]
    kernel_image: Option<PathBuf>,
    /// That kernel's headers or build tree
    #[arg(long, value_name = "FOLDER", requires = "kernel_image")]
    kernel_headers: Option<PathBuf>,
    /// That kernel's modules [default: /lib/modules/RELEASE]
    #[arg(long, value_name = "FOLDER", requires = "kernel_image")]
    kernel_modules: Option<PathBuf>,
    /// A statically linked busybox [default: Debian's]
    #[arg(long, value_name = "FILE")]
    busybox: Option<PathBuf>,
    /// A QEMU that has vfio-user-pci [default: the system's, or else Debian's]
    #[arg(long, value_name = "FILE")]
    qemu: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Arguments {
    fn kernel(&self) -> Result<Kernel> {
        let arch = self.settings.board.arch;
        match self.kernel_image.as_ref().zip(self.kernel_headers.as_ref()) {
            Some((image, headers)) => {
                Kernel::custom(image, headers, self.kernel_modules.as_deref(), arch)
            }
            None if self.debug_kernel => Kernel::small(&small_kernel::DEBUG),
            None if self.minimal_kernel => Kernel::small(&small_kernel::MINIMAL),
            None => Kernel::debian(&self.kernel, arch).context(
                "no kernel from --kernel-image, --kernel-headers and --busybox, and none to fetch",
            ),
        }
    }

    fn run(self) -> Result<u8> {
        ensure!(
            std::env::consts::ARCH == "x86_64",
            "the guest runs the host's programs, so the host must be x86-64"
        );
        self.settings.board.check()?;
        let arch = self.settings.board.arch;
        Series::find(&self.kernel, arch)?;
        ensure!(
            !arch.is_foreign() || !(self.debug_kernel || self.minimal_kernel),
            "--debug-kernel and --minimal-kernel need --arch x86_64"
        );
        let (qemu, kernel) = match (Qemu::find(self.qemu.as_deref(), arch), self.kernel()) {
            (Err(first), Err(second)) => bail!("{first:#}\nvm: {second:#}"),
            (qemu, kernel) => (qemu?, kernel?),
        };
        let modules = kernel.build_modules()?;
        self.settings.run(Parts {
            qemu,
            kernel,
            busybox: self.busybox,
            modules,
            tools: tools_folder()?,
            userland: arch.is_foreign().then(|| Userland::find(arch)).transpose()?,
        })
    }
}

fn main() -> ExitCode {
    ExitCode::from(Arguments::parse().run().unwrap_or_else(|error| {
        eprintln!("vm: {error:#}");
        BROKEN
    }))
}
