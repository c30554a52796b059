//! What a linked image's functions call, which registers they write, and where their loops start.

use std::collections::BTreeSet;

use crate::image::{Image, Segment, SymbolKind};
use crate::instruction::{Instruction, Op, Space};

const RA: u8 = 1;

#[derive(Default)]
struct Function {
    start: u32,
    /// Addresses outside it to which it jumps.
    callees: BTreeSet<u32>,
    /// Addresses within it to which it jumps back.
    loops: BTreeSet<u32>,
    /// A bit for each register that it writes.
    registers: u64,
    /// It may go to a function that `callees` lacks.
    follows_pointer: bool,
    /// It uses other lanes or shared memory, which only some pauses keep.
    uses_warp: bool,
    /// It uses what none keeps: other warps, or the divergence stack.
    is_indivisible: bool,
}

pub struct Functions<'a> {
    image: &'a Image,
    text: Option<&'a Segment>,
    /// In the order of their addresses.
    all: Vec<Function>,
    all_registers: u64,
}

impl<'a> Functions<'a> {
    pub fn new(image: &'a Image) -> Self {
        // What the linker adds behind a function belongs to it.
        let symbols = image.symbols.all().iter().filter(|symbol| {
            symbol.kind == SymbolKind::Code && symbol.size > 0 && !symbol.name.ends_with(".trap")
        });
        let mut starts: Vec<_> = symbols.map(|symbol| symbol.address).collect();
        starts.dedup();

        let text = image.segments.iter().find(|segment| segment.is_code);
        let mut words = text.into_iter().flat_map(Segment::words).peekable();
        let ends = starts.iter().skip(1).copied().chain([u32::MAX]);
        let read = |(&start, end)| {
            let mut function = Function { start, ..Function::default() };
            while let Some((address, word)) = words.next_if(|&(address, _)| address < end) {
                if let Some(instruction) = Instruction::decode(word) {
                    function.add(address, instruction, end);
                }
            }
            function
        };
        let all: Vec<_> = starts.iter().zip(ends).map(read).collect();
        let all_registers = all.iter().fold(0, |union, function| union | function.registers);
        Self { image, text, all, all_registers }
    }

    /// The address of one of the runtime's, which come behind any of the user's with that name.
    pub fn named(&self, name: &str) -> Option<u32> {
        let mut symbols = self.image.symbols.all().iter();
        let symbol = symbols.rfind(|symbol| symbol.kind == SymbolKind::Code && symbol.name == name);
        symbol.map(|symbol| symbol.address)
    }

    pub fn word(&self, address: u32) -> Option<u64> {
        let text = self.text?;
        let bytes = text.data.get(address.checked_sub(text.address)? as usize..)?;
        bytes.first_chunk().map(|word| u64::from_le_bytes(*word))
    }

    /// The indices of the function at `address`, and of all to which it leads with no pointer.
    pub fn reached_from(&self, address: u32) -> BTreeSet<usize> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![address]);
        while let Some(address) = pending.pop() {
            let after = self.all.partition_point(|function| function.start <= address);
            if let Some(index) = after.checked_sub(1).filter(|&index| reached.insert(index)) {
                pending.extend(&self.all[index].callees);
            }
        }
        reached
    }

    /// How many places these jump to, outside themselves.
    pub fn calls(&self, functions: &BTreeSet<usize>) -> usize {
        functions.iter().map(|&index| self.all[index].callees.len()).sum()
    }

    /// A bit for each register that these write.
    pub fn registers(&self, functions: &BTreeSet<usize>) -> u64 {
        functions.iter().fold(0, |all, &index| all | self.all[index].registers)
    }

    /// The same, with whatever they might call through a pointer.
    pub fn possible_registers(&self, functions: &BTreeSet<usize>) -> u64 {
        if functions.iter().any(|&index| self.all[index].follows_pointer) {
            return self.all_registers;
        }
        self.registers(functions)
    }

    /// The tops of those of their loops in which a warp can pause.
    pub fn loops(&self, functions: &BTreeSet<usize>, keeps_warp: bool) -> BTreeSet<u32> {
        let functions = functions.iter().map(|&index| &self.all[index]);
        let divisible = functions.filter(|it| !it.is_indivisible && (keeps_warp || !it.uses_warp));
        divisible.flat_map(|function| &function.loops).copied().collect()
    }
}

impl Function {
    fn add(&mut self, address: u32, Instruction { op, rd, rs1, imm, .. }: Instruction, end: u32) {
        self.registers |= 1_u64.checked_shl(rd.into()).unwrap_or(0);
        match op {
            Op::Jal | Op::Branch(_) => {
                let target = address.wrapping_add(imm);
                if !(self.start..end).contains(&target) {
                    self.callees.insert(target);
                } else if target <= address {
                    self.loops.insert(target);
                }
            }
            Op::Jalr => self.follows_pointer |= (rd, rs1) != (0, RA),
            Op::SetMask
            | Op::Predicate { .. }
            | Op::Load(Space::Shared, ..)
            | Op::Store(Space::Shared, _) => self.uses_warp = true,
            Op::Spawn | Op::Split { .. } | Op::Join | Op::Barrier => self.is_indivisible = true,
            _ => {}
        }
    }
}
