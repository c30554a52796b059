/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_HEALTH_H
#define NPU_HEALTH_H

struct npu_device;

void npu_health_init(struct npu_device *ndev);
void npu_health_fini(struct npu_device *ndev);
void npu_health_watch(struct npu_device *ndev);

#endif /* NPU_HEALTH_H */
