//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::prelude::*;

pub fn relu(x: Scalar) -> Scalar {
    x.below(0).select(x.like(0), x)
}

pub fn leaky<'b>(x: Scalar<'b>, slope: Scalar<'b>) -> Scalar<'b> {
    x.below(0).select(x * slope, x)
}

pub fn prelu(call: Call) -> Result<Tensor> {
    let [x, slope] = call.inputs()?;
    // At first a vector had a slope for each channel.
    let is_for_channels = call.opset() < 7 && slope.rank() == 1 && !slope.count().is(1);
    x.zip(if is_for_channels { super::axes::along(slope, x, 1)? } else { slope }, leaky)
}

pub fn leaky_relu<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    leaky(x, x.like(call.float("alpha", 0.01)))
}

pub fn thresholded_relu<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    x.above(call.float("alpha", 1.0)).select(x, 0)
}

pub fn elu<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    x.below(0).select(x.exp_m1() * call.float("alpha", 1.0), x)
}

pub fn celu<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    let alpha = call.float("alpha", 1.0);
    x.max(0) + ((x / alpha).exp_m1() * alpha).min(0)
}

pub fn selu<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    x.above(0).select(x, x.exp_m1() * call.float("alpha", 1.673_263_2))
        * call.float("gamma", 1.050_701)
}

pub fn hard_sigmoid<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    (x * call.float("alpha", 0.2) + call.float("beta", 0.5)).clamp(0, 1)
}

pub fn shrink<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    let (bias, limit) = (call.float("bias", 0.0), call.float("lambd", 0.5));
    let real = if x.element.is_float() { x } else { x.cast(Element::F32) };
    real.below(-limit).select(real + bias, real.above(limit).select(real - bias, 0)).cast(x.element)
}

pub fn exact_gelu(x: Scalar) -> Scalar {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1)
}

fn tanh_gelu(x: Scalar) -> Scalar {
    x * 0.5 * (((x * x * 0.044_715 + 1) * x * FRAC_2_PI.sqrt()).tanh() + 1)
}

pub fn gelu(call: Call) -> Result<Tensor> {
    let is_exact = call.choice("approximate", &[("none", true), ("tanh", false)])?;
    Ok(call.input(0)?.map(if is_exact { exact_gelu } else { tanh_gelu }))
}

pub fn fast_gelu(call: Call) -> Result<Tensor> {
    Ok(super::products::biased(call.input(0)?, call.optional(1))?.map(tanh_gelu))
}

/// For inference, which drops nothing.
pub fn dropout(call: Call) -> Result<Vec<Tensor>> {
    let (builder, x) = (call.builder, call.input(0)?);
    call.ignore(&["seed", "is_test"]);
    let ratio = call.number("ratio", 1, x.element)?;
    if let Some(trains) = call.optional(2) {
        let drops_none = || ratio.map_or(builder.truth(false), |ratio| ratio.first().equals(0));
        let trains = trains.only()?;
        ensure!(trains.is_early(), "a training_mode that is not a constant is not supported");
        trains.require_each("training is not supported", |trains, _| !trains | drops_none())?;
    }
    let kept = builder.int(if call.opset() < 10 { x.element } else { Element::BOOL }, 1);
    Ok(vec![x, builder.fill(x.shape, kept)])
}
