//! What only differs in a guest with `swiotlb=force`.

use libnpu::{BufferOptions, ErrorKind};
use npu_tests::assert_refused;
use npu_tests::guest::{dma_buf, hold_as, open, selftest_as};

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

#[test]
fn one_user_leaves_bounce_buffers_for_the_next() {
    let greedy = hold_as(1000, || {
        let rig = open();
        let all = Vec::from_iter(std::iter::from_fn(|| rig.allocate(1 << 20).ok()));
        assert_refused(
            rig.allocate(1 << 20),
            ErrorKind::Exhausted,
            "bounce buffers, and its limit is 33554432",
        );
        assert!(all.len() >= 30, "{}", all.len());
        all
    });
    selftest_as(1001);
    drop(greedy);
}
