/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_MMAP_H
#define NPU_MMAP_H

#include <linux/types.h>

struct file;
struct vm_area_struct;

u64 npu_mmap_offset(u32 handle);
int npu_mmap(struct file *file, struct vm_area_struct *vma);

#endif /* NPU_MMAP_H */
