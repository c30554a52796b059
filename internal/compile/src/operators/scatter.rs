//! Operators that replace a tensor's elements at given places.

use super::gather::{self, Tuples};
use super::prelude::*;

type Merge = for<'b> fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>;

const MERGES: [(&str, Merge); 5] = [
    ("none", |_, new| new),
    ("add", |old, new| if old.element == Element::BOOL { old | new } else { old + new }),
    ("mul", |old, new| if old.element == Element::BOOL { old & new } else { old * new }),
    ("max", |old, new| old.max(new)),
    ("min", |old, new| old.min(new)),
];

/// `place` says where the update at each place of `shape` goes.
fn scatter<'b>(
    call: Call<'b>,
    shape: &[Size<'b>],
    place: impl Fn(&[Scalar<'b>]) -> Vec<Scalar<'b>>,
) -> Result<Tensor<'b>> {
    let (builder, [x, _, updates]) = (call.builder, call.inputs()?);
    let updates = updates.shaped(shape, "its updates do not fit its indices")?;
    let places =
        builder.generate(shape, |at| builder.ravel(&place(at), x.shape).cast(Element::I32));
    Ok(x.scatter(places, updates, call.choice("reduction", &MERGES)?))
}

pub fn elements(call: Call) -> Result<Tensor> {
    let ([x, indices], axis) = (call.inputs()?, gather::elements_axis(call)?);
    scatter(call, indices.shape, |at| replaced(at, axis, indices.at(at).position(x.shape[axis])))
}

pub fn nd(call: Call) -> Result<Tensor> {
    let tuples = Tuples::new(call.input(0)?, call.input(1)?, 0)?;
    scatter(call, &tuples.shape, |at| tuples.place(at))
}

pub fn tensor_scatter(call: Call) -> Result<Tensor> {
    let (builder, [cache, update]) = (call.builder, call.inputs()?);
    let axis = cache.axis(call.int("axis", -2))?;
    let wraps = call.choice("mode", &[("linear", false), ("circular", true)])?;
    let (room, count) =
        (cache.shape[axis], *update.shape.get(axis).context("its update has too few axes")?);
    let update =
        update.shaped(&replaced(cache.shape, axis, count), "its update does not fit its cache")?;
    builder.require_of(
        count.at_most(room),
        "its update is longer than its cache",
        update.shape,
        cache.shape,
    )?;
    let zeros = || builder.fill(&cache.shape[..1], builder.int(Element::I64, 0));
    let last = if wraps { builder.size(i32::MAX as i64 - 1) } else { room - count };
    let starts = gather::lengths(call.optional(2).unwrap_or_else(zeros), cache.shape[0], last)?;
    Ok(builder.generate(cache.shape, |at| {
        let offset = at[axis] - starts.at(&at[..1]).index();
        let (is_new, place) =
            update.confine(&replaced(at, axis, if wraps { offset.modulo(room) } else { offset }));
        is_new.select(update.at(&place), cache.at(at))
    }))
}
