/* STREAM and Spatter, in the form for which cycles of Radiance's RTL are published: one cluster, with
 * four warps on each core that stride through the data. A grid of 8 workgroups is that. */
#include <muon.h>

#define EACH(index, count)                                                             \
    for (uint32_t index = muon_workgroup_id(0) * MUON_LANES + muon_lane_id(); index < (count); \
         index += muon_workgroup_count(0) * MUON_LANES)

#define STREAM(name, value)                                                                     \
    MUON_KERNEL(1) void name(const float *a, const float *b, float *out, uint32_t count, float k) { \
        (void)b, (void)k;                                                                       \
        EACH(i, count) out[i] = value;                                                          \
    }                                                                                           \
    MUON_OWNS_LINES(name, 1)

STREAM(copy, a[i]);
STREAM(scale, k * a[i]);
STREAM(add, a[i] + b[i]);
STREAM(triad, a[i] + k * b[i]);

/* Spatter moves elements of 8 bytes, 1,024 times for each of the 256 places of a pattern. The multi
 * kernels look those up through a second pattern. */
#define LENGTH 256
#define REPEATS 1024

typedef volatile struct {
    uint32_t low, high;
} element;

static inline void move(element *to, const element *from) {
    uint32_t low = from->low, high = from->high;
    to->low = low, to->high = high;
}

static inline void gather_place(element *to, const element *from) {
    for (uint32_t i = 0; i < REPEATS; i++)
        move(to, from + LENGTH * i);
}

#define SPATTER(name)                                                                            \
    MUON_KERNEL(1) void name(const element *from, element *to, const uint32_t *outer, const uint32_t *inner); \
    MUON_OWNS_LINES(name, 1);                                                                    \
    void name(const element *from, element *to, const uint32_t *outer, __attribute__((unused)) const uint32_t *inner)

SPATTER(gather) {
    EACH(j, LENGTH) gather_place(to + j, from + outer[j]);
}

SPATTER(multigather) {
    EACH(j, LENGTH) gather_place(to + j, from + outer[inner[j]]);
}

SPATTER(scatter) {
    EACH(task, LENGTH * REPEATS) {
        uint32_t j = task % LENGTH;
        move(to + outer[j] + (task - j), from + j);
    }
}

SPATTER(multiscatter) {
    EACH(task, LENGTH * REPEATS) {
        uint32_t j = task % LENGTH;
        move(to + outer[inner[j]] + (task - j), from + j);
    }
}

SPATTER(gather_scatter) {
    EACH(task, LENGTH * REPEATS) {
        uint32_t j = task % LENGTH;
        move(to + outer[j] + (task - j), from + inner[j] + (task - j));
    }
}
