//! Operators on quantized tensors.

use super::prelude::*;
use super::products::{biased, transposed};
use super::quantization::{Quantizer, centred, dynamic, fitted, rounded, zero_point};
use super::{activations, convolution, normalization};

const F32: Element = Element::F32;
const I32: Element = Element::I32;

/// A parameter of the left matrix. One that is a vector is for its rows.
fn of_rows(values: Tensor) -> Tensor {
    if values.rank() == 1 && !values.count().is(1) {
        values.with_axis(1)
    } else {
        of_columns(values)
    }
}

fn of_columns(values: Tensor) -> Tensor {
    if values.count().is(1) { values.reshape(&[]) } else { values }
}

/// Exact, in `int32`. The bytes are multiplied as they are, and the zero points correct the sums.
fn product<'b>([a, a_zero]: [Tensor<'b>; 2], [b, b_zero]: [Tensor<'b>; 2]) -> Result<Tensor<'b>> {
    let signed = |x: Tensor<'b>| match x.element {
        Element::U8 => Ok(x.map(|x| (x ^ 128).cast(Element::I8))),
        Element::I8 => Ok(x),
        other => bail!("it is not supported for {other}"),
    };
    let (a, b, a_zero, b_zero) =
        (signed(a)?, signed(b)?, signed(of_rows(a_zero))?, signed(of_columns(b_zero))?);
    let raw = a.matmul_as(b, I32)?;
    let (left, right) = (
        if a.rank() == 1 { a.with_axis(0) } else { a },
        if b.rank() == 1 { b.with_axis(1) } else { b },
    );
    let (depth, sum) =
        (left.shape[left.rank() - 1], |x: Tensor<'b>, back| x.cast(I32).sum(&[x.rank() - back]));
    let (rows, columns) = (sum(left, 1), sum(right, 2));
    let shape = a.builder.broadcast(rows.shape, columns.shape)?;
    a_zero.require_fit(&shape).and(b_zero.require_fit(&shape))?;
    let matrices = raw.reshape(&shape);
    let exact = a.builder.generate(&shape, |at| {
        let [rows, columns, a_zero, b_zero] =
            [rows, columns, a_zero, b_zero].map(|it| it.spread(at, &shape).cast(I32));
        matrices.at(at) - a_zero * columns - b_zero * (rows - a_zero * depth.cast(I32))
    });
    Ok(exact.reshape(raw.shape))
}

/// The input at `index`, and its zero point at `zero`.
fn with_zero(call: Call, index: usize, zero: usize) -> Result<[Tensor; 2]> {
    let x = call.input(index)?;
    Ok([x, zero_point(call, zero, x.element)])
}

fn joint_scale<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Result<Tensor<'b>> {
    of_rows(a).zip(of_columns(b), |a, b| a * b)
}

fn to_float<'b>(sums: Tensor<'b>, scale: Tensor<'b>) -> Result<Tensor<'b>> {
    sums.zip(scale, |sum, scale| sum.cast(F32) * scale)
}

/// From sums in units of `scale` to the output's quantization.
fn requantized<'b>(
    sums: Tensor<'b>,
    scale: Tensor<'b>,
    output: Quantizer<'b>,
) -> Result<Tensor<'b>> {
    rounded(to_float(sums, scale.zip(output.scale, |own, output| own / output)?)?, output.zero)
}

pub fn matmul_integer(call: Call) -> Result<Tensor> {
    product(with_zero(call, 0, 2)?, with_zero(call, 1, 3)?)
}

pub fn matmul(call: Call) -> Result<Tensor> {
    let sums = product(with_zero(call, 0, 2)?, with_zero(call, 3, 5)?)?;
    requantized(
        sums,
        joint_scale(call.input(1)?, call.input(4)?)?,
        Quantizer::single(call, 6, Element::U8)?,
    )
}

pub fn matmul_integer_to_float(call: Call) -> Result<Tensor> {
    let sums = product(with_zero(call, 0, 4)?, with_zero(call, 1, 5)?)?;
    biased(to_float(sums, joint_scale(call.input(2)?, call.input(3)?)?)?, call.optional(6))
}

pub fn dynamic_matmul(call: Call) -> Result<Tensor> {
    let [a, scale, zero] = dynamic(call.input(0)?)?;
    let sums = product([a, zero], with_zero(call, 1, 3)?)?;
    biased(to_float(sums, joint_scale(scale, call.input(2)?)?)?, call.optional(4))
}

pub fn gemm(call: Call) -> Result<Tensor> {
    let ([a, a_zero], [b, b_zero]) = (with_zero(call, 0, 2)?, with_zero(call, 3, 5)?);
    let sums =
        product([transposed(call, "transA", a), a_zero], [transposed(call, "transB", b), b_zero])?;
    let (sums, alpha) = (biased(sums, call.optional(6))?, call.float("alpha", 1.0));
    let scale = joint_scale(call.input(1)?.map(|scale| scale * alpha), call.input(4)?)?;
    match call.optional(7) {
        Some(_) => requantized(sums, scale, Quantizer::single(call, 7, a.element)?),
        None => to_float(sums, scale),
    }
}

/// In `int32`. Floats are the quicker, and are exact while no sum passes 2^24.
fn convolve<'b>(
    call: Call<'b>,
    [x, x_zero]: [Tensor<'b>; 2],
    [w, w_zero]: [Tensor<'b>; 2],
    element: Element,
) -> Result<Tensor<'b>> {
    let (x, w) = (centred(x, x_zero.only()?)?, centred(w, fitted(w_zero, w, 0, 0)?)?);
    Ok(convolution::convolve(call, x.cast(element), w.cast(element))?.cast(I32))
}

pub fn conv_integer(call: Call) -> Result<Tensor> {
    let weights = with_zero(call, 1, 3)?;
    let taps = call.builder.product(weights[0].shape.get(1..).unwrap_or_default());
    let element = if (taps * (255 * 255)).at_most(1 << 24).is(1) { F32 } else { I32 };
    convolve(call, with_zero(call, 0, 2)?, weights, element)
}

pub fn conv(call: Call) -> Result<Tensor> {
    // A larger sum becomes a float anyway, to be scaled.
    let sums = convolve(call, with_zero(call, 0, 2)?, with_zero(call, 3, 5)?, F32)?;
    let scale = call.input(1)?.only()?.zip(fitted(call.input(4)?, sums, 1, 0)?, |x, w| x * w)?;
    requantized(
        convolution::with_bias(sums, call.optional(8))?,
        scale,
        Quantizer::single(call, 6, Element::U8)?,
    )
}

/// The input at `index` as floats, by the scale and the zero point that follow it.
fn real(call: Call, index: usize) -> Result<Tensor> {
    let x = call.input(index)?;
    Quantizer::single(call, index + 1, x.element)?.dequantize(x)
}

pub fn unary<'b>(
    call: Call<'b>,
    f: impl Fn(Tensor<'b>) -> Result<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    Quantizer::single(call, 3, call.input(0)?.element)?.quantize(f(real(call, 0)?)?)
}

pub fn binary<'b>(
    call: Call<'b>,
    f: fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>,
) -> Result<Tensor<'b>> {
    Quantizer::single(call, 6, call.input(0)?.element)?
        .quantize(real(call, 0)?.zip(real(call, 3)?, f)?)
}

pub fn leaky_relu(call: Call) -> Result<Tensor> {
    unary(call, |x| Ok(x.map(|x| activations::leaky_relu(call, x))))
}

pub fn softmax(call: Call) -> Result<Tensor> {
    unary(call, |x| {
        normalization::as_of_opset(call, call.int("opset", 13), x, normalization::softmax)
    })
}

pub fn pool<'b>(
    call: Call<'b>,
    f: impl Fn(Tensor<'b>) -> Result<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    unary(call, |x| {
        let channels = x.axis(if call.flag("channels_last", false) { -1 } else { 1 })?;
        Ok(f(x.move_axis(channels, 1))?.move_axis(1, channels))
    })
}

pub fn concat(call: Call) -> Result<Tensor> {
    let (first, count) = (call.input(2)?, call.inputs_from(2)?.len() / 3);
    let output = Quantizer::single(call, 0, first.element)?;
    let parts = (0..count).map(|part| output.quantize(real(call, 2 + 3 * part)?));
    call.builder.concat(&parts.collect::<Result<Vec<_>>>()?, first.axis(call.int("axis", 1))?)
}

pub fn select(call: Call) -> Result<Tensor> {
    let inputs = [call.input(0)?, real(call, 1)?, real(call, 4)?];
    let chosen = call.builder.combine(inputs, |[condition, a, b]| condition.select(a, b))?;
    Quantizer::single(call, 7, call.input(1)?.element)?.quantize(chosen)
}

/// The weights stay packed in the module, and each call unpacks them.
pub fn matmul_n_bits<'b>(call: Call<'b>) -> Result<Tensor<'b>> {
    let (builder, [x, packed, scales], bits) = (call.builder, call.inputs()?, call.int("bits", 4));
    ensure!([2, 4, 8].contains(&bits), "bits={bits} is not supported");
    // It permits less accuracy, and asks for none.
    call.ignore(&["accuracy_level"]);
    call.only_with("weight_prepacked", 0)?;
    let (depth, columns, block) =
        (call.count("K", None)?, call.count("N", None)?, call.count("block_size", None)?);
    let (blocks, per_byte) = (builder.size(depth).div_ceil(block), 8 / bits);
    let table = |it: Tensor<'b>, width| {
        let shape = [builder.size(columns), width];
        builder.require_of(
            it.count().equals(builder.product(&shape)),
            "an input does not fit its K and N",
            it.shape,
            &shape,
        )?;
        anyhow::Ok(it.reshape(&shape))
    };
    let (packed, scales) = (table(packed, blocks * block / per_byte)?, table(scales, blocks)?);
    let width =
        |zeros: &Tensor| if zeros.element.is_float() { blocks } else { blocks.div_ceil(per_byte) };
    let zeros = call.optional(3).map(|zeros| table(zeros, width(&zeros))).transpose()?;
    let weights = builder.generate(&builder.sizes(&[columns, depth]), |at| {
        let unpack = |bytes: Tensor<'b>, index: Scalar<'b>| {
            let byte = bytes.at(&[at[0], index / per_byte]).cast(I32);
            (byte >> (index % per_byte * bits).cast(I32) & ((1 << bits) - 1)).cast(F32)
        };
        let zero = match zeros {
            Some(zeros) if zeros.element.is_float() => zeros.at(&[at[0], at[1] / block]),
            Some(zeros) => unpack(zeros, at[1] / block),
            None => builder.int(F32, 1 << (bits - 1)),
        };
        (unpack(packed, at[1]) - zero) * scales.at(&[at[0], at[1] / block])
    });
    biased(x.matmul(weights.transpose(&[1, 0]))?, call.optional(5))
}
