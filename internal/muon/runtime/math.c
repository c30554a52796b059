/* The exact functions of <math.h>, which compilers call for their built-in ones. */

/* Unless it optimises for size, as it does not here, the compiler expands these in place. */
HELPER(float, floorf, (float x)) { return __builtin_floorf(x); }
HELPER(float, ceilf, (float x)) { return __builtin_ceilf(x); }
HELPER(float, truncf, (float x)) { return __builtin_truncf(x); }
HELPER(float, roundf, (float x)) { return __builtin_roundf(x); }
HELPER(float, rintf, (float x)) { return __builtin_rintf(x); }
HELPER(float, nearbyintf, (float x)) { return __builtin_rintf(x); }
HELPER(float, roundevenf, (float x)) { return __builtin_rintf(x); }

enum direction { DOWN, UP, TOWARDS_ZERO, NEAREST_AWAY, NEAREST_EVEN };

static uint64_t to_whole(uint64_t bits, enum direction direction) {
    struct number x = from_f64(bits);
    if (x.kind != FINITE || x.exponent >= 52)
        return to_f64(x);
    /* As in pack(), two bits stay behind the last place. */
    uint64_t quarters = shift_sticky(x.significand, 61 - x.exponent);
    int boost[] = {x.negative ? 3 : 0, x.negative ? 0 : 3, 0, 2, 1 + (quarters >> 2 & 1)};
    return to_f64(finite(x.negative, 63, (quarters + boost[direction]) >> 2));
}

HELPER(uint64_t, floor, (uint64_t x)) { return to_whole(x, DOWN); }
HELPER(uint64_t, ceil, (uint64_t x)) { return to_whole(x, UP); }
HELPER(uint64_t, trunc, (uint64_t x)) { return to_whole(x, TOWARDS_ZERO); }
HELPER(uint64_t, round, (uint64_t x)) { return to_whole(x, NEAREST_AWAY); }
HELPER(uint64_t, rint, (uint64_t x)) { return to_whole(x, NEAREST_EVEN); }
HELPER(uint64_t, nearbyint, (uint64_t x)) { return to_whole(x, NEAREST_EVEN); }
HELPER(uint64_t, roundeven, (uint64_t x)) { return to_whole(x, NEAREST_EVEN); }

/* -0 is below +0. A NaN either spreads or loses to a number. */
static uint64_t extreme(uint64_t a, uint64_t b, bool largest, bool spreads_nan) {
    int order = compare(a, b, 2);
    if (order == 2)
        return to_f64(spreads_nan ? INVALID : from_f64(compare(a, a, 2) ? b : a));
    if (order == 0)
        return largest ? a & b : a | b;
    return (order > 0) == largest ? a : b;
}

HELPER(uint64_t, fmin, (uint64_t a, uint64_t b)) { return extreme(a, b, false, false); }
HELPER(uint64_t, fmax, (uint64_t a, uint64_t b)) { return extreme(a, b, true, false); }
HELPER(uint64_t, fminimum, (uint64_t a, uint64_t b)) { return extreme(a, b, false, true); }
HELPER(uint64_t, fmaximum, (uint64_t a, uint64_t b)) { return extreme(a, b, true, true); }

/* Long division that keeps only the rest, which always fits the format. It has the sign of `a`. */
static struct number truncated_remainder(struct number a, struct number b) {
    if (a.kind != FINITE || b.kind == NOT_A_NUMBER || is_zero(b))
        return INVALID;
    if (b.kind == INFINITE || a.exponent < b.exponent)
        return a;
    uint64_t rest = a.significand >> 1, divisor = b.significand >> 1;
    for (int place = a.exponent; place >= b.exponent; place--)
        rest = (rest >= divisor ? rest - divisor : rest) << 1;
    return finite(a.negative, b.exponent, rest);
}

HELPER(uint64_t, fmod, (uint64_t a, uint64_t b)) { return to_f64(truncated_remainder(from_f64(a), from_f64(b))); }
HELPER(uint32_t, fmodf, (uint32_t a, uint32_t b)) {
    return (uint32_t)pack(truncated_remainder(unpack(a, F32), unpack(b, F32)), F32);
}

/* One bit of the root for every two of the number. */
HELPER(uint64_t, sqrt, (uint64_t bits)) {
    struct number x = from_f64(bits);
    if (x.negative && !is_zero(x))
        return to_f64(INVALID);
    if (x.kind != FINITE || is_zero(x))
        return to_f64(x);
    uint64_t digits = x.significand >> (x.exponent % 2 == 0), root = 0, rest = 0;
    for (int place = 0; place < 56; place++, digits <<= 2) {
        uint64_t trial = root << 2 | 1;
        rest = rest << 2 | digits >> 62;
        root = root << 1 | (rest >= trial);
        rest -= root & 1 ? trial : 0;
    }
    return to_f64(finite(false, x.exponent >> 1, root << 8 | (rest != 0)));
}
