//! Ends a block at a call that never returns, such as one of `abort`.
//!
//! The compiler puts unrelated code behind such a call, and that false edge would tangle the flow.

use crate::link::ir::{Action, Callee, Exit, Function, Module, Refusal, Step};
use crate::note::TrapCause;

/// It is only an optimisation, so a longer chain of such functions may stay.
const MAX_DEPTH: usize = 4;

pub fn cut(module: &mut Module) -> Result<(), Refusal> {
    let may_return = |function: &Function| {
        let leaves = |exit| matches!(exit, Exit::Return | Exit::Tail(_) | Exit::Computed(_));
        function.blocks.iter().any(|block| leaves(block.exit))
    };
    for _ in 0..MAX_DEPTH {
        let returns = Vec::from_iter(module.functions.iter().map(may_return));
        let is_final = |step: &Step| matches!(step.action, Action::Call(_, Callee::Function(id)) if !returns[id]);
        for function in module.functions.iter_mut().filter(|it| it.steps().any(is_final)) {
            for block in &mut function.blocks {
                if let Some(index) = block.steps.iter().position(is_final) {
                    block.steps.truncate(index + 1);
                    block.exit = Exit::Trap(TrapCause::Program);
                    block.site = block.steps[index].site;
                }
            }
            function.drop_unreached();
        }
    }
    Ok(())
}
