//! The linker's own form of a program: functions of blocks, with labels in place of addresses.
//!
//! Each lane follows a function's edges by itself, as one thread would. Only the pass `lanes` makes
//! that true of a warp.

mod calls;
pub mod flow;
#[cfg(test)]
pub mod text;
pub mod verify;

use super::input::SectionId;
use crate::instruction::{Condition, Instruction, IntegerOp, Op, Space};
pub use crate::launch::{GROUP_SHARED, MASK, PLACE, REGISTERS, TEST};
use crate::note::TrapCause;
use crate::unwind::Rule;
use crate::{csr, shorthand};

pub type FunctionId = usize;
/// A block's index in its function.
pub type Label = usize;

pub const RA: u8 = 1;
pub const SP: u8 = 2;
/// `gp`: the top of the side stack, which grows from the bottom of a lane's stack towards `sp`.
pub const SIDE: u8 = 3;
/// `tp`: the `struct muon_group_` of `muon.h`.
pub const GROUP: u8 = 4;
pub const FP: u8 = 8;
pub const ARGUMENTS: std::ops::Range<u8> = 10..18;

/// Offsets in the group: the lanes that a warp has, and the size of a lane's stack.
pub const GROUP_LANES: u32 = 40;
pub const GROUP_STACK_BYTES: u32 = 44;

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// In the order of their addresses.
    pub functions: Vec<Function>,
    /// Some variable starts with the address of a shared one.
    pub data_points_to_shared: bool,
    /// The start-up code keeps nothing in the stacks or in `gp` while a root runs.
    pub roots_own_stacks: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    /// Of its first instruction.
    pub origin: Origin,
    /// Its size in RV32 code. The address of a label is the function's plus the label's offset in
    /// that code, so that a difference which the assembler has worked out still holds.
    pub span: u32,
    /// In the order of their addresses, with the entry first.
    pub blocks: Vec<Block>,
    /// Where a computed jump may lead, by offset.
    pub labels: Vec<(u32, Label)>,
    pub role: Role,
    /// A call through a pointer may reach it.
    pub is_pointed_to: bool,
    /// It came with instructions that change the mask, so it answers for its own branches.
    pub steers_lanes: bool,
    pub frame: Frame,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Only the runtime's start-up code reaches it.
    StartUp,
    /// That code calls it, on this many lanes.
    Root(u32),
    #[default]
    Callee,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// How far it is known to move `sp`.
    pub bytes: u32,
    /// It may move it further, as with `alloca`.
    pub is_open: bool,
    /// Words of it that only [`Step::slot`] reaches.
    pub slots: usize,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub steps: Vec<Step>,
    pub exit: Exit,
    /// Of the exit.
    pub site: Site,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub site: Site,
    /// For an access to a word of the frame that nothing else can reach, its number. Those follow
    /// the numbers of the registers.
    pub slot: Option<usize>,
}

/// What a fault's report needs to know of an instruction. New ones take it from a neighbour.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub origin: Origin,
    pub rule: Option<Rule>,
}

/// A place in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    pub section: SectionId,
    pub offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// One that neither jumps nor depends on an address.
    Plain(Instruction),
    /// Puts an address in a register.
    Address(u8, Target),
    /// Its immediate also gets the target's offset in the image, or in shared memory.
    Offset(Instruction, Target),
    /// With the register for the return address.
    Call(u8, Callee),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Image,
    Code(FunctionId, u32),
    Data(SectionId, u32),
    /// The start of the workgroup's.
    SharedMemory,
    Shared(SectionId, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    Function(FunctionId),
    Pointer(Pointer),
}

/// A register plus a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer(pub u8, pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Jump(Label),
    /// To the first label if the test holds.
    Branch(Test, [Label; 2]),
    /// To one of [`Function::labels`], or else to another function.
    Computed(Pointer),
    Return,
    Tail(Callee),
    Trap(TrapCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Test(pub Condition, pub u8, pub u8);

/// Why a pass cannot do its work.
#[derive(Debug)]
pub struct Refusal(pub Origin, pub String);

impl Origin {
    /// Of code that the linker has written. No object has a first section.
    pub const NOWHERE: Self = Self { section: 0, offset: 0 };
}

impl Test {
    pub fn opposite(self) -> Self {
        use Condition::*;
        let condition = match self.0 {
            Eq => Ne,
            Ne => Eq,
            Lt => Ge,
            Ge => Lt,
            Ltu => Geu,
            Geu => Ltu,
        };
        Self(condition, self.1, self.2)
    }
}

impl Exit {
    pub fn labels(&self) -> &[Label] {
        match self {
            Self::Jump(label) => std::slice::from_ref(label),
            Self::Branch(_, labels) => labels,
            _ => &[],
        }
    }

    pub fn labels_mut(&mut self) -> &mut [Label] {
        match self {
            Self::Jump(label) => std::slice::from_mut(label),
            Self::Branch(_, labels) => labels,
            _ => &mut [],
        }
    }
}

impl Action {
    pub fn instruction(self) -> Option<Instruction> {
        match self {
            Self::Plain(instruction) | Self::Offset(instruction, _) => Some(instruction),
            _ => None,
        }
    }

    /// The registers that it may change.
    pub fn written(self) -> impl Iterator<Item = u8> {
        let (register, clobbered): (u8, &[u8]) = match self {
            Self::Plain(Instruction { rd, .. })
            | Self::Offset(Instruction { rd, .. }, _)
            | Self::Address(rd, _) => (rd, &[]),
            Self::Call(link, _) => {
                (link, &[5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31, TEST, PLACE])
            }
        };
        (register != 0).then_some(register).into_iter().chain(clobbered.iter().copied())
    }

    pub fn integer(op: IntegerOp, rd: u8, rs1: u8, rs2: u8) -> Self {
        Self::Plain(shorthand::integer(op, rd, rs1, rs2))
    }

    pub fn immediate(op: IntegerOp, rd: u8, rs1: u8, imm: u32) -> Self {
        Self::Plain(shorthand::immediate(op, rd, rs1, imm))
    }

    pub fn add(rd: u8, rs1: u8, imm: u32) -> Self {
        Self::immediate(IntegerOp::Add, rd, rs1, imm)
    }

    pub fn load(rd: u8, rs1: u8, imm: u32) -> Self {
        Self::Plain(shorthand::load(Space::Global, rd, rs1, imm))
    }

    pub fn store(rs2: u8, rs1: u8, imm: u32) -> Self {
        Self::Plain(shorthand::store(Space::Global, rs2, rs1, imm))
    }

    pub fn read_mask(rd: u8) -> Self {
        Self::Plain(shorthand::read_csr(rd, csr::LANE_MASK))
    }

    pub fn at(self, site: Site) -> Step {
        Step { action: self, site, slot: None }
    }
}

impl Instruction {
    /// The registers that it reads, with zeroes for those that it lacks.
    pub(in crate::link) fn sources(self) -> [u8; 3] {
        let is_number = matches!(self.op, Op::CsrImmediate(_));
        [if is_number { 0 } else { self.rs1 }, self.rs2, self.rs3]
    }
}

impl Block {
    /// The new instructions come last.
    pub fn push(&mut self, actions: impl IntoIterator<Item = Action>) {
        let site = self.site;
        self.steps.extend(actions.into_iter().map(|action| action.at(site)));
    }

    pub fn first_site(&self) -> Site {
        self.steps.first().map_or(self.site, |step| step.site)
    }
}

impl Function {
    pub fn add(
        &mut self,
        site: Site,
        actions: impl IntoIterator<Item = Action>,
        exit: Exit,
    ) -> Label {
        let mut block = Block { steps: Vec::new(), exit, site };
        block.push(actions);
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    /// Moves a block's steps from `index` on into a new one, to which it then jumps.
    pub fn split(&mut self, label: Label, index: usize) -> Label {
        let rest = self.blocks.len();
        let first = &mut self.blocks[label];
        let steps = first.steps.split_off(index);
        let exit = std::mem::replace(&mut first.exit, Exit::Jump(rest));
        let second = Block { steps, exit, site: first.site };
        first.site = second.first_site();
        self.blocks.push(second);
        rest
    }

    pub fn successors(&self, label: Label) -> impl Iterator<Item = Label> {
        let exit = &self.blocks[label].exit;
        let computed = if matches!(exit, Exit::Computed(_)) { &self.labels[..] } else { &[] };
        exit.labels().iter().copied().chain(computed.iter().map(|&(_, label)| label))
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.blocks.iter().flat_map(|block| &block.steps)
    }

    /// Calls `change` for each block, and puts the blocks that it adds behind that one.
    pub fn change_blocks(&mut self, mut change: impl FnMut(&mut Self, Label)) {
        let mut order = Vec::new();
        for label in 0..self.blocks.len() {
            let first_new = self.blocks.len();
            change(self, label);
            order.extend([label].into_iter().chain(first_new..self.blocks.len()));
        }
        self.arrange(&order);
    }

    /// Puts all blocks in that order, drops those that the first does not reach, and gives the new
    /// label of each.
    pub fn arrange(&mut self, order: &[Label]) -> Vec<Option<Label>> {
        let reached = flow::reach(self.blocks.len(), order.first().copied(), |label| {
            self.successors(label).collect()
        });
        let order = Vec::from_iter(order.iter().copied().filter(|&label| reached[label]));
        let mut renamed = vec![None; self.blocks.len()];
        order.iter().enumerate().for_each(|(new, &old)| renamed[old] = Some(new));

        let mut old = Vec::from_iter(self.blocks.drain(..).map(Some));
        self.blocks.extend(order.iter().filter_map(|&label| old[label].take()));
        for label in self.blocks.iter_mut().flat_map(|block| block.exit.labels_mut()) {
            // One that is missing from the order is left for the verifier.
            *label = renamed[*label].unwrap_or(Label::MAX);
        }
        self.labels.retain_mut(|(_, label)| renamed[*label].map(|new| *label = new).is_some());
        renamed
    }

    pub fn drop_unreached(&mut self) {
        self.change_blocks(|_, _| {});
    }
}
