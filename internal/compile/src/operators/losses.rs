//! Loss functions.

use super::prelude::*;

/// `scores` has a logarithm for each class, along its second axis.
pub fn likelihood<'b>(call: Call<'b>, scores: Tensor<'b>) -> Result<Tensor<'b>> {
    let (builder, ignored) = (call.builder, call.optional_int("ignore_index"));
    let &[batch, classes, ref rest @ ..] = scores.shape else {
        bail!("its input has too few axes")
    };
    let labels =
        call.input(1)?.shaped(&[&[batch], rest].concat(), "its labels do not fit its input")?;
    let counts = |label: Scalar<'b>| {
        ignored.map_or(builder.truth(true), |it| !label.cast(Element::I64).equals(it))
    };
    labels.map(|label| counts(label).select(label, 0)).require_indices(classes)?;

    let of_classes =
        call.optional(2).map(|it| it.shaped(&[classes], "its weights do not fit its classes"));
    let (of_classes, one) = (of_classes.transpose()?, builder.int(scores.element, 1));
    let weights = labels.map(|label| {
        counts(label).select(of_classes.map_or(one, |it| it.at(&[label.position(classes)])), 0)
    });
    let losses = builder.generate(labels.shape, |at| {
        let label = labels.at(at);
        let score = scores.at(&[&[at[0], label.position(classes)], &at[1..]].concat());
        counts(label).select(-score * weights.at(at), 0)
    });
    let total = |it: Tensor<'b>| it.sum(&Vec::from_iter(0..it.rank())).reshape(&[]);
    match call.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])? {
        Some(true) => total(losses).zip(total(weights), |loss, weight| loss / weight),
        Some(false) => Ok(total(losses)),
        None => Ok(losses),
    }
}

pub fn cross_entropy(call: Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let scores = super::normalization::log_softmax(x, x.axis(1)?);
    Ok(vec![likelihood(call, scores)?, scores])
}
