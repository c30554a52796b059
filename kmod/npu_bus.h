/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_BUS_H
#define NPU_BUS_H

struct device;
struct npu_bus;
struct npu_device;

int npu_bus_add(struct device *dev, const struct npu_bus *bus);
void npu_bus_remove(struct npu_device *ndev);

void npu_bus_reset_begin(struct npu_device *ndev);
void npu_bus_reset_end(struct npu_device *ndev);

#endif /* NPU_BUS_H */
