//! Bounds each function's stack, and checks it at run time where there is no bound.

use crate::instruction::{Condition, Instruction, IntegerOp, Op};
use crate::launch::MAX_STACK_BYTES;
use crate::link::ir::{
    Action, Exit, Function, GROUP, GROUP_STACK_BYTES, Label, Module, Refusal, Role, SIDE, SP, Site,
    Step, TEST, Test, flow,
};
use crate::note::TrapCause;

/// What the pass `lanes` may put on the side stack for a call: two words, and as many again if the
/// call is through a pointer.
const SIDE_BYTES: u64 = 16;

/// What a call of one function needs.
#[derive(Clone, Copy, Default)]
pub struct Depth {
    /// The deepest chain of calls, with each function of a recursion once.
    pub bytes: u64,
    /// Recursion or `alloca` can add to that.
    pub is_open: bool,
    /// The function itself checks its stack.
    is_checked: bool,
    /// What it may use before any function has checked.
    unchecked_bytes: u64,
}

pub fn depths(module: &Module) -> Vec<Depth> {
    let calls = module.call_graph();
    let mut depths = vec![Depth::default(); calls.len()];
    for group in flow::components(&calls).into_iter().rev() {
        let frames = group.iter().map(|&id| module.functions[id].frame);
        let below = Vec::from_iter(group.iter().flat_map(|&id| &calls[id]).map(|&id| depths[id]));
        let own: u64 = frames.clone().map(|frame| u64::from(frame.bytes) + SIDE_BYTES).sum();
        let deepest = |bytes: fn(&Depth) -> u64| below.iter().map(bytes).max().unwrap_or(0);
        let is_open = flow::is_cycle(&group, &calls) || frames.clone().any(|frame| frame.is_open);
        // Only a program may have such a frame, and it could reach past the gap below the stack.
        let is_checked = is_open || own > MAX_STACK_BYTES as u64;
        let depth = Depth {
            bytes: own + deepest(|it| it.bytes),
            is_open: is_open || below.iter().any(|it| it.is_open),
            is_checked,
            unchecked_bytes: match is_checked {
                true => SIDE_BYTES,
                false => own + deepest(|it| it.unchecked_bytes),
            },
        };
        group.iter().for_each(|&id| depths[id] = depth);
    }
    depths
}

pub fn add_checks(module: &mut Module) -> Result<(), Refusal> {
    let (calls, depths) = (module.call_graph(), depths(module));
    for (id, function) in module.functions.iter_mut().enumerate() {
        if depths[id].is_checked && function.role != Role::StartUp {
            let margin = calls[id].iter().map(|&callee| depths[callee].unchecked_bytes).max();
            check_function(function, margin.unwrap_or(0).min(i32::MAX as u64) as u32);
        }
    }
    Ok(())
}

/// `margin` is the room that must be left for its callees.
fn check_function(function: &mut Function, margin: u32) {
    // A tail call may use the side stack even on a path that makes no frame.
    let has_tail = function.blocks.iter().any(|block| matches!(block.exit, Exit::Tail(_)));
    let is_open = function.frame.is_open;
    function.change_blocks(|function, label| {
        let steps = function.blocks[label].steps.iter().enumerate();
        let places = steps.filter(|(_, step)| may_lower_sp(step)).map(|(index, _)| index + 1);
        let places =
            Vec::from_iter((label == 0 && has_tail).then_some(0).into_iter().chain(places));
        let (mut current, mut done) = (label, 0);
        for place in places {
            let blamed =
                place.checked_sub(done + 1).map(|it| function.blocks[current].steps[it].site);
            let rest = function.split(current, place - done);
            let after = function.blocks[rest].first_site();
            let site = Site { origin: blamed.unwrap_or(after).origin, ..after };
            add_check(function, [current, rest], site, margin, is_open);
            (current, done) = (rest, place);
        }
    });
}

fn add_check(
    function: &mut Function,
    [before, mut rest]: [Label; 2],
    site: Site,
    margin: u32,
    is_open: bool,
) {
    let trap = function.add(site, [], Exit::Trap(TrapCause::StackOverrun));
    if is_open {
        // A huge size wraps round to an address above the stack.
        let top = [
            Action::load(TEST, GROUP, GROUP_STACK_BYTES),
            Action::integer(IntegerOp::Add, TEST, TEST, SIDE),
        ];
        rest = function.add(site, top, Exit::Branch(Test(Condition::Ltu, TEST, SP), [trap, rest]));
    }
    let block = &mut function.blocks[before];
    block.site = site;
    block.push([Action::add(TEST, SIDE, margin)]);
    block.exit = Exit::Branch(Test(Condition::Lt, SP, TEST), [trap, rest]);
}

fn may_lower_sp(step: &Step) -> bool {
    let is_rise = |Instruction { op, rs1, imm, .. }| {
        op == Op::IntegerImmediate(IntegerOp::Add) && rs1 == SP && imm.cast_signed() >= 0
    };
    step.action.instruction().is_some_and(|it| it.rd == SP && !is_rise(it))
}
