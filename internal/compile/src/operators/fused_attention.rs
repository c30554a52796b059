//! ONNX Runtime's attention operators.

use super::attention::{appended, capped, grouped, heads_apart, heads_together, scores, weights};
use super::prelude::*;
use super::products::biased;
use super::rotary;

/// Consecutive parts of the last axis.
fn parts<'b>(x: Tensor<'b>, widths: [Size<'b>; 3]) -> Result<[Tensor<'b>; 3]> {
    let (axis, [a, b, c]) = (x.axis(-1)?, widths);
    x.builder.checked_shape(&widths)?;
    let x =
        x.shaped(&replaced(x.shape, axis, a + b + c), "it cannot split queries, keys and values")?;
    Ok([(a.like(0), a), (a, b), (a + b, c)].map(|(start, width)| x.part(axis, start, width)))
}

/// The attention of `Attention` and `MultiHeadAttention`, whose `mask` says which keys are padding.
/// The last `new` keys are not from a cache.
fn attend<'b>(
    call: Call<'b>,
    [queries, keys, values]: [Tensor<'b>; 3],
    new: Size<'b>,
    mask: Option<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    let (builder, scores) = (call.builder, biased(scores(call, queries, keys)?, call.optional(5))?);
    let [batch, _, tokens, total] = scores.dims()?;
    let (is_causal, filter) =
        (call.flag("unidirectional", false), call.float("mask_filter_value", -10000.0));
    let is_kept = mask.map(|mask| match *mask.shape {
        // Where each sequence ends, and then perhaps where each starts.
        [count] => {
            builder.require(
                count.equals(batch) | count.equals(batch * 2),
                "a mask of this form is not supported",
            )?;
            Ok(builder.generate(&[batch, batch.like(1), total], |at| {
                let start = count
                    .equals(batch)
                    .select(at[2].like(0), mask.at(&[at[0] + count - batch]).index());
                at[2].within(start, mask.at(&at[..1]).index())
            }))
        }
        [_, _] => Ok(mask.with_axis(1).cast(Element::BOOL)),
        [_, _, _] => Ok(mask.cast(Element::BOOL)),
        _ => bail!("a mask of this form is not supported"),
    });
    let (is_kept, shape) = (is_kept.transpose()?, [batch, tokens, total]);
    is_kept.map(|it| it.require_fit(&shape)).transpose()?;
    let masked = builder.generate(scores.shape, |at| {
        let (score, is_kept) =
            (scores.at(at), is_kept.map(|it| it.spread(&[at[0], at[2], at[3]], &shape)));
        let score = is_kept.map_or(score, |is_kept| is_kept.select(score, score + filter));
        let is_seen =
            builder.truth(!is_causal) | tokens.equals(1) | at[3].at_most(at[2] + total - new);
        is_seen.select(score, f64::NEG_INFINITY)
    });
    Ok(heads_together(grouped(weights(masked, None), values)?))
}

/// `Attention`, which also projects its input.
pub fn projected(call: Call) -> Result<Vec<Tensor>> {
    let (builder, [x, matrix]) = (call.builder, call.inputs()?);
    call.only_with("do_rotary", 0).and(call.only_with("past_present_share_buffer", 0))?;
    let ([_, width], heads) = (matrix.dims()?, builder.size(call.count("num_heads", None)?));
    let widths =
        call.ints("qkv_hidden_sizes").map_or(Ok([width / 3; 3]), |it| builder.sizes(it).try_into());
    let widths = widths.ok().context("its qkv_hidden_sizes are not three")?;
    let [queries, keys, values] = parts(biased(x.matmul(matrix)?, call.optional(2))?, widths)?
        .map(|it| heads_apart(it, heads));
    let (queries, keys, values) = (queries?, keys?, values?);

    // The cache has the keys and then the values.
    let past = call.optional(4);
    past.map(|it| builder.require(it.dims::<5>()?[0].equals(2), "its past is not keys and values"))
        .transpose()?;
    let half =
        |which| past.map(|it| it.part(0, builder.size(which), builder.size(1)).without(&[0]));
    let all = [queries, appended(half(0), keys)?, appended(half(1), values)?];
    let mut results = vec![attend(call, all, keys.shape[2], call.optional(3))?];
    if call.wants(1) {
        results.push(builder.concat(&[all[1].with_axis(0), all[2].with_axis(0)], 0)?);
    }
    Ok(results)
}

pub fn multi_head(call: Call) -> Result<Vec<Tensor>> {
    let heads = call.builder.size(call.count("num_heads", None)?);
    ensure!(call.optional(2).is_some(), "packing queries, keys and values is not supported");
    let (inputs, mut biases) = (call.inputs::<3>()?, [None; 3]);
    if let Some(bias) = call.optional(3) {
        let [_, _, width] = inputs[0].dims()?;
        biases = parts(bias, [width, width, bias.count() - width * 2])?.map(Some);
    }
    // Keys and values whose heads are apart come from a cache, and have had their bias.
    let [queries, keys, values] = [0, 1, 2].map(|it| match inputs[it].rank() {
        4 if it > 0 => Ok(inputs[it]),
        _ => heads_apart(biased(inputs[it], biases[it])?, heads),
    });
    let (queries, keys, values) = (queries?, keys?, values?);
    let all = [queries, appended(call.optional(6), keys)?, appended(call.optional(7), values)?];
    Ok(vec![attend(call, all, keys.shape[2], call.optional(4))?, all[1], all[2]])
}

/// Its cache may have room for more than its sequences, which may differ in length.
pub fn group_query<'b>(call: Call<'b>) -> Result<Vec<Tensor<'b>>> {
    let (builder, x) = (call.builder, call.input(0)?);
    call.only_with("qk_output", 0).and(call.only_with("sliding_window_cache", 0))?;
    call.choice("k_quant_type", &[("NONE", ())])
        .and(call.choice("v_quant_type", &[("NONE", ())]))?;
    call.ignore(&["qk_norm_epsilon"]);
    let (heads, groups) = (
        builder.size(call.count("num_heads", None)?),
        builder.size(call.count("kv_num_heads", None)?),
    );
    let [batch, tokens, width] = x.dims()?;
    let [queries, keys, values] = match call.optional(1) {
        Some(keys) => [x, keys, call.input(2)?],
        None => {
            parts(x, [heads, groups, groups].map(|count| width / (heads + groups * 2) * count))?
        }
    };
    let (mut queries, keys) = (heads_apart(queries, heads)?, heads_apart(keys, groups)?);
    let shape = [batch, groups, tokens, queries.shape[3]];
    let mut keys = keys.shaped(&shape, "its keys do not fit its queries")?;
    let values =
        heads_apart(values, groups)?.shaped(&shape, "its values do not fit its queries")?;

    let longest = call.input(6)?.size_on_host()?;
    let (past_keys, past_values) = (call.optional(3), call.optional(4));
    let held =
        past_keys.map_or(Ok(builder.size(0)), |past| past.dims::<4>().map(|sizes| sizes[2]))?;
    builder.require(
        longest.within(tokens, held + tokens + 1),
        "its total_sequence_length is out of range",
    )?;
    let lasts = super::gather::lengths(call.input(5)?.flatten(), batch, longest - 1)?;
    // A prompt starts at 0, and any shorter one is padded after its end.
    let starts = lasts.map(|last| {
        longest.equals(tokens).select(last.like(0), (last + 1 - tokens.cast(last.element)).max(0))
    });
    let start = |at: &[Scalar<'b>]| starts.at(&at[..1]).index();

    let (is_interleaved, tables) =
        (call.flag("rotary_interleaved", false), call.optional(7).zip(call.optional(8)));
    let positions = call.optional(9);
    if call.flag("do_rotary", false) {
        let in_order =
            || builder.generate(&[batch, tokens], |at| (start(at) + at[1]).cast(Element::I32));
        let angles = rotary::look_up(
            tables.context("it has no cosines and sines")?.into(),
            positions.unwrap_or_else(in_order),
        )?;
        [queries, keys] = [
            rotary::rotate(queries, angles, is_interleaved)?,
            rotary::rotate(keys, angles, is_interleaved)?,
        ];
    }
    let room = longest.clamp(0, i64::from(i32::MAX)).max(held);
    let [keys, values] = [(past_keys, keys), (past_values, values)].map(|(past, new)| {
        let past =
            past.map(|it| it.shaped(&replaced(&shape, 2, held), "its cache does not fit its keys"));
        let both = appended(past.transpose()?, new)?;
        anyhow::Ok(builder.generate(&replaced(&shape, 2, room), |at| {
            let source = at[2].below(start(at)).select(at[2], at[2] - start(at) + held);
            let item = both.at(&replaced(at, 2, source.min(held + tokens - 1)));
            at[2].below(start(at) + tokens).select(item, 0)
        }))
    });
    let (keys, values) = (keys?, values?);

    let scores = capped(call, scores(call, queries, keys)?);
    let none = [builder.size(0); 4];
    let bias = call.optional(10).map(|bias| {
        let rest = (room - bias.dims::<4>()?[3]).max(0);
        anyhow::Ok(bias.pad(&none, &replaced(&none, 3, rest), builder.int(bias.element, 0)))
    });
    let (scores, window) = (
        biased(scores, bias.transpose()?)?,
        call.int("local_window_size", -1).min(i32::MAX.into()),
    );
    let is_causal = call.flag("causal", true);
    let masked = builder.generate(scores.shape, |at| {
        let age = start(at) + at[2] - at[3];
        let limits = [
            is_causal.then(|| age.at_least(0)),
            (window >= 0).then(|| age.below(window)),
            Some(at[3].at_most(lasts.at(&at[..1]).index())),
        ];
        builder.all(limits.into_iter().flatten()).select(scores.at(at), f64::NEG_INFINITY)
    });
    let is_smooth = call.int("smooth_softmax", 0) == 1;
    let sinks =
        call.optional(11).or(is_smooth.then(|| builder.fill(&[heads], builder.int(x.element, 0))));
    let sinks = sinks
        .map(|it| it.shaped(&[heads], "it does not have one sink for each head"))
        .transpose()?;
    Ok(vec![heads_together(grouped(weights(masked, sinks), values)?), keys, values])
}
