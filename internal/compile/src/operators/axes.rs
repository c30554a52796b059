//! Lists of axes, which may be known only when a model runs.

use super::prelude::*;
use crate::mlir::Build;

/// Some of a tensor's axes.
pub struct Axes<'b> {
    builder: Build<'b>,
    /// From the first axis, in the order in which they were given.
    listed: Vec<Size<'b>>,
    rank: usize,
}

impl<'b> Axes<'b> {
    pub fn new(builder: Build<'b>, listed: &[Size<'b>], rank: usize) -> Result<Self> {
        let end = rank as i64;
        let are_there = builder.all(listed.iter().map(|axis| axis.within(-end, end)));
        builder
            .require(are_there, &format!("an axis is out of range for a tensor of {rank} axes"))?;
        Ok(Self { builder, listed: listed.iter().map(|axis| axis.wrapped(end)).collect(), rank })
    }

    /// Those that are given, or else the first `count`. None may be there twice.
    pub fn distinct(x: Tensor<'b>, listed: Option<Vec<Size<'b>>>, count: usize) -> Result<Self> {
        let first = || (0..count as i64).map(|axis| x.builder.size(axis)).collect();
        let axes = Self::new(x.builder, &listed.unwrap_or_else(first), x.rank())?;
        axes.require_distinct().map(|()| axes)
    }

    pub fn require_distinct(&self) -> Result<()> {
        let found = self.flags().fold(self.builder.size(0), |count, has| count + has.index());
        self.builder.require(found.equals(self.len() as i64), "it names an axis twice")
    }

    pub fn len(&self) -> usize {
        self.listed.len()
    }

    /// Whether each of the tensor's axes is among them.
    pub fn flags(&self) -> impl Iterator<Item = Scalar<'b>> {
        (0..self.rank as i64)
            .map(|axis| !self.builder.all(self.listed.iter().map(|it| !it.equals(axis))))
    }

    /// All of them in order, if they are constants.
    pub fn known(&self) -> Option<Vec<usize>> {
        let flags = self.flags().map(Scalar::known).collect::<Option<Vec<_>>>()?;
        Some((0..self.rank).filter(|&axis| flags[axis] != 0).collect())
    }

    /// One value for each of the tensor's axes: that of `values` for those here, or else `others`'s.
    pub fn distribute(
        &self,
        values: &[Scalar<'b>],
        others: &[Scalar<'b>],
    ) -> Result<Vec<Scalar<'b>>> {
        ensure!(
            values.len() == self.len(),
            "it has {} values for {} axes",
            values.len(),
            self.len()
        );
        Ok(Vec::from_iter((0..).zip(others).map(|(axis, &other): (i64, _)| {
            let pairs = self.listed.iter().zip(values);
            pairs.fold(other, |other, (own, &value)| own.equals(axis).select(value, other))
        })))
    }

    /// A shape without these axes.
    pub fn remove_from(&self, shape: &[Size<'b>]) -> Result<Vec<Size<'b>>> {
        if let Some(known) = self.known() {
            return Ok((0..self.rank)
                .filter(|it| !known.contains(it))
                .map(|it| shape[it])
                .collect());
        }
        self.require_distinct()?;
        let mut kept = vec![self.builder.size(1); self.rank.saturating_sub(self.len())];
        let mut next = self.builder.size(0);
        for (is_removed, &size) in self.flags().zip(shape) {
            for (axis, own) in (0_i64..).zip(&mut kept) {
                *own = (!is_removed & next.equals(axis)).select(size, *own);
            }
            next = next + (!is_removed).index();
        }
        Ok(kept)
    }

    /// A shape with these axes put into it, each of size 1.
    pub fn insert_into(&self, shape: &[Size<'b>]) -> Vec<Size<'b>> {
        let (one, mut next) = (self.builder.size(1), self.builder.size(0));
        Vec::from_iter(self.flags().map(|is_new| {
            let sizes = (0_i64..).zip(shape);
            let old = sizes.fold(one, |other, (axis, &size)| next.equals(axis).select(size, other));
            next = next + (!is_new).index();
            is_new.select(one, old)
        }))
    }
}

/// The tensor with three axes: all before that one, itself, and all after it.
pub fn around<'b>(x: Tensor<'b>, axis: Size<'b>) -> Result<Tensor<'b>> {
    let (builder, axis) = (x.builder, Axes::new(x.builder, &[axis], x.rank())?.listed[0]);
    let tests: [fn(Size<'b>, i64) -> Scalar<'b>; 3] =
        [Scalar::above, Scalar::equals, Scalar::below];
    Ok(x.reshape(&tests.map(|test| {
        let sizes = (0..).zip(x.shape).map(|(own, &size)| test(axis, own).select(size, 1));
        builder.product(&Vec::from_iter(sizes))
    })))
}

/// In the opposite order along an axis.
pub fn flip(x: Tensor, axis: usize) -> Tensor {
    x.builder.generate(x.shape, |at| x.at(&replaced(at, axis, x.shape[axis] - 1 - at[axis])))
}

/// One that has an element for each place along `axis` of `x`, shaped to be broadcast to `x`.
pub fn along<'b>(values: Tensor<'b>, x: Tensor<'b>, axis: usize) -> Result<Tensor<'b>> {
    let size = *x.shape.get(axis).context("its input has too few axes")?;
    let values = values.shaped(&[size], "an input does not have one element for each channel")?;
    Ok(values.reshape(&replaced(&vec![x.builder.size(1); x.rank() - axis], 0, size)))
}
