//! Branches and loops that the module's bytecode runs, around kernels.
//!
//! Tensors leave a branch or a round as buffer views. IREE loses track of the size and the offset of
//! a tensor that does so itself. They are views of copies, since IREE may change the originals.

use anyhow::{Result, ensure};

use super::builder::{Builder, Name, indented, list};
use super::host::MAX_SIZE;
use super::scalar::{Scalar, Size};
use super::tensor::{Contents, Tensor, with_sizes};
use crate::graph::Element;

const VIEW: &str = "!hal.buffer_view";
const TOKEN: &str = "tensor<1xi32>";
/// A body is written several times for each loop around it. This allows five loops in each other.
const MAX_DEPTH: usize = 10;

/// What goes from one round of a loop to the next.
#[derive(Clone)]
pub struct Carried<'b> {
    /// Whether there is another round.
    pub goes_on: Scalar<'b>,
    pub sizes: Vec<Size<'b>>,
    pub tensors: Vec<Tensor<'b>>,
}

/// What is the same about a tensor, wherever it comes from.
#[derive(Clone, PartialEq)]
struct Outline<'b> {
    element: Element,
    declared: Option<Element>,
    sizes: Vec<Option<Size<'b>>>,
}

impl<'b> Outline<'b> {
    fn of(tensor: &Tensor<'b>) -> Self {
        Self {
            element: tensor.element,
            declared: tensor.declared,
            sizes: tensor.shape.iter().copied().map(Some).collect(),
        }
    }

    /// Those that also cover these tensors.
    fn widen(outlines: &[Self], tensors: &[Tensor<'b>]) -> Result<Vec<Self>> {
        let (expected, found) = (outlines.len(), tensors.len());
        ensure!(
            expected == found,
            "a graph in it gives {found} values where {expected} are needed"
        );
        let widen = |(Self { element, declared, sizes }, tensor): (&Self, &Tensor<'b>)| {
            ensure!(
                (*element, sizes.len()) == (tensor.element, tensor.rank()),
                "a value whose type or rank depends on data is not supported"
            );
            let sizes =
                sizes.iter().zip(tensor.shape).map(|(own, &it)| own.filter(|&own| own == it));
            Ok(Self { element: *element, declared: *declared, sizes: sizes.collect() })
        };
        outlines.iter().zip(tensors).map(widen).collect()
    }
}

impl Tensor<'_> {
    fn export(&self) -> usize {
        self.builder.define(format!(
            "hal.tensor.export {self} : {} -> {VIEW}",
            with_sizes(self.shape, self.element)
        ))
    }
}

impl<'b> Builder<'b> {
    /// A view that `is_private` is not used again, and so may be changed in place.
    fn import(&'b self, view: usize, outline: &Outline<'b>, is_private: bool) -> Tensor<'b> {
        let ask = |axis| {
            let operation = format!("hal.buffer_view.dim<%{view} : {VIEW}>[{axis}] : index");
            self.on_host(self.scalar(Element::INDEX, operation), Some((0, MAX_SIZE)))
        };
        let shape =
            outline.sizes.iter().enumerate().map(|(axis, size)| size.unwrap_or_else(|| ask(axis)));
        let (shape, consume) = (Vec::from_iter(shape), if is_private { "consume " } else { "" });
        let kind = with_sizes(&shape, outline.element);
        let value = self.define(format!("hal.tensor.import {consume}%{view} : {VIEW} -> {kind}"));
        Tensor {
            declared: outline.declared,
            ..self.tensor(outline.element, &shape, Contents::Value(value))
        }
    }

    /// A tensor that leaves each branch and round, only so that IREE 3.13 orders the work within them.
    /// It skips those that pass no tensor on, and their kernels then do not wait for their operands.
    fn token(&'b self) -> usize {
        self.define(format!("flow.tensor.alloca : {TOKEN}"))
    }

    /// Writes a branch or a loop whose last result is a [token](Self::token), and gives the others.
    fn define_with_token(&'b self, kinds: &[&str], operation: String) -> Vec<usize> {
        // IREE would take a size that starts at zero to need no memory, however it grows.
        let mut values = self.hide(&self.define_all(kinds.len(), operation), kinds);
        values.pop();
        values
    }

    /// Uses values, and gives them again as ones that IREE knows nothing of. It drops what a loop
    /// carries unused or unchanged, and then fails if the operands and the results differ.
    fn hide(&'b self, values: &[usize], kinds: &[&str]) -> Vec<usize> {
        let hide =
            |(value, kind)| self.define(format!("util.optimization_barrier %{value} : {kind}"));
        values.iter().zip(kinds).map(hide).collect()
    }

    /// `side` is called with true for what to do if the condition holds, and with false.
    pub fn branch(
        &'b self,
        condition: Scalar<'b>,
        side: impl Fn(bool) -> Result<Vec<Tensor<'b>>>,
    ) -> Result<Vec<Tensor<'b>>> {
        if let Some(known) = condition.known() {
            return side(known != 0);
        }
        let write = |holds| {
            let (text, tensors) = self.nested(false, || {
                let tensors = side(holds)?;
                ensure!(!tensors.is_empty(), "it has no outputs");
                let views = Vec::from_iter(tensors.iter().map(|it| it.private().export()));
                let kinds = list(views.iter().map(|_| VIEW));
                let (views, token) = (list(views.iter().map(Name)), self.token());
                if holds {
                    // IREE would merge two ends that are alike, and mix up the registers that they pass.
                    self.size(0).opaque(self.depth());
                }
                self.write(format!("scf.yield {views}, %{token} : {kinds}, {TOKEN}"));
                Ok(tensors)
            });
            tensors.map(|tensors| (text, tensors))
        };
        let [(then, these), (otherwise, those)] = [write(true)?, write(false)?];
        let outlines = Outline::widen(&Vec::from_iter(these.iter().map(Outline::of)), &those)?;
        let kinds = Vec::from_iter(outlines.iter().map(|_| VIEW).chain([TOKEN]));
        let text =
            format!("scf.if {condition} -> ({}) {{\n{then}}} else {{\n{otherwise}}}", list(&kinds));
        let views = self.define_with_token(&kinds, text).into_iter();
        Ok(views.zip(&outlines).map(|(view, outline)| self.import(view, outline, false)).collect())
    }

    /// Shapes may change from round to round, so `round` is written until they are general enough.
    /// The tensors after the first `shared` belong to the loop alone.
    pub fn iterate(
        &'b self,
        start: &Carried<'b>,
        shared: usize,
        round: impl Fn(Carried<'b>) -> Result<Carried<'b>>,
    ) -> Result<Carried<'b>> {
        ensure!(self.depth() <= MAX_DEPTH, "nesting loops and branches so deeply is not supported");
        let mut outlines = Vec::from_iter(start.tensors.iter().map(Outline::of));
        let (scalars, count) = (1 + start.sizes.len(), 1 + start.sizes.len() + outlines.len());
        let enter = |values: &[usize], outlines: &[Outline<'b>], shared| {
            let size = |&value| self.on_host(self.value(Element::I64, value), None);
            let views = values[scalars..].iter().zip(outlines).enumerate();
            Carried {
                goes_on: self.truth(true),
                sizes: values[1..scalars].iter().map(size).collect(),
                tensors: views
                    .map(|(index, (&view, it))| self.import(view, it, index >= shared))
                    .collect(),
            }
        };
        let leave = |carried: &Carried<'b>| {
            let scalars = [&carried.goes_on].into_iter().chain(&carried.sizes);
            let scalars = scalars.map(|it| it.cast(Element::I64).written());
            let (common, own) = carried.tensors.split_at(shared.min(carried.tensors.len()));
            Vec::from_iter(
                scalars
                    .chain(common.iter().map(|it| it.private().export()))
                    .chain(own.iter().map(Tensor::export))
                    .chain([self.token()]),
            )
        };
        let kinds = (0..count).map(|it| if it < scalars { "i64" } else { VIEW });
        let kinds = Vec::from_iter(kinds.chain([TOKEN]));
        let fresh = || Vec::from_iter((0..=count).map(|_| self.fresh()));
        let (inner, body, next) = loop {
            let inner = fresh();
            let (body, outcome) = self.nested(false, || {
                let next = round(enter(&self.hide(&inner, &kinds), &outlines, shared))?;
                anyhow::Ok((
                    self.hide(&leave(&next), &kinds),
                    Outline::widen(&outlines, &next.tensors)?,
                ))
            });
            let loose = |it: &Outline<'b>| Outline { sizes: vec![None; it.sizes.len()], ..*it };
            let loose = Vec::from_iter(outlines.iter().map(loose));
            match outcome {
                Ok((next, wider)) if wider == outlines => break (inner, body, next),
                Ok((_, wider)) => outlines = wider,
                Err(error) if loose == outlines => return Err(error),
                // A branch that only later rounds take may not suit the first round's shapes.
                Err(_) => outlines = loose,
            }
        };

        let (tested, all) = (fresh(), list(&kinds));
        let firsts =
            list(tested.iter().zip(leave(start)).map(|(own, first)| format!("%{own} = %{first}")));
        let (test, ()) = self.nested(true, || {
            // If IREE knows that there is a first round, it turns the loop over and may lose a view.
            let flag = self
                .scalar(Element::I64, format!("util.optimization_barrier %{} : i64", tested[0]));
            let goes_on = flag.above(0);
            self.write(format!(
                "scf.condition({goes_on}) {} : {all}",
                list(tested.iter().map(Name))
            ));
        });
        let arguments = list(inner.iter().zip(&kinds).map(|(own, kind)| format!("%{own}: {kind}")));
        let end = indented(&format!("scf.yield {} : {all}", list(next.iter().map(Name))));
        let text = format!(
            "scf.while ({firsts}) : ({all}) -> ({all}) {{\n{test}}} do {{\n^bb0({arguments}):\n{body}{end}}}"
        );
        Ok(enter(&self.define_with_token(&kinds, text), &outlines, count))
    }

    /// Runs `round` while it says to go on, and at most `most` times. It gets its number and the state,
    /// and gives the next state followed by more tensors. Those come back stacked on a new first axis.
    pub fn collect(
        &'b self,
        (most, goes_on): (Size<'b>, Scalar<'b>),
        state: &[Tensor<'b>],
        round: impl Fn(Size<'b>, &[Tensor<'b>]) -> Result<(Scalar<'b>, Vec<Tensor<'b>>)>,
    ) -> Result<Vec<Tensor<'b>>> {
        let (zero, kept) = (self.size(0), state.len());
        let step = |carried: &Carried<'b>| {
            let number = carried.sizes[0].max(0);
            let (again, mut tensors) = round(number, &carried.tensors[..kept])?;
            ensure!(tensors.len() >= kept, "a graph in it gives too few values");
            let items = tensors.split_off(kept);
            let goes_on = again & (number + 1).below(most);
            Ok((again, Carried { goes_on, sizes: vec![number + 1], tensors }, items))
        };
        let mut start = Carried {
            goes_on: goes_on & most.above(0),
            sizes: vec![zero],
            tensors: state.to_vec(),
        };

        // A trial, whose text is dropped, finds what the rounds give.
        let seen = std::cell::RefCell::new((goes_on, Vec::new()));
        let trial = || {
            self.iterate(&start, kept, |carried| {
                let (again, next, items) = step(&carried)?;
                seen.replace((again, items));
                Ok(next)
            })
        };
        self.nested(false, trial).1?;
        let (again, items) = seen.into_inner();
        let is_fixed = |size: &Size| size.depth() <= self.depth();
        let has_room =
            again.is(1) && goes_on.is(1) && items.iter().all(|it| it.shape.iter().all(is_fixed));
        let rows = if has_room { most.max(0) } else { zero };
        for item in &items {
            let sizes =
                Vec::from_iter(item.shape.iter().map(|it| if is_fixed(it) { *it } else { zero }));
            let shape = self.checked_shape(&[rows, self.product(&sizes)])?;
            start.tensors.push(self.allocate(item.element, &[self.product(&shape)]));
            start.sizes.extend(sizes);
        }

        let end = self.iterate(&start, kept, |carried| {
            let ((_, mut next, items), number) = (step(&carried)?, carried.sizes[0].max(0));
            let mut earlier = &carried.sizes[1..];
            for (item, &stack) in items.iter().zip(&carried.tensors[kept..]) {
                let sizes = earlier.split_off(..item.rank()).unwrap_or_default();
                let axes =
                    item.shape.iter().zip(sizes).filter(|(size, _)| size.depth() >= self.depth());
                let is_alike = number.equals(0) | self.all(axes.map(|(new, &old)| new.equals(old)));
                self.require_of(is_alike, "its rounds give different shapes", item.shape, sizes)?;
                next.sizes.extend(item.shape);
                next.tensors.push(match has_room {
                    true => stack.insert(item.flatten(), &[number * item.count()]),
                    false => self.concat(&[stack, item.flatten()], 0)?,
                });
            }
            Ok(next)
        })?;
        let (mut results, mut last) = (end.tensors[..kept].to_vec(), &end.sizes[1..]);
        for (item, stack) in items.iter().zip(&end.tensors[kept..]) {
            let axes = item.shape.iter().zip(last.split_off(..item.rank()).unwrap_or_default());
            let sizes = axes.map(|(own, last)| if is_fixed(own) { *own } else { last.max(0) });
            let rows = if has_room { rows } else { end.sizes[0].max(0) };
            let shape = Vec::from_iter([rows].into_iter().chain(sizes));
            results.push(Tensor { declared: item.declared, ..stack.reshape(&shape) });
        }
        Ok(results)
    }
}
