//! Window functions and Fourier transforms.

use std::f64::consts::TAU;

use super::prelude::*;

/// A sum of cosines with those coefficients, whose signs alternate.
pub fn window(call: Call, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let (builder, element) =
        (call.builder, call.element("output_datatype")?.unwrap_or(Element::F32));
    ensure!(element.computed() == Element::F32, "it is not supported for {element}");
    let shape = builder.checked_shape(&[call.input(0)?.size_on_host()?])?;
    let period = shape[0] - i64::from(!call.flag("periodic", true));
    let window = builder.generate(&shape, |at| {
        let angle = at[0].cast(Element::F32) * TAU / period.cast(Element::F32);
        a - angle.sin_cos().1 * b + (angle * 2).sin_cos().1 * c
    });
    Ok(window.declare(element))
}

/// Transforms the last axis but one, as a product with the matrix of a transform of that length. The
/// last axis has a real part, and perhaps an imaginary one.
fn transform<'b>(
    x: Tensor<'b>,
    length: Size<'b>,
    is_inverse: bool,
    is_one_sided: bool,
) -> Result<Tensor<'b>> {
    let (builder, &[ref outer @ .., given, parts]) = (x.builder, x.shape) else {
        bail!("its input has too few axes")
    };
    builder.require(parts.within(1, 3), "its last axis is not of size 1 or 2")?;
    builder.require(length.above(0), "its length is not positive")?;
    let given = given.min(length);
    let x = x.part(outer.len(), builder.size(0), given);
    let bins = if is_one_sided { length / 2 + 1 } else { length };
    let shape = builder.checked_shape(&[given, parts, bins, builder.size(2)])?;
    let matrix = builder.generate(&shape, |at| {
        let turn = at[0].cast(Element::I64) * at[2].cast(Element::I64) % length.cast(Element::I64);
        let (sin, cos) = (turn.cast(x.element) * TAU / length.cast(x.element)).sin_cos();
        let is_negated = at[3].equals(if is_inverse { 0 } else { 1 });
        let entry = at[1].equals(at[3]).select(cos, is_negated.select(-sin, sin));
        if is_inverse { entry / length.cast(x.element) } else { entry }
    });
    let rows = x.reshape(&[outer, &[given * parts]].concat());
    Ok(rows.matmul(super::shapes::as_matrix(matrix, 2))?.reshape(&[outer, &shape[2..]].concat()))
}

pub fn dft(call: Call) -> Result<Tensor> {
    let (x, is_inverse, is_one_sided) =
        (call.input(0)?, call.flag("inverse", false), call.flag("onesided", false));
    ensure!(!(is_inverse && is_one_sided), "an inverse that is one-sided is not supported");
    let given = call.optional(2).map(Tensor::size_on_host).transpose()?;
    let axis =
        given.map_or(Some(call.int("axis", if call.opset() < 20 { 1 } else { -2 })), Scalar::known);
    let (axis, inner) =
        (x.axis(axis.context("an axis that is not a constant is not supported")?)?, x.axis(-2)?);
    ensure!(axis <= inner, "its axis is that of the real and imaginary parts");
    let length = call.optional(1).map_or(Ok(x.shape[axis]), Tensor::size_on_host)?;
    Ok(transform(x.move_axis(axis, inner), length, is_inverse, is_one_sided)?
        .move_axis(inner, axis))
}

pub fn stft(call: Call) -> Result<Tensor> {
    let (builder, [x, step], window) = (call.builder, call.inputs()?, call.optional(2));
    let ([batch, count, parts], step) =
        (if x.rank() == 2 { x.with_axis(2) } else { x }.dims()?, step.size_on_host()?);
    let length =
        call.optional(3).map(Tensor::size_on_host).transpose()?.or(window.map(Tensor::count));
    let length = length.context("it has neither a window nor a frame_length")?;
    builder
        .require(step.above(0) & length.within(1, count + 1), "its frames do not fit its signal")?;
    let window = window
        .map(|it| it.shaped(&[length], "its window is not as long as a frame"))
        .transpose()?;
    let (x, step) = (x.reshape(&[batch, count, parts]), step.clamp(1, count));
    let shape = builder.checked_shape(&[batch, (count - length) / step + 1, length, parts])?;
    let frames = builder.generate(&shape, |at| {
        let item = x.at(&[at[0], at[1] * step + at[2], at[3]]);
        window.map_or(item, |window| item * window.at(&at[2..3]))
    });
    transform(frames, shape[2], false, call.flag("onesided", true))
}
