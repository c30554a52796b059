// SPDX-License-Identifier: GPL-2.0-only
/*
 * The module for Radiance as built: cores with no command processor, MMU or interrupt.
 *
 * Nothing here can be shared or confined, since a program can point its cluster
 * at any memory of the host's. So one privileged opener gets the registers and
 * the reserved memory, and the driver only stops the cores when it has left.
 */

#include <linux/capability.h>
#include <linux/clk.h>
#include <linux/fs.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/mod_devicetable.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/of_reserved_mem.h>
#include <linux/platform_device.h>
#include <linux/property.h>
#include <linux/security.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "../common/npu_class.h"
#include "../common/npu_compat.h"
#include "../common/npu_node.h"
#include "../common/npu_reset_lines.h"

/* No register tells these. */
#define NPU_AS_BUILT_WARPS		8
#define NPU_AS_BUILT_LANES		16
#define NPU_AS_BUILT_REGISTERS		256
#define NPU_AS_BUILT_SHARED_BYTES	0x20000
#define NPU_AS_BUILT_MAX_CORES		2

static unsigned int watchdog_ms = 10000;
module_param(watchdog_ms, uint, 0644);
MODULE_PARM_DESC(watchdog_ms, "Longest turn of a dispatch, for the next opener (0: no limit)");

/* Physical addresses that mmap() finds at @offset. */
struct npu_as_built_window {
	u64 offset;
	phys_addr_t start;
	u64 size;
};

struct npu_as_built {
	struct npu_node node;
	struct npu_info info;
	struct clk_bulk_data *clocks;
	int clock_count;
	/* The memory, the control registers, and each cluster. */
	struct npu_as_built_window windows[2 + NPU_BARE_MAX_CLUSTERS];
	/* Its own, so that it outlives the inode of whichever node was opened. */
	struct address_space mapping;
	/* Stands in for the registers after a removal. */
	struct page *dummy_page;

	/* Protects the rest. */
	struct mutex lock;
	/* NULL after a removal. */
	void __iomem *control;
	void __iomem *clusters[NPU_BARE_MAX_CLUSTERS];
};

/* Open devices, by the address of their memory, which a file keeps even past a rebind. */
static DEFINE_XARRAY(npu_as_built_claims);

static void npu_as_built_stop(struct npu_as_built *chip)
{
	lockdep_assert_held(&chip->lock);

	if (chip->control)
		writel(1, chip->control + NPU_BARE_REG_HOLD);
}

/* No reset restores these registers, and the last opener may have written anything there. */
static void npu_as_built_aim_clusters(struct npu_as_built *chip)
{
	unsigned int n;

	for (n = 0; n < chip->info.clusters; n++)
		writeq(chip->windows[0].start, chip->clusters[n] + NPU_BARE_CLUSTER_BASE);
}

static int npu_as_built_open(struct inode *inode, struct file *file)
{
	struct npu_as_built *chip = container_of(inode->i_cdev, struct npu_as_built, node.cdev);
	int ret = -ENODEV;

	/* The opener can write any memory, as through /dev/mem. */
	if (!capable(CAP_SYS_RAWIO) || security_locked_down(LOCKDOWN_DEV_MEM))
		return -EPERM;

	mutex_lock(&chip->lock);
	if (chip->control)
		ret = xa_insert(&npu_as_built_claims, chip->windows[0].start, chip, GFP_KERNEL);
	if (!ret) {
		npu_as_built_aim_clusters(chip);
		chip->mapping.host = inode;
		chip->mapping.a_ops = file->f_mapping->a_ops;
		file->f_mapping = &chip->mapping;
		file->private_data = chip;
	}
	mutex_unlock(&chip->lock);
	return ret;
}

static int npu_as_built_release(struct inode *inode, struct file *file)
{
	struct npu_as_built *chip = file->private_data;

	mutex_lock(&chip->lock);
	npu_as_built_stop(chip);
	xa_erase(&npu_as_built_claims, chip->windows[0].start);
	mutex_unlock(&chip->lock);
	return 0;
}

static long npu_as_built_ioctl(struct file *file, unsigned int cmd, unsigned long pointer)
{
	struct npu_as_built *chip = file->private_data;
	struct npu_info info = chip->info;

	if ((cmd ^ NPU_IOCTL_INFO) & ~IOCSIZE_MASK)
		return -ENOTTY;
	if (_IOC_SIZE(cmd) < offsetofend(struct npu_info, reserved))
		return -EINVAL;
	if (!READ_ONCE(chip->control))
		return -ENODEV;

	info.watchdog_ms = READ_ONCE(watchdog_ms);
	return npu_copy_out((void __user *)pointer, _IOC_SIZE(cmd), &info, sizeof(info));
}

static unsigned long npu_as_built_pfn(const struct npu_as_built_window *window, pgoff_t pgoff)
{
	return PHYS_PFN(window->start - window->offset) + pgoff;
}

static vm_fault_t npu_as_built_fault(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	const struct npu_as_built_window *window = vma->vm_private_data;
	struct npu_as_built *chip = vma->vm_file->private_data;
	vm_fault_t ret;

	mutex_lock(&chip->lock);
	/* The memory stays reserved whatever becomes of the driver. */
	if (chip->control || window->offset == NPU_MMAP_BARE_MEMORY)
		ret = vmf_insert_pfn(vma, vmf->address, npu_as_built_pfn(window, vmf->pgoff));
	else
		ret = vmf_insert_pfn_prot(vma, vmf->address, page_to_pfn(chip->dummy_page),
					  vm_get_page_prot(vma->vm_flags));
	mutex_unlock(&chip->lock);
	return ret;
}

static const struct vm_operations_struct npu_as_built_vm_ops = {
	.fault = npu_as_built_fault,
};

static struct npu_as_built_window *npu_as_built_find_window(struct npu_as_built *chip, u64 offset,
							    u64 size)
{
	struct npu_as_built_window *window;

	for (window = chip->windows; window < chip->windows + ARRAY_SIZE(chip->windows); window++)
		if (offset - window->offset < window->size &&
		    size <= window->size - (offset - window->offset))
			return window;
	return NULL;
}

static int npu_as_built_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct npu_as_built_window *window;

	/* A lockdown may have begun since the open. */
	if (security_locked_down(LOCKDOWN_DEV_MEM))
		return -EPERM;
	window = npu_as_built_find_window(file->private_data, (u64)vma->vm_pgoff << PAGE_SHIFT,
					  vma->vm_end - vma->vm_start);
	if (!window || !(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	/* The host and the clusters meet in a coherent cache, so the memory stays cached. */
	if (window->offset != NPU_MMAP_BARE_MEMORY)
		vma->vm_page_prot = pgprot_noncached(vm_get_page_prot(vma->vm_flags));
	vma->vm_private_data = window;
	vma->vm_ops = &npu_as_built_vm_ops;
	return 0;
}

static const struct file_operations npu_as_built_fops = {
	.owner = THIS_MODULE,
	.open = npu_as_built_open,
	.release = npu_as_built_release,
	.unlocked_ioctl = npu_as_built_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = npu_as_built_mmap,
};

/* The cores check no address, so all that they can name must be theirs. */
static int npu_as_built_find_memory(struct npu_as_built *chip, struct device *dev)
{
	struct device_node *region = of_parse_phandle(dev->of_node, "memory-region", 0);
	struct reserved_mem *memory = region ? of_reserved_mem_lookup(region) : NULL;
	bool is_reusable = of_property_read_bool(region, "reusable");

	of_node_put(region);
	if (!IS_ENABLED(CONFIG_OF_RESERVED_MEM))
		return dev_err_probe(dev, -ENODEV, "the kernel lacks CONFIG_OF_RESERVED_MEM\n");
	if (!memory || is_reusable || memory->size != NPU_ADDRESS_SPACE_SIZE ||
	    !IS_ALIGNED(memory->base, NPU_ADDRESS_SPACE_SIZE))
		return dev_err_probe(dev, -EINVAL,
				     "memory-region must reserve 2 GiB, aligned, from boot on\n");

	chip->windows[0] = (struct npu_as_built_window) {
		NPU_MMAP_BARE_MEMORY, memory->base, memory->size
	};
	chip->info.dma_bits = fls64(memory->base + memory->size - 1);
	return 0;
}

static int npu_as_built_find_registers(struct npu_as_built *chip, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct resource *res;
	unsigned int n;

	chip->control = devm_platform_get_and_ioremap_resource(pdev, 0, &res);
	if (IS_ERR(chip->control))
		return PTR_ERR(chip->control);
	if (!PAGE_ALIGNED(res->start) || resource_size(res) < NPU_BARE_CONTROL_SIZE)
		return dev_err_probe(dev, -EINVAL, "%pR cannot be the control registers\n", res);
	chip->windows[1] = (struct npu_as_built_window) {
		NPU_MMAP_REGISTERS, res->start, PAGE_SIZE
	};

	for (n = 0; (res = platform_get_resource(pdev, IORESOURCE_MEM, 1 + n)); n++) {
		if (n == NPU_BARE_MAX_CLUSTERS || !PAGE_ALIGNED(res->start) ||
		    resource_size(res) != NPU_BARE_CLUSTER_SIZE)
			return dev_err_probe(dev, -EINVAL, "%pR cannot be cluster %u\n", res, n);
		chip->clusters[n] = devm_ioremap_resource(dev, res);
		if (IS_ERR(chip->clusters[n]))
			return PTR_ERR(chip->clusters[n]);
		chip->windows[2 + n] = (struct npu_as_built_window) {
			NPU_MMAP_BARE_CLUSTERS + n * NPU_BARE_CLUSTER_SIZE, res->start,
			NPU_BARE_CLUSTER_SIZE
		};
	}
	chip->info.clusters = n;
	return n ? 0 : dev_err_probe(dev, -EINVAL, "reg names no cluster\n");
}

static int npu_as_built_describe(struct npu_info *info, struct device *dev)
{
	info->abi_major = NPU_ABI_MAJOR;
	info->capabilities = NPU_CAP_BARE;
	info->features = NPU_FEATURE_F32 | NPU_FEATURE_BF16 | (uintptr_t)device_get_match_data(dev);
	if (device_property_read_bool(dev, "ucb-bar,gemmini"))
		info->features |= NPU_FEATURE_GEMMINI;
	info->warps = NPU_AS_BUILT_WARPS;
	info->lanes = NPU_AS_BUILT_LANES;
	info->registers = NPU_AS_BUILT_REGISTERS;
	info->shared_bytes = NPU_AS_BUILT_SHARED_BYTES;
	info->max_contexts = 1;
	info->address_space = NPU_ADDRESS_SPACE_SIZE;

	info->cores = NPU_AS_BUILT_MAX_CORES;
	device_property_read_u32(dev, "ucb-bar,cores-per-cluster", &info->cores);
	if (!info->cores || info->cores > NPU_AS_BUILT_MAX_CORES)
		return dev_err_probe(dev, -EINVAL, "claims %u cores a cluster\n", info->cores);
	return 0;
}

static void npu_as_built_free(struct device *node)
{
	struct npu_as_built *chip = container_of(node, struct npu_as_built, node.dev);

	if (chip->dummy_page)
		__free_page(chip->dummy_page);
	mutex_destroy(&chip->lock);
	kfree(chip);
}

static void npu_as_built_put(void *data)
{
	struct npu_as_built *chip = data;

	put_device(&chip->node.dev);
}

/* The file and its mappings may outlive this. */
static void npu_as_built_halt(struct npu_as_built *chip)
{
	void __iomem *control;

	mutex_lock(&chip->lock);
	/* First, so that the opener cannot start the cores again. */
	unmap_mapping_range(&chip->mapping, 0, NPU_MMAP_BARE_MEMORY, 1);
	npu_as_built_stop(chip);
	control = chip->control;
	WRITE_ONCE(chip->control, NULL);
	mutex_unlock(&chip->lock);

	if (control) {
		/* The write must land while the clocks run. */
		readl(control + NPU_BARE_REG_FINISHED);
		clk_bulk_disable_unprepare(chip->clock_count, chip->clocks);
	}
}

static int npu_as_built_init(struct npu_as_built *chip, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	int ret;

	chip->dummy_page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!chip->dummy_page)
		return -ENOMEM;
	ret = npu_as_built_describe(&chip->info, dev) ?: npu_as_built_find_memory(chip, dev);
	if (ret)
		return ret;
	ret = npu_as_built_find_registers(chip, pdev) ?:
	      PTR_ERR_OR_ZERO(npu_reset_lines_get(dev));
	if (ret)
		return ret;

	chip->clock_count = devm_clk_bulk_get_all(dev, &chip->clocks);
	if (chip->clock_count < 0)
		return dev_err_probe(dev, chip->clock_count, "cannot get its clocks\n");
	ret = clk_bulk_prepare_enable(chip->clock_count, chip->clocks);
	if (ret)
		return ret;
	/* Some configurations run from power-on. */
	writel(1, chip->control + NPU_BARE_REG_HOLD);
	return 0;
}

static int npu_as_built_probe(struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct npu_as_built *chip;
	int ret;

	chip = kzalloc(sizeof(*chip), GFP_KERNEL);
	if (!chip)
		return -ENOMEM;
	mutex_init(&chip->lock);
	address_space_init_once(&chip->mapping);
	npu_node_init(&chip->node, dev, &chip->info, npu_as_built_free);
	platform_set_drvdata(pdev, chip);

	ret = devm_add_action_or_reset(dev, npu_as_built_put, chip) ?:
	      npu_as_built_init(chip, pdev);
	if (ret)
		return ret;
	ret = npu_node_add(&chip->node, &npu_as_built_fops);
	if (ret)
		npu_as_built_halt(chip);
	return ret;
}

static void npu_as_built_remove(struct platform_device *pdev)
{
	struct npu_as_built *chip = platform_get_drvdata(pdev);

	npu_node_del(&chip->node);
	npu_as_built_halt(chip);
}

NPU_DEFINE_REMOVE(npu_as_built_remove)

static void npu_as_built_shutdown(struct platform_device *pdev)
{
	npu_as_built_halt(platform_get_drvdata(pdev));
}

static const struct of_device_id npu_as_built_ids[] = {
	{ .compatible = "ucb-bar,radiance-cores" },
	{ .compatible = "ucb-bar,radiance-cores-emulated", .data = (void *)NPU_FEATURE_EMULATED },
	{ }
};
MODULE_DEVICE_TABLE(of, npu_as_built_ids);

static struct platform_driver npu_as_built_driver = {
	.probe = npu_as_built_probe,
	.remove = npu_as_built_remove_callback,
	.shutdown = npu_as_built_shutdown,
	.driver = {
		.name = NPU_NAME "-as-built",
		.of_match_table = npu_as_built_ids,
	},
};

static int __init npu_as_built_module_init(void)
{
	int ret;

	ret = npu_class_get();
	if (ret)
		return ret;
	ret = platform_driver_register(&npu_as_built_driver);
	if (ret)
		npu_class_put();
	return ret;
}
module_init(npu_as_built_module_init);

static void __exit npu_as_built_module_exit(void)
{
	platform_driver_unregister(&npu_as_built_driver);
	npu_class_put();
}
module_exit(npu_as_built_module_exit);

MODULE_DESCRIPTION("Driver for the Radiance accelerator as built");
MODULE_LICENSE("GPL");
