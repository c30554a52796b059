//! The kernels that Debian has, and how to fetch one.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};

use crate::arch::{Arch, Names};
use crate::debian::{Apt, Recipe, Root};

/// One of Debian's kernels.
pub struct Series {
    /// As `--kernel` takes it.
    pub name: &'static str,
    /// Those that have it.
    pub architectures: &'static [Arch],
    suites: &'static [&'static str],
    /// The end of its packages' names.
    flavour: &'static str,
}

impl Series {
    /// Fails if Debian has no such kernel for `arch`.
    pub fn find(name: &str, arch: Arch) -> Result<&'static Self> {
        let series = SERIES.iter().find(|series| series.name == name).context("no such series")?;
        let first = format!("{:?}", series.architectures[0]).to_lowercase();
        ensure!(series.architectures.contains(&arch), "--kernel {name} needs --arch {first}");
        Ok(series)
    }

    /// The series' latest release that the mirror has, with its headers and its compiler.
    pub(crate) fn unpacked(&self, arch: Arch) -> Result<Root> {
        let Names { debian, machine, .. } = arch.names();
        let packages_of = |kernel: &str| -> Vec<String> {
            let own =
                ["image", "headers"].map(|part| arch.package(&format!("linux-{part}-{kernel}")));
            let cross = arch.is_foreign().then(|| format!("gcc-14-{machine}-linux-gnu"));
            own.into_iter()
                .chain(cross)
                .chain(BUILD_TOOLS.iter().map(|&tool| tool.into()))
                .collect()
        };
        let flavour = format!("{debian}{}", self.flavour);
        let latest = packages_of(&flavour);
        let packages: &[_] = &latest.iter().map(String::as_str).collect::<Vec<_>>();
        let name = &format!("linux-{}-{debian}", self.name);

        // A mirror's index can name files that it does not have, but it names earlier releases too.
        Recipe { name, suites: self.suites, packages }.unpacked_with(|apt| {
            let Err(error) = apt.download(packages) else { return Ok(()) };
            let mut releases = listed_releases(apt, &flavour).into_iter();
            let release = releases.find(|release| apt.download(&packages_of(release)).is_ok());
            let release = release.ok_or(error)?;
            eprintln!("vm: the mirror did not give the series' latest kernel, so it is {release}");
            Ok(())
        })
    }
}

const ALL: &[Arch] = &[Arch::X86_64, Arch::Arm64, Arch::Riscv64];

/// The first is the default.
pub const SERIES: [Series; 4] = [
    Series { name: "6.12", architectures: ALL, suites: &["trixie"], flavour: "" },
    Series { name: "6.1", architectures: &[Arch::X86_64], suites: &["bookworm"], flavour: "" },
    Series {
        name: "newest",
        architectures: ALL,
        suites: &["trixie", "trixie-backports"],
        flavour: "",
    },
    Series {
        name: "6.12-16k",
        architectures: &[Arch::Arm64],
        suites: &["trixie"],
        flavour: "-16k",
    },
];

const BUILD_TOOLS: &[&str] = &[
    "bubblewrap",
    "busybox-static",
    "coreutils",
    "dash",
    "diffutils",
    "findutils",
    "grep",
    "make",
    "mawk",
    "perl",
    "sed",
    "sparse",
];

/// Such as `6.1.0-40-amd64` and `6.12.48+deb13-amd64`, from the latest back.
fn listed_releases(apt: &Apt, flavour: &str) -> Vec<String> {
    let names = apt.names_matching(&format!("linux-headers-[0-9][^-]*(-[0-9]+)?-{flavour}"));
    let mut releases: Vec<_> =
        names.iter().flatten().map(|name| name.replace("linux-headers-", "")).collect();
    releases.sort_by_key(|release| Reverse(numbers_in(release)));
    releases
}

fn numbers_in(release: &str) -> Vec<u32> {
    release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_ordered_by_their_numbers() {
        let releases =
            ["6.1.0-9-amd64", "6.1.0-40-amd64", "7.2.9+deb13-amd64", "7.2.11+deb13-amd64"];
        assert!(releases.is_sorted_by(|older, newer| numbers_in(older) < numbers_in(newer)));
    }
}
