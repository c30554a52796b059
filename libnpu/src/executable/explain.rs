//! Puts a program's own names on a fault.

use muon::TrapCause;
use muon::unwind::Registers;

use super::Program;
use crate::{Caller, Fault, FaultKind, Location};

impl Program {
    /// Adds what it knows of the places within it. `registers` are those of the fault's record.
    pub fn explain(&self, fault: &mut Fault, registers: [u32; 4]) {
        fault.earlier.iter_mut().for_each(|earlier| self.describe(earlier, [0; 4]));
        let Some(location) = &mut fault.location else { return };
        self.describe(location, registers);
        let address = self.in_file(location.pc);
        let trap = self.note.traps.iter().find(|&&(trap, _)| Some(trap) == address);
        fault.kind = match (fault.kind, trap.map(|&(_, cause)| cause)) {
            (FaultKind::Verdict(_), Some(TrapCause::StackOverrun)) => FaultKind::StackOverrun,
            (FaultKind::Verdict(_), Some(TrapCause::PartialBarrier)) => FaultKind::PartialBarrier,
            (FaultKind::Verdict(_), Some(TrapCause::BadPointer)) => FaultKind::BadPointer,
            (kind, _) => kind,
        };
    }

    fn in_file(&self, address: u64) -> Option<u32> {
        address.checked_sub(self.memory.address()).filter(|&it| it < self.memory.size() as u64)?;
        Some(u32::try_from(address).ok()? - self.shift)
    }

    fn describe(&self, location: &mut Location, registers: [u32; 4]) {
        let Some(address) = self.in_file(location.pc) else { return };
        let [return_address, stack, side_stack, frame] = registers;
        let registers = Registers { return_address, stack, side_stack, frame };
        let calls = self.note.rules.calls(address, registers, self.shift, |it| self.stack_word(it));
        let mut frames = [address].into_iter().chain(calls).flat_map(|it| self.frames(it));
        let own = frames.next();
        location.symbol = self.symbols.describe(address);
        location.source = self.note.lines.describe(address);
        location.function = own.map(|own| own.function);
        location.callers = frames.collect();
    }

    /// The function at an address, and those into which it is inlined there.
    fn frames(&self, address: u32) -> Vec<Caller> {
        let symbol = self.symbols.containing(address).map(|it| it.name.trim_end_matches(".trap"));
        let name = |known: Option<String>| known.or(symbol.map(str::to_owned));
        let frames = self.note.lines.frames(address);
        let mut frames = Vec::from_iter(frames.map(|frame| (frame.function, frame.source)));
        frames.resize(frames.len().max(1), (None, None));
        let caller = |(function, source)| Some(Caller { function: name(function)?, source });
        frames.into_iter().filter_map(caller).collect()
    }

    fn stack_word(&self, address: u32) -> Option<u32> {
        let (offset, mut word) = (u64::from(address).checked_sub(self.stacks.address())?, [0; 4]);
        self.stacks.read(offset as usize, &mut word).ok().map(|()| u32::from_le_bytes(word))
    }
}
