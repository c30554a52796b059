/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DRV_H
#define NPU_DRV_H

#include <uapi/npu_ioctl.h>

#define NPU_NAME "npu"

struct npu_device;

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
	struct npu_action action;
};

extern struct workqueue_struct *npu_workqueue;

int npu_node_add(struct npu_device *ndev);
void npu_node_del(struct npu_device *ndev);

int npu_pci_register(void);
void npu_pci_unregister(void);

#endif /* NPU_DRV_H */
