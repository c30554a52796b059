//! Operators that rearrange a tensor.

use super::axes::Axes;
use super::prelude::*;

pub fn shape(call: Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let rank = x.rank() as i64;
    let [start, end] = [call.int("start", 0), call.int("end", rank)]
        .map(|axis| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize);
    Ok(call.builder.vector(Element::I64, x.shape.get(start..end).unwrap_or_default()))
}

pub fn size(call: Call) -> Result<Tensor> {
    Ok(call.builder.fill(&[], call.input(0)?.count().cast(Element::I64)))
}

pub fn reshape(call: Call) -> Result<Tensor> {
    let (builder, x, copies) = (call.builder, call.input(0)?, !call.flag("allowzero", false));
    let mut asked = call.list("shape", 1)?.context("it has no shape")?;
    for (size, &own) in asked.iter_mut().zip(x.shape).filter(|_| copies) {
        if size.known().is_none() && size.at_least(0).is(1) {
            // It is another tensor's size, and keeping it so keeps the two provably equal.
            let problem = "a computed size of 0 that stands for the input's is not supported";
            builder
                .require(builder.truth(*size == own) | !size.equals(0) | own.equals(0), problem)?;
        } else {
            *size = size.equals(0).select(own, *size);
        }
    }
    let free = asked.iter().fold(builder.size(0), |count, size| count + size.equals(-1).index());
    builder.require(free.at_most(1), "more than one of its sizes is -1")?;
    let fixed = asked.iter().map(|&size| size.equals(-1).select(size.like(1), size));
    let fixed = builder.checked_shape(&Vec::from_iter(fixed))?;
    let rest = x.count() / builder.product(&fixed);
    let shape = asked.iter().zip(&fixed).map(|(size, &fixed)| size.equals(-1).select(rest, fixed));
    let shape = Vec::from_iter(shape);
    let fits = builder.product(&shape).equals(x.count());
    builder.require_of(fits, "these shapes differ in their number of elements", x.shape, &shape)?;
    Ok(x.reshape(&shape))
}

/// As a matrix, whose rows start at that axis.
pub fn as_matrix(x: Tensor, axis: usize) -> Tensor {
    let (rows, columns) = x.shape.split_at(axis);
    x.reshape(&[rows, columns].map(|sizes| x.builder.product(sizes)))
}

pub fn flatten(call: Call) -> Result<Tensor> {
    let (x, axis) = (call.input(0)?, call.int("axis", 1));
    Ok(as_matrix(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? }))
}

pub fn squeeze(call: Call) -> Result<Tensor> {
    let (builder, x) = (call.builder, call.input(0)?);
    let Some(axes) = call.list("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        let is_decided = x.shape.iter().all(|size| size.equals(1).known().is_some());
        ensure!(is_decided, "with dynamic sizes and no axes, it is not supported");
        return Ok(x.without(&Vec::from_iter((0..x.rank()).filter(|&axis| x.shape[axis].is(1)))));
    };
    let axes = Axes::new(builder, &axes, x.rank())?;
    let expected = axes.flags().zip(x.shape).map(|(goes, &size)| goes.select(size.like(1), size));
    builder.agree(&Vec::from_iter(expected), x.shape, "an axis that it drops is not of size 1")?;
    Ok(x.reshape(&axes.remove_from(x.shape)?))
}

pub fn unsqueeze(call: Call) -> Result<Tensor> {
    let (x, axes) = (call.input(0)?, call.list("axes", 1)?.context("it has no axes")?);
    let axes = Axes::new(call.builder, &axes, x.rank() + axes.len())?;
    axes.require_distinct()?;
    Ok(x.reshape(&axes.insert_into(x.shape)))
}

pub fn transpose(call: Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let order = match call.ints("perm") {
        Some(order) => order.iter().map(|&axis| x.axis(axis)).collect::<Result<_>>()?,
        None => Vec::from_iter((0..x.rank()).rev()),
    };
    Ok(x.transpose(&order))
}

pub fn expand(call: Call) -> Result<Tensor> {
    let (builder, [x, shape]) = (call.builder, call.inputs()?);
    Ok(x.expand(&builder.broadcast(x.shape, &builder.checked_shape(&shape.to_host()?)?)?))
}

pub fn tile(call: Call) -> Result<Tensor> {
    let (builder, [x, repeats]) = (call.builder, call.inputs()?);
    let repeats = builder.checked_shape(&repeats.to_host()?)?;
    ensure!(repeats.len() == x.rank(), "it has {} repeats for {} axes", repeats.len(), x.rank());
    let shape = Vec::from_iter(x.shape.iter().zip(&repeats).map(|(&size, &times)| size * times));
    Ok(builder.generate(&builder.checked_shape(&shape)?, |at| {
        let axes = at.iter().zip(x.shape).zip(&repeats);
        x.at(&Vec::from_iter(
            axes.map(|((&at, &size), times)| if times.is(1) { at } else { at % size }),
        ))
    }))
}

pub fn concat(call: Call) -> Result<Tensor> {
    call.builder.concat(&call.inputs_from(0)?, call.input(0)?.axis(call.int("axis", 1))?)
}

pub fn split(call: Call) -> Result<Vec<Tensor>> {
    let (builder, x, count) = (call.builder, call.input(0)?, call.output_count() as i64);
    let axis = x.axis(call.int("axis", 0))?;
    let (whole, may_be_uneven) = (x.shape[axis], call.optional_int("num_outputs").is_some());
    call.only_with("num_outputs", count)?;
    let sizes = call.list("split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let each = whole.div_ceil(count);
        let last = if may_be_uneven { whole - each * (count - 1) } else { each };
        (1..=count).map(|part| if part == count { last } else { each }).collect()
    });
    ensure!(sizes.len() as i64 == count, "it has {} sizes for {count} outputs", sizes.len());
    let sizes = sizes.iter().map(|&size| Ok(builder.checked_shape(&[size])?[0]));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    let total = sizes.iter().fold(builder.size(0), |total, &size| total + size);
    builder.agree(
        &replaced(x.shape, axis, total),
        x.shape,
        "its parts do not make up its input",
    )?;
    let mut end = builder.size(0);
    Ok(Vec::from_iter(sizes.into_iter().map(|size| {
        end = end + size;
        x.part(axis, end - size, size)
    })))
}

pub fn slice(call: Call) -> Result<Tensor> {
    let (builder, x) = (call.builder, call.input(0)?);
    let starts = call.list("starts", 1)?.context("it has no starts")?;
    let ends = call.list("ends", 2)?.context("it has no ends")?;
    let axes = Axes::distinct(x, call.list("axes", 3)?, starts.len())?;
    let steps = call.list("steps", 4)?.unwrap_or(vec![builder.size(1); starts.len()]);
    builder.require(builder.all(steps.iter().map(|step| !step.equals(0))), "a step is 0")?;

    let [zeros, ones] = [0, 1].map(|it| vec![builder.size(it); x.rank()]);
    let (mut starts, ends) = (axes.distribute(&starts, &zeros)?, axes.distribute(&ends, x.shape)?);
    let (mut steps, mut shape) = (axes.distribute(&steps, &ones)?, x.shape.to_vec());
    for (axis, size) in shape.iter_mut().enumerate() {
        let step = steps[axis].clamp(-i64::from(i32::MAX), i64::from(i32::MAX));
        let back = step.below(0).index();
        let start = starts[axis].wrapped(*size).clamp(0, *size - back);
        // To ONNX Runtime, the greatest number means the far end in either direction.
        let is_open = ends[axis].equals(i64::MAX) | ends[axis].equals(i64::from(i32::MAX));
        let end = (is_open & step.below(0))
            .select(-back, ends[axis].wrapped(*size))
            .clamp(-back, *size - back);
        *size = step.below(0).select(start - end, end - start).max(0).div_ceil(step.abs().max(1));
        (starts[axis], steps[axis]) = (start, step);
    }
    Ok(x.slice(&starts, &shape, &steps))
}

/// The size of a block, and whether the channels vary faster than the places within it.
fn blocks(call: Call) -> Result<(Size, bool)> {
    let block = call.builder.size(call.count("blocksize", None)?);
    Ok((block, call.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

pub fn depth_to_space(call: Call) -> Result<Tensor> {
    let (x, (block, is_depth_last)) = (call.input(0)?, blocks(call)?);
    let [batch, depth, height, width] = x.dims()?;
    call.builder
        .require((depth % (block * block)).equals(0), "its blocks do not divide its depth")?;
    let depth = depth / (block * block);
    let moved = match is_depth_last {
        true => {
            x.reshape(&[batch, block, block, depth, height, width]).transpose(&[0, 3, 4, 1, 5, 2])
        }
        false => {
            x.reshape(&[batch, depth, block, block, height, width]).transpose(&[0, 1, 4, 2, 5, 3])
        }
    };
    Ok(moved.reshape(&[batch, depth, height * block, width * block]))
}

pub fn space_to_depth(call: Call) -> Result<Tensor> {
    let (x, (block, is_depth_last)) = (call.input(0)?, blocks(call)?);
    let [batch, depth, height, width] = x.dims()?;
    let fits = (height % block).equals(0) & (width % block).equals(0);
    call.builder.require(fits, "its blocks do not divide its height and width")?;
    let (height, width) = (height / block, width / block);
    let order = if is_depth_last { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let moved = x.reshape(&[batch, depth, height, block, width, block]).transpose(&order);
    Ok(moved.reshape(&[batch, depth * block * block, height, width]))
}
