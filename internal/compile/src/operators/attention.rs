//! Scaled dot-product attention, and ONNX's own operator for it.

use super::prelude::*;

/// From the batch, the tokens and all heads' elements to the batch, the heads, the tokens and a head's.
pub fn heads_apart<'b>(x: Tensor<'b>, heads: Size<'b>) -> Result<Tensor<'b>> {
    let [batch, tokens, width] = x.dims()?;
    x.builder
        .require(heads.above(0) & (width % heads).equals(0), "its heads do not divide its width")?;
    Ok(x.reshape(&[batch, tokens, heads, width / heads]).transpose(&[0, 2, 1, 3]))
}

pub fn heads_together(x: Tensor) -> Tensor {
    x.transpose(&[0, 2, 1, 3]).reshape(&[x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])
}

/// New keys or values after the earlier ones.
pub fn appended<'b>(past: Option<Tensor<'b>>, new: Tensor<'b>) -> Result<Tensor<'b>> {
    past.map_or(Ok(new), |past| new.builder.concat(&[past, new], 2))
}

/// Multiplies each head of `x` by the head of `shared` that its group has.
pub fn grouped<'b>(x: Tensor<'b>, shared: Tensor<'b>) -> Result<Tensor<'b>> {
    let ([batch, heads, tokens, depth], [others, groups, _, width]) = (x.dims()?, shared.dims()?);
    let fits = batch.equals(others) & groups.above(0) & (heads % groups).equals(0);
    x.builder.require_of(fits, "its heads or its batches do not fit", x.shape, shared.shape)?;
    let rows = x.reshape(&[batch, groups, heads / groups * tokens, depth]);
    Ok(rows
        .matmul(shared.reshape(&replaced(shared.shape, 0, batch)))?
        .reshape(&[batch, heads, tokens, width]))
}

/// For the batch, the heads, the queries and the keys. The scale is the node's.
pub fn scores<'b>(call: Call<'b>, queries: Tensor<'b>, keys: Tensor<'b>) -> Result<Tensor<'b>> {
    let ([.., depth], scale) =
        (keys.dims::<4>()?, call.optional_float("scale").filter(|&it| it != 0.0));
    let products = grouped(queries, keys.transpose(&[0, 1, 3, 2]))?;
    Ok(products.map(|it| {
        it * scale.map_or_else(|| depth.cast(it.element).sqrt().inverse(), |scale| it.like(scale))
    }))
}

pub fn capped<'b>(call: Call<'b>, scores: Tensor<'b>) -> Tensor<'b> {
    let cap = call.float("softcap", 0.0);
    if cap > 0.0 { scores.map(|score| (score / cap).tanh() * cap) } else { scores }
}

/// A softmax over the keys, in which a query that may see none gets zeroes. `sinks` has a score for
/// each head that takes its share, and belongs to no key.
pub fn weights<'b>(scores: Tensor<'b>, sinks: Option<Tensor<'b>>) -> Tensor<'b> {
    let (builder, most) = (scores.builder, scores.greatest(&[3]));
    let sink = |at: &[Scalar<'b>]| sinks.map(|sinks| sinks.at(&at[1..2]));
    let most = builder.generate(most.shape, |at| {
        let most = sink(at).map_or(most.at(at), |sink| sink.max(most.at(at)));
        most.equals(f64::NEG_INFINITY).select(most.like(0), most)
    });
    let powers = builder.generate(scores.shape, |at| (scores.at(at) - most.at(at)).exp());
    let sums = powers.sum(&[3]);
    builder.generate(scores.shape, |at| {
        let sum = sink(at).map_or(sums.at(at), |sink| sums.at(at) + (sink - most.at(at)).exp());
        powers.at(at) / sum.equals(0).select(sum.like(1), sum)
    })
}

pub fn attention(call: Call) -> Result<Vec<Tensor>> {
    let (builder, [queries, keys, values]) = (call.builder, call.inputs()?);
    // Nothing is computed in less than a float.
    call.ignore(&["softmax_precision", "q_num_heads", "kv_num_heads"]);
    let are_together = queries.rank() == 3;
    let apart = |x, name| {
        if are_together { heads_apart(x, builder.size(call.count(name, None)?)) } else { Ok(x) }
    };
    let (queries, new_keys) = (apart(queries, "q_num_heads")?, apart(keys, "kv_num_heads")?);
    let (keys, values) = (
        appended(call.optional(4), new_keys)?,
        appended(call.optional(5), apart(values, "kv_num_heads")?)?,
    );
    let raw = scores(call, queries, keys)?;
    let (capped, [batch, _, tokens, total]) = (capped(call, raw), raw.dims()?);

    let lengths =
        call.optional(6).map(|it| super::gather::lengths(it, batch, total)).transpose()?;
    let mask = call.optional(3).map(|mask| {
        let (last, hidden) = (mask.axis(-1)?, builder.lowest(raw.element));
        let mask = match mask.element {
            Element::BOOL => mask.map(|is_seen| is_seen.select(hidden.like(0), hidden)),
            _ => mask.cast(raw.element),
        };
        // From opset 24 on, a mask that is too short hides the rest.
        let none = vec![builder.size(0); mask.rank()];
        let mask = mask.pad(
            &none,
            &replaced(
                &none,
                last,
                (total - mask.shape[last]).max(0) * i64::from(call.opset() >= 24),
            ),
            hidden,
        );
        mask.require_fit(raw.shape).map(|()| mask)
    });
    let (mask, is_causal) = (mask.transpose()?, call.flag("is_causal", false));
    let [behind, ahead] =
        ["left_window_size", "right_window_size"].map(|it| call.int(it, -1).min(i32::MAX.into()));
    let masked = builder.generate(raw.shape, |at| {
        let length = lengths.map(|lengths| lengths.at(&at[..1]).index());
        let distance =
            at[3] - at[2] - length.map_or(total - new_keys.shape[2], |length| length - tokens);
        let limits = [
            is_causal.then(|| distance.at_most(0)),
            (behind >= 0).then(|| distance.at_least(-behind)),
            (ahead >= 0).then(|| distance.at_most(ahead)),
            length.map(|length| at[3].below(length)),
        ];
        let score = mask.map_or(capped.at(at), |mask| capped.at(at) + mask.spread(at, raw.shape));
        builder.all(limits.into_iter().flatten()).select(score, f64::NEG_INFINITY)
    });

    let weights = weights(masked, None);
    let (y, mode) = (grouped(weights, values)?, call.int("qk_matmul_output_mode", 0));
    let shown = [raw, capped, masked, weights].get(mode as usize).copied();
    let shown = shown.with_context(|| format!("qk_matmul_output_mode={mode} is not supported"))?;
    Ok(vec![if are_together { heads_together(y) } else { y }, keys, values, shown])
}
