// SPDX-License-Identifier: GPL-2.0-only
/*
 * The periodic checks that notice a device going wrong, and recover in steps.
 *
 * The device's own watchdog stops a dispatch that runs too long. If it does not,
 * the driver aborts that context. If that fails too, it resets the device, which
 * loses every context. If even that fails, it cuts the device off from memory.
 */

#include <linux/jiffies.h>
#include <linux/pm_runtime.h>

#include "npu_command.h"
#include "npu_context.h"
#include "npu_dump.h"
#include "npu_health.h"
#include "npu_recovery.h"

#define NPU_CHECK_PERIOD	(HZ / 2)
/* How long the device's watchdog may be late. */
#define NPU_WATCHDOG_GRACE_MS	2000
/* The copy engine's jobs are a MiB at most. */
#define NPU_COPY_LIMIT_MS	5000

static bool npu_job_is_overdue(const struct npu_device *ndev, enum npu_engine engine)
{
	const struct npu_job *job = &ndev->jobs[engine], *cores = &ndev->jobs[NPU_ENGINE_CORES];
	const struct npu_context *ctx = ndev->running[job->value & NPU_JOB_CONTEXT_MASK];
	s64 limit = NPU_COPY_LIMIT_MS;

	/* A stuck dispatch may hold up the copy engine too, so it gets the blame first. */
	if (engine == NPU_ENGINE_COPY && cores->value & NPU_JOB_RUNNING &&
	    ktime_ms_delta(ktime_get(), cores->seen_at) > NPU_WATCHDOG_GRACE_MS)
		return false;
	if (engine == NPU_ENGINE_CORES && ctx) {
		if (!ctx->watchdog_ms)
			return false;
		limit = (s64)ctx->watchdog_ms + NPU_WATCHDOG_GRACE_MS;
	}
	return ktime_ms_delta(ktime_get(), job->seen_at) > limit;
}

static void npu_health_check_engine(struct npu_device *ndev, enum npu_engine engine)
{
	u32 value = npu_read(ndev, engine == NPU_ENGINE_CORES ? NPU_REG_JOB_CORES :
								NPU_REG_JOB_COPY);
	struct npu_job *job = &ndev->jobs[engine];
	u8 id = value & NPU_JOB_CONTEXT_MASK;

	if (value != job->value) {
		*job = (struct npu_job) { .value = value, .seen_at = ktime_get() };
	} else if (job->was_aborted) {
		dev_err(ndev->dev, "context %u is still stuck, resetting\n", id);
		npu_recover(ndev, NPU_DUMP_HUNG, id);
	} else if (value & NPU_JOB_RUNNING && npu_job_is_overdue(ndev, engine)) {
		dev_err(ndev->dev, "context %u is stuck, aborting it\n", id);
		npu_dump_capture(ndev, NPU_DUMP_HUNG, id);
		job->was_aborted = true;
		npu_command_run(ndev, NPU_COMMAND_CONTEXT_ABORT, id, 0);
	}
}

/*
 * No message is sent while the last one is unacknowledged, so losing one would
 * lose them all. The waits that it was for have their own timer.
 */
static void npu_health_check_interrupt(struct npu_device *ndev)
{
	u32 status = npu_read(ndev, NPU_REG_IRQ_STATUS);

	if (xchg(&ndev->unhandled_status, status) && status)
		npu_write(ndev, NPU_REG_IRQ_STATUS, status);
}

static void npu_health_check(struct npu_device *ndev)
{
	enum npu_engine engine;

	if (npu_recovery_check_state(ndev) && !npu_command_run(ndev, NPU_COMMAND_PING, 0, 0)) {
		npu_health_check_interrupt(ndev);
		for (engine = 0; engine < NPU_ENGINES && !ndev->halted; engine++)
			npu_health_check_engine(ndev, engine);
	}
}

static void npu_health_work(struct work_struct *work)
{
	struct npu_device *ndev = container_of(work, struct npu_device, check_work.work);

	mutex_lock(&ndev->command_lock);
	if (!ndev->halted && !ndev->asleep) {
		npu_health_check(ndev);
		npu_health_watch(ndev);
		/*
		 * With a delay of 0, the PM core does not retry a suspend that was refused.
		 * On newer kernels, pm_request_autosuspend() would start the delay over.
		 */
		pm_request_idle(ndev->dev);
	}
	mutex_unlock(&ndev->command_lock);
}

/* The checks go on for as long as the device is awake. */
void npu_health_watch(struct npu_device *ndev)
{
	queue_delayed_work(npu_workqueue, &ndev->check_work, NPU_CHECK_PERIOD);
}

void npu_health_init(struct npu_device *ndev)
{
	INIT_DELAYED_WORK(&ndev->check_work, npu_health_work);
	npu_dump_init(ndev);
}

/* The device must be halted. */
void npu_health_fini(struct npu_device *ndev)
{
	cancel_delayed_work_sync(&ndev->check_work);
	npu_dump_fini(ndev);
}
