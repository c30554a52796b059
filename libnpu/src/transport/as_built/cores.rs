//! Starts and stops the as-built cores.
//!
//! They always start at the reset address, and get no argument. So the word there is borrowed for
//! a jump to a routine in page zero, where they report and wait. Once all have, the word goes back,
//! since a program may be linked there, and they go on to their entry point.
//!
//! A core starts to flush its caches when it finishes, and nothing tells when that is over. But
//! its next store waits for it. So a second start, of a program that only ends, shows that the
//! results of the first are in memory.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use muon::chip::shared::{FIRST_FLUSH_REGISTER, FLUSH_REGISTER_BYTES};
use muon::chip::{BARRIERS, INSTRUCTION_BYTES, LANES, LINE_BYTES, RESET_PC, WARPS};
use muon::shorthand::*;
use muon::verdict::{RECORD_BYTES, RECORDS, Record};
use muon::{Condition, Instruction, IntegerOp, Op, Space, csr};
use nix::errno::Errno;
use sequencer::Launch;
use uapi::hw::*;
use uapi::ioctl::{Info, MMAP_BARE_CLUSTERS, MMAP_REGISTERS};

use crate::memory::View;
use crate::transport::window::Window;
use crate::{barrier, lock};

/// A cache line for each core, which it clears.
const REPORTS: u32 = 0x400;

/// The cores wait while it is zero.
const GO: u32 = 0x600;
/// Clear of what a null pointer is likely to hit. Its first instruction only ends the warp.
const ROUTINE: u32 = 0x800;
/// Where the routine goes on after an abort.
const CLEAR_BARRIERS: u32 = 0x900;
const T0: u8 = 5;
const A0: u8 = 10;

/// Microseconds on a chip; this allows for an emulator on a busy machine.
const REPORT_LIMIT: Duration = Duration::from_secs(5);
const SPIN_PERIOD: Duration = Duration::from_micros(200);

/// They did not do what the routine asks.
#[derive(Clone, Copy)]
pub struct Unresponsive;

pub struct Cores {
    /// The driver has stopped them, and let go of the device.
    pub are_gone: bool,
    control: Window,
    clusters: Vec<Window>,
    cores_per_cluster: u32,
    memory: Arc<View>,
    /// Held while the word at the reset address is not its owner's.
    reset_word: Arc<Mutex<()>>,
}

impl Cores {
    pub fn map(
        file: &File,
        info: &Info,
        memory: Arc<View>,
        reset_word: Arc<Mutex<()>>,
    ) -> Result<Self, Errno> {
        let cluster = |index| {
            let offset = MMAP_BARE_CLUSTERS + u64::from(index * BARE_CLUSTER_SIZE);
            Window::writable(file, offset, BARE_CLUSTER_SIZE)
        };
        Ok(Self {
            are_gone: false,
            control: Window::writable(file, MMAP_REGISTERS, BARE_CONTROL_SIZE)?,
            clusters: (0..info.clusters).map(cluster).collect::<Result<_, _>>()?,
            cores_per_cluster: info.cores,
            memory,
            reset_word,
        })
    }

    /// Only those that can be read; the bus may refuse another.
    pub fn read_register(&self, offset: u32) -> Option<u32> {
        let is_a_cores =
            (BARE_REG_CORE_FINISHED..BARE_REG_CORE_FINISHED + 4 * self.count()).contains(&offset);
        (offset == BARE_REG_FINISHED || is_a_cores).then(|| self.control.read(offset))?
    }

    pub fn start(&self, Launch { entry, argument, .. }: Launch) -> Result<(), Unresponsive> {
        self.place(ROUTINE, routine(entry, argument));
        self.reports().for_each(|report| self.store(report, u64::MAX));
        self.store(GO, 0);

        let borrowed = lock(&self.reset_word);
        let owners = self.load(RESET_PC);
        self.place(RESET_PC, [jump(ROUTINE + INSTRUCTION_BYTES)]);
        self.hold(false);
        let reported = poll_until(|| self.reports().all(|report| self.load(report) as u32 == 0));
        if reported.is_err() {
            self.hold(true);
        }
        barrier::acquire();
        self.store(RESET_PC, owners);
        drop(borrowed);

        barrier::release();
        self.store(GO, 1);
        reported
    }

    /// Once they have finished, holds them and waits until their results are in memory.
    pub fn poll(&self) -> Poll<Result<(), Unresponsive>> {
        if self.have_finished() { Poll::Ready(self.drain(ROUTINE)) } else { Poll::Pending }
    }

    /// Stops them in the middle of their work, which flushes nothing by itself.
    pub fn abort(&self) -> Result<(), Unresponsive> {
        if self.are_gone {
            return Ok(());
        }
        self.hold(true);
        self.flush_caches(0..2 * self.cores_per_cluster);
        // A program may have left stores to page zero, which must land before the next routine does.
        self.drain(ROUTINE)?;
        self.place(CLEAR_BARRIERS, clear_barriers());
        self.drain(CLEAR_BARRIERS)
    }

    pub fn forget_verdicts(&self) {
        self.records().step_by(size_of::<u64>()).for_each(|address| self.store(address, 0));
    }

    /// Those that have left the cores' caches.
    pub fn verdicts(&self) -> impl Iterator<Item = Record> {
        barrier::acquire();
        self.records().step_by(RECORD_BYTES as usize).filter_map(|address| {
            let words: [u64; 4] =
                std::array::from_fn(|index| self.load(address + 8 * index as u32));
            Record::read(zerocopy::transmute!(words))
        })
    }

    fn records(&self) -> std::ops::Range<u32> {
        RECORDS..(RECORDS + self.count() * WARPS as u32 * RECORD_BYTES).min(PAGE_SIZE as u32)
    }

    /// The cores may be running. Their data caches must then be left alone, since a fence would take
    /// the end of that flush for the end of its own.
    pub fn flush_code(&self) {
        self.flush_caches((0..2 * self.cores_per_cluster).step_by(2));
    }

    /// Each core has one for instructions, and then one for data.
    fn flush_caches(&self, caches: impl Iterator<Item = u32> + Clone) {
        if self.are_gone {
            return;
        }
        barrier::full();
        for cluster in &self.clusters {
            for cache in caches.clone() {
                cluster.write(FIRST_FLUSH_REGISTER + cache * FLUSH_REGISTER_BYTES, 1);
            }
        }
    }

    /// Runs the program at `entry` to its end.
    fn drain(&self, entry: u32) -> Result<(), Unresponsive> {
        self.hold(true);
        self.start(Launch { entry, race_free: true, ..Launch::default() })?;
        let ended = poll_until(|| self.have_finished());
        self.hold(true);
        ended
    }

    fn have_finished(&self) -> bool {
        self.control.read(BARE_REG_FINISHED) == Some(1)
    }

    fn hold(&self, is_held: bool) {
        barrier::full();
        self.control.write(BARE_REG_HOLD, is_held.into());
        // The read makes the write land before memory changes under the cores.
        self.control.read(BARE_REG_FINISHED);
        barrier::full();
    }

    fn count(&self) -> u32 {
        self.clusters.len() as u32 * self.cores_per_cluster
    }

    fn reports(&self) -> impl Iterator<Item = u32> {
        (0..self.count()).map(|core| REPORTS + core * LINE_BYTES)
    }

    fn place(&self, start: u32, code: impl IntoIterator<Item = Instruction>) {
        for (address, instruction) in (start..).step_by(INSTRUCTION_BYTES as usize).zip(code) {
            self.store(address, instruction.encode().unwrap_or(0));
        }
    }

    fn load(&self, address: u32) -> u64 {
        self.memory.load(address as usize).unwrap_or(u64::MAX)
    }

    fn store(&self, address: u32, word: u64) {
        self.memory.store(address as usize, word);
    }
}

fn poll_until(mut condition: impl FnMut() -> bool) -> Result<(), Unresponsive> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match condition() {
            true => return Ok(()),
            false if waited > REPORT_LIMIT => return Err(Unresponsive),
            false if waited > SPIN_PERIOD => std::thread::sleep(SPIN_PERIOD),
            false => std::hint::spin_loop(),
        }
    }
}

/// It uses `a0` alone, since each register that a warp touches is one fewer for the program.
fn routine(entry: u32, argument: u32) -> [Instruction; 11] {
    [
        Instruction::new(Op::SetMask),
        read_csr(A0, csr::MHARTID),
        immediate(IntegerOp::Srl, A0, A0, (WARPS * LANES).ilog2()),
        immediate(IntegerOp::Sll, A0, A0, LINE_BYTES.ilog2()),
        store(Space::Global, 0, A0, REPORTS),
        Instruction::new(Op::Fence),
        load(Space::Global, A0, 0, GO),
        branch(Condition::Eq, A0, -2),
        Instruction::new(Op::FenceInstructions),
        constant(A0, argument),
        jump(entry),
    ]
}

/// A soft reset leaves each barrier waiting for the warps that had yet to come, who are fewer than
/// a cluster has. So every warp comes to every barrier. Once the count is down, each asks only for
/// itself and passes.
fn clear_barriers() -> [Instruction; 9] {
    let with_both = |op| Instruction { rs1: T0, rs2: A0, ..Instruction::new(op) };
    [
        read_csr(T0, csr::WARPS),
        with(Op::Auipc, A0, 0, 2 * INSTRUCTION_BYTES),
        with_both(Op::Spawn),
        constant(T0, BARRIERS as u32),
        constant(A0, 1),
        immediate(IntegerOp::Add, T0, T0, u32::MAX),
        with_both(Op::Barrier),
        branch(Condition::Ne, T0, -2),
        Instruction::new(Op::SetMask),
    ]
}
