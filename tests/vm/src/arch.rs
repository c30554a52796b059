//! The architectures of guests, and what each tool calls them.

/// A guest's architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "the names say it, and clap would print a comment")]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Arm64,
    Riscv64,
}

pub(crate) struct Names {
    pub debian: &'static str,
    /// As in `uname -m`.
    pub machine: &'static str,
    pub kbuild: &'static str,
    pub rust: &'static str,
    pub qemu_package: &'static str,
    pub console: &'static str,
}

impl Arch {
    pub(crate) fn names(self) -> Names {
        let [debian, machine, kbuild, rust, qemu_package, console] = match self {
            Self::X86_64 => ["amd64", "x86_64", "x86", "x86_64", "qemu-system-x86", "ttyS0"],
            Self::Arm64 => ["arm64", "aarch64", "arm64", "aarch64", "qemu-system-arm", "ttyAMA0"],
            Self::Riscv64 => {
                ["riscv64", "riscv64", "riscv", "riscv64gc", "qemu-system-riscv", "ttyS0"]
            }
        };
        Names { debian, machine, kbuild, rust, qemu_package, console }
    }

    /// It cannot run the host's programs.
    pub fn is_foreign(self) -> bool {
        self != Self::X86_64
    }

    /// The name of a Debian package for it.
    pub(crate) fn package(self, name: &str) -> String {
        if self.is_foreign() { format!("{name}:{}", self.names().debian) } else { name.to_owned() }
    }
}
