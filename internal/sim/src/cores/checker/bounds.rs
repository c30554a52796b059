//! Accesses outside the buffer from which their address comes.
//!
//! An argument's number follows its address through registers and memory. So an overrun is found
//! even where it lands in another buffer.

use muon::chip::{LANES, REGISTERS};
use muon::launch::SHARED_WINDOW;
use muon::{Instruction, IntegerOp, Op, Space, Width};
use rustc_hash::FxHashMap;
use uapi::hw::Fault;
use uapi::packet::{MAX_EXTENTS, NO_EXTENT};
use zerocopy::IntoBytes;

use crate::cores::integer;
use crate::cores::warp::{Warp, lanes};
use crate::mmu::AddressSpace;

/// Aligning an address moves it by less than this.
const MAX_ALIGNMENT: u32 = 4096;

/// What a value has to do with the arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tag {
    #[default]
    Plain,
    /// It is this argument's address, plus something plain.
    Argument(u8),
    /// It is made of several, so there is no telling where it should point.
    Mixed,
}

use Tag::*;

#[derive(Clone, Copy, Default)]
struct Extent {
    start: u32,
    size: u32,
}

/// An access that misses its buffer.
pub struct Stray {
    pub lane: usize,
    pub address: u32,
    pub argument: u8,
    pub size: u32,
}

#[derive(Default)]
pub struct Bounds {
    extents: Vec<Extent>,
    /// By the warp's index in the device.
    registers: FxHashMap<usize, Box<[[Tag; LANES]; REGISTERS]>>,
    /// The words that are not plain, by [`word`].
    memory: FxHashMap<u32, Tag>,
}

impl Bounds {
    /// Reads a dispatch's table of extents.
    pub fn read(table: u64, space: &mut AddressSpace) -> Result<Self, Fault> {
        let mut read = |address: u64, count: usize| {
            let mut words = vec![0_u32; count];
            space.read(address, words.as_mut_bytes()).map(|()| words)
        };
        let header = read(table, 2)?;
        let (first, count) = (header[0], (header[1] as usize).min(MAX_EXTENTS));
        let (starts, sizes) = (read(first.into(), count)?, read(table + 8, count)?);
        let extents = Vec::from_iter(
            starts.into_iter().zip(sizes).map(|(start, size)| Extent { start, size }),
        );
        let buffers = (0..=u8::MAX).zip(&extents).filter(|(_, extent)| extent.size != NO_EXTENT);
        let memory = buffers.map(|(it, _)| (first.wrapping_add(4 * u32::from(it)), Argument(it)));
        Ok(Self { memory: memory.collect(), extents, registers: FxHashMap::default() })
    }

    /// For an instruction that is about to run.
    pub fn follow(&mut self, index: usize, warp: &Warp, instruction: Instruction) -> Option<Stray> {
        let Instruction { op, rd, rs1, rs2, imm, .. } = instruction;
        let tags = self.registers.entry(index).or_insert_with(|| Box::new([[Plain; _]; _]));
        let mut stray = None;
        for lane in lanes(warp.mask) {
            let [left, right] =
                [rs1, rs2].map(|it| (tags[usize::from(it) % REGISTERS][lane], warp.get(it, lane)));
            let address = left.1.wrapping_add(imm);
            if let (
                Op::Load(Space::Global, width, _) | Op::Store(Space::Global, width),
                Argument(argument),
            ) = (op, left.0)
            {
                let Extent { start, size } = self.extents[usize::from(argument)];
                let is_inside =
                    u64::from(address.wrapping_sub(start)) + width as u64 <= size.into();
                stray = stray.or((!is_inside).then_some(Stray { lane, address, argument, size }));
            }
            let result = match op {
                Op::Integer(op) => combine(op, left, right),
                Op::IntegerImmediate(op) => combine(op, left, (Plain, imm)),
                Op::Load(space, Width::Word, _) => {
                    self.memory.get(&word(space, address)).copied().unwrap_or_default()
                }
                Op::Store(space, width) => {
                    match right.0 {
                        tag @ (Argument(_) | Mixed) if width == Width::Word => {
                            self.memory.insert(word(space, address), tag)
                        }
                        _ => self.memory.remove(&word(space, address)),
                    };
                    Plain
                }
                _ => Plain,
            };
            if rd != 0 {
                tags[usize::from(rd) % REGISTERS][lane] = result;
            }
        }
        stray
    }
}

/// As a C pointer names it.
fn word(space: Space, address: u32) -> u32 {
    address & !3 | if space == Space::Shared { SHARED_WINDOW } else { 0 }
}

fn combine(op: IntegerOp, (left, a): (Tag, u32), (right, b): (Tag, u32)) -> Tag {
    use IntegerOp::*;
    match (op, left, right) {
        (_, Plain, Plain) | (Slt | Sltu, ..) => Plain,
        (Sub, Argument(first), Argument(second)) if first == second => Plain,
        (Add | Or | Sub, tag, Plain) | (Add | Or, Plain, tag) => tag,
        // This aligns an address, chooses it or not, or takes some of its bits.
        (And, tag @ Argument(_), Plain) | (And, Plain, tag @ Argument(_)) => {
            let address = if left == Plain { b } else { a };
            if address - integer::compute(And, a, b) < MAX_ALIGNMENT { tag } else { Plain }
        }
        _ => Mixed,
    }
}
