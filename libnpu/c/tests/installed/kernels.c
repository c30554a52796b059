#include <muon.h>

uint32_t marker = 0x1234;

MUON_KERNEL(1) void scale(float *values, float factor) {
    values[muon_workgroup_id(0) * MUON_LANES + muon_lane_id()] *= factor;
}

MUON_KERNEL(1) void spin(void) {
    while (*(volatile uint32_t *)&marker)
        ;
}

MUON_KERNEL(1) void careless(void) {
    MUON_IF (muon_lane_id() == 7)
        printf("lane %u\n", muon_lane_id());
    if (muon_lane_id() == 7)
        muon_fence();
}
