// SPDX-License-Identifier: GPL-2.0-only
/* Imported dma-bufs. Their exporter pins them, and syncs them for the host. */

#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <uapi/npu_hw.h>

#include "common/npu_compat.h"
#include "npu_bounce.h"
#include "npu_import.h"

/* What MODULE_IMPORT_NS() expands to, whether it takes a string or a token. */
MODULE_INFO(import_ns, "DMA_BUF");

/* Even after an error, the caller puts @import. */
int npu_import_get(struct npu_import *import, int fd, bool read_only)
{
	struct dma_buf *dmabuf = dma_buf_get(fd);

	if (IS_ERR(dmabuf))
		return -EBADF;
	import->dmabuf = dmabuf;
	import->direction = read_only ? DMA_TO_DEVICE : DMA_BIDIRECTIONAL;
	return read_only || dmabuf->file->f_mode & FMODE_WRITE ? 0 : -EACCES;
}

void npu_import_put(struct npu_import *import)
{
	if (import->dmabuf)
		dma_buf_put(import->dmabuf);
}

/* Says whether the mapping is whole device pages of the memory itself. */
static bool npu_import_is_usable(const struct npu_import *import, struct device *dev)
{
	struct scatterlist *run;
	size_t size = 0;
	unsigned int i;

	for_each_sgtable_dma_sg(import->table, run, i) {
		if (!IS_ALIGNED(sg_dma_address(run) | sg_dma_len(run), NPU_PAGE_SIZE))
			return false;
		/* A bounce buffer would be a copy, which exporters do not keep up to date. */
		if (npu_may_bounce(dev) && dma_need_sync(dev, sg_dma_address(run)))
			return false;
		size += sg_dma_len(run);
	}
	return size == import->dmabuf->size;
}

static int npu_import_attach(struct npu_import *import, struct device *dev)
{
	struct dma_buf_attachment *attachment;
	struct sg_table *table;

	attachment = dma_buf_attach(import->dmabuf, dev);
	if (IS_ERR(attachment))
		return PTR_ERR(attachment);
	table = dma_buf_map_attachment_unlocked(attachment, import->direction);
	if (IS_ERR(table)) {
		dma_buf_detach(import->dmabuf, attachment);
		return PTR_ERR(table);
	}

	import->attachment = attachment;
	import->table = table;
	if (npu_import_is_usable(import, dev))
		return 0;
	npu_import_unmap(import);
	return -EOPNOTSUPP;
}

int npu_import_map(struct npu_import *import, struct device *dev)
{
	struct npu_import trial = { .dmabuf = import->dmabuf, .direction = DMA_TO_DEVICE };
	int ret = 0;

	/* Undoing a writable mapping that bounced would overwrite what others wrote meanwhile. */
	if (npu_may_bounce(dev)) {
		ret = npu_import_attach(&trial, dev);
		npu_import_unmap(&trial);
	}
	return ret ?: npu_import_attach(import, dev);
}

void npu_import_unmap(struct npu_import *import)
{
	if (!import->table)
		return;
	dma_buf_unmap_attachment_unlocked(import->attachment, import->table, import->direction);
	dma_buf_detach(import->dmabuf, import->attachment);
	import->table = NULL;
}
