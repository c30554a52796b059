//! Makes a warp's one program counter do what each of its lanes would do alone.
//!
//! The blocks of a function are [numbered](order), and the warp always runs the lowest one for which
//! a lane waits. A lane that has to wait notes its block in `PLACE`, and is turned off. In front of
//! each block for which lanes [may wait](waiting), a *gather* turns on those that do. That needs no
//! divergence stack, so it has no limit on depth, and any shape of flow will do. Branches on values
//! that are [the same in all lanes](varying) stay as they are.

mod order;
mod pointers;
mod steer;
mod varying;
mod waiting;

use fixedbitset::FixedBitSet;

use self::order::Meeting;
use self::varying::Disagreements;
use self::waiting::Waiting;
use crate::instruction::Op;
use crate::link::ir::{
    Action, Callee, Exit, Function, Label, MASK, Module, RA, Refusal, Role, SIDE, flow,
};
use crate::unwind::Saved;

/// The sets of blocks take the square of this in bits.
const MAX_BLOCKS: usize = 1 << 15;
/// After so many tries at finding the uniform branches, none counts as one.
const MAX_ROUNDS: usize = 8;

/// What the conversion of one function must know of the others.
struct Surroundings {
    /// The functions that may lead to a barrier.
    have_barriers: FixedBitSet,
    /// Those that cannot return without one.
    need_barriers: FixedBitSet,
    pointers_lead_to_barriers: bool,
    /// Its caller may have turned lanes off, and keeps its own `MASK`.
    is_called: bool,
    /// The function that will call a different pointer for each lane.
    dispatcher: Callee,
}

pub fn convert(module: &mut Module) -> Result<(), Refusal> {
    let (on_lanes, count) = (module.on_lanes(), module.functions.len());
    if on_lanes.is_clear() {
        return Ok(());
    }
    let callers = flow::reverse(&module.call_graph());
    let with_barriers =
        (0..count).filter(|&id| module.functions[id].steps().any(|step| is_barrier(step.action)));
    let have_barriers = flow::reach(count, with_barriers, |id| callers[id].clone());
    let mut around = Surroundings {
        pointers_lead_to_barriers: module.pointed_to().iter().any(|&id| have_barriers[id]),
        need_barriers: always_reach_barriers(module),
        have_barriers,
        is_called: true,
        dispatcher: Callee::Function(count),
    };
    for id in on_lanes.ones() {
        around.is_called = !callers[id].is_empty();
        if !module.functions[id].steers_lanes {
            convert_function(&mut module.functions[id], &around)?;
        }
    }

    if module.functions.iter().flat_map(Function::callees).any(|it| it == around.dispatcher) {
        let mut dispatcher = pointers::dispatcher(module);
        around.is_called = true;
        convert_function(&mut dispatcher, &around)?;
        module.functions.push(dispatcher);
    }
    Ok(())
}

fn is_barrier(action: Action) -> bool {
    action.instruction().is_some_and(|it| it.op == Op::Barrier)
}

fn always_reach_barriers(module: &Module) -> FixedBitSet {
    let mut found = FixedBitSet::with_capacity(module.functions.len());
    for id in flow::components(&module.call_graph()).concat().into_iter().rev() {
        let function = &module.functions[id];
        let leads_there = |callee| matches!(callee, Callee::Function(id) if found[id]);
        let waits = |label: Label| {
            let block = &function.blocks[label];
            matches!(block.exit, Exit::Tail(callee) if leads_there(callee))
                || block.steps.iter().any(|step| match step.action {
                    Action::Call(_, callee) => leads_there(callee),
                    other => is_barrier(other),
                })
        };
        let onward = |label| function.successors(label).filter(|_| !waits(label)).collect();
        let leaves =
            |label: Label| matches!(function.blocks[label].exit, Exit::Return | Exit::Tail(_));
        let reached = flow::reach(function.blocks.len(), [0], onward);
        let always = reached.ones().any(waits) && reached.ones().all(|it| waits(it) || !leaves(it));
        found.set(id, always);
    }
    found
}

fn convert_function(function: &mut Function, around: &Surroundings) -> Result<(), Refusal> {
    let is_uniform_at_entry = matches!(function.role, Role::Root(_)) && !around.is_called;
    let together = Waiting::nowhere(function);
    let first = Disagreements::find(function, is_uniform_at_entry, &together);
    if !first.branches.ones().any(|label| steer::parts_lanes(function, label)) {
        pointers::redirect(function, &first.calls, around.dispatcher);
        let layout = Vec::from_iter(0..function.blocks.len());
        steer::emit(function, &layout, &together, &first.branches, around.is_called);
        return Ok(());
    }

    let has_tails = add_entry_and_exit(function)?;
    let (layout, meetings) = order::number(function, |action| match action {
        Action::Call(_, Callee::Function(id)) if around.need_barriers[id] => {
            Some(Meeting::CallToBarrier)
        }
        Action::Call(_, Callee::Function(id)) => around.have_barriers[id].then_some(Meeting::Call),
        Action::Call(..) => around.pointers_lead_to_barriers.then_some(Meeting::Call),
        _ => is_barrier(action).then_some(Meeting::Barrier),
    });
    if function.blocks.len() > MAX_BLOCKS {
        let problem = format!("it has over {MAX_BLOCKS} blocks; split it into smaller functions");
        return Err(Refusal(function.origin, problem));
    }
    let mut waiting = Waiting::nowhere(function);
    let mut found = Disagreements::find(function, is_uniform_at_entry, &waiting);
    for round in 1.. {
        if round == MAX_ROUNDS {
            found.branches.insert_range(..);
        }
        waiting.extend(function, &found.branches, &meetings);
        let next = Disagreements::find(function, is_uniform_at_entry, &waiting);
        let is_settled = next.branches.is_subset(&found.branches);
        found.branches.union_with(&next.branches);
        found.calls = next.calls;
        if is_settled {
            break;
        }
    }
    pointers::redirect(function, &found.calls, around.dispatcher);
    keep_registers(function, around.is_called, has_tails);
    steer::emit(function, &layout, &waiting, &found.branches, around.is_called);
    Ok(())
}

/// Gives it an entry to which nothing jumps, and one last block that returns for all lanes. So a
/// tail call becomes a plain one, and the result says whether there was any.
fn add_entry_and_exit(function: &mut Function) -> Result<bool, Refusal> {
    let (exit, mut has_tails) = (function.blocks.len(), false);
    let mut last_site = function.blocks[0].first_site();
    for block in &mut function.blocks {
        if let Exit::Tail(callee) = block.exit {
            if block.site.rule.is_some_and(|rule| rule.has_frame()) {
                let problem = "it jumps to another function with its own frame in place";
                return Err(Refusal(block.site.origin, problem.to_owned()));
            }
            block.push([Action::Call(RA, callee)]);
            has_tails = true;
        }
        if matches!(block.exit, Exit::Tail(_) | Exit::Return) {
            (block.exit, last_site) = (Exit::Jump(exit), block.site);
        }
    }
    function.add(last_site, [], Exit::Return);
    let entry = function.add(function.blocks[0].first_site(), [], Exit::Jump(0));
    function.arrange(&Vec::<Label>::from_iter([entry].into_iter().chain(0..entry)));
    Ok(has_tails)
}

/// Sets `MASK`. The caller's, and a return address that a tail call would lose, wait on the side
/// stack, since a larger frame would move the arguments that are on the stack.
fn keep_registers(function: &mut Function, is_called: bool, has_tails: bool) {
    let kept = [(MASK, is_called), (RA, has_tails)].into_iter().filter(|&(_, is_kept)| is_kept);
    let kept = Vec::from_iter(kept.map(|(register, _)| register).zip((0..).step_by(4)));
    let bytes = 4 * kept.len() as u32;
    let moves = |by: u32| (by != 0).then(|| Action::add(SIDE, SIDE, by));

    let entry = &mut function.blocks[0];
    entry.push(kept.iter().map(|&(register, offset)| Action::store(register, SIDE, offset)));
    entry.push(moves(bytes).into_iter().chain([Action::read_mask(MASK)]));
    for block in &mut function.blocks {
        if block.exit == Exit::Return {
            block.push(moves(bytes.wrapping_neg()));
            block.push(kept.iter().map(|&(register, offset)| Action::load(register, SIDE, offset)));
        }
        let sites = block.steps.iter_mut().map(|step| &mut step.site).chain([&mut block.site]);
        for rule in sites.filter_map(|site| site.rule.as_mut()) {
            rule.side_bytes = bytes;
            rule.return_address = if has_tails { Saved::Side } else { rule.return_address };
        }
    }
}
