// SPDX-License-Identifier: GPL-2.0-only
/* The interrupt, which wakes the contexts that have news. */

#include "npu_context.h"
#include "npu_irq.h"
#include "npu_trace.h"

/* Called for every context on each interrupt, with ndev->irq_lock held. */
static void npu_irq_check_context(struct npu_context *ctx)
{
	u64 events = le64_to_cpu(READ_ONCE(ctx->descriptor->events));

	if (events != ctx->events_seen) {
		ctx->events_seen = events;
		ctx->interrupts++;
		trace_npu_interrupt(ctx);
		npu_context_wake(ctx);
	}
}

void npu_irq_find_events(struct npu_device *ndev)
{
	npu_context_tell_all(ndev, npu_irq_check_context);
}

irqreturn_t npu_irq_handle(int irq, void *data)
{
	struct npu_device *ndev = data;
	u32 status;

	if (READ_ONCE(ndev->asleep))
		return IRQ_NONE;
	status = npu_read(ndev, NPU_REG_IRQ_STATUS);
	if (!status || status == NPU_ABSENT)
		return IRQ_NONE;

	/*
	 * The read makes the acknowledgment land before we look for events.
	 * Landing later, it could cancel the interrupt of one that we missed.
	 */
	npu_write(ndev, NPU_REG_IRQ_STATUS, status);
	npu_read(ndev, NPU_REG_IRQ_STATUS);

	WRITE_ONCE(ndev->unhandled_status, 0);
	npu_irq_find_events(ndev);
	return IRQ_HANDLED;
}

/* From here on the interrupt handler, which a neighbour may trigger, reads no register. */
void npu_irq_mark_asleep(struct npu_device *ndev)
{
	WRITE_ONCE(ndev->asleep, true);
	synchronize_irq(ndev->bus.irq);
}
