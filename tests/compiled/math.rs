//! `math.h`, against the host's C library.

use npu_tests::*;

use crate::{build, host, launch};

const RESULTS: usize = 59;
/// Units in the last place, for the errors of both libraries together.
const TOLERANCE: f64 = 8.0;

fn inputs(count: usize, exponents: u64) -> String {
    let special = "0.0 -0.0 1 -1 0.5 -2.5 3.5 1e-40 1e-310 88.7 -103.9 709.5 1e22 3e38 1e300 \
                   __builtin_inf() -__builtin_inf() __builtin_nan(\"\")";
    let mut random = Random::new(exponents);
    let random = (0..).map(|index| {
        let range = if index % 4 == 0 { exponents } else { 5 };
        let exponent = random.below(2 * range) as i32 - range as i32;
        format!("{:e}", (random.word() as i64 as f64) * 2_f64.powi(-63) * 2_f64.powi(exponent))
    });
    let all = special.split_whitespace().map(str::to_owned).chain(random).take(count);
    Vec::from_iter(all).join(", ")
}

#[test]
fn each_function_agrees_with_the_hosts_in_float_and_double() {
    let (rig, count) = (Rig::open(), if is_thorough() { 8192 } else { 64 });
    for (flags, exponents, epsilon, least) in [
        ("-DSINGLE", 126, f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        ("", 1022, f64::EPSILON, f64::MIN_POSITIVE),
    ] {
        let flags =
            format!("{flags} -D_GNU_SOURCE -DCOUNT={count} -DRESULTS={RESULTS} -ffp-contract=off");
        let (inputs, program) = (inputs(count, exponents), include_str!("math.c"));
        let source = format!("static const double INPUTS[] = {{{inputs}}};\n{program}");
        let expected = host::numbers(&source, &flags).unwrap();
        for options in ["-O2", "-Oz -fno-builtin"] {
            let executable = rig.load(&build(&source, &format!("{flags} {options}"))).unwrap();
            let results = rig.allocate(8 * RESULTS * count).unwrap();
            launch(&rig, &executable, "math", [count as u32 / 16, 1, 1], &[(&results).into()])
                .unwrap();
            let (bytes, mut worst) = (results.to_vec().unwrap(), [(0.0, None); RESULTS]);
            let found = bytes.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
            let each_input =
                inputs.split(", ").flat_map(|input| [input; RESULTS].into_iter().enumerate());
            for ((found, &bits), (result, input)) in found.zip(&expected).zip(each_input) {
                let wanted = f64::from_bits(bits);
                let unit = 2_f64.powf(wanted.abs().max(least).log2().floor()) * epsilon;
                let is_same = found == wanted || found.is_nan() && wanted.is_nan();
                let error = ((found - wanted).abs() / unit).min(f64::MAX);
                if !is_same && error > worst[result].0 {
                    worst[result] = (error, Some((result, input, found, wanted)));
                }
            }
            worst.sort_by(|a, b| b.0.total_cmp(&a.0));
            println!("{flags} {options}: {:?}", &worst[..2]);
            assert!(worst[0].0 <= TOLERANCE);
        }
    }
}
