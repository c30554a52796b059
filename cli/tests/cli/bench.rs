//! `npu bench`. Its figures depend on the machine, so only their presence and counts are checked.

use serde_json::Value;

use crate::Desk;

#[test]
fn the_report_has_every_figure() {
    let ran = Desk::new().npu("bench --json --time-ms 1");
    assert_eq!(ran.status, 0, "{ran:?}");
    let report: Value = serde_json::from_str(&ran.output).unwrap();
    assert_eq!(report["emulated"], true);
    let figure = |key: &str| report[key].as_f64().unwrap_or_else(|| panic!("no {key} in {report}"));
    for key in [
        "round_trip_median_us",
        "submit_us",
        "dispatches_per_second",
        "warp_instructions_per_second",
        "copy_4_kib_bytes_per_second",
        "fill_64_mib_bytes_per_second",
        "overlap_speedup",
        "allocate_256_bytes_us",
        "allocate_1_mib_us",
        "pin_1_mib_us",
    ] {
        assert!(figure(key) > 0.0, "{key}");
    }
    assert!(figure("round_trip_p99_us") >= figure("round_trip_median_us"));
    for key in ["doorbells_per_job", "interrupts_per_job"] {
        assert!((0.0..=1.0).contains(&figure(key)), "{key}");
    }
    assert!(
        figure("system_calls_per_job").is_finite() && figure("idle_share_of_a_core").is_finite()
    );
}

#[test]
fn the_ways_of_running_code_are_checked() {
    let desk = Desk::new();
    desk.assert_refuses("bench --device radiance://direct?threads=9", &["threads", "0 to 8", "9"]);
    desk.assert_refuses("bench --device radiance://direct?translate=2", &["translate", "0 or 1"]);
    assert_eq!(desk.npu("bench --time-ms 0").status, 2);
    assert_eq!(desk.npu("selftest --device radiance://direct?threads=1&translate=0").status, 0);
}
