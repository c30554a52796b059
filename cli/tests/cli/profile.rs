//! `npu profile`, on `npu` itself.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Desk, Ran};

fn profile(desk: &Desk, options: &str, script: &str) -> Ran {
    let mut command = desk.command(format!("profile {options}").trim());
    Ran::from(command.args(["--", "sh", "-c", script]).env("npu", env!("CARGO_BIN_EXE_npu")))
}

fn events(desk: &Desk, file: &str) -> Vec<Value> {
    let mut trace: Value = serde_json::from_slice(&desk.read(file)).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

#[test]
fn every_process_of_a_command_gets_into_the_summary_and_the_trace() {
    let desk = Desk::with_program("li t0, 3; tmc t0; nop; tohost zero");
    let ran = profile(&desk, "--json -o t.json", "$npu run program && $npu run program");
    let kernel = &ran.json()["kernels"][0];
    assert_eq!((ran.status, ran.errors.matches("pass on").count()), (0, 2), "{ran:?}");
    assert_eq!((&kernel["name"], &kernel["calls"]), (&json!("program"), &json!(2)));
    assert_eq!(kernel["counters"]["lane_instructions"], 2 * 2 * (16 + 16 + 2 + 2));
    assert!(ran.json()["estimates"]["occupancy"].as_str().unwrap().contains("warp_instructions /"));

    let events = events(&desk, "t.json");
    let track = |event: &Value| (event["pid"].as_u64(), event["tid"].as_u64());
    let names = events.iter().filter(|event| event["name"] == "thread_name");
    let names: BTreeMap<_, _> = names.map(|event| (track(event), &event["args"]["name"])).collect();
    let mut arrows = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["bind_id"].is_string()) {
        let word = names[&track(event)].as_str().unwrap().split(' ').next().unwrap();
        arrows
            .entry(u64::from_str_radix(&event["bind_id"].as_str().unwrap()[2..], 16).unwrap())
            .or_default()
            .push((word, event["name"].as_str().unwrap()));
    }
    let arrow = [("npu", "submit"), ("cores", "program")];
    assert_eq!(Vec::from_iter(arrows.into_values()), [arrow; 2]);
    let count = |name: &str| events.iter().filter(|event| event["name"] == name).count();
    assert_eq!([count("wait"), count("submission")], [2, 2]);
}

#[test]
fn a_failure_keeps_its_status_and_its_trace() {
    let desk = Desk::with_program("lw t0, 64(zero)");
    let ran = profile(&desk, "", "$npu run program; kill -9 $$");
    assert!(ran.status == 137 && ran.output.contains("  program (1 cut short)\n"), "{ran:?}");
    assert!(events(&desk, "npu-trace.json").iter().any(|event| event["args"]["cut short"] == true));
}

#[test]
fn names_stay_text() {
    let desk = Desk::with_program("tohost zero");
    let name = "a\"b\\\t\u{e9}";
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_npu"), desk.path(name)).unwrap();
    let ran = desk.npu(&format!("profile --json ./{name} run program"));
    assert_eq!(ran.json()["contexts"][0]["process"], name);
    assert!(events(&desk, "npu-trace.json").iter().any(|event| event["args"]["name"] == name));
}

#[test]
fn what_cannot_work_is_refused_and_harms_no_file() {
    let desk = Desk::new();
    desk.write("npu-trace.json", "old");
    desk.assert_refuses("profile true", &["opened no device"]);
    desk.assert_refuses("profile ./missing", &["cannot run", "No such file"]);
    desk.assert_refuses("profile -o no/folder touch ran", &["cannot write \"no/folder\""]);
    desk.assert_refuses("profile -o . touch ran", &["it is a folder"]);
    let ran = profile(&desk, "", r#"echo '{"version":2}' >"$NPU_PROFILE/later""#);
    assert!(ran.status == 2 && ran.errors.contains("writes version 2"), "{ran:?}");
    assert!(desk.read("npu-trace.json") == b"old" && !desk.path("ran").exists());
}
