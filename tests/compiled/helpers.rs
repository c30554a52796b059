//! The compiler's helper routines against the host, with different inputs in all 16 lanes.

use half::{bf16, f16};
use npu_tests::*;

use crate::{build, launch};

/// A routine's name, its C type, and what it should give for the bits of its arguments.
type Routine = (&'static str, &'static str, fn(u64, u64) -> u64);

fn d(bits: u64) -> f64 {
    f64::from_bits(bits)
}

fn s(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn double(value: f64) -> u64 {
    if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() }
}

fn single(value: f32) -> u64 {
    if value.is_nan() { 0x7fc0_0000 } else { value.to_bits().into() }
}

/// The nearest of a 16-bit format's numbers, by search, since `half` rounds a double twice.
fn nearest(value: f64, infinity: u16, decode: fn(u16) -> f64) -> u64 {
    if value.is_nan() {
        return (infinity | 1 << (infinity.trailing_zeros() - 1)).into();
    }
    let past_the_end = 2.0 * decode(infinity - 1) - decode(infinity - 2);
    let at = |bits| if bits == infinity { past_the_end } else { decode(bits) };
    let below = (0..15).rev().fold(0, |bits, place| {
        let next = bits | 1 << place;
        if next < infinity && at(next) <= value.abs() { next } else { bits }
    });
    let middle = f64::midpoint(at(below), at(below + 1));
    let rounds_up = value.abs() > middle || (value.abs() == middle && below % 2 == 1);
    u64::from(below + u16::from(rounds_up)) | u64::from(value.is_sign_negative()) << 15
}

fn to_f16(value: f64) -> u64 {
    nearest(value, 0x7c00, |bits| f16::from_bits(bits).into())
}

fn to_bf16(value: f64) -> u64 {
    nearest(value, 0x7f80, |bits| bf16::from_bits(bits).into())
}

fn order(a: u64, b: u64, if_unordered: i32) -> u64 {
    (d(a).partial_cmp(&d(b)).map_or(if_unordered, |order| order as i32) as u32).into()
}

fn extreme(a: u64, b: u64, pick: fn(&[f64]) -> Option<&f64>, spreads_nan: bool) -> u64 {
    let numbers: Vec<_> = [d(a), d(b)].into_iter().filter(|value| !value.is_nan()).collect();
    double(*pick(&numbers).filter(|_| !spreads_nan || numbers.len() == 2).unwrap_or(&f64::NAN))
}

/// The cores take a NaN to the largest integer, and Rust takes it to zero.
fn high_nan(value: f64) -> f64 {
    if value.is_nan() { f64::INFINITY } else { value }
}

const BINARY: &[Routine] = &[
    ("__adddf3", "Q(Q, Q)", |a, b| double(d(a) + d(b))),
    ("__subdf3", "Q(Q, Q)", |a, b| double(d(a) - d(b))),
    ("__muldf3", "Q(Q, Q)", |a, b| double(d(a) * d(b))),
    ("__divdf3", "Q(Q, Q)", |a, b| double(d(a) / d(b))),
    ("__eqdf2", "W(Q, Q)", |a, b| order(a, b, 1)),
    ("__nedf2", "W(Q, Q)", |a, b| order(a, b, 1)),
    ("__ltdf2", "W(Q, Q)", |a, b| order(a, b, 1)),
    ("__ledf2", "W(Q, Q)", |a, b| order(a, b, 1)),
    ("__gtdf2", "W(Q, Q)", |a, b| order(a, b, -1)),
    ("__gedf2", "W(Q, Q)", |a, b| order(a, b, -1)),
    ("__unorddf2", "W(Q, Q)", |a, b| (d(a).is_nan() || d(b).is_nan()).into()),
    ("fmin", "Q(Q, Q)", |a, b| {
        extreme(a, b, |pair| pair.iter().min_by(|x, y| x.total_cmp(y)), false)
    }),
    ("fmax", "Q(Q, Q)", |a, b| {
        extreme(a, b, |pair| pair.iter().max_by(|x, y| x.total_cmp(y)), false)
    }),
    ("fminimum", "Q(Q, Q)", |a, b| {
        extreme(a, b, |pair| pair.iter().min_by(|x, y| x.total_cmp(y)), true)
    }),
    ("fmaximum", "Q(Q, Q)", |a, b| {
        extreme(a, b, |pair| pair.iter().max_by(|x, y| x.total_cmp(y)), true)
    }),
    ("__muldi3", "Q(Q, Q)", u64::wrapping_mul),
    ("__udivdi3", "Q(Q, Q)", |a, b| a.checked_div(b).unwrap_or(u64::MAX)),
    ("__umoddi3", "Q(Q, Q)", |a, b| a.checked_rem(b).unwrap_or(a)),
    ("__divdi3", "Q(Q, Q)", |a, b| {
        if b == 0 { u64::MAX } else { (a as i64).wrapping_div(b as i64) as u64 }
    }),
    (
        "__moddi3",
        "Q(Q, Q)",
        |a, b| if b == 0 { a } else { (a as i64).wrapping_rem(b as i64) as u64 },
    ),
];

const REMAINDERS: &[Routine] = &[
    ("fmod", "Q(Q, Q)", |a, b| double(d(a) % d(b))),
    ("fmodf", "W(W, W)", |a, b| single(s(a) % s(b))),
];

const SHIFTS: &[Routine] = &[
    ("__ashldi3", "Q(Q, W)", |a, b| a << b),
    ("__lshrdi3", "Q(Q, W)", |a, b| a >> b),
    ("__ashrdi3", "Q(Q, W)", |a, b| (a as i64 >> b) as u64),
    ("__powidf2", "Q(Q, W)", |a, b| double(d(a).powi(b as i32))),
];

const CONVERSIONS: &[Routine] = &[
    ("__extendsfdf2", "Q(W, W)", |a, _| double(s(a).into())),
    ("__truncdfsf2", "W(Q, W)", |a, _| single(d(a) as f32)),
    ("__truncdfhf2", "W(Q, W)", |a, _| to_f16(d(a))),
    ("__truncdfbf2", "W(Q, W)", |a, _| to_bf16(d(a))),
    ("__truncsfhf2", "W(W, W)", |a, _| to_f16(s(a).into())),
    ("__gnu_f2h_ieee", "W(W, W)", |a, _| to_f16(s(a).into())),
    ("__truncsfbf2", "W(W, W)", |a, _| to_bf16(s(a).into())),
    ("__floatsidf", "Q(W, W)", |a, _| double((a as i32).into())),
    ("__floatunsidf", "Q(W, W)", |a, _| double((a as u32).into())),
    ("__floatdidf", "Q(Q, W)", |a, _| double(a as i64 as f64)),
    ("__floatundidf", "Q(Q, W)", |a, _| double(a as f64)),
    ("__floatdisf", "W(Q, W)", |a, _| single(a as i64 as f32)),
    ("__floatundisf", "W(Q, W)", |a, _| single(a as f32)),
    ("__fixdfsi", "W(Q, W)", |a, _| (high_nan(d(a)) as i32 as u32).into()),
    ("__fixunsdfsi", "W(Q, W)", |a, _| (high_nan(d(a)) as u32).into()),
    ("__fixdfdi", "Q(Q, W)", |a, _| high_nan(d(a)) as i64 as u64),
    ("__fixunsdfdi", "Q(Q, W)", |a, _| high_nan(d(a)) as u64),
    ("__fixsfdi", "Q(W, W)", |a, _| high_nan(s(a).into()) as i64 as u64),
    ("__fixunssfdi", "Q(W, W)", |a, _| high_nan(s(a).into()) as u64),
];

const FUNCTIONS: &[Routine] = &[
    ("sqrt", "Q(Q, W)", |a, _| double(d(a).sqrt())),
    ("floor", "Q(Q, W)", |a, _| double(d(a).floor())),
    ("ceil", "Q(Q, W)", |a, _| double(d(a).ceil())),
    ("trunc", "Q(Q, W)", |a, _| double(d(a).trunc())),
    ("round", "Q(Q, W)", |a, _| double(d(a).round())),
    ("rint", "Q(Q, W)", |a, _| double(d(a).round_ties_even())),
];

const WIDENINGS: &[Routine] = &[
    ("__extendhfsf2", "W(W, W)", |a, _| single(f16::from_bits(a as u16).into())),
    ("__gnu_h2f_ieee", "W(W, W)", |a, _| single(f16::from_bits(a as u16).into())),
    ("__extendhfdf2", "Q(W, W)", |a, _| double(f16::from_bits(a as u16).into())),
    ("__extendbfsf2", "W(W, W)", |a, _| single(bf16::from_bits(a as u16).into())),
];

/// Every exponent at which some format or integer changes its behaviour, with awkward fractions.
fn edges() -> Vec<u64> {
    let exponents = [
        -1023, -1022, -970, -512, -150, -149, -134, -127, -126, -53, -25, -24, -15, -14, -1, 0, 15,
        16, 31, 32, 63, 64, 127, 128, 1023, 1024,
    ];
    let ties = [28, 41, 44]
        .into_iter()
        .flat_map(|place| [1 << place, (1 << place) + 1, 3 << place, (1 << 52) - (1 << place)]);
    let fractions: Vec<u64> = [0, 1, 1 << 51, (1 << 52) - 1].into_iter().chain(ties).collect();
    let positive = exponents.iter().flat_map(|exponent| {
        fractions.iter().map(move |fraction| ((exponent + 1023) as u64) << 52 | fraction)
    });
    positive.flat_map(|bits| [bits, bits | 1 << 63]).collect()
}

/// Runs of ones and of zeroes find more carries and ties than uniform bits do.
fn random(count: usize, seed: u64) -> impl Iterator<Item = u64> {
    let mix = |mut x: u64| {
        x = (x ^ x >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (x ^ x >> 29).wrapping_mul(0x94d0_49bb_1331_11eb) ^ x >> 32
    };
    (1..=count as u64).map(move |index| {
        let (bits, shape) = (mix(index + (seed << 32)), mix(!index - seed));
        let run = u64::MAX >> (shape % 64) << (shape >> 8 & 63);
        [bits, bits | run, bits & !run, bits >> (shape % 64)][(shape >> 16 & 3) as usize]
    })
}

fn check(routines: &[Routine], mut pairs: Vec<(u64, u64)>) {
    let kernel = |(name, signature, _): &Routine| {
        let (result, parameters) = signature.split_at(1);
        format!(
            "{result} call{name}{parameters} __asm__(\"{name}\");
             MUON_KERNEL(1) void test{name}(const Q *in, Q *out) {{
                 W i = muon_workgroup_id(0) * 16 + muon_lane_id();
                 out[i] = call{name}(in[2 * i], in[2 * i + 1]);
             }}\n"
        )
    };
    let source = "typedef uint64_t Q; typedef uint32_t W;\n".to_owned()
        + &routines.iter().map(kernel).collect::<String>();
    let rig = Rig::open();
    let executable = rig.load(&build(&source, "")).unwrap();
    pairs.resize(pairs.len().next_multiple_of(16), (0, 0));
    let input = rig.buffer(
        &pairs.iter().flat_map(|&(a, b)| [a, b]).flat_map(u64::to_le_bytes).collect::<Vec<_>>(),
    );
    let output = rig.allocate(8 * pairs.len()).unwrap();

    for (name, _, expected) in routines {
        let grid = [pairs.len() as u32 / 16, 1, 1];
        launch(
            &rig,
            &executable,
            &format!("test{name}"),
            grid,
            &[(&input).into(), (&output).into()],
        )
        .unwrap();
        for (&(a, b), bytes) in pairs.iter().zip(output.to_vec().unwrap().as_chunks().0) {
            let (got, expected) = (u64::from_le_bytes(*bytes), expected(a, b));
            assert!(got == expected, "{name}({a:#x}, {b:#x}) is {got:#x}, not {expected:#x}");
        }
    }
}

/// `NPU_THOROUGH` makes it a hundred times as many.
fn cases() -> usize {
    if npu_tests::is_thorough() { 400_000 } else { 4000 }
}

#[test]
fn arithmetic_on_64_bits() {
    let (edges, few) = (edges(), [0, 1, 1 << 63, u64::MAX, 0x3ff << 52, 0x7ff << 52, 0xfff << 52]);
    let mut pairs: Vec<_> = edges.iter().chain(&few).flat_map(|&a| few.map(|b| (a, b))).collect();
    let pick = |index: u64| edges[index as usize % edges.len()];
    for (a, b) in random(cases(), 1).zip(random(cases(), 2)) {
        // Sums are only hard where the exponents are close.
        let near = (a & 0xffc << 52) | (b & !(0x7fc << 52));
        pairs.extend([(a, b), (a, near), (pick(a), pick(b))]);
    }
    check(BINARY, pairs);
}

#[test]
fn remainders_are_exact() {
    let special = [0.0, 1.0, 3.0, 6.0, 0.1, 5e-324, 1e-45, 3e38, f64::MAX, f64::INFINITY, f64::NAN];
    let special: Vec<_> = special.iter().flat_map(|x: &f64| [*x, -x].map(f64::to_bits)).collect();
    let mut pairs: Vec<_> =
        special.iter().flat_map(|&a| special.iter().map(move |&b| (a, b))).collect();
    let narrow = |bits| u64::from((d(bits) as f32).to_bits());
    pairs.extend(pairs.clone().into_iter().map(|(a, b)| (narrow(a), narrow(b))));
    // A case takes a step for each unit by which the exponents differ, so there are fewer of them.
    pairs.extend(random(cases() / 4, 5).zip(random(cases() / 4, 6)));
    check(REMAINDERS, pairs);
}

#[test]
fn shifts_and_powers() {
    check(SHIFTS, random(1024, 3).zip((0..64).cycle()).collect());
}

#[test]
fn conversions_and_exact_functions() {
    let doubles: Vec<_> = edges().into_iter().chain(random(cases(), 4)).collect();
    // The same fractions, at exponents that the narrow formats have.
    let modest = doubles.iter().map(|bits| bits & !(0x7ff << 52) | (990 + bits % 101) << 52);
    let doubles: Vec<_> = modest.chain(doubles.iter().copied()).collect();
    let halves = (-9..9).map(|count| (f64::from(count) / 2.0).to_bits());
    check(FUNCTIONS, halves.chain(doubles.iter().copied()).map(|a| (a, 0)).collect());
    let singles = doubles.iter().map(|&bits| (d(bits) as f32).to_bits().into());
    check(CONVERSIONS, singles.chain(doubles.iter().copied()).map(|a| (a, 0)).collect());
}

#[test]
fn every_16_bit_number_widens() {
    // The upper half of the register is unspecified.
    check(WIDENINGS, (0..=0xffff).map(|bits| (bits | bits << 17, 0)).collect());
}

#[test]
fn memory_routines_work_at_every_alignment_and_overlap() {
    let source = "MUON_KERNEL(1) void test(uint8_t (*all)[3][48], int *results) {
        uint32_t lane = muon_lane_id(), size = muon_workgroup_id(0), from = muon_workgroup_id(1);
        uint32_t i = (size * 16 + from) * 16 + lane;
        uint8_t (*row)[48] = all[i];
        int wrong = memmove(row[0] + lane, row[0] + from, size) != row[0] + lane;
        wrong += memcpy(row[1] + lane, row[2] + from, size) != row[1] + lane;
        wrong += memset(row[2] + lane, 0x100 + from, size) != row[2] + lane;
        row[2][47] = 0;
        int order = memcmp(row[0], row[1], size);
        results[i] = wrong * 1000 + strlen((char *)row[2]) * 10 + (order > 0) - (order < 0);
    }";
    let (rig, count) = (Rig::open(), 20 * 16 * 16);
    let executable = rig.load(&build(source, "-fno-builtin")).unwrap();
    let mut expected = noise(count * 144, 1);
    let (memory, results) = (rig.buffer(&expected), rig.allocate(4 * count).unwrap());
    launch(&rig, &executable, "test", [20, 16, 1], &[(&memory).into(), (&results).into()]).unwrap();

    for (index, (rows, result)) in expected.chunks_mut(144).zip(words(&results)).enumerate() {
        let (size, from, lane) = (index / 256, index / 16 % 16, index % 16);
        rows.copy_within(from..from + size, lane);
        rows.copy_within(96 + from..96 + from + size, 48 + lane);
        rows[96 + lane..][..size].fill(from as u8);
        rows[143] = 0;
        let length = rows[96..].iter().position(|&byte| byte == 0).unwrap() as i32;
        assert_eq!(result as i32, length * 10 + rows[..size].cmp(&rows[48..][..size]) as i32);
    }
    assert!(memory.to_vec().unwrap() == expected);
}
