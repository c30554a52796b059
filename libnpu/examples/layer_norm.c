#include "workgroup.h"

/* A workgroup takes one row. */
MUON_KERNEL(WARPS)
void layer_norm(const float *x, const float *scale, const float *bias, float *y, uint32_t columns, float epsilon) {
    x += muon_workgroup_id(0) * columns;
    y += muon_workgroup_id(0) * columns;
    float total = 0, squares = 0;
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        total += x[i];
    float mean = reduce(total, add) / columns;
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        squares += (x[i] - mean) * (x[i] - mean);
    float factor = rsqrtf(reduce(squares, add) / columns + epsilon);
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        y[i] = (x[i] - mean) * factor * scale[i] + bias[i];
}

/* Sixteen rows are whole cache lines, however long a row is. */
MUON_OWNS_LINES(layer_norm, 16);
