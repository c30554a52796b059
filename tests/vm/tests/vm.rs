//! `scripts/vm` as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn vm() -> Command {
    let mut vm = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/vm"));
    // Cargo's variables for this test would make the script's own build start afresh.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        vm.env_remove(name);
    }
    vm.args(["--timeout", "120"]);
    vm.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    vm
}

fn summary(output: Output) -> (Option<i32>, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[test]
fn arguments_streams_files_and_status_pass_through_unchanged() {
    let folder = tempfile::Builder::new().prefix("it's, $a folder").tempdir().unwrap();
    let outside = tempfile::NamedTempFile::new().unwrap();
    fs::write(folder.path().join("given"), "from the host\n").unwrap();
    let script = r#"cat given -; printf '[%s]' "$1" "$2"; echo oops >/dev/stderr
        echo from the guest >made; echo changed >"$0"; sleep 1000 & exit 42"#;

    let mut vm = vm();
    vm.current_dir(&folder)
        .args(["--", "sh", "-c", script])
        .arg(outside.path())
        .args(["it's `$x` \"\n", ""]);
    let mut running = vm.spawn().unwrap();
    running.stdin.take().unwrap().write_all(b"piped\n").unwrap();
    let (status, output, errors) = summary(running.wait_with_output().unwrap());

    assert_eq!(
        (status, &*output),
        (Some(42), "from the host\npiped\n[it's `$x` \"\n][]"),
        "{errors}"
    );
    assert!(errors.ends_with("oops\n"), "{errors}");
    assert_eq!(fs::read_to_string(folder.path().join("made")).unwrap(), "from the guest\n");
    assert_eq!(fs::read_to_string(outside.path()).unwrap(), "");
}

#[test]
fn a_kernel_warning_fails_a_command_that_succeeds() {
    let output =
        vm().args(["--", "sh", "-c", "echo '<4>WARNING: made up' >/dev/kmsg"]).output().unwrap();
    let (status, _, errors) = summary(output);
    assert!(status == Some(125) && errors.contains("WARNING: made up"), "{errors}");
}

#[test]
fn the_rest_of_a_message_that_was_cut_in_two_is_no_warning() {
    let output = vm().args(["--", "sh", "-c", "echo done. >/dev/kmsg"]).output().unwrap();
    let (status, _, errors) = summary(output);
    assert_eq!(status, Some(0), "{errors}");
}

#[test]
fn a_bad_module_parameter_is_named_and_the_command_does_not_run() {
    let (status, output, errors) = summary(
        vm().args(["--module-options", "watchdog_ms=abc", "--", "echo", "ran"]).output().unwrap(),
    );
    assert!(status == Some(125) && output.is_empty() && errors.lines().count() < 8, "{errors}");
    assert!(errors.contains("invalid for parameter `watchdog_ms'"), "{errors}");
}

#[test]
fn no_process_outlives_it_however_it_is_ended() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let temporary = tempfile::tempdir().unwrap();
        let mut running = vm()
            .env("TMPDIR", temporary.path())
            .args(["--", "sh", "-c", "echo up; sleep 1000"])
            .spawn()
            .unwrap();
        assert_eq!(
            BufReader::new(running.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
            "up"
        );

        // QEMU and the emulator both name the temporary folder in their arguments.
        let helpers = || {
            let command_lines = fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .flat_map(|entry| fs::read_to_string(entry.path().join("cmdline")));
            command_lines.filter(|line| line.contains(temporary.path().to_str().unwrap())).count()
        };
        assert_eq!(helpers(), 2);
        kill(Pid::from_raw(running.id() as i32), signal).unwrap();
        running.wait().unwrap();
        let start = Instant::now();
        while helpers() > 0 {
            assert!(start.elapsed() < Duration::from_secs(60), "{signal}");
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(signal == Signal::SIGKILL || fs::read_dir(&temporary).unwrap().next().is_none());
    }
}

#[test]
fn what_is_lacking_is_named() {
    let custom = [
        "--busybox",
        "/bin/sh",
        "--kernel-image",
        "/bin/sh",
        "--kernel-headers",
        "/etc",
        "--qemu",
        "/bin/true",
    ];
    let (status, _, errors) = summary(vm().args(custom).output().unwrap());
    assert_eq!(status, Some(125));
    assert!(
        errors.contains("has no vfio-user-pci") && errors.contains("not a built kernel tree"),
        "{errors}"
    );
}

#[test]
fn options_that_do_not_go_together_are_named() {
    for (options, message) in [
        ("--kernel 6.12-16k", "--kernel 6.12-16k needs --arch arm64"),
        ("--bus platform", "--bus platform needs --arch arm64 or riscv64"),
        ("--bus as-built", "--bus as-built needs --arch riscv64"),
    ] {
        let (status, _, errors) = summary(vm().args(options.split(' ')).output().unwrap());
        assert_eq!((status, errors), (Some(125), format!("vm: {message}\n")));
    }
}

#[test]
fn the_hardware_is_as_asked_for() {
    let script = "grep npu /proc/interrupts; cat /sys/class/npu/npu0/device/iommu_group/type; npu info --device radiance://kmod";
    for (options, parts) in [
        (
            "--devices 2 --interrupts intx --iommu --dma-bits 32",
            &["IO-APIC", "npu, npu", "\nDMA", "32-bit DMA"][..],
        ),
        ("--interrupts msi", &["PCI-MSI-", "64-bit DMA"]),
        ("--dma-bits 40", &["PCI-MSIX-", "40-bit DMA"]),
    ] {
        let (_, output, errors) = summary(
            vm().args(options.split(' ')).args(["--", "sh", "-c", script]).output().unwrap(),
        );
        assert!(parts.iter().all(|part| output.contains(part)), "{options}: {output}{errors}");
    }
}

/// Prints the class's nodes, or that there is no class.
const SHOW_NODES: &str = "show() { echo $(ls /sys/class/npu 2>/dev/null || echo no class); }";

#[test]
fn the_modules_come_and_go_in_any_order_and_at_once() {
    let script = format!(
        "{SHOW_NODES}; set -e; cd /run/npu; show
        insmod npu-as-built.ko; insmod npu.ko; rmmod npu_as_built; show
        npu selftest --device radiance://kmod/0 >/dev/null
        insmod npu-as-built.ko; rmmod npu; insmod npu.ko; show
        for round in 1 2 3 4 5; do
            rmmod npu & rmmod npu_as_built; wait $!
            insmod npu.ko & insmod npu-as-built.ko; wait $!
        done
        show; rmmod npu; rmmod npu_as_built; show"
    );
    let (status, output, errors) =
        summary(vm().args(["--no-load", "--", "sh", "-c", &script]).output().unwrap());
    assert_eq!((status, &*output), (Some(0), "no class\nnpu0\nnpu0\nnpu0\nno class\n"), "{errors}");
}

#[test]
fn devices_of_both_modules_share_the_class_and_its_numbers() {
    let script = format!(
        "{SHOW_NODES}; set -e; cd /sys/class/npu
        drivers() {{ for node in *; do basename $(readlink $node/device/driver); done; }}
        works() {{ npu selftest --device radiance://kmod/$1 >/dev/null; }}
        show; drivers; works 0; works 1
        rmmod npu_as_built; show; works 1
        insmod /run/npu/npu-as-built.ko; rmmod npu; show; works 0"
    );
    let board = "--timeout 900 --arch riscv64 --bus as-built --devices 2".split(' ');
    let (status, output, errors) =
        summary(vm().args(board).args(["--", "sh", "-c", &script]).output().unwrap());
    let expected = "npu0 npu1\nnpu-as-built\nnpu\nnpu1\nnpu0\n";
    assert_eq!((status, &*output), (Some(0), expected), "{errors}");
}
