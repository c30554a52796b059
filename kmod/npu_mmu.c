// SPDX-License-Identifier: GPL-2.0-only
/* A context's page tables, and the choice of addresses in them. */

#include <linux/bitmap.h>
#include <linux/dma-mapping.h>
#include <linux/dmapool.h>
#include <linux/slab.h>

#include "npu_device.h"
#include "npu_mmu.h"

#define NPU_ROOT_BYTES		(NPU_ROOT_ENTRIES * sizeof(__le64))
#define NPU_PAGES		(NPU_ADDRESS_SPACE_SIZE >> NPU_PAGE_SHIFT)
#define NPU_AUTO_FIRST_PAGE	(NPU_AUTO_ADDRESS_START >> NPU_PAGE_SHIFT)
#define NPU_AUTO_END_PAGE	(NPU_AUTO_ADDRESS_END >> NPU_PAGE_SHIFT)

int npu_mmu_init(struct npu_mmu *mmu, struct npu_device *ndev)
{
	mmu->ndev = ndev;
	mmu->next_page = NPU_AUTO_FIRST_PAGE;

	mmu->reserved = kvzalloc(NPU_PAGES / BITS_PER_BYTE, GFP_KERNEL_ACCOUNT);
	if (!mmu->reserved)
		return -ENOMEM;
	mmu->leaves = kvcalloc(NPU_ROOT_ENTRIES, sizeof(*mmu->leaves), GFP_KERNEL_ACCOUNT);
	if (!mmu->leaves)
		goto err_free_reserved;
	mmu->root = dma_alloc_coherent(ndev->dev, NPU_ROOT_BYTES, &mmu->root_dma, GFP_KERNEL);
	if (!mmu->root)
		goto err_free_leaves;
	return 0;

err_free_leaves:
	kvfree(mmu->leaves);
err_free_reserved:
	kvfree(mmu->reserved);
	return -ENOMEM;
}

/* The device must have stopped the context. */
void npu_mmu_fini(struct npu_mmu *mmu)
{
	struct npu_mmu_leaf *leaf;

	for (leaf = mmu->leaves; leaf < mmu->leaves + NPU_ROOT_ENTRIES; leaf++)
		if (leaf->entries)
			dma_pool_free(mmu->ndev->leaf_pool, leaf->entries, leaf->dma);
	dma_free_coherent(mmu->ndev->dev, NPU_ROOT_BYTES, mmu->root, mmu->root_dma);
	kvfree(mmu->leaves);
	kvfree(mmu->reserved);
}

/* Returns the first of @count free pages with a free page on each side, or 0. */
static unsigned long npu_mmu_search(struct npu_mmu *mmu, unsigned long from, unsigned int count)
{
	unsigned long gap;

	gap = bitmap_find_next_zero_area(mmu->reserved, NPU_AUTO_END_PAGE, from, count + 2, 0);
	return gap < NPU_AUTO_END_PAGE ? gap + 1 : 0;
}

/* A leaf stays until the context ends, so an unmap never has to free one. */
static int npu_mmu_add_leaves(struct npu_mmu *mmu, unsigned long first, unsigned int count)
{
	unsigned int index, last = (first + count - 1) / NPU_LEAF_ENTRIES;

	for (index = first / NPU_LEAF_ENTRIES; index <= last; index++) {
		struct npu_mmu_leaf *leaf = &mmu->leaves[index];

		if (leaf->entries)
			continue;
		leaf->entries = dma_pool_zalloc(mmu->ndev->leaf_pool, GFP_KERNEL, &leaf->dma);
		if (!leaf->entries)
			return -ENOMEM;
		/* A running dispatch must not find the leaf before its zeroes. */
		dma_wmb();
		WRITE_ONCE(mmu->root[index], cpu_to_le64(leaf->dma | NPU_PTE_VALID));
	}
	return 0;
}

/**
 * npu_mmu_reserve() - claim a range, so that mapping it cannot fail
 * @mmu: the address space
 * @address: the start of the range, or 0 to have one chosen and stored here
 * @size: its bytes. The caller has checked alignment and bounds.
 *
 * Return: 0, -EEXIST, -ENOSPC or -ENOMEM.
 */
int npu_mmu_reserve(struct npu_mmu *mmu, u64 *address, u64 size)
{
	unsigned long first = *address >> NPU_PAGE_SHIFT;
	unsigned int count = size >> NPU_PAGE_SHIFT;
	int ret;

	if (first) {
		if (find_next_bit(mmu->reserved, first + count, first) < first + count)
			return -EEXIST;
	} else {
		first = npu_mmu_search(mmu, mmu->next_page, count) ?:
			npu_mmu_search(mmu, NPU_AUTO_FIRST_PAGE, count);
		if (!first)
			return -ENOSPC;
		mmu->next_page = first + count;
	}

	ret = npu_mmu_add_leaves(mmu, first, count);
	if (ret)
		return ret;
	bitmap_set(mmu->reserved, first, count);
	*address = (u64)first << NPU_PAGE_SHIFT;
	return 0;
}

static void npu_mmu_set(struct npu_mmu *mmu, u64 address, u64 entry)
{
	unsigned long page = address >> NPU_PAGE_SHIFT;
	__le64 *entries = mmu->leaves[page / NPU_LEAF_ENTRIES].entries;

	WRITE_ONCE(entries[page % NPU_LEAF_ENTRIES], cpu_to_le64(entry));
}

/* The device caches no invalid entry, so this needs no invalidation. */
void npu_mmu_map(struct npu_mmu *mmu, u64 address, u64 size, dma_addr_t dma, u64 flags)
{
	u64 offset;

	/* A running dispatch must not find the memory before it has been cleared. */
	dma_wmb();
	for (offset = 0; offset < size; offset += NPU_PAGE_SIZE)
		npu_mmu_set(mmu, address + offset, (dma + offset) | flags | NPU_PTE_VALID);
}

/* Unmaps and frees a range. The device may use it until NPU_COMMAND_INVALIDATE. */
void npu_mmu_release(struct npu_mmu *mmu, u64 address, u64 size)
{
	u64 offset;

	for (offset = 0; offset < size; offset += NPU_PAGE_SIZE)
		npu_mmu_set(mmu, address + offset, 0);
	bitmap_clear(mmu->reserved, address >> NPU_PAGE_SHIFT, size >> NPU_PAGE_SHIFT);
}
