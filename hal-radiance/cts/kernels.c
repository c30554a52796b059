/* The kernels of the driver's own tests. */

#include <muon.h>

uint32_t bias = 7;

/* Its constant is between its bindings, which no compiled model has. */
MUON_SCALAR_KERNEL(1) void scale(const uint32_t *input, uint32_t factor, uint32_t *output) {
    uint32_t index = muon_workgroup_id(0);
    output[index] = input[index] * factor + bias;
}

/* Keeps a ring busy until something else sets the flag. */
MUON_SCALAR_KERNEL(1) void spin(const volatile uint32_t *flag) {
    while (!*flag)
        muon_fence();
}

MUON_SCALAR_KERNEL(1) void store(uint32_t address) { *(volatile uint32_t *)address = 1; }
