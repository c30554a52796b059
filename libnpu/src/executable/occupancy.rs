//! How many workgroups of a kernel fit a device at once.

use muon::Export;
use muon::chip::BARRIERS;
use muon::launch::RESERVED_SHARED_BYTES;

use crate::{Error, Geometry, Result};

/// A core's allocator keeps this many of its registers back.
const RESERVED_REGISTERS: u32 = 2;

/// The error names the resource of which there is not enough for one.
pub fn groups_per_cluster(export: &Export, geometry: &Geometry) -> Result<u32> {
    let Export { name, warps, registers, shared_bytes, .. } = export;
    let core_registers = geometry.registers.saturating_sub(RESERVED_REGISTERS);
    let cluster_warps = geometry.warps.saturating_mul(geometry.cores);
    let by_registers = (core_registers / registers).saturating_mul(geometry.cores);
    let shared_memory = geometry.shared_memory.saturating_sub(RESERVED_SHARED_BYTES);

    let lack = if *warps > cluster_warps {
        format!("{warps} warps, but a cluster has {cluster_warps}")
    } else if *warps > by_registers {
        format!("{warps} warps of {registers} registers, but a core has {core_registers} registers")
    } else if *shared_bytes > shared_memory {
        format!("{shared_bytes} bytes of shared memory, but a cluster has {shared_memory}")
    } else {
        let by_shared = shared_memory.checked_div(*shared_bytes).unwrap_or(u32::MAX);
        return Ok((cluster_warps.min(by_registers) / warps).min(by_shared).min(BARRIERS as u32));
    };
    Err(Error::exhausted(format!("a workgroup of kernel `{name}` needs {lack}")))
}
