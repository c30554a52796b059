//! What the linker keeps, drops and refuses.

use std::process::Command;

use compile::cc::{TARGET_FLAGS, find_clang};
use muon::link::{Object, Options, link};
use muon::{Image, Instruction};
use npu_tests::*;

use crate::{build, try_build};

#[test]
fn what_nothing_reaches_is_dropped_unseen() {
    let source = "int remove(const char *); int unused[1000] = {1};
        void dead(void) { __asm__(\"ecall\"); remove(\"\"); }
        volatile float half = 0.5; int main(void) { return (int64_t)half; }";
    let image = Image::parse(&build(source, "")).unwrap();
    let has = |name| image.symbols.all().iter().any(|symbol| symbol.name == name);
    assert_eq!(
        ["main", "half", "__fixsfdi", "dead", "unused", "__adddf3"].map(has),
        [true, true, true, false, false, false]
    );
    assert!(image.segments[0].words().all(|(_, word)| Instruction::decode(word).is_some()));
}

#[test]
fn a_strong_definition_beats_a_weak_one_and_the_runtimes() {
    let sources = [
        "__attribute__((weak)) int value = 1; int main(void) { return value - 2 + strlen(\"\") - 9; }",
        "int value = 2; size_t strlen(const char *text) { return 9 + *text; }",
    ];
    let rig = Rig::open();
    rig.dispatch(&rig.load(&try_build(&sources, "-fno-builtin").unwrap()).unwrap(), &[]).unwrap();
}

#[test]
fn what_the_device_cannot_run_is_refused_by_name() {
    let main = "int main(void) { return 0; }";
    let kernel = "MUON_KERNEL(1) void k(void) {}";
    let many = (0..65).map(|n| format!("int *p{n}")).collect::<Vec<_>>().join(", ");
    let many = format!("MUON_KERNEL(1) void k({many}) {{}}");
    for (sources, flags, cause) in [
        (&["int f(void) { return 0; }"][..], "", "nothing to run"),
        (&[main, "MUON_KERNEL(1) void k(void) {}"], "", "both kernels and a `main`"),
        (&[main, main], "", "1.c: `main` is defined twice"),
        (&["int main = 1;"], "-w", "`main` is not a function"),
        (
            &["int remove(const char *); int main(void) { return remove(\"\"); }"],
            "",
            "in `main`: `remove` is not defined",
        ),
        (&["_Atomic int n; int main(void) { return n++; }"], "-w", "no atomics"),
        (&["_Atomic int n; int main(void) { return n++; }"], "-march=rv32ima_zfinx", "no atomics"),
        (&["volatile long double x; int main(void) { return x * x; }"], "", "`long double`"),
        (&["_Thread_local int n; int main(void) { return n; }"], "", "`n` is thread-local"),
        (
            &["volatile int n; __attribute__((constructor)) void f(void) { n++; }", kernel],
            "",
            "constructors",
        ),
        (
            &["volatile int n; __attribute__((destructor)) void f(void) { n++; }", main],
            "",
            "destructors",
        ),
        (
            &[
                "int f(void); MUON_KERNEL(1) void k(int *p) { static int n = f(); *p = n; } int f() { return 1; }",
            ],
            "-O0 -xc++",
            "0.c:2: in `k`: a static variable has a constructor",
        ),
        (
            &["int *volatile p; int main() { p = new int; }"],
            "-xc++",
            "`operator new(unsigned int)` is not defined, since the device has no heap",
        ),
        (
            &["MUON_KERNEL(1) void k(int *p) {\n__atomic_fetch_add(p, 1, 0); }"],
            "-w",
            "0.c:3: in `k`: `__atomic_fetch_add_4` is not",
        ),
        (&["int main(void) { __asm__(\"mv t0, gp\"); }"], "", "`gp` is the linker's"),
        (&["int main(void) { __asm__(\"jal t0, 1f; 1:\"); }"], "", "return address in `ra`"),
        (&["int main(void) { __asm__(\"ecall\"); }"], "", "system call"),
        (&["int main(void) { __asm__(\"rdtime t0\"); }"], "", "control register"),
        (
            &["volatile int n; int main(void) { return __builtin_popcount(n); }"],
            "-march=rv32im_zbb",
            "not in rv32im_zfinx",
        ),
        (&[main], "-march=rv32imc", "compressed"),
        (&[main], "-march=rv32imf", "floating-point registers"),
        (&[main], "-march=rv32im_zhinx", "bfloat16"),
        (
            &["volatile char big[300 << 20]; int main(void) { return big[0]; }"],
            "",
            "limit is 256 MiB",
        ),
        (&["_Alignas(8192) volatile char c; int main(void) { return c; }"], "", "limit is 4096"),
        (
            &["MUON_SHARED char big[1 << 17]; int main(void) { return muon_shared_load(big); }"],
            "",
            "131072 bytes of shared",
        ),
        (&["MUON_SHARED int bins[4] = {0};", kernel], "", "could not compile"),
        (&["MUON_KERNEL(17) void k(void) {}"], "", "from 1 to 16"),
        (&["MUON_KERNEL(2 * 2) void k(void) {}"], "", "plain number"),
        (&["MUON_KERNEL(1) static void k(void) {}"], "-w", "cannot be static"),
        (&["MUON_KERNEL(1) int k(void) { return 1; }"], "", "must return void"),
        (&["MUON_KERNEL(1) void k(double wide) {}"], "-w", "`wide` must be a pointer or a 32-bit"),
        (&["MUON_KERNEL(1) void k(int n, ...) {}"], "-w", "variadic"),
        (&["MUON_KERNEL(1) void k(void) {}"], "-g0", "compile with -g"),
        (&["MUON_KERNEL(1) void k(int n) {}"], "-w -gline-tables-only", "compile with -g"),
        (
            &["MUON_KERNEL(1) void k(int n) { volatile char a[1 << 20]; a[n] = 1; }"],
            "-w",
            "limit is 262144",
        ),
        (&["volatile _Complex float z; int main(void) { z = z / z; }"], "", "complex"),
        (&[&many], "-w", "65 bindings, and the limit is 64"),
    ] {
        let outcome = try_build(sources, flags).map(drop);
        assert!(
            outcome.as_ref().is_err_and(|error| error.contains(cause)),
            "{sources:?}: {outcome:?}"
        );
    }
}

#[test]
fn a_damaged_object_is_refused_or_links_into_a_loadable_file() {
    let folder = env!("CARGO_MANIFEST_DIR");
    let mut clang = Command::new(find_clang().unwrap());
    clang.args(TARGET_FLAGS).args([
        "-O2",
        "-g",
        "-c",
        "-o",
        "-",
        "-I../internal/muon/runtime/include",
        "../libnpu/examples/matmul.c",
    ]);
    let object = clang.current_dir(folder).output().unwrap().stdout;
    let try_link = |bytes: &[u8]| link(&[Object { name: "object", bytes }], Options::default());
    try_link(&object).unwrap();

    let mut refusals = String::new();
    for (at, byte) in noise(object.len(), 1).into_iter().enumerate() {
        let mut damaged = object.clone();
        damaged[at] = byte;
        match try_link(&damaged) {
            Ok(image) => {
                assert_eq!(Image::parse(&image.to_elf().unwrap()).err(), None, "byte {at}")
            }
            Err(error) => refusals += &error.to_string(),
        }
    }
    // The DWARF reader's own message for this has a line break.
    assert!(refusals.contains("DW_CHILDREN") && !refusals.contains(char::is_control));
    let host = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    for (bytes, cause) in
        [(&b"text"[..], "not an ELF"), (&object[..900], "truncated"), (&host, "not for RV32")]
    {
        assert!(try_link(bytes).unwrap_err().to_string().contains(cause), "{cause}");
    }
}
