// SPDX-License-Identifier: GPL-2.0-only
/*
 * Cached memory for the device.
 *
 * Each contiguous run gets a DMA mapping of its own, because the DMA API lets
 * part of a single mapping be synced, but not part of a scatterlist.
 */

#include <linux/bsearch.h>
#include <linux/dma-mapping.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <uapi/npu_hw.h>

#include "common/npu_compat.h"
#include "npu_pages.h"

#define NPU_MAX_EXTENT SZ_2M

static int npu_pages_alloc_array(struct npu_pages *set, unsigned long count)
{
	set->pages = kvmalloc_array(count, sizeof(*set->pages), NPU_GFP);
	return set->pages ? 0 : -ENOMEM;
}

/* Allocates zeroed pages. Even after an error, the caller releases @set. */
int npu_pages_alloc(struct npu_pages *set, gfp_t zone, size_t size)
{
	gfp_t gfp = NPU_GFP | __GFP_ZERO | zone;
	gfp_t casual = (gfp & ~__GFP_RETRY_MAYFAIL) | __GFP_NORETRY;
	unsigned long wanted = PFN_UP(size);
	unsigned int order = get_order(NPU_MAX_EXTENT);
	int ret;

	ret = npu_pages_alloc_array(set, wanted);
	if (ret)
		return ret;

	while (set->count < wanted) {
		struct page *page;
		unsigned int i;

		if (fatal_signal_pending(current))
			return -EINTR;

		/* Long runs are only a saving, so they are not worth any effort. */
		order = min_t(unsigned int, order, ilog2(wanted - set->count));
		page = alloc_pages(order ? casual : gfp, order);
		if (!page) {
			if (!order)
				return -ENOMEM;
			order--;
			continue;
		}

		split_page(page, order);
		for (i = 0; i < 1U << order; i++)
			set->pages[set->count++] = page + i;
		cond_resched();
	}
	return 0;
}

/* Pins the caller's pages. Even after an error, the caller releases @set. */
int npu_pages_pin(struct npu_pages *set, unsigned long start, size_t size)
{
	unsigned int flags = FOLL_LONGTERM | (set->read_only ? 0 : FOLL_WRITE);
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	unsigned long wanted = size >> PAGE_SHIFT;
	struct mm_struct *mm = current->mm;
	int ret;

	set->pinner = mm;
	if (atomic64_add_return(wanted, &mm->pinned_vm) > limit && !capable(CAP_IPC_LOCK))
		ret = -EDQUOT;
	else
		ret = npu_pages_alloc_array(set, wanted);

	while (!ret && set->count < wanted) {
		int pinned = npu_pin_user_pages(start + (set->count << PAGE_SHIFT),
						wanted - set->count, flags,
						set->pages + set->count);

		if (pinned > 0)
			set->count += pinned;
		else
			ret = pinned == -ENOMEM || pinned == -EINTR ? pinned : -EFAULT;
		cond_resched();
	}

	/* What did get pinned stays charged until the release. */
	atomic64_sub(wanted - set->count, &mm->pinned_vm);
	return ret;
}

void npu_pages_release(struct npu_pages *set)
{
	if (set->pinner) {
		unpin_user_pages_dirty_lock(set->pages, set->count, !set->read_only);
		atomic64_sub(set->count, &set->pinner->pinned_vm);
	} else {
		unsigned long i;

		for (i = 0; i < set->count; i++)
			put_page(set->pages[i]);
	}
	kvfree(set->pages);
	set->pages = NULL;
	set->count = 0;
}

static enum dma_data_direction npu_pages_direction(const struct npu_pages *set)
{
	return set->read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
}

/* The number of pages, from @first on, that one mapping can take. */
static unsigned long npu_pages_run(const struct npu_pages *set, unsigned long first,
				   unsigned long longest)
{
	unsigned long pfn = page_to_pfn(set->pages[first]), run = 1;

	while (run < longest && first + run < set->count &&
	       page_to_pfn(set->pages[first + run]) == pfn + run)
		run++;
	return run;
}

/* Maps the first @size bytes, which may end within the last page. */
int npu_pages_map(struct npu_pages *set, struct device *dev, size_t size)
{
	unsigned long longest, first, run, extents = 0;

	longest = PFN_DOWN(min_t(size_t, dma_max_mapping_size(dev), NPU_MAX_EXTENT));
	for (first = 0; first < set->count; first += npu_pages_run(set, first, longest))
		extents++;
	set->extents = kvmalloc_array(extents, sizeof(*set->extents), NPU_GFP);
	if (!set->extents)
		return -ENOMEM;

	for (first = 0; first < set->count; first += run) {
		struct npu_extent *extent = &set->extents[set->extent_count];

		run = npu_pages_run(set, first, longest);
		extent->offset = first << PAGE_SHIFT;
		extent->size = min_t(size_t, run << PAGE_SHIFT, size - extent->offset);
		extent->dma = dma_map_page_attrs(dev, set->pages[first], 0, extent->size,
						 npu_pages_direction(set), DMA_ATTR_NO_WARN);
		if (dma_mapping_error(dev, extent->dma))
			goto err_unmap;
		set->extent_count++;

		/* The page table cannot express it, and would expose a neighbour. */
		if (WARN_ON_ONCE(!IS_ALIGNED(extent->dma, NPU_PAGE_SIZE)))
			goto err_unmap;
		set->needs_sync |= dma_need_sync(dev, extent->dma);
		cond_resched();
	}
	return 0;

err_unmap:
	npu_pages_unmap(set, dev);
	return -ENOMEM;
}

void npu_pages_unmap(struct npu_pages *set, struct device *dev)
{
	unsigned int i;

	for (i = 0; i < set->extent_count; i++) {
		/* A sync would undo what the host has written since it last synced. */
		dma_unmap_page_attrs(dev, set->extents[i].dma, set->extents[i].size,
				     npu_pages_direction(set), DMA_ATTR_SKIP_CPU_SYNC);
		cond_resched();
	}
	kvfree(set->extents);
	set->extents = NULL;
	set->extent_count = 0;
}

static int npu_extent_compare(const void *key, const void *element)
{
	const struct npu_extent *extent = element;
	size_t offset = *(const size_t *)key;

	if (offset < extent->offset)
		return -1;
	return offset - extent->offset >= extent->size;
}

/* The range must lie within what is mapped. */
void npu_pages_sync(struct npu_pages *set, struct device *dev, size_t offset, size_t size,
		    bool for_device)
{
	enum dma_data_direction direction = npu_pages_direction(set);
	const struct npu_extent *extent;

	extent = bsearch(&offset, set->extents, set->extent_count, sizeof(*extent),
			 npu_extent_compare);
	for (; extent && size; extent++) {
		size_t skip = offset - extent->offset;
		size_t part = min_t(size_t, size, extent->size - skip);

		if (for_device)
			dma_sync_single_range_for_device(dev, extent->dma, skip, part, direction);
		else
			dma_sync_single_range_for_cpu(dev, extent->dma, skip, part, direction);
		offset += part;
		size -= part;
		cond_resched();
	}
}
