//! `npu top` on a server. The kernel's devices are tested in a guest.

use libnpu::Command;
use serde_json::json;

use crate::Desk;

#[test]
fn a_busy_client_is_shown_until_it_leaves() {
    let desk = Desk::new();
    desk.assert_refuses("top --once", &["npu sim"]);
    desk.assert_refuses(
        "top --once --device radiance://kmod/999",
        &["there is no radiance://kmod/999"],
    );
    let _server = desk.serve("sim --watchdog-ms 0");
    let top =
        |more: &str| desk.npu(&format!("top --once --device radiance://rpc {more}")).succeeded();
    let sample = || top("--json --interval 0.05").json()["devices"][0].take();
    let idle = sample();
    assert_eq!((&idle["clients"], &idle["emulated"]), (&json!([]), &json!(true)));

    let client = desk.connect();
    let (queue, memory) = (client.create_queue().unwrap(), client.allocate(8 << 20).unwrap());
    let spin = muon::assemble(".spin: j .spin").unwrap().to_elf().unwrap();
    let spin = client.load(&spin).unwrap();
    queue.submit(&[], &[Command::fill(&memory, &[1]), Command::dispatch(&spin)], &[]).unwrap();
    let is_busy = |device: &serde_json::Value| device["cores_busy"].as_f64() > Some(0.5);
    let busy = std::iter::repeat_with(sample).take(200).find(is_busy).unwrap();
    let shown = &busy["clients"][0];
    assert_eq!(shown["pid"], std::process::id());
    assert!(shown["memory_bytes"].as_u64() > Some(8 << 20) && shown["copy_ns"].as_u64() > Some(0));
    assert!(busy["watts"].as_f64() > idle["watts"].as_f64(), "{busy}");
    let text = top("--interval 0.01").output;
    assert!(text.contains("(emulated): active, cores ") && text.contains("  cli-"), "{text}");

    drop((client, queue, memory, spin));
    assert_eq!(sample()["clients"], json!([]));
    desk.assert_refuses("top --interval 0", &["--interval", "give seconds"]);
}
