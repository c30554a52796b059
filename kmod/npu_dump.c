// SPDX-License-Identifier: GPL-2.0-only
/* Crash dumps. They copy what the device and its users wrote, and act on none of it. */

#include <linux/devcoredump.h>
#include <linux/timekeeping.h>
#include <linux/vmalloc.h>
#include <uapi/npu_dump.h>

#include "npu_buffer.h"
#include "npu_context.h"
#include "npu_dump.h"

static size_t npu_dump_size(unsigned int contexts)
{
	return sizeof(struct npu_dump) + contexts * sizeof(struct npu_dump_context);
}

static void npu_dump_queue(struct npu_dump_queue *out, const struct npu_queue *queue)
{
	const struct npu_ring *ring = queue->buffer->coherent;
	const struct npu_packet *packets = (const void *)(ring + 1);

	out->head = READ_ONCE(ring->head.device);
	out->tail = READ_ONCE(ring->tail);
	out->sleep = READ_ONCE(ring->sleep);
	out->packet = packets[le64_to_cpu(out->head) & (queue->entries - 1)];
}

static void npu_dump_context(struct npu_dump_context *out, const struct npu_context *ctx)
{
	unsigned int queue;

	out->id = cpu_to_le32(ctx->id);
	out->queue_mask = cpu_to_le32(ctx->running_queues);
	out->pid = cpu_to_le32(ctx->pid);
	strscpy(out->name, ctx->name, sizeof(out->name));
	out->descriptor = *ctx->descriptor;
	for_each_set_bit(queue, &ctx->running_queues, NPU_MAX_QUEUES)
		npu_dump_queue(&out->queues[queue], &ctx->queues[queue]);
}

/* Without memory, or while an earlier dump is on its way, there is none. */
void npu_dump_capture(struct npu_device *ndev, u32 reason, u32 detail)
{
	struct npu_dump_context *contexts;
	unsigned int index, count = 0;
	struct npu_context *ctx = NULL;
	struct npu_dump *dump;

	lockdep_assert_held(&ndev->command_lock);

	dump = __vmalloc(npu_dump_size(ndev->info.max_contexts),
			 GFP_NOIO | __GFP_ZERO | __GFP_NOWARN);
	if (!dump)
		return;

	contexts = (void *)(dump + 1);
	while ((ctx = npu_context_next_running(ndev, ctx)))
		npu_dump_context(&contexts[count++], ctx);
	for (index = 0; index < NPU_DUMP_REGISTERS; index++)
		dump->registers[index] = cpu_to_le32(npu_read(ndev, index * sizeof(u32)));

	dump->magic = cpu_to_le32(NPU_DUMP_MAGIC);
	dump->version = cpu_to_le32(NPU_DUMP_VERSION);
	dump->size = cpu_to_le32(sizeof(*dump));
	dump->context_size = cpu_to_le32(sizeof(*contexts));
	dump->context_count = cpu_to_le32(count);
	dump->reason = cpu_to_le32(reason);
	dump->detail = cpu_to_le32(detail);
	dump->resets = cpu_to_le32(ndev->resets);
	dump->time_ns = cpu_to_le64(ktime_get_real_ns());

	if (cmpxchg(&ndev->dump, NULL, dump))
		vfree(dump);
	queue_work(npu_workqueue, &ndev->dump_work);
}

/* Apart from the capture, since sysfs's locks must not nest in a process's mmap_lock. */
static void npu_dump_publish(struct work_struct *work)
{
	struct npu_device *ndev = container_of(work, struct npu_device, dump_work);
	struct npu_dump *dump = xchg(&ndev->dump, NULL);

	if (dump)
		dev_coredumpv(ndev->dev, dump, npu_dump_size(le32_to_cpu(dump->context_count)),
			      GFP_KERNEL);
}

void npu_dump_init(struct npu_device *ndev)
{
	INIT_WORK(&ndev->dump_work, npu_dump_publish);
}

void npu_dump_fini(struct npu_device *ndev)
{
	cancel_work_sync(&ndev->dump_work);
	vfree(ndev->dump);
}
