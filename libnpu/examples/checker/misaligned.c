#include <muon.h>

/* A word must lie at a multiple of four. */
MUON_SCALAR_KERNEL(1) void misaligned(uint8_t *data) {
    uint32_t word = 0x11223344;
#ifndef FIXED
    *(volatile uint32_t *)(data + 1) = word; /* blamed */
#else
    memcpy(data + 1, &word, sizeof word);
#endif
}
