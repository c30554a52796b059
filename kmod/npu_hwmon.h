/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_HWMON_H
#define NPU_HWMON_H

struct npu_device;

#if IS_ENABLED(CONFIG_HWMON)
void npu_hwmon_init(struct npu_device *ndev);
void npu_hwmon_fini(struct npu_device *ndev);
#else
static inline void npu_hwmon_init(struct npu_device *ndev)
{
}

static inline void npu_hwmon_fini(struct npu_device *ndev)
{
}
#endif

#endif /* NPU_HWMON_H */
