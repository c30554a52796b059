#include <muon.h>

/* A workgroup is one warp, and each of its lanes adds one pair. */
MUON_KERNEL(1) void vector_add(const float *a, const float *b, float *sum, uint32_t count) {
    uint32_t index = muon_workgroup_id(0) * MUON_LANES + muon_lane_id();
    if (index < count)
        sum[index] = a[index] + b[index];
}

/* Its 16 results are a whole cache line. */
MUON_OWNS_LINES(vector_add, 1);
