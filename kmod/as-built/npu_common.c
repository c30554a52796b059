// SPDX-License-Identifier: GPL-2.0-only
/* This module's own copy of the common code, since Kbuild links an object into only one. */

#include "../common/npu_class.c"
#include "../common/npu_node.c"
#include "../common/npu_reset_lines.c"
