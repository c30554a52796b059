//! What the linker puts in the place of a kernel's own fence.

use super::{CORE_BIT, FLAGS, find};
use crate::csr;
use crate::instruction::Condition::{Eq, Ne};
use crate::instruction::IntegerOp::{Add, And, Or, Sll, Srl, Xor};
use crate::instruction::Space::{Global, Shared};
use crate::instruction::{Instruction, Op, Width};
use crate::shorthand::{branch, constant, immediate, integer, load, read_csr, store};

/// `tp`, and the field there that is 0 on a device whose warps may fence together.
const GROUP: u8 = 4;
const MUST_FENCE: u32 = 48;

fn set_flag(value: u8, spare: u8) -> Vec<Instruction> {
    let op = Op::Store(Shared, Width::Byte);
    [
        &find(spare, 2 * CORE_BIT - 1)[..],
        &[Instruction { op, ..store(Shared, value, spare, FLAGS) }],
    ]
    .concat()
}

/// A `fence` or a `fence.i` that any warp may run at any time. It changes the registers `a` and `b`,
/// and all active lanes follow it alike.
pub fn in_turn(fence: Instruction, a: u8, b: u8) -> Vec<Instruction> {
    let back = |code: &[Instruction], to: usize| to as isize - code.len() as isize;
    let mut code = vec![read_csr(b, csr::WARP)];

    let apply = code.len();
    code.extend([constant(a, 1), integer(Sll, a, a, b)]);
    code.extend(set_flag(a, b));
    code.extend([Instruction::new(Op::FenceShared), branch(Eq, 0, 5)]);

    let give_way = code.len();
    code.extend(set_flag(0, b));

    // This folds the core's eight bytes into the lowest.
    code.extend(find(b, CORE_BIT));
    code.extend([load(Shared, a, b, FLAGS), load(Shared, b, b, FLAGS + 4), integer(Or, a, a, b)]);
    code.extend(
        [16, 8].into_iter().flat_map(|by| [immediate(Srl, b, a, by), integer(Or, a, a, b)]),
    );

    // A lower warp goes first, and a higher one is waited for until it has given way or is done.
    code.extend([
        read_csr(b, csr::WARP),
        immediate(Xor, b, b, 31),
        integer(Sll, b, a, b),
        immediate(Sll, b, b, 1),
    ]);
    code.push(branch(Ne, b, back(&code, give_way)));
    code.extend([
        immediate(And, a, a, 0xff),
        read_csr(b, csr::WARP),
        integer(Srl, a, a, b),
        immediate(Add, a, a, u32::MAX),
    ]);
    code.push(branch(Ne, a, back(&code, apply)));

    code.push(fence);
    code.extend(set_flag(0, b));
    code.push(branch(Eq, 0, 2));

    // A warp that has the core to itself leaves the flags alone, so nothing need have cleared them.
    let is_alone = [
        load(Global, a, GROUP, MUST_FENCE),
        branch(Eq, a, code.len() as isize + 5),
        read_csr(a, csr::WARP_MASK),
        immediate(Add, b, a, u32::MAX),
        integer(And, a, a, b),
        branch(Eq, a, code.len() as isize + 1),
    ];
    [&is_alone[..], &code, &[fence]].concat()
}
