// SPDX-License-Identifier: GPL-2.0-only
/*
 * Host mappings of the doorbell, the registers and buffers.
 *
 * A removal zaps them all. The fault handlers then supply ordinary memory, so
 * that a process finds out through an error instead of a signal. A reset and a
 * power-off zap only the windows.
 */

#include <linux/capability.h>
#include <linux/dma-mapping.h>
#include <linux/mm.h>

#include "common/npu_compat.h"
#include "npu_buffer.h"
#include "npu_context.h"
#include "npu_mmap.h"
#include "npu_power.h"

u64 npu_mmap_offset(u32 handle)
{
	return NPU_MMAP_BUFFERS + (u64)handle * NPU_WINDOW_SIZE;
}

/* The mapping may have been made for uncached memory, which @page is not. */
static vm_fault_t npu_mmap_insert(struct vm_fault *vmf, struct page *page)
{
	struct vm_area_struct *vma = vmf->vma;
	pgprot_t prot = vm_get_page_prot(vma->vm_flags);

	if (vma->vm_flags & VM_PFNMAP)
		return vmf_insert_pfn_prot(vma, vmf->address, page_to_pfn(page), prot);

	vma->vm_page_prot = prot;
	get_page(page);
	vmf->page = page;
	return 0;
}

static vm_fault_t npu_window_insert(struct npu_context *ctx, struct vm_fault *vmf)
{
	u64 offset = (u64)vmf->pgoff << PAGE_SHIFT;
	struct npu_device *ndev = ctx->ndev;
	phys_addr_t window = ndev->window_start;
	vm_fault_t ret = VM_FAULT_NOPAGE;

	if (offset < NPU_MMAP_REGISTERS)
		window += (ctx->id + 1) * NPU_WINDOW_SIZE;

	npu_power_get(ndev);
	/* This may allocate in the caller's cgroup, so no other user must have to wait for it. */
	if (!npu_context_check(ctx))
		ret = vmf_insert_pfn(vmf->vma, vmf->address,
				     PHYS_PFN(window + offset % NPU_WINDOW_SIZE));
	/* A reset may have zapped too early. Then the access faults again. */
	mutex_lock(&ndev->command_lock);
	if (npu_context_check(ctx))
		npu_context_zap_windows(ctx);
	mutex_unlock(&ndev->command_lock);
	npu_power_put(ndev);
	return ret;
}

static vm_fault_t npu_window_fault(struct vm_fault *vmf)
{
	struct npu_context *ctx = vmf->vma->vm_file->private_data;
	vm_fault_t ret;

	mutex_lock(&ctx->lock);
	if (npu_context_check(ctx))
		ret = npu_mmap_insert(vmf, ctx->dummy_page);
	else
		ret = npu_window_insert(ctx, vmf);
	mutex_unlock(&ctx->lock);
	return ret;
}

static void npu_window_open(struct vm_area_struct *vma)
{
	struct npu_context *ctx = vma->vm_file->private_data;

	atomic_inc(&ctx->window_mappings);
}

static void npu_window_close(struct vm_area_struct *vma)
{
	struct npu_context *ctx = vma->vm_file->private_data;

	atomic_dec(&ctx->window_mappings);
}

static const struct vm_operations_struct npu_window_ops = {
	.open = npu_window_open,
	.close = npu_window_close,
	.fault = npu_window_fault,
};

static int npu_mmap_window(struct npu_context *ctx, struct vm_area_struct *vma)
{
	if (vma->vm_end - vma->vm_start > NPU_WINDOW_SIZE)
		return npu_reject(ctx, -EINVAL, "mmap: longer than the window");
	if (atomic_read(&ctx->window_mappings) >= NPU_MAX_WINDOW_MAPPINGS)
		return npu_reject(ctx, -EDQUOT, "mmap: too many windows");

	vm_flags_set(vma, VM_IO | VM_PFNMAP);
	vma->vm_page_prot = pgprot_noncached(vm_get_page_prot(vma->vm_flags));
	vma->vm_ops = &npu_window_ops;
	npu_window_open(vma);
	return 0;
}

static int npu_mmap_registers(struct npu_context *ctx, struct vm_area_struct *vma)
{
	if (!capable(CAP_SYS_RAWIO))
		return npu_reject(ctx, -EPERM, "mmap: registers need CAP_SYS_RAWIO");
	if (vma->vm_flags & VM_WRITE)
		return npu_reject(ctx, -EACCES, "mmap: registers are read-only");

	vm_flags_clear(vma, VM_MAYWRITE);
	return npu_mmap_window(ctx, vma);
}

static vm_fault_t npu_buffer_fault(struct vm_fault *vmf)
{
	struct npu_buffer *buffer = vmf->vma->vm_private_data;
	pgoff_t index = vmf->pgoff - PHYS_PFN(npu_mmap_offset(buffer->handle));
	vm_fault_t ret = VM_FAULT_SIGBUS;

	mutex_lock(&buffer->ctx->lock);
	if (index < buffer->pages.count)
		ret = npu_mmap_insert(vmf, buffer->pages.pages[index]);
	mutex_unlock(&buffer->ctx->lock);
	return ret;
}

static void npu_buffer_vm_open(struct vm_area_struct *vma)
{
	struct npu_buffer *buffer = vma->vm_private_data;

	kref_get(&buffer->refs);
}

static void npu_buffer_vm_close(struct vm_area_struct *vma)
{
	struct npu_buffer *buffer = vma->vm_private_data;
	struct npu_context *ctx = buffer->ctx;

	mutex_lock(&ctx->lock);
	npu_buffer_put(buffer);
	mutex_unlock(&ctx->lock);
}

static const struct vm_operations_struct npu_buffer_ops = {
	.open = npu_buffer_vm_open,
	.close = npu_buffer_vm_close,
	.fault = npu_buffer_fault,
};

static int npu_mmap_coherent(struct npu_buffer *buffer, struct vm_area_struct *vma)
{
	unsigned long pgoff = vma->vm_pgoff;
	int ret;

	/* This also keeps MADV_DOFORK from taking it into another address space. */
	vm_flags_set(vma, VM_IO);

	/* The DMA API takes the offset to be one into the buffer. */
	vma->vm_pgoff = 0;
	ret = dma_mmap_coherent(buffer->ctx->ndev->dev, vma, buffer->coherent,
				buffer->coherent_dma, PAGE_ALIGN(buffer->size));
	vma->vm_pgoff = pgoff;
	return ret;
}

static int npu_mmap_buffer(struct npu_context *ctx, struct vm_area_struct *vma, u64 offset)
{
	u32 handle = (offset - NPU_MMAP_BUFFERS) / NPU_WINDOW_SIZE;
	struct npu_buffer *buffer = npu_buffer_find(ctx, handle);
	unsigned long count = vma_pages(vma);
	int ret;

	if (!buffer || offset != npu_mmap_offset(handle) || buffer->pages.pinner ||
	    buffer->import.dmabuf)
		return npu_reject(ctx, -EINVAL, "mmap: offset");
	if (count > PFN_UP(buffer->size))
		return npu_reject(ctx, -EINVAL, "mmap: longer than the buffer");

	if (buffer->coherent)
		ret = npu_mmap_coherent(buffer, vma);
	else
		ret = vm_insert_pages(vma, vma->vm_start, buffer->pages.pages, &count);
	if (ret)
		return ret;

	vma->vm_private_data = buffer;
	vma->vm_ops = &npu_buffer_ops;
	npu_buffer_vm_open(vma);
	return 0;
}

int npu_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct npu_context *ctx = file->private_data;
	u64 offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	int ret;

	if (vma->vm_mm != ctx->mm)
		return npu_reject(ctx, -EPERM, "mmap: from another address space");
	if (!(vma->vm_flags & VM_MAYSHARE))
		return npu_reject(ctx, -EINVAL, "mmap: not MAP_SHARED");
	vm_flags_set(vma, VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP);

	ret = npu_context_lock(ctx);
	if (ret)
		return ret;
	if (offset == NPU_MMAP_DOORBELL)
		ret = npu_mmap_window(ctx, vma);
	else if (offset == NPU_MMAP_REGISTERS)
		ret = npu_mmap_registers(ctx, vma);
	else
		ret = npu_mmap_buffer(ctx, vma, offset);
	mutex_unlock(&ctx->lock);
	return ret;
}
