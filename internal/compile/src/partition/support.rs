//! Whether one node can go to the device, and if not, why.

use anyhow::{Context, Result, bail, ensure};

use super::operators::{ANY, Rule};
use crate::graph::{Attribute, Element, Graph, Node, Value};

pub fn check(graph: &Graph, node: &Node) -> Result<()> {
    let rule = Rule::find(&node.operator).filter(|_| node.domain.is_empty());
    let rule = rule.context("the operator is not supported")?;
    let value = |index: usize| &graph.values[index];
    for Value { element, shape, constant, .. } in node.uses().chain(node.makes()).map(value) {
        ensure!(ANY.contains(element), "{element} values are not supported");
        let is_empty = shape.iter().flatten().any(|size| *size == Some(0));
        // An empty list of sizes is how a scalar's shape is given.
        let is_a_shape =
            constant.is_some() && *element == Element::I64 && node.operator == "Reshape";
        ensure!(!is_empty || is_a_shape, "empty tensors are not supported");
    }
    let element = node.input(0).map(|first| value(first).element).unwrap_or_default();
    ensure!(rule.elements.contains(&element), "it is not supported for {element}");
    ensure!(
        node.outputs.iter().skip(rule.most_outputs).all(Option::is_none),
        "only its first output is supported"
    );
    for &index in rule.constants {
        let is_constant = node.input(index).is_none_or(|input| value(input).constant.is_some());
        ensure!(is_constant, "its input {index} is not a constant");
    }
    node.attributes.iter().try_for_each(|(name, value)| check_attribute(rule, name, value))?;
    check_special_cases(graph, node)
}

fn check_attribute(rule: &Rule, name: &str, value: &Attribute) -> Result<()> {
    let mut entries =
        rule.attributes.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, "")));
    let found = entries.find(|(known, _)| *known == name && *value != Attribute::Other);
    let (_, allowed) = found.with_context(|| format!("its attribute {name} is not supported"))?;
    let words = match value {
        _ if allowed.is_empty() => return Ok(()),
        Attribute::Int(number) => vec![number.to_string()],
        Attribute::Ints(numbers) => numbers.iter().map(i64::to_string).collect(),
        Attribute::Text(text) => vec![text.escape_ascii().to_string()],
        other => vec![format!("{other:?}")],
    };
    match words.iter().find(|word| allowed.split('|').all(|one| one != *word)) {
        Some(word) => bail!("{name}={word} is not supported"),
        None => Ok(()),
    }
}

fn check_special_cases(graph: &Graph, node: &Node) -> Result<()> {
    let input = |index| node.input(index).map(|value| &graph.values[value]);
    match &*node.operator {
        "Gather" => ensure!(known_indices(graph, node) != Some(false), "an index is out of range"),
        // Any other is right only for a positive base.
        "Pow" => {
            let exponent = input(1).filter(|exponent| exponent.element == Element::F32);
            let exponent = exponent.and_then(|exponent| exponent.constant?.try_into().ok());
            let is_small = exponent
                .is_some_and(|bytes| [1.0, 2.0, 3.0, 4.0].contains(&f32::from_le_bytes(bytes)));
            ensure!(is_small, "only the exponents 1 to 4 are supported");
        }
        // Without one, an unsigned byte is taken for a signed one.
        "MatMulInteger" => {
            let is_safe = |side| {
                input(side + 2).is_some()
                    || input(side).is_some_and(|bytes| bytes.element == Element::I8)
            };
            ensure!(is_safe(0) && is_safe(1), "uint8 is supported only with a zero point");
        }
        "Range" => {
            let step = input(2).and_then(|step| step.element.integers(step.constant?));
            ensure!(step.is_some_and(|step| step > vec![0]), "its step is not a positive constant");
        }
        // It clamps their starts wrongly.
        "Slice" => {
            let steps = input(4).and_then(|steps| steps.element.integers(steps.constant?));
            ensure!(
                steps.iter().flatten().all(|&step| step > 0),
                "negative steps are not supported"
            );
        }
        _ => {}
    }
    Ok(())
}

/// Whether a `Gather`'s indices are in range, if that is known before it runs.
pub fn known_indices(graph: &Graph, gather: &Node) -> Option<bool> {
    let (data, indices) = (&graph.values[gather.input(0)?], &graph.values[gather.input(1)?]);
    let (shape, axis) = (data.shape.as_ref()?, gather.int("axis").unwrap_or(0));
    let size = (*shape.get(axis.checked_rem_euclid(shape.len() as i64)? as usize)?)?;
    Some(
        indices
            .element
            .integers(indices.constant?)?
            .iter()
            .all(|index| (-size..size).contains(index)),
    )
}
