//! Cuts a dispatch into *items*: pieces of work that need nothing of one another.
//!
//! The loops of all operations that run along the same elements make one axis. The axes that every
//! result and every reduction has are those of the items. An item of a softmax is a row, and an item
//! of a sum of two tensors is one element.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::evaluate;
use super::index::Index;
use super::read::Dispatch;
use super::tensor::{Generic, Source, Store, Tensor, estimate};
use super::writer::{Value, Writer};

pub type Axis = usize;
/// For each dimension of a tensor, or each loop. One of size 1 has none.
pub type Axes = Vec<Option<Axis>>;

/// An index for some of the axes.
#[derive(Clone, Default)]
pub struct Point(HashMap<Axis, Index>);

pub struct Items<'a, 'd> {
    /// In the order of the first result's dimensions.
    pub axes: Vec<Axis>,
    pub stores: Vec<(&'d Store<'a>, Axes)>,
    /// With the axis of each loop that is not reduced.
    pub reductions: Vec<(Rc<Generic<'a>>, Axes)>,
    sizes: HashMap<Axis, Index>,
    /// About how many instructions one element of each result takes, without the reductions.
    element_work: i64,
}

/// Results that have the same axes besides those of the items.
pub struct Group<'a, 'd, 'i> {
    pub own_axes: Vec<Axis>,
    stores: Vec<&'i (&'d Store<'a>, Axes)>,
}

/// For each loop, one that it has been joined with.
struct Joins(Vec<Axis>);

impl Joins {
    fn of(generics: &[Rc<Generic>]) -> Self {
        let mut joins =
            Self((0..generics.last().map_or(0, |it| it.number + it.loops.len())).collect());
        for generic in generics {
            for operand in generic.operands().filter(|it| it.argument.is_some()) {
                for (at, other) in operand.loops().zip(joins.axes(&operand.tensor)) {
                    if let Some((at, other)) = at.zip(other) {
                        let own = joins.find(generic.number + at);
                        joins.0[own] = other;
                    }
                }
            }
        }
        joins
    }

    fn find(&self, mut axis: Axis) -> Axis {
        while self.0[axis] != axis {
            axis = self.0[axis];
        }
        axis
    }

    /// Only a tensor that is computed has any.
    fn axes(&self, tensor: &Tensor) -> Axes {
        let Source::Computed(generic, result) = &tensor.source else { return Vec::new() };
        let loops = generic.outputs[*result].loops().zip(&tensor.sizes);
        loops
            .map(|(at, size)| Some(self.find(generic.number + at.filter(|_| !size.is(1))?)))
            .collect()
    }
}

impl Point {
    pub fn with(&self, axes: &[Axis], indices: impl IntoIterator<Item = Index>) -> Self {
        let mut point = self.clone();
        point.0.extend(axes.iter().copied().zip(indices));
        point
    }

    pub fn place(&self, axes: &Axes) -> Vec<Index> {
        axes.iter()
            .map(|axis| axis.and_then(|it| self.0.get(&it).cloned()).unwrap_or_default())
            .collect()
    }
}

impl<'a, 'd> Items<'a, 'd> {
    pub fn of(Dispatch { stores, generics }: &'d Dispatch<'a>) -> Result<Self> {
        let (joins, mut sizes) = (Joins::of(generics), HashMap::new());
        let mut unused = joins.0.len()..;
        let mut axes_of = |tensor: &Tensor| match tensor.source {
            Source::Computed(..) => joins.axes(tensor),
            _ => tensor.sizes.iter().map(|size| unused.next().filter(|_| !size.is(1))).collect(),
        };
        let stores = Vec::from_iter(stores.iter().map(|store| (store, axes_of(&store.tensor))));
        let with_axes = |generic: &Rc<Generic<'a>>| {
            let is_kept = |at: &usize| !generic.reduced.contains(at) && !generic.loops[*at].is(1);
            let axis = |at| Some(at).filter(is_kept).map(|at| joins.find(generic.number + at));
            (generic.clone(), Axes::from_iter((0..generic.loops.len()).map(axis)))
        };
        let reductions =
            Vec::from_iter(generics.iter().filter(|it| !it.reduced.is_empty()).map(with_axes));

        let shapes = stores.iter().map(|(store, axes)| (axes, &store.tensor.sizes));
        let shapes =
            Vec::from_iter(shapes.chain(reductions.iter().map(|(it, axes)| (axes, &it.loops))));
        for (axes, own_sizes) in &shapes {
            for (at, (axis, size)) in axes.iter().zip(*own_sizes).enumerate() {
                ensure!(
                    axis.is_none() || !axes[..at].contains(axis),
                    "two dimensions run along one axis"
                );
                sizes.extend(
                    axis.filter(|it| size.known().is_some() || !sizes.contains_key(it))
                        .map(|it| (it, size.clone())),
                );
            }
        }
        let is_common = |axis: &Axis| shapes.iter().all(|(axes, _)| axes.contains(&Some(*axis)));
        let axes = Vec::from_iter(
            stores.iter().take(1).flat_map(|it| &it.1).flatten().copied().filter(is_common),
        );
        let mut of_reductions = reductions.iter().flat_map(|it| &it.1).flatten();
        ensure!(of_reductions.all(|it| axes.contains(it)), "its reductions have different axes");

        let elementwise = generics.iter().filter(|it| it.reduced.is_empty());
        let element_work =
            elementwise.map(|it| round_work(it)).sum::<i64>() + 4 * stores.len() as i64;
        Ok(Self { axes, stores, reductions, sizes, element_work })
    }

    pub fn size(&self, axis: Axis) -> Index {
        self.sizes.get(&axis).cloned().unwrap_or(1.into())
    }

    pub fn sizes(&self, axes: &[Axis]) -> Vec<Index> {
        axes.iter().map(|&axis| self.size(axis)).collect()
    }

    pub fn groups(&self) -> Vec<Group<'a, 'd, '_>> {
        let mut groups = Vec::<Group>::new();
        for store in &self.stores {
            let own_axes = Vec::from_iter(
                store.1.iter().flatten().copied().filter(|it| !self.axes.contains(it)),
            );
            match groups.iter_mut().find(|group| group.own_axes == own_axes) {
                Some(group) => group.stores.push(store),
                None => groups.push(Group { own_axes, stores: vec![store] }),
            }
        }
        groups
    }

    /// About how many instructions one lane would take for an item.
    pub fn work(&self) -> i64 {
        let elements = |group: &Group| {
            self.sizes(&group.own_axes).iter().map(estimate).fold(1, i64::saturating_mul)
        };
        let most = self.groups().iter().map(elements).max().unwrap_or(1);
        let reductions =
            self.reductions.iter().map(|(it, _)| it.rounds().saturating_mul(round_work(it)));
        reductions.fold(most.saturating_mul(self.element_work), i64::saturating_add)
    }

    /// Computes an item's reductions, each with `reduce`.
    pub fn reduce(
        &self,
        out: &mut Writer<'a>,
        item: &Point,
        reduce: impl Fn(&mut Writer<'a>, &Generic<'a>, &[Index]) -> Result<Vec<Value<'a>>>,
    ) -> Result<()> {
        for (generic, axes) in &self.reductions {
            let indices = item.place(axes);
            let results = reduce(out, generic, &indices)?;
            out.remember((generic.number, indices), results);
        }
        Ok(())
    }
}

impl<'a> Group<'a, '_, '_> {
    pub fn store(&self, out: &mut Writer<'a>, point: &Point) -> Result<()> {
        evaluate::store(
            out,
            &Vec::from_iter(self.stores.iter().map(|(store, axes)| (*store, point.place(axes)))),
        )
    }
}

fn round_work(generic: &Generic) -> i64 {
    (generic.body.lines.len() + 2 * generic.inputs.len()) as i64 + 1
}
