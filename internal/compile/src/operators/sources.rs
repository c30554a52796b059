//! Operators that make a tensor from a few numbers.

use zerocopy::IntoBytes;

use super::prelude::*;
use crate::graph::Attribute;

fn value<'b>(call: Call<'b>, name: &str) -> Result<Option<Tensor<'b>>> {
    let constant = |element, shape: &[i64], bytes| call.builder.constant(element, shape, bytes);
    let tensor = call.attribute(name).map(|attribute| match attribute {
        Attribute::Tensor(element, shape, bytes) => constant(*element, shape, bytes),
        Attribute::Int(one) => constant(Element::I64, &[], one.as_bytes()),
        Attribute::Ints(all) => constant(Element::I64, &[all.len() as i64], all.as_bytes()),
        Attribute::Float(one) => constant(Element::F32, &[], one.as_bytes()),
        Attribute::Floats(all) => constant(Element::F32, &[all.len() as i64], all.as_bytes()),
        _ => bail!("its attribute {name} is not supported"),
    });
    tensor.transpose()
}

pub fn constant(call: Call) -> Result<Tensor> {
    let names = ["value", "value_int", "value_ints", "value_float", "value_floats"];
    let found = names.into_iter().find_map(|name| value(call, name).transpose());
    found.context("a constant that is sparse or has strings is not supported")?
}

pub fn constant_of_shape(call: Call) -> Result<Tensor> {
    let builder = call.builder;
    let zero = || builder.fill(&[], builder.int(Element::F32, 0));
    let value = value(call, "value")?.unwrap_or_else(zero).only()?;
    let shape = builder.checked_shape(&call.input(0)?.to_host()?)?;
    Ok(builder.fill(&shape, value.first()).declare(value.declared()))
}

pub fn range(call: Call) -> Result<Tensor> {
    call.ignore(&["stash_type"]);
    let (builder, [start, limit, step]) = (call.builder, call.inputs()?.map(Tensor::only));
    let (start, limit, step) = (start?, limit?, step?);
    step.require_each("its step is 0", |step, _| !step.equals(0))?;
    let count = builder.combine([start, limit, step], |all| match all[0].element.is_float() {
        true => {
            let [start, limit, step] = all.map(|it| it.cast(Element::F64));
            let count = ((limit - start) / step).ceil();
            count.above(0).select(count.min(1e18), 0).cast(Element::I64)
        }
        false => {
            let [start, limit, step] = all.map(|it| it.cast(Element::I64));
            step.below(0).select(start - limit, limit - start).max(0).div_ceil(step.abs())
        }
    })?;
    let shape = builder.checked_shape(&[count.size_on_host()?])?;
    Ok(builder.generate(&shape, |at| at[0].cast(start.element) * step.first() + start.first()))
}

pub fn eye_like(call: Call) -> Result<Tensor> {
    let (x, diagonal) =
        (call.input(0)?, call.int("k", 0).clamp(-i64::from(i32::MAX), i32::MAX.into()));
    let element = call.element("dtype")?.unwrap_or(x.declared());
    let eye = call
        .builder
        .generate(&x.dims::<2>()?, |at| (at[1] - at[0]).equals(diagonal).cast(element.computed()));
    Ok(eye.declare(element))
}

pub fn one_hot(call: Call) -> Result<Tensor> {
    let (builder, [indices, depth, values]) = (call.builder, call.inputs()?);
    let values = values.shaped(&[builder.size(2)], "it needs two values")?;
    let depth = depth.cast(Element::I64).size_on_host()?;
    let axis = indices.with_axis(0).axis(call.int("axis", -1))?;
    let indices = indices.with_axis(axis);
    let shape = builder.checked_shape(&replaced(indices.shape, axis, depth))?;
    let result = builder.generate(&shape, |at| {
        let index = indices.at(at).cast(Element::I64).wrapped(depth.cast(Element::I64));
        let [off, on] = [0, 1].map(|which| values.at(&[builder.size(which)]));
        index.equals(at[axis].cast(Element::I64)).select(on, off)
    });
    Ok(result.declare(values.declared()))
}

pub fn trilu(call: Call) -> Result<Tensor> {
    let (builder, x, is_upper) = (call.builder, call.input(0)?, call.flag("upper", true));
    let (row, diagonal) = (x.axis(-2)?, call.optional(1).map(Tensor::only).transpose()?);
    Ok(builder.generate(x.shape, |at| {
        let offset = (at[row + 1] - at[row]).cast(Element::I64);
        let diagonal = diagonal.map_or(offset.like(0), Tensor::first);
        if is_upper { offset.at_least(diagonal) } else { offset.at_most(diagonal) }
            .select(x.at(at), 0)
    }))
}
