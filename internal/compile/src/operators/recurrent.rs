//! Recurrent layers.

use super::axes::flip;
use super::control::row;
use super::prelude::*;
use super::products::biased;
use super::{activations, gather};

type Formula = for<'b> fn(Scalar<'b>, [f64; 2]) -> Scalar<'b>;

/// Each with the defaults of the parameters that it takes, alpha and beta.
const FORMULAS: [(&str, &[f32], Formula); 11] = [
    ("Relu", &[], |x, _| activations::relu(x)),
    ("Tanh", &[], |x, _| x.tanh()),
    ("Sigmoid", &[], |x, _| x.sigmoid()),
    ("Softsign", &[], |x, _| x / (x.abs() + 1)),
    ("Softplus", &[], |x, _| x.softplus()),
    ("LeakyRelu", &[0.01], |x, [a, _]| activations::leaky(x, x.like(a))),
    ("ThresholdedRelu", &[1.0], |x, [a, _]| x.above(a).select(x, 0)),
    ("Elu", &[1.0], |x, [a, _]| x.below(0).select(x.exp_m1() * a, x)),
    ("Affine", &[1.0, 0.0], |x, [a, b]| x * a + b),
    ("ScaledTanh", &[1.0, 1.0], |x, [a, b]| (x * b).tanh() * a),
    ("HardSigmoid", &[0.2, 0.5], |x, [a, b]| (x * a + b).clamp(0, 1)),
];

#[derive(Clone, Copy)]
struct Activation {
    formula: Formula,
    parameters: [f64; 2],
    clip: Option<f64>,
}

impl Activation {
    fn of(self, x: Scalar) -> Scalar {
        (self.formula)(self.clip.map_or(x, |clip| x.clamp(-clip, clip)), self.parameters)
    }
}

/// Those of all directions, one after another.
fn activations(call: Call, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let count = defaults.len() * directions;
    let names = match call.texts("activations") {
        Some(names) => names.iter().take(count).map(Vec::as_slice).collect(),
        None => Vec::from_iter(defaults.iter().cycle().take(count).map(|name| name.as_bytes())),
    };
    ensure!(names.len() == count, "it has {} activations, and needs {count}", names.len());
    let mut given = ["activation_alpha", "activation_beta"]
        .map(|name| call.floats(name).unwrap_or_default().iter());
    let all = names.into_iter().map(|name| {
        let found = FORMULAS.iter().find(|(own, ..)| own.as_bytes().eq_ignore_ascii_case(name));
        let &(_, defaults, formula) = found
            .with_context(|| format!("the activation {} is not supported", name.escape_ascii()))?;
        let parameters = [0, 1].map(|it| {
            defaults.get(it).map_or(0.0, |default| (*given[it].next().unwrap_or(default)).into())
        });
        Ok(Activation { formula, parameters, clip: call.optional_float("clip") })
    });
    all.collect()
}

/// One step in one direction.
struct Step<'a, 'b> {
    direction: Size<'b>,
    activations: &'a [Activation],
    /// The input times its weights, with its bias, for the batch and all gates.
    input: Tensor<'b>,
    /// For all gates.
    weights: Tensor<'b>,
    bias: Tensor<'b>,
    /// The hidden state first.
    state: &'a [Tensor<'b>],
}

impl<'b> Step<'_, 'b> {
    /// The columns of some gates.
    fn gates(&self, all: Tensor<'b>, first: i64, count: i64) -> Tensor<'b> {
        let width = self.state[0].shape[1];
        all.part(all.rank() - 1, width * first, width * count)
    }

    /// A hidden state times the weights of some gates, with their bias.
    fn recur(&self, hidden: Tensor<'b>, first: i64, count: i64) -> Result<Tensor<'b>> {
        biased(
            hidden.matmul(self.gates(self.weights, first, count))?,
            Some(self.gates(self.bias, first, count)),
        )
    }
}

/// Runs a layer that has that many gates and states. `cell` gives the next state.
fn layer<'b>(
    call: Call<'b>,
    (gates, states): (i64, usize),
    defaults: &[&str],
    cell: impl Fn(Step<'_, 'b>) -> Result<Vec<Tensor<'b>>>,
) -> Result<Vec<Tensor<'b>>> {
    let (builder, [x, input_weights, weights]) = (call.builder, call.inputs()?);
    let courses: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (courses, is_batch_first) =
        (call.choice("direction", &courses)?, call.flag("layout", false));
    let turned = |it: Tensor<'b>| if is_batch_first { it.move_axis(0, 1) } else { it };
    let (x, activations) = (turned(x), activations(call, defaults, courses.len())?);
    let ([time, batch, depth], [_, _, width]) = (x.dims()?, weights.dims()?);
    let width = call.optional_int("hidden_size").map_or(width, |it| builder.size(it));
    let (directions, zero) = (builder.size(courses.len() as i64), builder.int(x.element, 0));
    let fitted = |it: Option<Tensor<'b>>, shape: &[Size<'b>]| {
        it.map_or_else(
            || Ok(builder.fill(shape, zero)),
            |it| it.shaped(shape, "an input does not fit the layer"),
        )
    };
    let input_weights = fitted(Some(input_weights), &[directions, width * gates, depth])?;
    let weights = fitted(Some(weights), &[directions, width * gates, width])?;
    let biases = fitted(call.optional(3), &[directions, width * gates * 2])?;
    let lengths = call.optional(4).map(|it| gather::lengths(it, batch, time)).transpose()?;
    let firsts = (0..states)
        .map(|it| fitted(call.optional(5 + it).map(turned), &[directions, batch, width]));
    let firsts = firsts.collect::<Result<Vec<_>>>()?;
    // `new` where a sequence is longer than `place`, and otherwise `old` or 0.
    let within = |place: Size<'b>, new: Tensor<'b>, old: Option<Tensor<'b>>| {
        let Some(lengths) = lengths else { return new };
        builder.generate(new.shape, |at| {
            place
                .below(lengths.at(&at[..1]).index())
                .select(new.at(at), old.map_or(zero, |old| old.at(at)))
        })
    };

    let mut results = vec![Vec::new(); 1 + states];
    for ((direction, &goes_back), activations) in
        (0..).zip(courses).zip(activations.chunks(defaults.len()))
    {
        let (direction, always) = (builder.size(direction), builder.truth(true));
        let [input_bias, bias] =
            [0, gates].map(|it| row(biases, direction).part(0, width * it, width * gates));
        let [input_weights, weights] =
            [input_weights, weights].map(|it| row(it, direction).transpose(&[1, 0]));
        let inputs = biased(x.matmul(input_weights)?, Some(input_bias))?;
        let first = Vec::from_iter(firsts.iter().map(|&it| row(it, direction)));
        let end = builder.collect((time, always), &first, |round, state| {
            let place = if goes_back { time - 1 - round } else { round };
            let next = cell(Step {
                direction,
                activations,
                input: row(inputs, place),
                weights,
                bias,
                state,
            })?;
            let kept = next.iter().zip(state).map(|(&new, &old)| within(place, new, Some(old)));
            Ok((always, kept.chain([within(place, next[0], None)]).collect()))
        })?;
        results[0].push(if goes_back { flip(end[states], 0) } else { end[states] }.with_axis(1));
        for (all, &last) in results[1..].iter_mut().zip(&end) {
            all.push(within(builder.size(0), last, None).with_axis(0));
        }
    }
    let all = builder.concat(&results[0], 1)?;
    let lasts = results[1..].iter().map(|parts| builder.concat(parts, 0).map(turned));
    [Ok(if is_batch_first { all.move_axis(2, 0) } else { all })].into_iter().chain(lasts).collect()
}

pub fn rnn(call: Call) -> Result<Vec<Tensor>> {
    layer(call, (1, 1), &["Tanh"], |step| {
        Ok(vec![
            step.input
                .zip(step.recur(step.state[0], 0, 1)?, |x, h| step.activations[0].of(x + h))?,
        ])
    })
}

pub fn gru(call: Call) -> Result<Vec<Tensor>> {
    let resets_last = call.flag("linear_before_reset", false);
    layer(call, (3, 1), &["Sigmoid", "Tanh"], |step| {
        let (hidden, f, g) = (step.state[0], step.activations[0], step.activations[1]);
        let both =
            step.gates(step.input, 0, 2).zip(step.recur(hidden, 0, 2)?, |x, h| f.of(x + h))?;
        let reset = |it| step.gates(both, 1, 1).zip(it, |reset, it| reset * it);
        let recurred = if resets_last {
            reset(step.recur(hidden, 2, 1)?)?
        } else {
            step.recur(reset(hidden)?, 2, 1)?
        };
        let inputs = [step.gates(both, 0, 1), step.gates(step.input, 2, 1), recurred, hidden];
        Ok(vec![
            call.builder
                .combine(inputs, |[keep, x, h, old]| (1.0 - keep) * g.of(x + h) + keep * old)?,
        ])
    })
}

pub fn lstm(call: Call) -> Result<Vec<Tensor>> {
    let (builder, is_coupled, peepholes) =
        (call.builder, call.flag("input_forget", false), call.optional(7));
    layer(call, (4, 2), &["Sigmoid", "Tanh", "Tanh"], |step| {
        let (old, f, g) = (step.state[1], step.activations[0], step.activations[1]);
        let h = Activation { clip: None, ..step.activations[2] };
        let sums = step.input.zip(step.recur(step.state[0], 0, 4)?, |x, h| x + h)?;
        let shape = [call.input(1)?.shape[0], old.shape[1] * 3];
        let peepholes = peepholes
            .map(|it| it.shaped(&shape, "its peepholes do not fit the layer"))
            .transpose()?;
        // The gates are those of the input, the output, forgetting and the cell.
        let gate = |index, cell| match peepholes {
            Some(all) => {
                let inputs = [
                    step.gates(sums, index, 1),
                    step.gates(row(all, step.direction), index, 1),
                    cell,
                ];
                builder.combine(inputs, |[sum, peephole, cell]| f.of(sum + peephole * cell))
            }
            None => Ok(step.gates(sums, index, 1).map(|sum| f.of(sum))),
        };
        let inputs = [gate(0, old)?, gate(2, old)?, step.gates(sums, 3, 1), old];
        let cell = builder.combine(inputs, |[admit, keep, new, old]| {
            admit * g.of(new) + if is_coupled { 1.0 - admit } else { keep } * old
        })?;
        Ok(vec![gate(1, cell)?.zip(cell, |show, cell| show * h.of(cell))?, cell])
    })
}
