/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_HANDLE_H
#define NPU_HANDLE_H

#include "npu_ioctl_arg.h"

struct npu_context;

void npu_buffer_detach_all(struct npu_context *ctx);

int npu_ioctl_buffer_create(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_buffer_pin(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_buffer_import(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_buffer_destroy(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_buffer_sync(struct npu_context *ctx, union npu_ioctl_arg *arg);

#endif /* NPU_HANDLE_H */
