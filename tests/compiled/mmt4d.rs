//! The micro-kernel that the linker supplies for IREE's matrix products.

use half::{bf16, f16};
use libnpu::{Command, Counters, Dispatch, ErrorKind};
use npu_tests::*;

use crate::{build, launch, word_buffer};

/// Each workgroup takes one row of tiles. The first element of each operand is not its own.
const CALLER: &str = "
    int iree_uk_mmt4d(const void *, uint32_t, uint32_t, const void *, uint32_t, uint32_t, void *,
        uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t);
    MUON_SCALAR_KERNEL(1) void multiply(const void *lhs, const void *rhs, void *out, const uint32_t *s) {
        uint32_t across = s[0], steps = s[1], rows = s[2], columns = s[3], depth = s[4];
        uint32_t lhs_stride = steps * rows * depth, out_stride = across * rows * columns;
        iree_uk_mmt4d(lhs, 2 + 2 * muon_workgroup_id(0) * lhs_stride, lhs_stride, rhs, 2, steps * columns * depth,
            out, 2 + 2 * muon_workgroup_id(0) * out_stride, out_stride, 2, across, steps, rows, columns, depth, s[5]);
    }";
const ACCUMULATES: u32 = 0x100;
const ROUNDS_ONCE: u32 = 0x400;
const GROUPS: usize = 19;
const ACROSS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Element {
    U4,
    S4,
    S8,
    S16,
    S32,
    F16,
    Bf16,
    F32,
}
use Element::*;

/// In the order of IREE's numbers for them, from 1.
const TYPES: [[Element; 3]; 10] = [
    [F32, F32, F32],
    [S8, S8, S32],
    [F16, F16, F32],
    [F16, F16, F16],
    [Bf16, Bf16, F32],
    [Bf16, Bf16, Bf16],
    [S16, S16, S32],
    [S16, U4, S32],
    [S16, S8, S32],
    [S8, S4, S32],
];

/// Small whole numbers, whose sums are exact in any order.
fn numbers(count: usize, element: Element, random: &mut Random) -> Vec<i32> {
    (0..count + 2).map(|_| random.below(16) as i32 - if element == U4 { 0 } else { 8 }).collect()
}

fn encode(numbers: &[i32], element: Element) -> Vec<u8> {
    let one = |&number: &i32| match element {
        F32 => (number as f32).to_le_bytes().to_vec(),
        F16 => f16::from_f32(number as f32).to_le_bytes().to_vec(),
        Bf16 => bf16::from_f32(number as f32).to_le_bytes().to_vec(),
        S32 => number.to_le_bytes().to_vec(),
        S16 => number.to_le_bytes()[..2].to_vec(),
        S8 | S4 | U4 => vec![number as u8],
    };
    let bytes: Vec<u8> = numbers.iter().flat_map(one).collect();
    match element {
        S4 | U4 => bytes.chunks(2).map(|pair| pair[0] & 15 | pair[1] << 4).collect(),
        _ => bytes,
    }
}

#[test]
fn every_type_and_tile_gives_the_product() {
    let (rig, mut random) = (Rig::open(), Random::new(4));
    let executable = rig.load(&build(CALLER, "")).unwrap();
    let shapes = [
        [5, 8, 8, 4],
        [1, 4, 8, 4],
        [3, 2, 8, 4],
        [2, 1, 8, 4],
        [0, 8, 8, 4],
        [2, 3, 8, 4],
        [3, 2, 3, 2],
    ];
    for (types, code) in TYPES.into_iter().zip(1..) {
        for ([steps, rows, columns, depth], accumulates) in
            shapes.into_iter().flat_map(|shape| [(shape, true), (shape, false)])
        {
            // The slow route needs no more than one workgroup to show its faults.
            let groups = if matches!(code, 1 | 2 | 5 | 7) { GROUPS } else { 1 };
            let lhs = numbers(2 * groups * steps * rows * depth, types[0], &mut random);
            let rhs = numbers(ACROSS * steps * columns * depth, types[1], &mut random);
            let elements = 2 * groups * ACROSS * rows * columns;
            let mut out = numbers(elements + 16, types[2], &mut random);
            let buffers = [(&lhs, 0), (&rhs, 1), (&out, 2)]
                .map(|(numbers, index)| rig.buffer(&encode(numbers, types[index])));

            for (index, sum) in out[2..][..elements].iter_mut().enumerate() {
                let (tile, row, column) =
                    (index / (rows * columns), index / columns % rows, index % columns);
                let product = |term: usize| {
                    let (step, k) = (term / depth, term % depth);
                    lhs[2 + ((tile / ACROSS * steps + step) * rows + row) * depth + k]
                        * rhs[2 + ((tile % ACROSS * steps + step) * columns + column) * depth + k]
                };
                *sum = *sum * i32::from(accumulates) + (0..steps * depth).map(product).sum::<i32>();
            }
            let flags = code | ROUNDS_ONCE | if accumulates { ACCUMULATES } else { 0 };
            let shape =
                [ACROSS, steps, rows, columns, depth, flags as usize].map(|word| word as u32);
            let shape = word_buffer(&rig, &shape);
            let arguments = [&buffers[0], &buffers[1], &buffers[2], &shape].map(Into::into);
            launch(&rig, &executable, "multiply", [groups as u32, 1, 1], &arguments).unwrap();
            assert!(
                buffers[2].to_vec().unwrap() == encode(&out, types[2]),
                "{types:?}, {steps} steps of {rows}x{columns}x{depth}, flags {flags:#x}"
            );
        }
    }
}

#[test]
fn the_usual_tile_keeps_all_lanes_busy_and_an_unknown_type_faults() {
    let rig = Rig::open();
    let executable = rig.load(&build(CALLER, "")).unwrap();
    let (memory, counters) =
        (rig.allocate(1 << 20).unwrap(), rig.allocate(Counters::SIZE).unwrap());
    let (kernel, shape) =
        (executable.kernel("multiply").unwrap(), word_buffer(&rig, &[1, 500, 8, 8, 4, 1]));
    let arguments = [&memory, &memory, &memory, &shape].map(Into::into);
    let commands = [
        Command::dispatch(Dispatch::kernel(&kernel, [1, 1, 1]).arguments(&arguments)),
        Command::sample(&counters),
    ];
    rig.run(&commands).unwrap();
    let counters = Counters::read(&counters).unwrap();
    let (warp, lane) =
        (counters.warp_instructions().unwrap(), counters.lane_instructions().unwrap());
    let products = 2 * 500 * 8 * 8 * 4;
    assert!(lane > 15 * warp && products > 8 * warp, "{warp} and {lane} instructions");

    shape.write(20, &[11]).unwrap();
    assert_refused(rig.run(&commands), ErrorKind::Fault, "muon_mmt4d_type_is_unknown");
}
