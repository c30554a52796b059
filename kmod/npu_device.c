// SPDX-License-Identifier: GPL-2.0-only
/* The device on any bus: its registers, clocks and reset. */

#include <linux/clk.h>
#include <linux/dma-mapping.h>
#include <linux/iopoll.h>

#include "npu_device.h"

/* Fifty times what the hardware may take, which allows for an emulator. */
#define NPU_COMMAND_TIMEOUT_US	(5 * USEC_PER_SEC)
#define NPU_COMMAND_POLL_US	20

/* Unbound, so that a context with much to scan holds up no other work. */
struct workqueue_struct *npu_workqueue;

/* Writes a register that makes the device busy, and waits for the outcome. */
int npu_device_run(struct npu_device *ndev, u32 reg, u32 value)
{
	u32 status;
	int ret;

	npu_write(ndev, reg, value);
	ret = readl_poll_timeout(ndev->regs + NPU_REG_STATUS, status,
				 status == NPU_ABSENT || !(status & NPU_STATUS_BUSY),
				 NPU_COMMAND_POLL_US, NPU_COMMAND_TIMEOUT_US);
	if (ret)
		return ret;
	if (status == NPU_ABSENT)
		return -ENODEV;
	return status & NPU_STATUS_ERROR ? -EIO : 0;
}

int npu_device_set_clocks(struct npu_device *ndev, bool on)
{
	int ret = 0;

	if (on && !ndev->clocked)
		ret = clk_bulk_prepare_enable(ndev->bus.clock_count, ndev->bus.clocks);
	else if (!on && ndev->clocked)
		clk_bulk_disable_unprepare(ndev->bus.clock_count, ndev->bus.clocks);
	ndev->clocked = on && !ret;
	return ret;
}

/* For memory that the device has been shown, and has since been told to forget. */
void npu_device_free_coherent(struct npu_device *ndev, size_t size, void *memory, dma_addr_t dma)
{
	if (!READ_ONCE(ndev->rogue))
		dma_free_coherent(ndev->dev, size, memory, dma);
}

/* Whatever this returns, the device has stopped using memory or is marked as rogue. */
int npu_device_reset(struct npu_device *ndev)
{
	int ret = npu_device_run(ndev, NPU_REG_RESET, NPU_RESET_DEVICE);

	/* Some buses read a missing device as zeroes, which looks like success. */
	if (!ret && npu_read(ndev, NPU_REG_IDENTITY) != NPU_IDENTITY)
		ret = -ENODEV;
	if (!ret && ndev->bus.allow_dma)
		ndev->bus.allow_dma(ndev);
	if (ret && ndev->bus.stop_dma(ndev) && ndev->table) {
		dev_err(ndev->dev, "cannot be stopped, so its memory will never be freed\n");
		WRITE_ONCE(ndev->rogue, true);
	}
	memset(ndev->jobs, 0, sizeof(ndev->jobs));
	ndev->doorbells_seen = 0;
	return ret;
}

void npu_device_enable(struct npu_device *ndev)
{
	npu_write(ndev, NPU_REG_CONTEXT_TABLE_LO, lower_32_bits(ndev->table_dma));
	npu_write(ndev, NPU_REG_CONTEXT_TABLE_HI, upper_32_bits(ndev->table_dma));
	npu_write(ndev, NPU_REG_IRQ_ENABLE, NPU_IRQ_EVENT);
}

/**
 * npu_device_check() - say whether the device still knows a context
 * @ndev: the device
 * @resets: the value of @ndev->resets when the context started
 *
 * Return: 0, -ENODEV or -ECONNRESET.
 */
int npu_device_check(const struct npu_device *ndev, unsigned int resets)
{
	/* These pair with the releases in npu_context_lose_all(). */
	if (!smp_load_acquire(&ndev->halted) && smp_load_acquire(&ndev->resets) == resets)
		return 0;
	return READ_ONCE(ndev->halted) ? -ENODEV : -ECONNRESET;
}

static int npu_device_identify(struct npu_device *ndev)
{
	u32 identity = npu_read(ndev, NPU_REG_IDENTITY);
	struct npu_info *info = &ndev->info;
	struct device *dev = ndev->dev;

	if (identity != NPU_IDENTITY)
		return dev_err_probe(dev, -ENODEV, "identity is %#010x, not %#010x\n",
				     identity, NPU_IDENTITY);

	info->hw_version = npu_read(ndev, NPU_REG_VERSION);
	if (upper_16_bits(info->hw_version) != NPU_HW_VERSION_MAJOR)
		return dev_err_probe(dev, -ENODEV, "hardware version is %u, not %u\n",
				     upper_16_bits(info->hw_version), NPU_HW_VERSION_MAJOR);

	info->features = npu_read(ndev, NPU_REG_FEATURES);
	info->clusters = npu_read(ndev, NPU_REG_CLUSTERS);
	info->cores = npu_read(ndev, NPU_REG_CORES);
	info->warps = npu_read(ndev, NPU_REG_WARPS);
	info->lanes = npu_read(ndev, NPU_REG_LANES);
	info->registers = npu_read(ndev, NPU_REG_REGISTERS);
	info->shared_bytes = npu_read(ndev, NPU_REG_SHARED_BYTES);
	info->dma_bits = npu_read(ndev, NPU_REG_DMA_BITS);
	info->max_contexts = min_t(u32, npu_read(ndev, NPU_REG_CONTEXTS), NPU_MAX_CONTEXTS);
	info->max_queues = min_t(u32, npu_read(ndev, NPU_REG_QUEUES), NPU_MAX_QUEUES);

	if (info->dma_bits < 32 || info->dma_bits > 64)
		return dev_err_probe(dev, -ENODEV, "claims %u address bits\n", info->dma_bits);
	if (!info->max_contexts || !info->max_queues)
		return dev_err_probe(dev, -ENODEV, "claims no contexts or no queues\n");
	if (resource_size(ndev->bus.window) / NPU_WINDOW_SIZE <= info->max_contexts)
		return dev_err_probe(dev, -ENODEV, "%pR has no room for %u doorbells\n",
				     ndev->bus.window, info->max_contexts);
	return 0;
}

static size_t npu_device_table_size(const struct npu_device *ndev)
{
	return ndev->info.max_contexts * sizeof(*ndev->table);
}

/* Even after an error, the caller calls npu_device_fini(). */
int npu_device_init(struct npu_device *ndev)
{
	const struct resource *window = ndev->bus.window;
	struct device *dev = ndev->dev;
	int ret;

	if (resource_type(window) != IORESOURCE_MEM || resource_size(window) < NPU_WINDOW_SIZE ||
	    !IS_ALIGNED(window->start, NPU_WINDOW_SIZE))
		return dev_err_probe(dev, -ENODEV, "%pR cannot hold the registers\n", window);
	ndev->window_start = window->start;
	ndev->regs = devm_ioremap_resource(dev, window);
	if (IS_ERR(ndev->regs))
		return PTR_ERR(ndev->regs);
	ret = npu_device_set_clocks(ndev, true);
	if (ret)
		return ret;

	/* After a crash, it may still be using the last kernel's page tables. */
	ndev->bus.stop_dma(ndev);
	ret = npu_device_identify(ndev);
	if (ret)
		return ret;
	ret = npu_device_reset(ndev);
	if (ret)
		return dev_err_probe(dev, ret, "does not come out of reset\n");

	ret = dma_set_mask_and_coherent(dev, DMA_BIT_MASK(ndev->info.dma_bits));
	if (ret)
		return dev_err_probe(dev, ret, "no %u-bit DMA\n", ndev->info.dma_bits);
	ndev->zone = dma_addressing_limited(dev) ? __GFP_DMA32 : 0;
	/* A bounce buffer, too, must start on a device page. */
	dma_set_min_align_mask(dev, NPU_PAGE_SIZE - 1);
	dma_set_max_seg_size(dev, UINT_MAX);

	ndev->table = dma_alloc_coherent(dev, npu_device_table_size(ndev), &ndev->table_dma,
					 GFP_KERNEL);
	return ndev->table ? 0 : -ENOMEM;
}

void npu_device_fini(struct npu_device *ndev)
{
	if (ndev->table)
		npu_device_free_coherent(ndev, npu_device_table_size(ndev), ndev->table,
					 ndev->table_dma);
	npu_device_set_clocks(ndev, false);
	put_device(&ndev->node.dev);
}
