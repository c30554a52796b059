//! What only differs in a guest with `swiotlb=force`.

use libnpu::{BufferOptions, ErrorKind};
use npu_tests::assert_refused;
use npu_tests::guest::{dma_buf, open};

#[test]
fn a_dma_buf_that_would_be_copied_is_refused() {
    let (rig, (_memory, shared)) = (open(), dma_buf(8192));
    assert!(!rig.allocate(8192).unwrap().is_coherent());
    assert_refused(
        rig.import_dma_buf(&shared, BufferOptions::new()),
        ErrorKind::Unsupported,
        "only a copy",
    );
}
