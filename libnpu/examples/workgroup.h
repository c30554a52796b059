/* What the kernels of 64 threads have in common. */
#include <math.h>
#include <muon.h>

#define WARPS 4
#define THREADS (WARPS * MUON_LANES)

static inline uint32_t thread_id(void) { return muon_warp_id() * MUON_LANES + muon_lane_id(); }

static inline float add(float a, float b) { return a + b; }

/* Combines one value from each thread of the workgroup, and gives all of them the result. */
static inline float reduce(float value, float (*combine)(float, float)) {
    MUON_SHARED float partial[THREADS];
    uint32_t thread = thread_id();
    partial[thread] = value;
    muon_barrier();
    for (uint32_t half = THREADS / 2; half > 0; half /= 2) {
        if (thread < half)
            partial[thread] = combine(partial[thread], partial[thread + half]);
        muon_barrier();
    }
    float result = partial[0];
    /* No thread may start the next reduction before all have read this one. */
    muon_barrier();
    return result;
}
