//! Writes the code that gives one element of a tensor, from those that it depends on.

use anyhow::{Context, Result, ensure};

use super::index::Index;
use super::tensor::{Generic, Source, Store, Tensor, View};
use super::text::{Element, LOCAL, Line, Operation, between, values};
use super::writer::{Value, Writer, list};

/// Loops are written out while that takes no more lines of their body than this.
const MAX_UNROLLED_LINES: i64 = 128;
const MAX_UNROLLED_ROUNDS: i64 = 25;

/// A reduction's result must have been computed for that place already.
pub fn element<'a>(
    out: &mut Writer<'a>,
    tensor: &Tensor<'a>,
    place: &[Index],
) -> Result<Value<'a>> {
    let name = match &tensor.source {
        Source::Memory(view) => load(out, view, tensor.element, place),
        Source::Empty => out.define(tensor.element.constant("0")),
        Source::Scalar(name) => (*name).to_owned(),
        Source::Constant(name, kind) => {
            let place = list(Vec::from_iter(place.iter().map(|index| out.wide(index))));
            out.define(format_args!("tensor.extract {name}[{place}] : {kind}"))
        }
        Source::Computed(generic, result) => {
            let key = (generic.number, generic.indices(*result, place)?);
            let results = match out.recall(&key) {
                Some(results) => results,
                None => {
                    ensure!(generic.reduced.is_empty(), "a reduction would be repeated");
                    let start = starts(out, generic, &key.1)?;
                    apply(out, generic, &key.1, start)?
                }
            };
            out.remember(key, results.clone());
            return results.get(*result).cloned().context("a result is missing");
        }
    };
    Ok(Value(name, tensor.element))
}

/// IREE lowers narrow floats to other types, except in LLVM's operations.
fn in_memory(element: Element) -> String {
    if element.bits == 16 { "i16".to_owned() } else { element.name.to_owned() }
}

fn load(out: &mut Writer, view: &View, element: Element, place: &[Index]) -> String {
    let (offset, kind) = (view.offset(place), in_memory(element));
    let pointer = out.pointer(&view.buffer.pointer, &offset);
    out.risky_loads.extend(view.buffer.is_written.then(|| (view.buffer.pointer.clone(), offset)));
    let promise = if view.buffer.is_written { "" } else { " invariant" };
    let bits = out.define(format_args!("llvm.load {pointer}{promise} : !llvm.ptr -> {kind}"));
    out.bitcast(&bits, &kind, element.name)
}

/// Stores one element of each. A lane may have read only what it then overwrites itself, since any
/// other element of those buffers may have changed by then.
pub fn store<'a>(out: &mut Writer<'a>, stores: &[(&Store<'a>, Vec<Index>)]) -> Result<()> {
    let mut writes = Vec::new();
    for (Store { tensor, view }, place) in stores {
        writes.push((
            element(out, tensor, place)?,
            (view.buffer.pointer.clone(), view.offset(place)),
        ));
    }
    let is_own = |load| writes.iter().any(|(_, address)| *address == load);
    ensure!(
        std::mem::take(&mut out.risky_loads).into_iter().all(is_own),
        "it reads what others write"
    );
    for (Value(name, element), (base, offset)) in writes {
        let kind = in_memory(element);
        let (bits, pointer) =
            (out.bitcast(&name, element.name, &kind), out.pointer(&base, &offset));
        out.put(format_args!("llvm.store {bits}, {pointer} : {kind}, !llvm.ptr"));
    }
    Ok(())
}

fn alias(out: &mut Writer, name: &str, Value(value, Element { name: kind, .. }): &Value) {
    out.put(format_args!("{name} = builtin.unrealized_conversion_cast {value} : {kind} to {kind}"));
}

/// Writes what a line with `tensor.extract` does.
pub fn extract<'a>(out: &mut Writer<'a>, tensor: &Tensor<'a>, line: &Line) -> Result<()> {
    let Operation { result, text, .. } = line.operation();
    let place =
        Vec::from_iter(values(between(text, "[", ']').unwrap_or("")).map(|it| out.narrow(it)));
    // The line may be in a region of its own.
    let value = out.scope(|out| element(out, tensor, &place))?;
    alias(out, result, &value);
    Ok(())
}

/// What the results have before the first round.
pub fn starts<'a>(
    out: &mut Writer<'a>,
    generic: &Generic<'a>,
    indices: &[Index],
) -> Result<Vec<Value<'a>>> {
    let mut starts = Vec::new();
    for output in &generic.outputs {
        let tensor = &output.tensor;
        starts.push(match output.argument.is_some() || !generic.reduced.is_empty() {
            true => element(out, tensor, &output.place(indices))?,
            false => Value(out.define(tensor.element.constant("0")), tensor.element),
        });
    }
    Ok(starts)
}

/// One round of the body, after which the results were `so_far`.
pub fn apply<'a>(
    out: &mut Writer<'a>,
    generic: &Generic<'a>,
    indices: &[Index],
    so_far: Vec<Value<'a>>,
) -> Result<Vec<Value<'a>>> {
    let outer = std::mem::replace(&mut out.location, generic.location);
    let prefix = format!("b{}_", out.fresh());
    let own = |text: &str| text.replace(LOCAL, &prefix);
    for input in &generic.inputs {
        if let Some(argument) = &input.argument {
            let value = element(out, &input.tensor, &input.place(indices))?;
            alias(out, &own(argument), &value);
        }
    }
    for (output, value) in generic.outputs.iter().zip(&so_far) {
        output.argument.iter().for_each(|argument| alias(out, &own(argument), value));
    }
    for line in &generic.body.lines {
        let line = Line { code: own(&line.code), ..*line };
        let Operation { result, name, text } = line.operation();
        match name {
            "linalg.index" => {
                let at =
                    text.split(' ').next().and_then(|at| indices.get(at.parse::<usize>().ok()?));
                let word = out.word(at.context("no such loop")?);
                out.put(format_args!("{result} = arith.index_cast {word} : i32 to index"));
            }
            "tensor.extract" => {
                let source = values(text).next().and_then(|name| generic.body.sources.get(name));
                extract(out, source.context("an unknown tensor")?, &line)?;
            }
            _ => out.line(&line.code, line.location),
        }
    }
    out.location = outer;
    Ok(generic.body.results.iter().zip(so_far).map(|(name, it)| Value(own(name), it.1)).collect())
}

/// Gets the indices of all loops and the results so far, and gives the next ones.
pub type Round<'f, 'a> =
    dyn Fn(&mut Writer<'a>, &[Index], Vec<Value<'a>>) -> Result<Vec<Value<'a>>> + 'f;

/// Goes through those of an operation's loops, with the first of them outermost.
pub fn nest<'a>(
    out: &mut Writer<'a>,
    generic: &Generic<'a>,
    loops: &[usize],
    indices: &[Index],
    so_far: Vec<Value<'a>>,
    round: &Round<'_, 'a>,
) -> Result<Vec<Value<'a>>> {
    let Some((&outer, inner)) = loops.split_first() else { return round(out, indices, so_far) };
    let step = |out: &mut Writer<'a>, index, so_far| {
        let mut indices = indices.to_vec();
        indices[outer] = index;
        nest(out, generic, inner, &indices, so_far, round)
    };
    out.fold(&generic.loops[outer], so_far, step)
}

/// The results for one element, by a lane alone and in the operation's own order.
pub fn reduce<'a>(
    out: &mut Writer<'a>,
    generic: &Generic<'a>,
    indices: &[Index],
) -> Result<Vec<Value<'a>>> {
    let sizes = Vec::from_iter(generic.reduced.iter().map(|&at| generic.loops[at].clone()));
    let most = MAX_UNROLLED_ROUNDS.min(MAX_UNROLLED_LINES / (generic.body.lines.len() as i64 + 1));
    let rounds =
        |first: usize| sizes[first..].iter().product::<Index>().known().filter(|&it| it <= most);
    let (first, count) = (0..sizes.len())
        .find_map(|first| Some((first, rounds(first)?)))
        .unwrap_or((sizes.len(), 1));

    let start = starts(out, generic, indices)?;
    nest(out, generic, &generic.reduced[..first], indices, start, &|out, indices, so_far| {
        (0..count).try_fold(so_far, |so_far, round| {
            let (mut indices, place) =
                (indices.to_vec(), out.unravel(&round.into(), &sizes[first..]));
            generic.reduced[first..].iter().zip(place).for_each(|(&at, index)| indices[at] = index);
            apply(out, generic, &indices, so_far)
        })
    })
}
