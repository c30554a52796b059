// SPDX-License-Identifier: GPL-2.0-only
/* The device on any bus: its registers, interrupt and reset, and its coming and going. */

#include <linux/clk.h>
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/iopoll.h>
#include <linux/slab.h>

#include "npu_context.h"
#include "npu_debugfs.h"
#include "npu_device.h"
#include "npu_drv.h"
#include "npu_hwmon.h"
#include "npu_mmap.h"
#include "npu_power.h"
#include "npu_recovery.h"

/* Fifty times what the hardware may take, which allows for an emulator. */
#define NPU_COMMAND_TIMEOUT_US	(5 * USEC_PER_SEC)
#define NPU_COMMAND_POLL_US	20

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

static void npu_device_tell_all(struct npu_device *ndev, void (*action)(struct npu_context *ctx))
{
	unsigned long flags;
	unsigned int id;

	spin_lock_irqsave(&ndev->irq_lock, flags);
	for (id = 0; id < ndev->info.max_contexts; id++)
		if (ndev->contexts[id])
			action(ndev->contexts[id]);
	spin_unlock_irqrestore(&ndev->irq_lock, flags);
}

void npu_device_find_events(struct npu_device *ndev)
{
	npu_device_tell_all(ndev, npu_context_interrupt);
}

/* Returns the running context after @ctx, or with NULL the first. */
struct npu_context *npu_device_next_running(struct npu_device *ndev, struct npu_context *ctx)
{
	unsigned int id;

	lockdep_assert_held(&ndev->command_lock);

	for (id = ctx ? ctx->id + 1 : 0; id < ndev->info.max_contexts; id++)
		if (ndev->running[id])
			return ndev->running[id];
	return NULL;
}

/* No process reaches the device again without a page fault, which takes command_lock. */
void npu_device_zap_windows(struct npu_device *ndev)
{
	struct npu_context *ctx = NULL;

	while ((ctx = npu_device_next_running(ndev, ctx)))
		npu_mmap_zap_windows(ctx);
}

/* Follows a reset, and ends the contexts' waits. */
void npu_device_lose_contexts(struct npu_device *ndev, bool halt)
{
	/* First, since a context that sees itself lost can be freed without command_lock. */
	npu_device_zap_windows(ndev);
	memset(ndev->running, 0, sizeof(ndev->running));
	/* Pairs with the acquires in npu_device_check(), as do the next two. */
	smp_store_release(&ndev->halted, ndev->halted || halt);
	/* In this order, no old context ever looks alive, nor merely reset on a halted device. */
	smp_store_release(&ndev->resets, ndev->resets + 1);
	/* Only a reset by the bus revives a halted device. */
	smp_store_release(&ndev->halted, halt);
	npu_device_tell_all(ndev, npu_context_wake);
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
	/* These pair with the releases in npu_device_lose_contexts(). */
	if (!smp_load_acquire(&ndev->halted) && smp_load_acquire(&ndev->resets) == resets)
		return 0;
	return READ_ONCE(ndev->halted) ? -ENODEV : -ECONNRESET;
}

static irqreturn_t npu_device_irq(int irq, void *data)
{
	struct npu_device *ndev = data;
	u32 status;

	if (READ_ONCE(ndev->asleep))
		return IRQ_NONE;
	status = npu_read(ndev, NPU_REG_IRQ_STATUS);
	if (!status || status == NPU_ABSENT)
		return IRQ_NONE;

	/*
	 * The read makes the acknowledgment land before we look for events.
	 * Landing later, it could cancel the interrupt of one that we missed.
	 */
	npu_write(ndev, NPU_REG_IRQ_STATUS, status);
	npu_read(ndev, NPU_REG_IRQ_STATUS);

	WRITE_ONCE(ndev->unhandled_status, 0);
	npu_device_find_events(ndev);
	return IRQ_HANDLED;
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
static int npu_device_init(struct npu_device *ndev)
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

static void npu_device_fini(struct npu_device *ndev)
{
	if (ndev->table)
		npu_device_free_coherent(ndev, npu_device_table_size(ndev), ndev->table,
					 ndev->table_dma);
	npu_device_set_clocks(ndev, false);
	put_device(&ndev->node.dev);
}

static void npu_device_release(struct device *node)
{
	struct npu_device *ndev = container_of(node, struct npu_device, node.dev);

	put_device(ndev->dev);
	kfree(ndev);
}

/* On success, the driver data of @dev is its struct npu_device. */
int npu_device_add(struct device *dev, const struct npu_bus *bus)
{
	struct npu_device *ndev;
	int ret;

	ndev = kzalloc(sizeof(*ndev), GFP_KERNEL);
	if (!ndev)
		return -ENOMEM;

	npu_node_init(&ndev->node, dev, &ndev->info, npu_device_release);
	ndev->dev = get_device(dev);
	ndev->bus = *bus;
	mutex_init(&ndev->command_lock);
	mutex_init(&ndev->contexts_lock);
	spin_lock_init(&ndev->irq_lock);
	npu_recovery_init(ndev);
	dev_set_drvdata(dev, ndev);

	ret = npu_device_init(ndev);
	if (ret)
		goto err_fini;
	ret = request_irq(bus->irq, npu_device_irq, IRQF_SHARED, NPU_NAME, ndev);
	if (ret) {
		dev_err_probe(dev, ret, "cannot get interrupt %d\n", bus->irq);
		goto err_fini;
	}
	npu_device_enable(ndev);
	npu_hwmon_init(ndev);
	ret = npu_node_add(&ndev->node, &npu_fops);
	if (ret)
		goto err_halt;

	npu_debugfs_init(ndev);
	npu_recovery_watch(ndev);
	npu_power_init(ndev);
	return 0;

err_halt:
	npu_hwmon_fini(ndev);
	npu_device_halt(ndev);
	free_irq(bus->irq, ndev);
err_fini:
	npu_device_fini(ndev);
	return ret;
}

/* Stops the device for good. */
void npu_device_halt(struct npu_device *ndev)
{
	mutex_lock(&ndev->command_lock);
	if (!ndev->halted && !ndev->asleep)
		npu_device_reset(ndev);
	npu_device_lose_contexts(ndev, true);
	mutex_unlock(&ndev->command_lock);
}

/* Says whether every context has let go of the device. */
static bool npu_device_try_unplug(struct npu_device *ndev)
{
	bool is_done = true;
	unsigned int id;

	mutex_lock(&ndev->contexts_lock);
	for (id = 0; id < ndev->info.max_contexts; id++)
		if (ndev->contexts[id])
			is_done &= npu_context_try_unplug(ndev->contexts[id]);
	mutex_unlock(&ndev->contexts_lock);
	return is_done;
}

/* Files, mappings and waiters may all outlive this. */
void npu_device_remove(struct npu_device *ndev)
{
	npu_debugfs_fini(ndev);
	npu_node_del(&ndev->node);
	npu_hwmon_fini(ndev);
	npu_power_fini(ndev);
	npu_device_halt(ndev);
	npu_recovery_fini(ndev);
	free_irq(ndev->bus.irq, ndev);

	while (!npu_device_try_unplug(ndev))
		fsleep(USEC_PER_MSEC);
	npu_device_fini(ndev);
}
