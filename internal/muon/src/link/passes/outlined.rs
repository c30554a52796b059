//! Puts back the runs of instructions that the compiler has moved out of functions to save space.
//!
//! They share their caller's registers and frame, so they are no functions to the other passes.

use crate::link::ir::{Action, Block, Callee, Exit, Module, Pointer, RA, Refusal, Step};

const PREFIX: &str = "OUTLINED_FUNCTION";

pub fn inline(module: &mut Module) -> Result<(), Refusal> {
    let bodies = Vec::from_iter(module.functions.iter().map(|function| {
        let is_outlined = function.name.starts_with(PREFIX) && function.blocks.len() == 1;
        is_outlined.then(|| function.blocks[0].clone())
    }));
    let body = |callee| match callee {
        Callee::Function(id) => bodies[id].as_ref(),
        Callee::Pointer(_) => None,
    };
    let copy = |body: &Block, site| Vec::from_iter(body.steps.iter().map(|it| it.action.at(site)));

    for block in module.functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for step @ Step { action, site, .. } in std::mem::take(&mut block.steps) {
            match action {
                Action::Call(link @ 2.., callee) => {
                    let returns = Exit::Tail(Callee::Pointer(Pointer(link, 0)));
                    let body = body(callee).filter(|body| body.exit == returns);
                    let problem = "a call must leave its return address in `ra`";
                    let body = body.ok_or_else(|| Refusal(site.origin, problem.to_owned()))?;
                    block.steps.extend(copy(body, site));
                }
                _ => block.steps.push(step),
            }
        }
        if let Exit::Tail(callee) = block.exit
            && let Some(body) = body(callee)
        {
            block.steps.extend(copy(body, block.site));
            block.exit = body.exit;
        }
        let is_side_call =
            |step: &&Step| matches!(step.action, Action::Call(link, _) if link != RA);
        if let Some(step) = block.steps.iter().find(is_side_call) {
            return Err(Refusal(
                step.site.origin,
                "outlined code calls other such code".to_owned(),
            ));
        }
    }
    Ok(())
}
