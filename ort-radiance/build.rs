//! ONNX Runtime unloads the library even if a tensor, and so a device's thread, is still alive.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
