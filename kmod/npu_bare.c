// SPDX-License-Identifier: GPL-2.0-only
/*
 * Radiance as built: bare cores, with no command processor, MMU or interrupt.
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
#include <linux/slab.h>
#include <linux/xarray.h>

#include "npu_compat.h"
#include "npu_drv.h"
#include "npu_node.h"

/* No register tells these. */
#define NPU_BARE_WARPS		8
#define NPU_BARE_LANES		16
#define NPU_BARE_REGISTERS	256
#define NPU_BARE_SHARED_BYTES	0x20000
#define NPU_BARE_MAX_CORES	2

/* Physical addresses that mmap() finds at @offset. */
struct npu_bare_window {
	u64 offset;
	phys_addr_t start;
	u64 size;
};

struct npu_bare {
	struct npu_node node;
	struct npu_info info;
	struct clk_bulk_data *clocks;
	int clock_count;
	/* The memory, the control registers, and each cluster. */
	struct npu_bare_window windows[2 + NPU_BARE_MAX_CLUSTERS];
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
static DEFINE_XARRAY(npu_bare_claims);

static void npu_bare_stop(struct npu_bare *bare)
{
	lockdep_assert_held(&bare->lock);

	if (bare->control)
		writel(1, bare->control + NPU_BARE_REG_HOLD);
}

/* No reset restores these registers, and the last opener may have written anything there. */
static void npu_bare_aim_clusters(struct npu_bare *bare)
{
	unsigned int n;

	for (n = 0; n < bare->info.clusters; n++)
		writeq(bare->windows[0].start, bare->clusters[n] + NPU_BARE_CLUSTER_BASE);
}

static int npu_bare_open(struct inode *inode, struct file *file)
{
	struct npu_bare *bare = container_of(inode->i_cdev, struct npu_bare, node.cdev);
	int ret = -ENODEV;

	if (!capable(CAP_SYS_RAWIO))
		return -EPERM;

	mutex_lock(&bare->lock);
	if (bare->control)
		ret = xa_insert(&npu_bare_claims, bare->windows[0].start, bare, GFP_KERNEL);
	if (!ret) {
		npu_bare_aim_clusters(bare);
		bare->mapping.host = inode;
		bare->mapping.a_ops = file->f_mapping->a_ops;
		file->f_mapping = &bare->mapping;
		file->private_data = bare;
	}
	mutex_unlock(&bare->lock);
	return ret;
}

static int npu_bare_release(struct inode *inode, struct file *file)
{
	struct npu_bare *bare = file->private_data;

	mutex_lock(&bare->lock);
	npu_bare_stop(bare);
	xa_erase(&npu_bare_claims, bare->windows[0].start);
	mutex_unlock(&bare->lock);
	return 0;
}

static long npu_bare_ioctl(struct file *file, unsigned int cmd, unsigned long pointer)
{
	struct npu_bare *bare = file->private_data;
	struct npu_info info = bare->info;

	if ((cmd ^ NPU_IOCTL_INFO) & ~IOCSIZE_MASK)
		return -ENOTTY;
	if (_IOC_SIZE(cmd) < offsetofend(struct npu_info, reserved))
		return -EINVAL;
	if (!READ_ONCE(bare->control))
		return -ENODEV;

	info.watchdog_ms = READ_ONCE(npu_watchdog_ms);
	return npu_copy_out((void __user *)pointer, _IOC_SIZE(cmd), &info, sizeof(info));
}

static unsigned long npu_bare_pfn(const struct npu_bare_window *window, pgoff_t pgoff)
{
	return PHYS_PFN(window->start - window->offset) + pgoff;
}

static vm_fault_t npu_bare_fault(struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	const struct npu_bare_window *window = vma->vm_private_data;
	struct npu_bare *bare = vma->vm_file->private_data;
	vm_fault_t ret;

	mutex_lock(&bare->lock);
	/* The memory stays reserved whatever becomes of the driver. */
	if (bare->control || window->offset == NPU_MMAP_BARE_MEMORY)
		ret = vmf_insert_pfn(vma, vmf->address, npu_bare_pfn(window, vmf->pgoff));
	else
		ret = vmf_insert_pfn_prot(vma, vmf->address, page_to_pfn(bare->dummy_page),
					  vm_get_page_prot(vma->vm_flags));
	mutex_unlock(&bare->lock);
	return ret;
}

static const struct vm_operations_struct npu_bare_vm_ops = {
	.fault = npu_bare_fault,
};

static struct npu_bare_window *npu_bare_find_window(struct npu_bare *bare, u64 offset, u64 size)
{
	struct npu_bare_window *window;

	for (window = bare->windows; window < bare->windows + ARRAY_SIZE(bare->windows); window++)
		if (offset - window->offset < window->size &&
		    size <= window->size - (offset - window->offset))
			return window;
	return NULL;
}

static int npu_bare_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct npu_bare_window *window;

	window = npu_bare_find_window(file->private_data, (u64)vma->vm_pgoff << PAGE_SHIFT,
				      vma->vm_end - vma->vm_start);
	if (!window || !(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;

	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);
	/* The host and the clusters meet in a coherent cache, so the memory stays cached. */
	if (window->offset != NPU_MMAP_BARE_MEMORY)
		vma->vm_page_prot = pgprot_noncached(vm_get_page_prot(vma->vm_flags));
	vma->vm_private_data = window;
	vma->vm_ops = &npu_bare_vm_ops;
	return 0;
}

static const struct file_operations npu_bare_fops = {
	.owner = THIS_MODULE,
	.open = npu_bare_open,
	.release = npu_bare_release,
	.unlocked_ioctl = npu_bare_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = npu_bare_mmap,
};

/* The cores check no address, so all that they can name must be theirs. */
static int npu_bare_find_memory(struct npu_bare *bare, struct device *dev)
{
	struct device_node *region = of_parse_phandle(dev->of_node, "memory-region", 0);
	struct reserved_mem *memory = region ? of_reserved_mem_lookup(region) : NULL;
	bool is_reusable = of_property_read_bool(region, "reusable");

	of_node_put(region);
	if (!memory || is_reusable || memory->size != NPU_ADDRESS_SPACE_SIZE ||
	    !IS_ALIGNED(memory->base, NPU_ADDRESS_SPACE_SIZE))
		return dev_err_probe(dev, -EINVAL,
				     "memory-region must reserve 2 GiB, aligned, from boot on\n");

	bare->windows[0] = (struct npu_bare_window) {
		NPU_MMAP_BARE_MEMORY, memory->base, memory->size
	};
	bare->info.dma_bits = fls64(memory->base + memory->size - 1);
	return 0;
}

static int npu_bare_find_registers(struct npu_bare *bare, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct resource *res;
	unsigned int n;

	bare->control = devm_platform_get_and_ioremap_resource(pdev, 0, &res);
	if (IS_ERR(bare->control))
		return PTR_ERR(bare->control);
	if (!PAGE_ALIGNED(res->start) || resource_size(res) < NPU_BARE_CONTROL_SIZE)
		return dev_err_probe(dev, -EINVAL, "%pR cannot be the control registers\n", res);
	bare->windows[1] = (struct npu_bare_window) { NPU_MMAP_REGISTERS, res->start, PAGE_SIZE };

	for (n = 0; (res = platform_get_resource(pdev, IORESOURCE_MEM, 1 + n)); n++) {
		if (n == NPU_BARE_MAX_CLUSTERS || !PAGE_ALIGNED(res->start) ||
		    resource_size(res) != NPU_BARE_CLUSTER_SIZE)
			return dev_err_probe(dev, -EINVAL, "%pR cannot be cluster %u\n", res, n);
		bare->clusters[n] = devm_ioremap_resource(dev, res);
		if (IS_ERR(bare->clusters[n]))
			return PTR_ERR(bare->clusters[n]);
		bare->windows[2 + n] = (struct npu_bare_window) {
			NPU_MMAP_BARE_CLUSTERS + n * NPU_BARE_CLUSTER_SIZE, res->start,
			NPU_BARE_CLUSTER_SIZE
		};
	}
	bare->info.clusters = n;
	return n ? 0 : dev_err_probe(dev, -EINVAL, "reg names no cluster\n");
}

static int npu_bare_describe(struct npu_info *info, struct device *dev)
{
	info->abi_major = NPU_ABI_MAJOR;
	info->capabilities = NPU_CAP_BARE;
	info->features = NPU_FEATURE_F32 | NPU_FEATURE_BF16 | (uintptr_t)device_get_match_data(dev);
	if (device_property_read_bool(dev, "ucb-bar,gemmini"))
		info->features |= NPU_FEATURE_GEMMINI;
	info->warps = NPU_BARE_WARPS;
	info->lanes = NPU_BARE_LANES;
	info->registers = NPU_BARE_REGISTERS;
	info->shared_bytes = NPU_BARE_SHARED_BYTES;
	info->max_contexts = 1;
	info->address_space = NPU_ADDRESS_SPACE_SIZE;

	info->cores = NPU_BARE_MAX_CORES;
	device_property_read_u32(dev, "ucb-bar,cores-per-cluster", &info->cores);
	if (!info->cores || info->cores > NPU_BARE_MAX_CORES)
		return dev_err_probe(dev, -EINVAL, "claims %u cores a cluster\n", info->cores);
	return 0;
}

static void npu_bare_free(struct device *node)
{
	struct npu_bare *bare = container_of(node, struct npu_bare, node.dev);

	if (bare->dummy_page)
		__free_page(bare->dummy_page);
	mutex_destroy(&bare->lock);
	kfree(bare);
}

static void npu_bare_put(void *data)
{
	struct npu_bare *bare = data;

	put_device(&bare->node.dev);
}

/* The file and its mappings may outlive this. */
static void npu_bare_halt(struct npu_bare *bare)
{
	void __iomem *control;

	mutex_lock(&bare->lock);
	/* First, so that the opener cannot start the cores again. */
	unmap_mapping_range(&bare->mapping, 0, NPU_MMAP_BARE_MEMORY, 1);
	npu_bare_stop(bare);
	control = bare->control;
	WRITE_ONCE(bare->control, NULL);
	mutex_unlock(&bare->lock);

	if (control) {
		/* The write must land while the clocks run. */
		readl(control + NPU_BARE_REG_FINISHED);
		clk_bulk_disable_unprepare(bare->clock_count, bare->clocks);
	}
}

static int npu_bare_init(struct npu_bare *bare, struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	int ret;

	bare->dummy_page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!bare->dummy_page)
		return -ENOMEM;
	ret = npu_bare_describe(&bare->info, dev) ?: npu_bare_find_memory(bare, dev);
	if (ret)
		return ret;
	ret = npu_bare_find_registers(bare, pdev) ?: PTR_ERR_OR_ZERO(npu_platform_get_resets(dev));
	if (ret)
		return ret;

	bare->clock_count = devm_clk_bulk_get_all(dev, &bare->clocks);
	if (bare->clock_count < 0)
		return dev_err_probe(dev, bare->clock_count, "cannot get its clocks\n");
	ret = clk_bulk_prepare_enable(bare->clock_count, bare->clocks);
	if (ret)
		return ret;
	/* Some configurations run from power-on. */
	writel(1, bare->control + NPU_BARE_REG_HOLD);
	return 0;
}

static int npu_bare_probe(struct platform_device *pdev)
{
	struct device *dev = &pdev->dev;
	struct npu_bare *bare;
	int ret;

	bare = kzalloc(sizeof(*bare), GFP_KERNEL);
	if (!bare)
		return -ENOMEM;
	mutex_init(&bare->lock);
	address_space_init_once(&bare->mapping);
	npu_node_init(&bare->node, dev, &bare->info, npu_bare_free);
	platform_set_drvdata(pdev, bare);

	ret = devm_add_action_or_reset(dev, npu_bare_put, bare) ?: npu_bare_init(bare, pdev);
	if (ret)
		return ret;
	ret = npu_node_add(&bare->node, &npu_bare_fops);
	if (ret)
		npu_bare_halt(bare);
	return ret;
}

static void npu_bare_remove(struct platform_device *pdev)
{
	struct npu_bare *bare = platform_get_drvdata(pdev);

	npu_node_del(&bare->node);
	npu_bare_halt(bare);
}

NPU_DEFINE_REMOVE(npu_bare_remove)

static void npu_bare_shutdown(struct platform_device *pdev)
{
	npu_bare_halt(platform_get_drvdata(pdev));
}

static const struct of_device_id npu_bare_ids[] = {
	{ .compatible = "ucb-bar,radiance-cores" },
	{ .compatible = "ucb-bar,radiance-cores-emulated", .data = (void *)NPU_FEATURE_EMULATED },
	{ }
};
MODULE_DEVICE_TABLE(of, npu_bare_ids);

struct platform_driver npu_bare_driver = {
	.probe = npu_bare_probe,
	.remove = npu_bare_remove_callback,
	.shutdown = npu_bare_shutdown,
	.driver = {
		.name = NPU_NAME "-bare",
		.of_match_table = npu_bare_ids,
	},
};
