// SPDX-License-Identifier: GPL-2.0-only
/* Buffers: memory with a place in a context's address space. */

#include <linux/dma-mapping.h>
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "npu_buffer.h"
#include "npu_context.h"
#include "npu_user.h"

struct npu_buffer *npu_buffer_find(struct npu_context *ctx, u32 handle)
{
	lockdep_assert_held(&ctx->lock);

	return xa_load(&ctx->handles, handle);
}

struct npu_buffer *npu_buffer_alloc(struct npu_context *ctx, u32 flags, u64 address, u64 size)
{
	struct npu_buffer *buffer;

	if (!size || !IS_ALIGNED(size, NPU_PAGE_SIZE))
		return ERR_PTR(npu_reject(ctx, -EINVAL, "buffer: size"));
	if (size > NPU_ADDRESS_SPACE_SIZE)
		return ERR_PTR(npu_reject(ctx, -ENOSPC, "buffer: size"));
	if (!!address != !!(flags & NPU_BUFFER_FIXED) || !IS_ALIGNED(address, NPU_PAGE_SIZE) ||
	    address > NPU_ADDRESS_SPACE_SIZE - size)
		return ERR_PTR(npu_reject(ctx, -EINVAL, "buffer: address"));

	buffer = kzalloc(sizeof(*buffer), GFP_KERNEL_ACCOUNT);
	if (!buffer)
		return ERR_PTR(-ENOMEM);
	buffer->ctx = ctx;
	buffer->flags = flags;
	buffer->address = address;
	buffer->size = size;
	buffer->pages.user = ctx->user;
	buffer->pages.read_only = flags & NPU_BUFFER_READ_ONLY;
	kref_init(&buffer->refs);
	return buffer;
}

int npu_buffer_charge(struct npu_buffer *buffer, unsigned long pages)
{
	struct npu_context *ctx = buffer->ctx;

	if (npu_user_charge(ctx->user, ctx->ndev, NPU_RESOURCE_MEMORY, pages))
		return npu_reject(ctx, -EDQUOT, "buffer: the user has its share of memory");
	buffer->charged_pages += pages;
	return 0;
}

void npu_buffer_free(struct npu_buffer *buffer)
{
	npu_import_put(&buffer->import);
	npu_pages_release(&buffer->pages);
	npu_user_uncharge(buffer->ctx->user, NPU_RESOURCE_MEMORY, buffer->charged_pages);
	kfree(buffer);
}

int npu_buffer_alloc_coherent(struct npu_buffer *buffer)
{
	struct npu_context *ctx = buffer->ctx;
	size_t size = PAGE_ALIGN(buffer->size);

	if (size > NPU_MAX_COHERENT_BUFFER || size > NPU_MAX_COHERENT_TOTAL - ctx->coherent_bytes)
		return npu_reject(ctx, -EDQUOT, "buffer: too much coherent memory");

	buffer->coherent = dma_alloc_coherent(ctx->ndev->dev, size, &buffer->coherent_dma, NPU_GFP);
	if (!buffer->coherent)
		return -ENOMEM;
	ctx->coherent_bytes += size;
	return 0;
}

void npu_buffer_free_coherent(struct npu_buffer *buffer)
{
	struct npu_context *ctx = buffer->ctx;
	size_t size = PAGE_ALIGN(buffer->size);

	if (!buffer->coherent)
		return;
	npu_device_free_coherent(ctx->ndev, size, buffer->coherent, buffer->coherent_dma);
	buffer->coherent = NULL;
	ctx->coherent_bytes -= size;
}

static void npu_buffer_release(struct kref *refs)
{
	struct npu_buffer *buffer = container_of(refs, struct npu_buffer, refs);

	list_del(&buffer->link);
	npu_buffer_free_coherent(buffer);
	npu_buffer_free(buffer);
}

void npu_buffer_put(struct npu_buffer *buffer)
{
	lockdep_assert_held(&buffer->ctx->lock);

	kref_put(&buffer->refs, npu_buffer_release);
}

void npu_buffer_write_entries(struct npu_buffer *buffer)
{
	const struct npu_pages *set = &buffer->pages;
	struct npu_mmu *mmu = &buffer->ctx->mmu;
	u64 flags = 0, address = buffer->address;
	struct scatterlist *run;
	unsigned int i;

	if (buffer->flags & NPU_BUFFER_READ_ONLY)
		flags |= NPU_PTE_READ_ONLY;
	if (buffer->flags & NPU_BUFFER_CONTROL)
		flags |= NPU_PTE_CONTROL;

	if (buffer->coherent)
		npu_mmu_map(mmu, address, buffer->size, buffer->coherent_dma, flags);
	for (i = 0; i < set->extent_count; i++)
		npu_mmu_map(mmu, address + set->extents[i].offset, set->extents[i].size,
			    set->extents[i].dma, flags);
	if (!buffer->import.table)
		return;
	for_each_sgtable_dma_sg(buffer->import.table, run, i) {
		npu_mmu_map(mmu, address, sg_dma_len(run), sg_dma_address(run), flags);
		address += sg_dma_len(run);
	}
}

void npu_buffer_unmap(struct npu_buffer *buffer)
{
	npu_pages_unmap(&buffer->pages, buffer->ctx->ndev->dev);
	npu_import_unmap(&buffer->import);
}

/*
 * Coherent memory cannot outlive its device, but a mapping of it can. That gets
 * ordinary pages with the same contents, or SIGBUS if there are none to be had.
 */
void npu_buffer_preserve(struct npu_buffer *buffer)
{
	struct npu_pages *set = &buffer->pages;
	unsigned long i;

	npu_pages_alloc(set, 0, buffer->size);
	for (i = 0; i < set->count; i++)
		memcpy_to_page(set->pages[i], 0, buffer->coherent + i * PAGE_SIZE, PAGE_SIZE);
	npu_buffer_free_coherent(buffer);
}
