/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_MMU_H
#define NPU_MMU_H

#include <linux/types.h>

struct npu_device;
struct npu_user;

/* Some leaves in a row. */
struct npu_mmu_chunk {
	__le64 *entries;
	dma_addr_t dma;
};

/* One context's address space, under that context's lock. */
struct npu_mmu {
	struct npu_device *ndev;
	/* Whom the leaves are charged to. */
	struct npu_user *user;
	__le64 *root;
	dma_addr_t root_dma;
	/* Our own record, since the device could write the root. */
	struct npu_mmu_chunk *chunks;
	/* A bit for each reserved page. */
	unsigned long *reserved;
	/* Placement goes round, so that a stale address faults for a long time. */
	unsigned long next_page;
};

int npu_mmu_init(struct npu_mmu *mmu, struct npu_device *ndev, struct npu_user *user);
void npu_mmu_fini(struct npu_mmu *mmu);

int npu_mmu_reserve(struct npu_mmu *mmu, u64 *address, u64 size);
void npu_mmu_map(struct npu_mmu *mmu, u64 address, u64 size, dma_addr_t dma, u64 flags);
void npu_mmu_release(struct npu_mmu *mmu, u64 address, u64 size);

#endif /* NPU_MMU_H */
