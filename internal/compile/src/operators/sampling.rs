//! Sampling an image at a grid of coordinates.

use super::padding::{edge, reflect};
use super::prelude::*;
use super::resize::Filter;
use super::window::{over, spatial};

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

pub fn grid_sample(call: Call) -> Result<Tensor> {
    let (builder, [x, grid]) = (call.builder, call.inputs()?);
    let (sizes, aligns, cubic) =
        (spatial(x)?, call.flag("align_corners", false), Filter::Cubic(-0.75));
    let linear = [("linear", Filter::Linear), ("bilinear", Filter::Linear)];
    let others = [("nearest", Filter::Nearest), ("cubic", cubic), ("bicubic", cubic)];
    let filter = call.choice("mode", &[&linear[..], &others].concat())?;
    let modes = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection),
    ];
    let (outside, rank) = (call.choice("padding_mode", &modes)?, sizes.len());
    let places = grid.shape.get(1..=rank).context("its grid has too few axes")?;
    let expected = [&x.shape[..1], places, &[builder.size(rank as i64)]].concat();
    let grid = grid.shaped(&expected, "its grid does not fit its input")?;
    builder.require(builder.product(sizes).above(0), "its input is empty")?;

    let taps = if filter == Filter::Nearest { 1 } else { 2 * filter.reach() };
    Ok(builder.generate(&[&x.shape[..2], places].concat(), |at| {
        // The grid has the last axis first, from -1 to 1.
        let sources = Vec::from_iter((0..rank as i64).rev().zip(sizes).map(|(axis, size)| {
            let given = grid.at(&[&at[..1], &at[2..], &[builder.size(axis)]].concat()) + 1;
            let size = size.cast(given.element);
            if aligns { given / 2 * (size - 1) } else { (given * size - 1) / 2 }.clamp(-1e9, 1e9)
        }));
        over(
            builder,
            &vec![builder.size(taps); rank],
            [builder.int(x.element, 0)],
            &|tap, [sum]| {
                let (mut place, mut weight, mut counts) =
                    (at[..2].to_vec(), sum.like(1), builder.truth(true));
                for ((&source, &tap), &size) in sources.iter().zip(tap).zip(sizes) {
                    let near = if taps == 1 {
                        source.round()
                    } else {
                        source.floor() + tap.cast(source.element) - (taps / 2 - 1)
                    };
                    weight = if taps == 1 {
                        weight
                    } else {
                        weight * filter.weight(near - source).cast(x.element)
                    };
                    let near = near.index();
                    counts =
                        counts & (builder.truth(outside != Outside::Zeros) | near.within(0, size));
                    place.push(match outside {
                        Outside::Reflection if aligns => reflect(near, size),
                        Outside::Reflection => {
                            near.modulo(size * 2).min(size * 2 - 1 - near.modulo(size * 2))
                        }
                        _ => edge(near, size),
                    });
                }
                [counts.select(sum + weight * x.at(&place), sum)]
            },
        )[0]
    }))
}

pub fn affine_grid(call: Call) -> Result<Tensor> {
    let (builder, [theta, shape], aligns) =
        (call.builder, call.inputs()?, call.flag("align_corners", false));
    let shape = builder.checked_shape(&shape.to_host()?)?;
    let [batch, _, ref sizes @ ..] = shape[..] else { bail!("its size has too few axes") };
    let rank = builder.size(sizes.len() as i64);
    let theta = theta.shaped(&[batch, rank, rank + 1], "its matrices do not fit its size")?;
    Ok(builder.generate(&[&[batch], sizes, &[rank]].concat(), |at| {
        let entry = |column| theta.at(&[at[0], at[sizes.len() + 1], column]);
        (0..).zip(at[1..].iter().zip(sizes).rev()).fold(
            entry(rank),
            |sum, (column, (place, size))| {
                let (place, size) = (place.cast(theta.element), size.cast(theta.element));
                let spread =
                    if aligns { place * 2 / (size - 1).max(1) } else { (place * 2 + 1) / size };
                sum + entry(builder.size(column)) * (spread - 1)
            },
        )
    }))
}
