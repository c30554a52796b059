//! Works out from the code how much stack and how many registers an export needs.
//!
//! The unit is a section, which is one function if the compiler was given `-ffunction-sections`.

use std::collections::{BTreeMap, BTreeSet};

use object::elf;

use super::code::{Code, is_call};
use super::graph::Graph;
use super::input::{Inputs, Relocation, SectionId};
use super::rv32;
use crate::instruction::{Format, Instruction, IntegerOp, Op};

const RA: u8 = 1;
const SP: u8 = 2;
const T0: u8 = 5;
const FRAME_POINTER: u8 = 8;

#[derive(Clone, Copy, Default)]
struct Depth {
    bytes: u64,
    /// Recursion or `alloca` adds to `bytes`.
    is_open: bool,
}

struct Function {
    frame: Depth,
    callees: BTreeSet<SectionId>,
    calls_pointer: bool,
}

pub struct Usage<'a> {
    graph: &'a Graph,
    code: &'a BTreeMap<SectionId, Code>,
    functions: BTreeMap<SectionId, Function>,
    /// What a call through a pointer may reach.
    pointed_to: BTreeSet<SectionId>,
}

impl<'a> Usage<'a> {
    pub fn new(
        inputs: &Inputs,
        graph: &'a Graph,
        code: &'a BTreeMap<SectionId, Code>,
        exports: &[SectionId],
    ) -> Self {
        let functions = code.keys().map(|&id| (id, Function::new(inputs, id, code))).collect();
        let reached = graph.reached_from(exports).into_iter();
        let pointed_to = (reached.flat_map(|section| &inputs.sections[section].relocations))
            .filter(|relocation| {
                !is_jump(relocation) && inputs.symbols[relocation.symbol].kind == elf::STT_FUNC
            })
            .filter_map(|relocation| inputs.section_of(relocation.symbol))
            .collect();
        Self { graph, code, functions, pointed_to }
    }

    /// The deepest chain of calls from a function, and `reserve` if that is no bound.
    pub fn stack(&self, root: SectionId, reserve: u32) -> u64 {
        let depth = self.depth(root, &self.pointed_to);
        depth.bytes + if depth.is_open { reserve.into() } else { 0 }
    }

    /// The same for start-up code, which sets `sp` and whose pointers lead to exports.
    pub fn own_stack(&self, root: SectionId) -> u64 {
        self.depth(root, &BTreeSet::new()).bytes
    }

    fn depth(&self, root: SectionId, pointed_to: &BTreeSet<SectionId>) -> Depth {
        // A function that is still being visited has `None`, so meeting it means recursion.
        let mut depths: BTreeMap<SectionId, Option<Depth>> = BTreeMap::new();
        let mut pending = vec![(root, false)];
        while let Some((section, has_visited_callees)) = pending.pop() {
            let Some(function) = self.functions.get(&section) else { continue };
            let callees =
                function.callees.iter().chain(pointed_to.iter().filter(|_| function.calls_pointer));
            if has_visited_callees {
                let below = callees.map(|callee| depths.get(callee).copied().flatten());
                let deepest = below.clone().flatten().map(|depth| depth.bytes).max().unwrap_or(0);
                let is_open = function.frame.is_open
                    || below.into_iter().any(|depth| depth.is_none_or(|depth| depth.is_open));
                depths.insert(
                    section,
                    Some(Depth { bytes: function.frame.bytes + deepest, is_open }),
                );
            } else if let std::collections::btree_map::Entry::Vacant(entry) = depths.entry(section)
            {
                entry.insert(None);
                pending.push((section, true));
                pending.extend(callees.map(|&callee| (callee, false)));
            }
        }
        depths.get(&root).copied().flatten().unwrap_or_default()
    }

    /// A core spends one physical register on each that a warp writes.
    pub fn registers(&self, roots: &[SectionId]) -> u32 {
        let reached = self.graph.reached_from(roots);
        let code = reached.union(&self.pointed_to).filter_map(|section| self.code.get(section));
        let written = code
            .flat_map(|code| &code.instructions)
            .fold(0_u128, |set, instruction| set | 1 << instruction.rd);
        (written >> 1).count_ones()
    }

    /// Whether there are instructions for single precision, and for bfloat16.
    pub fn formats(&self) -> (bool, bool) {
        let uses = |wanted| {
            let mut instructions = self.code.values().flat_map(|code| &code.instructions);
            instructions.any(
                |instruction| matches!(instruction.op, Op::Float(_, format) if format == wanted),
            )
        };
        (uses(Format::F32), uses(Format::Bf16))
    }
}

fn is_jump(relocation: &Relocation) -> bool {
    is_call(relocation) || matches!(relocation.kind, elf::R_RISCV_JAL | elf::R_RISCV_BRANCH)
}

impl Function {
    fn new(inputs: &Inputs, id: SectionId, all: &BTreeMap<SectionId, Code>) -> Self {
        let code = &all[&id];
        let (mut callees, mut leaving) = (BTreeSet::new(), BTreeSet::new());
        for relocation in
            inputs.sections[id].relocations.iter().filter(|relocation| is_jump(relocation))
        {
            let callee = inputs.section_of(relocation.symbol);
            if callee != Some(id) {
                callees.extend(callee);
                leaving.insert(
                    (relocation.offset / rv32::BYTES) as usize + usize::from(is_call(relocation)),
                );
            }
        }
        let mut instructions = code.instructions.iter().enumerate();
        if instructions
            .any(|(index, call)| call.op == Op::Jal && call.rd != 0 && !leaving.contains(&index))
        {
            callees.insert(id);
        }
        let is_return = |jump: &Instruction| (jump.rd, jump.rs1) == (0, RA);
        let calls_pointer =
            code.instructions.iter().any(|jump| jump.op == Op::Jalr && !is_return(jump));

        // The compiler may move part of a prologue into a routine that returns through `t0`.
        let returns_aside = |jump: &Instruction| (jump.op, jump.rd, jump.rs1) == (Op::Jalr, 0, T0);
        let outlined = callees.iter().filter_map(|callee| all.get(callee));
        let outlined = outlined.filter(|callee| callee.instructions.iter().any(returns_aside));
        let frame = outlined.chain([code]).map(|part| frame(&part.instructions)).fold(
            Depth::default(),
            |sum, part| Depth {
                bytes: sum.bytes + part.bytes,
                is_open: sum.is_open || part.is_open,
            },
        );
        Self { frame, callees, calls_pointer }
    }
}

/// Adds up every step down of `sp`. A large frame's size is first built in a register.
fn frame(instructions: &[Instruction]) -> Depth {
    let (mut frame, mut constants) = (Depth::default(), BTreeMap::from([(0, 0_u32)]));
    for &Instruction { op, rd, rs1, rs2, imm, .. } in instructions {
        let (first, second) = (constants.get(&rs1).copied(), constants.get(&rs2).copied());
        if rd == SP {
            let step = match (op, rs1) {
                (Op::IntegerImmediate(IntegerOp::Add | IntegerOp::And), SP) => Some(imm),
                (Op::Integer(IntegerOp::Add), SP) => second,
                (Op::Integer(IntegerOp::Sub), SP) => second.map(u32::wrapping_neg),
                // Aligning to more than an immediate can say.
                (Op::IntegerImmediate(IntegerOp::Sll), _) => Some(u32::MAX << imm),
                // On the way out, back to where it was.
                (Op::IntegerImmediate(IntegerOp::Add), FRAME_POINTER) if (imm as i32) < 0 => {
                    Some(0)
                }
                (Op::Integer(IntegerOp::Add | IntegerOp::Sub), FRAME_POINTER) => second.map(|_| 0),
                _ => None,
            };
            frame.bytes += step.map_or(0, |step| u64::from((step as i32).min(0).unsigned_abs()));
            frame.is_open |= step.is_none();
        } else if rd != 0 {
            let value = match op {
                Op::Lui => Some(imm << 12),
                Op::IntegerImmediate(IntegerOp::Add) => first.map(|first| first.wrapping_add(imm)),
                Op::IntegerImmediate(IntegerOp::Sll) => first.map(|first| first << imm),
                _ => None,
            };
            match value {
                Some(value) => constants.insert(rd, value),
                None => constants.remove(&rd),
            };
        }
        // Code behind a jump can be reached with other values, and a call changes them.
        if matches!(op, Op::Jal | Op::Jalr | Op::Branch(_)) {
            constants.retain(|&register, _| register == 0);
        }
    }
    frame
}
