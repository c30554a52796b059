//! `Compiler::compile` with a script in the place of IREE's compiler.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use npu_compile::model::*;
use npu_compile::tools::Search;
use tempfile::TempDir;

/// It is called as `PROGRAM INPUT -o OUTPUT FLAGS...`.
const COMPILE: &str = r#"
    [ $# = 1 ] && exec cat "$0.version"
    case $(cat "$1") in
    *Tanh*) echo "$1:3:1: error: no \"onnx.Tanh\" here"; exit 1 ;;
    *full*) echo "$1:3:1: error: No space left on device"; exit 1 ;;
    *slow*) touch "$(dirname "$0")/started"; sleep 3600 ;;
    esac
    { printf 'module '; cat "$1"; } >"$3""#;

struct Bench {
    folder: TempDir,
    events: RefCell<Vec<&'static str>>,
}

impl Monitor for Bench {
    fn notify(&self, event: Event) {
        self.events.borrow_mut().extend(match event {
            Event::Compiling { is_cached: true, .. } => Some("cached"),
            Event::Compiling { .. } => Some("compile"),
            Event::DamagedEntry(_) => Some("damaged"),
            Event::NotCached(_) => Some("not cached"),
            _ => None,
        });
    }

    fn is_cancelled(&self) -> bool {
        self.folder.path().join("started").exists()
    }
}

impl Bench {
    fn new() -> Self {
        let bench = Self { folder: TempDir::new().unwrap(), events: RefCell::default() };
        bench.install("iree-compile", COMPILE);
        bench
    }

    fn install(&self, name: &str, script: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn compile(&self, mlir: &str) -> (Result<String>, Vec<&'static str>) {
        let compiler = Compiler::new(Settings {
            programs: Search::Only(self.folder.path().into()),
            cache: Some(Cache(self.folder.path().join("cache"))),
            remembers_refusals: true,
            ..Settings::default()
        });
        let model = Model::new(mlir.as_bytes(), Format::Mlir);
        let package = compiler.and_then(|compiler| compiler.compile(&model, self));
        (package.map(|it| String::from_utf8(it.as_ref().into()).unwrap()), self.events.take())
    }

    #[track_caller]
    fn assert_compiles(&self, mlir: &str, events: &[&str]) {
        let (module, found) = self.compile(mlir);
        assert_eq!((module.unwrap(), &found[..]), (format!("module {mlir}"), events));
    }
}

// One test, since a script cannot run while another thread's child still has it open for writing.
#[test]
fn the_entry_point() {
    results_are_cached_until_the_model_or_the_compiler_changes(&Bench::new());
    a_cache_in_trouble_stops_nothing(&Bench::new());
    a_refusal_keeps_its_operator_in_the_cache_and_a_mishap_is_not_kept(&Bench::new());
    a_missing_program_and_a_cancellation_have_their_own_errors(&Bench::new());
}

fn results_are_cached_until_the_model_or_the_compiler_changes(bench: &Bench) {
    bench.assert_compiles("a", &["compile"]);
    bench.assert_compiles("a", &["cached"]);
    bench.assert_compiles("b", &["compile"]);
    fs::write(bench.folder.path().join("iree-compile.version"), "2").unwrap();
    bench.assert_compiles("a", &["compile"]);
    bench.install("iree-compile", &format!("{COMPILE} # rebuilt"));
    bench.assert_compiles("a", &["compile"]);
}

fn a_cache_in_trouble_stops_nothing(bench: &Bench) {
    let cache = bench.folder.path().join("cache");
    bench.assert_compiles("a", &["compile"]);
    fs::write(cache.read_dir().unwrap().next().unwrap().unwrap().path(), "junk").unwrap();
    bench.assert_compiles("a", &["damaged", "compile"]);
    bench.assert_compiles("a", &["cached"]);
    fs::remove_dir_all(&cache).and_then(|()| fs::write(&cache, "")).unwrap();
    bench.assert_compiles("a", &["compile", "not cached"]);
}

fn a_refusal_keeps_its_operator_in_the_cache_and_a_mishap_is_not_kept(bench: &Bench) {
    for expected in [&["compile"][..], &[]] {
        let (Err(Error::Refused(why)), events) = bench.compile("Tanh") else { panic!() };
        assert_eq!((&why.cause, &events[..]), (&Cause::Operator("Tanh".into()), expected));
        assert_eq!(why.details, ["line 3:1: error: no \"onnx.Tanh\" here"]);

        let (outcome, events) = bench.compile("full");
        assert!(matches!(outcome, Err(Error::Failed(_))) && events == ["compile"]);
    }
}

fn a_missing_program_and_a_cancellation_have_their_own_errors(bench: &Bench) {
    assert!(matches!(bench.compile("slow").0, Err(Error::Cancelled)));
    assert!(!bench.folder.path().join("cache").exists());
    fs::remove_file(bench.folder.path().join("iree-compile")).unwrap();
    assert!(matches!(bench.compile("a").0, Err(Error::Missing(_))));
}
