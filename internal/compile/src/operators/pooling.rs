//! Pooling.

use super::prelude::*;
use super::window::{Frame, numbers, over, spatial};

fn frame<'b>(call: Call<'b>, x: Tensor<'b>) -> Result<Frame<'b>> {
    ensure!(call.ints("kernel_shape").is_some(), "it has no kernel_shape");
    Frame::read(call, &call.builder.sizes(&numbers(call, "kernel_shape", spatial(x)?.len(), 1)?))
}

fn fitted<'b>(call: Call<'b>, x: Tensor<'b>) -> Result<Frame<'b>> {
    frame(call, x)?.fit(spatial(x)?, call.flag("ceil_mode", false))
}

fn sums<'b>(x: Tensor<'b>, frame: &Frame<'b>) -> Tensor<'b> {
    let zero = x.builder.int(x.element, 0);
    frame.padded(x, zero).slide(&frame.window, None, zero, |sum, item| sum + item)
}

pub fn max(call: Call) -> Result<Vec<Tensor>> {
    let (builder, x) = (call.builder, call.input(0)?);
    let (frame, lowest, is_column_major) =
        (fitted(call, x)?, builder.lowest(x.element), call.flag("storage_order", false));
    let y = frame.padded(x, lowest).slide(&frame.window, None, lowest, Scalar::max);
    if !call.wants(1) {
        return Ok(vec![y]);
    }
    let mut order = Vec::from_iter(0..x.rank());
    if is_column_major {
        order[2..].reverse();
    }
    let ordered = |all: &[_]| Vec::from_iter(order.iter().map(|&axis| all[axis]));
    let places = builder.generate(y.shape, |at| {
        let [first] = over(builder, &frame.window.kernel, [builder.size(-1)], &|tap, [first]| {
            let (is_inside, place) = x.confine(&[&at[..2], &frame.source(&at[2..], tap)].concat());
            let item = x.at(&place);
            let is_it = first.below(0) & is_inside & (item.equals(y.at(at)) | item.is_nan());
            [is_it.select(builder.ravel(&ordered(&place), &ordered(x.shape)), first)]
        });
        first.cast(Element::I64)
    });
    Ok(vec![y, places])
}

pub fn average<'b>(call: Call<'b>, x: Tensor<'b>) -> Result<Tensor<'b>> {
    let (builder, frame) = (call.builder, fitted(call, x)?);
    let (sums, counts_padding) = (sums(x, &frame), call.flag("count_include_pad", false));
    // What `ceil_mode` adds beyond the padding never counts.
    let counts = Vec::from_iter(frame.window.places.iter().enumerate().map(|(axis, &places)| {
        let [before, after] =
            [frame.before[axis], frame.after[axis]].map(|it| it * i64::from(counts_padding));
        builder.generate(&[places], |at| {
            builder.total(x.element, frame.window.kernel[axis], |tap| {
                frame
                    .source_along(axis, at[0], tap)
                    .within(-before, x.shape[2 + axis] + after)
                    .cast(x.element)
            })
        })
    }));
    Ok(builder.generate(sums.shape, |at| {
        let along = counts.iter().zip(&at[2..]).map(|(counts, &at)| counts.at(&[at]));
        sums.at(at) / along.fold(builder.int(x.element, 1), |all, count| all * count).max(1)
    }))
}

/// The p-norm, where `sum` adds up the powers.
fn norm<'b>(call: Call<'b>, sum: impl Fn(Tensor<'b>) -> Result<Tensor<'b>>) -> Result<Tensor<'b>> {
    let p = call.count("p", Some(2))?;
    Ok(sum(call.input(0)?.map(|x| x.abs().pow(x.like(p))))?
        .map(|sum| sum.pow(sum.like(1.0 / p as f64))))
}

pub fn lp(call: Call) -> Result<Tensor> {
    norm(call, |powers| Ok(sums(powers, &fitted(call, powers)?)))
}

pub fn global<'b>(
    x: Tensor<'b>,
    reduce: fn(Tensor<'b>, &[usize]) -> Tensor<'b>,
) -> Result<Tensor<'b>> {
    Ok(reduce(x, &Vec::from_iter(2..2 + spatial(x)?.len())))
}

pub fn global_lp(call: Call) -> Result<Tensor> {
    norm(call, |powers| global(powers, Tensor::sum))
}

pub fn max_unpool(call: Call) -> Result<Tensor> {
    let (builder, [x, places]) = (call.builder, call.inputs()?);
    let frame = frame(call, x)?;
    let sizes = spatial(x)?
        .iter()
        .enumerate()
        .map(|(axis, &size)| frame.span(axis, size) - frame.before[axis] - frame.after[axis]);
    let implied = Vec::from_iter(x.shape[..2].iter().copied().chain(sizes));
    let shape = builder.checked_shape(&call.list("output_shape", 2)?.unwrap_or(implied))?;
    let (places, count) =
        (places.shaped(x.shape, "its indices do not fit its input")?, builder.product(&shape));
    places.require_indices(count)?;
    let places = places.map(|place| place.position(count).cast(Element::I32));
    Ok(builder.fill(&shape, builder.int(x.element, 0)).scatter(places, x, |_, new| new))
}
