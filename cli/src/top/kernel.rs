//! What sysfs and procfs say about the kernel's devices. It opens none, and so wakes none.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::{Client, Sample};

pub const SCHEME: &str = "radiance://kmod";

/// Processes and devices may go at any moment, so what cannot be read is passed over.
fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn text(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The device that `uri` names, or with no number in it all of them.
pub fn sample(uri: &str) -> Vec<Sample> {
    let open = open_nodes();
    let describe = |folder: PathBuf| {
        let number: u32 = folder.file_name()?.to_str()?.strip_prefix("npu")?.parse().ok()?;
        let own = Some(format!("{SCHEME}/{number}")).filter(|own| uri == SCHEME || uri == own)?;
        let hwmon = entries(folder.join("device/hwmon")).next();
        let sensor = |name: &str| text(hwmon.as_ref()?.join(name));
        let reading = |name, unit: f64| Some(sensor(name)?.parse::<f64>().ok()? / unit);

        let node = text(folder.join("dev"))?;
        let mut clients: Vec<_> = open
            .iter()
            .filter(|(of, ..)| *of == node)
            .filter_map(|(_, pid, info)| client(*pid, info))
            .collect();
        // A descriptor may have been duplicated or inherited.
        clients.sort_by_key(|client| (client.id, client.pid));
        clients.dedup_by_key(|client| client.id);
        let sample = Sample {
            uri: own,
            taken_at: Instant::now(),
            is_emulated: sensor("temp1_label")
                .or_else(|| sensor("power1_label"))
                .map(|label| label == "emulated"),
            power: text(folder.join("device/power/runtime_status"))
                .filter(|state| state != "unsupported"),
            celsius: reading("temp1_input", 1e3),
            watts: reading("power1_input", 1e6),
            clients,
        };
        Some((number, sample))
    };
    let mut samples: Vec<_> = entries("/sys/class/npu").filter_map(describe).collect();
    samples.sort_by_key(|(number, _)| *number);
    samples.into_iter().map(|(_, sample)| sample).collect()
}

/// Each descriptor of one of our nodes: `MAJOR:MINOR`, its process, and its `fdinfo`.
fn open_nodes() -> Vec<(String, u64, PathBuf)> {
    let describe = |descriptor: PathBuf| {
        // Looking at the name first keeps a dead network mount from holding this up.
        fs::read_link(&descriptor).ok()?.file_name()?.to_str()?.strip_prefix("npu")?;
        let node =
            descriptor.metadata().ok().filter(|file| file.file_type().is_char_device())?.rdev();
        let process = descriptor.parent()?.parent()?;
        let pid = process.file_name()?.to_str()?.parse().ok()?;
        let info = process.join("fdinfo").join(descriptor.file_name()?);
        Some((format!("{}:{}", nix::libc::major(node), nix::libc::minor(node)), pid, info))
    };
    entries("/proc").flat_map(|process| entries(process.join("fd"))).filter_map(describe).collect()
}

fn client(pid: u64, info: &Path) -> Option<Client> {
    let info = fs::read_to_string(info).ok()?;
    let number = |key: &str| {
        let value = info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some(Client {
        id: number("drm-client-id"),
        pid,
        engine_ns: number("drm-engine-cores").zip(number("drm-engine-copy")).map(Into::into),
        memory: number("drm-total-memory").map(|kibibytes| kibibytes << 10),
    })
}
