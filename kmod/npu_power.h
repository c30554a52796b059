/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_POWER_H
#define NPU_POWER_H

#include <linux/pm.h>

struct npu_device;

/* For a device whose driver data is its struct npu_device. */
extern const struct dev_pm_ops npu_power_ops;

void npu_power_init(struct npu_device *ndev);
void npu_power_fini(struct npu_device *ndev);

void npu_power_mark_asleep(struct npu_device *ndev);
void npu_power_get(struct npu_device *ndev);
void npu_power_put(struct npu_device *ndev);

#endif /* NPU_POWER_H */
