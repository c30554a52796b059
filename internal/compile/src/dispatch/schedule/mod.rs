//! The ways in which the lanes of a warp share work. Each puts neighbouring lanes on neighbouring
//! elements, so that their accesses make one request.

mod elements;
mod micro_kernel;
mod product;
mod rows;

use anyhow::Result;

use super::grid::Share;
use super::index::Index;
use super::items::Items;
use super::writer::{Value, WARP, Writer};

/// Writes the work of one workgroup, and gives how many of them own whole cache lines.
pub fn write<'a>(out: &mut Writer<'a>, items: &Items<'a, '_>) -> Result<Option<u32>> {
    match product::Product::find(items) {
        Some(product) => product.write(out, items),
        None if rows::suits(items) => rows::write(out, items),
        None => elements::write(out, items),
    }
}

/// The first of the last few of `sizes` that the lanes go through as one. Splitting their index takes
/// divisions, so those are as few as keep seven lanes in eight busy.
fn lanes_start(sizes: &[Index]) -> usize {
    let fills_lanes = |&first: &usize| {
        let count: Index = sizes[first..].iter().product();
        let is_nearly = |count: i64| 8 * count >= 7 * ((count + WARP - 1) / WARP * WARP);
        count.alignment(WARP) == WARP || count.known().is_some_and(is_nearly)
    };
    (0..sizes.len()).rfind(fills_lanes).unwrap_or(0)
}

/// Has the lanes go through a share of the places within `sizes`, one place each at a time.
fn sweep<'a>(
    out: &mut Writer<'a>,
    sizes: &[Index],
    Share { start, length }: &Share,
    so_far: Vec<Value<'a>>,
    body: impl FnOnce(&mut Writer<'a>, Vec<Index>, Vec<Value<'a>>) -> Result<Vec<Value<'a>>>,
) -> Result<Vec<Value<'a>>> {
    let (size, rounds) = (sizes.iter().product::<Index>(), out.pieces(length, WARP));
    out.fold(&rounds, so_far, |out, round, so_far| {
        let flat = &(start + &round * WARP) + &out.lane;
        let step = |out: &mut Writer<'a>, so_far| {
            let place = out.unravel(&flat, sizes);
            body(out, place, so_far)
        };
        if size.alignment(WARP) == WARP {
            return step(out, so_far);
        }
        let is_within = out.compare("ult", &flat, size);
        out.when(&is_within, so_far.clone(), |out| step(out, so_far))
    })
}
