#include <muon.h>

/* Lanes 10 to 15 disagree with the others, and the whole warp goes one way. */
MUON_KERNEL(1) void branch(volatile uint32_t *data) {
#ifndef FIXED
    if (muon_lane_id() < 10) /* blamed */
#else
    MUON_IF (muon_lane_id() < 10)
#endif
        data[muon_lane_id()] = 1;
}
