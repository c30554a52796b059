// SPDX-License-Identifier: GPL-2.0-only
/*
 * Suspending and resuming. Contexts live through it, since the device leaves their
 * state in memory.
 *
 * The driver does not see submissions, so no reference is held for them. Instead
 * each autosuspend asks the device whether it is idle, and takes the doorbells
 * away. The next one to be rung is a page fault, which resumes the device.
 */

#include <linux/iopoll.h>
#include <linux/pm_runtime.h>

#include "npu_command.h"
#include "npu_context.h"
#include "npu_health.h"
#include "npu_irq.h"
#include "npu_recovery.h"
#include "npu_suspend.h"
#include "npu_trace.h"

/* How long a system suspend waits for a dispatch. */
#define NPU_DRAIN_US		(2 * USEC_PER_SEC)

static void npu_power_rest(struct npu_device *ndev)
{
	if (!ndev->asleep && !ndev->halted)
		trace_npu_power_off(ndev);
	npu_irq_mark_asleep(ndev);
	npu_device_set_clocks(ndev, false);
}

/* Whatever @error says, the device does no more DMA after this. */
static void npu_power_finish_off(struct npu_device *ndev, int error)
{
	if (error) {
		dev_err(ndev->dev, "powering off failed (%pe), resetting\n", ERR_PTR(error));
		npu_recover(ndev, NPU_DUMP_POWER, NPU_POWER_OFF);
	}
	/* Its last interrupt may have gone with its registers. */
	npu_irq_find_events(ndev);
}

/* Says whether it is off. */
static bool npu_power_off_if_idle(struct npu_device *ndev)
{
	u32 doorbells = npu_read(ndev, NPU_REG_COUNT_DOORBELLS);
	bool was_rung = doorbells != ndev->doorbells_seen;
	int ret;

	ndev->doorbells_seen = doorbells;
	if (was_rung || npu_read(ndev, NPU_REG_POWER) != NPU_POWER_IDLE ||
	    !npu_recovery_check_state(ndev))
		return false;

	/*
	 * A process writes its tail and then, if it sees the sleep flag, its doorbell.
	 * The device now sets every flag afresh and looks at every tail. So either it
	 * sees the tail and refuses, or the process finds its doorbell gone.
	 */
	npu_context_zap_all(ndev);
	ret = npu_device_run(ndev, NPU_REG_POWER, NPU_POWER_OFF_IF_IDLE);
	if (ret == -EIO)
		return false;
	npu_power_finish_off(ndev, ret);
	return true;
}

static int npu_power_runtime_suspend(struct device *dev)
{
	struct npu_device *ndev = dev_get_drvdata(dev);
	bool is_off;

	mutex_lock(&ndev->command_lock);
	is_off = ndev->halted || npu_power_off_if_idle(ndev);
	if (is_off)
		npu_power_rest(ndev);
	mutex_unlock(&ndev->command_lock);
	if (is_off)
		return 0;

	/* This has the PM core try again later. */
	pm_runtime_mark_last_busy(dev);
	return -EBUSY;
}

/* Only a dispatch that outlasts the wait is lost, and with it only its own context's work. */
static int npu_power_drain(struct npu_device *ndev)
{
	u32 state;
	int ret;

	ret = npu_device_run(ndev, NPU_REG_POWER, NPU_POWER_DRAINING);
	if (ret)
		return ret;
	readl_poll_timeout(ndev->regs + NPU_REG_POWER, state, state != NPU_POWER_DRAINING,
			   USEC_PER_MSEC, NPU_DRAIN_US);
	return state == NPU_POWER_OFF ? 0 : npu_device_run(ndev, NPU_REG_POWER, NPU_POWER_OFF);
}

/* It never fails, since that would keep the whole machine awake. */
static int npu_power_suspend(struct device *dev)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	mutex_lock(&ndev->command_lock);
	if (!ndev->halted && !ndev->asleep && npu_recovery_check_state(ndev)) {
		npu_context_zap_all(ndev);
		npu_power_finish_off(ndev, npu_power_drain(ndev));
	}
	npu_power_rest(ndev);
	mutex_unlock(&ndev->command_lock);
	return 0;
}

static void npu_power_on(struct npu_device *ndev)
{
	int ret;

	ret = npu_device_set_clocks(ndev, true);
	if (ret) {
		dev_err(ndev->dev, "no clocks (%pe), giving up on the device\n", ERR_PTR(ret));
		npu_context_lose_all(ndev, true);
		return;
	}

	trace_npu_power_on(ndev);
	WRITE_ONCE(ndev->asleep, false);
	WRITE_ONCE(ndev->resumes, ndev->resumes + 1);
	ret = npu_device_reset(ndev);
	if (ret) {
		dev_err(ndev->dev, "powering on failed (%pe), resetting\n", ERR_PTR(ret));
		npu_recover(ndev, NPU_DUMP_POWER, NPU_POWER_ACTIVE);
	} else {
		npu_device_enable(ndev);
		npu_command_replay(ndev);
	}
	npu_health_watch(ndev);
}

static int npu_power_resume(struct device *dev)
{
	struct npu_device *ndev = dev_get_drvdata(dev);

	mutex_lock(&ndev->command_lock);
	if (!ndev->halted && ndev->asleep)
		npu_power_on(ndev);
	mutex_unlock(&ndev->command_lock);
	pm_runtime_mark_last_busy(dev);
	return 0;
}

/* The PCI core has every device active by now, but the platform bus lets an idle one sleep on. */
static int npu_power_system_resume(struct device *dev)
{
	return pm_runtime_status_suspended(dev) ? 0 : npu_power_resume(dev);
}

const struct dev_pm_ops npu_suspend_ops = {
	SYSTEM_SLEEP_PM_OPS(npu_power_suspend, npu_power_system_resume)
	RUNTIME_PM_OPS(npu_power_runtime_suspend, npu_power_resume, NULL)
};
