// SPDX-License-Identifier: GPL-2.0-only
/* The PCI front end. */

#include <linux/module.h>
#include <linux/pci.h>

#include "common/npu_class.h"
#include "npu_bus.h"
#include "npu_device.h"
#include "npu_pci.h"
#include "npu_recovery.h"
#include "npu_suspend.h"

#define NPU_BAR 0

static void npu_pci_allow_dma(struct npu_device *ndev)
{
	pci_set_master(to_pci_dev(ndev->dev));
}

static int npu_pci_stop_dma(struct npu_device *ndev)
{
	struct pci_dev *pdev = to_pci_dev(ndev->dev);

	pci_clear_master(pdev);
	pci_wait_for_pending_transaction(pdev);
	return 0;
}

static int npu_pci_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct npu_bus bus = {
		.window = &pdev->resource[NPU_BAR],
		.allow_dma = npu_pci_allow_dma,
		.stop_dma = npu_pci_stop_dma,
	};
	int ret;

	ret = pcim_enable_device(pdev);
	if (ret)
		return dev_err_probe(&pdev->dev, ret, "cannot enable the device\n");

	/* The vector goes when the device is disabled. */
	ret = pci_alloc_irq_vectors(pdev, 1, 1, PCI_IRQ_ALL_TYPES);
	if (ret < 0)
		return dev_err_probe(&pdev->dev, ret, "no MSI-X, MSI or INTx interrupt\n");
	bus.irq = pci_irq_vector(pdev, 0);

	/* For npu_pci_slot_reset(). */
	pci_save_state(pdev);
	return npu_bus_add(&pdev->dev, &bus);
}

static void npu_pci_remove(struct pci_dev *pdev)
{
	npu_bus_remove(pci_get_drvdata(pdev));
}

static void npu_pci_shutdown(struct pci_dev *pdev)
{
	npu_recovery_halt(pci_get_drvdata(pdev));
}

static void npu_pci_reset_prepare(struct pci_dev *pdev)
{
	npu_bus_reset_begin(pci_get_drvdata(pdev));
}

static void npu_pci_reset_done(struct pci_dev *pdev)
{
	npu_bus_reset_end(pci_get_drvdata(pdev));
}

/*
 * Even after an error that leaves the link up, a transfer is missing from some
 * result, so every context is lost. npu_pci_slot_reset() never comes if another
 * function below the port cannot recover, so no lock stays held for it, and a
 * device that can still be reached does without it.
 */
static pci_ers_result_t npu_pci_error_detected(struct pci_dev *pdev, pci_channel_state_t state)
{
	struct npu_device *ndev = pci_get_drvdata(pdev);

	dev_err(&pdev->dev, "stopped by an error on the bus\n");
	if (state == pci_channel_io_normal) {
		npu_bus_reset_begin(ndev);
		npu_bus_reset_end(ndev);
		if (!READ_ONCE(ndev->halted))
			return PCI_ERS_RESULT_CAN_RECOVER;
	}
	npu_recovery_cut_off(ndev);
	return state == pci_channel_io_perm_failure ? PCI_ERS_RESULT_DISCONNECT :
						      PCI_ERS_RESULT_NEED_RESET;
}

static pci_ers_result_t npu_pci_slot_reset(struct pci_dev *pdev)
{
	struct npu_device *ndev = pci_get_drvdata(pdev);

	npu_bus_reset_begin(ndev);
	/* A resume with the link down has left it in D3cold, where MSI is not restored. */
	pci_set_power_state(pdev, PCI_D0);
	/* Older kernels restore a state only once, and each resume has done that. */
	pdev->state_saved = true;
	pci_restore_state(pdev);
	npu_bus_reset_end(ndev);
	return READ_ONCE(ndev->halted) ? PCI_ERS_RESULT_DISCONNECT : PCI_ERS_RESULT_RECOVERED;
}

static const struct pci_error_handlers npu_pci_error_handlers = {
	.error_detected = npu_pci_error_detected,
	.slot_reset = npu_pci_slot_reset,
	.reset_prepare = npu_pci_reset_prepare,
	.reset_done = npu_pci_reset_done,
};

static const struct pci_device_id npu_pci_ids[] = {
	{ PCI_DEVICE(NPU_PCI_VENDOR_ID, NPU_PCI_DEVICE_ID) },
	{ }
};
MODULE_DEVICE_TABLE(pci, npu_pci_ids);

static struct pci_driver npu_pci_driver = {
	.name = NPU_NAME,
	.id_table = npu_pci_ids,
	.probe = npu_pci_probe,
	.remove = npu_pci_remove,
	.shutdown = npu_pci_shutdown,
	.err_handler = &npu_pci_error_handlers,
	.driver.pm = pm_ptr(&npu_suspend_ops),
};

int npu_pci_register(void)
{
	return pci_register_driver(&npu_pci_driver);
}

void npu_pci_unregister(void)
{
	pci_unregister_driver(&npu_pci_driver);
}
