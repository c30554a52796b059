//! Removes the jumps that other passes have left needless.

use crate::link::ir::{Block, Exit, Function, Label, Module, Refusal};

/// A ring of empty blocks has no end.
const MAX_HOPS: usize = 16;

pub fn shorten_jumps(module: &mut Module) -> Result<(), Refusal> {
    // Where lanes may disagree on a branch, its opposite is not the same.
    module.functions.iter_mut().filter(|function| !function.steers_lanes).for_each(shorten);
    Ok(())
}

fn shorten(function: &mut Function) {
    for label in 0..function.blocks.len() {
        let mut exit = function.blocks[label].exit;
        exit.labels_mut().iter_mut().for_each(|to| *to = destination(&function.blocks, *to));
        function.blocks[label].exit = exit;
    }
    function.drop_unreached();
    for (label, block) in function.blocks.iter_mut().enumerate() {
        if let Exit::Branch(test, [taken, other]) = block.exit
            && taken == label + 1
        {
            block.exit = Exit::Branch(test.opposite(), [other, taken]);
        }
    }
}

fn destination(blocks: &[Block], start: Label) -> Label {
    let hop = |&label: &Label| match blocks[label].exit {
        Exit::Jump(next) if blocks[label].steps.is_empty() => Some(next),
        _ => None,
    };
    std::iter::successors(Some(start), hop).take(MAX_HOPS).last().unwrap_or(start)
}
