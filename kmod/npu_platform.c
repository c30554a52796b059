// SPDX-License-Identifier: GPL-2.0-only
/* The platform front end, for a device that a device tree describes. */

#include <linux/clk.h>
#include <linux/delay.h>
#include <linux/mod_devicetable.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/pm_runtime.h>
#include <linux/reset.h>

#include "common/npu_class.h"
#include "common/npu_compat.h"
#include "common/npu_reset_lines.h"
#include "npu_bus.h"
#include "npu_device.h"
#include "npu_platform.h"
#include "npu_recovery.h"
#include "npu_suspend.h"

#define NPU_RESET_PULSE_US 10

/*
 * Only a pulse, since a bus may hang on the registers of a device that is held
 * in reset. It does no DMA until it is given a context.
 */
static int npu_platform_stop_dma(struct npu_device *ndev)
{
	struct reset_control *resets = ndev->bus.data;
	int ret;

	if (!resets)
		return -EOPNOTSUPP;
	ret = reset_control_assert(resets);
	if (ret)
		return ret;
	fsleep(NPU_RESET_PULSE_US);
	return reset_control_deassert(resets);
}

/* Leaves the device as the PCI core hands one over: active, with one reference. */
static void npu_platform_enable_pm(struct device *dev)
{
	pm_runtime_get_noresume(dev);
	pm_runtime_set_active(dev);
	pm_runtime_enable(dev);
}

static void npu_platform_disable_pm(struct device *dev)
{
	pm_runtime_disable(dev);
	pm_runtime_put_noidle(dev);
	pm_runtime_set_suspended(dev);
}

static int npu_platform_probe(struct platform_device *pdev)
{
	struct npu_bus bus = { .stop_dma = npu_platform_stop_dma };
	struct device *dev = &pdev->dev;
	int ret;

	bus.window = platform_get_resource(pdev, IORESOURCE_MEM, 0);
	if (!bus.window)
		return dev_err_probe(dev, -EINVAL, "has no reg property\n");
	bus.irq = platform_get_irq(pdev, 0);
	if (bus.irq < 0)
		return bus.irq;
	bus.clock_count = devm_clk_bulk_get_all(dev, &bus.clocks);
	if (bus.clock_count < 0)
		return dev_err_probe(dev, bus.clock_count, "cannot get its clocks\n");
	/* The core pulses them again once the clocks run. */
	bus.data = npu_reset_lines_get(dev);
	if (IS_ERR(bus.data))
		return PTR_ERR(bus.data);

	npu_platform_enable_pm(dev);
	ret = npu_bus_add(dev, &bus);
	if (ret)
		npu_platform_disable_pm(dev);
	return ret;
}

static void npu_platform_remove(struct platform_device *pdev)
{
	npu_bus_remove(platform_get_drvdata(pdev));
	npu_platform_disable_pm(&pdev->dev);
}

NPU_DEFINE_REMOVE(npu_platform_remove)

static void npu_platform_shutdown(struct platform_device *pdev)
{
	npu_recovery_halt(platform_get_drvdata(pdev));
}

static const struct of_device_id npu_platform_ids[] = {
	{ .compatible = "ucb-bar,radiance" },
	{ }
};
MODULE_DEVICE_TABLE(of, npu_platform_ids);

static struct platform_driver npu_platform_driver = {
	.probe = npu_platform_probe,
	.remove = npu_platform_remove_callback,
	.shutdown = npu_platform_shutdown,
	.driver = {
		.name = NPU_NAME,
		.of_match_table = npu_platform_ids,
		.pm = pm_ptr(&npu_suspend_ops),
	},
};

int npu_platform_register(void)
{
	return platform_driver_register(&npu_platform_driver);
}

void npu_platform_unregister(void)
{
	platform_driver_unregister(&npu_platform_driver);
}
