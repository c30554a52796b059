//! What a loader gives the start-up code of `runtime/start.c`.
//!
//! A dispatch's `a0` points to a [`header`] and then the arguments.

use crate::chip::{LANES, LINE_BYTES, WARPS};
use crate::note::{Convention, Export, Note};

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
pub const STACK_ALIGN: u32 = LINE_BYTES;
/// For each lane.
pub const MAX_STACK_BYTES: usize = 256 << 10;
/// An image must be loaded at a multiple of this.
pub const IMAGE_ALIGN: u32 = 4096;

/// The most workgroups that may be needed to own whole cache lines.
pub const MAX_RUN: u32 = 1 << 24;

/// Where the address of a workgroup's shared memory is, counted from `tp`. It has the window's bit,
/// and lacks the reserved bytes.
pub const GROUP_SHARED: u32 = 36;

/// RV32 code cannot name the linker's three registers. This one holds a condition for a few
/// instructions, and is 0 in a lane that waits.
pub const TEST: u8 = 32;
/// The lanes that have entered the function.
pub const MASK: u8 = 33;
/// The block for which a lane waits. A running lane may use it for anything.
pub const PLACE: u8 = 34;
/// All that linked code has.
pub const REGISTERS: usize = 35;

/// Above a warp's stacks, for what all its lanes know of their workgroup.
const AREA_BYTES: u32 = 4 * LINE_BYTES;
/// Of a C function.
const REGISTER_ARGUMENTS: usize = 8;
/// `mhartid` has the core above this bit.
const CORE_SHIFT: u32 = (WARPS * LANES).ilog2();

/// Where the grid is.
#[derive(Clone, Copy)]
pub enum Grid<T> {
    /// In the header.
    Direct([u32; 3]),
    /// At this address.
    Indirect(T),
}

/// The words in front of the arguments, for the address of a [`Plan`].
pub fn header<T: From<u32>>(note: &Note, plan: u32, grid: Grid<T>) -> [T; HEADER_WORDS] {
    let zero = || T::from(0);
    match (note.is_first_version, grid) {
        (true, Grid::Direct([x, y, z])) => [plan, 0, x, y, z].map(T::from),
        (true, Grid::Indirect(address)) => [plan.into(), address, zero(), zero(), zero()],
        (false, Grid::Direct(counts)) if counts.contains(&0) => [plan, 0, 0, 0, 0].map(T::from),
        (false, Grid::Direct([x, y, z])) => {
            [plan, x.wrapping_mul(y).wrapping_mul(z), x, y, z].map(T::from)
        }
        (false, Grid::Indirect(address)) => [plan.into(), zero(), address, zero(), zero()],
    }
}

/// Which cores run an export's workgroups. Those that run one together are a *team*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Teams {
    /// Clusters that take part.
    pub clusters: u32,
    /// Cores in each, 1 or 2.
    pub cores: u32,
    /// Teams in each.
    pub per_cluster: u32,
    /// A workgroup needs both cores of its cluster.
    pub is_wide: bool,
    /// Workgroups that a team runs at once.
    pub places: u32,
    /// The grid is cut between teams only at a multiple of this many workgroups.
    pub run: u32,
}

impl Teams {
    /// How many there are.
    pub fn count(&self) -> u32 {
        self.clusters * self.per_cluster
    }

    /// Only the first of them.
    #[must_use]
    pub fn first(self) -> Self {
        Self { clusters: 1, per_cluster: 1, ..self }
    }

    fn shift(&self) -> u32 {
        CORE_SHIFT + u32::from(self.cores > self.per_cluster)
    }

    /// The bits of `mhartid` that mark a core whose cluster has a team without it.
    fn idle_harts(&self) -> u32 {
        u32::from(!self.is_wide && self.cores > self.per_cluster) << CORE_SHIFT
    }
}

/// How one export runs on one device.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// What runs.
    pub export: &'a Export,
    /// Where the image is.
    pub image: u32,
    /// Where the stacks are: [`Plan::warp_bytes`] for every warp of the device.
    pub stacks: u32,
    /// Where the executable's constants are.
    pub constants: u32,
    /// Who runs it.
    pub teams: Teams,
    /// The address of the plan to follow instead if a binding does not start on a cache line, or 0.
    pub fallback: u32,
    /// The device needs a fence behind a core's last store.
    pub must_fence: bool,
}

impl Plan<'_> {
    /// The size of a plan in device memory.
    pub const BYTES: usize = 32 * size_of::<u32>();

    /// Bytes of a C kernel's arguments that go on the stack.
    fn stack_arguments(export: &Export) -> u32 {
        let count = export.parameters.len().saturating_sub(REGISTER_ARGUMENTS);
        if export.convention == Convention::C { 4 * count as u32 } else { 0 }
    }

    /// An odd number of lines, so that the same word of each lane's stack is in another set.
    fn lane_bytes(export: &Export) -> u32 {
        (export.stack_bytes + Self::stack_arguments(export).next_multiple_of(STACK_ALIGN))
            | LINE_BYTES
    }

    /// Memory that the lanes of a warp need together.
    pub fn warp_bytes(export: &Export) -> u32 {
        (Self::lane_bytes(export) * export.lanes + AREA_BYTES) | LINE_BYTES
    }

    /// The plan as the start-up code of a file with that note reads it.
    pub fn to_bytes(&self, note: &Note) -> Vec<u8> {
        let mut words = if note.is_first_version { self.first_version() } else { self.words() };
        words.resize(Self::BYTES / size_of::<u32>(), 0);
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    fn words(&self) -> Vec<u32> {
        let Self { export, teams, .. } = *self;
        let [x, y, z] = export.workgroup_size;
        let mut bindings = [0; 4];
        for (index, parameter) in export.parameters.iter().enumerate() {
            bindings[index / 32] |= u32::from(parameter.is_binding) << (index % 32);
        }
        let at_once = (teams.count() * teams.places).min(u8::MAX.into());
        let words = [
            // The most workgroups for which one warp is enough.
            (export.warps == 1).into(),
            (1 << export.lanes) - 1,
            // The first warp's area, how far apart those are, and the stack of a lane.
            self.stacks + Self::lane_bytes(export) * export.lanes,
            Self::warp_bytes(export),
            Self::lane_bytes(export),
            self.image.wrapping_add(export.address),
            export.convention as u32,
            teams.places,
            export.warps,
            Self::stack_arguments(export),
            SHARED_WINDOW,
            export.shared_bytes,
            teams.is_wide.into(),
            // Another team has every second seat of the cluster.
            (teams.per_cluster > 1).into(),
            teams.idle_harts(),
            teams.shift(),
            teams.count(),
            teams.run,
            self.fallback,
            export.parameters.len() as u32,
            self.must_fence.into(),
            // These are for IREE's structures, in which some fields share a word.
            x,
            y,
            z & 0xffff | (export.constants() as u32) << 16,
            at_once << 16 | (export.bindings() as u32) << 24,
            4 * export.bindings() as u32,
            export.local_bytes,
            self.constants,
        ];
        [&words[..], &bindings].concat()
    }

    /// Its workgroups alternate between all cores, so it has no teams.
    fn first_version(&self) -> Vec<u32> {
        let Self { export, teams, .. } = *self;
        let [x, y, z] = export.workgroup_size;
        vec![
            (1 << export.lanes) - 1,
            self.stacks,
            export.stack_bytes * export.lanes,
            export.stack_bytes,
            self.image.wrapping_add(export.address),
            export.convention as u32,
            export.warps,
            teams.per_cluster * teams.places,
            teams.clusters,
            export.shared_bytes,
            export.local_bytes,
            export.bindings() as u32,
            export.constants() as u32,
            x,
            y,
            z,
            self.constants,
        ]
    }
}
