#include "workgroup.h"

/* A workgroup takes one row. */
MUON_KERNEL(WARPS) void softmax(const float *x, float *y, uint32_t columns) {
    x += muon_workgroup_id(0) * columns;
    y += muon_workgroup_id(0) * columns;
    float largest = -INFINITY, total = 0;
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        largest = fmaxf(largest, x[i]);
    largest = reduce(largest, fmaxf);
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        total += y[i] = expf(x[i] - largest);
    total = reduce(total, add);
    for (uint32_t i = thread_id(); i < columns; i += THREADS)
        y[i] /= total;
}

/* Sixteen rows are whole cache lines, however long a row is. */
MUON_OWNS_LINES(softmax, 16);
