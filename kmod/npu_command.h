/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_COMMAND_H
#define NPU_COMMAND_H

#include <linux/types.h>

struct npu_context;
struct npu_device;

int npu_command(struct npu_context *ctx, u8 operation, u8 queue);
int npu_command_run(struct npu_device *ndev, u8 operation, u8 context, u8 queue);
void npu_command_replay(struct npu_device *ndev);

#endif /* NPU_COMMAND_H */
