//! Random programs give each lane what they give one thread of the host.

mod csmith;
mod flow;

use compile::cc::LinkOptions;
use libnpu::Device;
use npu_tests::*;

use crate::{host, launch, try_build_with};

const LEVELS: [&str; 6] = ["-O0", "-O1", "-O2", "-O3", "-Os", "-Oz"];
const CODE_MODELS: [&str; 5] =
    ["", "", "-fPIC", "-mrelax -mcmodel=medany", "-fno-function-sections"];

/// The program of one seed runs alone with `NPU_SEED`, and is left in the current folder.
fn compare(generate: fn(u64) -> String, flags: &str) {
    let only = std::env::var("NPU_SEED").ok().map(|seed| seed.parse().unwrap());
    let wanted = if only.is_some() {
        1
    } else if is_thorough() {
        500
    } else {
        6
    };
    // The checker finds a branch that was wrongly taken for uniform.
    let rigs = [Rig::open(), Rig::on(Device::open("radiance://direct?check=1").unwrap())];
    let (mut compared, mut distinct, mut failures) = (0, 0, Vec::new());
    for seed in only.unwrap_or(0_u64).. {
        let common = Random::new(seed).word() as u32;
        let source =
            format!("#define COMMON {common}u\n{}{}", include_str!("frame.h"), generate(seed));
        if only.is_some() {
            std::fs::write("random.c", &source).unwrap();
        }
        // Some of csmith's programs never end.
        let Some(expected) = host::numbers(&source, flags) else { continue };
        let level = LEVELS[seed as usize % LEVELS.len()];
        let flags =
            format!("{flags} -w -ffp-contract=off {level} {}", CODE_MODELS[seed as usize % 5]);
        let run = |rig: &Rig, file: &[u8]| {
            let results = rig.allocate(64)?;
            let outcome =
                launch(rig, &rig.load(file)?, "entry", [1; 3], &[(&results).into(), common.into()]);
            rig.restart()
                .and(outcome)
                .map(|()| Vec::from_iter(words(&results).into_iter().map(u64::from)))
        };
        let file =
            try_build_with(&[&source], "c", &flags, LinkOptions { stack_reserve: 128 << 10 });
        for rig in &rigs {
            match file.clone().and_then(|file| run(rig, &file).map_err(|error| error.to_string())) {
                Ok(found) if found == expected => {}
                other => failures.push(format!("seed {seed}, {flags}: {other:x?}")),
            }
        }
        compared += 1;
        distinct += usize::from(expected.iter().any(|&result| result != expected[0]));
        if compared == wanted {
            break;
        }
    }
    println!("{compared} programs, of which {distinct} give their lanes different results");
    assert!(failures.is_empty() && 2 * distinct > compared, "{distinct}\n{}", failures.join("\n"));
}

#[test]
fn programs_from_csmith() {
    compare(csmith::generate, "-I/usr/include/csmith");
}

#[test]
fn irreducible_flow_calls_and_recursion() {
    compare(flow::generate, "");
}
