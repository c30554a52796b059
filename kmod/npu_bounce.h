/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the DMA API does not tell about bounce buffers. A buffer holds its part
 * of that small pool for as long as it lives, so the driver has to know.
 */
#ifndef NPU_BOUNCE_H
#define NPU_BOUNCE_H

#include <linux/dma-direct.h>
#include <linux/dma-mapping.h>
#include <linux/swiotlb.h>

static inline bool npu_may_bounce(struct device *dev)
{
	return dma_max_mapping_size(dev) != SIZE_MAX;
}

/* An IOMMU bounces no mapping of whole pages. */
static inline bool npu_is_bounced(struct device *dev, dma_addr_t dma, struct page *page)
{
	return npu_may_bounce(dev) && !device_iommu_mapped(dev) && dma_need_sync(dev, dma) &&
	       dma_to_phys(dev, dma) != page_to_phys(page);
}

static inline unsigned long npu_bounce_pool_pages(struct device *dev)
{
#ifdef CONFIG_SWIOTLB
	if (dev->dma_io_tlb_mem)
		return PFN_DOWN(READ_ONCE(dev->dma_io_tlb_mem->nslabs) << IO_TLB_SHIFT);
#endif
	return 0;
}

#endif /* NPU_BOUNCE_H */
