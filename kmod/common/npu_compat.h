/* SPDX-License-Identifier: GPL-2.0-only */
/* What older kernels lack. Kbuild defines the NPU_HAS_* macros. */
#ifndef NPU_COMPAT_H
#define NPU_COMPAT_H

#include <linux/mm.h>

#ifndef NPU_HAS_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}

static inline void vm_flags_clear(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags &= ~flags;
}
#endif

#ifndef NPU_HAS_DMA_BUF_UNLOCKED
#define dma_buf_map_attachment_unlocked dma_buf_map_attachment
#define dma_buf_unmap_attachment_unlocked dma_buf_unmap_attachment
#endif

/* Defines @name##_callback, for platform_driver.remove, which used to return a value. */
#ifdef NPU_HAS_VOID_REMOVE
#define NPU_DEFINE_REMOVE(name) \
	static void name##_callback(struct platform_device *pdev) { name(pdev); }
#else
#define NPU_DEFINE_REMOVE(name) \
	static int name##_callback(struct platform_device *pdev) { name(pdev); return 0; }
#endif

/*
 * A long-term read-only pin used to take the zero page or the page cache's
 * page, which the owner's next write replaces. Where the memory is writable,
 * a write pin makes that copy first.
 */
static inline int npu_pin_user_pages(unsigned long start, int count, unsigned int flags,
				     struct page **pages)
{
#ifdef NPU_HAS_STALE_READ_PINS
	if (!(flags & FOLL_WRITE)) {
		int pinned = pin_user_pages_fast(start, count, flags | FOLL_WRITE, pages);

		if (pinned != -EFAULT)
			return pinned;
		count = 1;
	}
#endif
	return pin_user_pages_fast(start, count, flags, pages);
}

/*
 * A file system writes a page back while it is pinned, and takes it for clean
 * from then on, so the device's later writes may never reach the disk.
 */
static inline bool npu_page_takes_write_pin(struct page *page)
{
#ifndef NPU_HAS_FILE_PIN_CHECK
	struct folio *folio = page_folio(page);

	return folio_test_anon(folio) || folio_test_swapbacked(folio) ||
	       folio_test_hugetlb(folio) || !READ_ONCE(folio->mapping);
#else
	return true;
#endif
}

#endif /* NPU_COMPAT_H */
