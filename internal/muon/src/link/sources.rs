//! Makes an image's table of lines from the debug information of its objects.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use addr2line::Context;
use gimli::{EndianSlice, LittleEndian};
use indexmap::IndexSet;

use super::debug;
use super::input::{Inputs, Kind};
use super::ir::Origin;
use crate::elf::printable;
use crate::lines::{Line, Lines};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// Bytes in a name. A crafted object could have many names that share one long string.
const MAX_NAME: usize = 1024;
/// Readers take code at address 0 for code that a linker has dropped.
const FIRST_ADDRESS: u32 = 0x1000;

/// A symbol's name as its source has it.
pub fn demangle(name: &[u8]) -> String {
    let name = printable(&name[..name.len().min(MAX_NAME)]);
    let is_mangled = name.starts_with("_Z");
    let plain =
        is_mangled.then(|| addr2line::demangle(&name, gimli::DW_LANG_C_plus_plus)).flatten();
    plain.filter(|plain| plain.len() <= MAX_NAME).unwrap_or(name)
}

#[derive(Default)]
struct Table {
    names: IndexSet<String>,
    lines: IndexSet<Line>,
}

/// For instructions in the order of their addresses. Debug information that cannot be read is left
/// out, since the program is good without it.
pub fn table(inputs: &Inputs, instructions: impl IntoIterator<Item = (u32, Origin)>) -> Lines {
    let (mut rows, mut by_object) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (address, origin) in instructions {
        let section = &inputs.sections[origin.section];
        if section.kind == Kind::Code {
            by_object.entry(section.object).or_default().push((rows.len(), origin));
        }
        rows.push((address, None));
    }
    let mut table = Table::default();
    for (object, wanted) in by_object {
        let _ = table.read(inputs, object, &wanted, |row, line| rows[row].1 = line);
    }
    rows.dedup_by_key(|&mut (_, line)| line);
    let (names, lines) = (table.names.into_iter().collect(), table.lines.into_iter().collect());
    Lines { names, lines, rows }
}

impl Table {
    fn read(
        &mut self,
        inputs: &Inputs,
        object: usize,
        wanted: &[(usize, Origin)],
        mut found: impl FnMut(usize, Option<u32>),
    ) -> gimli::Result<()> {
        let (mut addresses, mut end) = (HashMap::new(), FIRST_ADDRESS);
        for (id, section) in inputs.sections.iter().enumerate() {
            if section.object == object && section.kind == Kind::Code {
                addresses.insert(id, end);
                end = end.saturating_add(section.size).saturating_add(4);
            }
        }
        let address = |section| addresses.get(&section).copied().unwrap_or(0);
        let sections = debug::sections(inputs, object, address)?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
        // A compiler writes one unit into an object.
        let Some(header) = dwarf.units().next()? else { return Ok(()) };
        let folder =
            dwarf.unit(header)?.comp_dir.map(|it| it.to_string_lossy()).unwrap_or_default();
        let context = Context::from_dwarf(dwarf)?;
        let mut names = Names { folder: Path::new(&*folder), known: HashMap::new() };
        for &(row, Origin { section, offset }) in wanted {
            let address = u64::from(address(section)) + u64::from(offset);
            found(row, self.add_lines(&context, &mut names, address)?);
        }
        Ok(())
    }

    /// Gives the innermost.
    fn add_lines<'a>(
        &mut self,
        context: &'a Context<Reader<'a>>,
        names: &mut Names<'a>,
        address: u64,
    ) -> gimli::Result<Option<u32>> {
        let (mut frames, mut lines) = (context.find_frames(address).skip_all_loads()?, Vec::new());
        while let Some(frame) = frames.next()? {
            let (file, number) = frame.location.map_or((None, None), |it| (it.file, it.line));
            // IREE gives this name to code that it has made up.
            let file =
                file.filter(|file| Path::new(file).file_name().is_none_or(|name| name != "-"));
            let function = frame.function.map(|it| it.name.slice());
            lines.push(Line {
                file: names.file(file.unwrap_or_default(), &mut self.names),
                number: number.filter(|_| file.is_some()).unwrap_or(0),
                function: function.map(|name| names.add(name, demangle, &mut self.names)),
                caller: None,
            });
        }
        let add = |caller, line| Some(self.lines.insert_full(Line { caller, ..line }).0 as u32);
        Ok(lines.into_iter().rev().fold(None, add))
    }
}

/// Spares converting a name for each instruction.
struct Names<'a> {
    /// Where the compiler ran. It is left out, so that a build gives the same file anywhere.
    folder: &'a Path,
    known: HashMap<&'a [u8], u32>,
}

impl<'a> Names<'a> {
    fn add(
        &mut self,
        name: &'a [u8],
        show: fn(&[u8]) -> String,
        all: &mut IndexSet<String>,
    ) -> u32 {
        let name = &name[..name.len().min(MAX_NAME)];
        *self.known.entry(name).or_insert_with(|| all.insert_full(show(name)).0 as u32)
    }

    fn file(&mut self, path: &'a str, all: &mut IndexSet<String>) -> u32 {
        let short = Path::new(path).strip_prefix(self.folder).ok().and_then(Path::to_str);
        self.add(short.unwrap_or(path).as_bytes(), printable, all)
    }
}
