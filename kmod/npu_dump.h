/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DUMP_H
#define NPU_DUMP_H

#include <linux/types.h>

struct npu_device;

void npu_dump_init(struct npu_device *ndev);
void npu_dump_fini(struct npu_device *ndev);
void npu_dump_capture(struct npu_device *ndev, u32 reason, u32 detail);

#endif /* NPU_DUMP_H */
