//! Reads the parameters of C functions from an object's debug information.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, LittleEndian, UnitRef};

use super::debug;
use super::input::Inputs;
use crate::elf::printable;
use crate::note::Parameter;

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
        let (unit, mut tree) = (unit.unit_ref(&dwarf), unit.entries_tree(None)?);
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            let entry = child.entry();
            // A file with only line tables names functions too, but marks none as external.
            if entry.tag() == gimli::DW_TAG_subprogram
                && entry.attr(gimli::DW_AT_external)?.is_some()
                && entry.attr(gimli::DW_AT_declaration)?.is_none()
            {
                signatures.insert(name(unit, entry)?, signature(unit, child)?);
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
                match (name(unit, entry)?, is_pointer(unit, entry)?) {
                    (name, Some(is_binding)) => parameters.push(Parameter { name, is_binding }),
                    (name, None) => {
                        return Ok(Err(format!(
                            "parameter `{name}` must be a pointer or a 32-bit number"
                        )));
                    }
                }
            }
            gimli::DW_TAG_unspecified_parameters => {
                return Ok(Err("a kernel cannot be variadic".to_owned()));
            }
            _ => {}
        }
    }
    Ok(Ok(parameters))
}

/// `None` for a type that is no 32-bit number either.
fn is_pointer<'a>(
    unit: UnitRef<Reader<'a>>,
    parameter: &Entry<'a, '_>,
) -> gimli::Result<Option<bool>> {
    let mut link = parameter.attr_value(gimli::DW_AT_type)?;
    for _ in 0..MAX_ALIASES {
        let Some(AttributeValue::UnitRef(offset)) = link else { break };
        let entry = unit.entry(offset)?;
        match entry.tag() {
            gimli::DW_TAG_pointer_type => return Ok(Some(true)),
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
                let size = entry.attr(gimli::DW_AT_byte_size)?.and_then(|size| size.udata_value());
                return Ok((size == Some(4)).then_some(false));
            }
            gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type => {
                link = entry.attr_value(gimli::DW_AT_type)?;
            }
            _ => break,
        }
    }
    Ok(None)
}
