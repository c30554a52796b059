//! What a loader gives the start-up code of `runtime/start.c`.
//!
//! A dispatch's `a0` points to [`HEADER_WORDS`] words and then the arguments. The header is the
//! address of a [`Plan`], the address of the grid or 0, and the grid itself.

use crate::note::Export;

/// Words in front of the arguments.
pub const HEADER_WORDS: usize = 5;
/// Addresses that an export can take.
pub const MAX_BINDINGS: usize = 64;
/// Constants that an export can take.
pub const MAX_CONSTANTS: usize = 64;
/// Workgroups in a grid.
pub const MAX_WORKGROUPS: u32 = i32::MAX as u32;
/// A grid's third dimension, for which IREE has 16 bits.
pub const MAX_GRID_DEPTH: u32 = u16::MAX as u32;
/// The start of shared memory is the start-up code's own.
pub const RESERVED_SHARED_BYTES: u32 = 256;
/// A C pointer to shared memory is its address there plus this, which no device address reaches.
pub const SHARED_WINDOW: u32 = 1 << 31;
/// A stack's size and address are multiples of this, so that no cache line holds two cores' stacks.
pub const STACK_ALIGN: u32 = 64;
/// For each lane.
pub const MAX_STACK_BYTES: usize = 256 << 10;
/// An image must be loaded at a multiple of this.
pub const IMAGE_ALIGN: u32 = 4096;

/// How one export runs on one device.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// What runs.
    pub export: &'a Export,
    /// Where the image is.
    pub image: u32,
    /// Where the stacks are: [`Plan::warp_stack_bytes`] for every warp of the device.
    pub stacks: u32,
    /// Where the executable's constants are.
    pub constants: u32,
    /// Workgroups that a cluster runs at once.
    pub groups_per_cluster: u32,
    /// Clusters in the device.
    pub clusters: u32,
}

impl Plan<'_> {
    /// The size of a plan in device memory.
    pub const BYTES: usize = 17 * size_of::<u32>();

    /// Stack that the lanes of a warp need together.
    pub fn warp_stack_bytes(export: &Export) -> u32 {
        export.stack_bytes.saturating_mul(export.lanes)
    }

    /// The plan as the device reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let export = self.export;
        let [x, y, z] = export.workgroup_size;
        let words: [u32; Plan::BYTES / size_of::<u32>()] = [
            (1 << export.lanes) - 1,
            self.stacks,
            Self::warp_stack_bytes(export),
            export.stack_bytes,
            self.image.wrapping_add(export.address),
            export.convention as u32,
            export.warps,
            self.groups_per_cluster,
            self.clusters,
            export.shared_bytes,
            export.local_bytes,
            export.bindings() as u32,
            export.constants() as u32,
            x,
            y,
            z,
            self.constants,
        ];
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }
}
