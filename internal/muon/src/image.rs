//! A program as it lies in device memory.

use std::ops::Range;

use crate::note::Note;

/// A program, which starts at its first byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// What kind of file it came from.
    pub kind: ImageKind,
    /// In the order of their addresses, with no overlap.
    pub segments: Vec<Segment>,
    /// Empty for a fused file.
    pub symbols: Symbols,
    /// Only our own linker writes one.
    pub note: Option<Note>,
}

/// The kinds of file. The first two are linked at the reset address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    /// A 32-bit ELF file with Muon code only.
    GpuOnly,
    /// A 64-bit ELF file whose RV64 host program, which we ignore, carries the device's segments.
    Fused,
    /// A 32-bit ELF file with exports. It is linked at 0, and can be loaded anywhere.
    Kernels,
}

/// Bytes at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Device address of the first byte.
    pub address: u32,
    /// The initial contents.
    pub data: Vec<u8>,
    /// At least the length of `data`; the rest is zero.
    pub memory_size: u32,
    /// Whether it holds instructions. For a fused file that is a guess from the contents.
    pub is_code: bool,
}

impl Segment {
    /// A segment with no zeroes behind `data`.
    pub fn new(address: u32, data: Vec<u8>, is_code: bool) -> Self {
        Self { address, memory_size: data.len() as u32, data, is_code }
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u32> {
        self.address..self.address.saturating_add(self.memory_size)
    }

    /// Each whole instruction word, with its address.
    pub fn words(&self) -> impl Iterator<Item = (u32, u64)> {
        let words = self.data.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
        self.range().step_by(size_of::<u64>()).zip(words)
    }
}

impl Image {
    /// From the start of the first segment to the end of the last, gaps included.
    pub fn extent(&self) -> Range<u32> {
        let start = self.segments.first().map_or(0, |segment| segment.address);
        start..self.segments.last().map_or(0, |segment| segment.range().end)
    }
}

/// Adds `base` to the word at each of the [`Note::pointers`].
pub fn rebase(segments: &mut [Segment], pointers: &[u32], base: u32) {
    for &pointer in pointers {
        let after = segments.partition_point(|segment| segment.address <= pointer);
        let word = segments[..after].last_mut().and_then(|segment| {
            segment.data.get_mut((pointer - segment.address) as usize..)?.first_chunk_mut()
        });
        if let Some(word) = word {
            *word = u32::from_le_bytes(*word).wrapping_add(base).to_le_bytes();
        }
    }
}

/// A named place in an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// As the file spells it, with control characters escaped.
    pub name: String,
    /// Its device address.
    pub address: u32,
    /// Bytes; 0 for a plain label.
    pub size: u32,
    /// What it names.
    pub kind: SymbolKind,
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// A function, or a label among instructions.
    Code,
    /// A variable, or a label among variables.
    Data,
}

/// The symbols of an image, in the order of their addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbols(Vec<Symbol>);

impl Symbols {
    /// Sorts `symbols`.
    pub fn new(mut symbols: Vec<Symbol>) -> Self {
        symbols.sort_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    /// All of them.
    pub fn all(&self) -> &[Symbol] {
        &self.0
    }

    /// The data symbols that have a size.
    pub fn variables(&self) -> impl Iterator<Item = &Symbol> {
        self.0.iter().filter(|symbol| symbol.kind == SymbolKind::Data && symbol.size > 0)
    }

    /// Those that start at `address`.
    pub fn at(&self, address: u32) -> &[Symbol] {
        let start = self.0.partition_point(|symbol| symbol.address < address);
        &self.0[start..self.0.partition_point(|symbol| symbol.address <= address)]
    }

    /// The one to which `address` belongs.
    pub fn containing(&self, address: u32) -> Option<&Symbol> {
        let before = self.0.partition_point(|symbol| symbol.address <= address);
        self.0[..before].last().filter(|it| it.size == 0 || address - it.address < it.size)
    }

    /// Names `address` as `symbol` or `symbol+0x18`.
    pub fn describe(&self, address: u32) -> Option<String> {
        self.containing(address).map(|symbol| match address - symbol.address {
            0 => symbol.name.clone(),
            offset => format!("{}+{offset:#x}", symbol.name),
        })
    }
}
