//! Elementwise arithmetic and casts.

use super::prelude::*;

pub fn fold<'b>(call: Call<'b>, f: fn(Scalar<'b>, Scalar<'b>) -> Scalar<'b>) -> Result<Tensor<'b>> {
    call.inputs_from(1)?.into_iter().try_fold(call.input(0)?, |total, next| total.zip(next, f))
}

pub fn sign(x: Scalar) -> Scalar {
    x.above(0).select(x.like(1), x.below(0).select(x.like(-1), x))
}

pub fn is_inf<'b>(call: Call<'b>, x: Scalar<'b>) -> Scalar<'b> {
    let detects = |name, value| call.builder.truth(call.flag(name, true)) & x.equals(value);
    detects("detect_negative", f64::NEG_INFINITY) | detects("detect_positive", f64::INFINITY)
}

fn divisor(call: Call) -> Result<Tensor> {
    let divisor = call.input(1)?;
    if !divisor.element.is_float() {
        divisor.require_each("it divides an integer by zero", |it, _| !it.equals(0))?;
    }
    Ok(divisor)
}

pub fn div(call: Call) -> Result<Tensor> {
    call.input(0)?.zip(divisor(call)?, |a, b| a / b)
}

pub fn modulo(call: Call) -> Result<Tensor> {
    let truncates = call.flag("fmod", false);
    call.input(0)?.zip(divisor(call)?, |a, b| match truncates {
        true => a % b,
        false if a.element.is_float() => a.modulo(b).with_sign_of(b),
        false => a.modulo(b),
    })
}

pub fn pow(call: Call) -> Result<Tensor> {
    call.input(0)?.zip(call.input(1)?, |base, exponent| {
        if base.element.is_float() {
            return base.pow(exponent);
        }
        let times = exponent.cast(Element::I64);
        let power = match times.known() {
            Some(times @ 0..=8) => (0..times).fold(base.like(1), |power, _| power * base),
            _ => (times.below(0) & !base.abs().equals(1))
                .select(base.like(0), base.whole_power(times.abs(), 63)),
        };
        if !exponent.element.is_float() {
            return power;
        }
        // A whole root must not be truncated to one less by an error in its last digits.
        let root = base.cast(Element::F64).pow(exponent) * (1.0 + 1e-14);
        exponent.floor().equals(exponent).select(power, root.cast(base.element))
    })
}

pub fn mean(call: Call) -> Result<Tensor> {
    let count = call.inputs_from(0)?.len() as i64;
    Ok(fold(call, |a, b| a + b)?.map(|sum| sum / count))
}

pub fn clip(call: Call) -> Result<Tensor> {
    let (builder, x) = (call.builder, call.input(0)?);
    let (least, most) = (call.number("min", 1, x.element)?, call.number("max", 2, x.element)?);
    let or = |bound: Option<_>, default| bound.map_or(default, Tensor::first);
    // With no bound, ONNX still clips an infinity to the greatest finite number.
    let [lowest, highest] = match x.declared() {
        Element::F16 => [-65504.0, 65504.0].map(|it| builder.float(x.element, it)),
        Element::F32 => [f32::MIN, f32::MAX].map(|it| builder.float(x.element, it.into())),
        Element::F64 => [f64::MIN, f64::MAX].map(|it| builder.float(x.element, it)),
        _ => [builder.lowest(x.element), builder.highest(x.element)],
    };
    Ok(x.map(|x| x.clamp(or(least, lowest), or(most, highest))))
}

pub fn bit_shift(call: Call) -> Result<Tensor> {
    let goes_left = call.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    call.input(0)?.zip(call.input(1)?, |x, count| {
        let last = 8 * x.element.bytes() as i64 - 1;
        let (fits, count) = (count.within(0, last + 1), count & last);
        fits.select(
            if goes_left { x << count } else { x >> count },
            match goes_left {
                true => x.like(0),
                false => x.below(0).select(x.like(-1), 0),
            },
        )
    })
}

/// Rounds to that type, whose values may then be kept in a wider one.
pub fn convert(x: Tensor, to: Element) -> Result<Tensor> {
    ensure!(to.bits() != Some(4), "a cast to {to} is not supported");
    // As in ONNX Runtime, a cast of a float16 to its own type does not round what is kept as a float.
    if x.declared() == to {
        return Ok(x);
    }
    let is_wider = to == to.computed();
    Ok(if is_wider { x.cast(to) } else { x.map(|x| x.cast(to).cast(to.computed())) }.declare(to))
}

/// These apply only to the 8-bit floats.
const ROUNDING: &[&str] = &["saturate", "round_mode"];

pub fn cast(call: Call) -> Result<Tensor> {
    call.ignore(ROUNDING);
    convert(call.input(0)?, call.element("to")?.context("it names no type")?)
}

pub fn cast_like(call: Call) -> Result<Tensor> {
    call.ignore(ROUNDING);
    convert(call.input(0)?, call.input(1)?.declared())
}

pub fn bit_cast(call: Call) -> Result<Tensor> {
    let (x, to) = (call.input(0)?, call.element("to")?.context("it names no type")?);
    let from = x.declared();
    ensure!(from.bits() == to.bits(), "{from} and {to} differ in width");
    // A wider type would not keep the bits of a NaN.
    ensure!([from, to].iter().all(|&it| it == it.computed()), "{from} to {to} is not supported");
    let has_bool = [from, to].contains(&Element::BOOL);
    Ok(x.map(|x| if has_bool { x.cast(to) } else { x.bitcast(to) }).declare(to))
}
