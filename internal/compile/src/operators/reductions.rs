//! Reductions and running totals.

use super::axes::{self, Axes};
use super::prelude::*;

type Unary<'b> = fn(Scalar<'b>) -> Scalar<'b>;
type Binary<'b> = fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>;

/// What all of the `Reduce` operators have.
struct Reduction<'b> {
    x: Tensor<'b>,
    axes: Axes<'b>,
    keeps_axes: bool,
}

impl<'b> Reduction<'b> {
    fn new(call: Call<'b>) -> Result<Self> {
        let (builder, x) = (call.builder, call.input(0)?);
        let mut listed = call.list("axes", 1)?.unwrap_or_default();
        if !call.flag("noop_with_empty_axes", false) && listed.is_empty() {
            listed.extend((0..x.rank() as i64).map(|axis| builder.size(axis)));
        }
        Ok(Self {
            x,
            axes: Axes::new(builder, &listed, x.rank())?,
            keeps_axes: call.flag("keepdims", true),
        })
    }

    /// The axes stay, with a size of 1.
    fn fold(&self, x: Tensor<'b>, start: Scalar<'b>, f: Binary<'b>) -> Tensor<'b> {
        if let Some(known) = self.axes.known() {
            return x.reduce(&known, start, f);
        }
        // Each axis in turn, with lines of one element where it is not reduced.
        self.axes.flags().enumerate().fold(x, |x, (axis, is_reduced)| {
            let size = x.shape[axis];
            let shape = replaced(x.shape, axis, is_reduced.select(size.like(1), size));
            let [outer, inner] =
                [&shape[..=axis], &shape[axis + 1..]].map(|it| x.builder.product(it));
            x.reshape(&[outer, is_reduced.select(size, 1), inner])
                .reduce(&[1], start, f)
                .reshape(&shape)
        })
    }

    fn sum(&self, x: Tensor<'b>) -> Tensor<'b> {
        self.fold(x, x.builder.int(x.element, 0), |a, b| a + b)
    }

    fn finish(&self, result: Tensor<'b>) -> Result<Tensor<'b>> {
        Ok(if self.keeps_axes {
            result
        } else {
            result.reshape(&self.axes.remove_from(self.x.shape)?)
        })
    }
}

pub fn summed<'b>(call: Call<'b>, before: Unary<'b>, after: Unary<'b>) -> Result<Tensor<'b>> {
    let it = Reduction::new(call)?;
    it.finish(it.sum(it.x.map(before)).map(after))
}

pub fn root(x: Scalar) -> Scalar {
    if x.element.is_float() { x.sqrt() } else { x.cast(Element::F64).sqrt().cast(x.element) }
}

pub fn mean(call: Call) -> Result<Tensor> {
    let it = Reduction::new(call)?;
    let sizes =
        it.axes.flags().zip(it.x.shape).map(|(is_reduced, &size)| is_reduced.select(size, 1));
    let count = call.builder.product(&Vec::from_iter(sizes)).max(1);
    let wide = if it.x.element.is_signed() { it.x.cast(Element::I64) } else { it.x };
    it.finish(it.sum(wide).map(|sum| (sum / count.cast(sum.element)).cast(it.x.element)))
}

pub fn product(call: Call) -> Result<Tensor> {
    let it = Reduction::new(call)?;
    it.finish(it.fold(it.x, call.builder.int(it.x.element, 1), |a, b| a * b))
}

fn towards<'b>(x: Tensor<'b>, greatest: bool) -> (Scalar<'b>, Binary<'b>) {
    match greatest {
        true => (x.builder.lowest(x.element), Scalar::max),
        false => (x.builder.highest(x.element), Scalar::min),
    }
}

pub fn extreme(call: Call, greatest: bool) -> Result<Tensor> {
    let it = Reduction::new(call)?;
    let (start, f) = towards(it.x, greatest);
    it.finish(it.fold(it.x, start, f))
}

pub fn log_sum_exp(call: Call) -> Result<Tensor> {
    let it = Reduction::new(call)?;
    let (start, f) = towards(it.x, true);
    let shift = it.fold(it.x, start, f).map(|most| most.is_infinite().select(most.like(0), most));
    let sum = it.sum(it.x.zip(shift, |x, shift| (x - shift).exp())?);
    it.finish(sum.zip(shift, |sum, shift| sum.log() + shift)?)
}

/// As `int32`, with the axis kept. A NaN wins.
pub fn place_of(x: Tensor, axis: usize, greatest: bool, is_last: bool) -> Tensor {
    let (start, f) = towards(x, greatest);
    let best = x.reduce(&[axis], start, f);
    let (none, f) = towards(x.builder.vector(Element::I32, &[]), is_last);
    let places = x.builder.generate(x.shape, |at| {
        let item = x.at(at);
        (item.equals(best.at(at)) | item.is_nan()).select(at[axis].cast(Element::I32), none)
    });
    places.reduce(&[axis], none, f)
}

pub fn place_of_extreme(call: Call, greatest: bool) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = x.axis(call.int("axis", 0))?;
    call.builder.require(x.shape[axis].above(0), "its axis is empty")?;
    let places =
        place_of(x, axis, greatest, call.flag("select_last_index", false)).cast(Element::I64);
    Ok(if call.flag("keepdims", true) { places } else { places.without(&[axis]) })
}

pub fn running<'b>(call: Call<'b>, start: i64, f: Binary<'b>) -> Result<Tensor<'b>> {
    let (builder, [x, axis]) = (call.builder, call.inputs()?);
    let (is_exclusive, is_reversed) = (call.flag("exclusive", false), call.flag("reverse", false));
    let turn = |lines| if is_reversed { axes::flip(lines, 1) } else { lines };
    let mut totals = turn(axes::around(x, axis.size_on_host()?)?).scan(1, f);
    if is_exclusive {
        totals = builder.generate(totals.shape, |at| {
            at[1].above(0).select(totals.at(&replaced(at, 1, (at[1] - 1).max(0))), start)
        });
    }
    Ok(turn(totals).reshape(x.shape))
}
