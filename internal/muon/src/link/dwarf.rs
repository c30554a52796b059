//! An image's lines and functions as DWARF, for tools such as `addr2line`.

use std::collections::HashMap;

use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, LineProgram, LineString, Sections,
};
use gimli::{Encoding, Format, LineEncoding, LittleEndian};

use super::LinkError;
use crate::image::{Image, SymbolKind};
use crate::lines::Lines;

const ENCODING: Encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 4 };

/// The name and the contents of each section.
pub fn debug_sections(image: &Image) -> Result<Vec<(&'static str, Vec<u8>)>, LinkError> {
    let Some((note, text)) = image.note.as_ref().zip(image.segments.first()) else {
        return Ok(Vec::new());
    };
    let mut dwarf = DwarfUnit::new(ENCODING);
    dwarf.unit.line_program = line_program(&note.lines, text.address, text.memory_size);
    let root = dwarf.unit.root();
    let mut describe = |entry, name: &str, address: u32, size: u32| {
        let entry = match entry {
            Some(entry) => entry,
            None => dwarf.unit.add(root, gimli::DW_TAG_subprogram),
        };
        let entry = dwarf.unit.get_mut(entry);
        entry.set(gimli::DW_AT_name, AttributeValue::String(name.into()));
        entry.set(gimli::DW_AT_low_pc, AttributeValue::Address(Address::Constant(address.into())));
        entry.set(gimli::DW_AT_high_pc, AttributeValue::Udata(size.into()));
    };
    describe(Some(root), "muon", text.address, text.memory_size);
    for symbol in image.symbols.all().iter().filter(|symbol| symbol.kind == SymbolKind::Code) {
        describe(None, &symbol.name, symbol.address, symbol.size);
    }

    let (mut sections, mut all) = (Sections::new(EndianVec::new(LittleEndian)), Vec::new());
    let written = dwarf.write(&mut sections).and_then(|()| {
        sections.for_each(|id, bytes| {
            all.extend((!bytes.slice().is_empty()).then(|| (id.name(), bytes.slice().to_vec())));
            Ok(())
        })
    });
    written.map(|()| all).map_err(|error| LinkError(format!("cannot write DWARF: {error}")))
}

fn line_program(lines: &Lines, start: u32, size: u32) -> LineProgram {
    let text = |text: &str| LineString::String(text.into());
    let mut program =
        LineProgram::new(ENCODING, LineEncoding::default(), text("."), None, text("muon"), None);
    let (folder, mut files) = (program.default_directory(), HashMap::new());
    program.begin_sequence(Some(Address::Constant(start.into())));
    for &(address, line) in &lines.rows {
        let line = line.and_then(|index| lines.lines.get(index as usize));
        let name = line.and_then(|line| lines.names.get(line.file as usize));
        let name = name.map(String::as_str).filter(|name| !name.is_empty()).unwrap_or("??");
        program.row().file =
            *files.entry(name).or_insert_with(|| program.add_file(text(name), folder, None));
        program.row().line = line.map_or(0, |line| line.number.into());
        program.row().address_offset = (address - start).into();
        program.generate_row();
    }
    program.end_sequence(size.into());
    program
}
