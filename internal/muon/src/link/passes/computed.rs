//! Replaces each computed jump by a search among the labels to which it may lead.

use std::collections::BTreeMap;

use crate::instruction::Condition;
use crate::link::ir::{
    Action, Callee, Exit, Function, FunctionId, Label, Module, Pointer, Refusal, Site, TEST,
    Target, Test,
};
use crate::note::TrapCause;

pub fn lower(module: &mut Module) -> Result<(), Refusal> {
    for (id, function) in module.functions.iter_mut().enumerate() {
        if !function.labels.is_empty() {
            lower_function(id, function);
        }
    }
    Ok(())
}

fn lower_function(id: FunctionId, function: &mut Function) {
    let (labels, mut searches) = (std::mem::take(&mut function.labels), BTreeMap::new());
    function.change_blocks(|function, label| {
        let (exit, site) = (function.blocks[label].exit, function.blocks[label].site);
        let Exit::Computed(pointer @ Pointer(register, bias)) = exit else { return };
        let may_leave = site.rule.is_none_or(|rule| !rule.has_frame());
        let at = |offset: u32| Target::Code(id, offset.wrapping_sub(bias));
        let first = *searches.entry((pointer, may_leave)).or_insert_with(|| {
            let cases =
                Vec::from_iter(labels.iter().map(|&(offset, to)| (at(offset), Exit::Jump(to))));
            let (first, otherwise) = search(function, site, register, &cases);
            if may_leave {
                let (span, trap) = (function.span, function.blocks[otherwise].exit);
                let [inside, outside] = [trap, Exit::Tail(Callee::Pointer(pointer))]
                    .map(|exit| function.add(site, [], exit));
                let below = Test(Condition::Ltu, register, TEST);
                let branch = |ways| Exit::Branch(below, ways);
                let second = function.add(
                    site,
                    [Action::Address(TEST, at(span))],
                    branch([inside, outside]),
                );
                function.blocks[otherwise].push([Action::Address(TEST, at(1))]);
                function.blocks[otherwise].exit = branch([outside, second]);
            }
            first
        });
        function.blocks[label].exit = Exit::Jump(first);
    });
}

/// Adds blocks that take the exit whose address is in `register`. The cases are sorted by address.
/// It gives the first block, and the one that traps if no case matches.
pub fn search(
    function: &mut Function,
    site: Site,
    register: u8,
    cases: &[(Target, Exit)],
) -> (Label, Label) {
    let (first, trap) = (function.blocks.len(), Exit::Trap(TrapCause::BadPointer));
    // A search of n cases has 3n - 1 blocks.
    let otherwise = first + (3 * cases.len()).saturating_sub(1);
    add_search(function, site, register, cases, otherwise);
    (first, function.add(site, [], trap))
}

fn add_search(
    function: &mut Function,
    site: Site,
    register: u8,
    cases: &[(Target, Exit)],
    otherwise: Label,
) {
    let (lower, upper) = cases.split_at(cases.len() / 2);
    let Some(&(middle, exit)) = upper.first() else { return };
    let next = function.blocks.len() + 1;
    let mut branch = |condition, taken| {
        let exit = Exit::Branch(Test(condition, register, TEST), [taken, next]);
        function.add(site, [Action::Address(TEST, middle)], exit)
    };
    if lower.is_empty() {
        branch(Condition::Ne, otherwise);
        function.add(site, [], exit);
    } else {
        branch(Condition::Geu, next + 3 * lower.len() - 1);
        add_search(function, site, register, lower, otherwise);
        add_search(function, site, register, upper, otherwise);
    }
}
