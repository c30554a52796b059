/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_USAGE_H
#define NPU_USAGE_H

#include "npu_ioctl_arg.h"

struct file;
struct npu_context;
struct seq_file;

void npu_usage_update(struct npu_context *ctx);
void npu_usage_add_memory(struct npu_context *ctx, s64 bytes, bool imported);
void npu_show_fdinfo(struct seq_file *out, struct file *file);
int npu_ioctl_clock(struct npu_context *ctx, union npu_ioctl_arg *arg);
int npu_ioctl_quotas(struct npu_context *ctx, union npu_ioctl_arg *arg);

#endif /* NPU_USAGE_H */
