//! fdinfo, hwmon, debugfs and the tracepoints, and `npu top` on top of them.

use std::fs;
use std::path::PathBuf;

use libnpu::{Command, Counters};
use npu_tests::guest::*;
use npu_tests::*;

/// That of the one context which this process has open.
fn fdinfo() -> PathBuf {
    let mut all = fs::read_dir("/proc/self/fdinfo").unwrap().map(|entry| entry.unwrap().path());
    all.find(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("drm-driver:\tnpu\n")))
        .unwrap()
}

fn sensor(name: &str) -> PathBuf {
    fs::read_dir(function().join("hwmon")).unwrap().next().unwrap().unwrap().path().join(name)
}

#[test]
fn fdinfo_has_a_clients_time_and_memory_even_after_a_suspend_or_a_removal() {
    let (rig, info) = (open(), fdinfo());
    let (sample, before) =
        (rig.allocate(Counters::SIZE).unwrap(), field(&info, "drm-total-memory:"));
    let (large, shared) = (
        rig.allocate(4 << 20).unwrap(),
        rig.import_dma_buf(dma_buf(8192).1, Default::default()).unwrap(),
    );
    assert_eq!(field(&info, "drm-total-memory:"), before + 4096 + 8);
    assert_eq!(field(&info, "drm-shared-memory:"), 8);

    let program = rig.program("tmc zero");
    let work = [Command::fill(&large, &[1]), Command::dispatch(&program), Command::sample(&sample)];
    let times = || ["drm-engine-cores:", "drm-engine-copy:"].map(|key| Some(field(&info, key)));
    let _eager = set(function().join("power/autosuspend_delay_ms"), 20);
    for _ in 0..2 {
        rig.run(&work).unwrap();
        let counters = Counters::read(&sample).unwrap();
        eventually(|| times() == [counters.cores_ns(), counters.copy_ns()]);
        eventually(|| rig.status().unwrap().suspended);
    }
    {
        let _garbage = inject("garbage");
        drop(rig.queue.submit(&[], &work, &[]));
        std::thread::sleep(10 * MOMENT);
        assert!(times()[0] < Some(PATIENCE.as_nanos() as u64));
    }
    drop(shared);
    assert_eq!(field(&info, "drm-shared-memory:"), 0);

    let (last, _gone) = (times(), Removal::Unbind.start());
    assert!(times() == last && last[0] > Some(0));
}

#[test]
fn sensors_follow_the_load_and_let_the_device_sleep() {
    let (rig, _patient) = (open(), set(function().join("power/autosuspend_delay_ms"), 60_000));
    rig.check_works();
    assert_eq!(["name", "temp1_label"].map(|name| read(sensor(name))), ["npu", "emulated"]);
    let readings = || ["temp1_input", "power1_input"].map(|name| field(sensor(name), ""));
    eventually(|| readings() == [35_000, 500_000]);
    rig.queue.submit(&[], &[Command::dispatch(&rig.program(".spin: j .spin"))], &[]).unwrap();
    eventually(|| readings() == [55_000, 2_500_000]);

    let top = npu(&format!("top --once --device {URI}"));
    assert!(top.starts_with("radiance://kmod/0 (emulated): active, cores "), "{top}");
    assert!(
        top.contains("55.0 C, 2.50 W, 1 client\n")
            && top.contains(&format!("{}  ", std::process::id())),
        "{top}"
    );

    drop(rig);
    let _eager = set(function().join("power/autosuspend_delay_ms"), 20);
    eventually(|| {
        fs::read(sensor("temp1_input"))
            .is_err_and(|error| error.raw_os_error() == Some(libc::ENODATA))
    });
    let top = npu("top --once --json");
    assert!(top.contains(r#""power": "suspended""#) && top.contains(r#""celsius": null"#), "{top}");
}

#[test]
fn debugfs_shows_what_a_queue_waits_for() {
    let rig = open();
    let (gate, state) = (rig.create_fence().unwrap(), || read("/sys/kernel/debug/npu/npu0/queues"));
    rig.queue.submit(&[gate.at(1)], &[], &[gate.at(2)]).unwrap();
    let blocked = format!("head=0 tail=2 asleep opcode={}", uapi::packet::OP_WAIT);
    eventually(|| state().ends_with(&blocked));
    assert!(state().contains(&format!("pid={} ", std::process::id())), "{}", state());
    gate.signal(1).unwrap();
    eventually(|| state().ends_with("head=2 tail=2 asleep"));
}

#[test]
fn tracepoints_follow_a_context_through_a_suspend() {
    let tracing = PathBuf::from("/sys/kernel/tracing");
    fs::write(tracing.join("trace"), "").unwrap();
    let _on = set(tracing.join("events/npu/enable"), 1);
    let (rig, _eager) = (open(), set(function().join("power/autosuspend_delay_ms"), 20));
    drop(rig.allocate(4 << 20).unwrap());
    rig.check_works();
    eventually(|| rig.status().unwrap().suspended);
    let spin = rig.program(".spin: j .spin");
    rig.run(&[Command::dispatch(libnpu::Dispatch::new(&spin).timeout(5 * MOMENT))]).unwrap_err();
    drop((rig, spin));

    let trace = read(tracing.join("trace"));
    let mut lines = trace.lines();
    for (event, details) in [
        ("command", "context_start queue=0 result=0"),
        ("buffer_map", "size=4194304"),
        ("buffer_unmap", "size=4194304"),
        ("power_off", ""),
        ("power_on", ""),
        ("interrupt", ""),
        ("wait_end", "result=0"),
        ("command", "queue_stop"),
    ] {
        let is_it =
            |line: &str| line.contains(&format!("npu_{event}: npu0")) && line.contains(details);
        assert!(lines.any(is_it), "no {event} {details} in order:\n{trace}");
    }
    assert!(trace.contains("npu_wait_begin: npu0"));
}
