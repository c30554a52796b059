// SPDX-License-Identifier: GPL-2.0-only
/* Whether the device still runs a context, and how its owner comes to know that it does not. */

#include <linux/mm.h>

#include "npu_context.h"

/* Says whether the device still runs this context: 0, -ENODEV or -ECONNRESET. */
int npu_context_check(const struct npu_context *ctx)
{
	lockdep_assert_held(&ctx->lock);

	return ctx->stopped ? -ENODEV : npu_device_check(ctx->ndev, ctx->resets);
}

/* Takes the lock, unless the context is dead. */
int npu_context_lock(struct npu_context *ctx)
{
	int ret;

	ret = mutex_lock_killable(&ctx->lock);
	if (ret)
		return ret;
	ret = npu_context_check(ctx);
	if (ret)
		mutex_unlock(&ctx->lock);
	return ret;
}

/* Has the waiters looked at soon. Callable with ndev->irq_lock held. */
void npu_context_wake(struct npu_context *ctx)
{
	queue_work(npu_workqueue, &ctx->event_work);
}

void npu_context_zap_windows(struct npu_context *ctx)
{
	unmap_mapping_range(&ctx->mapping, 0, NPU_MMAP_BUFFERS, 1);
}

void npu_context_tell_all(struct npu_device *ndev, void (*action)(struct npu_context *ctx))
{
	unsigned long flags;
	unsigned int id;

	spin_lock_irqsave(&ndev->irq_lock, flags);
	for (id = 0; id < ndev->info.max_contexts; id++)
		if (ndev->contexts[id])
			action(ndev->contexts[id]);
	spin_unlock_irqrestore(&ndev->irq_lock, flags);
}

/* Returns the running context after @ctx, or with NULL the first. */
struct npu_context *npu_context_next_running(struct npu_device *ndev, struct npu_context *ctx)
{
	unsigned int id;

	lockdep_assert_held(&ndev->command_lock);

	for (id = ctx ? ctx->id + 1 : 0; id < ndev->info.max_contexts; id++)
		if (ndev->running[id])
			return ndev->running[id];
	return NULL;
}

/* No process reaches the device again without a page fault, which takes command_lock. */
void npu_context_zap_all(struct npu_device *ndev)
{
	struct npu_context *ctx = NULL;

	while ((ctx = npu_context_next_running(ndev, ctx)))
		npu_context_zap_windows(ctx);
}

/* Follows a reset, and ends the contexts' waits. */
void npu_context_lose_all(struct npu_device *ndev, bool halt)
{
	/* First, since a context that sees itself lost can be freed without command_lock. */
	npu_context_zap_all(ndev);
	memset(ndev->running, 0, sizeof(ndev->running));
	/* Pairs with the acquires in npu_device_check(), as do the next two. */
	smp_store_release(&ndev->halted, ndev->halted || halt);
	/* In this order, no old context ever looks alive, nor merely reset on a halted device. */
	smp_store_release(&ndev->resets, ndev->resets + 1);
	/* Only a reset by the bus revives a halted device. */
	smp_store_release(&ndev->halted, halt);
	npu_context_tell_all(ndev, npu_context_wake);
}
