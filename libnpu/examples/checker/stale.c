#include <muon.h>

/* The writer has flushed its cache, but the reader's still has the old line. */
MUON_SCALAR_KERNEL(16) void stale(volatile uint32_t *data) {
    uint32_t before = data[0];
    muon_barrier();
    if (muon_warp_id() == 0) {
        data[0] = before + 1;
        muon_fence();
    }
    muon_barrier();
#ifdef FIXED
    muon_fence();
#endif
    data[16 * (1 + muon_warp_id())] = data[0]; /* blamed */
}
