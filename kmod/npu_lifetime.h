/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_LIFETIME_H
#define NPU_LIFETIME_H

#include "npu_ioctl_arg.h"

struct file;
struct npu_context;
struct npu_device;

int npu_context_open(struct npu_device *ndev, struct file *file);
void npu_context_close(struct npu_context *ctx);
bool npu_context_try_unplug(struct npu_context *ctx);

int npu_ioctl_info(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_context_status(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_context_restart(struct npu_context *ctx, union npu_ioctl_arg *arg);

#endif /* NPU_LIFETIME_H */
