/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_IRQ_H
#define NPU_IRQ_H

#include <linux/interrupt.h>

struct npu_device;

irqreturn_t npu_irq_handle(int irq, void *data);
void npu_irq_find_events(struct npu_device *ndev);
void npu_irq_mark_asleep(struct npu_device *ndev);

#endif /* NPU_IRQ_H */
