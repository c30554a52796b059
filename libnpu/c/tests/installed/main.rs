//! C and C++ programs against the library that is installed under `NPU_PREFIX`, on `NPU_DEVICE`.

mod header;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

const SANITIZED: &[&str] = &["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"];

fn prefix() -> PathBuf {
    std::env::var_os("NPU_PREFIX").expect("NPU_PREFIX names what scripts/install has made").into()
}

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let done = command.env("LD_LIBRARY_PATH", prefix().join("lib")).output().unwrap();
    assert!(
        done.status.success(),
        "{command:?}: {}\n{}",
        done.status,
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8(done.stdout).unwrap()
}

fn pkg_config(flags: &[&str]) -> Vec<String> {
    let mut command = Command::new("pkg-config");
    command.env("PKG_CONFIG_LIBDIR", prefix().join("lib/pkgconfig")).args(flags).arg("npu");
    output(&mut command).split_whitespace().map(str::to_owned).collect()
}

struct Workbench(tempfile::TempDir);

impl Workbench {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    fn build(&self, compiler: &str, file: &Path, flags: &[&str]) -> PathBuf {
        let (program, mut command) = (self.0.path().join("program"), Command::new(compiler));
        command.args(["-Wall", "-Wextra", "-Werror", "-I"]).arg(source("tests/installed"));
        command.arg(format!("-DRELEASE={:?}", pkg_config(&["--modversion"])[0])).args(flags);
        command.arg(file).args(pkg_config(&["--cflags", "--libs"])).arg("-o").arg(&program);
        output(&mut command);
        program
    }

    fn for_device(&self, file: &Path) -> PathBuf {
        let executable = self.0.path().join(file.file_name().unwrap()).with_extension("elf");
        output(
            Command::new(prefix().join("bin/npu")).arg("cc").arg(file).arg("-o").arg(&executable),
        );
        executable
    }

    /// Builds and runs a program that includes `fixture.h`.
    fn pass(&self, file: &Path, flags: &[&str]) {
        let mut test = Command::new(self.build("cc", file, flags));
        test.arg(self.for_device(&source("tests/installed/kernels.c")));
        test.arg(self.for_device(&self.write("three.c", "int main(void) { return 3; }")));
        assert_eq!(output(&mut test), "passed\n");
    }

    fn run_example(&self, program: &Path) {
        let kernels = self.for_device(&source("../examples/vector_add.c"));
        assert_eq!(output(Command::new(program).arg(kernels)), "1000 of 1000 sums are right\n");
    }
}

fn needs(program: &Path) -> String {
    output(Command::new("readelf").arg("--dynamic").arg(program))
}

#[test]
fn the_example_runs_as_c_and_as_cxx() {
    for (compiler, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++11"])] {
        for checks in [&["-pedantic"], SANITIZED] {
            let bench = Workbench::new();
            let program = bench.build(
                compiler,
                &source("examples/vector_add.c"),
                &[&language, checks].concat(),
            );
            assert!(needs(&program).contains("[libnpu.so.1]"));
            bench.run_example(&program);
        }
    }
}

#[test]
fn the_example_links_statically() {
    let (bench, flags) = (Workbench::new(), pkg_config(&["--static", "--cflags", "--libs"]));
    let program = bench.0.path().join("static");
    let flags = flags.iter().map(|flag| if flag == "-lnpu" { "-l:libnpu.a" } else { flag });
    output(
        Command::new("cc").arg(source("examples/vector_add.c")).args(flags).arg("-o").arg(&program),
    );
    assert!(!needs(&program).contains("libnpu"));
    bench.run_example(&program);
}

#[test]
fn every_call_does_what_the_header_says() {
    let path = source("tests/installed/api.c");
    let text = [path.clone(), source("tests/installed/fixture.h")]
        .map(|path| std::fs::read_to_string(path).unwrap())
        .concat();
    for header::Function { name, .. } in header::functions() {
        let is_in_a_macro = name.ends_with("_destroy") || name == "npu_struct_init";
        assert!(is_in_a_macro || text.contains(&name), "api.c never calls {name}");
    }
    Workbench::new().pass(&path, SANITIZED);
}

#[test]
fn a_submission_allocates_nothing() {
    Workbench::new().pass(&source("tests/installed/allocations.c"), &[]);
}

/// The variable of `fixture.h` that has this type.
fn handle(kind: &str) -> Option<&str> {
    let name = kind.trim_start_matches("const ").strip_prefix("npu_")?.strip_suffix("_t *")?;
    let all =
        ["device", "buffer", "fence", "watch", "file", "executable", "kernel", "queue", "recorder"];
    all.contains(&name).then_some(name)
}

fn plausible((kind, name): &(String, String)) -> String {
    let pointee = kind.trim_start_matches("const ").trim_end_matches(" *");
    match (handle(kind), pointee) {
        (Some(variable), _) => variable.to_owned(),
        (_, "size_t") if !kind.ends_with('*') => u8::from(name != "constant_count").to_string(),
        (_, "npu_point_t") => "&(npu_point_t){fence, 0}".to_owned(),
        (_, "npu_command_t") => "&stamp".to_owned(),
        (_, "npu_device_t *const") => "(const npu_device_t *[]){device}".to_owned(),
        (_, "npu_buffer_options_t") => "NULL".to_owned(),
        _ if !kind.ends_with('*') => "0".to_owned(),
        (_, sized) if sized.starts_with("npu_") && sized.ends_with("_t") => {
            format!("&({sized}){{.struct_size = sizeof({sized})}}")
        }
        _ => "(void *)(uint64_t[8]){0}".to_owned(),
    }
}

#[test]
fn each_null_pointer_and_each_wrong_handle_is_an_error() {
    let optional = ["uri", "user", "options", "constants", "is_copy", "index", "fault"];
    let mut program = String::from(
        "#include \"fixture.h\"\nint main(int count, char **words) {\nEXPECT(count == 3); set_up(words);\n\
         npu_command_t stamp = {sizeof stamp, NPU_DO_TIMESTAMP, .target = npu_operand_buffer(buffer)};\n",
    );
    for header::Function { name, signature, parameters } in header::functions() {
        for (index, (kind, parameter)) in parameters.iter().enumerate() {
            let wrong = handle(kind)
                .map(|own| if own == "fence" { "(void *)queue" } else { "(void *)fence" });
            let null = (kind.contains('*') && !optional.contains(&&**parameter)).then_some("NULL");
            for (bad, complaint) in [(null, "is null"), (wrong, "is not a")] {
                let mut arguments: Vec<_> = parameters.iter().map(plausible).collect();
                let Some(bad) = bad else { continue };
                arguments[index] = bad.to_owned();
                let call = format!("{name}({})", arguments.join(", "));
                if signature.starts_with("npu_status_t") {
                    writeln!(
                        program,
                        "FAILS({call}, INVALID_ARGUMENT, \"`{parameter}` {complaint}\");"
                    )
                    .unwrap();
                } else {
                    writeln!(program, "{call};").unwrap();
                }
            }
        }
    }
    assert!(program.matches("FAILS").count() > 100);
    let bench = Workbench::new();
    bench.pass(
        &bench.write("sweep.c", &(program + "tear_down(); puts(\"passed\"); }\n")),
        SANITIZED,
    );
}

#[test]
fn the_library_exports_the_headers_functions_and_no_more() {
    let mut symbols = Command::new("nm");
    symbols.args(["--dynamic", "--defined-only", "--format=just-symbols"]);
    let exported = output(symbols.arg(prefix().join("lib/libnpu.so.1")));
    let declared: BTreeSet<_> =
        header::functions().into_iter().map(|function| function.name).collect();
    assert_eq!(exported.lines().map(str::to_owned).collect::<BTreeSet<_>>(), declared);
}

#[test]
fn nothing_in_the_list_has_changed_and_nothing_is_missing_from_it() {
    let list = std::fs::read_to_string(source("abi.txt")).unwrap();
    let listed: BTreeSet<_> =
        list.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect();
    let facts = header::facts();
    let lines = |of: &BTreeSet<String>, but| {
        of.difference(but).map(|line| format!("\n{line}")).collect::<String>()
    };
    assert!(listed.is_subset(&facts), "programs rely on these:{}", lines(&listed, &facts));
    assert!(
        facts.is_subset(&listed),
        "raise NPU_API_MINOR, and add these to abi.txt:{}",
        lines(&facts, &listed)
    );
}
