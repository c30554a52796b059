//! Operators that read a tensor at given places.

use super::prelude::*;

/// The slices of `x` at those places along an axis.
pub fn take<'b>(x: Tensor<'b>, indices: Tensor<'b>, axis: usize) -> Result<Tensor<'b>> {
    let (size, end) = (x.shape[axis], axis + indices.rank());
    indices.require_indices(size)?;
    let shape = [&x.shape[..axis], indices.shape, &x.shape[axis + 1..]].concat();
    if indices.is_early() && indices.count().is(1) {
        return Ok(x.part(axis, indices.first().position(size), size.like(1)).reshape(&shape));
    }
    Ok(x.builder.generate(&shape, |at| {
        x.at(&[&at[..axis], &[indices.at(&at[axis..end]).position(size)], &at[end..]].concat())
    }))
}

pub fn gather(call: Call) -> Result<Tensor> {
    let [x, indices] = call.inputs()?;
    take(x, indices, x.axis(call.int("axis", 0))?)
}

/// The axis of `GatherElements` or `ScatterElements`, once their indices have been checked.
pub fn elements_axis(call: Call) -> Result<usize> {
    let (builder, [x, indices]) = (call.builder, call.inputs()?);
    let axis = x.axis(call.int("axis", 0))?;
    let others = indices.shape.iter().zip(x.shape).enumerate().filter(|(own, _)| *own != axis);
    let fits = builder.all(others.map(|(_, (own, &size))| own.at_most(size)));
    let fits = fits & builder.truth(indices.rank() == x.rank());
    builder.require_of(fits, "its indices do not fit its data", indices.shape, x.shape)?;
    indices.require_indices(x.shape[axis]).map(|()| axis)
}

pub fn elements(call: Call) -> Result<Tensor> {
    let ([x, indices], axis) = (call.inputs()?, elements_axis(call)?);
    Ok(call.builder.generate(indices.shape, |at| {
        x.at(&replaced(at, axis, indices.at(at).position(x.shape[axis])))
    }))
}

/// Indices whose last axis has places along several axes of another tensor.
pub struct Tuples<'b> {
    indices: Tensor<'b>,
    sizes: &'b [Size<'b>],
    /// Of the slices that they select, all together.
    pub shape: Vec<Size<'b>>,
}

impl<'b> Tuples<'b> {
    /// The first `batches` axes are common to both.
    pub fn new(x: Tensor<'b>, indices: Tensor<'b>, batches: usize) -> Result<Self> {
        let (length, outer) = indices.shape.split_last().context("its indices have no axes")?;
        let length = length.known().context("indices of a dynamic length are not supported")?;
        let end = batches.saturating_add(length as usize);
        let sizes = x.shape.get(batches..end).filter(|_| batches <= outer.len());
        let sizes = sizes.context("its indices are for more axes than its data has")?;
        x.builder.agree(&x.shape[..batches], &outer[..batches], "its batches differ")?;
        for (place, &size) in (0..).zip(sizes) {
            indices.part(outer.len(), size.like(place), size.like(1)).require_indices(size)?;
        }
        Ok(Self { indices, sizes, shape: [outer, &x.shape[end..]].concat() })
    }

    /// After the batches, the place in the other tensor that goes with one in [`Self::shape`].
    pub fn place(&self, at: &[Scalar<'b>]) -> Vec<Scalar<'b>> {
        let (outer, inner) = at.split_at(self.indices.rank() - 1);
        let index = |(place, &size): (i64, &Size<'b>)| {
            self.indices.at(&[outer, &[size.like(place)]].concat()).position(size)
        };
        (0..).zip(self.sizes).map(index).chain(inner.iter().copied()).collect()
    }
}

pub fn nd(call: Call) -> Result<Tensor> {
    let ([x, indices], batches) = (call.inputs()?, call.int("batch_dims", 0) as usize);
    let tuples = Tuples::new(x, indices, batches)?;
    Ok(call
        .builder
        .generate(&tuples.shape, |at| x.at(&[&at[..batches], &tuples.place(at)].concat())))
}

/// Checks that there is one for each of a batch's sequences, and that none is longer than they are.
pub fn lengths<'b>(lengths: Tensor<'b>, batch: Size<'b>, most: Size<'b>) -> Result<Tensor<'b>> {
    let lengths = lengths.shaped(&[batch], "it does not have one length for each sequence")?;
    let end = most.cast(Element::I64) + 1;
    lengths
        .require_each("a length is out of range", |it, _| it.cast(Element::I64).within(0, end))?;
    Ok(lengths)
}

pub fn reverse_sequence(call: Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (batch, time) = (x.axis(call.int("batch_axis", 1))?, x.axis(call.int("time_axis", 0))?);
    let lengths = lengths(call.input(1)?, x.shape[batch], x.shape[time])?;
    Ok(call.builder.generate(x.shape, |at| {
        let length = lengths.at(&[at[batch]]).index().min(x.shape[time]);
        x.at(&replaced(at, time, at[time].below(length).select(length - 1 - at[time], at[time])))
    }))
}

/// Those rows of a matrix, for indices that may not count from its end.
pub fn rows<'b>(table: Tensor<'b>, indices: Tensor<'b>) -> Result<Tensor<'b>> {
    let [count, _] = table.dims()?;
    let past_the_end = |it: Scalar<'b>| it.below(0).select(count.cast(it.element), it);
    take(table, indices.map(past_the_end), 0)
}
