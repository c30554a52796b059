//! Which functions call which.

use fixedbitset::FixedBitSet;

use super::{Action, Callee, Exit, Function, FunctionId, Module, Role, flow};

impl Function {
    /// Those of its calls and of its tail calls.
    pub fn callees(&self) -> impl Iterator<Item = Callee> {
        let calls = self.steps().filter_map(|step| match step.action {
            Action::Call(_, callee) => Some(callee),
            _ => None,
        });
        calls.chain(self.blocks.iter().filter_map(|block| match block.exit {
            Exit::Tail(callee) => Some(callee),
            _ => None,
        }))
    }
}

impl Module {
    pub fn pointed_to(&self) -> Vec<FunctionId> {
        Vec::from_iter((0..self.functions.len()).filter(|&id| self.functions[id].is_pointed_to))
    }

    /// For each function, those that it may call. The start-up code's pointers lead to roots, which
    /// do not count.
    pub fn call_graph(&self) -> Vec<Vec<FunctionId>> {
        let pointed_to = self.pointed_to();
        let callees = |function: &Function| {
            let (mut all, mut follows_pointer) = (Vec::new(), false);
            for callee in function.callees() {
                match callee {
                    Callee::Function(id) => all.push(id),
                    Callee::Pointer(_) => follows_pointer = function.role != Role::StartUp,
                }
            }
            all.extend(pointed_to.iter().filter(|_| follows_pointer));
            all.sort_unstable();
            all.dedup();
            all
        };
        self.functions.iter().map(callees).collect()
    }

    /// The functions that may run on several lanes.
    pub fn on_lanes(&self) -> FixedBitSet {
        let (calls, count) = (self.call_graph(), self.functions.len());
        let roots = (0..count).filter(|&id| matches!(self.functions[id].role, Role::Root(2..)));
        flow::reach(count, roots, |id| calls[id].clone())
    }
}
