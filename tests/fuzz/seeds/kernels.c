/* A little of everything that the linker treats specially. */
#include <muon.h>

typedef const float *input;

static int zeroes[8];
static int numbers[] = {1, 2, 3};
int *pointer = &numbers[1];

static int twice(int x) { return 2 * x; }
static int recursive(int x) { return x < 2 ? x : recursive(x - 1) + recursive(x - 2); }
int (*functions[])(int) = {twice, recursive};

MUON_KERNEL(1)
void calls(int *out, uint32_t n) {
    volatile char varying[n];
    varying[0] = 1;
    switch (n) {
    case 0: out[1] = *pointer; break;
    case 1: out[2] = functions[out[0]](varying[0]); break;
    case 2: out[3] = zeroes[out[0]]++; break;
    case 3: out[4] = *(uint64_t *)out / (uint64_t)out[2]; break;
    case 4: __builtin_trap();
    }
}

MUON_KERNEL(2)
void shares(input in, float *out, float scale) {
    MUON_SHARED float tile[MUON_LANES];
    MUON_IF (muon_lane_id() < 4)
        muon_shared_store(&tile[muon_lane_id()], in[muon_lane_id()] * scale + 1);
    muon_barrier();
    *out = muon_shared_load(&tile[0]);
}
