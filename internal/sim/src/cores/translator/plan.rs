//! What a block's code can leave out: checks that one access makes for others, and results that
//! nobody could see.

use muon::chip::REGISTERS;
use muon::{Instruction, IntegerOp, Op, Space, Width};

use super::block::Block;
use super::float;
use super::patterns::{Pattern, Patterns};

/// A wider group would too often span two pieces of host memory.
const MAX_GROUP_BYTES: i64 = 16 << 10;

/// A value that is only known to be some other, the root, plus a constant.
#[derive(Clone, Copy)]
struct Sum {
    root: usize,
    offset: u32,
}

/// Accesses at fixed distances from one another. The first checks the memory of them all.
pub struct Group {
    pub space: Space,
    pub width: Width,
    pub writes: bool,
    pub pattern: Pattern,
    first: Sum,
    /// The least and the greatest distance from the first.
    reach: (i64, i64),
}

impl Group {
    /// One access by one lane.
    pub fn single(op: Op, space: Space, width: Width) -> Self {
        let (writes, first) = (matches!(op, Op::Store(..)), Sum { root: 0, offset: 0 });
        Self { space, width, writes, pattern: Pattern::default(), first, reach: (0, 0) }
    }

    /// From the first access of lane 0 to the group's lowest address.
    pub fn start(&self) -> i64 {
        self.reach.0 + i64::from(self.pattern.into_iter().min().unwrap_or(0))
    }

    /// From its lowest address to just past its last byte.
    pub fn size(&self) -> i64 {
        let last = self.reach.1 + i64::from(self.pattern.into_iter().max().unwrap_or(0));
        last + self.width as i64 - self.start()
    }

    /// Where each lane of an access lies, counted from the group's lowest address.
    pub fn offsets(&self, distance: i32) -> Pattern {
        self.pattern.map(|lane| (i64::from(distance) + i64::from(lane) - self.start()) as i32)
    }

    /// Takes in an access if it fits, and gives its distance from the first.
    fn admit(&mut self, space: Space, width: Width, address: Sum) -> Option<i32> {
        let distance = address.offset.wrapping_sub(self.first.offset) as i32;
        let reach = (self.reach.0.min(distance.into()), self.reach.1.max(distance.into()));
        let fits = (self.space, self.width, self.first.root) == (space, width, address.root)
            && distance % width as i32 == 0
            && reach.1 - reach.0 <= MAX_GROUP_BYTES;
        fits.then(|| {
            self.reach = reach;
            distance
        })
    }
}

/// What to do about one instruction.
#[derive(Clone, Copy, Default)]
pub struct Step {
    /// For an access, its group and its distance from that one's first. A scattered one has none.
    pub group: Option<usize>,
    pub distance: i32,
    /// It is that first, is scattered or may end the warp, so the code may return just before it.
    pub checks: bool,
    /// The code may return before the register is written again.
    pub stores_result: bool,
    /// It may return before the next floating-point operation.
    pub stores_flags: bool,
    /// The result's next use is as a floating-point number.
    pub feeds_float: bool,
}

pub struct Plan {
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn of(block: &Block, patterns: &Patterns) -> Self {
        let mut plan = Self { groups: Vec::new(), steps: vec![Step::default(); block.words.len()] };
        plan.group_accesses(block, patterns);
        plan.look_ahead(block);
        plan
    }

    fn group_accesses(&mut self, block: &Block, patterns: &Patterns) {
        let mut values: [Sum; REGISTERS] = std::array::from_fn(|root| Sum { root, offset: 0 });
        for (index, &Instruction { op, rd, rs1, imm, .. }) in block.instructions.iter().enumerate()
        {
            let base = values[usize::from(rs1) % REGISTERS];
            let sum = Sum { offset: base.offset.wrapping_add(imm), ..base };
            if let Op::Load(space, width, _) | Op::Store(space, width) = op {
                let pattern = patterns.get(block.pc_of(index), block.key.class);
                self.steps[index] = self.place(Group::single(op, space, width), sum, pattern);
            }
            self.steps[index].checks |= matches!(op, Op::SetMask | Op::Predicate { .. });
            if rd != 0 {
                values[usize::from(rd) % REGISTERS] = match op {
                    Op::IntegerImmediate(IntegerOp::Add) => sum,
                    _ => Sum { root: REGISTERS + index, offset: 0 },
                };
            }
        }
    }

    fn place(&mut self, single: Group, address: Sum, pattern: Option<Pattern>) -> Step {
        let Group { space, width, writes, .. } = single;
        for (number, group) in self.groups.iter_mut().enumerate() {
            if let Some(distance) = group.admit(space, width, address) {
                group.writes |= writes;
                return Step { group: Some(number), distance, ..Step::default() };
            }
        }
        // The pattern may be that of an instruction that was once at this address.
        let pattern = pattern.filter(|it| it.iter().all(|offset| offset % width as i32 == 0));
        let group = pattern.map(|pattern| {
            self.groups.push(Group { pattern, first: address, ..single });
            self.groups.len() - 1
        });
        Step { group, checks: true, ..Step::default() }
    }

    fn look_ahead(&mut self, block: &Block) {
        let bit = |register: u8| 1_u128 << (usize::from(register) % REGISTERS);
        let (mut overwritten, mut floats, mut flags_are_replaced) = (0, 0, false);
        for (step, &Instruction { op, rd, rs1, rs2, rs3, .. }) in
            self.steps.iter_mut().zip(&block.instructions).rev()
        {
            step.stores_result = overwritten & bit(rd) == 0;
            step.feeds_float = floats & bit(rd) != 0;
            overwritten |= bit(rd);
            floats &= !bit(rd);
            if let Op::Float(op, _) = op {
                step.stores_flags = !std::mem::replace(&mut flags_are_replaced, true);
                if float::reads_floats(op) {
                    floats |= bit(rs1) | bit(rs2) | bit(rs3);
                }
            }
            if step.checks {
                (overwritten, flags_are_replaced) = (0, false);
            }
        }
    }
}
