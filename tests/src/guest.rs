//! For tests that run as root in a guest of `scripts/vm`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libnpu::Device;

pub use crate::exporter::dma_buf;
use crate::{Finally, Rig, eventually};

/// The first kernel device.
pub const URI: &str = "radiance://kmod/0";

/// A new context on that device.
pub fn open() -> Rig {
    Rig::on(Device::open(URI).unwrap())
}

/// The PCI function or the platform device behind `/dev/npu0`, in sysfs.
pub fn function() -> PathBuf {
    fs::canonicalize("/sys/class/npu/npu0/device").unwrap()
}

/// The line of a file in `/proc` or `/sys`.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap().trim().to_owned()
}

/// The number behind `key` in a file of such lines.
pub fn field(path: impl AsRef<Path>, key: &str) -> u64 {
    number_after(&read(path), key)
}

fn number_after(text: &str, key: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Changes a setting, and puts it back when the result is dropped.
#[must_use]
pub fn set(path: impl Into<PathBuf>, value: impl ToString) -> Finally<impl FnMut()> {
    let path = path.into();
    let old = read(&path);
    fs::write(&path, value.to_string()).unwrap();
    Finally(move || fs::write(&path, &old).unwrap())
}

/// The folder of the kernel's DMA checker in debugfs, if it has one.
pub fn dma_checker() -> Option<&'static Path> {
    Some(Path::new("/sys/kernel/debug/dma-api")).filter(|folder| folder.exists())
}

/// Kibibytes that this process has pinned.
pub fn pinned_kib() -> u64 {
    field("/proc/self/status", "VmPin:")
}

/// Pages that stay pinned in the whole machine.
pub fn pinned_pages() -> u64 {
    let sample = |_| {
        std::thread::sleep(crate::MOMENT);
        // Each processor keeps part of a count to itself until it is asked.
        fs::write("/proc/sys/vm/stat_refresh", "1").unwrap();
        let counts = read("/proc/vmstat");
        number_after(&counts, "nr_foll_pin_acquired")
            .abs_diff(number_after(&counts, "nr_foll_pin_released"))
    };
    // The guest's own input and output pin a page now and then.
    (0..7).map(sample).min().unwrap()
}

/// Has the host do something to device 0, and returns its answer.
pub fn host(command: &str) -> String {
    host_of(0, command)
}

/// The same for any device.
pub fn host_of(device: u32, command: &str) -> String {
    let output =
        Command::new("npu-host").arg(device.to_string()).args(command.split(' ')).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Makes device 0 misbehave until the result is dropped.
#[must_use]
pub fn inject(fault: &str) -> Finally<impl FnMut() + use<>> {
    host(&format!("inject {fault}"));
    Finally(|| drop(host("clear")))
}

/// Lets the kernel log warnings with these texts until the result is dropped.
#[must_use]
pub fn expect(texts: &[&str]) -> Finally<impl FnMut() + use<>> {
    let announce =
        |texts: &str| fs::write("/dev/kmsg", format!("<4>npu-vm: expect {texts}\n")).unwrap();
    announce(&texts.join("|"));
    Finally(move || announce(""))
}

/// The ways in which a device can go away, and come back.
#[derive(Clone, Copy, Debug)]
pub enum Removal {
    /// The driver lets go of it.
    Unbind,
    /// The slot is ejected.
    Unplug,
    /// It stops answering, and only later is the slot ejected.
    Surprise,
}

impl Removal {
    /// Takes device 0 away, until the result is dropped.
    #[must_use]
    pub fn start(self) -> Finally<impl FnMut()> {
        let address = function().file_name().unwrap().to_str().unwrap().to_owned();
        let driver = fs::canonicalize(function().join("driver")).unwrap();
        let texts = [
            "lost its state",
            "the device is gone",
            "failed (-ENODEV)",
            "failed (-19)",
            "inaccessible",
            "pending transaction",
        ];
        let expected = matches!(self, Self::Surprise).then(|| expect(&texts));
        match self {
            Self::Unbind => fs::write(driver.join("unbind"), &address).unwrap(),
            Self::Unplug => drop(host("unplug")),
            Self::Surprise => drop(host("inject vanished")),
        }
        Finally(move || {
            let _until_it_is_back = &expected;
            match self {
                Self::Unbind => fs::write(driver.join("bind"), &address).unwrap(),
                Self::Unplug => drop(host("plug")),
                Self::Surprise => drop(["unplug", "plug"].map(host)),
            }
            eventually(|| Device::open(URI).is_ok());
        })
    }
}

/// What `npu` prints for these arguments.
pub fn npu(arguments: &str) -> String {
    let output = Command::new("npu").args(arguments.split(' ')).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}
