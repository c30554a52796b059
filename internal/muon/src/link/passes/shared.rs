//! Lets plain loads and stores reach shared memory, which has instructions of its own.
//!
//! The address of a shared variable has its top bit set, unlike any in device memory. Most accesses
//! are placed by following where their address comes from. The others test that bit as they run.

use std::collections::BTreeSet;

use crate::instruction::{Condition, Instruction, IntegerOp, Op, Space, Width};
use crate::launch::SHARED_WINDOW;
use crate::link::ir::flow::{self, Knowledge};
use crate::link::ir::{
    Action, Callee, Exit, Function, FunctionId, GROUP, GROUP_SHARED, Label, Module, REGISTERS,
    Refusal, Role, Step, TEST, Target, Test,
};

/// What may hold an argument or a result. For a static function, clang also uses the temporaries.
const PASSED: [usize; 13] = [7, 10, 11, 12, 13, 14, 15, 16, 17, 28, 29, 30, 31];

/// What a value has to do with shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// Nothing, so as an address it is in device memory.
    Plain,
    /// It is a shared variable's address, plus something plain.
    Shared,
    Either,
}

use Source::*;

#[derive(Clone)]
struct Sources(Vec<Source>);

impl Knowledge for Sources {
    fn merge(&mut self, other: &Self) -> bool {
        flow::merge_each(&mut self.0, &other.0, Either)
    }
}

/// What passes between functions.
struct Analysis {
    /// For each function that is known to be called.
    arguments: Vec<Option<Sources>>,
    /// For each that is known to return.
    results: Vec<Option<Sources>>,
    pointed_to: Vec<FunctionId>,
    /// A shared address may be in memory that the analysis does not follow.
    has_escaped: bool,
    has_changed: bool,
}

pub fn place_accesses(module: &mut Module) -> Result<(), Refusal> {
    let names_shared = |step: &Step| {
        matches!(step.action, Action::Address(_, Target::SharedMemory | Target::Shared(..)))
    };
    let is_relative = module.data_points_to_shared;
    if !is_relative && !module.functions.iter().flat_map(Function::steps).any(names_shared) {
        return Ok(());
    }
    let count = module.functions.len();
    let mut analysis = Analysis {
        arguments: vec![None; count],
        results: vec![None; count],
        pointed_to: module.pointed_to(),
        has_escaped: is_relative,
        has_changed: true,
    };
    let plain = Sources(vec![Plain; PASSED.len()]);
    for (id, function) in module.functions.iter().enumerate() {
        let is_entered = matches!(function.role, Role::Root(_)) || function.is_pointed_to;
        analysis.arguments[id] = is_entered.then(|| plain.clone());
    }
    let mut bases = vec![Vec::new(); count];
    let order = flow::components(&module.call_graph()).concat();
    while std::mem::take(&mut analysis.has_changed) {
        // Arguments flow down the calls, and results flow up.
        for &id in order.iter().chain(order.iter().rev()) {
            bases[id] = analysis.visit(id, &module.functions[id]);
        }
    }

    let on_lanes = module.on_lanes();
    for (id, (function, bases)) in module.functions.iter_mut().zip(bases).enumerate() {
        let unplaced = bases.iter().find(|&&(.., source)| source == Either);
        if let Some(&(label, index, _)) = unplaced.filter(|_| function.steers_lanes && on_lanes[id])
        {
            let problem = "this may access either shared or device memory, in a function that \
                           changes the lane mask itself";
            return Err(Refusal(function.blocks[label].steps[index].site.origin, problem.into()));
        }
        rewrite(function, &bases, is_relative);
    }
    Ok(())
}

/// A step that may access shared memory.
type Access = (Label, usize, Source);

impl Analysis {
    fn visit(&mut self, id: FunctionId, function: &Function) -> Vec<Access> {
        let Some(arguments) = &self.arguments[id] else { return Vec::new() };
        let mut entry = Sources(vec![Plain; REGISTERS + function.frame.slots]);
        receive(&mut entry, arguments);
        // A slot that is only written is an argument of a call.
        let is_load = |step: &&Step| step.action.written().next().is_some();
        let loaded = BTreeSet::from_iter(function.steps().filter(is_load).filter_map(|it| it.slot));

        let mut accesses = vec![Vec::new(); function.blocks.len()];
        flow::solve(function, entry, |label, state| {
            let block = &function.blocks[label];
            accesses[label].clear();
            for (index, step) in block.steps.iter().enumerate() {
                let source = base(step.action, state).filter(|&source| source != Plain);
                accesses[label].extend(source.map(|source| (label, index, source)));
                self.run(step, state, step.slot.is_some_and(|slot| loaded.contains(&slot)));
            }
            if let Exit::Tail(callee) = block.exit {
                self.call(callee, state);
            }
            if matches!(block.exit, Exit::Tail(_) | Exit::Return) {
                self.has_changed |= pass_on(&mut self.results[id], state);
            }
        });
        accesses.concat()
    }

    fn run(&mut self, step: &Step, state: &mut Sources, is_followed: bool) {
        let get = |register: u8| state.0[usize::from(register)];
        let result = match step.action {
            Action::Call(_, callee) => return self.call(callee, state),
            Action::Address(_, Target::SharedMemory | Target::Shared(..)) => Shared,
            Action::Address(..) => Plain,
            Action::Plain(it) | Action::Offset(it, _) => match (it.op, get(it.rs1), get(it.rs2)) {
                // Only the runtime has these, and it keeps no pointer there.
                (Op::Load(Space::Shared, ..) | Op::Store(Space::Shared, _), ..) => Plain,
                (Op::Load(..), ..) if it.rs1 == GROUP => Plain,
                (Op::Load(_, width, _), ..) => match step.slot.map(|slot| state.0[slot]) {
                    Some(Shared) if width != Width::Word => Either,
                    Some(source) => source,
                    None if self.has_escaped => Either,
                    None => Plain,
                },
                (Op::Store(_, width), _, value) => {
                    match step.slot.filter(|_| is_followed).map(|slot| &mut state.0[slot]) {
                        Some(slot) if width == Width::Word => *slot = value,
                        Some(slot) if (*slot, value) != (Plain, Plain) => *slot = Either,
                        None if value != Plain && !self.has_escaped => {
                            (self.has_escaped, self.has_changed) = (true, true);
                        }
                        _ => {}
                    }
                    Plain
                }
                _ => compute(it, it.sources().map(get)),
            },
        };
        step.action.written().for_each(|register| state.0[usize::from(register)] = result);
    }

    fn call(&mut self, callee: Callee, state: &mut Sources) {
        let callees = match &callee {
            Callee::Function(id) => std::slice::from_ref(id),
            Callee::Pointer(_) => &self.pointed_to,
        };
        let mut results: Option<Sources> = None;
        for &id in callees {
            self.has_changed |= pass_on(&mut self.arguments[id], state);
            if let Some(known) = &self.results[id] {
                results.get_or_insert_with(|| known.clone()).merge(known);
            }
        }
        Action::Call(0, callee).written().for_each(|it| state.0[usize::from(it)] = Plain);
        results.iter().for_each(|results| receive(state, results));
    }
}

fn receive(state: &mut Sources, passed: &Sources) {
    PASSED.iter().zip(&passed.0).for_each(|(&register, &source)| state.0[register] = source);
}

/// Adds what the registers of a call hold to what is `known` of them, and says whether that is a change.
fn pass_on(known: &mut Option<Sources>, state: &Sources) -> bool {
    let given = Sources(PASSED.map(|register| state.0[register]).into());
    match known {
        Some(known) => known.merge(&given),
        None => known.replace(given).is_none(),
    }
}

fn compute(Instruction { op, imm, .. }: Instruction, sources: [Source; 3]) -> Source {
    use IntegerOp::*;
    match (op, sources) {
        (_, [Plain, Plain, Plain]) => Plain,
        (Op::Integer(Slt | Sltu) | Op::IntegerImmediate(Slt | Sltu), _) => Plain,
        (Op::Integer(Sub), [Shared, Shared, _]) => Plain,
        (Op::Integer(Add | Sub | Or) | Op::IntegerImmediate(Add | Or), [Shared, Plain, _]) => {
            Shared
        }
        (Op::Integer(Add | Or), [Plain, Shared, _]) => Shared,
        // This aligns an address, or else takes its low bits.
        (Op::IntegerImmediate(And), [source, ..]) => {
            if imm.cast_signed() < 0 {
                source
            } else {
                Plain
            }
        }
        _ => Either,
    }
}

/// Of the address of a plain load or store.
fn base(action: Action, state: &Sources) -> Option<Source> {
    let Instruction { op, rs1, .. } = action.instruction()?;
    matches!(op, Op::Load(Space::Global, ..) | Op::Store(Space::Global, _)).then(|| match action {
        Action::Offset(_, Target::Shared(..)) => Shared,
        Action::Offset(..) => Plain,
        _ => state.0[usize::from(rs1)],
    })
}

/// An address normally includes the start of the workgroup's memory. One in a variable's initial
/// value cannot, so then all are `relative` to that start, and each access adds it.
fn rewrite(function: &mut Function, accesses: &[Access], is_relative: bool) {
    function.change_blocks(|function, label| {
        let first = accesses.partition_point(|&(block, ..)| block < label);
        let mut accesses = accesses[first..].iter().take_while(|it| it.0 == label).peekable();
        let (steps, mut current) = (std::mem::take(&mut function.blocks[label].steps), label);
        for (index, step @ Step { action, site, .. }) in steps.into_iter().enumerate() {
            let source = accesses.next_if(|it| it.1 == index).map(|it| it.2);
            let actions = match (action, source) {
                (Action::Address(register, Target::SharedMemory), _) => {
                    vec![memory_start(register, is_relative)]
                }
                (Action::Address(register, target @ Target::Shared(..)), _) => {
                    let add = Action::add(register, register, 0).instruction();
                    let add = add.map(|add| Action::Offset(add, target));
                    [memory_start(register, is_relative)].into_iter().chain(add).collect()
                }
                (_, Some(Shared)) => in_shared(action, is_relative),
                (Action::Plain(Instruction { rs1, imm, .. }), Some(Either)) => {
                    let end = function.blocks[current].steps.len();
                    let next = function.blocks.len();
                    let join = Exit::Jump(next + 2);
                    let ways = [in_shared(action, is_relative), vec![action]]
                        .map(|actions| function.add(site, actions, join));
                    let rest = function.split(current, end);
                    let block = &mut function.blocks[current];
                    block.site = site;
                    block.push([Action::add(TEST, rs1, imm)]);
                    block.exit = Exit::Branch(Test(Condition::Lt, TEST, 0), ways);
                    current = rest;
                    continue;
                }
                _ => {
                    function.blocks[current].steps.push(step);
                    continue;
                }
            };
            function.blocks[current].steps.extend(actions.into_iter().map(|it| it.at(site)));
        }
    });
}

fn memory_start(register: u8, is_relative: bool) -> Action {
    match is_relative {
        true => Action::add(register, 0, SHARED_WINDOW),
        false => Action::load(register, GROUP, GROUP_SHARED),
    }
}

fn in_shared(mut access: Action, is_relative: bool) -> Vec<Action> {
    let (Action::Plain(instruction) | Action::Offset(instruction, _)) = &mut access else {
        return vec![access];
    };
    instruction.op = match instruction.op {
        Op::Load(_, width, extension) => Op::Load(Space::Shared, width, extension),
        Op::Store(_, width) => Op::Store(Space::Shared, width),
        other => other,
    };
    if is_relative {
        // Both have the top bit, so their sum lacks it.
        let base = std::mem::replace(&mut instruction.rs1, TEST);
        vec![memory_start(TEST, false), Action::integer(IntegerOp::Add, TEST, TEST, base), access]
    } else {
        instruction.imm = instruction.imm.wrapping_sub(SHARED_WINDOW);
        vec![access]
    }
}
