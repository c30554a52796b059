//! Reads the extra results of the modules in version 1 of EPContext models.
//!
//! Those do not check their data. After their subgraph's own results they have two for each `Gather`,
//! its indices and the size of its axis, and last a count of the elements that were lost or made up.

/// Why the results of a subgraph's run cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BadData {
    #[error("the sizes do not fit in a Reshape, a Concat or a Split")]
    Sizes,
    #[error("a Gather has the index {index}, on an axis of {size} elements")]
    Index { index: i64, size: i64 },
    #[error("the module has given no size for its indices")]
    Malformed,
}

/// `extra` has the values of each result that follows the subgraph's own.
pub fn verify(extra: &[Vec<i64>]) -> Result<(), BadData> {
    let (gathers, lost) = extra.as_chunks();
    if lost.iter().flatten().any(|&count| count != 0) {
        return Err(BadData::Sizes);
    }
    gathers.iter().try_for_each(|[indices, size]| {
        let size = *size.first().ok_or(BadData::Malformed)?;
        let outside = indices.iter().find(|&index| !(size.saturating_neg()..size).contains(index));
        outside.map_or(Ok(()), |&index| Err(BadData::Index { index, size }))
    })
}
