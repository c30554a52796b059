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

    for (uint32_t start = 0; start < k; start += TILE) {
        for (uint32_t row = first_row; row < first_row + ROWS_PER_WARP; row++) {
            a_tile[row][lane] = top + row < m && start + lane < k ? a[(top + row) * k + start + lane] : 0;
            b_tile[row][lane] = start + row < k && column < n ? b[(start + row) * n + column] : 0;
        }
        muon_barrier();
        for (uint32_t step = 0; step < TILE; step++)
            for (uint32_t row = 0; row < ROWS_PER_WARP; row++)
                sums[row] += a_tile[first_row + row][step] * b_tile[step][lane];
        muon_barrier();
    }
    for (uint32_t row = 0; row < ROWS_PER_WARP; row++)
        if (top + first_row + row < m && column < n)
            product[(top + first_row + row) * n + column] = sums[row];
}
