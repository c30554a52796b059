//! Radiance as built under lockdown. That lasts until the guest ends, so this suite comes last.

use libnpu::{Device, ErrorKind::PermissionDenied};
use nix::errno::Errno;
use npu_tests::assert_refused;
use npu_tests::guest::URI;
use npu_tests::raw::Node;
use uapi::ioctl::MMAP_REGISTERS;

#[test]
fn not_even_root_gets_at_the_cores() {
    let earlier = Node::open();
    let mount = ["-t", "securityfs", "security", "/sys/kernel/security"];
    assert!(std::process::Command::new("mount").args(mount).status().unwrap().success());
    std::fs::write("/sys/kernel/security/lockdown", "integrity").unwrap();

    assert_eq!(earlier.map(MMAP_REGISTERS, 4096).err(), Some(Errno::EPERM));
    drop(earlier);
    assert_refused(Device::open(URI), PermissionDenied, "the kernel is in lockdown");
}
