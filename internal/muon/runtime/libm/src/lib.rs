//! The functions of `math.h` that the runtime lacks, from Rust's port of musl's.

#![no_std]

use core::ffi::{c_int, c_long, c_longlong};

use libm::Libm;

/// Defines each function under two names, for `double` and for `float`, which `T` stands for.
macro_rules! export {
    ($($double:ident $float:ident($($name:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {
        mod double {
            export!(@for f64: $($double($($name: $kind),*) -> $result = $body;)*);
        }
        mod float {
            export!(@for f32: $($float($($name: $kind),*) -> $result = $body;)*);
        }
    };
    (@for $number:ty: $($function:ident($($name:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {
        use super::*;
        type T = $number;
        type M = Libm<T>;
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $function($($name: $kind),*) -> $result {
                $body
            }
        )*
    };
}

/// Gives the first of two results, and stores the second.
fn first<A, B>((first, second): (A, B), place: *mut B) -> A {
    // SAFETY: a C caller gives room for the second.
    unsafe { place.write(second) };
    first
}

export! {
    acos acosf(x: T) -> T = M::acos(x);
    // The library gives numbers for some negative inputs.
    acosh acoshf(x: T) -> T = if x < 1.0 { T::NAN } else { M::acosh(x) };
    asin asinf(x: T) -> T = M::asin(x);
    asinh asinhf(x: T) -> T = M::asinh(x);
    atan atanf(x: T) -> T = M::atan(x);
    atan2 atan2f(y: T, x: T) -> T = M::atan2(y, x);
    atanh atanhf(x: T) -> T = M::atanh(x);
    cbrt cbrtf(x: T) -> T = M::cbrt(x);
    copysign copysignf(x: T, y: T) -> T = x.copysign(y);
    cos cosf(x: T) -> T = M::cos(x);
    cosh coshf(x: T) -> T = M::cosh(x);
    erf erff(x: T) -> T = M::erf(x);
    erfc erfcf(x: T) -> T = M::erfc(x);
    exp expf(x: T) -> T = M::exp(x);
    exp10 exp10f(x: T) -> T = M::exp10(x);
    exp2 exp2f(x: T) -> T = M::exp2(x);
    expm1 expm1f(x: T) -> T = M::expm1(x);
    fabs fabsf(x: T) -> T = x.abs();
    fdim fdimf(x: T, y: T) -> T = M::fdim(x, y);
    fma fmaf(x: T, y: T, z: T) -> T = M::fma(x, y, z);
    frexp frexpf(x: T, exponent: *mut c_int) -> T = first(M::frexp(x), exponent);
    hypot hypotf(x: T, y: T) -> T = M::hypot(x, y);
    ilogb ilogbf(x: T) -> c_int = M::ilogb(x);
    ldexp ldexpf(x: T, exponent: c_int) -> T = M::scalbn(x, exponent);
    lgamma lgammaf(x: T) -> T = M::lgamma(x);
    llrint llrintf(x: T) -> c_longlong = M::rint(x) as _;
    llround llroundf(x: T) -> c_longlong = M::round(x) as _;
    log logf(x: T) -> T = M::log(x);
    log10 log10f(x: T) -> T = M::log10(x);
    log1p log1pf(x: T) -> T = M::log1p(x);
    log2 log2f(x: T) -> T = M::log2(x);
    logb logbf(x: T) -> T = if x.is_finite() && x != 0.0 { M::ilogb(x) as T } else { M::log2(x.abs()) };
    lrint lrintf(x: T) -> c_long = M::rint(x) as _;
    lround lroundf(x: T) -> c_long = M::round(x) as _;
    modf modff(x: T, whole: *mut T) -> T = first(M::modf(x), whole);
    nextafter nextafterf(x: T, y: T) -> T = M::nextafter(x, y);
    pow powf(x: T, y: T) -> T = M::pow(x, y);
    remainder remainderf(x: T, y: T) -> T = M::remainder(x, y);
    remquo remquof(x: T, y: T, quotient: *mut c_int) -> T = first(M::remquo(x, y), quotient);
    scalbn scalbnf(x: T, exponent: c_int) -> T = M::scalbn(x, exponent);
    sin sinf(x: T) -> T = M::sin(x);
    sincos sincosf(x: T, sine: *mut T, cosine: *mut T) -> () = first(((), first(M::sincos(x), cosine)), sine);
    sinh sinhf(x: T) -> T = M::sinh(x);
    tan tanf(x: T) -> T = M::tan(x);
    tanh tanhf(x: T) -> T = M::tanh(x);
    tgamma tgammaf(x: T) -> T = M::tgamma(x);
}

/// The compiler expands these in place, unless a program takes their address.
macro_rules! expanded {
    ($($function:ident($($name:ident),*): $kind:ty = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function($($name: $kind),*) -> $kind {
            $body
        }
    )*};
}

expanded! {
    abs(x): c_int = x.wrapping_abs();
    labs(x): c_long = x.wrapping_abs();
    llabs(x): c_longlong = x.wrapping_abs();
    fmaxf(x, y): f32 = x.max(y);
    fminf(x, y): f32 = x.min(y);
    sqrtf(x): f32 = libm::sqrtf(x);
}

#[panic_handler]
fn trap(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the linker makes it a failing verdict, which ends the warp.
    unsafe { core::arch::asm!("unimp", options(noreturn)) }
}

/// Lets a test tell whether the object was built from these files.
#[unsafe(no_mangle)]
static muon_math_digest: &str = env!("SOURCE_DIGEST");
