#include <muon.h>

#define TILE MUON_LANES
#define WARPS 4
#define ROWS_PER_WARP (TILE / WARPS)

/* product = a x b, where a is m by k and b is k by n.
 *
 * A workgroup computes one tile of the product. A lane owns a column of it and a warp some rows, and
 * the matching tiles of a and b pass through shared memory. */
MUON_KERNEL(WARPS)
void matmul(const float *a, const float *b, float *product, uint32_t m, uint32_t k, uint32_t n) {
    MUON_SHARED float a_tile[TILE][TILE];
    MUON_SHARED float b_tile[TILE][TILE];
    uint32_t top = muon_workgroup_id(1) * TILE, lane = muon_lane_id();
    uint32_t column = muon_workgroup_id(0) * TILE + lane, first_row = muon_warp_id() * ROWS_PER_WARP;
    float sums[ROWS_PER_WARP] = {0};

    /* Lanes agree on these loops, so plain C will do. */
    for (uint32_t start = 0; start < k; start += TILE) {
        for (uint32_t row = first_row; row < first_row + ROWS_PER_WARP; row++) {
            float from_a = 0, from_b = 0;
            /* & rather than &&, which is a branch of its own. */
            MUON_IF ((top + row < m) & (start + lane < k))
                from_a = a[(top + row) * k + start + lane];
            MUON_IF ((start + row < k) & (column < n))
                from_b = b[(start + row) * n + column];
            muon_shared_store(&a_tile[row][lane], from_a);
            muon_shared_store(&b_tile[row][lane], from_b);
        }
        muon_barrier();
        for (uint32_t step = 0; step < TILE; step++) {
            float from_b = muon_shared_load(&b_tile[step][lane]);
            for (uint32_t row = 0; row < ROWS_PER_WARP; row++)
                sums[row] += muon_shared_load(&a_tile[first_row + row][step]) * from_b;
        }
        muon_barrier();
    }
    for (uint32_t row = 0; row < ROWS_PER_WARP; row++)
        MUON_IF ((top + first_row + row < m) & (column < n))
            product[(top + first_row + row) * n + column] = sums[row];
}
