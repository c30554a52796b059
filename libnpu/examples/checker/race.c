#include <muon.h>

/* Sixteen warps span two cores, and a barrier alone leaves the data in each one's cache. */
MUON_SCALAR_KERNEL(16) void race(uint32_t *data) {
    uint32_t warp = muon_warp_id();
    data[16 * warp] = warp;
#ifdef FIXED
    muon_fence();
#endif
    muon_barrier();
    data[16 * (16 + warp)] = data[16 * (15 - warp)]; /* blamed */
}
