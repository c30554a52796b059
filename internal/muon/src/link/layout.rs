//! Gives every live section its address.

use std::collections::BTreeMap;
use std::ops::Range;

use object::elf;

use super::code::{Code, TRAP_BYTES, widen};
use super::graph::Graph;
use super::input::{Inputs, Kind, Place, SectionId, SymbolId};
use super::{Result, refuse};
use crate::chip::{IMAGE, INSTRUCTION_BYTES, shared};
use crate::image::{Symbol, SymbolKind, Symbols};
use crate::launch::{IMAGE_ALIGN, RESERVED_SHARED_BYTES};

/// What a symbol stands for.
#[derive(Clone, Copy)]
pub enum Target {
    /// An address that moves with the image.
    Image(u32),
    /// A number, or an offset in a workgroup's shared memory.
    Fixed(u32),
}

impl Target {
    pub fn value(self) -> u32 {
        let (Self::Image(value) | Self::Fixed(value)) = self;
        value
    }
}

pub struct Layout<'a> {
    inputs: &'a Inputs<'a>,
    addresses: BTreeMap<SectionId, u32>,
    /// For the section of each export.
    shared_bytes: BTreeMap<SectionId, u32>,
    pub text: Range<u32>,
    /// With the zeroes at its end.
    pub data: Range<u32>,
}

impl<'a> Layout<'a> {
    pub fn new(
        inputs: &'a Inputs<'a>,
        graph: &Graph,
        code: &BTreeMap<SectionId, Code>,
        base: u32,
        start: SectionId,
        exports: &[SectionId],
    ) -> Result<Self> {
        let (mut addresses, mut end) = (BTreeMap::new(), u64::from(base));
        let mut place = |section, align: u32, size: u64| {
            let address = end.next_multiple_of(align.into());
            addresses.insert(section, address as u32);
            end = address + size;
            end
        };
        let (first, others): (Vec<_>, Vec<_>) =
            code.iter().partition(|(section, _)| **section == start);
        let placed = first
            .into_iter()
            .chain(others)
            .map(|(&id, code)| place(id, INSTRUCTION_BYTES, code.bytes()));
        let text_end = placed.fold(0, u64::max);

        // Variables start on a page of their own, so that no store lands next to code.
        let data_start = text_end.next_multiple_of(IMAGE_ALIGN.into());
        let (mut data_end, mut least_align) = (data_start, IMAGE_ALIGN);
        for kind in [Kind::Data, Kind::Zeroes] {
            for id in graph.live().filter(|&id| inputs.sections[id].kind == kind) {
                let section = &inputs.sections[id];
                data_end = place(id, section.align.max(least_align), section.size.into());
                least_align = 1;
            }
        }
        let size = data_end - u64::from(base);
        if size > IMAGE.len() as u64 {
            refuse!(
                "the image takes {size} bytes, and the limit is {} MiB; make its arrays smaller",
                IMAGE.len() >> 20
            );
        }

        let (text, data) = (base..text_end as u32, data_start as u32..data_end as u32);
        let mut layout = Self { inputs, addresses, shared_bytes: BTreeMap::new(), text, data };
        layout.place_shared(
            graph,
            if exports.is_empty() { std::slice::from_ref(&start) } else { exports },
        )?;
        Ok(layout)
    }

    /// A variable has one offset in all kernels that use it, and takes no room in the others.
    fn place_shared(&mut self, graph: &Graph, roots: &[SectionId]) -> Result<()> {
        const ROOM: u32 = shared::MEMORY_BYTES - RESERVED_SHARED_BYTES;
        let inputs = self.inputs;
        let reached: Vec<_> =
            roots.iter().map(|&root| (root, graph.reached_from(&[root]))).collect();
        for id in graph.live().filter(|&id| inputs.sections[id].kind == Kind::Shared) {
            let section = &inputs.sections[id];
            if section.align > RESERVED_SHARED_BYTES {
                let problem = format!(
                    "shared memory can be aligned to {RESERVED_SHARED_BYTES} bytes at most"
                );
                return Err(inputs.error(id, 0, problem));
            }
            let users =
                reached.iter().filter(|(_, reached)| reached.contains(&id)).map(|(root, _)| *root);
            let taken = users.clone().filter_map(|root| self.shared_bytes.get(&root)).max();
            let offset = taken.map_or(0, |taken| taken.next_multiple_of(section.align));
            let end = u64::from(offset) + u64::from(section.size);
            if end > ROOM.into() {
                let problem = format!(
                    "with it a workgroup needs {end} bytes of shared memory, and the limit is {ROOM}"
                );
                return Err(inputs.error(id, 0, problem));
            }
            // So none is at address 0, which C would take for a null pointer.
            self.addresses.insert(id, RESERVED_SHARED_BYTES + offset);
            self.shared_bytes.extend(users.map(|root| (root, end as u32)));
        }
        Ok(())
    }

    /// Rounded up so that every workgroup's copy is aligned alike.
    pub fn shared_bytes(&self, export: SectionId) -> u32 {
        self.shared_bytes
            .get(&export)
            .map_or(0, |bytes| bytes.next_multiple_of(RESERVED_SHARED_BYTES))
    }

    pub fn address(&self, section: SectionId) -> u32 {
        self.addresses.get(&section).copied().unwrap_or(0)
    }

    /// In the order of the input, with their addresses.
    pub fn sections(&self, kind: Kind) -> impl Iterator<Item = (SectionId, u32)> {
        let all = self.addresses.iter().map(|(&section, &address)| (section, address));
        all.filter(move |&(section, _)| self.inputs.sections[section].kind == kind)
    }

    pub fn target(&self, symbol: SymbolId, addend: u32) -> Target {
        let symbol = &self.inputs.symbols[symbol];
        let offset = symbol.value.wrapping_add(addend);
        let Place::In(section) = symbol.place else { return Target::Fixed(offset) };
        let address = self.address(section);
        match self.inputs.sections[section].kind {
            Kind::Code => Target::Image(address.wrapping_add(widen(offset))),
            Kind::Shared => Target::Fixed(address.wrapping_add(offset)),
            _ => Target::Image(address.wrapping_add(offset)),
        }
    }

    pub fn symbols(&self, code: &BTreeMap<SectionId, Code>) -> Symbols {
        let (inputs, mut symbols) = (self.inputs, Vec::new());
        for (id, address) in
            [Kind::Code, Kind::Data, Kind::Zeroes].into_iter().flat_map(|kind| self.sections(kind))
        {
            let section = &inputs.sections[id];
            for &symbol in &section.symbols {
                let (size, kind) = match inputs.symbols[symbol].kind {
                    elf::STT_FUNC => (widen(inputs.symbols[symbol].size), SymbolKind::Code),
                    _ => (inputs.symbols[symbol].size, SymbolKind::Data),
                };
                symbols.push(Symbol {
                    name: inputs.name(symbol),
                    address: self.target(symbol, 0).value(),
                    size,
                    kind,
                });
            }
            if code.get(&id).is_some_and(|code| code.has_trap) {
                let (name, offset) = (format!("{}.trap", inputs.owner(id, 0)), widen(section.size));
                let size = TRAP_BYTES;
                symbols.push(Symbol {
                    name,
                    address: address + offset,
                    size,
                    kind: SymbolKind::Code,
                });
            }
        }
        Symbols::new(symbols)
    }
}
