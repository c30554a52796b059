//! Tensors that are made element by element, as `linalg.generic`, or at once if they can be known.

use anyhow::Result;

use super::builder::{Builder, Name, list};
use super::scalar::{Scalar, Size};
use super::tensor::{Contents, Tensor, static_count, stored, type_of};
use crate::graph::Element;

/// A tensor of more elements is left to the device, even if it could be known now.
const MAX_FOLDED: i64 = 256;
/// A scalar loop of at most this many rounds is written out.
const MAX_UNROLLED: i64 = 4;

/// A tensor that a kernel reads as its loops go, with no index arithmetic.
struct Operand {
    value: usize,
    kind: String,
    map: String,
    argument: (usize, Element),
}

/// What the kernel that is being written has read so far.
pub(super) struct Operands {
    /// The index of each loop, and its size.
    loops: Vec<(usize, super::scalar::Repr)>,
    all: Vec<Operand>,
}

impl<'b> Tensor<'b> {
    /// Its element, if each part of the place is a loop that runs along the whole axis.
    pub(super) fn as_operand(self, place: &[Scalar<'b>]) -> Option<Scalar<'b>> {
        let loops = self.builder.operands.borrow().as_ref()?.loops.clone();
        let mut map = Vec::new();
        for (at, size) in place.iter().zip(self.shape) {
            let is_along = |&(index, length): &_| {
                *at == self.builder.value(Element::INDEX, index) && length == size.repr
            };
            let name = loops.iter().position(is_along).map(|it| format!("d{it}"));
            map.push(name.filter(|it| !map.contains(it)).or(size.is(1).then(|| "0".into()))?);
        }
        self.through(list(map))
    }

    /// Its element where that affine map of the loops points.
    pub(super) fn through(self, map: String) -> Option<Scalar<'b>> {
        let (builder, value, element) = (self.builder, self.written(), stored(self.element));
        let mut operands = builder.operands.borrow_mut();
        let all = &mut operands.as_mut()?.all;
        let found = all.iter().position(|it| (it.value, &it.map) == (value, &map));
        let index = found.unwrap_or_else(|| {
            all.push(Operand {
                value,
                kind: self.kind(),
                map,
                argument: (builder.fresh(), element),
            });
            all.len() - 1
        });
        Some(builder.value(element, all[index].argument.0))
    }

    pub fn map(self, f: impl Fn(Scalar<'b>) -> Scalar<'b>) -> Self {
        self.builder.generate(self.shape, |at| f(self.at(at)))
    }

    pub fn cast(self, element: Element) -> Self {
        match element == self.element {
            true => Self { declared: None, ..self },
            false => self.map(|x| x.cast(element)),
        }
    }

    /// With broadcasting.
    pub fn zip(
        self,
        other: Self,
        f: impl Fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>,
    ) -> Result<Self> {
        self.builder.combine([self, other], |[a, b]| f(a, b))
    }

    /// Such integers are folded as `int32`, since LLVM loses the sign of a narrow running total.
    pub(super) fn is_narrow(self) -> bool {
        self.element.is_integer() && self.element.bytes() < 4
    }

    /// Folds each line along those axes, in any order. They stay, with a size of 1.
    pub fn reduce(
        self,
        axes: &[usize],
        start: Scalar<'b>,
        f: impl Fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>,
    ) -> Self {
        if self.is_narrow() {
            let wide = self.cast(Element::I32);
            return wide.reduce(axes, start.cast(Element::I32), f).cast(self.element);
        }
        let builder = self.builder;
        let is_reduced = Vec::from_iter((0..self.rank()).map(|axis| axes.contains(&axis)));
        let part = |wanted, other: Size<'b>| {
            let sizes = self.shape.iter().zip(&is_reduced);
            Vec::from_iter(sizes.map(|(&size, &is)| if is == wanted { size } else { other }))
        };
        let (kept, line) = (part(false, builder.size(1)), part(true, builder.size(1)));
        let most = if self.is_early() { MAX_FOLDED } else { 1 };
        match static_count(&line) {
            Some(count) if count <= most => builder.generate(&kept, |at| {
                (0..count).fold(start, |total, step| {
                    let steps = builder.unravel(builder.size(step), &line);
                    let axes = at.iter().zip(steps).zip(&is_reduced);
                    let place = axes.map(|((&at, step), &is)| if is { step } else { at });
                    f(total, self.at(&Vec::from_iter(place)))
                })
            }),
            count => {
                // IREE would keep a line of unknown length on the stack.
                let source = if count.is_none() { self.fenced() } else { self };
                let step = |at: &[Scalar<'b>], total| {
                    // IREE counts an item that it finds to be constant only once in each vector. It
                    // cannot tell that twice a place is even, and LLVM later drops the test.
                    let place = at[line.iter().rposition(|size| !size.is(1)).unwrap_or(0)];
                    let is_odd = (place + place).equals(1);
                    let item = source.at(at);
                    f(total, is_odd.select(builder.int(item.element, 0), item))
                };
                builder.generic(self.shape, &is_reduced, Some(start), step).reshape(&kept)
            }
        }
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(axes, self.builder.int(self.element, 0), |a, b| a + b)
    }

    pub fn greatest(self, axes: &[usize]) -> Self {
        self.reduce(axes, self.builder.lowest(self.element), Scalar::max)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        let count = self.builder.product(&Vec::from_iter(axes.iter().map(|&it| self.shape[it])));
        self.sum(axes).map(|sum| sum / count.cast(sum.element))
    }
}

impl<'b> Builder<'b> {
    /// The tensor that has `f(place)` at each place.
    pub fn generate(
        &'b self,
        shape: &[Size<'b>],
        f: impl Fn(&[Scalar<'b>]) -> Scalar<'b>,
    ) -> Tensor<'b> {
        let fold = |count: i64| {
            let mut items = (0..count.max(1)).map(|flat| f(&self.unravel(self.size(flat), shape)));
            let first = items.next().filter(|first| count == 0 || first.is_early())?;
            let rest = items.map(|item| item.is_early().then_some(item));
            let all = [Some(first)].into_iter().chain(rest).collect::<Option<Vec<_>>>()?;
            Some(self.of_scalars(first.element, shape, &all))
        };
        let count = static_count(shape).filter(|count| (0..=MAX_FOLDED).contains(count));
        let folded = count.and_then(|count| self.nested(true, || fold(count)).1);
        folded.unwrap_or_else(|| self.compute(shape, f))
    }

    /// The same, always as a kernel.
    pub(super) fn compute(
        &'b self,
        shape: &[Size<'b>],
        f: impl Fn(&[Scalar<'b>]) -> Scalar<'b>,
    ) -> Tensor<'b> {
        self.generic(shape, &vec![false; shape.len()], None, |at, _| f(at))
    }

    pub fn fill(&'b self, shape: &[Size<'b>], value: Scalar<'b>) -> Tensor<'b> {
        self.generate(shape, |_| value)
    }

    /// The same in the form that IREE knows as the start of a sum.
    pub(super) fn start_with(&'b self, shape: &[Size<'b>], value: Scalar<'b>) -> Tensor<'b> {
        let (empty, start) = (self.empty(value.element, shape), value.cast(stored(value.element)));
        self.make(value.element, shape, || {
            format!(
                "linalg.fill ins({start} : {}) outs({empty} : {}) ->",
                start.kind(),
                empty.kind()
            )
        })
    }

    /// An elementwise function, with broadcasting.
    pub fn combine<const N: usize>(
        &'b self,
        tensors: [Tensor<'b>; N],
        f: impl Fn([Scalar<'b>; N]) -> Scalar<'b>,
    ) -> Result<Tensor<'b>> {
        let shape =
            tensors.iter().try_fold(Vec::new(), |all, it| self.broadcast(&all, it.shape))?;
        Ok(self.generate(&shape, |at| f(tensors.map(|it| it.spread(at, &shape)))))
    }

    /// The result has the loops that are not reduced. `f` also gets the total so far.
    pub(super) fn generic(
        &'b self,
        loops: &[Size<'b>],
        is_reduced: &[bool],
        start: Option<Scalar<'b>>,
        f: impl FnOnce(&[Scalar<'b>], Scalar<'b>) -> Scalar<'b>,
    ) -> Tensor<'b> {
        let indices = Vec::from_iter(loops.iter().map(|size| (self.fresh(), size.repr)));
        let outer =
            self.operands.replace(Some(Operands { loops: indices.clone(), all: Vec::new() }));
        let total = self.fresh();
        let (body, element) = self.nested(true, || {
            let place = Vec::from_iter(indices.iter().map(|it| self.value(Element::INDEX, it.0)));
            let so_far = start.map(|it| self.value(stored(it.element), total).cast(it.element));
            let result = f(&place, so_far.unwrap_or(self.size(0)));
            let item = result.cast(stored(result.element));
            self.write(format!("linalg.yield {item} : {}", item.kind()));
            result.element
        });
        let operands = self.operands.replace(outer).map_or(Vec::new(), |it| it.all);

        let kept = Vec::from_iter((0..loops.len()).filter(|&it| !is_reduced[it]));
        let shape = Vec::from_iter(kept.iter().map(|&it| loops[it]));
        if static_count(&shape) == Some(0) {
            return self.tensor(element, &shape, Contents::Scalars(&[]));
        }
        let out =
            start.map_or_else(|| self.empty(element, &shape), |it| self.start_with(&shape, it));
        let names = |loops: &mut dyn Iterator<Item = usize>| list(loops.map(|it| format!("d{it}")));
        let (all, result) = (names(&mut (0..loops.len())), names(&mut kept.into_iter()));
        let maps = operands.iter().map(|it| &it.map).chain([&result]);
        let maps = list(maps.map(|map| format!("affine_map<({all}) -> ({map})>")));
        let kinds = is_reduced.iter().map(|&is| if is { "\"reduction\"" } else { "\"parallel\"" });
        let inputs = match operands.is_empty() {
            true => String::new(),
            false => {
                let values = list(operands.iter().map(|it| Name(&it.value)));
                format!("ins({values} : {}) ", list(operands.iter().map(|it| &it.kind)))
            }
        };
        let arguments = operands.iter().map(|it| it.argument).chain([(total, stored(element))]);
        let arguments = arguments.map(|(it, element)| self.value(element, it));
        let arguments = list(arguments.map(|it| format!("{it}: {}", it.kind())));
        let used =
            indices.iter().enumerate().filter(|(_, it)| body.contains(&format!("%{}", it.0)));
        let used = used.map(|(axis, it)| format!("  %{} = linalg.index {axis} : index\n", it.0));
        let text = format!(
            "linalg.generic {{indexing_maps = [{maps}], iterator_types = [{}]}} \
             {inputs}outs({out} : {}) {{\n^bb0({arguments}):\n{}{body}}} ->",
            list(kinds),
            type_of(&shape, element),
            String::from_iter(used),
        );
        self.make(element, &shape, || text)
    }

    /// A loop within a kernel. `step` gets the number of the round, and what the last one gave.
    pub fn repeat<const N: usize>(
        &'b self,
        count: Scalar<'b>,
        start: [Scalar<'b>; N],
        step: impl Fn(Scalar<'b>, [Scalar<'b>; N]) -> [Scalar<'b>; N],
    ) -> [Scalar<'b>; N] {
        if let Some(count @ ..=MAX_UNROLLED) = count.known() {
            return (0..count).fold(start, |state, round| step(self.size(round), state));
        }
        let round = self.value(Element::INDEX, self.fresh());
        let state = start.map(|it| self.value(it.element, self.fresh()));
        let kinds = list(start.map(Scalar::kind));
        let (body, ()) = self.nested(true, || {
            self.write(format!("scf.yield {} : {kinds}", list(step(round, state))));
        });
        let bounds = format!("{} to {count} step {}", self.size(0), self.size(1));
        let carried = list(state.iter().zip(start).map(|(own, start)| format!("{own} = {start}")));
        let text =
            format!("scf.for {round} = {bounds} iter_args({carried}) -> ({kinds}) {{\n{body}}}");
        let results = self.define_all(N, text);
        std::array::from_fn(|index| self.value(start[index].element, results[index]))
    }

    /// A sum within a kernel.
    pub fn total(
        &'b self,
        element: Element,
        count: Scalar<'b>,
        term: impl Fn(Scalar<'b>) -> Scalar<'b>,
    ) -> Scalar<'b> {
        self.repeat(count, [self.int(element, 0)], |round, [sum]| [sum + term(round)])[0]
    }

    /// Within a kernel, the first place from `start` to `end` where `is_before` no longer holds.
    /// `is_before` may also be asked about `end`.
    pub fn bisect(
        &'b self,
        [start, end]: [Scalar<'b>; 2],
        longest: Size<'b>,
        is_before: impl Fn(Scalar<'b>) -> Scalar<'b>,
    ) -> Scalar<'b> {
        let rounds = longest.known().map_or(32, |size| 64 - size.leading_zeros());
        self.repeat(self.size(rounds.into()), [start, end], |_, [start, end]| {
            let middle = start + (end - start) / 2;
            let goes_up = start.below(end) & is_before(middle);
            [goes_up.select(middle + 1, start), goes_up.select(end, middle)]
        })[0]
    }
}
