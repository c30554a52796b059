//! IREE's own `iree-run-module`, with the radiance driver beside the local ones.

use std::ffi::{CString, c_char, c_int};
use std::io::Write;
use std::os::unix::ffi::OsStringExt;

use hal_radiance::{Status, sys};

unsafe extern "C" {
    /// The tool's `main`, which the build renames.
    fn iree_run_module_main(count: c_int, arguments: *mut *mut c_char) -> c_int;
}

/// IREE calls this after it has registered its own drivers.
#[unsafe(no_mangle)]
unsafe extern "C" fn iree_hal_register_external_drivers(
    registry: *mut sys::iree_hal_driver_registry_t,
) -> sys::iree_status_t {
    // SAFETY: IREE passes a live registry.
    unsafe { hal_radiance::register(registry) }
        .map_or_else(Status::into_raw, |()| std::ptr::null_mut())
}

fn main() {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format(|out, record| writeln!(out, "radiance: {}", record.args()))
        .init();

    // They came from C, so none has a NUL in it. IREE may keep and change them.
    let words = std::env::args_os().filter_map(|word| CString::new(word.into_vec()).ok());
    let mut arguments: Vec<_> = words.map(CString::into_raw).collect();
    let count = arguments.len() as c_int;
    arguments.push(std::ptr::null_mut());
    // SAFETY: these are arguments as a C program gets them, and like one it ends on a broken pipe.
    std::process::exit(unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        iree_run_module_main(count, arguments.as_mut_ptr())
    });
}
