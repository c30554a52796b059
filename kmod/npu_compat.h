/* SPDX-License-Identifier: GPL-2.0-only */
/* What older kernels lack. Kbuild defines the NPU_HAS_* macros. */
#ifndef NPU_COMPAT_H
#define NPU_COMPAT_H

#include <linux/mm.h>

#ifndef NPU_HAS_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}

static inline void vm_flags_clear(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags &= ~flags;
}
#endif

#endif /* NPU_COMPAT_H */
