/* Ordinary C, through every kind of reference that the linker has to mend. Each check has a number. */
#include <stdarg.h>

#define APART __attribute__((noinline))
#define CHECK(condition) do { if (!(condition)) return __LINE__; } while (0)

static volatile int one = 1;
int zeroed[3000], initialised[] = {3, 1, 4, 1, 5};
_Alignas(1024) static char aligned[3];
static int *volatile inner = &initialised[2];
static const char *const names[] = {"zero", "one", "two", "three"};
extern int absent __attribute__((weak));
extern int absent_function(void) __attribute__((weak));
extern int elsewhere, add_elsewhere(int);

APART static int twice(int x) { return 2 * x; }
APART static int square(int x) { return x * x; }
static int (*const operations[])(int) = {twice, square, add_elsewhere};

APART static int jump_table(int x) {
    switch (x) {
    case 0: return twice(one);
    case 1: return square(one + 2);
    case 2: zeroed[2999] = 7; /* fall through */
    case 3: return zeroed[2999] + one;
    case 4: return *inner;
    case 5: return names[one + 2][1];
    case 6: return -one;
    default: return 0;
    }
}

APART static int threaded(int count) {
    static void *const steps[] = {&&done, &&again};
    int total = 0;
again:
    total += count--;
    goto *steps[count > 0];
done:
    return total;
}

APART static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

APART static int sum(int count, ...) {
    va_list list;
    va_start(list, count);
    double total = 0;
    while (count--)
        total += va_arg(list, double);
    va_end(list);
    return (int)total;
}

APART static int variable_frame(int count) {
    volatile int values[count];
    for (int i = 0; i < count; i++)
        values[i] = i;
    return values[count - 1];
}

struct large { int words[40]; };
APART static struct large by_value(struct large value) {
    value.words[39] += value.words[0];
    return value;
}

static int check(void) {
    static const int cases[] = {2, 9, 8, 8, 4, 'h', -1, 0};
    for (int x = 0; x < 8 * one; x++)
        CHECK(jump_table(x) == cases[x]);
    CHECK(operations[one - 1](5) == 10 && operations[one](5) == 25 && operations[one + 1](5) == 47);
    CHECK(elsewhere == 42 && strlen(names[one + 1]) == 3);
    CHECK(&absent == 0 && (absent_function ? absent_function() : 5) == 5);
    char *volatile address = aligned;
    CHECK((uintptr_t)address % 1024 == 0);
    CHECK(threaded(4 * one) == 10 && fibonacci(12 * one) == 144);
    CHECK(sum(9, 1.5, 2.5, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0 * one) == 46);
    CHECK(variable_frame(300 * one) == 299);
    CHECK(by_value((struct large){{[0] = one, [39] = 5}}).words[39] == 6);
    int64_t wide = -0x123456789abll * one;
    CHECK(wide / 1000 == -1250999896 && wide % 1000 == -491 && wide >> (32 + one) == -146);
    CHECK((float)wide == -1250999896491.0f && __builtin_sqrtf(16.0f * one) == 4.0f);
    CHECK((float)(_Float16)(one / 3.0f) == 0.333251953125f && __builtin_powif(2, -2 * one) == 0.25f);
    CHECK(__builtin_floorf(-2.5f * one) == -3 && __builtin_roundf(2.5f * one) == 3 && __builtin_nearbyintf(2.5f * one) == 2);
    return 0;
}

#ifdef AS_KERNEL
MUON_KERNEL(1) void kernel(int *line) { *line = check(); }
#else
int main(void) { return check(); }
#endif
