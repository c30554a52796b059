// SPDX-License-Identifier: GPL-2.0-only
/* The module for a device with our front end. */

#include <linux/module.h>

#include "common/npu_class.h"
#include "npu_debugfs.h"
#include "npu_device.h"
#include "npu_pci.h"
#include "npu_platform.h"

static int __init npu_init(void)
{
	int ret;

	/* Fences and page table entries are read and written in one piece. */
	BUILD_BUG_ON(BITS_PER_LONG < 64);
	/* A host page must not reach into a neighbour's doorbell window. */
	BUILD_BUG_ON(PAGE_SIZE > NPU_WINDOW_SIZE);

	npu_workqueue = alloc_workqueue(NPU_NAME, WQ_UNBOUND | WQ_FREEZABLE, 0);
	if (!npu_workqueue)
		return -ENOMEM;
	ret = npu_class_get();
	if (ret)
		goto err_destroy_workqueue;
	npu_debugfs_register();
	ret = npu_pci_register();
	if (ret)
		goto err_put_class;
	ret = npu_platform_register();
	if (ret)
		goto err_unregister_pci;
	return 0;

err_unregister_pci:
	npu_pci_unregister();
err_put_class:
	npu_debugfs_unregister();
	npu_class_put();
err_destroy_workqueue:
	destroy_workqueue(npu_workqueue);
	return ret;
}
module_init(npu_init);

static void __exit npu_exit(void)
{
	npu_platform_unregister();
	npu_pci_unregister();
	npu_debugfs_unregister();
	npu_class_put();
	destroy_workqueue(npu_workqueue);
}
module_exit(npu_exit);

MODULE_DESCRIPTION("Driver for the Radiance accelerator");
MODULE_LICENSE("GPL");
