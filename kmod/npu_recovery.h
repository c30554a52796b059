/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_RECOVERY_H
#define NPU_RECOVERY_H

#include <uapi/npu_dump.h>

struct npu_device;

void npu_recovery_reset(struct npu_device *ndev);
void npu_recover(struct npu_device *ndev, u32 reason, u32 detail);
bool npu_recovery_check_state(struct npu_device *ndev);
void npu_recovery_halt(struct npu_device *ndev);
void npu_recovery_cut_off(struct npu_device *ndev);

#endif /* NPU_RECOVERY_H */
