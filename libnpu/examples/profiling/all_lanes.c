#include <muon.h>

/* The same with a column for each lane. */
MUON_KERNEL(1)
void matmul(const float *a, const float *b, float *product, uint32_t m, uint32_t k, uint32_t n) {
    uint32_t top = muon_workgroup_id(1) * 16, column = muon_workgroup_id(0) * 16 + muon_lane_id();
    if (column < n)
        for (uint32_t row = top; row < top + 16 && row < m; row++) {
            float sum = 0;
            for (uint32_t step = 0; step < k; step++)
                sum += a[row * k + step] * b[step * n + column];
            product[row * n + column] = sum;
        }
}
