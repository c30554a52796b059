//! Matrix products, and convolutions, which are products whose sums have several loops.
//!
//! A warp takes a tile of some rows and some columns. The [micro-kernel](super::micro_kernel) leaves
//! its sums in shared memory, from where whatever follows the product takes them a row at a time.

use anyhow::Result;

use super::micro_kernel::{MicroKernel, Number, Operands, SUMS, Steps};
use crate::dispatch::evaluate::{self, nest};
use crate::dispatch::grid::{Dimension, Grid, Share, each};
use crate::dispatch::index::{Index, dot};
use crate::dispatch::items::{Axis, Items, Point};
use crate::dispatch::tensor::{Generic, Operand, Source, View, estimate};
use crate::dispatch::text::values;
use crate::dispatch::writer::{ROW_BYTES, Value, WARP, Writer};

/// With fewer columns, the lanes do better with an element each.
const MIN_COLUMNS: i64 = WARP / 2;
/// So few rows leave registers for twice the columns.
const FEW_ROWS: i64 = 3;

/// An operand that is read straight from memory.
struct Factor {
    number: Number,
    pointer: String,
    start: Index,
    /// For each loop.
    strides: Vec<Index>,
}

pub struct Product {
    left: Factor,
    right: Factor,
    kernel: MicroKernel,
    columns: Axis,
    rows: Option<Axis>,
    /// The reduced loops that the micro-kernel goes through as one, and the others.
    steps: Index,
    outer_loops: Vec<usize>,
}

/// The number that an operation of that name makes a float or an integer of 32 bits from.
fn widened(name: Option<&str>, element: &str) -> Option<Number> {
    match (name, element) {
        (None, "f32") => Some(Number::Float),
        (Some("arith.extf"), "bf16") => Some(Number::Bfloat),
        (Some("arith.extsi"), "i8") => Some(Number::Signed),
        (Some("arith.extui"), "i8") => Some(Number::Unsigned),
        _ => None,
    }
}

/// The name and the operands of what gives a value of a body.
fn source<'g>(generic: &'g Generic, value: &str) -> Option<(&'g str, Vec<&'g str>)> {
    let operation =
        generic.body.lines.iter().map(|it| it.operation()).find(|it| it.result == value)?;
    Some((operation.name, values(operation.text).collect()))
}

/// The input that a value of a body is, perhaps after an operation of its own.
fn input<'g, 'a>(
    generic: &'g Generic<'a>,
    value: &'g str,
) -> Option<(&'g Operand<'a>, Option<&'g str>)> {
    let (argument, name) = match source(generic, value) {
        Some((name, operands)) => (*operands.first().filter(|_| operands.len() == 1)?, Some(name)),
        None => (value, None),
    };
    Some((generic.inputs.iter().find(|it| it.argument.as_deref() == Some(argument))?, name))
}

impl Factor {
    fn of(generic: &Generic, value: &str) -> Option<Self> {
        let (operand, conversion) = input(generic, value)?;
        let at = |view: &View, element, conversion| {
            Some(Self {
                number: widened(conversion, element).filter(|_| !view.buffer.is_written)?,
                pointer: view.buffer.pointer.clone(),
                start: view.offset(&operand.place(&vec![Index::default(); generic.loops.len()])),
                strides: operand.strides(view, generic.loops.len()),
            })
        };
        match &operand.tensor.source {
            Source::Memory(view) => at(view, operand.tensor.element.name, conversion),
            // IREE often leaves the conversion in an operation of its own.
            Source::Computed(before, 0) if conversion.is_none() && before.reduced.is_empty() => {
                let (narrow, conversion) = input(before, before.body.results.first()?)?;
                let Source::Memory(view) = &narrow.tensor.source else { return None };
                (narrow.map == before.outputs[0].map)
                    .then(|| at(view, narrow.tensor.element.name, conversion))?
            }
            _ => None,
        }
    }

    fn address(&self, out: &mut Writer, indices: &[Index], further: Index) -> String {
        let pointer =
            out.pointer(&self.pointer, &(&(&self.start + dot(indices, &self.strides)) + further));
        out.define(format_args!("llvm.ptrtoint {pointer} : !llvm.ptr to i32"))
    }
}

/// The two values whose product is added to the only result.
fn factors<'g>(generic: &'g Generic) -> Option<[&'g str; 2]> {
    let ([output], [result]) = (&generic.outputs[..], &generic.body.results[..]) else {
        return None;
    };
    let (add, terms) = source(generic, result)?;
    let (so_far, product) =
        terms.into_iter().partition::<Vec<_>, _>(|it| Some(*it) == output.argument.as_deref());
    let (multiply, factors) = source(generic, product.first().filter(|_| so_far.len() == 1)?)?;
    let kinds = [("arith.addf", "arith.mulf", "f32"), ("arith.addi", "arith.muli", "i32")];
    kinds.contains(&(add, multiply, output.tensor.element.name)).then(|| factors.try_into().ok())?
}

impl Product {
    pub fn find(items: &Items) -> Option<Self> {
        let [(generic, axes)] = &items.reductions[..] else { return None };
        items.groups().iter().all(|group| group.own_axes.is_empty()).then_some(())?;
        let [first, second] = factors(generic)?.map(|value| Factor::of(generic, value));
        let (mut left, mut right) = (first?, second?);
        let loop_of = |axis: Axis| axes.iter().position(|it| *it == Some(axis)).unwrap_or(0);
        let only_in = |own: &Factor, other: &Factor| {
            let is_only = |axis: &Axis| {
                !own.strides[loop_of(*axis)].is(0) && other.strides[loop_of(*axis)].is(0)
            };
            Vec::from_iter(items.axes.iter().copied().filter(is_only))
        };
        // The best has neighbouring elements in its operand, and then in the result.
        let best_columns = |own: &Factor, other: &Factor| {
            let wide = only_in(own, other)
                .into_iter()
                .filter(|&it| estimate(&items.size(it)) >= MIN_COLUMNS);
            let is_near =
                |axis| own.strides[loop_of(axis)].known().is_some_and(|it| (1..=8).contains(&it));
            wide.map(|axis| (is_near(axis), items.axes.iter().position(|it| *it == axis), axis))
                .max()
        };
        if best_columns(&left, &right) > best_columns(&right, &left) {
            std::mem::swap(&mut left, &mut right);
        }
        let (is_near, _, columns) = best_columns(&right, &left)?;
        let rows = only_in(&left, &right)
            .into_iter()
            .max_by_key(|&it| estimate(&items.size(it)).min(WARP / 2));
        let row_count = rows.map_or(1, |it| estimate(&items.size(it)));
        (is_near || row_count > FEW_ROWS).then_some(())?;

        let (steps, inner) = longest_run(generic, [&left, &right]);
        let (width, stride) = (items.size(columns), &right.strides[loop_of(columns)]);
        let fits = |count: i64| width.alignment(count * WARP) == count * WARP;
        let count = match estimate(&width) {
            ..=WARP => 1,
            _ if row_count <= FEW_ROWS && fits(4) && is_near => 4,
            _ => 2,
        };
        let kernel = MicroKernel {
            left: left.number,
            right: right.number,
            row_stride: rows.map(|it| left.strides[loop_of(it)].clone()).unwrap_or_default(),
            left_step: left.strides[inner[0]].clone(),
            right_step: right.strides[inner[0]].clone(),
            columns: count,
            column_stride: stride.known().filter(|_| is_near && fits(count)).map(|it| it * WARP),
        };
        let outer_loops =
            generic.reduced.iter().copied().filter(|it| !inner.contains(it)).collect();
        Some(Self { left, right, kernel, columns, rows, steps, outer_loops })
    }

    /// The numbers of rows that tiles have, the largest first.
    fn heights(&self, items: &Items) -> Vec<i64> {
        let most = self.kernel.most_rows();
        let Some(rows) = self.rows.map_or(Some(1), |it| items.size(it).known()) else {
            return Vec::from_iter(
                [most].into_iter().chain([4, 2, 1].into_iter().filter(|&it| it < most)),
            );
        };
        let tiles = (rows + most - 1) / most;
        let height = (rows + tiles - 1) / tiles;
        [height, rows % height].into_iter().filter(|&it| it > 0).collect()
    }

    /// Warps that run at once share their columns of the right operand, if that leaves lines owned.
    fn grid(&self, items: &Items, height: i64) -> Grid {
        let (generic, axes) = &items.reductions[0];
        let work = generic.rounds().saturating_mul(height * (self.kernel.columns + 1));
        let grid = |order: &[Axis]| {
            let step = |axis| match axis {
                _ if axis == self.columns => self.kernel.columns * WARP,
                _ if Some(axis) == self.rows => height,
                _ => 1,
            };
            Grid::new(
                order.iter().map(|&axis| Dimension::new(items, &[axis], step(axis))).collect(),
                work,
            )
        };
        let shares_right =
            |axis| axes.iter().zip(&self.right.strides).any(|it| *it.0 == Some(axis) && it.1.is(0));
        let mut order = items.axes.clone();
        order.sort_by_key(|&axis| {
            (shares_right(axis), axis == self.columns || Some(axis) == self.rows)
        });
        let [sharing, plain] = [&order, &items.axes].map(|order| grid(order));
        match (sharing.owning_run(items), plain.owning_run(items)) {
            (Some(1), _) | (_, None) => sharing,
            _ => plain,
        }
    }

    pub fn write<'a>(&self, out: &mut Writer<'a>, items: &Items<'a, '_>) -> Result<Option<u32>> {
        let heights = self.heights(items);
        let grid = self.grid(items, heights[0]);
        let order = Vec::from_iter(grid.0.iter().map(|it| it.axes[0]));
        grid.launch(out, items, |out, shares| {
            let share = |axis| order.iter().position(|it| Some(*it) == axis).map(|at| &shares[at]);
            let one = Share::whole(1.into());
            let (rows, columns) =
                (share(self.rows).unwrap_or(&one), share(Some(self.columns)).unwrap_or(&one));
            let is_other = |axis: &Axis| *axis != self.columns && Some(*axis) != self.rows;
            let others = Vec::from_iter(order.iter().copied().filter(is_other));
            let other_shares = others.iter().filter_map(|&axis| share(Some(axis)).cloned());
            let width = self.kernel.columns * WARP;
            let panels = out.pieces(&columns.length, width);
            each(out, &Vec::from_iter(other_shares), &[], &|out, indices| {
                out.repeat(&panels, |out, panel| {
                    let lanes = self.lanes(out, items, &(&columns.start + &panel * width));
                    let corner = Point::default().with(&others, indices.to_vec());
                    out.advance(&rows.length, |out, done| {
                        let tile = Tile {
                            product: self,
                            items,
                            corner: &corner,
                            row: &rows.start + &done,
                            lanes: &lanes,
                        };
                        tile.write(out, &heights, &(&rows.length - done))
                    })
                })
            })
        })
    }

    /// Where fewer than 16 columns are left, the lanes take the last 16, since any others would be
    /// outside the operand, and those that are not new are not stored.
    fn lanes(&self, out: &mut Writer, items: &Items, first: &Index) -> Lanes {
        let (width, groups) = (items.size(self.columns), 0..self.kernel.columns);
        let starts = Vec::from_iter(groups.map(|group| first + group * WARP));
        if self.kernel.column_stride.is_some() {
            return Lanes { columns: vec![first + &out.lane], new: None };
        }
        let (last_start, lane) = (out.greatest(&(&width - WARP), 0), out.lane.clone());
        let (mut columns, mut new) = (Vec::new(), Vec::new());
        for start in starts {
            let column = &out.least(&start, &last_start) + &lane;
            let (is_due, is_within) =
                (out.compare("sge", &column, start), out.compare("slt", &column, &width));
            new.push(out.define(format_args!("arith.andi {is_due}, {is_within} : i1")));
            let is_wide = width.known().is_some_and(|it| it >= WARP);
            columns.push(if is_wide { column } else { out.least(&column, &width - 1) });
        }
        Lanes { columns, new: Some(new) }
    }
}

/// The most steps that both operands go through at a fixed stride, and their loops, innermost first.
fn longest_run(generic: &Generic, factors: [&Factor; 2]) -> (Index, Vec<usize>) {
    let run_from = |&first: &usize| {
        let (mut steps, mut loops) = (generic.loops[first].clone(), vec![first]);
        while let Some(&next) = generic.reduced.iter().find(|&&it| {
            !loops.contains(&it)
                && factors.iter().all(|own| own.strides[it] == &own.strides[first] * &steps)
        }) {
            steps = &steps * &generic.loops[next];
            loops.push(next);
        }
        (steps, loops)
    };
    generic
        .reduced
        .iter()
        .map(run_from)
        .max_by_key(|it| estimate(&it.0))
        .unwrap_or((1.into(), vec![0]))
}

/// A lane's columns of a tile.
struct Lanes {
    /// Each of them, or only the first if the others are 16 apart and all are new.
    columns: Vec<Index>,
    new: Option<Vec<String>>,
}

struct Tile<'t, 'a, 'd> {
    product: &'t Product,
    items: &'t Items<'a, 'd>,
    /// With all axes but those of the rows and the columns.
    corner: &'t Point,
    row: Index,
    lanes: &'t Lanes,
}

impl<'a> Tile<'_, 'a, '_> {
    fn point(&self, row: &Index, column: &Index) -> Point {
        let point = self.corner.with(self.product.rows.as_slice(), [&self.row + row]);
        point.with(&[self.product.columns], [column.clone()])
    }

    /// Takes as many of the rows that are `left` as it can, and gives their number.
    fn write(&self, out: &mut Writer<'a>, heights: &[i64], left: &Index) -> Result<Index> {
        let mut height = Index::from(heights[heights.len() - 1]);
        for &more in heights.iter().rev().skip(1) {
            let fits = out.compare("sge", left, more);
            height = out.select(&fits, more, height);
        }
        let row_bytes = self.product.kernel.columns * ROW_BYTES;
        let shared = out.shared(SUMS + heights[0] * row_bytes);
        let own = &shared + &out.lane * 4;
        for &rows in heights {
            let is_it = out.compare("eq", &height, rows);
            out.only_if(&is_it, |out| {
                for line in 0..rows * self.product.kernel.columns {
                    let zero = out.word(&0.into());
                    out.store_shared(zero, &own, SUMS + line * ROW_BYTES);
                }
                self.sum(out, rows, &shared)
            })?;
        }
        out.repeat(&height, |out, row| {
            (0..self.product.kernel.columns).try_for_each(|group| {
                let sum = out.load_shared(&(&own + &row * row_bytes), SUMS + group * ROW_BYTES);
                let Lanes { columns, new } = self.lanes;
                match new {
                    None => {
                        self.finish(out, &self.point(&row, &(&columns[0] + group * WARP)), &sum)
                    }
                    Some(new) => out.only_if(&new[group as usize], |out| {
                        self.finish(out, &self.point(&row, &columns[group as usize]), &sum)
                    }),
                }
            })
        })?;
        Ok(height)
    }

    fn sum(&self, out: &mut Writer<'a>, rows: i64, shared: &Index) -> Result<()> {
        let (Product { kernel, steps, outer_loops, .. }, (generic, axes)) =
            (self.product, &self.items.reductions[0]);
        let blocks = out.quotient(steps, WARP);
        let rest = steps - &blocks * WARP;
        let none = vec![Index::default(); generic.loops.len()];
        let run = |out: &mut Writer<'a>, outer: &[Index], none| {
            let call = |out: &mut Writer<'a>, first: Index, steps: Steps| {
                let lane = match &steps {
                    Steps::Blocks(_) => out.lane.clone(),
                    Steps::Rest(count) => out.least(&out.lane.clone(), count - 1),
                };
                let indices = |column: &Index| {
                    let own = self.point(&0.into(), column).place(axes);
                    Vec::from_iter(own.iter().zip(outer).map(|(own, outer)| own + outer))
                };
                let left = self.product.left.address(
                    out,
                    &indices(&0.into()),
                    &(&first + lane) * &kernel.left_step,
                );
                let right = self.lanes.columns.iter();
                let right = right
                    .map(|it| {
                        self.product.right.address(out, &indices(it), &first * &kernel.right_step)
                    })
                    .collect();
                kernel.call(out, rows, &steps, Operands { left, right, shared: shared.clone() });
                Ok(())
            };
            let most = Number::EXACT_STEPS / WARP;
            let calls = out.pieces(&blocks, most);
            out.repeat(&calls, |out, round| {
                let count = out.least(&(&blocks - &round * most), most);
                call(out, &round * Number::EXACT_STEPS, Steps::Blocks(count))
            })?;
            let calls = out.least(&rest, 1);
            out.repeat(&calls, |out, _| call(out, &blocks * WARP, Steps::Rest(rest.clone())))
                .map(|()| none)
        };
        nest(out, generic, outer_loops, &none, Vec::new(), &run).map(drop)
    }

    /// Computes and stores all that follows from one sum.
    fn finish(&self, out: &mut Writer<'a>, item: &Point, sum: &str) -> Result<()> {
        self.items.reduce(out, item, |out, generic, indices| {
            let starts = evaluate::starts(out, generic, indices)?;
            let add = |Value(start, element)| {
                let (sum, name) = (
                    out.bitcast(sum, "i32", element.name),
                    if element.is_float() { "addf" } else { "addi" },
                );
                Value(
                    out.define(format_args!("arith.{name} {start}, {sum} : {}", element.name)),
                    element,
                )
            };
            Ok(starts.into_iter().map(add).collect())
        })?;
        self.items.groups().iter().try_for_each(|group| group.store(out, item))
    }
}
