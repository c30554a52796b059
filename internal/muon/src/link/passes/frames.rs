//! Follows `sp` through each function. That gives the size of its frame, the words of the frame that
//! later passes can follow like registers, and for each instruction the way to the caller.

use std::collections::HashMap;

use crate::instruction::{Instruction, IntegerOp, Op, Space, Width};
use crate::link::ir::flow::{self, Knowledge};
use crate::link::ir::{Action, FP, Frame, Function, Module, RA, REGISTERS, Refusal, Role, SP};
use crate::unwind::{Base, Rule, Saved};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Number(u32),
    /// This far below the `sp` of the entry.
    Stack(i32),
    /// At most this far, once it has been aligned.
    Aligned(i32),
    /// Halfway through an alignment that takes two shifts.
    Shifted(i32),
    /// What `ra`, or `s0`, held at the entry.
    Callers(u8),
}

use Value::*;

#[derive(Clone)]
struct State {
    registers: [Value; REGISTERS],
    /// How deep in the frame the caller's `ra` and `s0` are.
    saved: [Option<i32>; 2],
}

const SAVED: [u8; 2] = [RA, FP];

impl Knowledge for State {
    fn merge(&mut self, other: &Self) -> bool {
        flow::merge_each(&mut self.registers, &other.registers, Unknown)
            | flow::merge_each(&mut self.saved, &other.saved, None)
    }
}

impl Value {
    fn is_in_frame(self) -> bool {
        matches!(self, Stack(_) | Aligned(_) | Shifted(_))
    }

    fn plus(self, number: u32) -> Self {
        match self {
            Number(value) => Number(value.wrapping_add(number)),
            Stack(depth) => depth.checked_sub(number.cast_signed()).map_or(Unknown, Stack),
            Aligned(depth) => depth.checked_sub(number.cast_signed()).map_or(Unknown, Aligned),
            _ if number == 0 => self,
            _ => Unknown,
        }
    }

    fn apply(self, op: IntegerOp, other: Self) -> Self {
        match (op, self, other) {
            (IntegerOp::Add, value, Number(number)) | (IntegerOp::Add, Number(number), value) => {
                value.plus(number)
            }
            (IntegerOp::Sub, value, Number(number)) => value.plus(number.wrapping_neg()),
            (IntegerOp::Sll, Number(value), Number(count)) => Number(value.wrapping_shl(count)),
            (IntegerOp::And, Stack(depth) | Aligned(depth), Number(mask @ 0x8000_0000..)) => {
                Aligned(depth).plus(mask)
            }
            (IntegerOp::Srl, Stack(depth) | Aligned(depth), Number(_)) => Shifted(depth),
            (IntegerOp::Sll, Shifted(depth), Number(count)) => {
                Aligned(depth).plus(u32::MAX.wrapping_shl(count))
            }
            _ => Unknown,
        }
    }
}

impl State {
    fn entry() -> Self {
        let mut state = Self { registers: [Unknown; REGISTERS], saved: [None; 2] };
        for (register, value) in
            [(0, Number(0)), (SP, Stack(0)), (RA, Callers(RA)), (FP, Callers(FP))]
        {
            state.registers[usize::from(register)] = value;
        }
        state
    }

    fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    /// How deep in the frame a load or a store goes.
    fn depth(&self, action: Action) -> Option<i32> {
        let Action::Plain(Instruction { op, rs1, imm, .. }) = action else { return None };
        match (op, self.get(rs1).plus(imm)) {
            (Op::Load(Space::Global, ..) | Op::Store(Space::Global, _), Stack(depth)) => {
                Some(depth)
            }
            _ => None,
        }
    }

    fn run(&mut self, action: Action) {
        let (depth, mut result) = (self.depth(action), Unknown);
        if let Action::Plain(Instruction { op, rs1, rs2, imm, .. }) = action {
            match op {
                Op::Lui => result = Number(imm << 12),
                Op::Integer(op) => result = self.get(rs1).apply(op, self.get(rs2)),
                Op::IntegerImmediate(op) => result = self.get(rs1).apply(op, Number(imm)),
                Op::Load(_, Width::Word, _) if depth.is_some() => {
                    let found = self.saved.iter().position(|&saved| saved == depth);
                    result = found.map_or(Unknown, |index| Callers(SAVED[index]));
                }
                Op::Store(_, Width::Word) if depth.is_some() => {
                    let value = self.get(rs2);
                    for (saved, register) in self.saved.iter_mut().zip(SAVED) {
                        *saved = match value == Callers(register) {
                            true => saved.or(depth),
                            false => saved.filter(|_| *saved != depth),
                        };
                    }
                }
                _ => {}
            }
        }
        action.written().for_each(|register| self.registers[usize::from(register)] = result);
    }

    fn rule(&self) -> Option<Rule> {
        let (base, depth) = match (self.get(SP), self.get(FP)) {
            (Stack(depth), _) => (Base::StackPointer, depth),
            (_, Stack(depth)) => (Base::FramePointer, depth),
            _ => return None,
        };
        let [return_address, frame_pointer] = [0, 1].map(|index| match self.saved[index] {
            Some(depth) => Saved::Frame(depth),
            None if self.get(SAVED[index]) == Callers(SAVED[index]) => Saved::Register,
            None => Saved::Lost,
        });
        Some(Rule { base, depth, return_address, frame_pointer, side_bytes: 0 })
    }

    /// Whether an instruction keeps the frame's address to `sp` and `s0`, where it can be followed.
    fn keeps_frame_private(&self, action: Action) -> bool {
        let Some(instruction @ Instruction { op, rd, rs1, .. }) = action.instruction() else {
            return true;
        };
        let [first, others @ ..] = instruction.sources().map(|it| self.get(it).is_in_frame());
        let is_step = op == Op::IntegerImmediate(IntegerOp::Add) && [SP, FP].contains(&rd);
        let is_followed =
            self.depth(action).is_some() || is_step && matches!(self.get(rs1), Stack(_));
        (!first || is_followed) && others == [false; 2]
    }
}

pub fn analyse(module: &mut Module) -> Result<(), Refusal> {
    module.functions.iter_mut().for_each(analyse_function);
    Ok(())
}

fn analyse_function(function: &mut Function) {
    let starts = flow::solve(function, State::entry(), |label, state| {
        function.blocks[label].steps.iter().for_each(|step| state.run(step.action));
    });
    let (mut frame, mut is_private, mut slots) = (Frame::default(), true, HashMap::new());
    let has_callers = function.role != Role::StartUp;
    for (label, start) in starts.iter().enumerate() {
        let Some(mut state) = start.clone() else { continue };
        let mut measure = |state: &State| match state.get(SP) {
            Stack(depth) | Aligned(depth) => frame.bytes = frame.bytes.max(depth.max(0) as u32),
            _ => frame.is_open = true,
        };
        measure(&state);
        let block = &mut function.blocks[label];
        for step in &mut block.steps {
            step.site.rule = state.rule().filter(|_| has_callers);
            is_private &= state.keeps_frame_private(step.action);
            // What lies above the frame is the caller's.
            if let Some(depth @ 1..) = state.depth(step.action) {
                let next = REGISTERS + slots.len();
                step.slot = Some(*slots.entry((depth - 1) / 4).or_insert(next));
            }
            state.run(step.action);
            measure(&state);
        }
        block.site.rule = state.rule().filter(|_| has_callers);
        let loses =
            |next: usize| starts[next].as_ref().is_some_and(|it| it.get(FP) != state.get(FP));
        is_private &= !(state.get(FP).is_in_frame() && function.successors(label).any(loses));
    }

    if is_private && !frame.is_open {
        frame.slots = slots.len();
    } else {
        function.blocks.iter_mut().flat_map(|it| &mut it.steps).for_each(|step| step.slot = None);
    }
    function.frame = frame;
}
