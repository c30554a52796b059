//! Finding a device, and who may do what with it.

use std::process::Command;

use libnpu::{Device, ErrorKind::*, list_devices};
use nix::unistd::{Gid, Uid, setgid, setgroups, setuid};
use npu_tests::*;

use npu_tests::guest::URI;

fn as_nobody(body: impl FnOnce()) {
    in_child(|| {
        setgroups(&[]).and(setgid(Gid::from_raw(65534))).and(setuid(Uid::from_raw(65534))).unwrap();
        body();
    });
}

#[test]
fn kernel_devices_are_listed_chosen_and_independent() {
    let uris: Vec<_> = list_devices().into_iter().map(|entry| entry.uri).collect();
    let all = ["radiance://kmod/0", "radiance://kmod/1", "radiance://direct"];
    assert_eq!(uris, all[..if cfg!(feature = "host") { 3 } else { 2 }]);
    assert_eq!(Device::open("radiance://").unwrap().uri(), "radiance://kmod/0");
    assert_refused(Device::open("radiance://kmod/2"), NotFound, "choose one of {0, 1}");

    let (first, second) = (guest::open(), Rig::on(Device::open("radiance://kmod/1").unwrap()));
    let dispatches =
        || [&first, &second].map(|rig| rig.read_register(uapi::hw::REG_COUNT_DISPATCHES).unwrap());
    let before = dispatches();
    assert_eq!(second.lanes("li a0, 1"), [1; 16]);
    assert_eq!(dispatches(), [before[0], before[1] + 1]);
}

#[test]
fn a_denied_node_is_an_error_and_never_a_fallback() {
    as_nobody(|| {
        for uri in [URI, "radiance://"] {
            assert_refused(Device::open(uri), PermissionDenied, "join the group");
        }
    });
}

#[test]
fn a_missing_module_is_an_error_with_the_remedy() {
    let succeeds =
        |words: [&str; 2]| Command::new(words[0]).arg(words[1]).status().unwrap().success();
    assert!(succeeds(["rmmod", "npu"]));
    let reload = Finally(|| assert!(succeeds(["insmod", "/run/npu/npu.ko"])));

    for uri in [URI, "radiance://"] {
        let output = Command::new("npu").args(["info", "--device", uri]).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
        assert!(message.contains("has no driver") && message.contains("modprobe npu"), "{message}");
    }
    drop(reload);
    guest::open().check_works();
}
