// SPDX-License-Identifier: GPL-2.0-only
/* Resetting the device, or giving it up. Either loses every context. */

#include "npu_context.h"
#include "npu_dump.h"
#include "npu_irq.h"
#include "npu_recovery.h"
#include "npu_trace.h"

/* Resets the device, and tells every context that it is lost. */
void npu_recovery_reset(struct npu_device *ndev)
{
	int ret = npu_device_reset(ndev);

	trace_npu_reset(ndev, ret);
	if (ret == -ENODEV)
		dev_err(ndev->dev, "the device is gone\n");
	else if (ret)
		dev_err(ndev->dev, "reset failed (%pe), giving up on the device\n", ERR_PTR(ret));
	else
		npu_device_enable(ndev);

	npu_context_lose_all(ndev, ret);
}

void npu_recover(struct npu_device *ndev, u32 reason, u32 detail)
{
	lockdep_assert_held(&ndev->command_lock);

	npu_dump_capture(ndev, reason, detail);
	npu_recovery_reset(ndev);
}

/* Recovers, and returns false, if the device has reset itself or is gone. */
bool npu_recovery_check_state(struct npu_device *ndev)
{
	if (npu_read(ndev, NPU_REG_IRQ_ENABLE) == NPU_IRQ_EVENT)
		return true;
	dev_err(ndev->dev, "the device has lost its state, resetting\n");
	npu_recover(ndev, NPU_DUMP_LOST, 0);
	return false;
}

/* Stops the device for good. */
void npu_recovery_halt(struct npu_device *ndev)
{
	mutex_lock(&ndev->command_lock);
	if (!ndev->halted && !ndev->asleep)
		npu_device_reset(ndev);
	npu_context_lose_all(ndev, true);
	mutex_unlock(&ndev->command_lock);
}

/* Stops a device whose registers must not be touched, until the bus resets it. */
void npu_recovery_cut_off(struct npu_device *ndev)
{
	mutex_lock(&ndev->command_lock);
	npu_irq_mark_asleep(ndev);
	ndev->bus.stop_dma(ndev);
	npu_context_lose_all(ndev, true);
	mutex_unlock(&ndev->command_lock);
}
