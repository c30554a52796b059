// SPDX-License-Identifier: GPL-2.0-only
/*
 * Commands to the device, and the record of what they have started. A device
 * that was powered off is told it all again, so it need not be woken to hear of
 * a change.
 */

#include <linux/bitops.h>

#include "npu_command.h"
#include "npu_context.h"
#include "npu_power.h"
#include "npu_recovery.h"
#include "npu_trace.h"

/*
 * The driver only gives valid commands, so a device that refuses or ignores
 * one is reset. The wait cannot be interrupted, since callers free memory next.
 */
int npu_command_run(struct npu_device *ndev, u8 operation, u8 context, u8 queue)
{
	u32 command = operation | context << NPU_COMMAND_CONTEXT_SHIFT |
		      queue << NPU_COMMAND_QUEUE_SHIFT;
	int ret;

	lockdep_assert_held(&ndev->command_lock);

	ret = npu_device_run(ndev, NPU_REG_COMMAND, command);
	if (operation != NPU_COMMAND_PING)
		trace_npu_command(ndev, operation, context, queue, ret);
	if (ret) {
		dev_err(ndev->dev, "command %#x failed (%pe), resetting\n", command, ERR_PTR(ret));
		npu_recover(ndev, NPU_DUMP_COMMAND, command);
	}
	return ret;
}

/* These have the device write to a ring. */
static bool npu_command_needs_power(u8 operation)
{
	return operation == NPU_COMMAND_QUEUE_START || operation == NPU_COMMAND_QUEUE_STOP ||
	       operation == NPU_COMMAND_CONTEXT_RESTART;
}

static void npu_command_record(struct npu_context *ctx, u8 operation, u8 queue)
{
	switch (operation) {
	case NPU_COMMAND_CONTEXT_START:
		ctx->ndev->running[ctx->id] = ctx;
		break;
	case NPU_COMMAND_CONTEXT_STOP:
		ctx->ndev->running[ctx->id] = NULL;
		break;
	case NPU_COMMAND_QUEUE_START:
		__set_bit(queue, &ctx->running_queues);
		break;
	case NPU_COMMAND_QUEUE_STOP:
		__clear_bit(queue, &ctx->running_queues);
		break;
	}
}

/**
 * npu_command() - have the device act on a context
 * @ctx: a locked context
 * @operation: NPU_COMMAND_*
 * @queue: for the operations that take one
 *
 * Return: 0, or an error from npu_context_check(), which means that the device
 * no longer uses any of the context's memory.
 */
int npu_command(struct npu_context *ctx, u8 operation, u8 queue)
{
	bool needs_power = npu_command_needs_power(operation);
	struct npu_device *ndev = ctx->ndev;
	int ret;

	ret = npu_context_check(ctx);
	if (ret)
		return ret;
	if (needs_power)
		npu_power_get(ndev);

	mutex_lock(&ndev->command_lock);
	if (!npu_context_check(ctx) && !ndev->asleep)
		npu_command_run(ndev, operation, ctx->id, queue);
	ret = npu_context_check(ctx);
	if (!ret)
		npu_command_record(ctx, operation, queue);
	mutex_unlock(&ndev->command_lock);

	if (needs_power)
		npu_power_put(ndev);
	return ret;
}

/* Each context and queue goes on from what the device left in memory. */
void npu_command_replay(struct npu_device *ndev)
{
	struct npu_context *ctx = NULL;
	unsigned int queue;

	while ((ctx = npu_context_next_running(ndev, ctx))) {
		if (npu_command_run(ndev, NPU_COMMAND_CONTEXT_START, ctx->id, 0))
			return;
		for_each_set_bit(queue, &ctx->running_queues, NPU_MAX_QUEUES)
			if (npu_command_run(ndev, NPU_COMMAND_QUEUE_START, ctx->id, queue))
				return;
	}
}
