//! The crash dump (`npu_dump.h`): a [`Dump`], and then a [`DumpContext`] for each open context.

use crate::hw::{ContextDescriptor, MAX_QUEUES};
use crate::packet::Packet;

constants! {
    /// The bytes "NPUD".
    DUMP_MAGIC: u32 = 0x4455_504e;
    /// Changes only if a reader of this version would go wrong.
    DUMP_VERSION: u32 = 1;
    /// The registers from offset 0 on.
    DUMP_REGISTERS: usize = 256;

    /// An engine was stuck. The detail is the context that had it.
    DUMP_HUNG: u32 = 1;
    /// The device refused or ignored a command. The detail is that command.
    DUMP_COMMAND: u32 = 2;
    /// The device lost its state by itself, or is gone.
    DUMP_LOST: u32 = 3;
    /// It did not power off or on. The detail is the `POWER_*` state wanted.
    DUMP_POWER: u32 = 4;
}

structs! {
    /// The start of a dump.
    Dump = npu_dump {
        /// [`DUMP_MAGIC`].
        magic: u32,
        /// [`DUMP_VERSION`].
        version: u32,
        /// Bytes in this struct, which may grow.
        size: u32,
        /// Bytes in each [`DumpContext`], which may grow too.
        context_size: u32,
        /// How many of those follow.
        context_count: u32,
        /// `DUMP_*`.
        reason: u32,
        /// As the reason says.
        detail: u32,
        /// Earlier resets that lost contexts.
        resets: u32,
        /// `CLOCK_REALTIME`.
        time_ns: u64,
        /// As they read before the recovery.
        registers: [u32; DUMP_REGISTERS],
    }

    /// Where a queue stood; all zero if it does not exist.
    DumpQueue = npu_dump_queue {
        /// From its [`Ring`](crate::hw::Ring).
        head: u64,
        /// Likewise.
        tail: u64,
        /// Likewise.
        sleep: u64,
        /// The one at `head`.
        packet: Packet,
    }

    /// One open context.
    DumpContext = npu_dump_context {
        /// Its index in the context table.
        id: u32,
        /// A bit for each queue that exists.
        queue_mask: u32,
        /// The process that opened it, in the first PID namespace.
        pid: u32,
        /// Zero.
        reserved: u32,
        /// That process's name.
        name: [u8; 16],
        /// Its entry in the context table.
        descriptor: ContextDescriptor,
        /// By number.
        queues: [DumpQueue; MAX_QUEUES],
    }
}
