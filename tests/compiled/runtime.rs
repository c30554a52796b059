//! The committed object with the linker's start-up code and helper routines.

use std::path::Path;
use std::process::Command;

use compile::cc::{TARGET_FLAGS, find_clang};

/// With `NPU_REBUILD_RUNTIME` set, this replaces the object.
#[test]
fn the_runtime_is_built_from_its_sources_with_no_warning() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../muon/runtime");
    let sources = ["muon.h", "runtime.c", "float.c", "integer.c", "math.c", "memory.c", "start.c"];
    let digest =
        crc32fast::hash(&sources.map(|name| std::fs::read(folder.join(name)).unwrap()).concat());

    let (committed, scratch) = (folder.join("runtime.o"), tempfile::NamedTempFile::new().unwrap());
    let output =
        if std::env::var_os("NPU_REBUILD_RUNTIME").is_some() { &committed } else { scratch.path() };
    let mut clang = Command::new(find_clang().unwrap());
    clang.current_dir(&folder).args(TARGET_FLAGS).arg(format!("-DSOURCE_DIGEST={digest}u"));
    clang.args("-O2 -ffreestanding -fno-ident -Wall -Wextra -Werror -c runtime.c -o".split(' '));
    assert!(clang.arg(output).status().unwrap().success());

    let has_digest =
        std::fs::read(committed).unwrap().windows(4).any(|bytes| bytes == digest.to_le_bytes());
    assert!(has_digest, "runtime.o is stale; run this test with NPU_REBUILD_RUNTIME=1");
}
