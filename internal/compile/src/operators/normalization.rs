//! Softmax, and the normalising layers.

use super::axes::along;
use super::prelude::*;
use super::products::biased;
use super::{gather, reductions, shapes};

/// Before this opset, `Softmax` and its kin worked on all axes from theirs on.
const ONE_AXIS: i64 = 13;

pub type Lines<'b> = fn(Tensor<'b>, usize) -> Tensor<'b>;

pub fn along_axis<'b>(call: Call<'b>, f: Lines<'b>) -> Result<Tensor<'b>> {
    as_of_opset(call, call.opset(), call.input(0)?, f)
}

pub fn as_of_opset<'b>(
    call: Call<'b>,
    opset: i64,
    x: Tensor<'b>,
    f: Lines<'b>,
) -> Result<Tensor<'b>> {
    let axis = x.axis(call.int("axis", if opset < ONE_AXIS { 1 } else { -1 }))?;
    let is_one_axis = opset >= ONE_AXIS || axis + 1 == x.rank();
    Ok(if is_one_axis { f(x, axis) } else { f(shapes::as_matrix(x, axis), 1).reshape(x.shape) })
}

/// `lines` has the shape of `x`, but for some sizes of 1.
fn with<'b>(
    x: Tensor<'b>,
    lines: Tensor<'b>,
    f: impl Fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>,
) -> Tensor<'b> {
    x.builder.generate(x.shape, |at| f(x.at(at), lines.at(at)))
}

pub fn softmax(x: Tensor, axis: usize) -> Tensor {
    let powers = with(x, x.greatest(&[axis]), |x, most| (x - most).exp());
    with(powers, powers.sum(&[axis]), |power, sum| power / sum)
}

pub fn log_softmax(x: Tensor, axis: usize) -> Tensor {
    let shifted = with(x, x.greatest(&[axis]), |x, most| x - most);
    with(shifted, shifted.map(Scalar::exp).sum(&[axis]).map(Scalar::log), |x, log| x - log)
}

pub fn hardmax(x: Tensor, axis: usize) -> Tensor {
    let best = reductions::place_of(x, axis, true, false);
    x.builder.generate(x.shape, |at| best.at(at).index().equals(at[axis]).cast(x.element))
}

struct Moments<'b> {
    mean: Tensor<'b>,
    centred: Tensor<'b>,
    variance: Tensor<'b>,
}

impl<'b> Moments<'b> {
    fn of(x: Tensor<'b>, axes: &[usize]) -> Self {
        let mean = x.mean(axes);
        Self { mean, ..Self::about_zero(with(x, mean, |x, mean| x - mean), axes) }
    }

    fn about_zero(x: Tensor<'b>, axes: &[usize]) -> Self {
        let variance = x.map(|x| x * x).mean(axes);
        Self { mean: variance.map(|it| it.like(0)), centred: x, variance }
    }

    /// Gives the result, the mean, and the inverse of the standard deviation.
    fn normalize(
        &self,
        epsilon: f64,
        scale: Tensor<'b>,
        bias: Option<Tensor<'b>>,
    ) -> Result<Vec<Tensor<'b>>> {
        let (x, factor) = (self.centred, self.variance.map(|it| (it + epsilon).sqrt().inverse()));
        scale.require_fit(x.shape)?;
        let scaled = x.builder.generate(x.shape, |at| {
            x.at(at) * factor.at(at) * scale.spread(at, x.shape).cast(x.element)
        });
        let [mean, factor] =
            [self.mean, factor].map(|it| it.cast(Element::F32).declare(Element::F32));
        Ok(vec![biased(scaled, bias)?, mean, factor])
    }
}

fn axes_from(first: usize, x: Tensor) -> Vec<usize> {
    (first..x.rank()).collect()
}

fn epsilon(call: Call) -> f64 {
    // Statistics are never computed in less than a float.
    call.ignore(&["stash_type"]);
    call.float("epsilon", 1e-5)
}

pub fn batch(call: Call) -> Result<Vec<Tensor>> {
    let (builder, whole, momentum) = (call.builder, call.input(0)?, call.float("momentum", 0.9));
    call.only_with("spatial", 1)?;
    call.ignore(&["is_test"]);
    let x = if whole.rank() == 1 { whole.with_axis(1) } else { whole };
    let channels = |index| along(call.input(index)?.cast(x.element), x, 1);
    let (scale, bias, mut mean, mut variance) =
        (channels(1)?, channels(2)?, channels(3)?, channels(4)?);
    let mut running = Vec::new();
    if call.flag("training_mode", false) {
        let now = Moments::of(x, &replaced(&axes_from(1, x), 0, 0));
        for (old, new) in [(&mut mean, now.mean), (&mut variance, now.variance)] {
            let new = new.reshape(old.shape);
            running.push(
                with(*old, new, |old, new| old * momentum + new * (1.0 - momentum)).flatten(),
            );
            *old = new;
        }
    }
    let epsilon = epsilon(call);
    let factor = with(scale, variance, |scale, variance| scale / (variance + epsilon).sqrt());
    let shift =
        builder.combine([bias, mean, factor], |[bias, mean, factor]| bias - mean * factor)?;
    let y = builder.combine([x, factor, shift], |[x, factor, shift]| x * factor + shift)?;
    Ok([vec![y.reshape(whole.shape)], running].concat())
}

pub fn instance(call: Call) -> Result<Tensor> {
    let [x, scale, bias] = call.inputs()?;
    let (scale, bias) = (along(scale, x, 1)?, along(bias, x, 1)?);
    Ok(Moments::of(x, &axes_from(2, x)).normalize(epsilon(call), scale, Some(bias))?[0])
}

pub fn group(call: Call) -> Result<Tensor> {
    let (builder, [x, scale, bias]) = (call.builder, call.inputs()?);
    let (groups, one) = (builder.size(call.count("num_groups", None)?), builder.size(1));
    let &[batch, channels, ref rest @ ..] = x.shape else { bail!("its input has too few axes") };
    builder.require((channels % groups).equals(0), "its groups do not divide its channels")?;
    let grouped = x.reshape(&[batch, groups, channels / groups, builder.product(rest)]);
    // At first the scale and the bias were for each group.
    let each = if call.opset() < 21 { one } else { channels / groups };
    let shaped = |shape| builder.agree(&[groups * each], shape, "its scale or bias does not fit");
    shaped(scale.shape).and(shaped(bias.shape))?;
    let [scale, bias] = [scale, bias].map(|it| it.reshape(&[groups, each, one]));
    Ok(Moments::of(grouped, &[2, 3]).normalize(epsilon(call), scale, Some(bias))?[0]
        .reshape(x.shape))
}

pub fn layer(call: Call) -> Result<Vec<Tensor>> {
    let [x, scale] = call.inputs()?;
    let axes = axes_from(x.axis(call.int("axis", -1))?, x);
    Moments::of(x, &axes).normalize(epsilon(call), scale, call.optional(2))
}

pub fn root_mean_square(call: Call) -> Result<Vec<Tensor>> {
    let [x, scale] = call.inputs()?;
    let axes = axes_from(x.axis(call.int("axis", -1))?, x);
    let results = Moments::about_zero(x, &axes).normalize(epsilon(call), scale, None)?;
    Ok(vec![results[0].cast(scale.element).declare(scale.declared()), results[2]])
}

pub fn mean_variance(call: Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = call.ints("axes").unwrap_or(&[0, 2, 3]).iter().map(|&axis| x.axis(axis));
    let mut axes = axes.collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    let Moments { centred, variance, .. } = Moments::of(x, &axes);
    Ok(with(centred, variance, |x, variance| x / (variance.sqrt() + 1e-9)))
}

pub fn lp(call: Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = [x.axis(call.int("axis", -1))?];
    let norm = match call.int("p", 2) {
        1 => x.map(Scalar::abs).sum(&axes),
        2 => x.map(|x| x * x).sum(&axes).map(Scalar::sqrt),
        other => bail!("p={other} is not supported"),
    };
    Ok(with(x, norm, |x, norm| norm.equals(0).select(norm, x / norm)))
}

pub fn local_response(call: Call) -> Result<Tensor> {
    let (builder, x, size) = (call.builder, call.input(0)?, call.count("size", None)?);
    let (alpha, beta, bias) =
        (call.float("alpha", 1e-4), call.float("beta", 0.75), call.float("bias", 1.0));
    let channel = x.axis(1)?;
    Ok(builder.generate(x.shape, |at| {
        let squares = builder.total(x.element, builder.size(size), |step| {
            let (is_inside, place) =
                x.confine(&replaced(at, channel, at[channel] + step - (size - 1) / 2));
            let item = x.at(&place);
            is_inside.select(item * item, 0)
        });
        x.at(at) * ((squares * (alpha / size as f64) + bias).log() * -beta).exp()
    }))
}

/// A residual sum, and its layer normalisation.
pub fn skip(call: Call, centres: bool) -> Result<Vec<Tensor>> {
    let [x, skip, scale] = call.inputs()?;
    let (shift, bias) =
        if centres { (call.optional(3), call.optional(4)) } else { (None, call.optional(3)) };
    let (sum, axes) = (biased(biased(x, Some(skip))?, bias)?, [x.axis(-1)?]);
    let moments = if centres { Moments::of(sum, &axes) } else { Moments::about_zero(sum, &axes) };
    call.ignore(&["stash_type"]);
    Ok([moments.normalize(call.float("epsilon", 1e-12), scale, shift)?, vec![sum]].concat())
}

/// BERT's sum of the embeddings of words, positions and segments, and its layer normalisation.
pub fn embed(call: Call) -> Result<Vec<Tensor>> {
    let (builder, words) = (call.builder, call.input(0)?);
    let ([batch, length], zero) = (words.dims()?, builder.int(Element::I32, 0));
    call.ignore(&["mask_index_type"]);
    let look_up = |table, indices| gather::rows(call.input(table)?, indices);
    let in_order = || builder.generate(&[length], |at| at[0].cast(Element::I32));
    let positions = look_up(3, call.optional(8).unwrap_or_else(in_order))?;
    let segments = call.optional(1).map(|segments| look_up(4, segments)).transpose()?;
    let sum = biased(biased(look_up(2, words)?, Some(positions))?, segments)?;
    let y = Moments::of(sum, &[2]).normalize(
        call.float("epsilon", 1e-12),
        call.input(5)?,
        call.optional(6),
    )?;
    let lengths = match call.optional(7) {
        Some(mask) => {
            let mask = mask.shaped(words.shape, "its mask does not fit its words")?;
            mask.map(|it| it.equals(1).cast(Element::I32)).sum(&[1]).flatten()
        }
        None => builder.fill(&[batch], zero),
    };
    Ok(vec![y[0], lengths, sum])
}
