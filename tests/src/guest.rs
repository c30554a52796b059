//! For tests that run as root in a guest of `scripts/vm`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use libnpu::Device;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};

pub use crate::exporter::dma_buf;
use crate::{Finally, MOMENT, Progress, Rig, eventually, in_child, kill, spawn};

/// The first kernel device.
pub const URI: &str = "radiance://kmod/0";

/// A new context on that device.
pub fn open() -> Rig {
    Rig::on(Device::open(URI).unwrap())
}

/// Opens the node to all until the result is dropped.
fn admit_users() -> Finally<impl FnMut()> {
    let old = fs::metadata("/dev/npu0").unwrap().permissions();
    fs::set_permissions("/dev/npu0", fs::Permissions::from_mode(0o666)).unwrap();
    Finally(move || fs::set_permissions("/dev/npu0", old.clone()).unwrap())
}

fn become_user(user: u32) {
    setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).unwrap();
    setgroups(&[]).and(setgid(Gid::from_raw(user))).and(setuid(Uid::from_raw(user))).unwrap();
}

/// Runs `body` in a child, as a user who may open the device.
pub fn as_user(user: u32, body: impl FnOnce()) {
    let _admitted = admit_users();
    in_child(|| {
        become_user(user);
        body();
    });
}

/// The same, but the child keeps what `take` gives until the result is dropped.
#[must_use]
pub fn hold_as<T, F: FnOnce() -> T>(user: u32, take: F) -> Finally<impl FnMut() + use<T, F>> {
    let (_admitted, progress) = (admit_users(), Progress::new());
    let child = spawn(|| {
        become_user(user);
        let _held = take();
        progress.advance();
        loop {
            std::thread::sleep(MOMENT);
        }
    });
    eventually(|| progress.get() > 0);
    // This also checks that nothing else has killed it.
    Finally(move || kill(child))
}

/// Checks that `npu selftest` passes for that user.
pub fn selftest_as(user: u32) {
    // The checkout may be out of that user's reach.
    let found =
        Command::new("sh").args(["-c", "cp -n \"$(command -v npu)\" /run/npu/tool"]).status();
    assert!(found.is_ok() && Path::new("/run/npu/tool").exists());
    as_user(user, || {
        let output =
            Command::new("/run/npu/tool").args(["selftest", "--device", URI]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    });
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
        std::thread::sleep(MOMENT);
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
