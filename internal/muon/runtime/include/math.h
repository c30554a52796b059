/* C's mathematical functions, for float and double. None sets errno. */
#ifndef MUON_MATH_H
#define MUON_MATH_H

#include <stdlib.h>

typedef float float_t;
typedef double double_t;

#define HUGE_VAL __builtin_huge_val()
#define HUGE_VALF __builtin_huge_valf()
#ifndef INFINITY
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#endif
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#define FP_ILOGB0 (-__INT_MAX__ - 1)
#define FP_ILOGBNAN FP_ILOGB0
#define FP_FAST_FMAF 1

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.707106781186547524401

/* The functions of one number, of two, and the rest. `T` stands for float or double. */
#define MUON_OF_ONE_(DO)                                                                              \
    DO(acos) DO(acosh) DO(asin) DO(asinh) DO(atan) DO(atanh) DO(cbrt) DO(ceil) DO(cos) DO(cosh)       \
    DO(erf) DO(erfc) DO(exp) DO(exp10) DO(exp2) DO(expm1) DO(fabs) DO(floor) DO(lgamma) DO(log)       \
    DO(log10) DO(log1p) DO(log2) DO(logb) DO(nearbyint) DO(rint) DO(round) DO(sin) DO(sinh) DO(sqrt)  \
    DO(tan) DO(tanh) DO(tgamma) DO(trunc)
#define MUON_OF_TWO_(DO) \
    DO(atan2) DO(copysign) DO(fdim) DO(fmax) DO(fmin) DO(fmod) DO(hypot) DO(nextafter) DO(pow) DO(remainder)
#define MUON_OTHERS_(DO, T)                      \
    DO(T, fma, (T x, T y, T z), (x, y, z))       \
    DO(T, frexp, (T x, int *y), (x, y))          \
    DO(T, ldexp, (T x, int y), (x, y))           \
    DO(T, scalbn, (T x, int y), (x, y))          \
    DO(T, modf, (T x, T *y), (x, y))             \
    DO(T, remquo, (T x, T y, int *z), (x, y, z)) \
    DO(void, sincos, (T x, T *y, T *z), (x, y, z)) \
    DO(int, ilogb, (T x), (x))                   \
    DO(long, lrint, (T x), (x))                  \
    DO(long, lround, (T x), (x))                 \
    DO(long long, llrint, (T x), (x))            \
    DO(long long, llround, (T x), (x))

#define MUON_DECLARE_ONE_(name) MUON_C_ double name(double); MUON_C_ float name##f(float);
#define MUON_DECLARE_TWO_(name) MUON_C_ double name(double, double); MUON_C_ float name##f(float, float);
#define MUON_DECLARE_DOUBLE_(result, name, parameters, arguments) MUON_C_ result name parameters;
#define MUON_DECLARE_FLOAT_(result, name, parameters, arguments) MUON_C_ result name##f parameters;
MUON_OF_ONE_(MUON_DECLARE_ONE_)
MUON_OF_TWO_(MUON_DECLARE_TWO_)
MUON_OTHERS_(MUON_DECLARE_DOUBLE_, double)
MUON_OTHERS_(MUON_DECLARE_FLOAT_, float)

MUON_INLINE_ double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
MUON_INLINE_ float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }
#define nan(text) __builtin_nan("")
#define nanf(text) __builtin_nanf("")

#ifdef __cplusplus

/* A float gets the function for floats, and any other number that for doubles. */
#define MUON_OVERLOAD_ONE_(name)                         \
    MUON_INLINE_ float name(float x) { return name##f(x); } \
    template <class T> MUON_INLINE_ double name(T x) { return name(static_cast<double>(x)); }
#define MUON_OVERLOAD_TWO_(name)                                        \
    MUON_INLINE_ float name(float x, float y) { return name##f(x, y); } \
    template <class T, class U> MUON_INLINE_ double name(T x, U y) {    \
        return name(static_cast<double>(x), static_cast<double>(y));    \
    }
#define MUON_OVERLOAD_(result, name, parameters, arguments) \
    MUON_INLINE_ result name parameters { return name##f arguments; }
MUON_OF_ONE_(MUON_OVERLOAD_ONE_)
MUON_OF_TWO_(MUON_OVERLOAD_TWO_)
MUON_OTHERS_(MUON_OVERLOAD_, float)
MUON_OVERLOAD_ONE_(rsqrt)

#define MUON_TESTS_(DO) DO(isfinite) DO(isinf) DO(isnan) DO(isnormal) DO(signbit)
#define MUON_DEFINE_TEST_(name) \
    template <class T> MUON_INLINE_ bool name(T x) { return __builtin_##name(decltype(x + 0.0f)(x)); }
MUON_TESTS_(MUON_DEFINE_TEST_)
template <class T> MUON_INLINE_ int fpclassify(T x) {
    return __builtin_fpclassify(FP_NAN, FP_INFINITE, FP_NORMAL, FP_SUBNORMAL, FP_ZERO, decltype(x + 0.0f)(x));
}

#else

#define fpclassify(x) __builtin_fpclassify(FP_NAN, FP_INFINITE, FP_NORMAL, FP_SUBNORMAL, FP_ZERO, x)
#define isfinite(x) __builtin_isfinite(x)
#define isinf(x) __builtin_isinf(x)
#define isnan(x) __builtin_isnan(x)
#define isnormal(x) __builtin_isnormal(x)
#define signbit(x) __builtin_signbit(x)

#endif

#define isgreater(x, y) __builtin_isgreater(x, y)
#define isgreaterequal(x, y) __builtin_isgreaterequal(x, y)
#define isless(x, y) __builtin_isless(x, y)
#define islessequal(x, y) __builtin_islessequal(x, y)
#define islessgreater(x, y) __builtin_islessgreater(x, y)
#define isunordered(x, y) __builtin_isunordered(x, y)

#endif
