#include <muon.h>

/* A warp remembers eight splits, and this needs nine. */
MUON_KERNEL(1) void depth(uint32_t *data) {
    uint32_t lane = muon_lane_id();
#ifndef FIXED
    MUON_IF (lane != 1) MUON_IF (lane != 2) MUON_IF (lane != 3) MUON_IF (lane != 4)
    MUON_IF (lane != 5) MUON_IF (lane != 6) MUON_IF (lane != 7) MUON_IF (lane != 8)
    MUON_IF (lane != 9) /* blamed */
#else
    MUON_IF ((lane < 1) | (lane > 9))
#endif
        data[lane] = 1;
}
