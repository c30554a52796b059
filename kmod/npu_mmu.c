// SPDX-License-Identifier: GPL-2.0-only
/* A context's page tables, and the choice of addresses in them. */

#include <linux/bitmap.h>
#include <linux/dma-mapping.h>
#include <linux/slab.h>

#include "npu_device.h"
#include "npu_mmu.h"
#include "npu_pages.h"
#include "npu_user.h"

#define NPU_ROOT_BYTES		(NPU_ROOT_ENTRIES * sizeof(__le64))
#define NPU_PAGES		(NPU_ADDRESS_SPACE_SIZE >> NPU_PAGE_SHIFT)
#define NPU_AUTO_FIRST_PAGE	(NPU_AUTO_ADDRESS_START >> NPU_PAGE_SHIFT)
#define NPU_AUTO_END_PAGE	(NPU_AUTO_ADDRESS_END >> NPU_PAGE_SHIFT)
/* Leaves are allocated a host page at a time. */
#define NPU_CHUNK_LEAVES	(PAGE_SIZE / NPU_PAGE_SIZE)
#define NPU_CHUNK_ENTRIES	(NPU_CHUNK_LEAVES * NPU_LEAF_ENTRIES)
#define NPU_CHUNKS		(NPU_ROOT_ENTRIES / NPU_CHUNK_LEAVES)

int npu_mmu_init(struct npu_mmu *mmu, struct npu_device *ndev, struct npu_user *user)
{
	mmu->ndev = ndev;
	mmu->user = user;
	mmu->next_page = NPU_AUTO_FIRST_PAGE;

	mmu->reserved = kvzalloc(NPU_PAGES / BITS_PER_BYTE, GFP_KERNEL_ACCOUNT);
	if (!mmu->reserved)
		return -ENOMEM;
	mmu->chunks = kvcalloc(NPU_CHUNKS, sizeof(*mmu->chunks), GFP_KERNEL_ACCOUNT);
	if (!mmu->chunks)
		goto err_free_reserved;
	mmu->root = dma_alloc_coherent(ndev->dev, NPU_ROOT_BYTES, &mmu->root_dma, NPU_GFP);
	if (!mmu->root)
		goto err_free_chunks;
	return 0;

err_free_chunks:
	kvfree(mmu->chunks);
err_free_reserved:
	kvfree(mmu->reserved);
	return -ENOMEM;
}

/* The device must have stopped the context. npu_mmu_init() need not have succeeded. */
void npu_mmu_fini(struct npu_mmu *mmu)
{
	struct npu_mmu_chunk *chunk;

	if (!mmu->root)
		return;
	for (chunk = mmu->chunks; chunk < mmu->chunks + NPU_CHUNKS; chunk++) {
		if (!chunk->entries)
			continue;
		npu_device_free_coherent(mmu->ndev, PAGE_SIZE, chunk->entries, chunk->dma);
		npu_user_uncharge(mmu->user, NPU_RESOURCE_MEMORY, 1);
	}
	npu_device_free_coherent(mmu->ndev, NPU_ROOT_BYTES, mmu->root, mmu->root_dma);
	kvfree(mmu->chunks);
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
	unsigned int index, leaf, last = (first + count - 1) / NPU_CHUNK_ENTRIES;

	for (index = first / NPU_CHUNK_ENTRIES; index <= last; index++) {
		struct npu_mmu_chunk *chunk = &mmu->chunks[index];
		__le64 *root = &mmu->root[index * NPU_CHUNK_LEAVES];

		if (chunk->entries)
			continue;
		if (npu_user_charge(mmu->user, mmu->ndev, NPU_RESOURCE_MEMORY, 1))
			return -EDQUOT;
		chunk->entries = dma_alloc_coherent(mmu->ndev->dev, PAGE_SIZE, &chunk->dma,
						    NPU_GFP);
		if (!chunk->entries) {
			npu_user_uncharge(mmu->user, NPU_RESOURCE_MEMORY, 1);
			return -ENOMEM;
		}
		/* A running dispatch must not find a leaf before its zeroes. */
		dma_wmb();
		for (leaf = 0; leaf < NPU_CHUNK_LEAVES; leaf++)
			WRITE_ONCE(root[leaf], cpu_to_le64((chunk->dma | NPU_PTE_VALID) +
							   leaf * NPU_PAGE_SIZE));
	}
	return 0;
}

/**
 * npu_mmu_reserve() - claim a range, so that mapping it cannot fail
 * @mmu: the address space
 * @address: the start of the range, or 0 to have one chosen and stored here
 * @size: its bytes. The caller has checked alignment and bounds.
 *
 * Return: 0, -EEXIST, -ENOSPC, -EDQUOT or -ENOMEM.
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
	__le64 *entries = mmu->chunks[page / NPU_CHUNK_ENTRIES].entries;

	WRITE_ONCE(entries[page % NPU_CHUNK_ENTRIES], cpu_to_le64(entry));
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
