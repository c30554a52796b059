//! The estimated cycles of each line of an executable's source, for a profile.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Mutex;

use muon::chip::INSTRUCTION_BYTES;
use muon::{Image, Lines, Symbols};
use uapi::{init, packet};
use zerocopy::IntoBytes;

use crate::context::Context;
use crate::memory::Storage;
use crate::{Result, lock};

const HEADER_BYTES: usize = size_of::<packet::CycleTable>();

/// It has all that it needs to name places, since it may outlive its executable.
pub struct CycleTable {
    memory: Storage,
    /// The first instruction's address in the file.
    start: u32,
    symbols: Symbols,
    lines: Lines,
    /// What has been taken: the table's count of updates, and each instruction's cycles.
    taken: Mutex<(u64, Vec<u64>)>,
}

impl CycleTable {
    /// For an image that lies `shift` bytes above its own addresses.
    pub fn new(context: &Context, image: &Image, shift: u32) -> Result<Self> {
        let mut code = image.segments.iter().filter(|it| it.is_code).map(|it| it.range());
        let first = code.next().unwrap_or_default();
        let count =
            (code.next_back().map_or(first.end, |last| last.end) - first.start) / INSTRUCTION_BYTES;
        let memory = context.allocate_coherent(HEADER_BYTES + count as usize * size_of::<u64>())?;
        memory
            .write(0, init!(packet::CycleTable { first: first.start + shift, count }).as_bytes())?;
        Ok(Self {
            memory,
            start: first.start,
            symbols: image.symbols.clone(),
            lines: image.note.as_ref().map(|note| note.lines.clone()).unwrap_or_default(),
            taken: Mutex::new((0, vec![0; count as usize])),
        })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// The cycles since the last call, by function and by line. Either may be unknown, and so empty.
    pub fn take(&self) -> BTreeMap<(String, String), u64> {
        let ((updates, taken), mut places) = (&mut *lock(&self.taken), BTreeMap::new());
        let latest = self.memory.load(offset_of!(packet::CycleTable, updates));
        if std::mem::replace(updates, latest) == latest {
            return places;
        }
        crate::barrier::acquire();
        for (index, taken) in taken.iter_mut().enumerate() {
            let total = self.memory.load(HEADER_BYTES + index * size_of::<u64>());
            let more = total.wrapping_sub(std::mem::replace(taken, total));
            if more != 0 {
                let address = self.start + index as u32 * INSTRUCTION_BYTES;
                let function = self.symbols.containing(address).map(|it| it.name.clone());
                let place = (
                    function.unwrap_or_default(),
                    self.lines.describe(address).unwrap_or_default(),
                );
                let sum: &mut u64 = places.entry(place).or_default();
                *sum = sum.saturating_add(more);
            }
        }
        places
    }
}
