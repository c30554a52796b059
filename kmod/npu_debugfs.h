/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DEBUGFS_H
#define NPU_DEBUGFS_H

struct npu_device;

#ifdef CONFIG_DEBUG_FS
void npu_debugfs_register(void);
void npu_debugfs_unregister(void);
void npu_debugfs_init(struct npu_device *ndev);
void npu_debugfs_fini(struct npu_device *ndev);
#else
static inline void npu_debugfs_register(void)
{
}

static inline void npu_debugfs_unregister(void)
{
}

static inline void npu_debugfs_init(struct npu_device *ndev)
{
}

static inline void npu_debugfs_fini(struct npu_device *ndev)
{
}
#endif

#endif /* NPU_DEBUGFS_H */
