//! `npu run` on a file of kernels.

use serde_json::json;
use zerocopy::IntoBytes;

use crate::Desk;

const SOURCE: &str = "#include <muon.h>
static void put(float *place, float value) { *place = value; }
MUON_KERNEL(1) void scale(const float *x, float *y, uint32_t count, float by) {
    uint32_t at = (muon_workgroup_id(1) * 2 + muon_workgroup_id(0)) * 16 + muon_lane_id();
    if (at < count) put(&y[at], x[at] > 0 ? x[at] : by * x[at]);
}
MUON_KERNEL(1) void idle(void) {}";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("k.c", SOURCE);
    desk.npu("cc k.c").succeeded();
    desk
}

fn run(arguments: &str, rest: &str) -> String {
    let arguments = String::from_iter(arguments.split(' ').map(|it| format!(" --arg {it}")));
    format!("run k.elf --kernel scale --grid 2,2{arguments}{rest}")
}

#[test]
fn arguments_are_spelt_as_for_radiance_run_module() {
    let desk = desk();
    desk.write("raw", [1_f32, -2., 3., -4.].as_bytes());
    desk.npu(&run("2x2xf32=[1,-2][3,-4] 2x2xf32 i32=0 f32=0", " --get 0=x.npy")).succeeded();
    assert!(String::from_utf8_lossy(&desk.read("x.npy")).contains("'shape': (2, 2"));
    for x in ["@x.npy", "2x2xf32=@x.npy", "4xf32=@raw", "4xf32=1,-2,3,-4"] {
        for numbers in ["i32=3 f32=-0.5", "3 -0.5"] {
            desk.npu(&run(&format!("{x} 4xf32=9 {numbers}"), " --get 1=y")).succeeded();
            assert_eq!(desk.read("y"), [1_f32, 1., 3., 9.].as_bytes(), "{x}");
        }
    }
    desk.npu(&run("60xf32=-1 64xf32=0 ui32=60 2", " --get 1=y")).succeeded();
    assert_eq!(desk.read("y"), [vec![-2_f32; 60], vec![0.; 4]].concat().as_bytes());
}

#[test]
fn a_wrong_count_or_kind_of_argument_is_an_error() {
    let desk = desk();
    desk.write("raw", [0; 16]);
    for (arguments, parts) in [
        ("4xf32 4xf32 4", &["takes 4 arguments, not 3"][..]),
        ("f32=1 4xf32 4 1", &["argument 0 (`x`)", "must be an array"]),
        ("4xf32 4xf32 1xi32=4 1", &["argument 2 (`count`)", "must be a number"]),
        ("4xf32 4xf32 f32=4 1", &["type f32, but the kernel takes i32"]),
        ("4xf32 4xf32 4 i32=1", &["type i32, but the kernel takes f32"]),
        ("4xf32 4xf32 1.5 1", &["\"1.5\" is not a value of type i32"]),
        ("4xf32 4xf32 i32=4294967296 1", &["not a value of type i32"]),
        ("4xf64 4xf32 4 1", &["type f64, but the kernel takes f32"]),
        ("4xf32=1,2 4xf32 4 1", &["2 values, and its shape has 4"]),
        ("@raw 4xf32 4 1", &["give its shape first"]),
        ("3xf32=@raw 4xf32 4 1", &["16 bytes, and that shape has 12"]),
        ("99999x99999xf32 4xf32 4 1", &["limit of 2 GiB"]),
    ] {
        desk.assert_refuses(&run(arguments, ""), parts);
    }
    desk.assert_refuses(&run("4xf32 4xf32 4 1", " --get 2=y"), &["argument 2 is no array"]);
    desk.assert_refuses(&run("4xf32 4xf32 4 1", " --get 4=y"), &["no argument 4"]);
    desk.assert_refuses("run k.elf --grid 1", &["choose one of scale, idle"]);
    desk.assert_refuses("run k.elf --kernel other --grid 1", &["the file has scale, idle"]);
    desk.assert_refuses("run k.elf --kernel idle --grid 1,1,1,1", &["one to three counts"]);
}

#[test]
fn a_report_has_the_lane_the_line_and_the_callers() {
    let ran = desk().npu(&run("40xf32 37xf32 40 1", " --check --json"));
    let finding = &ran.json()["findings"][0];
    assert_eq!((ran.status, &finding["kind"]), (1, &json!("bounds")));
    let location = ["lane", "function", "source", "callers"].map(|key| &finding["location"][key]);
    assert_eq!(
        json!(location),
        json!([5, "put", "k.c:2", [{ "function": "scale", "source": "k.c:5" }]])
    );
}
