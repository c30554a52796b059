//! What our linker records about a program, and its encoding as an ELF note.
//!
//! The note is little-endian words: the version, a checksum, then the fields in the order below. A
//! list or a string starts with its length, and nothing is padded.

use crate::elf::{ElfError, printable};
use crate::image::Segment;
use crate::launch::{MAX_BINDINGS, MAX_CONSTANTS, MAX_STACK_BYTES};
use crate::lines::{Lines, Row};

/// The name of the executable format.
pub const FORMAT: &str = "radiance-muon-elf";
pub(crate) const OWNER: &[u8] = b"Muon";
pub(crate) const TYPE: u32 = 0x4d55;
/// It covers the note, and the runtime's side of [`crate::launch`] and [`crate::print`].
pub(crate) const VERSION: u32 = 1;

const RACE_FREE: u32 = 1 << 0;

/// What our linker records about a program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// As [`isa_name`] spells it, with only the extensions that the code uses.
    pub isa: String,
    /// It gives the same results however its warps are interleaved.
    pub race_free: bool,
    /// Words that the loader must be given, which all of IREE's exports can read.
    pub constants: u32,
    /// Addresses of the words to which the loader adds the address of the image.
    pub pointers: Vec<u32>,
    /// Empty for a program with `main`.
    pub exports: Vec<Export>,
    /// If it prints, the word in which the loader puts the address of the [rings](crate::print).
    pub print_pointer: Option<u32>,
    /// As far as its objects have debug information.
    pub lines: Lines,
}

/// A function that runs once for each workgroup of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// As the source spells it.
    pub name: String,
    /// Where it is in the image.
    pub address: u32,
    /// How it takes its arguments.
    pub convention: Convention,
    /// Active lanes in each warp.
    pub lanes: u32,
    /// Warps in a workgroup.
    pub warps: u32,
    /// The size of a workgroup as the source sees it.
    pub workgroup_size: [u32; 3],
    /// Registers that a warp writes.
    pub registers: u32,
    /// For each lane, with `local_bytes`.
    pub stack_bytes: u32,
    /// IREE's workgroup-local memory, at the bottom of the stack.
    pub local_bytes: u32,
    /// For each workgroup.
    pub shared_bytes: u32,
    /// Each is one word.
    pub parameters: Vec<Parameter>,
}

/// How an export takes its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// As the parameters of a C function.
    C = 0,
    /// In the structures of IREE's executable library. Bindings come before constants.
    Iree = 1,
}

/// One argument of an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// It may be empty.
    pub name: String,
    /// It is an address rather than a constant.
    pub is_binding: bool,
}

/// The name of Muon with some of its extensions: `muon+f32+bf16` has them all.
pub fn isa_name(f32: bool, bf16: bool) -> String {
    ["muon", if f32 { "+f32" } else { "" }, if bf16 { "+bf16" } else { "" }].concat()
}

impl Export {
    /// How many parameters are addresses.
    pub fn bindings(&self) -> usize {
        self.parameters.iter().filter(|parameter| parameter.is_binding).count()
    }

    /// How many are not.
    pub fn constants(&self) -> usize {
        self.parameters.len() - self.bindings()
    }

    /// Says which limit of the start-up code it is past.
    pub(crate) fn check(&self) -> Result<(), String> {
        let counts = [
            (self.bindings(), MAX_BINDINGS, "bindings"),
            (self.constants(), MAX_CONSTANTS, "constants"),
            (self.stack_bytes as usize, MAX_STACK_BYTES, "bytes of stack a lane"),
        ];
        match counts.into_iter().find(|(count, limit, _)| count > limit) {
            Some((count, limit, what)) => {
                Err(format!("kernel `{}` has {count} {what}, and the limit is {limit}", self.name))
            }
            None => Ok(()),
        }
    }

    fn decode(reader: &mut Reader) -> Option<Self> {
        let export = Self {
            name: reader.text()?,
            address: reader.word()?,
            convention: *[Convention::C, Convention::Iree].get(reader.word()? as usize)?,
            lanes: reader.word().filter(|lanes| (1..=crate::chip::LANES as u32).contains(lanes))?,
            warps: reader.word().filter(|&warps| warps > 0)?,
            workgroup_size: [reader.word()?, reader.word()?, reader.word()?],
            registers: reader.word().filter(|&registers| registers > 0)?,
            stack_bytes: reader.word().filter(|bytes| bytes % crate::launch::STACK_ALIGN == 0)?,
            local_bytes: reader.word()?,
            shared_bytes: reader.word()?,
            parameters: reader.list(|reader| {
                Some(Parameter { name: reader.text()?, is_binding: reader.word()? != 0 })
            })?,
        };
        (export.local_bytes < export.stack_bytes).then_some(export)
    }
}

impl Note {
    #[cfg(feature = "write")]
    pub(crate) fn encode(&self, segments: &[Segment]) -> Vec<u8> {
        fn words(bytes: &mut Vec<u8>, words: &[u32]) {
            bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
        fn text(bytes: &mut Vec<u8>, text: &str) {
            words(bytes, &[text.len() as u32]);
            bytes.extend(text.as_bytes());
        }

        let mut body = Vec::new();
        text(&mut body, &self.isa);
        let flags = if self.race_free { RACE_FREE } else { 0 };
        words(&mut body, &[flags, self.constants, self.pointers.len() as u32]);
        words(&mut body, &self.pointers);
        words(&mut body, &[self.exports.len() as u32]);
        for export in &self.exports {
            text(&mut body, &export.name);
            words(
                &mut body,
                &[export.address, export.convention as u32, export.lanes, export.warps],
            );
            words(&mut body, &export.workgroup_size);
            words(&mut body, &[export.registers, export.stack_bytes, export.local_bytes]);
            words(&mut body, &[export.shared_bytes, export.parameters.len() as u32]);
            for parameter in &export.parameters {
                text(&mut body, &parameter.name);
                words(&mut body, &[parameter.is_binding.into()]);
            }
        }
        words(&mut body, &[self.print_pointer.unwrap_or(0), self.lines.files.len() as u32]);
        self.lines.files.iter().for_each(|file| text(&mut body, file));
        words(&mut body, &[self.lines.rows.len() as u32]);
        for &Row { address, file, line } in &self.lines.rows {
            words(&mut body, &[address, file, line]);
        }
        [&VERSION.to_le_bytes(), &checksum(&body, segments).to_le_bytes(), &body[..]].concat()
    }

    pub(crate) fn decode(bytes: &[u8], segments: &[Segment]) -> Result<Self, ElfError> {
        let malformed = || ElfError::Corrupt("its note is malformed".to_owned());
        let mut reader = Reader(bytes);
        let version = reader.word().ok_or_else(malformed)?;
        if version != VERSION {
            return Err(ElfError::UnknownVersion(version));
        }
        // A fuzzer cannot mend the checksum, though whoever crafts a file can.
        if reader.word() != Some(checksum(reader.0, segments)) && !cfg!(fuzzing) {
            return Err(ElfError::Corrupt("its contents do not match their checksum".to_owned()));
        }
        let note = Self::decode_body(&mut reader, segments).ok_or_else(malformed)?;
        note.exports.iter().try_for_each(Export::check).map_err(ElfError::Corrupt)?;
        Ok(note)
    }

    fn decode_body(reader: &mut Reader, segments: &[Segment]) -> Option<Self> {
        let has_data = |address: u32, size: u64| {
            let after = segments.partition_point(|segment| segment.address <= address);
            segments[..after].last().is_some_and(|segment| {
                u64::from(address - segment.address) + size <= segment.data.len() as u64
            })
        };
        Some(Self {
            isa: reader.text()?,
            race_free: reader.word()? & RACE_FREE != 0,
            constants: reader.word()?,
            pointers: reader.list(|reader| reader.word().filter(|&at| has_data(at, 4)))?,
            exports: reader.list(|reader| {
                Export::decode(reader).filter(|export| has_data(export.address, 8))
            })?,
            print_pointer: match reader.word()? {
                0 => None,
                at => Some(has_data(at, 4).then_some(at)?),
            },
            lines: Lines {
                files: reader.list(Reader::text)?,
                rows: reader.list(|reader| {
                    Some(Row {
                        address: reader.word()?,
                        file: reader.word()?,
                        line: reader.word()?,
                    })
                })?,
            },
        })
    }
}

/// The CRC-32 of the fields, and of each segment's address, size and contents.
fn checksum(body: &[u8], segments: &[Segment]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(body);
    for segment in segments {
        hasher.update(&segment.address.to_le_bytes());
        hasher.update(&segment.memory_size.to_le_bytes());
        hasher.update(&segment.data);
    }
    hasher.finalize()
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn word(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.split_off(..4)?.first_chunk()?))
    }

    fn text(&mut self) -> Option<String> {
        let length = self.word()? as usize;
        self.0.split_off(..length).map(printable)
    }

    fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.word()?).map(|_| element(self)).collect()
    }
}
