/* What a random program stands in. It defines ENTRY, which runs once for each lane and each round. */
#include <stdint.h>

#define LANES 16
#define ROUNDS 2

#ifdef ON_HOST
#include <stdio.h>
#include <stdlib.h>

static uint32_t host_lane;
#define LANE host_lane
#define SHARED static
#define MEET() 0xffff
#define GIVE_UP() exit(2)
#define ENTRY static void entry(uint32_t *results, uint32_t common)
ENTRY;

int main(void) {
    uint32_t results[LANES];
    for (host_lane = 0; host_lane < LANES; host_lane++) {
        entry(results, COMMON);
        printf("%x\n", results[host_lane]);
    }
}
#else
#define LANE muon_lane_id()
#define SHARED MUON_SHARED
#define MEET() (muon_barrier(), muon_active_lanes())
#define GIVE_UP() abort()
#define ENTRY MUON_KERNEL(1) void entry(uint32_t *results, uint32_t common)
#endif

static inline uint32_t mix(uint32_t a, uint32_t b) {
    a = (a ^ b) * 0x9e3779b1u + 1;
    return a ^ a >> 15;
}

/* For csmith: each lane's hash of the way that it has come, and its count of steps. */
static uint32_t paths[LANES], steps[LANES];

static inline uint32_t visit(uint32_t value) {
    if (++steps[LANE] > 20000)
        GIVE_UP();
    return paths[LANE] = mix(paths[LANE] + LANE, value);
}

static inline int sometimes_flip(int condition) { return condition ^ (visit(condition) % 4 == 0); }
