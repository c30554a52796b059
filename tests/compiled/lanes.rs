//! Plain C on which the lanes of a warp disagree, in shapes that `random` does not make.

use libnpu::Argument;
use npu_tests::*;

use crate::{launch, try_build_with};

/// Each thread of two workgroups of two warps must set `result` to what `expected` gives for it.
#[track_caller]
fn check_in(language: &str, definitions: &str, body: &str, expected: impl Fn(u32) -> u32) {
    let source = format!(
        "{definitions}
        MUON_KERNEL(2) void test(uint32_t *results, uint32_t three) {{
            uint32_t me = muon_warp_id() * 16 + muon_lane_id(), group = muon_workgroup_id(0), result = 0;
            (void)three;
            {body}
            results[32 * group + me] = result;
        }}"
    );
    let rig = Rig::on(libnpu::Device::open("radiance://direct?check=1").unwrap());
    for level in ["-O0", "-O2", "-Oz"] {
        let file = try_build_with(&[&source], language, level, Default::default()).unwrap();
        let (executable, results) = (rig.load(&file).unwrap(), rig.allocate(256).unwrap());
        let arguments: [Argument; 2] = [(&results).into(), 3_u32.into()];
        launch(&rig, &executable, "test", [2, 1, 1], &arguments)
            .unwrap_or_else(|it| panic!("{level}: {it}"));
        assert_eq!(words(&results), Vec::from_iter((0..64).map(&expected)), "{level}");
        assert!(executable.kernel("test").unwrap().registers() <= 31);
    }
}

#[track_caller]
fn check(definitions: &str, body: &str, expected: impl Fn(u32) -> u32) {
    check_in("c", definitions, body, expected);
}

#[test]
fn a_choice_between_floats() {
    let body = "float x = (float)me - 9; result = 100 + 10 * (x > 0 ? x : 0.5f * x);";
    check("", body, |it| if it % 32 > 9 { 10 + 10 * (it % 32) } else { 55 + 5 * (it % 32) });
}

#[test]
fn nesting_has_no_limit() {
    let body: String = (0..40).map(|depth| format!("if (*seen > {depth}) {{ result++;")).collect();
    let body = format!(
        "volatile uint32_t own = me + group, *seen = &own; {body}{}",
        "result++; }".repeat(40)
    );
    check("", &body, |it| 2 * (it % 32 + it / 32));
}

#[test]
fn a_variadic_function_and_a_frame_of_each_lanes_own_size() {
    let sum = "#include <stdarg.h>
        __attribute__((noinline)) int sum(int count, ...) {
            va_list list; va_start(list, count);
            int total = 0;
            while (count--) total += va_arg(list, int);
            va_end(list);
            return total;
        }";
    let body = "volatile int own[me + 1]; own[me] = sum(me % 11, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10); result = own[me];";
    check(sum, body, |it| (1..=it % 32 % 11).sum());
}

#[test]
fn lanes_meet_at_a_barrier_whatever_came_before() {
    // The two loops can share their first block, and the barrier is in a function that may skip it.
    let meet = "MUON_SHARED uint32_t passed[32];
        __attribute__((noinline)) uint32_t swap(uint32_t me, uint32_t value, bool wanted) {
            if (!wanted) return value;
            passed[me] = value; muon_barrier(); value = passed[31 - me]; muon_barrier();
            return value;
        }";
    let body = "uint32_t left = me % 5, round = 0;
        do {
            do result += swap(me, 1, false); while (left--);
            left = 0;
            result = swap(me, result, true);
            if (me % 2) continue;
            muon_fence();
        } while (++round < three);";
    check(meet, body, |it| (31 - it % 32) % 5 + 3);
}

#[test]
fn some_lanes_may_call_a_function_whose_barrier_it_skips() {
    let definitions = "__attribute__((noinline)) void wait(void) { muon_barrier(); }
        __attribute__((noinline)) uint32_t step(bool waits) { if (waits) muon_barrier(); return 1; }";
    for barrier in ["muon_barrier()", "wait()"] {
        let body = format!(
            "for (uint32_t round = 0; round < three; round++) {{ {barrier}; if (me < 3) result += step(!three); }}"
        );
        check(definitions, &body, |it| if it % 32 < 3 { 3 } else { 0 });
    }
}

#[test]
fn a_static_function_takes_shared_pointers_among_many_arguments() {
    let names = Vec::from_iter((0..14).map(|index| format!("p{index}")));
    let definitions = format!(
        "MUON_SHARED uint32_t tiles[2][32];
        __attribute__((noinline)) static uint32_t total(uint32_t *{}) {{ return *{}; }}",
        names.join(", uint32_t *"),
        names.join(" + *")
    );
    for count in [9, 12, 14] {
        let call = |tile| {
            let pointer = |index| {
                if index == count - 1 {
                    format!("&tiles[{tile}][me]")
                } else {
                    format!("&own[{tile}]")
                }
            };
            format!("total({})", Vec::from_iter((0..14).map(pointer)).join(", "))
        };
        let body = format!(
            "uint32_t own[] = {{three, 1}}; tiles[0][me] = me, tiles[1][me] = 100; result = {} + {};",
            call(0),
            call(1)
        );
        check(&definitions, &body, |it| it % 32 + 100 + 13 * 4);
    }
}

#[test]
fn shared_memory_is_like_any_other() {
    let definitions = "struct pair { double wide; uint8_t narrow[3]; };
        MUON_SHARED struct pair pairs[32];
        MUON_SHARED uint32_t once;
        __attribute__((noinline)) void bump(struct pair *pair) { pair->narrow[2]++, pair->wide *= 2; }";
    let body = "struct pair own = {me + group, {0, 0, 6}};
        bump(&own);
        memcpy(&pairs[me], &own, sizeof own);
        bump(me % 2 ? &own : &pairs[me]);
        if (me == 7) once = 1000;
        muon_barrier();
        own = pairs[31 - me];
        result = own.wide + 100 * own.narrow[2] + once;";
    let expected = |it: u32| (31 - it % 32 + it / 32) * (2 + it % 2 * 2) + 1700 + it % 2 * 100;
    check(definitions, body, expected);
}

#[test]
fn a_table_of_shared_arrays_means_each_workgroups_own() {
    let definitions = "MUON_SHARED uint32_t even[32]; MUON_SHARED uint32_t odd[32];
        uint32_t *halves[] = {even, odd};";
    let body = "even[me] = group + 1;
        for (uint32_t round = 0; round < three; round++) {
            muon_barrier();
            halves[1 - round % 2][me] = halves[round % 2][31 - me] * 3;
        }
        result = odd[me] + (halves[1] == odd);";
    check(definitions, body, |it| 27 * (it / 32 + 1) + 1);
}

#[test]
fn cpp_has_templates_lambdas_and_virtual_functions() {
    let definitions = "#include <cassert>
        #include <cmath>
        #include <cstdint>
        #include <cstring>
        #include <new>
        namespace shapes {
        struct Shape { virtual ~Shape() = default; virtual float area() const = 0; };
        struct Square : Shape { float side; Square(float side) : side(side) {} float area() const override { return std::pow(side, 2); } };
        struct Point : Shape { std::uint32_t &ended; Point(std::uint32_t &ended) : ended(ended) {} ~Point() { ended += 1000; } float area() const override { return std::exp(0.0f); } };
        }
        template <int N, class F> uint32_t mirrored(uint32_t me, F make) {
            MUON_SHARED uint32_t passed[N];
            passed[me] = make();
            muon_barrier();
            return passed[N - 1 - me];
        }";
    let body = "using namespace shapes;
        alignas(8) char room[16];
        Shape *shape = me % 2 ? static_cast<Shape *>(new (room) Square(me)) : new (room) Point(result);
        assert(!std::isnan(shape->area()));
        result = mirrored<32>(me, [&] { return muon_select(me < 99, std::lround(shape->area()), 0); });
        shape->~Shape();";
    check_in(
        "cpp",
        definitions,
        body,
        |it| if it % 2 == 1 { 1 } else { (31 - it % 32).pow(2) + 1000 },
    );
}

#[test]
fn a_cpp_program_constructs_and_destroys_its_variables() {
    let source = "volatile int log;
        struct Step { int digit; Step(int digit) : digit(digit) { log = 10 * log + digit; } ~Step() { log = 10 * log + digit; } };
        Step second(2);
        __attribute__((constructor(101))) void first() { log = 1; }
        void later() { static Step third(3); }
        int main() { later(); later(); }";
    let rig = Rig::open();
    let program =
        rig.load(&try_build_with(&[source], "cpp", "", Default::default()).unwrap()).unwrap();
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("log").unwrap()), [12332]);
}
