//! Builds IREE's runtime, if the feature `bundled` asks for it.

#[cfg(feature = "bundled")]
mod bundle;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "bundled")]
    bundle::link()?;
    Ok(())
}
