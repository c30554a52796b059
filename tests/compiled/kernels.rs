//! Grids, and what `muon.h` offers.

use half::bf16;
use libnpu::{Argument, Command, Dispatch, ErrorKind, Grid, Slot};
use npu_tests::*;

use crate::{build, launch, word_buffer};

const COUNT_VISITS: &str = "MUON_KERNEL(WARPS) void visit(uint32_t *visits) {
    uint32_t at = 0;
    for (int d = 2; d >= 0; d--)
        at = at * muon_workgroup_count(d) + muon_workgroup_id(d);
    visits[(at * muon_warp_count() + muon_warp_id()) * MUON_LANES + muon_lane_id()]++;
}";

#[test]
fn every_lane_of_every_workgroup_runs_once() {
    let rig = Rig::open();
    for warps in [1, 3, 8] {
        let executable = rig.load(&build(COUNT_VISITS, &format!("-DWARPS={warps}"))).unwrap();
        for grid in [[1, 1, 1], [2, 1, 1], [17, 1, 1], [1, 1, 5], [7, 3, 4], [0, 9, 9], [9, 9, 0]] {
            let lanes = (grid.iter().product::<u32>() * warps * 16) as usize;
            let (visits, counts) =
                (rig.allocate(4 * (lanes + 512)).unwrap(), word_buffer(&rig, &grid));
            for grid in [grid.into(), Grid::indirect(&counts)] {
                launch(&rig, &executable, "visit", grid, &[(&visits).into()]).unwrap();
            }
            assert_eq!(words(&visits), [vec![2; lanes], vec![0; 512]].concat(), "{warps} {grid:?}");
        }
    }
}

#[test]
fn a_recorded_dispatch_takes_its_grid_and_bindings_from_each_call() {
    let rig = Rig::open();
    let kernel = rig.load(&build(COUNT_VISITS, "-DWARPS=1")).unwrap().kernel_at(0).unwrap();
    let mut recorder = rig.recorder();
    let arguments = [Slot::new(1, 0, 64).into()];
    let dispatch =
        Dispatch::kernel(&kernel, Grid::indirect(Slot::new(0, 4, 12))).arguments(&arguments);
    recorder.push(Command::dispatch(dispatch)).unwrap();
    let commands = recorder.finish().unwrap();
    drop(kernel);
    for count in [1, 3] {
        let (grid, visits) = (word_buffer(&rig, &[99, count, 1, 1]), rig.allocate(1024).unwrap());
        rig.run(&[Command::call(&commands, &[&grid, &visits])]).unwrap();
        assert_eq!(words(&visits).iter().sum::<u32>(), 16 * count);
    }
}

#[test]
fn a_grid_past_the_limits_is_refused_or_faults() {
    let rig = Rig::open();
    let executable = rig.load(&build("MUON_KERNEL(1) void idle(void) {}", "")).unwrap();
    for (grid, limit) in [
        ([1 << 16, 1 << 15, 1], "2147483647"),
        ([u32::MAX; 3], "2147483647"),
        ([1, 1, 1 << 16], "65535"),
    ] {
        assert_refused(launch(&rig, &executable, "idle", grid, &[]), ErrorKind::Exhausted, limit);
        let counts = word_buffer(&rig, &grid);
        let outcome = launch(&rig, &executable, "idle", Grid::indirect(&counts), &[]);
        assert_refused(outcome, ErrorKind::Fault, "muon_grid_is_too_large");
        rig.restart().unwrap();
    }
    let buffer = rig.allocate(16).unwrap();
    for range in [0..11, 2..14] {
        let outcome =
            launch(&rig, &executable, "idle", Grid::indirect(&buffer.slice(range).unwrap()), &[]);
        assert_refused(outcome, ErrorKind::InvalidArgument, "12 bytes at a multiple of 4");
    }
}

#[test]
fn lanes_diverge_and_meet_again() {
    let source = "__attribute__((noinline)) uint32_t steps(uint32_t n) {
        uint32_t count = 0;
        MUON_WHILE (n != 1) {
            MUON_IF (n & 1)
                n = 3 * n + 1;
            else
                n /= 2;
            count++;
        }
        return count;
    }
    MUON_KERNEL(1) void test(uint32_t (*out)[5]) {
        uint32_t n = muon_workgroup_id(0) * 16 + muon_lane_id(), kind = 1, total = 0, left = n % 4;
        MUON_IF (n % 3 == 0) {
            MUON_IF (n % 5 == 0) kind = 15; else kind = steps(n + 1);
        } else MUON_IF (n % 5 == 0) {
            kind = 5;
        }
        MUON_WHILE (left--) {
            uint32_t inner = n % 7;
            MUON_WHILE (inner) total += inner--;
        }
        out[n][0] = kind, out[n][1] = total, out[n][2] = steps(n + 1);
        out[n][3] = muon_select(n & 1, n * 0.5f, 3.0f) * 2, out[n][4] = muon_active_lanes();
    }";
    let steps = |n: u32| {
        std::iter::successors(Some(n), |n| Some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 }))
            .position(|n| n == 1)
    };
    let expected = (0..64).flat_map(|n| {
        let steps = steps(n + 1).unwrap() as u32;
        let kind = [[15, steps], [5, 1]][usize::from(n % 3 != 0)][usize::from(n % 5 != 0)];
        [kind, n % 4 * (0..=n % 7).sum::<u32>(), steps, if n % 2 == 1 { n } else { 6 }, 0xffff]
    });
    let rig = Rig::open();
    for level in ["-O0", "-O1", "-O2", "-O3", "-Oz"] {
        let (executable, out) =
            (rig.load(&build(source, level)).unwrap(), rig.allocate(64 * 20).unwrap());
        launch(&rig, &executable, "test", [4, 1, 1], &[(&out).into()]).unwrap();
        assert_eq!(words(&out), expected.clone().collect::<Vec<_>>(), "{level}");
    }
}

#[test]
fn a_choice_between_integers_needs_no_branch() {
    let source = "MUON_SHARED int first[2];
    __attribute__((noinline)) void put(int *place, int value) { if (place) muon_shared_store(place, value); }
    MUON_KERNEL(1) void test(uint32_t (*out)[6], uint64_t *wide) {
        uint32_t l = muon_lane_id();
        put(first, 1), put(first + 1, 9);
        out[l][0] = (l % 12 + 5) % 12, out[l][1] = 10 + (l > 7) * 37, out[l][2] = l < 5 ? l : 5;
        out[l][3] = *wide >> 4 * l, out[l][4] = *wide >> 4 * l > 0x123456789ull;
        out[l][5] = muon_select(l < 2, 0, muon_select(l > 9, muon_shared_load(&first[muon_shared_load(first)]), l));
    }";
    let (rig, wide) = (Rig::open(), 0x0123_4567_89ab_cdef_u64);
    let expected = (0..16).flat_map(|l: u32| {
        let (shifted, clamped) = (wide >> (4 * l), if l < 2 { 0 } else { l.min(9) });
        [
            (l + 5) % 12,
            if l > 7 { 47 } else { 10 },
            l.min(5),
            shifted as u32,
            (shifted > 0x1_2345_6789).into(),
            clamped,
        ]
    });
    let (executable, out) = (rig.load(&build(source, "")).unwrap(), rig.allocate(16 * 24).unwrap());
    launch(
        &rig,
        &executable,
        "test",
        [1, 1, 1],
        &[(&out).into(), (&rig.buffer(&wide.to_le_bytes())).into()],
    )
    .unwrap();
    assert_eq!(words(&out), expected.collect::<Vec<_>>());
    assert!(executable.kernel("test").unwrap().registers() <= 31);
}

#[test]
fn a_prologue_that_the_compiler_has_outlined_counts_towards_the_stack() {
    let link = |n: u32| {
        format!(
            "__attribute__((noinline)) int f{n}(int a, int b, int c, int d) {{ return f{}(b, c, d, a) * a + b * {n} + c * d; }}",
            n + 1
        )
    };
    let chain: String = (0..8).rev().map(link).collect();
    let source = format!(
        "__attribute__((noinline)) int f8(int a, int b, int c, int d) {{ return a * b + c * d; }} {chain}
         MUON_SCALAR_KERNEL(1) void test(int *n) {{ *n = f0(n[0], n[1], n[2], n[3]); }}"
    );
    let [outlined, plain] = ["-Oz", "-Oz -mno-outline"]
        .map(|flags| muon::Image::parse(&build(&source, flags)).unwrap());
    assert!(outlined.symbols.all().iter().any(|symbol| symbol.name.starts_with("OUTLINED")));
    let [outlined, plain] =
        [outlined, plain].map(|image| image.note.unwrap().exports[0].stack_bytes);
    assert!(outlined >= plain, "{outlined} < {plain}");
}

#[test]
fn each_workgroup_has_its_own_shared_memory_and_barrier() {
    let source = "MUON_SHARED int16_t halves[32];
    MUON_KERNEL(2) void reverse(int32_t *values) {
        MUON_SHARED int8_t bytes[32];
        MUON_SHARED float floats[32];
        uint32_t me = muon_warp_id() * 16 + muon_lane_id(), other = 31 - me;
        int32_t *value = &values[muon_workgroup_id(0) * 32 + me];
        muon_shared_store(&bytes[me], -*value % 100);
        muon_shared_store(&halves[me], -*value);
        muon_shared_store(&floats[me], *value);
        muon_barrier();
        *value = muon_shared_load(&bytes[other]) + muon_shared_load(&halves[other]) + muon_shared_load(&floats[other]) * 3;
    }
    MUON_SCALAR_KERNEL(1) void small(int32_t *value) {
        muon_shared_store(&halves[31], 77);
        *value = muon_shared_load(&halves[31]);
    }";
    let rig = Rig::open();
    let executable = rig.load(&build(source, "")).unwrap();
    let values = word_buffer(&rig, &(0..3200).collect::<Vec<_>>());
    launch(&rig, &executable, "reverse", [100, 1, 1], &[(&values).into()]).unwrap();
    let expected = (0..3200).map(|at| at ^ 31).map(|value| 2 * value - value % 100);
    assert_eq!(words(&values), expected.collect::<Vec<_>>());
    launch(&rig, &executable, "small", [1, 1, 1], &[(&values).into()]).unwrap();
    assert_eq!(words(&values)[0], 77);
}

#[test]
fn bfloat16_runs_in_the_cores_own_instructions() {
    let source = "MUON_SCALAR_KERNEL(1) void test(float *out, float x, float y) {
        muon_bf16 a = muon_bf16_from_float(x), b = muon_bf16_from_float(y);
        muon_bf16 all[] = {a, muon_bf16_add(a, b), muon_bf16_sub(a, b), muon_bf16_mul(a, b),
                           muon_bf16_div(a, b), muon_bf16_fma(a, b, a), muon_bf16_exp(a)};
        for (int i = 0; i < 7; i++)
            out[i] = muon_bf16_to_float(all[i]);
    }";
    let rig = Rig::open();
    let (executable, out) = (rig.load(&build(source, "")).unwrap(), rig.allocate(28).unwrap());
    launch(
        &rig,
        &executable,
        "test",
        [1, 1, 1],
        &[(&out).into(), (-1.2345_f32).into(), 7.1_f32.into()],
    )
    .unwrap();
    let round = |value: f32| bf16::from_f32(value).to_f32();
    let (a, b) = (round(-1.2345), round(7.1));
    assert_eq!(
        words(&out),
        [a, a + b, a - b, a * b, a / b, a * b + a, a.exp()].map(|value| round(value).to_bits())
    );
}

#[test]
fn a_float_rounds_to_bfloat16_in_every_lane() {
    let source = "MUON_KERNEL(1) void test(uint32_t *words) {
        words += muon_lane_id();
        *words = muon_bf16_from_float(*(float *)words).bits;
    }";
    let cases = [
        (0x3f80_8000, 0x3f80),
        (0x3f81_8000, 0x3f82),
        (0x3f80_8001, 0x3f81),
        (0x7f7f_ffff, 0x7f80),
        (0xff80_0000, 0xff80),
        (0x7f80_0001, 0x7fc0),
        (0xffff_ffff, 0x7fc0),
        (0x8000_8001, 0x8001),
    ];
    let (floats, expected): (Vec<u32>, Vec<u32>) = cases.repeat(2).into_iter().unzip();
    let rig = Rig::open();
    let (executable, buffer) = (rig.load(&build(source, "")).unwrap(), word_buffer(&rig, &floats));
    launch(&rig, &executable, "test", [1, 1, 1], &[(&buffer).into()]).unwrap();
    assert_eq!(words(&buffer), expected);
}

#[test]
fn the_most_parameters_arrive_in_order() {
    let parameters = (0..64).map(|n| format!("int *p{n}, int c{n}")).collect::<Vec<_>>().join(", ");
    let body: String = (0..64).map(|n| format!("*p{n} = c{n};")).collect();
    let rig = Rig::open();
    let executable = rig
        .load(&build(&format!("MUON_KERNEL(1) void many({parameters}) {{ {body} }}"), ""))
        .unwrap();
    let out = rig.allocate(256).unwrap();
    let places: Vec<_> = (0..64).map(|n| out.slice(4 * n..4 * n + 4).unwrap()).collect();
    let arguments =
        places.iter().zip(100_u32..).flat_map(|(place, value)| [place.into(), value.into()]);
    launch(&rig, &executable, "many", [1, 1, 1], &arguments.collect::<Vec<Argument>>()).unwrap();
    assert_eq!(words(&out), (100..164).collect::<Vec<_>>());
}

#[test]
fn no_lanes_stack_reaches_into_the_next() {
    // Every lane holds its frames while the others fill theirs.
    let source = "#define FRAME(name, words, attribute, inner) \
        __attribute__((noinline)) int name(int n) { \
            attribute volatile uint32_t frame[words]; \
            uint32_t me = muon_warp_id() * 16 + muon_lane_id() + 1, wrong = 0; \
            for (int i = 0; i < (words); i++) frame[i] = me; \
            wrong = inner; \
            for (int i = 0; i < (words); i++) wrong |= frame[i] ^ me; \
            return wrong; }
    FRAME(leaf, 3000, , (muon_barrier(), n * 0))
    FRAME(aligned, 10, _Alignas(4096), leaf(n))
    int (*volatile pointer)(int) = aligned;
    FRAME(indirect, 700, , pointer(n))
    FRAME(recursive, 100, , n ? recursive(n - 1) : leaf(n))
    FRAME(variable, n, , leaf(n))
    #define KERNEL(name, call) MUON_KERNEL(2) void name(int *wrong) { wrong[muon_warp_id() * 16 + muon_lane_id()] = call; }
    KERNEL(bounded, indirect(1)) KERNEL(recursion, recursive(30)) KERNEL(allocation, variable(3000))";
    let rig = Rig::open();
    for level in ["-O0", "-O2"] {
        let executable = rig.load(&build(source, level)).unwrap();
        for kernel in executable.kernels() {
            let wrong = word_buffer(&rig, &[1; 32]);
            launch(&rig, &executable, kernel.name(), [1, 1, 1], &[(&wrong).into()]).unwrap();
            assert_eq!(words(&wrong), [0; 32], "{level} {kernel:?}");
        }
        let bounded = executable.kernel("bounded").unwrap().stack_bytes();
        assert!((14_840..34_000).contains(&bounded), "{level}: {bounded}");
    }
}
