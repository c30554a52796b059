//! Finds the devices of this machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use uapi::hw::{PCI_DEVICE_ID, PCI_VENDOR_ID};

use crate::uri::Uri;

/// A device that [`Device::open`](crate::Device::open) can be asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceEntry {
    /// What to open.
    pub uri: String,
    /// What it is, for people.
    pub description: String,
}

/// The kernel's devices, a server at [`default_socket_path`], and the embedded emulator, in that
/// order. Nothing is opened, so an entry may still be denied to this user.
pub fn list_devices() -> Vec<DeviceEntry> {
    let mut entries = Vec::new();
    let mut add =
        |uri: Uri, description| entries.push(DeviceEntry { uri: uri.to_string(), description });
    if cfg!(feature = "kmod") {
        for index in kernel_devices() {
            add(Uri::Kmod(Some(index)), format!("kernel device {}", node_path(index).display()));
        }
    }
    let socket = default_socket_path();
    if cfg!(feature = "rpc") && socket.exists() {
        add(Uri::Rpc(None), format!("emulator served at {socket:?}"));
    }
    if cfg!(feature = "direct") {
        add(Uri::Direct(Default::default()), "emulator in this process".to_owned());
    }
    entries
}

/// The socket of plain `radiance://rpc`: `$XDG_RUNTIME_DIR/npu.sock`, or else `/tmp/npu-UID.sock`.
pub fn default_socket_path() -> PathBuf {
    match std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => folder.join("npu.sock"),
        _ => format!("/tmp/npu-{}.sock", nix::unistd::geteuid()).into(),
    }
}

pub(crate) fn node_path(index: u32) -> PathBuf {
    format!("/dev/npu{index}").into()
}

fn entries(folder: &str) -> impl Iterator<Item = std::fs::DirEntry> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

/// A container may see only the node, or only sysfs; either shows that the device exists.
pub(crate) fn kernel_devices() -> BTreeSet<u32> {
    let names = entries("/sys/class/npu").chain(entries("/dev")).map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.strip_prefix("npu")?.parse().ok()).collect()
}

/// Names a Radiance device that no driver has taken, and the module that is for it.
pub(crate) fn unbound_device() -> Option<(String, &'static str)> {
    let pci_id = format!("v{PCI_VENDOR_ID:08X}d{PCI_DEVICE_ID:08X}");
    [
        ("pci", "PCI", &*pci_id, "npu"),
        ("platform", "platform", "Cucb-bar,radiance-cores", "npu-as-built"),
        ("platform", "platform", "Cucb-bar,radiance", "npu"),
    ]
    .into_iter()
    .find_map(|(bus, kind, id, module)| {
        let is_unbound = |device: &Path| {
            std::fs::read_to_string(device.join("modalias")).is_ok_and(|text| text.contains(id))
                && !device.join("driver").exists()
        };
        let found =
            entries(&format!("/sys/bus/{bus}/devices")).find(|entry| is_unbound(&entry.path()));
        Some((format!("{kind} device {}", found?.file_name().display()), module))
    })
}
