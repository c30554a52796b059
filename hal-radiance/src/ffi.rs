//! IREE's plain values as Rust's.

use std::borrow::Cow;
use std::time::Duration;

use iree_sys::*;

/// `IREE_HAL_WHOLE_BUFFER`, which bindgen cannot evaluate.
pub const WHOLE_BUFFER: usize = usize::MAX;
/// `IREE_HAL_QUEUE_AFFINITY_ANY`, likewise.
pub const ANY_QUEUE: iree_hal_queue_affinity_t = !0;

/// A C value with pointers in it, which we only store and hand back to IREE.
#[derive(Clone, Copy)]
pub struct Opaque<T>(pub T);

// SAFETY: we never follow the pointers, and IREE's interfaces let any thread use them.
unsafe impl<T: Copy> Send for Opaque<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Copy> Sync for Opaque<T> {}

/// # Safety
///
/// Unless `count` is 0, `start` must point to that many elements, unchanged for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// # Safety
///
/// As for [`slice`].
pub unsafe fn text<'a>(view: iree_string_view_t) -> Cow<'a, str> {
    // SAFETY: the caller vouches for it.
    String::from_utf8_lossy(unsafe { slice(view.data.cast(), view.size) })
}

pub const fn view(text: &str) -> iree_string_view_t {
    iree_string_view_t { data: text.as_ptr().cast(), size: text.len() }
}

/// `timeout` as a deadline, so that it can be used more than once.
pub fn deadline(timeout: iree_timeout_t) -> iree_timeout_t {
    let nanos = match timeout.nanos {
        nanos if timeout.type_ == IREE_TIMEOUT_ABSOLUTE => nanos,
        // SAFETY: it only reads the clock.
        nanos => unsafe { iree_relative_timeout_to_deadline_ns(nanos) },
    };
    iree_timeout_t { type_: IREE_TIMEOUT_ABSOLUTE, nanos }
}

pub fn time_until(deadline: iree_timeout_t) -> Duration {
    // SAFETY: it only reads the clock.
    match unsafe { iree_absolute_deadline_to_timeout_ns(deadline.nanos) } {
        i64::MAX => Duration::MAX,
        nanos => Duration::from_nanos(nanos.try_into().unwrap_or(0)),
    }
}

/// A vtable entry with this many arguments, which ignores them and gives a fixed result.
macro_rules! fixed {
    ($result:expr; $($argument:ident)+) => {{
        extern "C" fn entry<$($argument),+>($(_: $argument),+) -> iree_sys::iree_status_t {
            $crate::status::guard(|| $result)
        }
        Some(entry)
    }};
}
pub(crate) use fixed;
