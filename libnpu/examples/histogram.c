#include "workgroup.h"

#define BINS 16

/* Each thread counts in a column of its own, and then one thread adds up each bin. A workgroup
 * writes its own row of `counts`, and the histogram is the sum of those rows. */
MUON_KERNEL(WARPS) void histogram(const uint32_t *x, uint32_t (*counts)[BINS], uint32_t count) {
    MUON_SHARED uint32_t own[BINS][THREADS];
    uint32_t group = muon_workgroup_id(0), thread = thread_id();
    for (uint32_t bin = 0; bin < BINS; bin++)
        own[bin][thread] = 0;
    for (uint32_t i = group * THREADS + thread; i < count; i += muon_workgroup_count(0) * THREADS)
        own[x[i] % BINS][thread]++;
    muon_barrier();
    if (thread < BINS) {
        uint32_t total = 0;
        for (uint32_t other = 0; other < THREADS; other++)
            total += own[thread][other];
        counts[group][thread] = total;
    }
}

/* A row of `counts` is a whole cache line. */
MUON_OWNS_LINES(histogram, 1);
