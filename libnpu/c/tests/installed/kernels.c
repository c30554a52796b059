#include <muon.h>

uint32_t marker = 0x1234;

MUON_KERNEL(1) void scale(float *values, float factor) {
    values[muon_workgroup_id(0) * MUON_LANES + muon_lane_id()] *= factor;
}

MUON_KERNEL(1) void spin(void) {
    while (*(volatile uint32_t *)&marker)
        ;
}

/* It sets the lane mask itself, so the linker leaves its branch alone. */
__attribute__((noinline)) static void steer(void) {
    __asm__ volatile(".insn r 0x0b, 0, 0, zero, %0, zero" : : "r"(muon_active_lanes()));
    if (muon_lane_id() == 7)
        muon_fence();
}

MUON_KERNEL(1) void careless(void) {
    if (muon_lane_id() == 7)
        printf("lane %u\n", muon_lane_id());
    steer();
}
