//! The whole warp takes an item: for reductions along rows, and what uses them, such as a softmax.
//!
//! Each lane folds every 16th element. The chip cannot move values between lanes, so their totals
//! meet in shared memory.

use anyhow::{Context, Result};

use super::{lanes_start, sweep};
use crate::dispatch::evaluate::{self, apply, nest};
use crate::dispatch::grid::{Dimension, Grid, LINE, Share, each};
use crate::dispatch::index::{Index, dot};
use crate::dispatch::items::{Items, Point};
use crate::dispatch::tensor::{Generic, Source, Tensor, estimate};
use crate::dispatch::text::{Operation, values};
use crate::dispatch::writer::{FENCE_SHARED, ROW_BYTES, Value, WARP, Writer};

/// The operations that may be applied in any order, each with the number that changes nothing. Those
/// without one do not mind if a value comes twice.
const COMBINERS: [(&str, Option<&str>); 15] = [
    ("arith.addf", Some("-0")),
    ("arith.addi", Some("0")),
    ("arith.xori", Some("0")),
    ("arith.mulf", Some("1")),
    ("arith.muli", Some("1")),
    ("arith.andi", None),
    ("arith.ori", None),
    ("arith.maximumf", None),
    ("arith.minimumf", None),
    ("arith.maxnumf", None),
    ("arith.minnumf", None),
    ("arith.maxsi", None),
    ("arith.minsi", None),
    ("arith.maxui", None),
    ("arith.minui", None),
];
/// About what it takes for the lanes' totals to meet.
const MEETING_WORK: i64 = 40;

/// For each result, if all have one.
fn combiners(generic: &Generic) -> Option<Vec<(&'static str, Option<&'static str>)>> {
    let body = &generic.body;
    let texts = body
        .lines
        .iter()
        .map(|line| line.operation().text)
        .chain(body.results.iter().map(String::as_str));
    let is_used_once =
        |name: &str| texts.clone().flat_map(values).filter(|it| *it == name).count() == 1;
    let mut combiners = Vec::new();
    for (output, result) in generic.outputs.iter().zip(&body.results) {
        let so_far =
            output.argument.as_deref().filter(|it| is_used_once(it) && is_used_once(result))?;
        let outermost = body.lines.iter().filter(|line| line.indent == body.lines[0].indent);
        let Operation { name, text, .. } =
            outermost.map(|line| line.operation()).find(|it| it.result == result)?;
        values(text).find(|it| *it == so_far)?;
        combiners.push(*COMBINERS.iter().find(|it| it.0 == name)?);
    }
    Some(combiners)
}

/// About how many requests the loads for an element take, if neighbouring lanes are `steps` apart.
fn requests(tensor: &Tensor, steps: &[Index]) -> i64 {
    match &tensor.source {
        Source::Memory(view) => {
            let bytes = dot(steps, &view.strides).known().map_or(LINE, |it| it.abs().min(LINE));
            (bytes * WARP / LINE).max(1)
        }
        Source::Computed(generic, result) if generic.reduced.is_empty() => {
            generic.indices(*result, steps).map_or(0, |steps| round_requests(generic, &steps))
        }
        _ => 0,
    }
}

fn round_requests(generic: &Generic, steps: &[Index]) -> i64 {
    let still = vec![Index::default(); steps.len()];
    let used = generic.inputs.iter().filter(|it| it.argument.is_some());
    let each = used.map(|input| {
        let moves =
            input.place(steps).into_iter().zip(input.place(&still)).map(|(to, from)| &to - from);
        requests(&input.tensor, &Vec::from_iter(moves))
    });
    each.sum()
}

pub fn suits(items: &Items) -> bool {
    let is_long = |size: &Index| estimate(size) >= WARP;
    let Some((generic, axes)) = items.reductions.iter().max_by_key(|it| it.0.rounds()) else {
        let has_own_rows = |axes: &[_]| {
            axes.last().is_some_and(|it| !items.axes.contains(it) && is_long(&items.size(*it)))
        };
        return items
            .stores
            .iter()
            .any(|it| has_own_rows(&Vec::from_iter(it.1.iter().flatten().copied())));
    };
    let along = |is_it: &dyn Fn(usize) -> bool| {
        round_requests(
            generic,
            &Vec::from_iter((0..axes.len()).map(|at| Index::from(i64::from(is_it(at))))),
        )
    };
    let within = along(&|at| generic.reduced.last() == Some(&at));
    let across = along(&|at| axes[at].is_some() && axes[at].as_ref() == items.axes.last());
    let has_few_items = !is_long(&items.sizes(&items.axes).iter().product());
    items.reductions.iter().all(|it| combiners(&it.0).is_some())
        && generic.rounds() >= WARP
        && (within < across || has_few_items)
}

pub fn write<'a>(out: &mut Writer<'a>, items: &Items<'a, '_>) -> Result<Option<u32>> {
    let dimensions = items.axes.iter().map(|&axis| Dimension::new(items, &[axis], 1)).collect();
    let work = items.work() / WARP + MEETING_WORK * items.reductions.len() as i64;
    Grid::new(dimensions, work).launch(out, items, |out, shares| {
        each(out, shares, &[], &|out, indices| {
            let item = Point::default().with(&items.axes, indices.to_vec());
            items.reduce(out, &item, reduce)?;
            items.groups().iter().try_for_each(|group| {
                let sizes = items.sizes(&group.own_axes);
                let (outer, across) = sizes.split_at(lanes_start(&sizes));
                let (outer, all) = (
                    Vec::from_iter(outer.iter().cloned().map(Share::whole)),
                    Share::whole(across.iter().product()),
                );
                each(out, &outer, &[], &|out, indices| {
                    let sweep = sweep(out, across, &all, Vec::new(), |out, place, none| {
                        let point =
                            item.with(&group.own_axes, indices.iter().cloned().chain(place));
                        group.store(out, &point).map(|()| none)
                    });
                    sweep.map(drop)
                })
            })
        })
    })
}

/// Gives every lane the results.
fn reduce<'a>(
    out: &mut Writer<'a>,
    generic: &Generic<'a>,
    indices: &[Index],
) -> Result<Vec<Value<'a>>> {
    let (combiners, starts) =
        (combiners(generic).context("no combiner")?, evaluate::starts(out, generic, indices)?);
    let own_start = |(start, (_, neutral)): (&Value<'a>, &(_, Option<&str>))| match neutral {
        Some(number) => Value(out.define(start.1.constant(number)), start.1),
        None => start.clone(),
    };
    let own_starts = starts.iter().zip(&combiners).map(own_start).collect();

    let sizes = Vec::from_iter(generic.reduced.iter().map(|&at| generic.loops[at].clone()));
    let first = lanes_start(&sizes);
    let ((outer, across), all) =
        (generic.reduced.split_at(first), Share::whole(sizes[first..].iter().product()));
    let totals = nest(out, generic, outer, indices, own_starts, &|out, indices, so_far| {
        sweep(out, &sizes[first..], &all, so_far, |out, place, so_far| {
            let mut indices = indices.to_vec();
            across.iter().zip(place).for_each(|(&at, index)| indices[at] = index);
            apply(out, generic, &indices, so_far)
        })
    })?;

    let meet = |((start, total), (name, _)): ((Value<'a>, Value<'a>), (&str, _))| {
        let mut all = exchange(out, &total);
        all.push(start.0);
        // As a tree, which rounds less, and whose steps need not wait for one another.
        while let [a, b, ..] = &all[..] {
            let both = out.define(format_args!("{name} {a}, {b} : {}", total.1.name));
            all.splice(..2, []);
            all.push(both);
        }
        Value(all.concat(), total.1)
    };
    Ok(starts.into_iter().zip(totals).zip(combiners).map(meet).collect())
}

/// Gives each lane what all of them have.
fn exchange(out: &mut Writer, Value(name, element): &Value) -> Vec<String> {
    let (bits, words) = (format!("i{}", element.bits), (element.bits + 31) / 32);
    let resize = |out: &mut Writer, value: String, from: i64, to: i64| match from.cmp(&to) {
        std::cmp::Ordering::Equal => value,
        order => {
            let name = if order.is_lt() { "extui" } else { "trunci" };
            out.define(format_args!("arith.{name} {value} : i{from} to i{to}"))
        }
    };
    let shift = |out: &mut Writer, name: &str, value: &str, word: i64| {
        let count = out.define(format_args!("arith.constant {} : {bits}", 32 * word));
        out.define(format_args!("arith.{name} {value}, {count} : {bits}"))
    };
    let (shared, own) = (out.shared(words * ROW_BYTES), out.bitcast(name, element.name, &bits));
    for word in 0..words {
        let part = shift(out, "shrui", &own, word);
        let part = resize(out, part, element.bits, 32);
        out.store_shared(part, &(&shared + &out.lane * 4), word * ROW_BYTES);
    }
    out.assembly(FENCE_SHARED, "", &[], 0);
    let of_lane = |lane: i64| {
        let mut whole = out.define(format_args!("arith.constant 0 : {bits}"));
        for word in 0..words {
            let part = out.load_shared(&shared, word * ROW_BYTES + 4 * lane);
            let part = resize(out, part, 32, element.bits);
            let part = shift(out, "shli", &part, word);
            whole = out.define(format_args!("arith.ori {whole}, {part} : {bits}"));
        }
        out.bitcast(&whole, &bits, element.name)
    };
    (0..WARP).map(of_lane).collect()
}
