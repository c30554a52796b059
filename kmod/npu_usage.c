// SPDX-License-Identifier: GPL-2.0-only
/*
 * The device's time, and how much of that and of memory a context has used.
 * fdinfo has the keys of Documentation/gpu/drm-usage-stats.rst.
 */

#include <linux/pci.h>
#include <linux/seq_file.h>
#include <linux/sizes.h>
#include <linux/timekeeping.h>

#include "common/npu_class.h"
#include "npu_context.h"
#include "npu_power.h"
#include "npu_usage.h"
#include "npu_user.h"

/*
 * Readers rely on the times never going back, so one that cannot be true is
 * ignored. The margin is for a device whose clock is not quite ours.
 */
void npu_usage_update(struct npu_context *ctx)
{
	u64 most = 2 * (ktime_get_boottime_ns() - ctx->opened_ns) + NSEC_PER_SEC;
	enum npu_engine engine;

	lockdep_assert_held(&ctx->lock);

	for (engine = 0; engine < NPU_ENGINES && !ctx->detached; engine++) {
		u64 time = le64_to_cpu(READ_ONCE(ctx->descriptor->engine_ns[engine]));

		if (time > ctx->engine_ns[engine] && time <= most)
			WRITE_ONCE(ctx->engine_ns[engine], time);
	}
}

/* @bytes is negative for a buffer that goes. */
void npu_usage_add_memory(struct npu_context *ctx, s64 bytes, bool imported)
{
	lockdep_assert_held(&ctx->lock);

	WRITE_ONCE(ctx->total_bytes, ctx->total_bytes + bytes);
	if (imported)
		WRITE_ONCE(ctx->imported_bytes, ctx->imported_bytes + bytes);
}

void npu_show_fdinfo(struct seq_file *out, struct file *file)
{
	struct npu_context *ctx = file->private_data;
	u64 total_kib = READ_ONCE(ctx->total_bytes) / SZ_1K;

	/* A client can hold its lock for long, and must not hold up a monitor. */
	if (mutex_trylock(&ctx->lock)) {
		npu_usage_update(ctx);
		mutex_unlock(&ctx->lock);
	}

	seq_printf(out, "drm-driver:\t%s\n", NPU_NAME);
	if (dev_is_pci(ctx->ndev->dev))
		seq_printf(out, "drm-pdev:\t%s\n", dev_name(ctx->ndev->dev));
	seq_printf(out, "drm-client-id:\t%llu\n", ctx->client_id);
	seq_printf(out, "drm-engine-cores:\t%llu ns\n",
		   READ_ONCE(ctx->engine_ns[NPU_ENGINE_CORES]));
	seq_printf(out, "drm-engine-copy:\t%llu ns\n", READ_ONCE(ctx->engine_ns[NPU_ENGINE_COPY]));
	seq_printf(out, "drm-total-memory:\t%llu KiB\n", total_kib);
	seq_printf(out, "drm-shared-memory:\t%llu KiB\n", READ_ONCE(ctx->imported_bytes) / SZ_1K);
	/* Nothing is ever paged out. */
	seq_printf(out, "drm-resident-memory:\t%llu KiB\n", total_kib);
	seq_printf(out, "npu-context:\t%u\n", ctx->id);
}

static int npu_read_clock(const struct npu_device *ndev, u64 *time)
{
	u32 before = npu_read(ndev, NPU_REG_TIME_HI);
	u32 low = npu_read(ndev, NPU_REG_TIME_LO);
	u32 high = npu_read(ndev, NPU_REG_TIME_HI);

	/* If the low half wrapped meanwhile, then that moment will do. */
	*time = (u64)high << 32 | (high == before ? low : 0);
	return high == NPU_ABSENT ? -ENODEV : 0;
}

int npu_ioctl_clock(struct npu_context *ctx, union npu_ioctl_arg *arg)
{
	struct npu_device *ndev = ctx->ndev;
	int ret;

	ret = npu_context_lock(ctx);
	if (ret)
		return ret;
	npu_power_get(ndev);

	mutex_lock(&ndev->command_lock);
	ret = npu_context_check(ctx);
	if (!ret)
		ret = ndev->asleep ? -EAGAIN : npu_read_clock(ndev, &arg->clock.time_ns);
	mutex_unlock(&ndev->command_lock);

	npu_power_put(ndev);
	mutex_unlock(&ctx->lock);
	return ret;
}

int npu_ioctl_quotas(struct npu_context *ctx, union npu_ioctl_arg *arg)
{
	struct npu_quotas *quotas = &arg->quotas;
	int ret;

	/* While the context runs, its device is there to be asked about. */
	ret = npu_context_lock(ctx);
	if (ret)
		return ret;
	npu_user_report(ctx->user, ctx->ndev, NPU_RESOURCE_MEMORY, &quotas->memory);
	npu_user_report(ctx->user, ctx->ndev, NPU_RESOURCE_BOUNCED, &quotas->bounced);
	npu_user_report(ctx->user, ctx->ndev, NPU_RESOURCE_PINNED, &quotas->pinned);
	quotas->coherent.used = ctx->coherent_bytes;
	quotas->coherent.limit = NPU_MAX_COHERENT_TOTAL;
	mutex_unlock(&ctx->lock);
	return 0;
}
