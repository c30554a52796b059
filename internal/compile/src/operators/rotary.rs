//! Rotary position embeddings.

use super::attention::{heads_apart, heads_together};
use super::gather;
use super::prelude::*;

/// `x` has the batch, the heads, the tokens and a head's elements. `angles` are the cosines and the
/// sines, each for the batch, the tokens and the pairs that turn. Later elements stay as they are.
pub fn rotate<'b>(
    x: Tensor<'b>,
    angles: [Tensor<'b>; 2],
    is_interleaved: bool,
) -> Result<Tensor<'b>> {
    let (builder, [batch, _, tokens, width], [_, _, pairs]) =
        (x.builder, x.dims()?, angles[0].dims()?);
    let shape = [batch, tokens, pairs];
    angles.iter().try_for_each(|it| it.require_fit(&shape))?;
    let fits = pairs.above(0) & (pairs * 2).at_most(width);
    builder.require_of(fits, "its angles do not fit its heads", angles[0].shape, x.shape)?;
    Ok(builder.generate(x.shape, |at| {
        let place = if pairs * 2 == width { at[3] } else { at[3].min(pairs * 2 - 1) };
        let is_first = if is_interleaved { (place & 1).equals(0) } else { place.below(pairs) };
        let step = if is_interleaved { builder.size(1) } else { pairs };
        let pair = if is_interleaved { place >> 1 } else { is_first.select(place, place - pairs) };
        let other = x.at(&replaced(at, 3, is_first.select(place + step, place - step)));
        let [cos, sin] = angles.map(|it| it.spread(&[at[0], at[2], pair], &shape));
        let turned = x.at(at) * cos + is_first.select(-other, other) * sin;
        if pairs * 2 == width { turned } else { at[3].equals(place).select(turned, x.at(at)) }
    }))
}

/// The rows of the two tables for those positions.
pub fn look_up<'b>([cos, sin]: [Tensor<'b>; 2], positions: Tensor<'b>) -> Result<[Tensor<'b>; 2]> {
    Ok([
        gather::rows(cos, positions)?,
        gather::rows(sin.shaped(cos.shape, "its tables differ")?, positions)?,
    ])
}

/// For an input whose heads may be together. `heads` gives their number, if the node does not.
fn apply<'b>(
    call: Call<'b>,
    angles: [Tensor<'b>; 2],
    heads: Option<Size<'b>>,
) -> Result<Tensor<'b>> {
    let (builder, x, [_, _, pairs]) = (call.builder, call.input(0)?, angles[0].dims()?);
    let stated = call.optional_int("num_heads").filter(|&it| it > 0).map(|it| builder.size(it));
    let apart = match x.rank() {
        3 => heads_apart(x, stated.or(heads).context("it has no num_heads")?)?,
        _ => x,
    };
    let ([.., width], turning) = (apart.dims::<4>()?, call.int("rotary_embedding_dim", 0));
    let turning = if turning > 0 {
        builder.size(turning)
    } else if heads.is_some() {
        pairs * 2
    } else {
        width
    };
    builder.require((turning / 2).at_most(pairs), "its tables are too narrow")?;
    let angles = angles.map(|it| it.part(2, builder.size(0), turning / 2));
    let turned = rotate(apart, angles, call.flag("interleaved", false))?;
    Ok(if x.rank() == 3 { heads_together(turned) } else { turned })
}

pub fn standard(call: Call) -> Result<Tensor> {
    let [_, cos, sin] = call.inputs()?;
    let sin = sin.shaped(cos.shape, "its tables differ")?;
    apply(
        call,
        call.optional(3).map_or(Ok([cos, sin]), |positions| look_up([cos, sin], positions))?,
        None,
    )
}

pub fn microsoft(call: Call) -> Result<Tensor> {
    let (builder, [x, mut positions, cos, sin]) = (call.builder, call.inputs()?);
    call.only_with("is_packed_batching", 0)?;
    call.ignore(&["scale"]);
    let ([_, pairs], tokens) = (cos.dims()?, x.axis(-2)?);
    // A single position is that of the first token.
    if positions.rank() < 2 {
        let first = positions.only()?;
        positions = builder.generate(&[builder.size(1), x.shape[tokens]], |at| {
            first.first() + at[1].cast(first.element)
        });
    }
    apply(call, look_up([cos, sin], positions)?, Some(x.shape[tokens + 1] / (pairs * 2)))
}
