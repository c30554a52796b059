#include <muon.h>

/* Each warp writes one word. Those of a wide workgroup are on two cores, so they need a line each. */
MUON_SCALAR_KERNEL(16) void shared_line(uint32_t *data) {
#ifdef FIXED
    data += 15 * muon_warp_id();
#endif
    data[muon_warp_id()] = 1; /* blamed */
}
