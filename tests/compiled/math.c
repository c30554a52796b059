/* Every function of math.h, on each of COUNT pairs of numbers. */
#include <math.h>
#include <stdint.h>

#ifdef SINGLE
typedef float number;
#define OF(name) name##f
#else
typedef double number;
#define OF(name) name
#endif

#define ONE(name) *results++ = OF(name)(x);
#define TWO(name) *results++ = OF(name)(x, y);
/* C leaves the others' results to the implementation. */
#define WHOLE(name) *results++ = OF(fabs)(x) < 1e9 ? (number)OF(name)(x) : 0;

static void compute(number x, number y, double *results) {
    ONE(acos) ONE(acosh) ONE(asin) ONE(asinh) ONE(atan) ONE(atanh) ONE(cbrt) ONE(ceil) ONE(cos) ONE(cosh)
    ONE(erf) ONE(erfc) ONE(exp) ONE(exp10) ONE(exp2) ONE(expm1) ONE(fabs) ONE(floor) ONE(log) ONE(log10)
    ONE(log1p) ONE(log2) ONE(logb) ONE(nearbyint) ONE(rint) ONE(round) ONE(sin) ONE(sinh) ONE(sqrt) ONE(tan)
    ONE(tanh) ONE(tgamma) ONE(trunc)
    TWO(atan2) TWO(copysign) TWO(fdim) TWO(fmax) TWO(fmin) TWO(fmod) TWO(hypot) TWO(nextafter) TWO(pow)
    TWO(remainder)
    WHOLE(lrint) WHOLE(lround) WHOLE(llrint) WHOLE(llround)
    int exponent = 0, quotient;
    number other;
    /* Near its zeroes on the negative axis, no library is accurate. */
    *results++ = OF(lgamma)(OF(fabs)(x));
    *results++ = OF(fma)(x, y, -1);
    *results++ = OF(frexp)(x, &exponent);
    *results++ = isfinite(x) ? exponent : 0;
    *results++ = isnormal(x) ? OF(ilogb)(x) : 0;
    *results++ = OF(ldexp)(x, -130) + OF(scalbn)(y, -131);
    *results++ = OF(modf)(x, &other);
    *results++ = other;
    *results++ = OF(remquo)(x, y, &quotient);
    OF(sincos)(x, &x, &other);
    *results++ = x;
    *results++ = other;
    *results++ = !!isnan(y) + 2 * !!isinf(y) + 4 * (fpclassify(y) == FP_SUBNORMAL) + 8 * isless(y, 1);
}

#ifdef ON_HOST
#include <stdio.h>

int main(void) {
    for (int at = 0; at < COUNT; at++) {
        union { double value; unsigned long long bits; } results[RESULTS];
        compute(INPUTS[at], INPUTS[(at * 7 + 3) % COUNT], &results->value);
        for (int index = 0; index < RESULTS; index++)
            printf("%llx\n", results[index].bits);
    }
}
#else
MUON_KERNEL(1) void math(double (*results)[RESULTS]) {
    uint32_t at = muon_workgroup_id(0) * MUON_LANES + muon_lane_id();
    compute(INPUTS[at], INPUTS[(at * 7 + 3) % COUNT], results[at]);
}
#endif
