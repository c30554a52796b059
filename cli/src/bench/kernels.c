/* The kernels of `npu bench`. kernels.o is committed, so that a board needs no compiler. */

#include <muon.h>

MUON_KERNEL(1) void add(const float *a, const float *b, float *sum) {
    uint32_t index = muon_workgroup_id(0) * MUON_LANES + muon_lane_id();
    sum[index] = a[index] + b[index];
}

/* Each lane mixes random numbers into its element of `values`, with a load and a store a round. */
MUON_KERNEL(1) void churn(volatile float *values, uint32_t rounds) {
    uint32_t index = muon_workgroup_id(0) * MUON_LANES + muon_lane_id(), random = index;
    for (uint32_t round = 0; round < rounds; round++) {
        random = random * 1664525 + 1013904223;
        values[index] = values[index] * 0.5f + (float)(int32_t)(random >> 20 ^ round);
    }
}

/* Lets a test tell whether the object was built from this file. */
const uint32_t source_digest = SOURCE_DIGEST;
