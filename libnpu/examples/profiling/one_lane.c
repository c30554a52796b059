#include <muon.h>

/* product = a x b, as on a processor: one lane works through a whole tile of 16 by 16. */
MUON_SCALAR_KERNEL(1)
void matmul(const float *a, const float *b, float *product, uint32_t m, uint32_t k, uint32_t n) {
    uint32_t top = muon_workgroup_id(1) * 16, left = muon_workgroup_id(0) * 16;
    for (uint32_t row = top; row < top + 16 && row < m; row++)
        for (uint32_t column = left; column < left + 16 && column < n; column++) {
            float sum = 0;
            for (uint32_t step = 0; step < k; step++)
                sum += a[row * k + step] * b[step * n + column];
            product[row * n + column] = sum;
        }
}
