//! Barriers that order this processor's accesses as a device sees them.
//!
//! The language's own fences only promise that among processors: on arm64 and RISC-V they leave
//! out the device.

macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident: $x86:ident, $arm:literal, $riscv:literal) => {
        $(#[$doc])*
        #[inline]
        pub fn $name() {
            // Here the processors' order holds for devices too.
            #[cfg(target_arch = "x86_64")]
            std::sync::atomic::fence(std::sync::atomic::Ordering::$x86);
            #[cfg(target_arch = "aarch64")]
            // SAFETY: a barrier changes no state.
            unsafe { std::arch::asm!($arm, options(nostack, preserves_flags)) };
            #[cfg(target_arch = "riscv64")]
            // SAFETY: a barrier changes no state.
            unsafe { std::arch::asm!($riscv, options(nostack, preserves_flags)) };
        }
    };
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
compile_error!("libnpu has device barriers for x86-64, arm64 and riscv64 only");

barrier! {
    /// Earlier reads come before every later access.
    acquire: Acquire, "dmb oshld", "fence ir, iorw"
}

barrier! {
    /// Every earlier access comes before later writes.
    release: Release, "dmb osh", "fence iorw, ow"
}

barrier! {
    /// Every earlier access comes before every later one, a doorbell included.
    full: SeqCst, "dmb osh", "fence iorw, iorw"
}
