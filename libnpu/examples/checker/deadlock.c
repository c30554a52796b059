#include <muon.h>

/* The barrier waits for both warps, and only one comes. */
MUON_KERNEL(2) void deadlock(uint32_t *data) {
#ifndef FIXED
    if (muon_warp_id() == 1)
#endif
        muon_barrier(); /* blamed */
    data[muon_warp_id() * MUON_LANES + muon_lane_id()] = 1;
}
