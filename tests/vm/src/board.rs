//! The machine that QEMU emulates, and how the guest's kernel comes to see the devices.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::qemu::with_path;

const DEFAULT_MEMORY: u32 = 1024;
/// As on the chip: 2 GiB for the host, and behind that 2 GiB for the device.
const AS_BUILT_MEMORY: u32 = 4096;
/// Without high memory, QEMU's arm64 board has no room for more.
const MAX_ARM64_MEMORY: u32 = 3072;

/// Where the devices are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bus {
    /// PCI Express
    Pci,
    /// In the device tree, on arm64 or riscv64
    Platform,
    /// Radiance as built, at the chip's own addresses, on riscv64. Further devices are as for platform
    AsBuilt,
}

impl Bus {
    /// Whether the device with that index is Radiance as built, of which a board has only one.
    pub(crate) fn is_as_built(self, index: u32) -> bool {
        self == Self::AsBuilt && index == 0
    }
}

/// The guest's shape.
#[derive(clap::Args)]
pub struct Board {
    /// The guest's architecture
    #[arg(long, value_enum, default_value_t = Arch::X86_64)]
    pub arch: Arch,
    /// Where the devices are
    #[arg(long, value_enum, default_value_t = Bus::Pci)]
    pub bus: Bus,
    /// Use hardware virtualisation instead of software emulation
    #[arg(long)]
    pub kvm: bool,
    /// Processors
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: u32,
    /// Memory [default: 1024]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(256..))]
    memory: Option<u32>,
    /// Put the devices behind an IOMMU, on x86_64
    #[arg(long)]
    iommu: bool,
}

impl Board {
    /// Refuses options that do not go together.
    pub fn check(&self) -> Result<()> {
        let Self { arch, bus, memory, .. } = *self;
        ensure!(
            bus != Bus::Platform || arch.is_foreign(),
            "--bus platform needs --arch arm64 or riscv64"
        );
        ensure!(
            bus != Bus::AsBuilt || arch == Arch::Riscv64,
            "--bus as-built needs --arch riscv64"
        );
        ensure!(bus != Bus::AsBuilt || memory.is_none(), "--bus as-built takes no --memory");
        ensure!(!(self.kvm || self.iommu) || !arch.is_foreign(), "--kvm and --iommu need x86_64");
        ensure!(
            arch != Arch::Arm64 || memory <= Some(MAX_ARM64_MEMORY),
            "an arm64 guest has at most {MAX_ARM64_MEMORY} MiB"
        );
        Ok(())
    }

    /// The options on which the device tree depends.
    pub(crate) fn configure(&self, qemu: &mut Command) {
        let (machine, cpu) = match (self.arch, self.bus) {
            (Arch::X86_64, _) => ("q35", if self.kvm { "host" } else { "Nehalem" }),
            // This one has 16 KiB pages, and no pointer authentication to slow it down.
            (Arch::Arm64, _) => ("virt,gic-version=3,highmem=off", "neoverse-n1"),
            (Arch::Riscv64, Bus::Pci) => ("virt,aia=aplic-imsic", "rv64"),
            (Arch::Riscv64, _) => ("virt", "rv64"),
        };
        let memory = match self.bus {
            Bus::AsBuilt => AS_BUILT_MEMORY,
            _ => self.memory.unwrap_or(DEFAULT_MEMORY),
        };
        qemu.args(["-accel", if self.kvm { "kvm" } else { "tcg" }, "-cpu", cpu]);
        qemu.args(["-nodefaults", "-no-user-config", "-nic", "none", "-display", "none"]);
        qemu.args(["-no-reboot", "-smp", &self.cpus.to_string(), "-m", &memory.to_string()]);
        // The emulator maps the guest's memory, so that has to be a shared file.
        qemu.args(["-M", &format!("{machine},memory-backend=ram")]);
        qemu.args(["-object", &format!("memory-backend-memfd,id=ram,size={memory}M,share=on")]);
        if self.iommu {
            // Only in caching mode does the guest tell QEMU, and so the emulator, of mappings.
            qemu.args(["-device", "intel-iommu,caching-mode=on,intremap=off"]);
        }
    }

    pub(crate) fn kernel_arguments(&self) -> String {
        let own = match (self.arch, self.iommu) {
            (Arch::X86_64, true) => "intel_iommu=on",
            (Arch::X86_64, false) => "intel_iommu=off",
            // Init places BARs through a page that the reset driver has claimed.
            _ => "iomem=relaxed",
        };
        format!("console={} {own}", self.arch.names().console)
    }

    /// The guest's name for the terminal that [`Self::add_terminal`] gives it.
    pub(crate) fn terminal(&self) -> &'static str {
        if self.arch.is_foreign() { "/dev/hvc0" } else { "/dev/ttyS1" }
    }

    pub(crate) fn add_terminal(&self, qemu: &mut Command) {
        qemu.args(["-chardev", "stdio,id=terminal,signal=off"]);
        if self.arch.is_foreign() {
            qemu.args([
                "-device",
                "virtio-serial-device",
                "-device",
                "virtconsole,chardev=terminal",
            ]);
        } else {
            qemu.args(["-serial", "chardev:terminal"]);
        }
    }

    /// Shares folders over 9p: the tag of each, whether it is read-only, and its path.
    pub(crate) fn add_shares(&self, qemu: &mut Command, shares: &[(&str, bool, &Path)]) {
        for (index, &(tag, is_read_only, path)) in shares.iter().enumerate() {
            let read_only = if is_read_only { "on" } else { "off" };
            let options =
                format!("local,id={tag},readonly={read_only},security_model=none,multidevs=remap");
            qemu.arg("-fsdev").arg(with_path(&options, path));
            let share = format!("fsdev={tag},mount_tag={tag}");
            if self.arch.is_foreign() {
                // Their kernel may not be shown the PCI bus.
                qemu.args(["-device", &format!("virtio-9p-device,{share}")]);
                continue;
            }
            // 9p cannot be resumed, so it must keep its state in a suspend, as only PCI Express can.
            let port = format!("id={tag}-port,chassis={},addr=11.{index}", 20 + index);
            qemu.args(["-device", &format!("pcie-root-port,{port},multifunction=on")]);
            let device = format!("virtio-9p-pci,bus={tag}-port,{share},x-pcie-pm-no-soft-reset=on");
            qemu.args(["-device", &device]);
        }
    }
}
