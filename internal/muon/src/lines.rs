//! Which line of the source each instruction comes from.

/// A line of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    /// An index into the names.
    pub file: u32,
    /// 0 if it is not known.
    pub number: u32,
    /// Likewise, if the function is known.
    pub function: Option<u32>,
    /// If that is inlined, the line that calls it, which comes earlier in the table.
    pub caller: Option<u32>,
}

/// A table from addresses in an image to places in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lines {
    pub(crate) names: Vec<String>,
    pub(crate) lines: Vec<Line>,
    /// The line of the instructions from an address up to the next row's.
    pub(crate) rows: Vec<(u32, Option<u32>)>,
}

/// A function of the source, and a place in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// Its name, if that is known.
    pub function: Option<String>,
    /// As `file.c:12`.
    pub source: Option<String>,
}

impl Lines {
    /// Names the source of the instruction at `address` as `file.c:12`.
    pub fn describe(&self, address: u32) -> Option<String> {
        self.frames(address).next()?.source
    }

    /// The function that has the instruction, and then each into which that is inlined.
    pub fn frames(&self, address: u32) -> impl Iterator<Item = SourceFrame> {
        let line = |index: Option<u32>| self.lines.get(index? as usize);
        let name = |index: u32| self.names.get(index as usize);
        let row = self.rows[..self.rows.partition_point(|&(start, _)| start <= address)].last();
        let innermost = row.and_then(|&(_, index)| line(index));
        std::iter::successors(innermost, move |inner| line(inner.caller)).map(move |line| {
            let file = name(line.file).filter(|_| line.number != 0);
            SourceFrame {
                function: line.function.and_then(name).cloned(),
                source: file.map(|file| format!("{file}:{}", line.number)),
            }
        })
    }
}
