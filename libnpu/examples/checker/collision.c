#include <muon.h>

/* Four lanes add to each count at once, and it goes up by one. */
MUON_KERNEL(1) void collision(uint32_t *data) {
#ifndef FIXED
    data[muon_lane_id() % 4]++; /* blamed */
#else
    if (muon_lane_id() < 4)
        data[muon_lane_id()] += 4;
#endif
}
