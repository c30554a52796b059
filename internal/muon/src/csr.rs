//! The control and status registers that Radiance's RTL implements.

macro_rules! csrs {
    ($($(#[$doc:meta])* $constant:ident $name:literal = $number:literal;)*) => {
        $($(#[$doc])* pub const $constant: u32 = $number;)*
        pub(crate) const NAMES: &[(&str, u32)] = &[$(($name, $number)),*];
    };
}

csrs! {
    /// The exception flags of the core's last floating-point operation.
    FFLAGS "fflags" = 0x001;
    /// The core's dynamic rounding mode.
    FRM "frm" = 0x002;
    /// Both of those.
    FCSR "fcsr" = 0x003;
    /// The instruction set.
    MISA "misa" = 0x301;
    /// Cycles, low half.
    MCYCLE "mcycle" = 0xb00;
    /// Retired instructions, low half.
    MINSTRET "minstret" = 0xb02;
    /// Cycles, high half.
    MCYCLEH "mcycleh" = 0xb80;
    /// Retired instructions, high half.
    MINSTRETH "minstreth" = 0xb82;
    /// The lane within the warp.
    LANE "lane" = 0xcc0;
    /// The warp within the core.
    WARP "warp" = 0xcc1;
    /// The core within the cluster.
    CORE "core" = 0xcc2;
    /// The core's live warps.
    WARP_MASK "warp_mask" = 0xcc3;
    /// The warp's active lanes.
    LANE_MASK "lane_mask" = 0xcc4;
    /// The cluster.
    CLUSTER "cluster" = 0xcd0;
    /// The architecture's ID.
    MARCHID "marchid" = 0xf12;
    /// The implementation's ID.
    MIMPID "mimpid" = 0xf13;
    /// The lane's number across the whole device.
    MHARTID "mhartid" = 0xf14;
    /// Lanes in a warp.
    LANES "lanes" = 0xfc0;
    /// Warps in a core.
    WARPS "warps" = 0xfc1;
    /// Cores in a cluster.
    CORES "cores" = 0xfc2;
}

/// Registers that a core stores but never acts on: `satp`, the trap and protection set-up that
/// RISC-V tests write, `mvendorid`, and the block and thread indices. They reset to zero.
pub const INERT: [u32; 16] = [
    0x180, 0x300, 0x302, 0x303, 0x304, 0x305, 0x341, 0x3a0, 0x3b0, 0xf11, 0xfc3, 0xfc4, 0xfc5,
    0xfc6, 0xfc7, 0xfc8,
];

/// Whether `number` is half of one of the pipeline's stall counters.
pub fn is_stall_counter(number: u32) -> bool {
    matches!(number, 0xb03..=0xb1e | 0xb83..=0xb9e)
}

/// Whether a core has the register.
pub fn exists(number: u32) -> bool {
    NAMES.iter().any(|&(_, named)| named == number)
        || INERT.contains(&number)
        || is_stall_counter(number)
}
