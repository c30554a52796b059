/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef NPU_PCI_H
#define NPU_PCI_H

#ifdef CONFIG_PCI
int npu_pci_register(void);
void npu_pci_unregister(void);
#else
static inline int npu_pci_register(void)
{
	return 0;
}

static inline void npu_pci_unregister(void)
{
}
#endif

#endif /* NPU_PCI_H */
