//! Lays the frame of a root out with each word of all lanes in one cache line.
//!
//! Each lane's stack is in lines of its own, so saving one register takes 16 requests. A root that
//! calls nothing has all those stacks to itself, and can use their memory in any way.

use crate::chip::{LANES, LINE_BYTES};
use crate::csr;
use crate::instruction::IntegerOp;
use crate::link::ir::{Action, Exit, GROUP, Label, Module, REGISTERS, Refusal, Role, SIDE, flow};
use crate::shorthand::read_csr;

pub fn move_frames(module: &mut Module) -> Result<(), Refusal> {
    let callers = flow::reverse(&module.call_graph());
    for (function, callers) in module.functions.iter_mut().zip(callers) {
        let is_alone = callers.is_empty() && function.callees().next().is_none();
        if !module.roots_own_stacks
            || function.role != Role::Root(LANES as u32)
            || !is_alone
            || function.frame.slots == 0
        {
            continue;
        }
        for block in &mut function.blocks {
            // A report would look for the return address where it no longer is.
            block.site.rule = None;
            for step in &mut block.steps {
                step.site.rule = None;
                if let (Action::Plain(access), Some(slot)) = (&mut step.action, step.slot) {
                    let depth = (slot - REGISTERS + 1) as u32 * LINE_BYTES;
                    (access.rs1, access.imm) = (SIDE, (access.imm % 4).wrapping_sub(depth));
                }
            }
        }
        let find_word = [
            Action::Plain(read_csr(SIDE, csr::LANE)),
            Action::immediate(IntegerOp::Sll, SIDE, SIDE, 2),
            Action::integer(IntegerOp::Add, SIDE, SIDE, GROUP),
        ];
        let entry = function.add(function.blocks[0].first_site(), find_word, Exit::Jump(0));
        function.arrange(&Vec::<Label>::from_iter([entry].into_iter().chain(0..entry)));
    }
    Ok(())
}
