//! What only the kernel module does. These tests unload it and remove its device, so run them in a
//! guest, as root, with two devices and with `--test-threads=1`, as `scripts/test` does.

mod access;
mod ioctls;
mod lifetime;
mod raw;
mod submission;
mod waits;

use std::path::PathBuf;

use libnpu::Device;
use npu_tests::Rig;

const URI: &str = "radiance://kmod";

fn open() -> Rig {
    Rig::on(Device::open(URI).unwrap())
}

/// The PCI function behind `/dev/npu0`, in sysfs.
fn function() -> PathBuf {
    std::fs::canonicalize("/sys/class/npu/npu0/device").unwrap()
}

/// Kibibytes that this process has pinned.
fn pinned_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}
