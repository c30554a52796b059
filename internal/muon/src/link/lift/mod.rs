//! Turns the live sections of code into a [`Module`].

mod bounds;
mod items;

use std::collections::{BTreeMap, BTreeSet};

pub use self::bounds::Starts;
use self::bounds::{Reference, is_compiled, is_instruction};
use self::items::Item;
use super::Result;
use super::graph::Graph;
use super::input::{Inputs, Kind, SectionId};
use super::ir::{
    Action, Block, Callee, Exit, Function, FunctionId, Module, Origin, Pointer, RA, Role, Site,
    Target,
};
use super::rv32::BYTES;
use crate::instruction::Op;
use crate::note::TrapCause;

/// `users` are the sections that the program itself reaches, as against the start-up code.
pub fn module(
    inputs: &Inputs,
    graph: &Graph,
    users: &BTreeSet<SectionId>,
) -> Result<(Module, Starts)> {
    let kind = |section: SectionId| inputs.sections[section].kind;
    let code = graph.live().filter(|&section| kind(section) == Kind::Code);
    let code = code.map(|section| Ok((section, items::decode(inputs, section)?)));
    let code: BTreeMap<_, _> = code.collect::<Result<_>>()?;
    let references = bounds::references(inputs, &code, graph.live());
    let starts = Starts::find(inputs, &code, &references)?;

    let mut uses = vec![Uses::default(); starts.all().len()];
    let mut data_points_to_shared = false;
    for &Reference { from, to } in &references {
        data_points_to_shared |= kind(to.section) == Kind::Shared && kind(from) != Kind::Code;
        if is_instruction(inputs, to) {
            match starts.locate(to) {
                (function, 0) => {
                    uses[function].is_pointed_to |= users.contains(&from);
                    // In a function with no prologue, that may also be a label's address.
                    uses[function].bases.extend((from == to.section).then_some(0));
                }
                (function, offset) => {
                    uses[function].labels.insert(offset);
                    uses[function].bases.extend((kind(from) == Kind::Code).then_some(offset));
                }
            }
        }
    }

    let lift = |(id, uses): (FunctionId, Uses)| {
        let origin = starts.all()[id];
        let next = starts.all().get(id + 1).filter(|next| next.section == origin.section);
        let end = next.map_or(inputs.sections[origin.section].size, |next| next.offset);
        let items =
            &code[&origin.section][(origin.offset / BYTES) as usize..(end / BYTES) as usize];
        let runs_on = next.is_some() && !is_compiled(inputs, origin);
        let role = if users.contains(&origin.section) { Role::Callee } else { Role::StartUp };
        let lifter = Lifter { inputs, starts: &starts, id, origin, items, runs_on };
        Function { role, ..lifter.function(uses) }
    };
    let functions = uses.into_iter().enumerate().map(lift).collect();
    Ok((Module { functions, data_points_to_shared, ..Module::default() }, starts))
}

/// What takes the address of a function, or of places in it.
#[derive(Clone, Default)]
struct Uses {
    is_pointed_to: bool,
    labels: BTreeSet<u32>,
    /// Those whose address code has. It may add a difference that has left no relocation.
    bases: BTreeSet<u32>,
}

struct Lifter<'a> {
    inputs: &'a Inputs<'a>,
    starts: &'a Starts,
    id: FunctionId,
    origin: Origin,
    items: &'a [Item],
    /// Its last instruction leads on to the next function.
    runs_on: bool,
}

impl Lifter<'_> {
    fn function(&self, mut uses: Uses) -> Function {
        let (origin, span) = (self.origin, self.items.len() as u32 * BYTES);
        let items = || (0..span).step_by(BYTES as usize).zip(self.items.iter().copied());
        let is_computed = |item| matches!(item, Item::Indirect(0, to) if to != Pointer(RA, 0));
        if !self.items.iter().copied().any(is_computed) {
            uses.labels.clear();
        } else {
            uses.labels.extend(self.hidden_labels(&uses.bases));
        }
        // A table can lead to the first instruction too, but then as a label only if others are.
        if uses.is_pointed_to && !uses.labels.is_empty() {
            uses.labels.insert(0);
        }

        let mut leaders = BTreeSet::from_iter(uses.labels.iter().copied().chain([0, span]));
        for (offset, item) in items().filter(|&(_, item)| ends_block(item)) {
            leaders.insert(offset + BYTES);
            leaders.extend(item.jump().and_then(|(_, to)| self.own_offset(to)));
        }
        let leaders = Vec::from_iter(leaders);
        let label = |offset| leaders.partition_point(|&leader| leader < offset);
        let site = |offset| Site {
            origin: Origin { offset: origin.offset + offset, ..origin },
            rule: None,
        };
        let mut function = Function {
            name: self.inputs.owner(origin.section, origin.offset),
            origin,
            span,
            labels: uses.labels.iter().map(|&offset| (offset, label(offset))).collect(),
            is_pointed_to: uses.is_pointed_to,
            steers_lanes: self.items.iter().any(steers_lanes),
            ..Function::default()
        };

        let mut stubs = Vec::new();
        for (number, &[start, end]) in leaders.array_windows().enumerate() {
            let mut block =
                Block { steps: Vec::new(), exit: Exit::Jump(number + 1), site: site(end - BYTES) };
            for offset in (start..end).step_by(BYTES as usize) {
                let item = self.items[(offset / BYTES) as usize];
                block.steps.extend(self.actions(item).map(|action| action.at(site(offset))));
                let way = |to| self.own_offset(to).map(label).ok_or_else(|| self.leave(item, to));
                block.exit = match item {
                    Item::Branch(test, to) => {
                        let taken = way(to).unwrap_or_else(|exit| {
                            stubs.push(Block { steps: Vec::new(), exit, site: block.site });
                            leaders.len() + stubs.len() - 1
                        });
                        Exit::Branch(test, [taken, number + 1])
                    }
                    Item::Jump(0, to) | Item::FarJump(0, to) => {
                        way(to).map_or_else(|exit| exit, Exit::Jump)
                    }
                    Item::Indirect(0, Pointer(RA, 0)) => Exit::Return,
                    Item::Indirect(0, to) if uses.labels.is_empty() => {
                        Exit::Tail(Callee::Pointer(to))
                    }
                    Item::Indirect(0, to) => Exit::Computed(to),
                    Item::Trap => Exit::Trap(TrapCause::Program),
                    _ => continue,
                };
            }
            function.blocks.push(block);
        }
        // The compiler lets a function end in the middle of nowhere if it cannot get there.
        let end = match self.runs_on {
            true => Exit::Tail(Callee::Function(self.id + 1)),
            false => Exit::Trap(TrapCause::Program),
        };
        function.add(site(span.saturating_sub(BYTES)), [], end);
        function.blocks.extend(stubs);
        function.drop_unreached();
        function
    }

    /// A difference of labels is a plain number in the function's own tables. So whatever is one of
    /// those numbers away from one of the `bases` may be one too. A jump to any other place traps.
    fn hidden_labels(&self, bases: &BTreeSet<u32>) -> BTreeSet<u32> {
        if bases.is_empty() {
            return BTreeSet::new();
        }
        let tables = self.items.iter().filter_map(|item| Some(item.referent()?.section));
        let tables = BTreeSet::from_iter(tables).into_iter().map(|it| &self.inputs.sections[it]);
        let span = self.items.len() as u32 * BYTES;
        let mut differences = BTreeSet::new();
        for bytes in tables.filter(|it| it.kind == Kind::Data).map(|it| it.data) {
            let words = bytes.as_chunks().0.iter().map(|&it| i32::from_le_bytes(it));
            let halves = bytes.as_chunks().0.iter().map(|&it| i16::from_le_bytes(it).into());
            let fits =
                |it: &i32| it.unsigned_abs() < span && it.unsigned_abs().is_multiple_of(BYTES);
            differences.extend(words.chain(halves).filter(fits));
        }
        let away = |label: u32| differences.iter().map(move |&it| label.wrapping_add_signed(it));
        bases.iter().copied().flat_map(away).filter(|offset| (1..span).contains(offset)).collect()
    }

    fn own_offset(&self, place: Origin) -> Option<u32> {
        let (function, offset) = self.starts.locate(place);
        (function == self.id && is_instruction(self.inputs, place)).then_some(offset)
    }

    /// For a jump to a place outside the function.
    fn leave(&self, item: Item, to: Origin) -> Exit {
        let end = self.origin.offset + self.items.len() as u32 * BYTES;
        let is_to_own_end = to == Origin { offset: end, ..self.origin }
            && !self.runs_on
            && !matches!(item, Item::FarJump(..));
        match self.callee(to) {
            Callee::Function(id) if !is_to_own_end => Exit::Tail(Callee::Function(id)),
            _ => Exit::Trap(TrapCause::Program),
        }
    }

    fn callee(&self, place: Origin) -> Callee {
        match self.starts.locate(place) {
            (function, 0) => Callee::Function(function),
            _ => Callee::Pointer(Pointer(0, 0)),
        }
    }

    fn actions(&self, item: Item) -> impl Iterator<Item = Action> {
        let target = |place: Origin| match self.inputs.sections[place.section].kind {
            Kind::Code => {
                let (function, offset) = self.starts.locate(place);
                Target::Code(function, offset)
            }
            Kind::Shared => Target::Shared(place.section, place.offset),
            _ => Target::Data(place.section, place.offset),
        };
        let only = |action| [Some(action), None, None];
        let actions = match item {
            Item::Action(action) => only(action),
            Item::Choice(steps) => steps.map(|step| Some(Action::Plain(step))),
            Item::Address(register, place) => only(Action::Address(register, target(place))),
            Item::Offset(instruction, place) => only(Action::Offset(instruction, target(place))),
            Item::Jump(link @ 1.., to) | Item::FarJump(link @ 1.., to) => {
                only(Action::Call(link, self.callee(to)))
            }
            Item::Indirect(link @ 1.., to) => only(Action::Call(link, Callee::Pointer(to))),
            _ => [None; 3],
        };
        actions.into_iter().flatten()
    }
}

fn ends_block(item: Item) -> bool {
    use Item::*;
    matches!(item, Branch(..) | Jump(0, _) | FarJump(0, _) | Indirect(0, _) | Trap)
}

fn steers_lanes(item: &Item) -> bool {
    let Item::Action(Action::Plain(instruction)) = item else { return false };
    matches!(instruction.op, Op::SetMask | Op::Split { .. } | Op::Join | Op::Predicate { .. })
}
