//! Compiles the source that the crate `eerie-sys` carries: the runtime, the local drivers and the
//! tools' libraries.

use std::error::Error;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Under `runtime/src/iree`. Files for other systems compile to nothing.
const FOLDERS: &str = "
    async async/platform/io_uring async/platform/linux async/platform/posix async/util
    base base/internal base/threading base/tooling builtins/ukernel
    hal hal/drivers hal/drivers/local_sync hal/drivers/local_sync/registration
    hal/drivers/local_task hal/drivers/local_task/registration
    hal/local hal/local/elf hal/local/elf/arch hal/local/elf/platform
    hal/local/loaders hal/local/loaders/registration hal/local/plugins
    hal/local/plugins/registration hal/memory hal/replay hal/utils
    io io/formats io/formats/gguf io/formats/irpa io/formats/safetensors
    modules/hal modules/hal/inline modules/hal/loader modules/hal/utils modules/io/parameters
    modules/vmvx runtime task tooling tooling/modules
    vm vm/bytecode vm/bytecode/utils vm/dynamic";

/// The ends of the paths of programs, of files that need what we lack, and of the tool's own.
const LEFT_OUT: &str = "
    _test.c _benchmark.c _demo.c _fuzz.c _main.c
    allocator_mimalloc.c executable_debug_info.c module_impl_emitc.c task/list.c
    tooling/function_io.c tooling/run_module.c";

const DEFINES: &str = "
    NDEBUG IREE_ALLOCATOR_SYSTEM_CTL=iree_allocator_libc_ctl IREE_THREADING_ENABLE=1
    IREE_HAVE_HAL_EXTERNAL_DRIVERS=1 IREE_HAVE_VMVX_MODULE=1
    IREE_HAVE_HAL_LOCAL_SYNC_DRIVER_MODULE=1 IREE_HAVE_HAL_LOCAL_TASK_DRIVER_MODULE=1
    IREE_HAVE_HAL_EXECUTABLE_LOADER_EMBEDDED_ELF=1 IREE_HAVE_HAL_EXECUTABLE_LOADER_VMVX_MODULE=1
    IREE_HAVE_HAL_EXECUTABLE_LOADER_SYSTEM_LIBRARY=1
    IREE_HAVE_HAL_EXECUTABLE_EMBEDDED_ELF_PLUGIN=1 IREE_HAVE_HAL_EXECUTABLE_SYSTEM_LIBRARY_PLUGIN=1";

pub fn link() -> Result<()> {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let source = find_source(&out)?;

    let triple = std::env::var("TARGET")?;
    let name = format!("iree/{triple}-{:016x}", key(&source)?);
    let folder = target_folder(&out)?.join(name);
    fs::create_dir_all(&folder)?;

    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    let complete = folder.join("complete");
    if !complete.exists() {
        generate_headers(&source, &folder)?;
        compile(&source, &folder)?;
        // Cargo would take a file of this run's own for a change.
        File::create(&complete)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))?;
    }

    // So that a deleted build is made again.
    println!("cargo::rerun-if-changed={}", complete.display());
    println!("cargo::metadata=source={}", source.display());
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=iree");
    println!("cargo::rustc-link-lib=stdc++");
    Ok(())
}

/// Cargo gives each profile, check and set of features a folder of its own, under
/// `TARGET/[TRIPLE/]PROFILE/build`. They all share one build in `TARGET`.
fn target_folder(out: &Path) -> Result<&Path> {
    let Some(folder) = above_profile(out) else { return Ok(out) };
    // A name cannot tell `TARGET` from `TRIPLE`, but this script is never built under the latter.
    let script = std::env::current_exe()?.canonicalize()?;
    match folder.parent() {
        Some(parent) if above_profile(&script) == Some(&parent.canonicalize()?) => Ok(parent),
        _ => Ok(folder),
    }
}

fn above_profile(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.ends_with("build"))?.ancestors().nth(2)
}

/// Of all that decides what the library holds. The source's path has its version.
fn key(source: &Path) -> Result<u64> {
    let mut key = DefaultHasher::new();
    (include_str!("bundle.rs"), source).hash(&mut key);
    for is_cpp in [false, true] {
        // This also tells Cargo which variables choose the compiler and its flags.
        let tool = compiler().cpp(is_cpp).cargo_metadata(true).try_get_compiler()?;
        let version = run(tool.to_command().env("LC_ALL", "C").arg("--version"))?;
        (tool.path(), tool.args(), version).hash(&mut key);
    }
    Ok(key.finish())
}

/// Cargo tells a build script nothing of where a dependency is. Asking about our own workspace
/// would need all its packages downloaded, so this asks about one that has no other.
fn find_source(out: &Path) -> Result<PathBuf> {
    let manifest = out.join("Cargo.toml");
    let text = r#"
        workspace = {}
        package = { name = "probe", edition = "2024" }
        lib = { path = "none.rs" }
        dependencies.eerie-sys = { version = "=0.5.0", default-features = false }"#;
    fs::write(&manifest, text)?;
    let metadata = run(Command::new(std::env::var("CARGO")?)
        .args(["metadata", "--offline", "--format-version=1", "--manifest-path"])
        .arg(manifest))?;
    let metadata: serde_json::Value = serde_json::from_slice(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let carrier = packages.find(|package| package["name"] == "eerie-sys");
    let manifest = carrier.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.ok_or("cargo does not list eerie-sys")?).with_file_name("iree"))
}

/// The same in every profile. The code is not ours, so neither are its warnings.
fn compiler() -> cc::Build {
    let mut build = cc::Build::new();
    build.opt_level(2).debug(false).inherit_rustflags(false).force_frame_pointer(false);
    build.warnings(false).flag("-w").cargo_metadata(false);
    build
}

fn generate_headers(source: &Path, folder: &Path) -> Result<()> {
    let flatcc = source.join("third_party/flatcc");
    let mut host = compiler();
    host.target(&std::env::var("HOST")?).opt_level(0);
    host.includes(["external", "include", "config"].map(|name| flatcc.join(name)));
    let mut command = host.try_get_compiler()?.to_command();
    for name in ["src/cli", "src/compiler", "src/compiler/hash_tables"] {
        command.args(c_files(&flatcc.join(name))?);
    }
    let hashes = ["cmetrohash64", "ptr_set", "str_set"].map(|name| format!("external/hash/{name}"));
    let runtime = ["builder", "emitter", "refmap"].map(|name| format!("src/runtime/{name}"));
    command.args(hashes.iter().chain(&runtime).map(|name| flatcc.join(name).with_extension("c")));
    run(command.arg("-o").arg(folder.join("flatcc")))?;

    for (place, schema) in
        [("iree/base/internal/flatcc", "dummy.fbs"), ("iree/schemas", "bytecode_module_def.fbs")]
    {
        fs::create_dir_all(folder.join(place))?;
        run(Command::new(folder.join("flatcc"))
            .args(["--reader", "--builder", "--verifier", "--json", "-o"])
            .args([folder.join(place), source.join("runtime/src").join(place).join(schema)]))?;
    }

    let isa = folder.join("iree/vm/bytecode/isa");
    fs::create_dir_all(&isa)?;
    run(Command::new("python3")
        .current_dir(isa)
        .arg(source.join("build_tools/scripts/generate_vm_isa.py"))
        .args(["--op-table=op_table.h", "--encoding-table-header=encoding_table.h"])
        .args(["--encoding-table-source=encoding_table.c", "--schema"])
        .arg(source.join("runtime/src/iree/vm/bytecode/isa/isa.json")))?;
    Ok(())
}

fn compile(source: &Path, folder: &Path) -> Result<()> {
    let (runtime, flatcc) = (source.join("runtime/src"), source.join("third_party/flatcc"));
    let mut common = compiler();
    common.out_dir(folder).includes([source, &runtime, folder, &flatcc.join("include")]);
    common.flags(DEFINES.split_whitespace().map(|define| format!("-D{define}")));
    common.flag(format!("-fmacro-prefix-map={}/=", source.display()));

    let mut comparison = common.clone();
    comparison.cpp(true).std("c++17").flags(["-fno-exceptions", "-fno-rtti"]);
    comparison.file(runtime.join("iree/tooling/comparison.cc"));
    common.std("gnu11");
    let mut tool = common.clone();
    tool.define("main", "iree_run_module_main").file(source.join("tools/iree-run-module-main.c"));
    tool.define("iree_vm_invoke", "iree_run_module_invoke");
    tool.define("iree_tooling_parse_variants", "iree_run_module_parse_inputs");
    tool.file(runtime.join("iree/tooling/run_module.c"));
    // Its only use of this is to ask whether a file's name ends with ".npy".
    let mut files = common.clone();
    files.define("iree_string_view_ends_with", "iree_string_view_ends_with_any_case");
    files.file(runtime.join("iree/tooling/function_io.c"));

    for name in FOLDERS.split_whitespace() {
        common.files(c_files(&runtime.join("iree").join(name))?);
    }
    common.file(flatcc.join("src/runtime/verifier.c"));
    common.file(folder.join("iree/vm/bytecode/isa/encoding_table.c"));
    common.objects(comparison.try_compile_intermediates()?);
    common.objects(files.try_compile_intermediates()?);
    common.objects(tool.try_compile_intermediates()?);
    Ok(common.try_compile("iree")?)
}

fn c_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let path = entry?.path();
        let name = path.to_string_lossy();
        if name.ends_with(".c") && !LEFT_OUT.split_whitespace().any(|end| name.ends_with(end)) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("IREE needs {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(output.stdout)
}
