//! Reads the results that [`export`](crate::plan::export) adds, for what IREE does not check.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use hal_radiance::Status;
use hal_radiance::sys::{IREE_STATUS_FAILED_PRECONDITION, IREE_STATUS_INVALID_ARGUMENT};

use crate::graph::Element;
use crate::iree::Array;

#[derive(Debug)]
struct LostElements;

impl fmt::Display for LostElements {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the sizes do not fit in a Reshape, a Concat or a Split")
    }
}

/// Gives the first `count`, which are the subgraph's own, if the rest show nothing wrong.
pub fn pass(mut results: Vec<Array>, count: usize) -> Result<Vec<Array>> {
    ensure!(results.len() >= count, "the module has fewer results than its node");
    let extra = results.split_off(count).iter().map(integers).collect::<Result<Vec<_>>>()?;
    let (gathers, lost) = extra.as_chunks();
    ensure!(lost.iter().flatten().all(|&count| count == 0), LostElements);
    for [indices, size] in gathers {
        let size = *size.first().context("the module has given no size for its indices")?;
        if let Some(index) = indices.iter().find(|&index| !(-size..size).contains(index)) {
            bail!("a Gather has the index {index}, on an axis of {size} elements");
        }
    }
    Ok(results)
}

fn integers(Array { buffer, shape, size }: &Array) -> Result<Vec<i64>> {
    let is_narrow = shape.iter().product::<i64>() as usize * size_of::<i32>() == *size;
    let element = if is_narrow { Element::I32 } else { Element::I64 };
    Ok(element.integers(&buffer.to_vec(*size)?).unwrap_or_default())
}

/// Whether a run has failed at a check of sizes, IREE's or ours.
pub fn is_about_sizes(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<Status>().map(Status::code);
    error.is::<LostElements>()
        || matches!(code, Some(IREE_STATUS_FAILED_PRECONDITION | IREE_STATUS_INVALID_ARGUMENT))
}
