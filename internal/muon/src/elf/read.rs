//! Reads every kind of file.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind};

use super::{ElfError, FUSED_OFFSET, MAX_FILE_SIZE};
use crate::chip::{IMAGE, RESET_PC, shared};
use crate::image::{Image, ImageKind, Segment, Symbol, SymbolKind, Symbols};
use crate::instruction::Instruction;
use crate::note::{self, Note};

/// Symbols may share one string, so a small file could otherwise name gigabytes.
const MAX_NAME_BYTES: usize = 64 << 20;
/// How many words decide whether a segment holds Muon code.
const SAMPLE_WORDS: usize = 256;

impl From<object::Error> for ElfError {
    fn from(error: object::Error) -> Self {
        Self::Corrupt(error.to_string())
    }
}

fn corrupt(problem: &str) -> ElfError {
    ElfError::Corrupt(problem.to_owned())
}

/// A loadable segment as the file has it, before any check.
struct Load<'file> {
    address: u64,
    memory_size: u64,
    data: &'file [u8],
    is_code: bool,
}

impl Image {
    /// Reads an ELF file.
    ///
    /// Like the chip, this ignores the header's entry point.
    pub fn parse(file: &[u8]) -> Result<Self, ElfError> {
        if file.len() as u64 > MAX_FILE_SIZE {
            return Err(ElfError::FileTooLarge);
        }
        if is_32_bit(file)? {
            parse::<FileHeader32<Endianness>>(file)
        } else {
            parse::<FileHeader64<Endianness>>(file)
        }
    }
}

/// The length of the ELF file with which `bytes` start.
pub fn file_size(bytes: &[u8]) -> Result<usize, ElfError> {
    let size = if is_32_bit(bytes)? {
        end_of_file::<FileHeader32<Endianness>>(bytes)?
    } else {
        end_of_file::<FileHeader64<Endianness>>(bytes)?
    };
    (size <= bytes.len() as u64).then_some(size as usize).ok_or_else(|| corrupt("it is cut short"))
}

fn is_32_bit(file: &[u8]) -> Result<bool, ElfError> {
    if !file.starts_with(&elf::ELFMAG) {
        return Err(ElfError::NotElf);
    }
    Ok(FileKind::parse(file)? == FileKind::Elf32)
}

fn end_of_file<H: FileHeader>(bytes: &[u8]) -> Result<u64, ElfError> {
    let header = H::parse(bytes)?;
    let endian = header.endian()?;
    let segments = header.program_headers(endian, bytes)?;
    let sections = header.section_headers(endian, bytes)?;
    let tables = [
        (0, size_of::<H>() as u64),
        (header.e_phoff(endian).into(), size_of_val(segments) as u64),
        (header.e_shoff(endian).into(), size_of_val(sections) as u64),
    ];
    let ranges = (segments.iter().map(|segment| segment.file_range(endian)))
        .chain(sections.iter().filter_map(|section| section.file_range(endian)))
        .chain(tables);
    let ends = ranges.filter(|&(_, size)| size > 0).map(|(start, size)| start.saturating_add(size));
    Ok(ends.max().unwrap_or(0))
}

fn parse<H: FileHeader<Endian = Endianness>>(file: &[u8]) -> Result<Image, ElfError> {
    let header = H::parse(file)?;
    let endian = header.endian()?;
    if let Some(name) = machine_name(header.e_machine(endian), endian) {
        return Err(ElfError::OtherMachine(name));
    }
    let note = find_note(header, endian, file)?;
    let kind = match header.e_type(endian) {
        elf::ET_EXEC if header.is_class_64() => ImageKind::Fused,
        elf::ET_EXEC => ImageKind::GpuOnly,
        elf::ET_DYN if note.is_some() && !header.is_class_64() => ImageKind::Kernels,
        _ => return Err(ElfError::NotExecutable),
    };

    let mut loads = loads(header, endian, file)?;
    if kind == ImageKind::Fused {
        loads = device_loads(loads)?;
    } else if !loads.iter().any(|load| load.is_code) {
        return Err(corrupt("no segment holds code"));
    }
    if note.is_none() {
        if !loads.iter().find(|load| load.is_code).is_some_and(|load| looks_like_muon(load.data)) {
            return Err(ElfError::PlainRv32);
        }
        // Variables in shared memory get a segment that only gives them their addresses.
        let shared_end = u64::from(shared::MEMORY_BYTES);
        loads.retain(|load| {
            !load.data.is_empty() || load.address.saturating_add(load.memory_size) > shared_end
        });
    }
    let segments = place(&loads, if kind == ImageKind::Kernels { 0 } else { RESET_PC })?;
    let note = note.map(|note| Note::decode(note, &segments)).transpose()?;
    if note.as_ref().is_some_and(|note| note.exports.is_empty() == (kind == ImageKind::Kernels)) {
        return Err(corrupt("its note is for another kind of file"));
    }

    // The section table comes last in a file, so this also finds most truncation.
    let sections = header.sections(endian, file)?;
    let symbols = match kind {
        ImageKind::Fused => Symbols::default(),
        _ => symbols(&sections.symbols(endian, file, elf::SHT_SYMTAB)?, endian, &segments)?,
    };
    Ok(Image { kind, segments, symbols, note })
}

/// The name of any processor but little-endian RISC-V.
pub fn machine_name(machine: elf::Machine, endian: Endianness) -> Option<String> {
    Some(match machine {
        elf::EM_RISCV if endian == Endianness::Little => return None,
        elf::EM_RISCV => "big-endian RISC-V".to_owned(),
        elf::EM_X86_64 => "x86-64".to_owned(),
        elf::EM_386 => "x86".to_owned(),
        elf::EM_AARCH64 => "arm64".to_owned(),
        elf::EM_ARM => "32-bit Arm".to_owned(),
        other => format!("machine type {}", other.0),
    })
}

fn find_note<'file, H: FileHeader>(
    header: &H,
    endian: H::Endian,
    file: &'file [u8],
) -> Result<Option<&'file [u8]>, ElfError> {
    // Our linker writes one segment of notes, and looking no further bounds the work.
    let mut segments = header.program_headers(endian, file)?.iter();
    let notes = segments.find_map(|segment| segment.notes(endian, file).transpose()).transpose()?;
    for note in notes.into_iter().flatten() {
        let note = note?;
        if note.name() == note::OWNER && note.n_type(endian).0 == note::TYPE {
            return Ok(Some(note.desc()));
        }
    }
    Ok(None)
}

/// The segments that take up memory, in the order of their addresses.
fn loads<'file, H: FileHeader>(
    header: &H,
    endian: H::Endian,
    file: &'file [u8],
) -> Result<Vec<Load<'file>>, ElfError> {
    let mut loads = Vec::new();
    for segment in header.program_headers(endian, file)? {
        let memory_size = segment.p_memsz(endian).into();
        if segment.p_type(endian) == elf::PT_LOAD && memory_size > 0 {
            loads.push(Load {
                address: segment.p_vaddr(endian).into(),
                memory_size,
                data: segment.data(endian, file).map_err(|_| corrupt("a segment is cut short"))?,
                is_code: segment.p_flags(endian).contains(elf::PF_X),
            });
        }
    }
    loads.sort_by_key(|load| load.address);
    Ok(loads)
}

fn device_loads(mut loads: Vec<Load>) -> Result<Vec<Load>, ElfError> {
    loads.retain(|load| load.address >= FUSED_OFFSET);
    for load in &mut loads {
        load.address -= FUSED_OFFSET;
        // Fusing drops the execute flag.
        load.is_code = looks_like_muon(load.data);
    }
    if loads.is_empty() { Err(ElfError::NoDeviceSegments) } else { Ok(loads) }
}

/// Nothing in the header marks a file as Muon, so the code has to tell.
fn looks_like_muon(code: &[u8]) -> bool {
    /// The low bits of two uncompressed RV32 instructions.
    const RV32_PAIR: u64 = 0x3_0000_0003;

    let words = code.as_chunks().0.iter().take(SAMPLE_WORDS).map(|word| u64::from_le_bytes(*word));
    let sample: Vec<_> = words.filter(|&word| word != 0).collect();
    let legal = sample.iter().filter(|&&word| Instruction::decode(word).is_some()).count();
    2 * legal >= sample.len() && sample.iter().any(|word| word & RV32_PAIR != RV32_PAIR)
}

/// Checks every address before it copies any data.
fn place(loads: &[Load], start: u32) -> Result<Vec<Segment>, ElfError> {
    let mut end = u64::from(start);
    if let Some(first) = loads.first().filter(|first| first.address != end) {
        let misplaced = ElfError::WrongAddress(first.address);
        return Err(if start == RESET_PC { misplaced } else { corrupt("it does not start at 0") });
    }
    for load in loads {
        if load.address < end {
            return Err(corrupt("segments overlap"));
        }
        if load.data.len() as u64 > load.memory_size {
            return Err(corrupt("a segment is larger in the file than in memory"));
        }
        end = load.address.saturating_add(load.memory_size);
        if end > u64::from(start) + IMAGE.len() as u64 {
            return Err(ElfError::ImageTooLarge(end));
        }
    }
    let segment = |load: &Load| Segment {
        address: load.address as u32,
        data: load.data.to_vec(),
        memory_size: load.memory_size as u32,
        is_code: load.is_code,
    };
    Ok(loads.iter().map(segment).collect())
}

fn symbols<H: FileHeader>(
    table: &object::read::elf::SymbolTable<H>,
    endian: H::Endian,
    segments: &[Segment],
) -> Result<Symbols, ElfError> {
    let mut symbols = Vec::new();
    let mut name_bytes = 0;
    for symbol in table.iter() {
        let address = symbol.st_value(endian).into() as u32;
        let index = segments.partition_point(|segment| segment.range().end <= address);
        let Some(segment) = segments.get(index).filter(|segment| segment.address <= address) else {
            continue;
        };
        let kind = match symbol.st_type() {
            elf::STT_FUNC => SymbolKind::Code,
            elf::STT_NOTYPE if segment.is_code => SymbolKind::Code,
            elf::STT_NOTYPE | elf::STT_OBJECT => SymbolKind::Data,
            _ => continue,
        };
        let name = table.symbol_name(endian, symbol)?;
        name_bytes += name.len();
        if name_bytes > MAX_NAME_BYTES {
            return Err(corrupt("more than 64 MiB of symbol names"));
        }
        // The assembler's own labels and its marks for code and data.
        if name.is_empty() || name.starts_with(b".L") || name.starts_with(b"$") {
            continue;
        }
        let size = symbol.st_size(endian).into() as u32;
        symbols.push(Symbol { name: printable(name), address, size, kind });
    }
    Ok(Symbols::new(symbols))
}

/// Names end up in messages, where a control character could drive the terminal.
pub fn printable(name: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(name).chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}
