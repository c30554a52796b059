/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_POWER_H
#define NPU_POWER_H

struct npu_device;

void npu_power_init(struct npu_device *ndev);
void npu_power_fini(struct npu_device *ndev);

void npu_power_get(struct npu_device *ndev);
void npu_power_put(struct npu_device *ndev);

#endif /* NPU_POWER_H */
