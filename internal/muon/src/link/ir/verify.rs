//! Checks a module, so that a broken rule is blamed on the pass that broke it.

use super::{Action, Callee, Exit, Function, Module, RA, REGISTERS, Step, Target, flow};
use crate::instruction::Op;

/// Something that one pass removes, and that no later pass expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A call that does not return through `ra`.
    SideLink,
    ComputedJump,
    SharedAddress,
}

/// The error names the function and the rule.
pub fn check(module: &Module, gone: &[Form]) -> Result<(), String> {
    module.functions.iter().try_for_each(|function| {
        let broken = broken_rule(function, module.functions.len(), gone);
        broken.map_or(Ok(()), |rule| Err(format!("`{}` {rule}", function.name)))
    })
}

fn broken_rule(function: &Function, functions: usize, gone: &[Form]) -> Option<&'static str> {
    let count = function.blocks.len();
    if count == 0 || (0..count).flat_map(|it| function.successors(it)).any(|next| next >= count) {
        return Some("jumps to a block that it lacks");
    }
    if !flow::reach(count, [0], |label| function.successors(label).collect()).is_full() {
        return Some("has a block that nothing reaches");
    }
    if function.callees().any(|callee| matches!(callee, Callee::Function(id) if id >= functions)) {
        return Some("calls a function that the module lacks");
    }
    let is_computed = function.blocks.iter().any(|block| matches!(block.exit, Exit::Computed(_)));
    if is_computed && gone.contains(&Form::ComputedJump) {
        return Some("still has a computed jump");
    }
    function.steps().find_map(|&Step { action, slot, .. }| match action {
        Action::Call(link, _) if link != RA && gone.contains(&Form::SideLink) => {
            Some("still has a call with another link register")
        }
        Action::Address(_, Target::SharedMemory | Target::Shared(..))
            if gone.contains(&Form::SharedAddress) =>
        {
            Some("still has the address of shared memory")
        }
        _ if slot.is_some_and(|slot| slot >= REGISTERS + function.frame.slots) => {
            Some("uses a slot that its frame lacks")
        }
        _ => {
            let instruction = action.instruction()?;
            let mut registers = instruction.sources().into_iter().chain([instruction.rd]);
            if matches!(instruction.op, Op::Jal | Op::Jalr | Op::Branch(_) | Op::Auipc) {
                return Some("has an instruction that depends on its address");
            }
            registers.any(|it| usize::from(it) >= REGISTERS).then_some("uses an unknown register")
        }
    })
}
