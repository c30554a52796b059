//! Between floats and quantized integers.

use super::axes::along;
use super::prelude::*;

const F32: Element = Element::F32;

/// A scale and a zero point, both of which can be broadcast to the tensor that they are for.
#[derive(Clone, Copy)]
pub struct Quantizer<'b> {
    pub scale: Tensor<'b>,
    pub zero: Tensor<'b>,
}

/// The zero point, which is 0 if it is left out.
pub fn zero_point(call: Call, index: usize, element: Element) -> Tensor {
    let zero = || call.builder.fill(&[], call.builder.int(element.computed(), 0)).declare(element);
    call.optional(index).unwrap_or_else(zero)
}

/// A parameter with one element, or with one for each place or block of places along an axis.
pub fn fitted<'b>(values: Tensor<'b>, x: Tensor<'b>, axis: i64, block: i64) -> Result<Tensor<'b>> {
    if values.count().is(1) {
        return Ok(values.reshape(&[]));
    }
    let axis = x.axis(axis)?;
    if block < 1 {
        return along(values, x, axis);
    }
    let block = block.min(i32::MAX.into());
    let shape = replaced(x.shape, axis, x.shape[axis].div_ceil(block));
    let values = values.shaped(&shape, "it does not have one scale for each block")?;
    let spread = x.builder.generate(x.shape, |at| values.at(&replaced(at, axis, at[axis] / block)));
    Ok(spread.declare(values.declared()))
}

/// In `int32`.
pub fn centred<'b>(x: Tensor<'b>, zero: Tensor<'b>) -> Result<Tensor<'b>> {
    x.zip(zero, |x, zero| x.cast(Element::I32) - zero.cast(Element::I32))
}

/// Rounds a number of steps, adds the zero point, and saturates to that one's type.
pub fn rounded<'b>(steps: Tensor<'b>, zero: Tensor<'b>) -> Result<Tensor<'b>> {
    let element = zero.declared();
    ensure!(
        element.is_integer() && element.bytes() <= 2,
        "quantizing to {element} is not supported"
    );
    let (least, most) = element.limits();
    let levels = steps.zip(zero, |steps, zero| {
        let level = steps.round() + zero.cast(steps.element);
        level.above(least).select(level.min(most), least).cast(zero.element)
    });
    Ok(levels?.declare(element))
}

impl<'b> Quantizer<'b> {
    /// A single scale at that input, and the zero point after it.
    pub fn single(call: Call<'b>, index: usize, element: Element) -> Result<Self> {
        Ok(Self {
            scale: call.input(index)?.only()?,
            zero: zero_point(call, index + 1, element).only()?,
        })
    }

    /// That of `QuantizeLinear` or `DequantizeLinear`.
    fn of_node(call: Call<'b>, element: Element) -> Result<Self> {
        let ([x, scale], axis, block) =
            (call.inputs()?, call.int("axis", 1), call.int("block_size", 0));
        Ok(Self {
            scale: fitted(scale, x, axis, block)?,
            zero: fitted(zero_point(call, 2, element), x, axis, block)?,
        })
    }

    pub fn quantize(self, x: Tensor<'b>) -> Result<Tensor<'b>> {
        rounded(x.zip(self.scale, |x, scale| x.cast(F32) / scale.cast(F32))?, self.zero)
    }

    pub fn dequantize(self, x: Tensor<'b>) -> Result<Tensor<'b>> {
        centred(x, self.zero)?.zip(self.scale, |steps, scale| steps.cast(F32) * scale)
    }
}

pub fn quantize_linear(call: Call) -> Result<Tensor> {
    call.ignore(&["saturate"]);
    let precision = call.element("precision")?.unwrap_or(F32);
    ensure!(precision == F32, "a division in {precision} is not supported");
    Quantizer::of_node(call, call.element("output_dtype")?.unwrap_or(Element::U8))?
        .quantize(call.input(0)?)
}

pub fn dequantize_linear(call: Call) -> Result<Tensor> {
    let [x, scale] = call.inputs()?;
    let element = call.element("output_dtype")?.unwrap_or(scale.declared());
    ensure!(element.computed() == F32, "dequantizing to {element} is not supported");
    Ok(Quantizer::of_node(call, x.element)?.dequantize(x)?.declare(element))
}

/// The bytes, the scale and the zero point that cover the range of `x`, and 0.
pub fn dynamic(x: Tensor) -> Result<[Tensor; 3]> {
    let (all, zero) = (Vec::from_iter(0..x.rank()), x.builder.int(x.element, 0));
    let [least, most] = [Scalar::min, Scalar::max].map(|f| x.reduce(&all, zero, f).reshape(&[]));
    let scale = most
        .zip(least, |most, least| most.equals(least).select(most.like(1), (most - least) / 255))?;
    let origin = x.builder.fill(&[], x.builder.int(Element::U8, 0));
    let zero = Quantizer { scale, zero: origin }.quantize(least.map(|it| -it))?;
    Ok([Quantizer { scale, zero }.quantize(x)?, scale, zero])
}
