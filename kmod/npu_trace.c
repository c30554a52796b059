// SPDX-License-Identifier: GPL-2.0-only
/* The code and the data of the tracepoints. */

/* Sparse cannot follow what the kernel makes of them. */
#ifndef __CHECKER__
#define CREATE_TRACE_POINTS
#include "npu_trace.h"
#endif
