//! What needs parts of Debian's kernels that the small ones lack: PCIe error reporting, and vgem.

use libnpu::{BufferOptions, Command, Device, ErrorKind::*};
use npu_tests::exporter::Vgem;
use npu_tests::guest::*;
use npu_tests::*;

#[test]
fn a_pcie_error_loses_the_contexts_and_leaves_a_device_that_works() {
    let _expected = expect(&["pcieport", "stopped by an error on the bus"]);
    for (severity, is_asleep) in
        [("fatal", false), ("non-fatal", false), ("fatal", true), ("fatal", false)]
    {
        let rig = open();
        let (never, kept) = (rig.create_fence().unwrap(), rig.buffer(b"kept"));
        let _policy =
            set(function().join("power/autosuspend_delay_ms"), if is_asleep { 0 } else { 60_000 });
        rig.check_works();
        eventually(|| !is_asleep || read(function().join("power/runtime_status")) == "suspended");

        host(&format!("pcie-error {severity}"));
        assert_eq!(never.wait(1, PATIENCE).unwrap_err().kind(), DeviceLost, "{severity}");
        assert_eq!(kept.to_vec().unwrap(), b"kept");
        eventually(|| Device::open(URI).is_ok());
        assert!(npu("selftest").contains("interrupt  ok"), "{}", npu("selftest"));
    }
}

#[test]
fn work_on_a_dma_buf_waits_for_the_fences_of_other_drivers() {
    for uri in [URI, "radiance://direct"] {
        let (rig, frame) = (Rig::on(Device::open(uri).unwrap()), Vgem::new(4096));
        let [writable, readable] = [BufferOptions::new(), BufferOptions::new().read_only()]
            .map(|options| rig.import_dma_buf(&frame.shared, options).unwrap());
        let copy = rig.allocate(4096).unwrap();
        let mut recorder = rig.recorder();
        recorder.push(Command::copy(&readable, &copy)).unwrap();
        let recorded = recorder.finish().unwrap();
        let soon = |command| rig.queue.submit_within(&[], &[command], &[], MOMENT);

        let reading = frame.fence(false);
        assert_refused(soon(Command::fill(&writable, &[1])), Timeout, "dma-buf");
        rig.run(&[Command::copy(&readable, &copy)]).unwrap();
        drop(reading);

        let writing = frame.fence(true);
        assert_refused(soon(Command::copy(&readable, &copy)), Timeout, "dma-buf");
        assert_refused(soon(Command::call(&recorded, &[])), Timeout, "dma-buf");
        std::thread::scope(|scope| {
            scope.spawn(|| rig.run(&[Command::copy(&readable, &copy)]).unwrap());
            std::thread::sleep(MOMENT);
            // SAFETY: the fence keeps the device away from it.
            unsafe { memmap2::MmapOptions::new().len(4096).map_mut(&frame.shared) }
                .unwrap()
                .fill(7);
            drop(writing);
        });
        assert_eq!(copy.to_vec().unwrap(), [7; 4096], "{uri}");
    }
}
