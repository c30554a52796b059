// SPDX-License-Identifier: GPL-2.0-only
/* /dev/npuN, and its class in sysfs. */

#include <linux/fs.h>
#include <linux/idr.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "npu_drv.h"
#include "npu_node.h"

#define NPU_MAX_DEVICES 256

static dev_t npu_first_devt;
static DEFINE_IDA(npu_minors);

/* A process that cannot open the device cannot ask it either. */
static ssize_t max_contexts_show(struct device *dev, struct device_attribute *attr, char *buf)
{
	struct npu_node *node = container_of(dev, struct npu_node, dev);

	return sysfs_emit(buf, "%u\n", node->info->max_contexts);
}
static DEVICE_ATTR_RO(max_contexts);

static struct attribute *npu_node_attrs[] = {
	&dev_attr_max_contexts.attr,
	NULL
};
ATTRIBUTE_GROUPS(npu_node);

static struct class npu_class = {
	.name = NPU_NAME,
	.dev_groups = npu_node_groups,
};

/* From here on, only put_device() frees it, through @release. */
void npu_node_init(struct npu_node *node, struct device *parent, const struct npu_info *info,
		   void (*release)(struct device *dev))
{
	device_initialize(&node->dev);
	node->dev.class = &npu_class;
	node->dev.parent = parent;
	node->dev.release = release;
	node->info = info;
}

int npu_node_add(struct npu_node *node, const struct file_operations *fops)
{
	int minor, ret;

	minor = ida_alloc_max(&npu_minors, NPU_MAX_DEVICES - 1, GFP_KERNEL);
	if (minor < 0)
		return minor;

	node->dev.devt = MKDEV(MAJOR(npu_first_devt), minor);
	ret = dev_set_name(&node->dev, NPU_NAME "%d", minor);
	if (ret)
		goto err_free_minor;

	cdev_init(&node->cdev, fops);
	node->cdev.owner = THIS_MODULE;
	ret = cdev_device_add(&node->cdev, &node->dev);
	if (ret)
		goto err_free_minor;

	dev_info(node->dev.parent, "is %s, with %u x %u cores\n", dev_name(&node->dev),
		 node->info->clusters, node->info->cores);
	return 0;

err_free_minor:
	ida_free(&npu_minors, minor);
	return ret;
}

void npu_node_del(struct npu_node *node)
{
	cdev_device_del(&node->cdev, &node->dev);
	ida_free(&npu_minors, MINOR(node->dev.devt));
}

/* The counterpart of copy_struct_from_user(). */
int npu_copy_out(void __user *to, size_t user_size, const void *from, size_t size)
{
	if (copy_to_user(to, from, min(size, user_size)))
		return -EFAULT;
	if (user_size > size && clear_user(to + size, user_size - size))
		return -EFAULT;
	return 0;
}

int npu_node_register(void)
{
	int ret;

	ret = alloc_chrdev_region(&npu_first_devt, 0, NPU_MAX_DEVICES, NPU_NAME);
	if (ret)
		return ret;
	ret = class_register(&npu_class);
	if (ret)
		unregister_chrdev_region(npu_first_devt, NPU_MAX_DEVICES);
	return ret;
}

void npu_node_unregister(void)
{
	class_unregister(&npu_class);
	unregister_chrdev_region(npu_first_devt, NPU_MAX_DEVICES);
}
