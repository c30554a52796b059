/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_SUSPEND_H
#define NPU_SUSPEND_H

#include <linux/pm.h>

/* For a device whose driver data is its struct npu_device. */
extern const struct dev_pm_ops npu_suspend_ops;

#endif /* NPU_SUSPEND_H */
