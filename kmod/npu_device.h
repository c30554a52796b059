/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_DEVICE_H
#define NPU_DEVICE_H

#include <linux/cdev.h>
#include <linux/device.h>
#include <linux/mutex.h>
#include <linux/spinlock.h>
#include <uapi/npu_ioctl.h>

struct npu_context;

/**
 * struct npu_bus - what a front end knows about its device
 * @window: the registers, followed by the doorbells
 * @irq: its interrupt, which may be shared
 * @allow_dma: connects the device to memory, or cuts it off whatever it is doing
 */
struct npu_bus {
	const struct resource *window;
	int irq;
	void (*allow_dma)(struct device *dev, bool allow);
};

/*
 * Locks nest in this order: contexts_lock, the owner's mmap_lock,
 * npu_context.lock, command_lock, irq_lock.
 */
struct npu_device {
	/* /dev/npuN. Open files keep it, and so this struct, past a removal. */
	struct device node;
	struct cdev cdev;

	struct device *dev;
	struct npu_bus bus;
	phys_addr_t window_start;
	void __iomem *regs;
	/* What the registers said at probe. */
	struct npu_info info;

	struct npu_context_descriptor *table;
	dma_addr_t table_dma;
	struct dma_pool *leaf_pool;
	/* Where to allocate pages so that the device reaches them unbounced. */
	gfp_t zone;

	/* Serialises commands and resets, and changes to the next two fields. */
	struct mutex command_lock;
	/* The device has forgotten the contexts that were opened before a reset. */
	unsigned int resets;
	/* The device does no more DMA, and its registers are out of bounds. */
	bool halted;

	/* Changing contexts[] takes both of these, and reading it either. */
	struct mutex contexts_lock;
	/* The interrupt handler's half of that pair. */
	spinlock_t irq_lock;
	struct npu_context *contexts[NPU_MAX_CONTEXTS];
};

struct npu_device *npu_device_add(struct device *dev, const struct npu_bus *bus);
void npu_device_start_afresh(struct npu_device *ndev);
void npu_device_halt(struct npu_device *ndev);
void npu_device_remove(struct npu_device *ndev);

int npu_device_check(const struct npu_device *ndev, unsigned int resets);
int npu_device_command(struct npu_device *ndev, unsigned int resets, u32 command);

#endif /* NPU_DEVICE_H */
