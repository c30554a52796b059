//! Operators that choose elements by their values.

use super::prelude::*;
use crate::mlir::Carried;

/// The flat places of the elements that are not zero, as `int32`.
pub fn places_of(mask: Tensor) -> Result<Tensor> {
    let (builder, length) = (mask.builder, mask.count());
    let marks = mask.flatten().map(|it| it.cast(Element::BOOL).cast(Element::I32));
    let count = marks.sum(&[0]).size_on_host()?.clamp(0, length);
    let so_far = marks.scan(0, |a, b| a + b);
    Ok(builder.generate(&[count], |at| {
        let is_before = |place| so_far.at(&[place]).index().at_most(at[0]);
        builder.bisect([length.like(0), length - 1], length, is_before).cast(Element::I32)
    }))
}

pub fn non_zero(call: Call) -> Result<Tensor> {
    let (builder, x) = (call.builder, call.input(0)?);
    let (x, places) = (if x.rank() == 0 { x.flatten() } else { x }, places_of(x)?);
    Ok(coordinates(places, x.shape, builder.size(x.rank() as i64)))
}

/// A row for each axis of `shape`, and a column for each of the flat places.
pub fn coordinates<'b>(places: Tensor<'b>, shape: &[Size<'b>], rank: Size<'b>) -> Tensor<'b> {
    places.builder.generate(&[rank, places.count()], |at| {
        let axes = (0_i64..).zip(places.builder.unravel(places.at(&at[1..]).index(), shape));
        axes.fold(at[0], |other, (axis, own)| at[0].equals(axis).select(own, other))
            .cast(Element::I64)
    })
}

pub fn compress(call: Call) -> Result<Tensor> {
    let [x, condition] = call.inputs()?;
    let (x, axis) = match call.optional_int("axis") {
        Some(axis) => (x, x.axis(axis)?),
        None => (x.flatten(), 0),
    };
    let [length] = condition.dims()?;
    let places = places_of(condition.part(0, length.like(0), length.min(x.shape[axis])))?;
    Ok(call.builder.generate(&replaced(x.shape, axis, places.count()), |at| {
        x.at(&replaced(at, axis, places.at(&[at[axis]]).position(x.shape[axis])))
    }))
}

/// For each row of a matrix, the places of its elements in a stable order. NaN is the greatest.
///
/// It is a merge sort in which each place of each pass finds its element by bisection, and so needs
/// no other's result.
fn order_of(x: Tensor, descends: bool) -> Result<Tensor> {
    let (builder, length) = (x.builder, x.shape[1]);
    let tensors = vec![builder.generate(x.shape, |at| at[1].cast(Element::I32))];
    let start = Carried { goes_on: length.above(1), sizes: vec![builder.size(1)], tensors };
    let sorted = builder.iterate(&start, 1, |Carried { sizes, tensors, .. }| {
        let (width, order) = (sizes[0].clamp(1, length.max(1)), tensors[0]);
        let merged = builder.generate(x.shape, |at| {
            let place = |index| order.at(&[at[0], super::padding::edge(index, length)]);
            let stays_ahead = |left, right| {
                let [a, b] = [left, right].map(|it| x.at(&[at[0], place(it).position(length)]));
                let (less, more) = if descends { (b, a) } else { (a, b) };
                less.at_most(more) | more.is_nan()
            };
            let start = at[1] - at[1] % (width * 2);
            let (middle, end) = ((start + width).min(length), (start + width * 2).min(length));
            // The next of the right half, once the left half has given all before `left`.
            let right = |left| middle + at[1] - left;
            let bounds = [start.max(right(end)), at[1].min(middle)];
            let left = builder.bisect(bounds, length, |left| stays_ahead(left, right(left) - 1));
            let is_left =
                left.below(middle) & (right(left).at_least(end) | stays_ahead(left, right(left)));
            place(is_left.select(left, right(left)))
        });
        Ok(Carried {
            goes_on: (width * 2).below(length),
            sizes: vec![width * 2],
            tensors: vec![merged],
        })
    })?;
    Ok(sorted.tensors[0])
}

pub fn top_k(call: Call) -> Result<Vec<Tensor>> {
    let (builder, x) = (call.builder, call.input(0)?);
    let (axis, last) = (x.axis(call.int("axis", -1))?, x.axis(-1)?);
    call.ignore(&["sorted"]);
    let count = match call.optional_int("k") {
        Some(count) => builder.size(count),
        None => call.input(1)?.size_on_host()?,
    };
    builder.require(count.within(0, x.shape[axis] + 1), "its k is out of range")?;
    let (count, x) = (count.clamp(0, i64::from(i32::MAX)), x.move_axis(axis, last));
    let rows = super::shapes::as_matrix(x, last);
    let order = order_of(rows, call.flag("largest", true))?.part(1, count.like(0), count);
    let values =
        builder.generate(order.shape, |at| rows.at(&[at[0], order.at(at).position(rows.shape[1])]));
    let shape = replaced(x.shape, last, count);
    Ok([values, order.cast(Element::I64)].map(|it| it.reshape(&shape).move_axis(last, axis)).into())
}
