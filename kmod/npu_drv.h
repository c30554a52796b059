/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DRV_H
#define NPU_DRV_H

#include <uapi/npu_ioctl.h>

#include "common/npu_class.h"

/* The kernel's copy of any ioctl's argument. */
union npu_ioctl_arg {
	struct npu_info info;
	struct npu_buffer_create buffer_create;
	struct npu_buffer_pin buffer_pin;
	struct npu_buffer_import buffer_import;
	struct npu_buffer_destroy buffer_destroy;
	struct npu_buffer_sync buffer_sync;
	struct npu_queue_create queue_create;
	struct npu_queue_destroy queue_destroy;
	struct npu_fence_wait fence_wait;
	struct npu_fence_watch fence_watch;
	struct npu_context_status context_status;
	struct npu_clock clock;
	struct npu_action action;
};

extern unsigned int npu_watchdog_ms;
extern struct workqueue_struct *npu_workqueue;
extern const struct file_operations npu_fops;

extern struct platform_driver npu_platform_driver;

#ifdef CONFIG_PCI
int npu_pci_register(void);
void npu_pci_unregister(void);
#else
static inline int npu_pci_register(void)
{
	return 0;
}

static inline void npu_pci_unregister(void)
{
}
#endif

#endif /* NPU_DRV_H */
