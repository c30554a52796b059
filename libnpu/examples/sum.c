#include "workgroup.h"

/* Each workgroup adds up its share of `x`. A second launch, of one workgroup, adds up the `totals`. */
MUON_KERNEL(WARPS) void sum(const float *x, float *totals, uint32_t count) {
    uint32_t group = muon_workgroup_id(0);
    float total = 0;
    for (uint32_t i = group * THREADS + thread_id(); i < count; i += muon_workgroup_count(0) * THREADS)
        total += x[i];
    total = reduce(total, add);
    if (thread_id() == 0)
        totals[group] = total;
}

/* Sixteen totals are a whole cache line. */
MUON_OWNS_LINES(sum, 16);
