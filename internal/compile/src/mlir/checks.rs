//! Conditions on sizes and data. One that is known to fail is an error now, and one that is not known
//! is checked by the module, before the kernels that rely on it start.

use anyhow::{Result, bail};

use super::builder::{BODY, Builder, list, quoted};
use super::host::MAX_SIZE;
use super::scalar::{Scalar, Size};
use super::tensor::{Tensor, shape_text, static_count};
use crate::graph::Element;

/// IREE's `INVALID_ARGUMENT`.
const STATUS: i64 = 3;
/// A longer chain of conditions on the host would cost more than a kernel.
const MAX_ON_HOST: usize = 32;

impl<'b> Builder<'b> {
    /// `condition` is a constant or a host value.
    pub fn require(&'b self, condition: Scalar<'b>, problem: &str) -> Result<()> {
        self.check(condition, problem, None)
    }

    /// The same, with two shapes in its message.
    pub fn require_of(
        &'b self,
        condition: Scalar<'b>,
        problem: &str,
        found: &[Size<'b>],
        expected: &[Size<'b>],
    ) -> Result<()> {
        self.check(condition, problem, Some([found, expected]))
    }

    fn check(
        &'b self,
        condition: Scalar<'b>,
        problem: &str,
        shapes: Option<[&[Size<'b>]; 2]>,
    ) -> Result<()> {
        let is_checked = self.blocks.borrow().iter().any(|it| it.checked.contains(&condition.repr));
        match (condition.known(), shapes) {
            (Some(0), Some([a, b])) => bail!("{problem}: {} and {}", shape_text(a), shape_text(b)),
            (Some(0), None) => bail!("{problem}"),
            (None, _) if !is_checked => {}
            _ => return Ok(()),
        }
        // At the start of the function, a check does not divide the work that the device is given.
        let sizes = shapes.iter().flatten().copied().flatten();
        let earliest = sizes.fold(condition.depth(), |depth, size| depth.max(size.depth()));
        let depth = if self.depth() == BODY { earliest.min(BODY) } else { self.depth() };
        self.blocks.borrow_mut()[depth].checked.insert(condition.repr);

        let message = format!("{}: {problem}", self.origin.borrow().1);
        self.at_depth(depth, || {
            let (fails, status) = (!condition, self.int(Element::I32, STATUS));
            // IREE fails to compile a check whose status it finds to be always zero.
            let (body, ()) = self.nested(true, || {
                if let Some(shapes) = shapes {
                    self.show_shapes(&message, shapes);
                }
                self.write(format!("util.status.check_ok {status}, {}", quoted(&message)));
            });
            self.write(format!("scf.if {fails} {{\n{body}}}"));
        });
        Ok(())
    }

    /// Only IREE's check of a buffer's shape can put a run's numbers into a message. The elements of
    /// this view have no bytes, so any shape fits in its buffer.
    fn show_shapes(&'b self, message: &str, shapes: [&[Size<'b>]; 2]) {
        let rank = shapes[0].len().max(shapes[1].len());
        let [found, expected] = shapes
            .map(|shape| list(std::iter::repeat_n(&self.size(1), rank - shape.len()).chain(shape)));
        let (zero, none) = (self.size(0), self.int(Element::I32, 0));
        let tensor = self.define("flow.tensor.empty : tensor<1xi8>");
        let buffer =
            self.define(format!("hal.tensor.export %{tensor} : tensor<1xi8> -> !hal.buffer"));
        let kind = format!("type({none}) encoding({none})");
        let view = self.define(format!(
            "hal.buffer_view.create buffer(%{buffer} : !hal.buffer)[{zero}, {zero}] \
                 shape([{found}]) {kind} : !hal.buffer_view"
        ));
        self.write(format!(
            "hal.buffer_view.assert<%{view} : !hal.buffer_view> message({}) \
                 shape([{expected}]) {kind}",
            quoted(&format!("{message}:"))
        ));
    }

    /// The shape that two must both be, in the terms that say the most about it.
    pub fn agree(&'b self, a: &[Size<'b>], b: &[Size<'b>], problem: &str) -> Result<Vec<Size<'b>>> {
        let are_equal = self.all(a.iter().zip(b).map(|(a, &b)| a.equals(b)));
        self.require_of(self.truth(a.len() == b.len()) & are_equal, problem, b, a)?;
        let rank = |size: &Size| (size.known().is_none(), size.is_plain(), size.repr);
        Ok(a.iter().zip(b).map(|(&a, &b)| std::cmp::min_by_key(a, b, rank)).collect())
    }

    /// By NumPy's rule, in which a size of 1 stretches, whether it is static or dynamic.
    pub fn broadcast(&'b self, a: &[Size<'b>], b: &[Size<'b>]) -> Result<Vec<Size<'b>>> {
        let from_end = |shape: &[Size<'b>], back| shape.iter().rev().nth(back).copied();
        let (shape, fits): (_, Vec<_>) = (0..a.len().max(b.len()))
            .rev()
            .map(|back| [a, b].map(|shape| from_end(shape, back).unwrap_or(self.size(1))))
            .map(|[a, b]| a.broadcast(b))
            .unzip();
        self.require_of(self.all(fits), "it cannot broadcast these shapes", b, a).map(|()| shape)
    }

    /// Takes sizes that come from data.
    pub fn checked_shape(&'b self, sizes: &[Size<'b>]) -> Result<Vec<Size<'b>>> {
        self.require(self.all(sizes.iter().map(|size| size.at_least(0))), "a size is negative")?;
        if sizes.iter().all(|size| size.known().is_some()) {
            return Ok(sizes.to_vec());
        }
        // A size that is beyond this limit belongs to no tensor, and so comes from data.
        let limit = |size: Size<'b>| size.range().1 > MAX_SIZE && size.range().0 < 0;
        let shape =
            sizes.iter().map(|&it| if limit(it) { it.min(MAX_SIZE + 1) } else { it }.max(0));
        let shape = Vec::from_iter(shape);
        let count = shape.iter().fold(self.size(1), |count, &size| {
            (count * size.clamp(1, MAX_SIZE + 1)).min(MAX_SIZE + 1)
        });
        let problem = format!("its result would have more than the limit of {MAX_SIZE} elements");
        self.require(count.at_most(MAX_SIZE), &problem).map(|()| shape)
    }
}

impl<'b> Tensor<'b> {
    /// This tensor, whose shape must be that one.
    pub fn shaped(self, shape: &[Size<'b>], problem: &str) -> Result<Self> {
        self.builder.agree(shape, self.shape, problem)?;
        Ok(self.reshape(shape))
    }

    /// Checks that it can be broadcast to that shape.
    pub fn require_fit(self, shape: &[Size<'b>]) -> Result<()> {
        let (builder, axes) = (self.builder, self.shape.iter().rev().zip(shape.iter().rev()));
        let fits = builder.all(axes.map(|(own, &size)| own.equals(size) | own.equals(1)));
        let fits = fits & builder.truth(self.rank() <= shape.len());
        builder.require_of(
            fits,
            "it cannot broadcast the one shape to the other",
            self.shape,
            shape,
        )
    }

    /// Checks a condition on each element, at its place.
    pub fn require_each(
        self,
        problem: &str,
        holds: impl Fn(Scalar<'b>, &[Scalar<'b>]) -> Scalar<'b>,
    ) -> Result<()> {
        let builder = self.builder;
        if let Some(count) = static_count(self.shape).filter(|_| self.is_early()) {
            let place = |flat| builder.unravel(builder.size(flat), self.shape);
            let each = (0..count).map(place).map(|at| holds(self.at(&at), &at));
            let (_, open) = builder
                .nested(true, || Vec::from_iter(each.filter(|it| !it.is(1)).take(MAX_ON_HOST)));
            let is_decided = open.len() < MAX_ON_HOST || open.iter().any(|it| it.is(0));
            if is_decided && open.iter().all(|it| it.is_early()) {
                return builder.require(builder.all(open), problem);
            }
        }
        let faults =
            builder.generate(self.shape, |at| (!holds(self.at(at), at)).cast(Element::I32));
        let any = faults.greatest(&Vec::from_iter(0..self.rank())).size_on_host()?;
        builder.require(any.below(1), problem)
    }

    /// Checks that its elements are positions on an axis of that size. They may count from its end.
    pub fn require_indices(self, size: Size<'b>) -> Result<()> {
        let element = self.element;
        if ![Element::I32, Element::I64].contains(&element) {
            bail!("it has a value of {element} where it needs indices");
        }
        let axis =
            size.known().map_or("its axis".to_owned(), |it| format!("an axis of {it} elements"));
        let size = size.cast(Element::I64);
        self.require_each(&format!("an index is out of range for {axis}"), |index, _| {
            index.cast(Element::I64).within(-size, size)
        })
    }
}

impl<'b> Scalar<'b> {
    /// An index that has been checked, from the start of its axis. It stays within that even where
    /// the compiler evaluates a kernel ahead of its check.
    pub fn position(self, size: Size<'b>) -> Self {
        self.index().wrapped(size).min(size - 1).max(0)
    }
}
