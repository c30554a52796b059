//! Says which limit has refused a buffer.

use nix::sys::resource::{Resource, getrlimit};
use uapi::ioctl::{BUFFER_COHERENT, NO_LIMIT, Quota, Quotas};

use crate::link::Link;

/// For `EDQUOT`, from a request of `size` bytes with those `BUFFER_*` flags.
pub fn explain(link: &Link, size: usize, flags: u32, is_pin: bool) -> String {
    let transport = link.transport().ok();
    let Quotas { memory, bounced, pinned, coherent, .. } =
        transport.and_then(|it| it.quotas().ok()).unwrap_or_default();
    // A driver that reports no quotas has only the limits on pins and on coherent memory.
    let has_shares = memory.limit > 0 && memory.limit != NO_LIMIT || memory.used > memory.limit;
    let lacks_room = |Quota { used, limit, .. }| used.saturating_add(size as u64) > limit;
    let info = transport.map(|it| it.info()).unwrap_or_default();
    let is_too_coherent = size > info.max_coherent_buffer as usize || lacks_room(coherent);

    if is_pin && (!has_shares || lacks_room(pinned)) {
        let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).unwrap_or_default();
        format!("RLIMIT_MEMLOCK allows {limit} for all of this user's pins; raise `ulimit -l`")
    } else if flags & BUFFER_COHERENT != 0 && (!has_shares || is_too_coherent) {
        let (each, all) = (info.max_coherent_buffer >> 20, info.max_coherent_total >> 20);
        format!(
            "the context's limit of {all} MiB for queues, fences and other coherent memory is \
             reached, or that of {each} MiB for one buffer of it"
        )
    } else if !lacks_room(memory) && bounced.limit > 0 && lacks_room(bounced) {
        format!(
            "this user has {} bytes of the kernel's bounce buffers, and its limit is {}; raise \
             swiotlb= on the kernel's command line, or turn an IOMMU on",
            bounced.used, bounced.limit
        )
    } else {
        format!(
            "this user has {} bytes, and its limit is {}; raise \
             /sys/module/npu/parameters/memory_percent_per_user",
            memory.used, memory.limit
        )
    }
}
