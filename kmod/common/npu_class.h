/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_CLASS_H
#define NPU_CLASS_H

#include <linux/types.h>

#define NPU_NAME "npu"

struct device;

int npu_class_get(void);
void npu_class_put(void);

int npu_class_number_device(struct device *dev);
void npu_class_free_number(struct device *dev);

#endif /* NPU_CLASS_H */
