/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_FILE_H
#define NPU_FILE_H

#include <linux/fs.h>

extern const struct file_operations npu_fops;

#endif /* NPU_FILE_H */
