/* 64-bit integers. As with the cores' own division, x / 0 is all ones and x % 0 is x. */

struct division {
    uint64_t quotient, remainder;
};

static struct division divide(uint64_t a, uint64_t b) {
    if (b == 0)
        return (struct division){UINT64_MAX, a};
    if ((a | b) >> 32 == 0)
        return (struct division){(uint32_t)a / (uint32_t)b, (uint32_t)a % (uint32_t)b};
    uint64_t quotient = 0, bit = 1;
    for (; b < a && b >> 63 == 0; b <<= 1)
        bit <<= 1;
    for (; bit; bit >>= 1, b >>= 1) {
        if (a >= b) {
            a -= b;
            quotient |= bit;
        }
    }
    return (struct division){quotient, a};
}

HELPER(uint64_t, __udivdi3, (uint64_t a, uint64_t b)) { return divide(a, b).quotient; }
HELPER(uint64_t, __umoddi3, (uint64_t a, uint64_t b)) { return divide(a, b).remainder; }

HELPER(uint64_t, __divdi3, (int64_t a, int64_t b)) {
    return negate_if(b != 0 && (a < 0) != (b < 0), divide(magnitude(a), magnitude(b)).quotient);
}

HELPER(uint64_t, __moddi3, (int64_t a, int64_t b)) {
    return negate_if(a < 0, divide(magnitude(a), magnitude(b)).remainder);
}

/* The compiler calls these only when it optimises for size, which it does not do here. */
HELPER(uint64_t, __muldi3, (uint64_t a, uint64_t b)) { return a * b; }
HELPER(uint64_t, __ashldi3, (uint64_t a, int count)) { return a << count; }
HELPER(uint64_t, __lshrdi3, (uint64_t a, int count)) { return a >> count; }
HELPER(int64_t, __ashrdi3, (int64_t a, int count)) { return a >> count; }
