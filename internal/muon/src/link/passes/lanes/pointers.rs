//! Calls through a pointer that differs between lanes, of which `jalr` would follow only one.

use std::collections::BTreeSet;

use crate::link::ir::{
    Action, Callee, Exit, Function, Label, Module, Origin, Pointer, Site, Target,
};
use crate::link::passes::computed::search;
use crate::unwind::Rule;

/// `t1`, which a call may change and which holds no argument.
const POINTER: u8 = 6;

/// Sends those calls to the dispatcher.
pub fn redirect(function: &mut Function, calls: &BTreeSet<(Label, usize)>, dispatcher: Callee) {
    for &(label, index) in calls.iter().rev() {
        let block = &mut function.blocks[label];
        let site = block.steps.get(index).map_or(block.site, |step| step.site);
        let callee =
            match (block.steps.get_mut(index).map(|step| &mut step.action), &mut block.exit) {
                (Some(Action::Call(_, callee)), _) | (None, Exit::Tail(callee)) => callee,
                _ => continue,
            };
        if let Callee::Pointer(Pointer(register, offset)) = std::mem::replace(callee, dispatcher) {
            block.steps.insert(index, Action::add(POINTER, register, offset).at(site));
        }
    }
}

/// A function that looks for the pointer among all whose address is taken, and calls that directly.
pub fn dispatcher(module: &Module) -> Function {
    let case = |id| (Target::Code(id, 0), Exit::Tail(Callee::Function(id)));
    let cases = Vec::from_iter(module.pointed_to().into_iter().map(case));
    let origin = Origin::NOWHERE;
    let mut function = Function { name: "muon_call_pointer".into(), origin, ..Function::default() };
    search(&mut function, Site { origin, rule: Some(Rule::AT_ENTRY) }, POINTER, &cases);
    function
}
