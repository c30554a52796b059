// SPDX-License-Identifier: GPL-2.0-only
/* The reset lines that a device tree gives a device. */

#include <linux/device.h>
#include <linux/reset.h>

#include "npu_reset_lines.h"

static void npu_reset_lines_assert(void *resets)
{
	reset_control_assert(resets);
}

/* Takes the device out of reset until it is unbound. Without reset lines, it returns NULL. */
struct reset_control *npu_reset_lines_get(struct device *dev)
{
	struct reset_control *resets = devm_reset_control_array_get_optional_exclusive(dev);
	int ret;

	ret = PTR_ERR_OR_ZERO(resets) ?: reset_control_deassert(resets);
	if (!ret)
		ret = devm_add_action_or_reset(dev, npu_reset_lines_assert, resets);
	return ret ? ERR_PTR(dev_err_probe(dev, ret, "cannot release its resets\n")) : resets;
}
