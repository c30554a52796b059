/* Double precision, and conversions that the cores lack.
 *
 * All round to nearest, ties to even, and keep subnormal numbers. As in the cores' own instructions,
 * every NaN result is the canonical one, and a conversion to an integer saturates. Numbers travel as
 * their bits, which the calling convention puts in the same registers. */

struct format {
    int exponent_bits, fraction_bits;
};

#define F64 ((struct format){11, 52})
#define F32 ((struct format){8, 23})
#define F16 ((struct format){5, 10})
#define BF16 ((struct format){8, 7})
#define SIGN_BIT (1ull << 63)

/* A finite number is significand * 2^(exponent - 63). Zero has a significand of 0, and any other has
 * its top bit set. The lowest bit also stands for all that were shifted out below it. */
struct number {
    enum { FINITE, INFINITE, NOT_A_NUMBER } kind;
    bool negative;
    int exponent;
    uint64_t significand;
};

#define INVALID ((struct number){.kind = NOT_A_NUMBER})

MUON_INLINE_ uint64_t negate_if(bool negative, uint64_t value) { return negative ? -value : value; }
MUON_INLINE_ uint64_t magnitude(int64_t value) { return negate_if(value < 0, (uint64_t)value); }
MUON_INLINE_ bool is_zero(struct number x) { return x.kind == FINITE && x.significand == 0; }

static uint64_t shift_sticky(uint64_t value, int count) {
    if (count >= 64)
        return value != 0;
    return value >> count | ((value & ((1ull << count) - 1)) != 0);
}

static struct number finite(bool negative, int exponent, uint64_t significand) {
    int shift = significand ? __builtin_clzll(significand) : 0;
    return (struct number){FINITE, negative, exponent - shift, significand << shift};
}

MUON_INLINE_ struct number unpack(uint64_t bits, struct format format) {
    int all_ones = (1 << format.exponent_bits) - 1, field = (int)(bits >> format.fraction_bits) & all_ones;
    uint64_t one = 1ull << format.fraction_bits, fraction = bits & (one - 1);
    bool negative = bits >> (format.exponent_bits + format.fraction_bits) & 1;
    int spare_bits = 63 - format.fraction_bits, bias = all_ones / 2;
    if (field == all_ones)
        return (struct number){fraction ? NOT_A_NUMBER : INFINITE, negative, 0, 0};
    if (field == 0)
        return finite(negative, 1 - bias, fraction << spare_bits);
    return (struct number){FINITE, negative, field - bias, (one | fraction) << spare_bits};
}

MUON_INLINE_ uint64_t pack(struct number x, struct format format) {
    int all_ones = (1 << format.exponent_bits) - 1, field = x.exponent + all_ones / 2;
    uint64_t sign = (uint64_t)x.negative << (format.exponent_bits + format.fraction_bits);
    uint64_t infinity = (uint64_t)all_ones << format.fraction_bits;
    if (x.kind == NOT_A_NUMBER)
        return infinity | 1ull << (format.fraction_bits - 1);
    if (is_zero(x))
        return sign;
    if (x.kind == INFINITE || field >= all_ones)
        return sign | infinity;

    int lost_to_underflow = field < 1 ? 1 - field : 0;
    /* Two bits stay behind the last place: the half, and whether anything follows it. */
    uint64_t kept = shift_sticky(x.significand, 61 - format.fraction_bits + lost_to_underflow);
    kept = (kept + 1 + (kept >> 2 & 1)) >> 2;
    /* The leading one adds to the exponent, and so does a carry out of the rounding. */
    return sign | (((uint64_t)(field + lost_to_underflow - 1) << format.fraction_bits) + kept);
}

static struct number from_f64(uint64_t bits) { return unpack(bits, F64); }
static uint64_t to_f64(struct number x) { return pack(x, F64); }
static struct number from_signed(int64_t value) { return finite(value < 0, 63, magnitude(value)); }
static struct number from_unsigned(uint64_t value) { return finite(false, 63, value); }

static struct number add(struct number a, struct number b) {
    bool opposite = a.negative != b.negative;
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return INVALID;
    if (a.kind == INFINITE)
        return b.kind == INFINITE && opposite ? INVALID : a;
    if (b.kind == INFINITE)
        return b;
    if (is_zero(a) && is_zero(b))
        return finite(a.negative && b.negative, 0, 0);
    if (is_zero(a) || is_zero(b))
        return is_zero(a) ? b : a;

    bool a_is_larger = a.exponent != b.exponent ? a.exponent > b.exponent : a.significand > b.significand;
    struct number large = a_is_larger ? a : b, small = a_is_larger ? b : a;
    uint64_t aligned = shift_sticky(small.significand, 1 + large.exponent - small.exponent);
    uint64_t sum = (large.significand >> 1) + negate_if(opposite, aligned);
    return finite(sum != 0 && large.negative, large.exponent + 1, sum);
}

static struct number multiply(struct number a, struct number b) {
    bool negative = a.negative != b.negative;
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return INVALID;
    if (a.kind == INFINITE || b.kind == INFINITE)
        return is_zero(a) || is_zero(b) ? INVALID : (struct number){INFINITE, negative, 0, 0};

    uint64_t a_high = a.significand >> 32, a_low = (uint32_t)a.significand;
    uint64_t b_high = b.significand >> 32, b_low = (uint32_t)b.significand;
    uint64_t low = a_low * b_low, first = a_high * b_low + (low >> 32);
    uint64_t second = a_low * b_high + (uint32_t)first;
    uint64_t high = a_high * b_high + (first >> 32) + (second >> 32);
    return finite(negative, a.exponent + b.exponent + 1, high | ((uint32_t)(second | low) != 0));
}

static struct number quotient(struct number a, struct number b) {
    bool negative = a.negative != b.negative;
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER || (is_zero(a) && is_zero(b)))
        return INVALID;
    if (b.kind == INFINITE)
        return a.kind == INFINITE ? INVALID : finite(negative, 0, 0);
    if (a.kind == INFINITE || is_zero(b))
        return (struct number){INFINITE, negative, 0, 0};

    uint64_t bits = 0, rest = a.significand >> 1, divisor = b.significand >> 1;
    for (int place = 0; place < 64; place++, rest <<= 1) {
        bits = bits << 1 | (rest >= divisor);
        rest -= bits & 1 ? divisor : 0;
    }
    return finite(negative, a.exponent - b.exponent, bits | (rest != 0));
}

static int compare(uint64_t a, uint64_t b, int if_unordered) {
    const uint64_t infinity = 0x7ffull << 52;
    if ((a & ~SIGN_BIT) > infinity || (b & ~SIGN_BIT) > infinity)
        return if_unordered;
    int64_t x = (int64_t)negate_if(a >> 63, a & ~SIGN_BIT), y = (int64_t)negate_if(b >> 63, b & ~SIGN_BIT);
    return (x > y) - (x < y);
}

/* Rounds towards zero. The limits are magnitudes. */
static uint64_t to_integer(struct number x, uint64_t most_negative, uint64_t most_positive) {
    bool negative = x.negative && x.kind != NOT_A_NUMBER;
    uint64_t limit = negative ? most_negative : most_positive, whole = limit;
    if (x.kind == FINITE && x.exponent < 64)
        whole = x.exponent < 0 ? 0 : x.significand >> (63 - x.exponent);
    return negate_if(negative, whole < limit ? whole : limit);
}

HELPER(uint64_t, __adddf3, (uint64_t a, uint64_t b)) { return to_f64(add(from_f64(a), from_f64(b))); }
HELPER(uint64_t, __subdf3, (uint64_t a, uint64_t b)) { return __adddf3_body(a, b ^ SIGN_BIT); }
HELPER(uint64_t, __muldf3, (uint64_t a, uint64_t b)) { return to_f64(multiply(from_f64(a), from_f64(b))); }
HELPER(uint64_t, __divdf3, (uint64_t a, uint64_t b)) { return to_f64(quotient(from_f64(a), from_f64(b))); }

HELPER(int, __eqdf2, (uint64_t a, uint64_t b)) { return compare(a, b, 1); }
HELPER(int, __nedf2, (uint64_t a, uint64_t b)) { return compare(a, b, 1); }
HELPER(int, __ltdf2, (uint64_t a, uint64_t b)) { return compare(a, b, 1); }
HELPER(int, __ledf2, (uint64_t a, uint64_t b)) { return compare(a, b, 1); }
HELPER(int, __gtdf2, (uint64_t a, uint64_t b)) { return compare(a, b, -1); }
HELPER(int, __gedf2, (uint64_t a, uint64_t b)) { return compare(a, b, -1); }
HELPER(int, __unorddf2, (uint64_t a, uint64_t b)) { return compare(a, b, 2) == 2; }

HELPER(uint64_t, __extendsfdf2, (uint32_t a)) { return to_f64(unpack(a, F32)); }
HELPER(uint64_t, __extendhfdf2, (uint32_t a)) { return to_f64(unpack(a, F16)); }
HELPER(uint32_t, __extendhfsf2, (uint32_t a)) { return (uint32_t)pack(unpack(a, F16), F32); }
HELPER(uint32_t, __extendbfsf2, (uint32_t a)) { return (uint32_t)pack(unpack(a, BF16), F32); }
HELPER(uint32_t, __truncdfsf2, (uint64_t a)) { return (uint32_t)pack(from_f64(a), F32); }
HELPER(uint16_t, __truncdfhf2, (uint64_t a)) { return (uint16_t)pack(from_f64(a), F16); }
HELPER(uint16_t, __truncdfbf2, (uint64_t a)) { return (uint16_t)pack(from_f64(a), BF16); }
HELPER(uint16_t, __truncsfhf2, (uint32_t a)) { return (uint16_t)pack(unpack(a, F32), F16); }
HELPER(uint16_t, __truncsfbf2, (uint32_t a)) { return (uint16_t)pack(unpack(a, F32), BF16); }
HELPER(uint32_t, __gnu_h2f_ieee, (uint32_t a)) { return __extendhfsf2_body(a); }
HELPER(uint16_t, __gnu_f2h_ieee, (uint32_t a)) { return __truncsfhf2_body(a); }

HELPER(uint64_t, __floatsidf, (int32_t a)) { return to_f64(from_signed(a)); }
HELPER(uint64_t, __floatdidf, (int64_t a)) { return to_f64(from_signed(a)); }
HELPER(uint64_t, __floatunsidf, (uint32_t a)) { return to_f64(from_unsigned(a)); }
HELPER(uint64_t, __floatundidf, (uint64_t a)) { return to_f64(from_unsigned(a)); }
HELPER(uint32_t, __floatdisf, (int64_t a)) { return (uint32_t)pack(from_signed(a), F32); }
HELPER(uint32_t, __floatundisf, (uint64_t a)) { return (uint32_t)pack(from_unsigned(a), F32); }

HELPER(uint32_t, __fixdfsi, (uint64_t a)) { return (uint32_t)to_integer(from_f64(a), 1u << 31, INT32_MAX); }
HELPER(uint32_t, __fixunsdfsi, (uint64_t a)) { return (uint32_t)to_integer(from_f64(a), 0, UINT32_MAX); }
HELPER(uint64_t, __fixdfdi, (uint64_t a)) { return to_integer(from_f64(a), SIGN_BIT, INT64_MAX); }
HELPER(uint64_t, __fixunsdfdi, (uint64_t a)) { return to_integer(from_f64(a), 0, UINT64_MAX); }
HELPER(uint64_t, __fixsfdi, (uint32_t a)) { return to_integer(unpack(a, F32), SIGN_BIT, INT64_MAX); }
HELPER(uint64_t, __fixunssfdi, (uint32_t a)) { return to_integer(unpack(a, F32), 0, UINT64_MAX); }

/* A power with a whole exponent, by squaring. */
#define POWER(type, name)                                                          \
    HELPER(type, name, (type base, int exponent)) {                                \
        type product = 1;                                                          \
        for (uint64_t bits = magnitude(exponent); bits; bits >>= 1, base *= base) \
            product *= bits & 1 ? base : 1;                                        \
        return exponent < 0 ? 1 / product : product;                               \
    }

POWER(float, __powisf2)
POWER(double, __powidf2)
