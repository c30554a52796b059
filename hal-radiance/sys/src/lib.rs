//! IREE's C interface, as far as this project names it. `sys/generate` writes the bindings.

#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("the bindings to IREE are for 64-bit Linux");

#[rustfmt::skip]
mod bindings;

pub use bindings::*;

impl iree_string_view_t {
    /// # Safety
    ///
    /// The text must outlive the result.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for it, and only an empty view may be null.
        if self.size == 0 {
            &[]
        } else {
            unsafe { std::slice::from_raw_parts(self.data.cast(), self.size) }
        }
    }
}

/// The bundle's tools ask this, so that `Y.NPY` is a NumPy file too.
#[cfg(feature = "bundled")]
#[unsafe(no_mangle)]
unsafe extern "C" fn iree_string_view_ends_with_any_case(
    text: iree_string_view_t,
    end: iree_string_view_t,
) -> bool {
    // SAFETY: both live for the call.
    let (text, end) = unsafe { (text.bytes(), end.bytes()) };
    text[text.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end)
}
