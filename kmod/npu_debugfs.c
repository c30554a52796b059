// SPDX-License-Identifier: GPL-2.0-only
/* npu/npuN/queues in debugfs. It shows what the device and its users wrote, and wakes nothing. */

#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "common/npu_class.h"
#include "npu_buffer.h"
#include "npu_context.h"
#include "npu_debugfs.h"

static struct dentry *npu_debugfs_root;

static void npu_debugfs_show_queue(struct seq_file *out, const struct npu_queue *queue)
{
	const struct npu_ring *ring = queue->buffer->coherent;
	const struct npu_packet *packets = (const void *)(ring + 1);
	u64 head = le64_to_cpu(READ_ONCE(ring->head.device));
	u64 tail = le64_to_cpu(READ_ONCE(ring->tail));
	const struct npu_packet *next = &packets[head & (queue->entries - 1)];

	seq_printf(out, "entries=%u head=%llu tail=%llu %s", queue->entries, head, tail,
		   le64_to_cpu(READ_ONCE(ring->sleep)) & 1 ? "asleep" : "awake");
	if (head != tail)
		seq_printf(out, " opcode=%u", le16_to_cpu(READ_ONCE(next->header.opcode)));
	seq_putc(out, '\n');
}

static void npu_debugfs_show_context(struct seq_file *out, const struct npu_context *ctx)
{
	unsigned int queue;

	seq_printf(out, "context %u: pid=%d name=%*pE fault=%u\n", ctx->id, ctx->pid,
		   (int)strlen(ctx->name), ctx->name,
		   le32_to_cpu(READ_ONCE(ctx->descriptor->fault.kind)));
	for_each_set_bit(queue, &ctx->running_queues, NPU_MAX_QUEUES) {
		seq_printf(out, "  queue %u: ", queue);
		npu_debugfs_show_queue(out, &ctx->queues[queue]);
	}
}

static int npu_queues_show(struct seq_file *out, void *unused)
{
	struct npu_device *ndev = out->private;
	struct npu_context *ctx = NULL;
	int ret;

	ret = mutex_lock_killable(&ndev->command_lock);
	if (ret)
		return ret;
	seq_printf(out, "device: %s resets=%u\n",
		   ndev->halted ? "halted" : ndev->asleep ? "asleep" : "awake", ndev->resets);
	while ((ctx = npu_context_next_running(ndev, ctx)))
		npu_debugfs_show_context(out, ctx);
	mutex_unlock(&ndev->command_lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(npu_queues);

/* The node has its name for at least as long as this lasts. */
void npu_debugfs_init(struct npu_device *ndev)
{
	ndev->debugfs = debugfs_create_dir(dev_name(&ndev->node.dev), npu_debugfs_root);
	debugfs_create_file("queues", 0400, ndev->debugfs, ndev, &npu_queues_fops);
}

void npu_debugfs_fini(struct npu_device *ndev)
{
	debugfs_remove_recursive(ndev->debugfs);
}

void npu_debugfs_register(void)
{
	npu_debugfs_root = debugfs_create_dir(NPU_NAME, NULL);
}

void npu_debugfs_unregister(void)
{
	debugfs_remove_recursive(npu_debugfs_root);
}
