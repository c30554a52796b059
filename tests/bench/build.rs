//! Compiles the part that calls IREE's tooling, much of which is inline C.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let source = std::env::var("DEP_IREE_SOURCE")?;
    println!("cargo::rerun-if-changed=src/iree.c");
    cc::Build::new()
        .file("src/iree.c")
        .flags(["-isystem", &format!("{source}/runtime/src")])
        .flags(["-DNDEBUG", "-DIREE_ALLOCATOR_SYSTEM_CTL=iree_allocator_libc_ctl"])
        // IREE's macros leave fields out.
        .flag("-Wno-missing-field-initializers")
        .warnings_into_errors(true)
        .try_compile("peer")?;
    Ok(())
}
