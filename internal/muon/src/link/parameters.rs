//! Reads the parameters of C functions from an object's debug information.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, LittleEndian, UnitRef};

use super::debug;
use super::input::Inputs;
use crate::elf::printable;
use crate::note::{Number, Parameter};

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a, 'unit> = DebuggingInformationEntry<'unit, 'unit, Reader<'a>>;

/// Qualifiers and typedefs in a row. A corrupt file could have a ring of them.
const MAX_ALIASES: usize = 64;

/// The parameters of each function, or why it cannot be a kernel.
pub struct Signatures(gimli::Result<HashMap<String, Result<Vec<Parameter>, String>>>);

impl Signatures {
    pub fn new(inputs: &Inputs, object: usize) -> Self {
        Self(read(inputs, object))
    }

    pub fn of(&self, function: &str) -> Result<Vec<Parameter>, String> {
        let all = self.0.as_ref().map_err(|error| {
            // Some of gimli's messages have a line break.
            let words: Vec<_> = error.to_string().split_whitespace().map(String::from).collect();
            format!("the debug information is corrupt ({})", words.join(" "))
        })?;
        let missing = "a kernel's parameters come from its debug information; compile with -g";
        all.get(function).ok_or(missing)?.clone()
    }
}

fn read(
    inputs: &Inputs,
    object: usize,
) -> gimli::Result<HashMap<String, Result<Vec<Parameter>, String>>> {
    let sections = debug::sections(inputs, object, |_| 0)?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));

    let (mut signatures, mut headers) = (HashMap::new(), dwarf.units());
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let (unit, mut entries) = (unit.unit_ref(&dwarf), unit.entries());
        while let Some((_, entry)) = entries.next_dfs()? {
            // A file with only line tables names functions too, but marks none as external. A
            // kernel has C's linkage, so it has no other name.
            if entry.tag() == gimli::DW_TAG_subprogram
                && entry.attr(gimli::DW_AT_external)?.is_some()
                && entry.attr(gimli::DW_AT_declaration)?.is_none()
                && entry.attr(gimli::DW_AT_linkage_name)?.is_none()
            {
                let mut tree = unit.entries_tree(Some(entry.offset()))?;
                signatures.insert(name(unit, entry)?, signature(unit, tree.root()?)?);
            }
        }
    }
    Ok(signatures)
}

fn name<'a>(unit: UnitRef<Reader<'a>>, entry: &Entry<'a, '_>) -> gimli::Result<String> {
    let name =
        entry.attr_value(gimli::DW_AT_name)?.map(|name| unit.attr_string(name)).transpose()?;
    Ok(name.map(|name| printable(name.slice())).unwrap_or_default())
}

fn signature<'a>(
    unit: UnitRef<Reader<'a>>,
    function: gimli::EntriesTreeNode<Reader<'a>>,
) -> gimli::Result<Result<Vec<Parameter>, String>> {
    if function.entry().attr(gimli::DW_AT_type)?.is_some() {
        return Ok(Err("a kernel must return void".to_owned()));
    }
    let (mut parameters, mut children) = (Vec::new(), function.children());
    while let Some(child) = children.next()? {
        let entry = child.entry();
        match entry.tag() {
            gimli::DW_TAG_formal_parameter => {
                let (name, own) = (name(unit, entry)?, type_of(unit, entry)?);
                let pointer = own.as_ref().filter(|it| it.tag() == gimli::DW_TAG_pointer_type);
                let number = match pointer {
                    Some(pointer) => number(type_of(unit, pointer)?)?,
                    None => number(own.clone())?,
                };
                if pointer.is_none() && number.is_none_or(|number| number.bytes != 4) {
                    let problem =
                        format!("parameter `{name}` must be a pointer or a 32-bit number");
                    return Ok(Err(problem));
                }
                parameters.push(Parameter { name, is_binding: pointer.is_some(), number });
            }
            gimli::DW_TAG_unspecified_parameters => {
                return Ok(Err("a kernel cannot be variadic".to_owned()));
            }
            _ => {}
        }
    }
    Ok(Ok(parameters))
}

/// Without its qualifiers and typedefs, and for an array that of the elements.
fn type_of<'a, 'unit>(
    unit: UnitRef<'unit, Reader<'a>>,
    owner: &Entry<'a, '_>,
) -> gimli::Result<Option<Entry<'a, 'unit>>> {
    let mut link = owner.attr_value(gimli::DW_AT_type)?;
    for _ in 0..MAX_ALIASES {
        let Some(AttributeValue::UnitRef(offset)) = link else { break };
        let entry = unit.unit.entry(offset)?;
        let is_vector = entry.attr(gimli::DW_AT_GNU_vector)?.is_some();
        match entry.tag() {
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_array_type
                if !is_vector =>
            {
                link = entry.attr_value(gimli::DW_AT_type)?;
            }
            _ => return Ok(Some(entry)),
        }
    }
    Ok(None)
}

fn number(kind: Option<Entry>) -> gimli::Result<Option<Number>> {
    let is_number = |kind: &Entry| {
        matches!(kind.tag(), gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type)
    };
    let Some(kind) = kind.filter(is_number) else { return Ok(None) };
    let bytes = kind.attr(gimli::DW_AT_byte_size)?.and_then(|size| size.u8_value());
    let is_float = match kind.attr_value(gimli::DW_AT_encoding)? {
        Some(AttributeValue::Encoding(gimli::DW_ATE_complex_float)) => return Ok(None),
        encoding => encoding == Some(AttributeValue::Encoding(gimli::DW_ATE_float)),
    };
    Ok(bytes.filter(|&bytes| bytes != 0).map(|bytes| Number { is_float, bytes }))
}
