//! Seeded abuse of the module, in a guest with `--interrupts msi` and `--test-threads=1`.
//!
//! `NPU_THOROUGH` raises the counts to those in docs/reliability.md.

mod buffers;
mod clients;
mod ioctls;
mod packets;

use npu_tests::guest::pinned_pages;

fn count(quick: u64, thorough: u64) -> u64 {
    if std::env::var_os("NPU_THOROUGH").is_some() { thorough } else { quick }
}

/// Checks that `body` leaves no page pinned.
fn leaving_no_pins(body: impl FnOnce()) {
    let baseline = pinned_pages();
    body();
    assert_eq!(pinned_pages(), baseline);
}
