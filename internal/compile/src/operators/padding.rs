//! Padding and cropping.

use super::axes::Axes;
use super::prelude::*;

/// Takes a place outside an axis of that size to one within it.
type Fold = for<'b> fn(Scalar<'b>, Size<'b>) -> Scalar<'b>;

pub fn edge<'b>(at: Scalar<'b>, size: Size<'b>) -> Scalar<'b> {
    at.min(size - 1).max(0)
}

/// About the first and the last element.
pub fn reflect<'b>(at: Scalar<'b>, size: Size<'b>) -> Scalar<'b> {
    let period = (size * 2 - 2).max(1);
    let at = at.abs() % period;
    at.min(period - at)
}

pub fn pad(call: Call) -> Result<Tensor> {
    let (builder, x) = (call.builder, call.input(0)?);
    let wrap: Fold = |at, size| at.modulo(size);
    let modes = [
        ("constant", None),
        ("edge", Some(edge as Fold)),
        ("reflect", Some(reflect)),
        ("wrap", Some(wrap)),
    ];
    let (fold, value) = (call.choice("mode", &modes)?, call.number("value", 2, x.element)?);
    let axes = Axes::distinct(x, call.list("axes", 3)?, x.rank())?;
    let pads = call.list("pads", 1)?.context("it has no pads")?;
    ensure!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    let pads = Vec::from_iter(pads.iter().map(|pad| pad.clamp(-(1 << 32), 1 << 32)));
    let ((before, after), zeros) = (pads.split_at(axes.len()), vec![builder.size(0); x.rank()]);
    resized(x, &axes.distribute(before, &zeros)?, &axes.distribute(after, &zeros)?, fold, value)
}

/// A negative amount crops, and does so before any padding.
fn resized<'b>(
    x: Tensor<'b>,
    before: &[Size<'b>],
    after: &[Size<'b>],
    fold: Option<Fold>,
    value: Option<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    let builder = x.builder;
    let each = |f: &dyn Fn(usize) -> Size<'b>| Vec::from_iter((0..x.rank()).map(f));
    let shape = builder.checked_shape(&each(&|it| x.shape[it] + before[it] + after[it]))?;
    let kept = each(&|it| (x.shape[it] + before[it].min(0) + after[it].min(0)).max(0));
    // IREE copies the cropped part in one kernel, whose grid it cannot derive from such amounts.
    let is_fixed = |it: usize| before[it].known().and(after[it].known()).is_some();
    let kept =
        each(&|it| if is_fixed(it) || fold.is_some() { kept[it] } else { kept[it].hidden() });
    let starts = each(&|it| (-before[it]).clamp(0, x.shape[it]));
    let cropped = x.slice(&starts, &kept, &each(&|_| builder.size(1)));
    let before = each(&|it| before[it].clamp(0, shape[it]));
    let Some(fold) = fold else {
        let value = value.unwrap_or_else(|| builder.fill(&[], builder.int(x.element, 0)));
        ensure!(value.element == x.element, "it pads {} with {}", x.element, value.element);
        return Ok(if shape == kept { cropped } else { cropped.pad_with(&before, &shape, value) });
    };
    let has_source = cropped.count().above(0) | builder.product(&shape).equals(0);
    builder.require(has_source, "it has no elements to pad with")?;
    Ok(builder.generate(&shape, |at| {
        cropped.at(&each(&|it| match before[it].is(0) && shape[it] == kept[it] {
            true => at[it],
            false => fold(at[it] - before[it], kept[it]),
        }))
    }))
}

pub fn center_crop_pad(call: Call) -> Result<Tensor> {
    let (builder, [x, sizes]) = (call.builder, call.inputs()?);
    let axes = Axes::distinct(x, call.ints("axes").map(|axes| builder.sizes(axes)), x.rank())?;
    let shape = axes.distribute(&builder.checked_shape(&sizes.to_host()?)?, x.shape)?;
    let growth = shape.iter().zip(x.shape).map(|(&new, &old)| new - old);
    let (before, after): (Vec<_>, Vec<_>) = growth.map(|it| (it / 2, it - it / 2)).unzip();
    resized(x, &before, &after, None, None)
}
