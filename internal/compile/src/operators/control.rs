//! `If`, `Loop` and `Scan`.

use super::axes::flip;
use super::prelude::*;

fn truth(condition: Tensor) -> Result<Scalar> {
    Ok(condition.size_on_host()?.cast(Element::BOOL))
}

pub fn branch(call: Call) -> Result<Vec<Tensor>> {
    const SIDES: [&str; 2] = ["else_branch", "then_branch"];
    call.ignore(&SIDES);
    call.builder.branch(truth(call.input(0)?)?, |holds| call.run(SIDES[usize::from(holds)], &[]))
}

pub fn repeat(call: Call) -> Result<Vec<Tensor>> {
    let (builder, state) = (call.builder, call.inputs_from(2)?);
    let most = call.optional(0).map_or(Ok(builder.size(i64::MAX)), Tensor::size_on_host)?;
    let starts = call.optional(1).map_or(Ok(builder.truth(true)), truth)?;
    builder.collect((most, starts), &state, |round, state| {
        let own =
            [(0, round.cast(Element::I64)), (1, builder.truth(true))].map(|(index, value)| {
                let one = builder.fill(&[], value);
                if call.takes_vector("body", index) { one.flatten() } else { one }
            });
        let results = call.run("body", &[&own, state].concat())?;
        let (&again, rest) = results.split_first().context("its body gives no condition")?;
        Ok((truth(again)?, rest.into()))
    })
}

/// The slice of `x` at that place of its first axis.
pub fn row<'b>(x: Tensor<'b>, place: Size<'b>) -> Tensor<'b> {
    x.part(0, place, place.like(1)).without(&[0])
}

pub fn scan(call: Call) -> Result<Vec<Tensor>> {
    ensure!(call.opset() >= 9, "its form of opset 8 is not supported");
    let (builder, inputs) = (call.builder, call.inputs_from(0)?);
    let kept = inputs.len().checked_sub(call.count("num_scan_inputs", None)? as usize);
    let (state, sequences) = inputs.split_at(kept.context("it has too few inputs")?);
    // The axis of the nth scanned input or output, and whether it goes backwards.
    let course = |side, index| {
        let read = |what| {
            call.ints(&format!("scan_{side}_{what}")).and_then(|all| all.get(index).copied())
        };
        (read("axes").unwrap_or(0), read("directions").unwrap_or(0) != 0)
    };
    call.ignore(&["scan_output_axes", "scan_output_directions"]);
    let (mut rows, mut length) = (Vec::new(), None::<Size>);
    for (index, &x) in sequences.iter().enumerate() {
        let (axis, goes_back) = course("input", index);
        let x = x.move_axis(x.axis(axis)?, 0);
        length = Some(
            builder.agree(&[length.unwrap_or(x.shape[0])], &x.shape[..1], "its lengths differ")?[0],
        );
        rows.push(if goes_back { flip(x, 0) } else { x });
    }
    let always = builder.truth(true);
    let mut results =
        builder.collect((length.context("it scans nothing")?, always), state, |round, state| {
            let arguments = state.iter().copied().chain(rows.iter().map(|&x| row(x, round)));
            Ok((always, call.run("body", &Vec::from_iter(arguments))?))
        })?;
    for (index, y) in results[state.len()..].iter_mut().enumerate() {
        let (axis, goes_back) = course("output", index);
        *y = if goes_back { flip(*y, 0) } else { *y }.move_axis(0, y.axis(axis)?);
    }
    Ok(results)
}
