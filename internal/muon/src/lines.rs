//! Which line of the source each instruction comes from.

/// The line of the instructions from `address` up to the next row's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub address: u32,
    /// An index into the files.
    pub file: u32,
    /// 0 if it is not known.
    pub line: u32,
}

/// A table from addresses in an image to places in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lines {
    pub(crate) files: Vec<String>,
    /// By address.
    pub(crate) rows: Vec<Row>,
}

impl Lines {
    /// Names the source of the instruction at `address` as `file.c:12`.
    pub fn describe(&self, address: u32) -> Option<String> {
        let before = self.rows.partition_point(|row| row.address <= address);
        let row = self.rows[..before].last().filter(|row| row.line != 0)?;
        Some(format!("{}:{}", self.files.get(row.file as usize)?, row.line))
    }
}
