//! The operators of object detectors.

use super::padding::edge;
use super::prelude::*;
use super::resize::Filter;
use super::window::over;
use super::{reductions, sorting};

/// All classes of all images choose their next box together, until none has one left.
pub fn non_max_suppression(call: Call) -> Result<Tensor> {
    let (builder, [boxes, scores]) = (call.builder, call.inputs()?);
    let ([batch, classes, count], is_centred) =
        (scores.dims()?, call.flag("center_point_box", false));
    let boxes =
        boxes.shaped(&[batch, count, builder.size(4)], "its boxes do not fit its scores")?;
    let most = call.optional(2).map_or(Ok(builder.size(0)), Tensor::size_on_host)?.clamp(0, count);
    let [overlap, least] = [3, 4].map(|index| call.optional(index).map(Tensor::only).transpose());
    let (overlap, least) = (overlap?, least?);
    // The least and the greatest coordinate of a box, along one of the two axes.
    let extent = |image, index, axis: i64| {
        let [a, b] = [axis, axis + 2].map(|it| boxes.at(&[image, index, builder.size(it)]));
        if is_centred { (a - b / 2, a + b / 2) } else { (a.min(b), a.max(b)) }
    };

    let open =
        scores.map(|score| least.map_or(builder.truth(true), |least| score.above(least.first())));
    let rounds = builder.collect((most, builder.truth(true)), &[open], |_, state| {
        let (open, lowest) = (state[0], builder.lowest(scores.element));
        let candidates = open.zip(scores, |is_open, score| is_open.select(score, lowest))?;
        let top = builder
            .combine([open, scores, candidates.greatest(&[2])], |[is_open, score, most]| {
                is_open & !score.below(most)
            })?;
        let (best, any) =
            (reductions::place_of(top.cast(Element::I32), 2, true, false), open.greatest(&[2]));
        let left = builder.generate(scores.shape, |at| {
            let chosen = best.at(at).position(count);
            let [[(a, b), (c, d)], [(e, f), (g, h)]] =
                [0, 1].map(|axis| [at[2], chosen].map(|index| extent(at[0], index, axis)));
            let shared = (b.min(d) - a.max(c)).max(0) * (f.min(h) - e.max(g)).max(0);
            let ratio = shared / ((b - a) * (f - e) + (d - c) * (h - g) - shared);
            open.at(at)
                & !at[2].equals(chosen)
                & !ratio.above(overlap.map_or(ratio.like(0), Tensor::first))
        });
        let again = left.greatest(&[0, 1, 2]).size_on_host()?.equals(1);
        Ok((again, vec![left, any.zip(best, |any, best| any.select(best, -1))?.without(&[2])]))
    })?;

    let chosen = rounds[1].transpose(&[1, 2, 0]);
    let places = sorting::places_of(chosen.map(|index| index.at_least(0)))?;
    Ok(builder.generate(&[places.count(), builder.size(3)], |at| {
        let place =
            builder.unravel(places.at(&at[..1]).index(), &[batch, classes, chosen.shape[2]]);
        let index = chosen.at(&chosen.confine(&place).1).index();
        at[1].equals(0).select(place[0], at[1].equals(1).select(place[1], index)).cast(Element::I64)
    }))
}

pub fn roi_align(call: Call) -> Result<Tensor> {
    let (builder, [x, regions, images]) = (call.builder, call.inputs()?);
    let ([batch, channels, height, width], [count]) = (x.dims()?, images.dims()?);
    let regions =
        regions.shaped(&[count, builder.size(4)], "its regions do not fit its indices")?;
    call.choice("mode", &[("avg", ())])?;
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred = call.opset() >= 16 && call.choice("coordinate_transformation_mode", &modes)?;
    let bins = [call.count("output_height", Some(1))?, call.count("output_width", Some(1))?];
    let (ratio, scale) = (call.int("sampling_ratio", 0), call.float("spatial_scale", 1.0));
    images.require_indices(batch)?;
    builder.require((height * width).above(0), "its input is empty")?;

    Ok(builder.generate(&[count, channels, builder.size(bins[0]), builder.size(bins[1])], |at| {
        let image = images.at(&at[..1]).position(batch);
        // Where this bin starts along each axis, its size, and its number of samples.
        let axes = [0, 1].map(|axis| {
            let corner = |it| regions.at(&[at[0], builder.size(it - axis as i64)]) * scale;
            let (start, size) =
                (corner(1) - if is_centred { 0.5 } else { 0.0 }, corner(3) - corner(1));
            let bin = if is_centred { size } else { size.max(1) } / bins[axis];
            let samples = if ratio > 0 { bin.like(ratio) } else { bin.ceil() };
            (
                start + at[2 + axis].cast(x.element) * bin,
                bin,
                samples.above(0).select(samples.min(4096), 0),
            )
        });
        let loops = [axes[0].2.index(), axes[1].2.index(), builder.size(2), builder.size(2)];
        let [sum] = over(builder, &loops, [builder.int(x.element, 0)], &|step, [sum]| {
            let [(row, a), (column, b)] = [(0, height), (1, width)].map(|(axis, size)| {
                let ((start, bin, samples), end) = (axes[axis], size.cast(x.element));
                let source = start + (step[axis].cast(x.element) + 0.5) * bin / samples;
                let inside = source.clamp(0, end - 1);
                let near = inside.floor() + step[2 + axis].cast(x.element);
                let counts = source.at_least(-1) & source.at_most(end);
                (edge(near.index(), size), counts.select(Filter::Linear.weight(near - inside), 0))
            });
            [sum + a * b * x.at(&[image, at[1], row, column])]
        });
        sum / (axes[0].2 * axes[1].2).max(1)
    }))
}
