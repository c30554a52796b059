// SPDX-License-Identifier: GPL-2.0-only
/*
 * /sys/class/npu, and the numbers of its devices.
 *
 * A machine has one such class, but two modules put devices in it, and either
 * must load alone. So it belongs to neither: it is the data of a platform
 * device, which the first module to come makes and the last to go removes. The
 * lock of that device's parent orders their comings and goings.
 */

#include <linux/bitmap.h>
#include <linux/fs.h>
#include <linux/lockdep.h>
#include <linux/platform_device.h>

#include "npu_class.h"

#define NPU_MAX_DEVICES 256

/* The number is that of struct npu_class's layout, on which both modules must agree. */
#define NPU_CLASS_HOLDER NPU_NAME "-class-1"

/* It may outlive the module that made it, so nothing here points into one. */
struct npu_class {
	struct class class;
	struct lock_class_key key;
	char name[sizeof(NPU_NAME)];
	dev_t first_devt;
	DECLARE_BITMAP(minors, NPU_MAX_DEVICES);
	/* Under the lock of platform_bus. */
	unsigned int modules;
};

static struct platform_device *npu_class_holder;

static struct npu_class *npu_class_of(struct platform_device *holder)
{
	return dev_get_platdata(&holder->dev);
}

static struct platform_device *npu_class_find(void)
{
	struct device *dev = bus_find_device_by_name(&platform_bus_type, NULL, NPU_CLASS_HOLDER);

	/* It stays registered for as long as the caller holds the lock, or counts as a user. */
	put_device(dev);
	return dev ? to_platform_device(dev) : NULL;
}

static int npu_class_register(struct npu_class *shared)
{
	int ret;

	lockdep_register_key(&shared->key);
#ifdef class_register
	/* Before Linux 6.4, that macro would put the key into this module. */
	ret = __class_register(&shared->class, &shared->key);
#else
	ret = class_register(&shared->class);
#endif
	if (ret)
		lockdep_unregister_key(&shared->key);
	/* modprobe would take this error to mean that all is well. */
	if (ret == -EEXIST) {
		pr_err(NPU_NAME ": another version of the npu module is loaded; unload it first\n");
		return -EBUSY;
	}
	return ret;
}

static struct platform_device *npu_class_create(void)
{
	static const struct npu_class blank = { .name = NPU_NAME };
	struct platform_device *holder;
	struct npu_class *shared;
	int ret;

	holder = platform_device_register_data(NULL, NPU_CLASS_HOLDER, PLATFORM_DEVID_NONE, &blank,
					       sizeof(blank));
	if (IS_ERR(holder))
		return holder;
	shared = npu_class_of(holder);
	shared->class.name = shared->name;

	ret = alloc_chrdev_region(&shared->first_devt, 0, NPU_MAX_DEVICES, NPU_NAME);
	if (ret)
		goto err_unregister_holder;
	ret = npu_class_register(shared);
	if (ret)
		goto err_unregister_region;
	return holder;

err_unregister_region:
	unregister_chrdev_region(shared->first_devt, NPU_MAX_DEVICES);
err_unregister_holder:
	platform_device_unregister(holder);
	return ERR_PTR(ret);
}

/* A module calls this once, before it probes any device. */
int npu_class_get(void)
{
	device_lock(&platform_bus);
	npu_class_holder = npu_class_find() ?: npu_class_create();
	if (!IS_ERR(npu_class_holder))
		npu_class_of(npu_class_holder)->modules++;
	device_unlock(&platform_bus);
	return PTR_ERR_OR_ZERO(npu_class_holder);
}

void npu_class_put(void)
{
	struct npu_class *shared = npu_class_of(npu_class_holder);

	device_lock(&platform_bus);
	if (!--shared->modules) {
		class_unregister(&shared->class);
		lockdep_unregister_key(&shared->key);
		unregister_chrdev_region(shared->first_devt, NPU_MAX_DEVICES);
		platform_device_unregister(npu_class_holder);
	}
	device_unlock(&platform_bus);
}

/* Gives @dev the class, and the lowest device number that neither module uses. */
int npu_class_number_device(struct device *dev)
{
	struct npu_class *shared = npu_class_of(npu_class_holder);
	unsigned int minor = 0;

	while (test_and_set_bit_lock(minor, shared->minors))
		if (++minor == NPU_MAX_DEVICES)
			return -ENOSPC;
	dev->class = &shared->class;
	dev->devt = MKDEV(MAJOR(shared->first_devt), minor);
	return 0;
}

void npu_class_free_number(struct device *dev)
{
	clear_bit_unlock(MINOR(dev->devt), npu_class_of(npu_class_holder)->minors);
}
