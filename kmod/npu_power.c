// SPDX-License-Identifier: GPL-2.0-only
/* References that keep the device awake. */

#include <linux/pm_runtime.h>

#include "npu_device.h"
#include "npu_power.h"
#include "npu_recovery.h"

#define NPU_AUTOSUSPEND_MS	2000

/* A resume that fails has lost the contexts, which is how callers find out. */
void npu_power_get(struct npu_device *ndev)
{
	int ret = pm_runtime_get_sync(ndev->dev);

	if (ret < 0 && READ_ONCE(ndev->asleep) && !READ_ONCE(ndev->halted)) {
		dev_err(ndev->dev, "cannot resume (%pe), giving up on the device\n", ERR_PTR(ret));
		npu_recovery_halt(ndev);
	}
}

void npu_power_put(struct npu_device *ndev)
{
	pm_runtime_mark_last_busy(ndev->dev);
	pm_runtime_put_autosuspend(ndev->dev);
}

/* Takes over a reference that the bus or the front end holds. */
void npu_power_init(struct npu_device *ndev)
{
	pm_runtime_set_autosuspend_delay(ndev->dev, NPU_AUTOSUSPEND_MS);
	pm_runtime_use_autosuspend(ndev->dev);
	pm_runtime_allow(ndev->dev);
	npu_power_put(ndev);
}

/* Leaves the device awake, and gives that reference back. */
void npu_power_fini(struct npu_device *ndev)
{
	npu_power_get(ndev);
	pm_runtime_forbid(ndev->dev);
	pm_runtime_dont_use_autosuspend(ndev->dev);
}
