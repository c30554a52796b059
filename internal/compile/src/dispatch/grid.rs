//! Shares items out among workgroups, each of which is one warp, so that they own whole cache lines.

use anyhow::Result;
use muon::chip::LINE_BYTES;
use muon::launch::MAX_RUN;

use super::index::Index;
use super::items::{Axes, Axis, Items};
use super::tensor::{Store, estimate};
use super::writer::Writer;

pub const LINE: i64 = LINE_BYTES as i64;
/// Instructions beside which the start of a workgroup costs little.
const GROUP_WORK: i64 = 2048;
/// A smaller dispatch is cut finer, for this many workgroups: two for each warp of two cores.
const ENOUGH_GROUPS: i64 = 32;

/// Some axes, counted through as one.
#[derive(Clone)]
pub struct Dimension {
    pub axes: Vec<Axis>,
    pub size: Index,
    /// The indices that a warp takes at once.
    pub step: i64,
    /// Those that a workgroup has, which are some steps.
    tile: i64,
}

/// The last dimension changes fastest from one workgroup to the next.
pub struct Grid(pub Vec<Dimension>);

/// What one workgroup has of a dimension.
#[derive(Clone)]
pub struct Share {
    pub start: Index,
    pub length: Index,
}

impl Dimension {
    pub fn new(items: &Items, axes: &[Axis], step: i64) -> Self {
        Self { axes: axes.into(), size: items.sizes(axes).iter().product(), step, tile: step }
    }

    fn steps(&self) -> i64 {
        (estimate(&self.size) + self.step - 1) / self.step
    }

    fn tiles(&self) -> Option<i64> {
        self.size.known().map(|size| (size + self.tile - 1) / self.tile)
    }
}

impl Grid {
    /// One step along all of them takes about `work` instructions.
    pub fn new(mut dimensions: Vec<Dimension>, work: i64) -> Self {
        let steps = dimensions.iter().map(Dimension::steps).fold(1, i64::saturating_mul);
        let is_known = dimensions.iter().all(|it| it.size.known().is_some());
        let spare = if is_known { steps / ENOUGH_GROUPS } else { GROUP_WORK / 4 / work.max(1) };
        let mut wanted = (GROUP_WORK / work.max(1)).min(spare).max(1);
        for dimension in dimensions.iter_mut().rev() {
            let steps = dimension.size.known().map(|_| dimension.steps());
            let divisor =
                (wanted / 2 + 1..=wanted).rfind(|it| steps.is_some_and(|steps| steps % it == 0));
            let taken =
                steps.filter(|&steps| steps <= wanted).or(divisor).unwrap_or(1 << wanted.ilog2());
            dimension.tile = taken * dimension.step;
            wanted = if steps == Some(taken) { wanted / taken.max(1) } else { 1 };
        }
        Self(dimensions)
    }

    /// How many neighbouring workgroups together write whole lines, if each buffer starts on one.
    pub fn owning_run(&self, items: &Items) -> Option<u32> {
        let mut later = 1_i64;
        for (level, dimension) in self.0.iter().enumerate().rev() {
            let is_outermost = self.0[..level].iter().all(|it| it.tiles() == Some(1));
            let divides = |count: i64| {
                count == 1 || is_outermost || dimension.tiles().is_some_and(|it| it % count == 0)
            };
            let owns = |count| {
                items.stores.iter().all(|(store, axes)| self.owns_lines(level, count, store, axes))
            };
            let mut counts = (0..=LINE.ilog2()).map(|log| 1 << log);
            if let Some(count) = counts.find(|&count| divides(count) && owns(count)) {
                return later.checked_mul(count)?.try_into().ok().filter(|&run| run <= MAX_RUN);
            }
            later = later.checked_mul(dimension.tiles()?)?;
        }
        self.0.is_empty().then_some(1)
    }

    /// Whether a store is cut only between lines, if the dimensions up to `level` are cut into tiles,
    /// and the last of them into that many at a time. What counts is the innermost cut in memory.
    fn owns_lines(
        &self,
        level: usize,
        count: i64,
        Store { tensor, view }: &Store,
        axes: &Axes,
    ) -> bool {
        let position = |axis: &Axis| axes.iter().position(|it| *it == Some(*axis)).unwrap_or(0);
        let cuts = self.0[..=level].iter().enumerate().filter(|(_, it)| it.tiles() != Some(1));
        let Some((at, dimension)) = cuts.max_by_key(|(_, it)| it.axes.iter().map(position).max())
        else {
            return true;
        };
        let positions = Vec::from_iter(dimension.axes.iter().map(position));
        let (Some(&first), Some(&last)) = (positions.first(), positions.last()) else {
            return true;
        };
        let is_dense = |pair: &[usize]| {
            pair[0] < pair[1]
                && view.strides[pair[0]] == &view.strides[pair[1]] * &tensor.sizes[pair[1]]
        };
        let is_whole = |bytes: &Index| bytes.alignment(LINE) == LINE;
        let tile = dimension.tile * if at == level { count } else { 1 };
        positions.windows(2).all(is_dense)
            && (0..first).all(|outer| tensor.sizes[outer].is(1) || is_whole(&view.strides[outer]))
            && is_whole(&view.corners[last])
            && is_whole(&(&view.strides[last] * tile))
    }

    /// Tells IREE how many workgroups there are, and writes what one of them does. It gives their run.
    pub fn launch<'a>(
        &self,
        out: &mut Writer<'a>,
        items: &Items,
        body: impl FnOnce(&mut Writer<'a>, &[Share]) -> Result<()>,
    ) -> Result<Option<u32>> {
        let counts = Vec::from_iter(self.0.iter().map(|it| out.pieces(&it.size, it.tile)));
        let total = counts.iter().product();
        let hint = out.wide(&total);
        out.put(format_args!("iree_codegen.workgroup_count_hint({hint})"));
        let own = out.define("hal.interface.workgroup.id[0] : index");
        let own = out.narrow(&own);

        let offsets = Vec::from_iter(
            items.stores.iter().filter_map(|it| it.0.view.buffer.odd_offset.clone()),
        );
        let run = self.owning_run(items).filter(|_| offsets.iter().all(|it| it.known().is_none()));
        let (mut first, mut count) = (own.clone(), Index::from(1));
        // Such an offset is nearly always whole lines. If it is not, the first workgroup does it all.
        for offset in offsets.iter().filter(|_| run.is_some()) {
            let lines = out.quotient(offset, LINE);
            let (is_even, is_first) =
                (out.compare("eq", offset, &lines * LINE), out.compare("eq", &own, 0));
            let alone = out.select(&is_first, &total, 0);
            (first, count) = (out.select(&is_even, first, 0), out.select(&is_even, count, alone));
        }
        out.repeat(&count, |out, round| {
            let tiles = out.unravel(&(&first + round), &counts);
            let share = |(dimension, tile): (&Dimension, Index)| {
                let (Dimension { size, tile: most, .. }, start) =
                    (dimension, &tile * dimension.tile);
                let length = match size.divided_by(*most) {
                    Some(_) => Index::from(*most),
                    None => out.least(&(size - &start), *most),
                };
                Share { start, length }
            };
            let shares = Vec::from_iter(self.0.iter().zip(tiles).map(share));
            body(out, &shares)
        })?;
        Ok(run)
    }
}

/// Calls `body` in loops over those shares, with the index of each.
pub fn each<'a>(
    out: &mut Writer<'a>,
    shares: &[Share],
    outer: &[Index],
    body: &dyn Fn(&mut Writer<'a>, &[Index]) -> Result<()>,
) -> Result<()> {
    let Some((Share { start, length }, inner)) = shares.split_first() else {
        return body(out, outer);
    };
    out.repeat(length, |out, round| each(out, inner, &[outer, &[start + round]].concat(), body))
}

impl Share {
    pub fn whole(length: Index) -> Self {
        Self { start: 0.into(), length }
    }
}
