//! Each lane takes an item: for elementwise work, windows, and reductions down columns.

use anyhow::Result;

use super::{lanes_start, sweep};
use crate::dispatch::evaluate;
use crate::dispatch::grid::{Dimension, Grid, Share, each};
use crate::dispatch::items::{Items, Point};
use crate::dispatch::writer::{WARP, Writer};

pub fn write<'a>(out: &mut Writer<'a>, items: &Items<'a, '_>) -> Result<Option<u32>> {
    let (outer, across) = items.axes.split_at(lanes_start(&items.sizes(&items.axes)));
    let dimensions = outer.iter().map(|&axis| Dimension::new(items, &[axis], 1));
    let dimensions = dimensions.chain([Dimension::new(items, across, WARP)]).collect();
    Grid::new(dimensions, items.work()).launch(out, items, |out, shares| {
        each(out, &shares[..outer.len()], &[], &|out, indices| {
            let sweep = sweep(
                out,
                &items.sizes(across),
                &shares[outer.len()],
                Vec::new(),
                |out, place, none| {
                    let item =
                        Point::default().with(&items.axes, indices.iter().cloned().chain(place));
                    finish(out, items, &item).map(|()| none)
                },
            );
            sweep.map(drop)
        })
    })
}

/// Computes what is left of an item, on one lane, and stores it.
fn finish<'a>(out: &mut Writer<'a>, items: &Items<'a, '_>, item: &Point) -> Result<()> {
    items.reduce(out, item, evaluate::reduce)?;
    items.groups().iter().try_for_each(|group| {
        let shares = Vec::from_iter(items.sizes(&group.own_axes).into_iter().map(Share::whole));
        each(out, &shares, &[], &|out, place| {
            group.store(out, &item.with(&group.own_axes, place.to_vec()))
        })
    })
}
