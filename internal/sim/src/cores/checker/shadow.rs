//! Who last touched each word of global memory.

use muon::Width;
use muon::chip::LINE_BYTES;
use rustc_hash::FxHashMap;
use sequencer::Position;
use uapi::hw::{FAULT_RACE, FAULT_SHARED_LINE, FAULT_STALE_READ};

use super::order::{CORES, Order, Time};

const WORD_BYTES: u32 = 4;
/// 32 MiB, whose shadow takes ten times as much. Memory that a dispatch touches later is not watched.
const MAX_LINES: usize = 1 << 19;

/// One lane's load or store.
pub struct LaneAccess {
    pub at: Position,
    pub address: u32,
    pub width: Width,
    pub is_write: bool,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    time: Time,
    pc: u32,
    core: u8,
    warp: u8,
    /// A bit for each byte of the word.
    bytes: u8,
}

impl Mark {
    fn overlaps(&self, other: &Self) -> bool {
        self.core != other.core && self.bytes & other.bytes != 0
    }

    /// A later one by the same core stands for the earlier too, if nothing has come between them.
    fn replace(&mut self, later: Self) {
        let is_alike = (self.core, self.time) == (later.core, later.time);
        *self = Self { bytes: later.bytes | if is_alike { self.bytes } else { 0 }, ..later };
    }
}

#[derive(Clone, Copy, Default)]
struct Word {
    write: Mark,
    /// By two different cores.
    reads: [Mark; 2],
}

#[derive(Default)]
struct Line {
    words: [Word; (LINE_BYTES / WORD_BYTES) as usize],
    /// The last write to any of them.
    write: Mark,
    /// When each core last fetched it.
    fetched: [Time; CORES],
}

#[derive(Default)]
pub struct Shadow {
    lines: FxHashMap<u32, Box<Line>>,
    has_overflowed: bool,
}

impl Shadow {
    /// Notes an access, and gives the kind of any finding with the earlier access that it involves.
    pub fn record_access(
        &mut self,
        LaneAccess { at, address, width, is_write }: LaneAccess,
        order: &Order,
    ) -> Option<(u32, Position)> {
        let number = address / LINE_BYTES;
        let has_room = self.lines.len() < MAX_LINES || self.lines.contains_key(&number);
        let Some(time) = order.now().filter(|_| has_room) else {
            if !std::mem::replace(&mut self.has_overflowed, true) {
                log::warn!("this dispatch is too large for the checker to find all of its races");
            }
            return None;
        };
        let bytes = ((1 << width as u8) - 1) << (address % WORD_BYTES);
        let mark = Mark { time, pc: at.pc, core: at.core as u8, warp: at.warp as u8, bytes };
        let (core, line) = (usize::from(at.core), self.lines.entry(number).or_default());
        let fetched = &mut line.fetched[core];
        if *fetched == 0 || order.is_fenced(core, core, *fetched) {
            *fetched = time;
        }

        let Word { write, reads } = &mut line.words[(address % LINE_BYTES / WORD_BYTES) as usize];
        let is_flushed = |write: &Mark| order.is_fenced(core, write.core.into(), write.time);
        let is_cached_before = |write: &Mark| *fetched <= write.time;
        let is_under_way = |read: &&Mark| {
            read.overlaps(&mark) && !order.is_over(core, read.core.into(), read.time)
        };
        let last = line.write;
        let conflict = if write.overlaps(&mark) && !is_flushed(write) {
            Some((FAULT_RACE, *write))
        } else if !is_write {
            (write.overlaps(&mark) && is_cached_before(write)).then_some((FAULT_STALE_READ, *write))
        } else if let Some(read) = reads.iter().find(is_under_way) {
            Some((FAULT_RACE, *read))
        } else {
            // This core will write the whole line back, so its copy must have the other's bytes.
            let is_others = last.time != 0 && last.core != mark.core;
            (is_others && (!is_flushed(&last) || is_cached_before(&last)))
                .then_some((FAULT_SHARED_LINE, last))
        };

        if is_write {
            write.replace(mark);
            line.write = mark;
        } else {
            if reads[0].core != mark.core {
                reads.swap(0, 1);
            }
            reads[0].replace(mark);
        }
        conflict.map(|(kind, Mark { pc, core, warp, .. })| {
            (kind, Position { pc, core: core.into(), warp: warp.into(), ..Position::default() })
        })
    }
}
