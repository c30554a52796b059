//! The host's rounding mode and flags, of which a client may have its own.

/// Undoes what this thread has inherited from a client that rounds another way or flushes tiny
/// numbers to zero. Threads that it starts inherit the result.
pub fn reset() {
    unsafe extern "C" {
        fn fesetenv(environment: *const std::ffi::c_void) -> std::ffi::c_int;
    }
    // SAFETY: -1 is `FE_DFL_ENV` in glibc and in musl, and Rust assumes that environment.
    unsafe { fesetenv(std::ptr::without_provenance(usize::MAX)) };
}

/// Runs `work` if this thread has the usual environment, and leaves its flags as they were.
#[cfg(target_arch = "x86_64")]
pub fn if_usual<T>(work: impl FnOnce() -> T) -> Option<T> {
    const FLAGS: u32 = 0x3f;
    const USUAL: u32 = 0x1f80;
    let read = || {
        let mut status = 0_u32;
        // SAFETY: it writes those four bytes and nothing else.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut status, options(nostack)) };
        status
    };
    let before = Some(read()).filter(|status| status & !FLAGS == USUAL)?;
    let result = work();
    if read() != before {
        // SAFETY: only flags change, on which no Rust code may depend.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &before, options(nostack, readonly)) };
    }
    Some(result)
}

/// Runs `work` if this thread has the usual environment, and leaves its flags as they were.
#[cfg(target_arch = "aarch64")]
pub fn if_usual<T>(work: impl FnOnce() -> T) -> Option<T> {
    let (control, flags): (u64, u64);
    // SAFETY: reading them changes nothing.
    unsafe {
        std::arch::asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) flags, options(nostack))
    };
    let result = (control == 0).then(work);
    // SAFETY: only flags change, on which no Rust code may depend.
    unsafe { std::arch::asm!("msr fpsr, {}", in(reg) flags, options(nostack)) };
    result
}

/// Here the environment is unknown.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn if_usual<T>(_work: impl FnOnce() -> T) -> Option<T> {
    None
}
