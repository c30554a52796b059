#include <muon.h>

/* The buffer has 1,000 words, and the last round goes on to 1,008. */
MUON_KERNEL(1) void bounds(uint32_t *data) {
    for (uint32_t start = 0; start < 1000; start += MUON_LANES)
#ifdef FIXED
        if (start + muon_lane_id() < 1000)
#endif
            data[start + muon_lane_id()] = 1; /* blamed */
}
