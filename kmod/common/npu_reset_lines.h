/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_RESET_LINES_H
#define NPU_RESET_LINES_H

struct device;
struct reset_control;

struct reset_control *npu_reset_lines_get(struct device *dev);

#endif /* NPU_RESET_LINES_H */
