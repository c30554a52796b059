// SPDX-License-Identifier: GPL-2.0-only
/* The sensors, for those devices that have any. */

#include <linux/hwmon.h>
#include <linux/units.h>

#include "common/npu_class.h"
#include "npu_device.h"
#include "npu_hwmon.h"

static umode_t npu_hwmon_is_visible(const void *data, enum hwmon_sensor_types type, u32 attr,
				    int channel)
{
	u32 feature = type == hwmon_temp ? NPU_FEATURE_THERMOMETER : NPU_FEATURE_POWER_METER;
	const struct npu_device *ndev = data;

	return ndev->info.features & feature ? 0444 : 0;
}

/* A monitor must not keep the device awake, so one that sleeps has no reading. */
static int npu_hwmon_read(struct device *dev, enum hwmon_sensor_types type, u32 attr, int channel,
			  long *value)
{
	u32 reg = type == hwmon_temp ? NPU_REG_MILLICELSIUS : NPU_REG_MILLIWATTS;
	struct npu_device *ndev = dev_get_drvdata(dev);
	u32 raw = NPU_ABSENT;
	int ret;

	ret = mutex_lock_killable(&ndev->command_lock);
	if (ret)
		return ret;
	if (!ndev->halted && !ndev->asleep)
		raw = npu_read(ndev, reg);
	mutex_unlock(&ndev->command_lock);

	if (raw == NPU_ABSENT)
		return -ENODATA;
	*value = type == hwmon_temp ? (long)(s32)raw : (long)raw * MICROWATT_PER_MILLIWATT;
	return 0;
}

/* The label keeps the emulator's readings from passing for a chip's. */
static int npu_hwmon_read_label(struct device *dev, enum hwmon_sensor_types type, u32 attr,
				int channel, const char **label)
{
	const struct npu_device *ndev = dev_get_drvdata(dev);

	*label = ndev->info.features & NPU_FEATURE_EMULATED ? "emulated" : "chip";
	return 0;
}

static const struct hwmon_ops npu_hwmon_ops = {
	.is_visible = npu_hwmon_is_visible,
	.read = npu_hwmon_read,
	.read_string = npu_hwmon_read_label,
};

/* Not const, which older kernels would refuse. */
static const struct hwmon_channel_info *npu_hwmon_channels[] = {
	HWMON_CHANNEL_INFO(temp, HWMON_T_INPUT | HWMON_T_LABEL),
	HWMON_CHANNEL_INFO(power, HWMON_P_INPUT | HWMON_P_LABEL),
	NULL
};

static const struct hwmon_chip_info npu_hwmon_chip = {
	.ops = &npu_hwmon_ops,
	.info = npu_hwmon_channels,
};

/* The device is of use without them. */
void npu_hwmon_init(struct npu_device *ndev)
{
	struct device *hwmon;

	if (!(ndev->info.features & (NPU_FEATURE_THERMOMETER | NPU_FEATURE_POWER_METER)))
		return;
	hwmon = hwmon_device_register_with_info(ndev->dev, NPU_NAME, ndev, &npu_hwmon_chip, NULL);
	if (IS_ERR(hwmon))
		dev_warn(ndev->dev, "cannot register the sensors (%pe)\n", hwmon);
	else
		ndev->hwmon = hwmon;
}

void npu_hwmon_fini(struct npu_device *ndev)
{
	if (ndev->hwmon)
		hwmon_device_unregister(ndev->hwmon);
}
