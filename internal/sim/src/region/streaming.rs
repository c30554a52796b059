//! Stores that bypass the caches. Each routine does the start of its range, if it can, and says how
//! many bytes that was.

const LINE: usize = 64;

/// # Safety
///
/// Both ranges must be valid for `size` bytes.
pub(super) unsafe fn copy(target: *mut u8, source: *const u8, size: usize) -> usize {
    /// The prefetcher follows each page by itself, so several runs at once are quicker. With runs
    /// of whole pages the loads alias the stores, and AMD's processors take five times as long.
    const RUN: usize = 5 << 10;
    const GROUP: usize = 4 * RUN;
    if !can_stream_to(target) || target.addr().abs_diff(source.addr()) < size {
        return 0;
    }
    let size = size - size % GROUP;
    for group in (0..size).step_by(GROUP) {
        for line in (group..group + RUN).step_by(LINE) {
            for offset in (line..line + GROUP).step_by(RUN) {
                // SAFETY: the line is within both ranges, and the target's is aligned.
                unsafe { stream_line(target.add(offset), source.add(offset)) };
            }
        }
    }
    finish();
    size
}

/// # Safety
///
/// The range must be valid for `size` bytes.
pub(super) unsafe fn fill(target: *mut u8, pattern: [u8; 8], size: usize) -> usize {
    if !can_stream_to(target) {
        return 0;
    }
    let (size, line) = (size - size % LINE, [pattern; LINE / 8]);
    for offset in (0..size).step_by(LINE) {
        // SAFETY: the target's line is within the range and aligned, and ours is as long.
        unsafe { stream_line(target.add(offset), line.as_ptr().cast()) };
    }
    finish();
    size
}

fn can_stream_to(target: *mut u8) -> bool {
    cfg!(target_arch = "x86_64") && target.addr().is_multiple_of(LINE)
}

/// # Safety
///
/// Both must be valid for a line, and the target aligned to one.
#[cfg(target_arch = "x86_64")]
#[inline]
unsafe fn stream_line(target: *mut u8, source: *const u8) {
    // SAFETY: every x86-64 has these instructions, and the caller vouches for the lines.
    unsafe {
        std::arch::asm!(
            ".irp at, 0, 16, 32, 48",
            "movdqu {data}, [{source} + \\at]",
            "movntdq [{target} + \\at], {data}",
            ".endr",
            source = in(reg) source,
            target = in(reg) target,
            data = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream_line(target: *mut u8, source: *const u8) {
    // SAFETY: the caller vouches for the lines.
    unsafe { super::move_bytes(target, source, LINE) };
}

/// No other barrier orders these stores before a fence's.
fn finish() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
