/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_PLATFORM_H
#define NPU_PLATFORM_H

#ifdef CONFIG_OF
int npu_platform_register(void);
void npu_platform_unregister(void);
#else
static inline int npu_platform_register(void)
{
	return 0;
}

static inline void npu_platform_unregister(void)
{
}
#endif

#endif /* NPU_PLATFORM_H */
