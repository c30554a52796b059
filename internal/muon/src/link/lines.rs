//! Makes an image's table of lines from those of its objects.

use std::collections::HashMap;

use gimli::{EndianSlice, FileEntry, LineProgramHeader, LittleEndian, UnitRef};

use super::code::widen;
use super::debug;
use super::input::{Inputs, Kind};
use super::layout::Layout;
use crate::elf::printable;
use crate::lines::{Lines, Row};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Where the code is said to be that the linker has dropped. No image reaches this far.
const DROPPED: u32 = 1 << 30;
/// Bytes in a file's name. A crafted object could have many names that share one long string.
const MAX_NAME: usize = 1024;

/// Debug information that cannot be read is left out, since the program is good without it.
pub fn collect(inputs: &Inputs, layout: &Layout) -> Lines {
    let (mut rows, mut files) = (Vec::new(), HashMap::new());
    for object in 0..inputs.objects.len() {
        let before = rows.len();
        if read(inputs, layout, object, &mut rows, &mut files).is_err() {
            rows.truncate(before);
        }
    }
    // The row that ends a function gives way to the first of the next, and any row to a later one.
    rows.sort_by_key(|(row, is_end)| (row.address, !is_end));
    let at_each_address = rows.chunk_by(|(a, _), (b, _)| a.address == b.address);
    let mut rows: Vec<_> = at_each_address.filter_map(|rows| Some(rows.last()?.0)).collect();
    rows.dedup_by_key(|row| (row.file, row.line));

    let mut files: Vec<_> = files.into_iter().collect();
    files.sort_by_key(|(_, index)| *index);
    Lines { files: files.into_iter().map(|(name, _)| name).collect(), rows }
}

/// Each row comes with whether it ends a sequence.
fn read(
    inputs: &Inputs,
    layout: &Layout,
    object: usize,
    rows: &mut Vec<(Row, bool)>,
    files: &mut HashMap<String, u32>,
) -> gimli::Result<()> {
    // Lines count RV32's bytes, so each section is put where widening takes it to its real address.
    let live: HashMap<_, _> = layout.sections(Kind::Code).collect();
    let sections =
        debug::sections(inputs, object, |section| match inputs.sections[section].kind {
            Kind::Code => live.get(&section).map_or(DROPPED, |address| address / widen(1)),
            _ => 0,
        })?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));

    // A compiler writes one unit into an object.
    let Some(header) = dwarf.units().next()? else { return Ok(()) };
    let unit = dwarf.unit(header)?;
    let Some(mut program) = unit.line_program.clone().map(|program| program.rows()) else {
        return Ok(());
    };
    let mut indices = HashMap::new();
    while let Some((header, row)) = program.next_row()? {
        if row.address() >= DROPPED.into() {
            continue;
        }
        let (address, is_end) = (widen(row.address() as u32), row.end_sequence());
        let Some((line, entry)) = row.line().zip(row.file(header)).filter(|_| !is_end) else {
            rows.push((Row { address, file: 0, line: 0 }, is_end));
            continue;
        };
        let file = match indices.get(&row.file_index()) {
            Some(&known) => known,
            None => {
                let next = files.len() as u32;
                *files.entry(name(unit.unit_ref(&dwarf), header, entry)?).or_insert(next)
            }
        };
        indices.insert(row.file_index(), file);
        rows.push((Row { address, file, line: line.get() as u32 }, false));
    }
    Ok(())
}

/// Without the folder in which the compiler ran, so that a build gives the same file anywhere.
fn name<'a>(
    unit: UnitRef<Reader<'a>>,
    header: &LineProgramHeader<Reader<'a>>,
    file: &FileEntry<Reader<'a>>,
) -> gimli::Result<String> {
    let text = |value| {
        let bytes = unit.attr_string(value)?.slice();
        gimli::Result::Ok(printable(&bytes[..bytes.len().min(MAX_NAME)]))
    };
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let path = std::path::PathBuf::from(folder.map(text).transpose()?.unwrap_or_default());
    Ok(path.join(text(file.path_name())?).display().to_string())
}
